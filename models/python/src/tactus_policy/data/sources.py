"""Opens the folders on the command line as sources of episodes."""

from argparse import Namespace
from pathlib import Path

from tactus_policy.data.episodes import Source
from tactus_policy.data.layout import Layout
from tactus_policy.data.recordings import Recordings
from tactus_policy.errors import InputError

LAYOUT_OPTIONS = (
    "image_size",
    "camera",
    "joints",
    "units",
    "action_joints",
    "action_units",
)


def open_sources(options: Namespace, image_size: tuple[int, int]) -> list[Source]:
    kind = options.recorded_actions
    recorded = [not is_lerobot(folder) for folder in options.data]
    if kind != "absolute" and any(recorded):
        raise InputError(
            "recordings hold absolute actions, so leave --recorded-actions out. "
            "--actions chooses what the policy gives."
        )
    if kind != "absolute" and options.absolute is None:
        raise InputError(
            f"beside {kind} actions, a dataset may hold a gripper's as positions. "
            "Give --absolute the joints that it holds so, or `none`."
        )

    layout = Layout.from_options(options, kind, options.absolute or ())
    sources = [
        Recordings(folder) if ours else open_lerobot(folder, layout, image_size)
        for folder, ours in zip(options.data, recorded, strict=True)
    ]
    for name in LAYOUT_OPTIONS:
        if all(recorded) and getattr(options, name):
            raise InputError(
                f"--{name.replace('_', '-')} is for LeRobot datasets, so leave it out. "
                "Recordings hold prepared pictures, and name their joints and units."
            )
    return sources


def is_lerobot(folder: Path) -> bool:
    return (folder / "meta/info.json").exists()


def open_lerobot(folder: Path, layout: Layout, size: tuple[int, int]) -> Source:
    # Only this needs Arrow and FFmpeg, which are slow to import.
    from tactus_policy.data.lerobot import LeRobotDataset

    return LeRobotDataset(folder, layout, size)
