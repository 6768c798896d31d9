"""Loads a checkpoint through LeRobot, on the CPU and with nothing downloaded."""

from argparse import ArgumentTypeError
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from lerobot.configs import FeatureType, PreTrainedConfig
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.processor import (
    NormalizerProcessorStep,
    RenameObservationsProcessorStep,
    UnnormalizerProcessorStep,
)

from tactus_policy.data.layout import Size
from tactus_policy.data.lerobot_info import ACTION, STATE
from tactus_policy.errors import InputError
from tactus_policy.export.samplers import check_start
from tactus_policy.lerobot_import.options import ADJUSTABLE
from tactus_policy.lerobot_import.scaling import Scaling


@dataclass(frozen=True)
class Trained:
    """A policy with its processors. Keys are the policy's, unless a name says otherwise."""

    policy: Any
    before: Any
    after: Any

    @classmethod
    def load(cls, folder: Path, settings: Mapping[str, str]) -> Self:
        with _loading(folder):
            # The checkpoint has the backbone's weights too.
            overrides = ["--device=cpu", "--pretrained_backbone_weights=null"]
            config = PreTrainedConfig.from_pretrained(folder, cli_overrides=overrides)
        config = _adjusted(config, settings)
        _check_supported(config)

        with _loading(folder):
            on_cpu = {"device_processor": {"device": "cpu"}}
            before, after = make_pre_post_processors(
                config,
                folder,
                preprocessor_overrides=on_cpu,
                postprocessor_overrides=on_cpu,
            )
            kind = get_policy_class(config.type)
            # Otherwise a weight that the file lacks stays random.
            policy = kind.from_pretrained(folder, config=config, strict=True).float()
        if not all(value.isfinite().all() for value in policy.state_dict().values()):
            raise InputError(
                f"{folder} has weights that are not finite, so its training diverged. "
                "Import an earlier checkpoint."
            )

        # Its weights' names need the compiler's wrapper, and nothing else does.
        if getattr(config, "compile_model", False):
            policy.diffusion.unet = policy.diffusion.unet._orig_mod
        return cls(policy, before, after)

    @property
    def config(self) -> Any:
        return self.policy.config

    @property
    def sizes(self) -> dict[str, Size]:
        """Of each camera, in the policy's order."""
        features = self.config.image_features
        return {key: (each.shape[2], each.shape[1]) for key, each in features.items()}

    def dataset_key(self, key: str) -> str:
        """What an input is called before the preprocessor renames it."""
        for step in reversed(self.before.steps):
            if isinstance(step, RenameObservationsProcessorStep):
                key = {new: old for old, new in step.rename_map.items()}.get(key, key)
        return key

    def input_scaling(self, key: str) -> Scaling:
        step = _only(self.before, NormalizerProcessorStep)
        return Scaling.of_input(step, key, self.config.input_features[key].shape[0])

    def action_scaling(self) -> Scaling:
        step = _only(self.after, UnnormalizerProcessorStep)
        return Scaling.of_action(step, self.config.action_feature.shape[0])


def _only(pipeline: Any, kind: type) -> Any:
    return next(step for step in pipeline.steps if isinstance(step, kind))


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:  # LeRobot's, draccus's and safetensors' share no base.
        raise InputError(
            f"LeRobot cannot load {folder}: {type(error).__name__}: {error}\n"
            "Copy the checkpoint again, or install the LeRobot that saved it."
        ) from error


def _adjusted(config: Any, settings: Mapping[str, str]) -> Any:
    known = [key for key in ADJUSTABLE if hasattr(config, key)]
    for key in settings.keys() - known:
        raise InputError(
            f"--set cannot change {key} of a policy of type {config.type}. "
            f"Choose from {', '.join(known)}."
        )
    try:
        changes = {key: ADJUSTABLE[key](text) for key, text in settings.items()}
        config = replace(config, **changes)
    except (ArgumentTypeError, NotImplementedError, ValueError) as error:
        given = ", ".join(f"{key}={text}" for key, text in settings.items())
        raise InputError(f"--set {given} does not fit: {error}") from error

    if (key := "num_inference_steps") in settings:
        check_start(key, config.num_inference_steps, config.num_train_timesteps)
    return config


def _check_supported(config: Any) -> None:
    if getattr(config, "temporal_ensemble_coeff", None) is not None:
        raise InputError(
            "the policy uses temporal ensembling, which the daemon does not do. To "
            "run whole chunks, give --set temporal_ensemble_coeff=null and "
            f"--set n_action_steps=N, with N up to {config.chunk_size}."
        )

    for key, feature in (config.input_features or {}).items():
        if feature.type is FeatureType.ENV:
            raise InputError(
                f"the policy reads the environment state {key}, which no rig "
                "measures. Train it on cameras and joints alone."
            )
        if feature.type is FeatureType.VISUAL and feature.shape[0] != 3:
            raise InputError(
                f"the policy reads {key} with {feature.shape[0]} channels, and a "
                "bundle's cameras are RGB. Train it without depth or grey pictures."
            )

    needs = {
        STATE: config.robot_state_feature,
        ACTION: config.action_feature,
        "camera": config.image_features,
    }
    for what in (what for what, feature in needs.items() if not feature):
        raise InputError(
            f"the policy has no {what}, and a bundle needs one. Train it on a dataset "
            f"with cameras, {STATE} and {ACTION}."
        )
