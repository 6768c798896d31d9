"""`tactus-policy train`: from the command line's options to a finished checkpoint."""

import math
import shutil
import sys
import time
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from accelerate import Accelerator

from tactus_policy import settings, shortage
from tactus_policy.checkpoint import Checkpoint, occupant
from tactus_policy.choice import Choice, choose
from tactus_policy.data.actions import Labels, absolute_joints
from tactus_policy.data.dataset import Dataset, describe, describe_rig, gather
from tactus_policy.data.frames import FrameCache
from tactus_policy.data.sources import open_sources
from tactus_policy.errors import InputError
from tactus_policy.export.limits import check_interface
from tactus_policy.training import fitting, processes
from tactus_policy.training.batches import Batches
from tactus_policy.training.destination import Destination
from tactus_policy.training.loop import Loop
from tactus_policy.training.progress import means
from tactus_policy.training.scene import progress_width, scene_targets

DEFAULT_CACHE_BYTES = 50e9
LESS_MEMORY = (
    "With --set, lower recipe.episodes_per_step or recipe.ticks_per_episode, or raise "
    "MemoAct's stride."
)


def train(options: Namespace) -> dict[str, Any]:
    started = time.monotonic()
    # Mistakes show before any process is started.
    occupant(options.out)
    open_sources(options, choose(options).image_size)
    report = processes.run(_work, options)
    return report and report | {"seconds": round(time.monotonic() - started, 1)}


def _work(options: Namespace, accelerator: Accelerator) -> dict[str, Any]:
    if options.threads:
        torch.set_num_threads(options.threads)
    # Fading gradients pass through subnormal numbers, which are slow.
    torch.set_flush_denormal(True)

    destination = Destination(options.out, options.overwrite)
    for folder in (options.out.parent, options.cache or options.out.parent):
        folder.mkdir(parents=True, exist_ok=True)
    with (
        destination.claimed() if accelerator.is_main_process else nullcontext(),
        shortage.explained(LESS_MEMORY),
    ):
        return _Run(options, accelerator, destination).finish()


