"""What `tactus-policy import` does."""

from argparse import Namespace
from importlib.util import find_spec
from typing import Any

from tactus_policy.errors import InputError


def run(options: Namespace) -> dict[str, Any]:
    if find_spec("lerobot") is None:
        raise InputError(
            "importing needs LeRobot. With Python 3.12 or newer, install this package "
            "with its extra: pip install './models/python[lerobot]'."
        )

    # LeRobot takes seconds to load, which a refusal of the folder need not wait for.
    from tactus_policy.lerobot_import import folder

    checkpoint = folder.find(str(options.checkpoint))
    folder.check(checkpoint)

    from tactus_policy.lerobot_import.convert import convert

    return convert(checkpoint, options)
