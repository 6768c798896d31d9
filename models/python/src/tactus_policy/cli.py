"""The `tactus-policy` command line."""

import json
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from tactus_policy import arguments, families, shortage
from tactus_policy.errors import InputError
from tactus_policy.lerobot_import.options import add_layout_options, add_options
from tactus_policy.training.stopping import Stopped

# Imported late, so that --help and usage errors do not wait for PyTorch, and each
# command needs only its own libraries.
BODIES = {
    "train": "tactus_policy.training.command:train",
    "init": "tactus_policy.commands:init",
    "export": "tactus_policy.commands:export",
    "import": "tactus_policy.lerobot_import.command:run",
}
# A shell reports death by a signal as this plus its number.
SIGNALLED = 128


def main(words: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(words)
    try:
        with shortage.explained("Free some, or use a smaller model or reference."):
            report = resolve_name(BODIES[options.command])(options)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        advice = "Check the path, its permissions and the free space."
        print(f"error: {error}. {advice}", file=sys.stderr)
        return 1
    except Stopped as stopped:
        message, number = stopped.args
        print(f"stopped: {message}", file=sys.stderr)
        return SIGNALLED + int(number)
    except KeyboardInterrupt:
        return SIGNALLED + signal.SIGINT

    if options.json and report:
        print(json.dumps(report))
    else:
        for key, value in report.items():
            print(f"{key.replace('_', ' ')}: {value}")
    return 0


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="tactus-policy", description="Train policies and export them as bundles."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, output: str) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--out", type=Path, required=True, metavar=output)
        added.add_argument("--json", action="store_true", help="report as JSON")
        return added

    train = command("train", "Train a policy, or resume its training.", "CHECKPOINT")
    train.add_argument(
        "data",
        type=Path,
        nargs="+",
        help="a folder of .mcap recordings, or a LeRobot v3 dataset",
    )
    _add_model_options(train, "for episodes that have none")
    _add_training_options(train)
    add_layout_options(train)
    _add_machine_options(train)

    init = command("init", "Make an untrained policy for a Franka.", "CHECKPOINT")
    init.add_argument(
        "--photos",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="PNG or JPEG files for the reference episode",
    )
    _add_model_options(init, "for the reference episode")
    init.set_defaults(actions="absolute")

    export = command("export", "Export a checkpoint as a bundle.", "BUNDLE")
    export.add_argument(
        "checkpoint", type=Path, help="a file from train or init, or a bundle in f32"
    )
    export.add_argument("--name", help="the policy's name (default: the folder's)")
    _add_set(export, "change a setting that training does not rest on")
    _add_renaming_options(export)
    _add_precision_options(export)

    lerobot = command("import", "Import a LeRobot policy as a bundle.", "BUNDLE")
    lerobot.add_argument("checkpoint", help="LeRobot's folder, or a hub name")
    add_options(lerobot)
    return parser


def _add_set(parser: ArgumentParser, summary: str) -> None:
    parser.add_argument(
        "--set",
        type=arguments.setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"{summary}; an unknown key lists them",
    )


def _add_renaming_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the joints and cameras on the rig").add_argument
    add(
        "--joints",
        type=arguments.names,
        metavar="NAME,...",
        help="the rig's name for each value of the state, in the checkpoint's order",
    )
    add(
        "--action-joints",
        type=arguments.names,
        metavar="NAME,...",
        help="as --joints, where the actions differ from the state",
    )
    add(
        "--camera",
        action="append",
        metavar="KEY[=NAME][:WxH[:X,Y,W,H]]",
        help="a camera of the checkpoint, its name and size on the rig, and the part "
        "of its picture that training saw; once for each that differs",
    )


def _add_precision_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reduced precision").add_argument
    add("--precision", choices=arguments.PRECISIONS, default="f32", help="default: f32")
    add(
        "--data",
        type=Path,
        nargs="+",
        default=[],
        metavar="FOLDER",
        help="recordings or a LeRobot v3 dataset, on which it is calibrated and tested",
    )
    add(
        "--backend",
        nargs="+",
        default=[],
        help="where it is tested and may then run (default: cpu for int8, openvino for "
        "bf16, cuda for fp16)",
    )
    add("--episodes", type=arguments.count, default=10, help="how many (default: 10)")
    for unit, bound in arguments.BOUNDS.items():
        add(
            f"--bound-{unit}",
            type=arguments.amount,
            default=bound,
            metavar="BOUND",
            help=f"how far a target in {unit} may lie from f32's (default: {bound})",
        )
    for option in ("--units", "--action-units"):
        add(
            option,
            metavar="[JOINT=]UNIT,...",
            help="of a LeRobot dataset, as for train",
        )


def _add_model_options(parser: ArgumentParser, instruction_use: str) -> None:
    add = parser.add_argument
    add("--overwrite", action="store_true", help="replace another run's checkpoint")
    add("--policy", choices=families.NAMES, default="recat", help="default: recat")
    add("--preset", default="demo", help="such as tiny, demo (the default) or paper")
    _add_set(parser, "change a setting of the preset's model, or of its `recipe.`")
    add("--backbone", help="`conv`, or a DINOv2 model's hub name or folder")
    add("--seed", type=arguments.seed, help="default: 0")
    add(
        "--actions",
        choices=arguments.ACTION_KINDS,
        help="what the policy gives (default: absolute, or --recorded-actions)",
    )
    add("--instruction", type=arguments.instruction, help=instruction_use)
    add(
        "--image-size",
        type=arguments.size,
        metavar="WxH",
        help="for pictures that are not prepared yet (default: the preset's)",
    )
    add(
        "--reference-steps",
        type=arguments.count,
        help="steps of memory that every load checks (default: the preset's)",
    )


def _add_training_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("training").add_argument
    add("--steps", type=arguments.count, help="default: the preset's")
    add("--learning-rate", type=arguments.amount, help="default: the preset's")
    add(
        "--scene-weight",
        type=arguments.amount,
        help="weight of the training-only scene head, 0 for none",
    )
    add(
        "--recorded-actions",
        choices=arguments.ACTION_KINDS,
        default="absolute",
        help="what a LeRobot dataset's actions are (default: absolute)",
    )
    add(
        "--absolute",
        type=arguments.joints,
        metavar="JOINTS",
        help="joints whose actions stay positions, or `none` (default: grippers)",
    )
    add(
        "--max-steps",
        type=arguments.ticks,
        help="ticks after which an episode ends (default: twice the longest)",
    )


def _add_machine_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the machine").add_argument
    add("--cpu", action="store_true", help="use no GPU")
    add("--processes", type=arguments.count, help="default: one for each GPU, or 1")
    add("--threads", type=arguments.count, help="default: one for each core")
    add(
        "--save-every",
        type=arguments.amount,
        default=300.0,
        metavar="SECONDS",
        help="how often to save for resuming (default: 300)",
    )
    add(
        "--cache",
        type=Path,
        metavar="FOLDER",
        help="where decoded frames are kept during the run (default: beside --out)",
    )
    add(
        "--cache-gb",
        type=arguments.amount,
        metavar="GB",
        help="default: half of the free space, up to 50",
    )