class _Run:
    def __init__(
        self, options: Namespace, accelerator: Accelerator, destination: Destination
    ) -> None:
        self.options, self.accelerator = options, accelerator
        self.destination = destination
        self.scratch = options.cache or options.out.parent
        self.choice = _with_even_shares(choose(options), accelerator.num_processes)

        self.settings = _settings(options, self.choice)
        # Reading the data can take long, so what is known is compared first.
        destination.check(self.settings)
        self.dataset = self._read()
        self.labels = Labels(
            self.dataset.rig,
            self.choice.config.horizon,
            self.settings["actions"],
            options.recorded_actions,
            absolute_joints(self.dataset.rig.action, options.absolute),
        )
        self.settings |= {
            "absolute": self.labels.absolute,
            **settings.flatten(self.dataset.rig, "data."),
            "data.episodes": len(self.dataset.episodes),
            "data.digest": self.dataset.digest,
        }

    def finish(self) -> dict[str, Any]:
        out = self.destination.out
        earlier = self.destination.unfinished(self.settings)
        if record := self.destination.finished(self.settings):
            self._say(f"{out} is this run, finished. --overwrite trains it again.")
            earlier = record
        else:
            capacity = self._cache_bytes()
            with FrameCache(self.dataset, self.scratch, capacity) as frames:
                self._announce(frames, earlier)
                record = self._loop(frames, resuming=bool(earlier)).run(earlier)

        losses = means(record["losses"])
        return {
            "checkpoint": str(out),
            "episodes": len(self.dataset.episodes),
            "left_out": self.dataset.left_out.total(),
            "parameters": record["parameters"],
            "steps": record["step"],
            "resumed_at": earlier["step"] if earlier else 0,
            "device": self.accelerator.device.type,
            "processes": self.accelerator.num_processes,
            **{f"{name}_loss": round(loss, 5) for name, loss in losses.items()},
        }

    def _read(self) -> Dataset:
        sources = open_sources(self.options, self.choice.image_size)
        self._say(f"reading {sum(map(len, sources))} episodes")
        quiet = not self.accelerator.is_main_process
        dataset = gather(sources, self.scratch, self.options.instruction, quiet)
        self._say("\n".join(describe_rig(dataset.rig, sources)))
        for episode in dataset.episodes:
            if self.choice.reads_language and not episode.instruction:
                raise InputError(
                    f"this model reads an instruction, but {episode.name} has none. "
                    "Give --instruction for the episodes without one."
                )
        return dataset

    def _cache_bytes(self) -> float:
        """This process's share."""
        given, free = self.options.cache_gb, shutil.disk_usage(self.scratch).free
        total = min(DEFAULT_CACHE_BYTES, free / 2) if given is None else given * 1e9
        return float(total / self.accelerator.num_processes)

    def _loop(self, frames: FrameCache, resuming: bool) -> Loop:
        choice, recipe, accelerator = self.choice, self.choice.recipe, self.accelerator
        interface = fitting.fit_interface(
            self.dataset, self.labels, recipe.action_scaling, self.options.max_steps
        )
        check_interface(interface)
        episodes = self.dataset.episodes
        scenes, progress = scene_targets(episodes), progress_width(episodes)
        if not recipe.scene_weight:
            scenes, progress = scenes[:, :0], 0

        torch.manual_seed(recipe.seed)
        texts = list(dict.fromkeys(episode.instruction or "" for episode in episodes))
        model = choice.family.build(choice.config, interface, texts)
        objective = choice.family.objective(model, scenes.shape[1] + progress)
        if not resuming:
            fitting.fit_mean_pictures(model, frames)
        ticks = min(choice.reference_steps * choice.stride, interface.max_steps)
        sample = fitting.reference_sample(
            frames, ticks, choice.stride, choice.reads_language
        )

        return Loop(
            result=Checkpoint(model, sample, choice.policy),
            objective=objective,
            batches=Batches(
                frames=frames,
                labels=self.labels,
                interface=interface,
                recipe=recipe,
                scenes=scenes,
                with_progress=progress > 0,
                stride=choice.stride,
                device=accelerator.device,
                process=accelerator.process_index,
                processes=accelerator.num_processes,
            ),
            accelerator=accelerator,
            destination=self.destination,
            settings=self.settings,
            save_seconds=self.options.save_every,
        )

    def _announce(self, frames: FrameCache, earlier: dict[str, Any] | None) -> None:
        episodes, left_out = self.dataset.episodes, self.dataset.left_out
        reasons = f" ({describe(left_out)})" if left_out else ""
        self._say(
            f"training on {len(episodes)} episodes, {left_out.total()} left out"
            f"{reasons}; {self.choice.recipe.episodes_per_step} a step, on "
            f"{self.accelerator.num_processes} x {self.accelerator.device.type}"
        )
        size = sum(map(frames.bytes_of, episodes))
        self._say(
            f"the frames take {size / 1e9:.2f} GB, of which "
            f"{min(1, frames.capacity / size):.0%} are cached in {self.scratch.resolve()}"
        )
        if earlier:
            self._say(f"resuming {self.destination.resume} at step {earlier['step']}")

    def _say(self, line: str) -> None:
        if self.accelerator.is_main_process:
            print(line, file=sys.stderr)


def _with_even_shares(choice: Choice, count: int) -> Choice:
    size = count * math.ceil(choice.recipe.episodes_per_step / count)
    return replace(choice, recipe=replace(choice.recipe, episodes_per_step=size))


def _settings(options: Namespace, choice: Choice) -> dict[str, Any]:
    """All on the command line that shapes the checkpoint."""
    return {
        "policy": choice.policy,
        **settings.flatten(choice.config),
        **settings.flatten(choice.recipe, "recipe."),
        "actions": options.actions or options.recorded_actions,
        "recorded-actions": options.recorded_actions,
        "instruction": options.instruction,
        "max-steps": options.max_steps,
        "reference-steps": choice.reference_steps,
    }
