"""The options that say what LeRobot's files do not. Loads without PyTorch."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

from tactus_policy.arguments import ACTION_KINDS, amount, count, joints, names, setting


def _null(text: str) -> None:
    if text != "null":
        raise ValueError("temporal ensembling can only be turned off, with null.")


# LeRobot's settings that change how a trained policy is run, and none of its weights.
ADJUSTABLE: dict[str, Callable[[str], object]] = {
    "n_action_steps": count,
    "temporal_ensemble_coeff": _null,
    "noise_scheduler_type": str,
    "num_inference_steps": count,
}


def add_options(parser: ArgumentParser) -> None:
    """Adds the options of `import`."""
    parser.add_argument(
        "--dataset",
        type=Path,
        metavar="FOLDER",
        help="the dataset it was trained on, for the rate, joints and cameras",
    )
    parser.add_argument(
        "--rate", type=amount, metavar="HZ", help="the frames a second of that dataset"
    )
    parser.add_argument(
        "--actions",
        choices=ACTION_KINDS,
        required=True,
        help="what the policy's actions mean; positions are `absolute`",
    )
    parser.add_argument(
        "--absolute",
        type=joints,
        metavar="JOINT,...",
        help="unless all are: the joints whose actions are positions, or `none`",
    )
    parser.add_argument(
        "--set",
        type=setting,
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help=f"change one of LeRobot's {', '.join(ADJUSTABLE)}",
    )
    parser.add_argument(
        "--max-steps",
        type=count,
        help="ticks after which an episode ends (default: those of a minute)",
    )
    parser.add_argument("--name", help="the policy's name (default: the bundle's)")
    add_layout_options(parser)


def add_layout_options(parser: ArgumentParser) -> None:
    """Adds the options that `Layout.from_options` reads."""
    group = parser.add_argument_group("LeRobot's joints and cameras on the rig")
    group.add_argument(
        "--joints",
        type=names,
        metavar="NAME,...",
        help="the rig's name for each value of the state (default: the dataset's)",
    )
    group.add_argument(
        "--units",
        metavar="[JOINT=]UNIT,...",
        help="rad, deg, m, mm or none, or a range and what it is on the rig, "
        "as in deg,gripper=0..100:0..0.08m",
    )
    group.add_argument(
        "--action-joints",
        type=names,
        metavar="NAME,...",
        help="as --joints, where the actions differ from the state",
    )
    group.add_argument(
        "--action-units",
        metavar="[JOINT=]UNIT,...",
        help="as --units, where the actions differ from the state",
    )
    group.add_argument(
        "--camera",
        action="append",
        metavar="KEY[=NAME][:WxH[:X,Y,W,H]]",
        help="LeRobot's camera, its name and size on the rig, and the part of its "
        "picture that the dataset shows; once for each",
    )
