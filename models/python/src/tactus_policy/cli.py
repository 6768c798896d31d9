"""The `tactus-policy` command line."""

import json
import math
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path

from tactus_policy.errors import InputError
from tactus_policy.recat.config import PRESETS
from tactus_policy.training.recipe import Recipe

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        # Imported late, so that --help and usage errors do not wait for PyTorch.
        from tactus_policy import commands

        report = getattr(commands, options.command)(options)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        advice = "Check the path, its permissions and the free space."
        print(f"error: {error}. {advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED

    if options.json:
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

    train = command("train", "Train ReCAT on recorded episodes.", "CHECKPOINT")
    train.add_argument("recordings", type=Path, help="a folder of .mcap files")
    _add_model_options(train)
    _add_training_options(train)

    init = command("init", "Make a seeded, untrained ReCAT for a Franka.", "CHECKPOINT")
    init.add_argument(
        "--photos",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="PNG or JPEG files for the reference episode",
    )
    _add_model_options(init)

    export = command("export", "Export a checkpoint as a bundle.", "BUNDLE")
    export.add_argument("checkpoint", type=Path, help="a file from train or init")
    export.add_argument("--name", help="the policy's name (default: the folder's)")
    return parser


def _add_model_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--preset", choices=PRESETS, default="demo", help="default: %(default)s"
    )
    parser.add_argument(
        "--backbone",
        help="`conv`, or a DINOv2 model's hub name or folder (default: the preset's)",
    )
    parser.add_argument("--seed", type=seed, default=0, help="default: %(default)s")
    parser.add_argument(
        "--reference-steps",
        type=count,
        default=24,
        help="ticks that the daemon checks at every load (default: %(default)s)",
    )


def _add_training_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--steps", type=count, default=Recipe.steps, help="default: %(default)s"
    )
    parser.add_argument(
        "--learning-rate",
        type=amount,
        default=Recipe.learning_rate,
        help="default: %(default)s, which suits the demo preset",
    )
    parser.add_argument(
        "--scene-weight",
        type=amount,
        default=Recipe.scene_weight,
        help="weight of the training-only scene head, 0 for none (default: %(default)s)",
    )
    parser.add_argument(
        "--max-steps",
        type=count,
        help="ticks after which an episode ends (default: twice the longest recording)",
    )
    parser.add_argument("--threads", type=count, help="default: one for each core")


def count(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"{text} is too small; give 1 or more")
    return int(text)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**64:
        raise ArgumentTypeError(f"{text} is out of range; give 0 to 2^64 - 1")
    return int(text)


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ArgumentTypeError(f"{text} is out of range; give a finite 0 or more")
    return float(text)
