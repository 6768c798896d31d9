"""`convert_bundle`: writes a float32 bundle again, with today's rewrites, in any precision."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from tqdm import tqdm

from tactus_policy import bundle
from tactus_policy.arguments import BACKENDS, BOUNDS, PRECISIONS
from tactus_policy.export.example import Example, Frames
from tactus_policy.export.function import Tensors
from tactus_policy.export.limits import listed, one_of, positive, require
from tactus_policy.export.policy import Policy
from tactus_policy.export.reference import ACTION_TOLERANCE
from tactus_policy.export.session import Session
from tactus_policy.export.stored import Stored
from tactus_policy.graph_files import save_graph
from tactus_policy.precision import half, int8, runtime, trial
from tactus_policy.rewrites import rewrite
from tactus_policy.rewrites.editing import Array

# Memory would add rounding up over an episode, and the other graphs seldom run.
REDUCED_ROLES = ("encode", "condition", "denoise")
OLDEST_OPSET = 18
# The most that a manifest may state. It lets the test see every joint's error.
NO_BOUND = 999.0

Graphs = dict[str, Session]
Episode = Example | Callable[[], Example]


def convert_bundle(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    precision: str = "f32",
    episodes: Sequence[Episode] = (),
    backends: Sequence[str] = (),
    bound_rad: float = BOUNDS["rad"],
    bound_m: float = BOUNDS["m"],
    name: str | None = None,
) -> dict[str, Any]:
    """Returns the new bundle's `[precision]` table, which is empty for f32.

    `episodes` hold an observation for every tick, or are functions that give such an
    example. int8 is calibrated on the first half of them. The `tactus` binary runs all
    of them on each of `backends`, and the bundle will load on no other. No joint target
    may lie further from float32's than the bound for its unit. Otherwise this raises
    `InputError`, and leaves `destination` as it was.
    """
    source, destination = Path(source), Path(destination)
    one_of("precision", precision, PRECISIONS)
    positive("bound_rad", bound_rad)
    positive("bound_m", bound_m)
    backends = choose_backends(precision, backends)
    stored = Stored.open(source)
    require(
        "precision" not in stored.manifest,
        f"{source} is in reduced precision already. Give the bundle in f32.",
    )
    require(
        precision == "f32" or len(episodes) >= 2,
        f"{precision} is accepted only after a test on whole episodes. Give at least 2.",
    )
    require(
        precision == "f32" or source.resolve() != destination.resolve(),
        f"{precision} cannot be undone, so {source} must stay. Give another folder.",
    )

    with bundle.replacing(destination) as folder, torch.no_grad():
        graphs = _rewritten(stored, folder)
        policy = stored.policy(graphs)
        _check_reference(stored, policy, graphs)

        written = ("weights", "files")
        manifest = {k: v for k, v in stored.manifest.items() if k not in written}
        manifest |= {"name": name} if name else {}
        if precision == "f32":
            bundle.write_manifest(folder, manifest)
            return {}

        reduction = _Reduction(stored, policy, graphs, folder, manifest)
        table = reduction.make(precision, backends, episodes)
        bounds = {"rad": bound_rad, "m": bound_m}
        table["bound"] = [float(bounds[unit]) for unit in policy.interface.action.units]
        _check_bound(policy, table)
        bundle.write_manifest(folder, manifest | {"precision": table})
    return table


def choose_backends(precision: str, asked: Sequence[str]) -> list[str]:
    """Those that are asked for, or else the usual one. It refuses what cannot be tested."""
    able = BACKENDS[precision]
    require(able or not asked, "a bundle in f32 runs on any back end. Give none.")
    for backend in asked:
        one_of(f"the back end for {precision}", backend, able)
    if able:
        runtime.find()
    return list(dict.fromkeys(asked or able[:1]))


def _rewritten(stored: Stored, folder: Path) -> Graphs:
    # The reference stays as it is, so it still shows an edit of the manifest.
    weights = [
        name for names in stored.manifest.get("weights", {}).values() for name in names
    ]
    for name in stored.manifest["files"].keys() - {*stored.files.values(), *weights}:
        shutil.copyfile(stored.folder / name, folder / name)

    graphs = {}
    for role, file in stored.files.items():
        model = _load(stored.folder / file)
        save_graph(model, folder / file)
        del model
        graphs[role] = Session(folder / file)
    return graphs


def _load(path: Path) -> onnx_ir.Model:
    model = onnx_ir.external_data.load_to_model(onnx_ir.load(path))
    require(
        model.opset_imports[""] >= OLDEST_OPSET,
        f"{path} has opset {model.opset_imports['']}, and converting needs {OLDEST_OPSET} "
        "or newer. Export it from PyTorch again.",
    )
    rewrite(model)
    return model


def _frames(policy: Policy, episode: Episode) -> Frames:
    example = episode() if callable(episode) else episode
    ticks = min(len(example.state), policy.interface.max_steps)
    require(
        len(example.state) > policy.execute,
        f"an episode has {ticks} ticks, which is only one plan. Give whole episodes.",
    )
    every = Frames.take(example, policy.interface, ticks)
    images = {name: view[:: policy.stride] for name, view in every.images.items()}
    return Frames(images, every.state[:: policy.stride], {}, every.instruction)


def _check_reference(stored: Stored, policy: Policy, graphs: Graphs) -> None:
    """Holds the rewritten graphs to PyTorch's actions, as a load will."""
    action, theirs = policy.interface.action, stored.reference["actions"].double()
    ours = trial.run(policy, graphs, stored.frames, trial.Script.of(stored.reference))
    # A scale may be too small for the reference's float32 to show the tolerance.
    sizes = theirs.abs().maximum(torch.tensor(action.offset).abs())
    units = (2 * torch.finfo().eps / ACTION_TOLERANCE * sizes).maximum(
        torch.tensor(action.scale)
    )
    gap = float(((action.restore(ours.double()) - theirs) / units).abs().max())
    require(
        gap <= ACTION_TOLERANCE,
        f"the rewritten graphs' actions are {gap:.2g} from the reference of {stored.folder}, "
        f"and {ACTION_TOLERANCE:g} is allowed. See `tactus verify`, or export its checkpoint.",
    )


