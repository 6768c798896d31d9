"""Turns a PyTorch policy into a verified bundle. docs/own-policy.md is the manual."""

from tactus_policy.export.describe import from_arrays, from_recording
from tactus_policy.export.example import Example
from tactus_policy.export.language import Language
from tactus_policy.export.memory import Bank, Cache, Carry, Memory, Window
from tactus_policy.export.samplers import DDIM, DDPM, Direct, Euler, Sampler
from tactus_policy.export.write import Report, write_bundle

__all__ = [
    "DDIM",
    "DDPM",
    "Bank",
    "Cache",
    "Carry",
    "Direct",
    "Euler",
    "Example",
    "Language",
    "Memory",
    "Report",
    "Sampler",
    "Window",
    "from_arrays",
    "from_recording",
    "write_bundle",
]
