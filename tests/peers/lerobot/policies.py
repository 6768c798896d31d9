"""Saves seeded policies with LeRobot, and runs them as LeRobot's own rollouts do."""

from unittest.mock import patch

import numpy as np
import torch
from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature
from lerobot.policies import (
    get_policy_class,
    make_policy_config,
    make_pre_post_processors,
    prepare_observation_for_inference,
)
from lerobot.processor import NormalizerProcessorStep, UnnormalizerProcessorStep

from tactus_policy.lerobot_import.scaling import Scaling

_saved = {}


def save_policy(folder, kind, inputs, actions, stats, settings, rename=None):
    """`inputs` has each key's type and shape. The folder says that a GPU trained it."""
    settings = {k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()}
    modes = settings.pop("modes", {})
    config = make_policy_config(
        kind,
        device="cpu",
        pretrained_backbone_weights=None,
        input_features=_features(inputs),
        output_features=_features({"action": ["ACTION", [actions]]}),
        **settings,
    )
    config.normalization_mapping |= {k: NormalizationMode(m) for k, m in modes.items()}

    torch.manual_seed(0)
    policy = get_policy_class(kind)(config).eval()
    for name, buffer in policy.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            buffer += 0.1 * torch.rand_like(buffer)
    before, after = make_pre_post_processors(config, dataset_stats=_tensors(stats))
    before.steps[0].rename_map = rename or {}

    config.device = before.steps[2].device = "cuda"
    if not getattr(config, "use_group_norm", False):
        config.pretrained_backbone_weights = "ResNet18_Weights.IMAGENET1K_V1"
    for part in (policy, before, after):
        part.save_pretrained(folder)
    _saved[folder] = policy, before, after


def roll_out(folder, observations, out):
    """Gives each tick of an .npz to `select_action` of a policy saved above.

    Saves its actions, and what the bundle's reference needs besides: each whole chunk,
    each draw of noise, and what the UNet would be told at each tick.
    """
    policy, before, after = _saved[folder]
    columns = dict(np.load(observations))
    found = {"actions": [], "chunks": [], "noise": [], "observed": []}
    model = getattr(policy, "diffusion", None)

    def keeping(owner, method, name, convert=lambda result: result):
        function = getattr(owner, method)

        def kept(*arguments, **keywords):
            result = function(*arguments, **keywords)
            found[name].append(convert(result)[0].numpy().copy())
            return result

        return patch.object(owner, method, kept)

    planner = (
        (model, "conditional_sample") if model else (policy, "predict_action_chunk")
    )
    policy.reset()
    torch.manual_seed(1)
    with (
        keeping(torch, "randn", "noise"),
        keeping(*planner, "chunks", after),
        torch.no_grad(),
        torch.compiler.set_stance("force_eager"),
    ):
        for tick in zip(*columns.values(), strict=True):
            frame = dict(zip(columns, tick, strict=True))
            batch = before(prepare_observation_for_inference(frame, "cpu"))
            # A state may come as float64, to be normalised without rounding.
            batch["observation.state"] = batch["observation.state"].float()
            found["actions"].append(after(policy.select_action(batch))[0].numpy())
            if model and policy.config.n_obs_steps > 1:
                seen = {
                    k: torch.stack(list(q), 1)
                    for k, q in policy._queues.items()
                    if k != "action"
                }
                found["observed"].append(
                    model._prepare_global_conditioning(seen).numpy()
                )
    np.savez(out, **found)


def normalise_both_ways(mode, stats, values):
    """A state normalised and an action restored, by LeRobot and then by the importer."""
    state, values = "observation.state", torch.tensor(values)
    shape = [values.shape[1]]
    arguments = {
        "features": _features({state: ["STATE", shape], "action": ["ACTION", shape]}),
        "norm_map": {"STATE": mode, "ACTION": mode},
        "stats": _tensors({state: stats, "action": stats}),
    }
    before = NormalizerProcessorStep(**arguments)
    after = UnnormalizerProcessorStep(**arguments)
    normalised = before({"observation": {state: values}})["observation"][state]
    restored = after({"action": normalised})["action"]

    action = Scaling.of_action(after, *shape)
    results = (
        normalised,
        restored,
        Scaling.of_input(before, state, *shape).normalise(values),
        action.centre + action.spread * normalised,
    )
    return [result.tolist() for result in results]


def _features(shapes):
    return {
        key: PolicyFeature(FeatureType(kind), tuple(shape))
        for key, (kind, shape) in shapes.items()
    }


def _tensors(stats):
    return {
        key: {name: torch.tensor(values) for name, values in table.items()}
        for key, table in stats.items()
    }