def _check_bound(policy: Policy, table: dict[str, Any]) -> None:
    action = policy.interface.action
    rows = zip(action.names, action.units, table["error"], table["bound"], strict=True)
    over = [
        f"{name} by {error:.2g} {unit}, where --bound-{unit} allows {bound:g}"
        for name, unit, error, bound in rows
        if not error <= bound
    ]
    require(
        not over,
        f"in {table['kind']} on {listed(table['backends'])}, targets differ from f32's: {'; '.join(over)}. Use a higher "
        "precision, or a larger bound if the task allows it.",
    )


@dataclass(frozen=True)
class _Reduction:
    stored: Stored
    policy: Policy
    graphs: Graphs
    folder: Path
    manifest: dict[str, Any]

    def make(
        self, kind: str, backends: list[str], episodes: Sequence[Episode]
    ) -> dict[str, Any]:
        """Converts the graphs in the folder, and measures them."""
        joints = len(self.policy.interface.action.names)
        table: dict[str, Any] = {
            "kind": kind,
            "graphs": [],
            "backends": backends,
            "bound": [NO_BOUND] * joints,
            "error": [0.0] * joints,
            "episodes": len(episodes),
            "plans": 0,
        }
        # A back end that is missing shows before the minutes that the episodes take.
        self._measure(table, [])

        with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
            files = [Path(scratch, f"episode-{n + 1}") for n in range(len(episodes))]
            calibration = trial.Calibration()
            for n, episode in enumerate(tqdm(episodes, "f32", disable=None)):
                frames = _frames(self.policy, episode)
                seen = calibration if 2 * n < len(episodes) else None
                chunks = trial.run(self.policy, self.graphs, frames, None, seen)
                trial.write(files[n], self.policy, frames, chunks)
                table["plans"] += len(chunks)

            table["graphs"] = [
                self.stored.files[role]
                for role in REDUCED_ROLES
                if role in self.graphs
                and self._convert(role, kind, calibration.inputs[role])
            ]
            require(
                table["graphs"],
                f"the bundle has no product that {kind} would speed up. Keep it in f32.",
            )
            self.graphs.clear()
            return table | {"error": self._measure(table, files)}

    def _measure(self, table: dict[str, Any], episodes: list[Path]) -> list[float]:
        bundle.write_manifest(self.folder, self.manifest | {"precision": table})
        errors = [
            runtime.target_errors(self.folder, backend, episodes)
            for backend in table["backends"]
        ]
        (self.folder / bundle.MANIFEST).unlink()
        return [max(joint) for joint in zip(*errors, strict=True)]

    def _convert(self, role: str, kind: str, inputs: list[Tensors]) -> bool:
        """Says whether the graph now computes in that precision."""
        path = self.folder / self.stored.files[role]
        model = _load(path)
        if kind == "int8":
            changed = int8.quantise(model, partial(self._probe, path.name, inputs)) > 0
        else:
            changed = half.has_large_product(model)

        # bf16 needs no other graph: the back ends that have it round for themselves.
        if changed and kind == "fp16":
            half.to_fp16(model)
        if changed and kind != "bf16":
            save_graph(model, path)
        return changed

    def _probe(
        self, file: str, inputs: list[Tensors], model: onnx_ir.Model
    ) -> Iterator[dict[str, Array]]:
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
            save_graph(model.clone(), Path(scratch, file))
            for outputs in map(Session(Path(scratch, file)), inputs):
                yield {name: value.numpy() for name, value in outputs.items()}
