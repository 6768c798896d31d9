"""Trains robot policies and exports them as Tactus bundles."""

import os

# Both libraries read these once, as they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
