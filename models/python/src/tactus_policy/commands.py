"""The commands `init` and `export`. Each returns the facts to report."""

import math
from argparse import Namespace
from typing import Any

from tactus_policy import bundle, checkpoint, families, untrained
from tactus_policy.checkpoint import Checkpoint
from tactus_policy.choice import choose
from tactus_policy.data.renaming import on_rig
from tactus_policy.data.sources import is_lerobot
from tactus_policy.errors import InputError
from tactus_policy.training.destination import WAYS_OUT, Destination


def init(options: Namespace) -> dict[str, Any]:
    choice = choose(options)
    there = checkpoint.occupant(options.out)
    if there and not there.get("untrained") and not options.overwrite:
        raise InputError(f"{options.out} may be a trained checkpoint. {WAYS_OUT}")

    interface = untrained.franka(options.preset, choice.image_size, options.actions)
    seeded = untrained.initialise(
        choice.config,
        interface,
        options.photos,
        min(choice.reference_steps, math.ceil(interface.max_steps / choice.stride)),
        choice.recipe.seed,
        choice.policy,
        options.instruction,
    )
    options.out.parent.mkdir(parents=True, exist_ok=True)
    seeded.save(options.out, {"untrained": True})
    return {
        "checkpoint": str(options.out),
        "parameters": checkpoint.count_parameters(seeded.model),
    }


def export(options: Namespace) -> dict[str, Any]:
    if (options.precision == "f32") == bool(options.data):
        raise InputError(
            "--precision and --data go together: a reduced precision is accepted only "
            "after a test on whole episodes. Give both or neither."
        )

    if options.checkpoint.is_dir():
        report = _export_bundle(options)
    else:
        report = _export_checkpoint(options)
    size = sum(file.stat().st_size for file in options.out.iterdir())
    return {"bundle": str(options.out), **report, "bytes": size}


def _export_bundle(options: Namespace) -> dict[str, Any]:
    from tactus_policy.precision.command import convert

    renames = options.joints or options.action_joints or options.camera
    if options.set or (renames and not any(map(is_lerobot, options.data))):
        raise InputError(
            "a bundle's settings, joints and cameras are fixed. To change them, export "
            "its checkpoint."
        )
    return convert(options.checkpoint, options.name, options)


def _export_checkpoint(options: Namespace) -> dict[str, Any]:
    resume = Destination(options.checkpoint, overwrite=False).resume
    if not options.checkpoint.exists() and resume.exists():
        raise InputError(
            f"{options.checkpoint} does not exist, as its training is not finished. "
            f"Repeat that command to finish it, or export {resume} as it is."
        )

    loaded = Checkpoint.load(options.checkpoint, dict(options.set))
    model = loaded.model
    model.interface, sample = on_rig(model.interface, loaded.sample, options)
    name = options.name or options.out.resolve().name
    report = {"name": name, "precision": "f32", "reference_steps": len(sample.state)}
    write = families.find(loaded.policy).export
    if options.precision == "f32":
        write(model, sample, options.out, name)
        return report

    from tactus_policy.precision.command import convert, read_episodes
    from tactus_policy.precision.convert import choose_backends

    # What is unsuitable is refused before the minutes that an export may take.
    choose_backends(options.precision, options.backend)
    read_episodes(model.interface, options)
    with bundle.scratch_beside(options.out) as scratch:
        write(model, sample, scratch / "f32", name)
        return report | convert(scratch / "f32", name, options)
