"""`convert_bundle`: writes a float32 bundle again, with today's rewrites, in any precision."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from torch import Tensor
from tqdm import tqdm

from tactus_policy import bundle
from tactus_policy.arguments import BOUNDS, PRECISIONS
from tactus_policy.export.example import Example, Frames
from tactus_policy.export.function import Tensors
from tactus_policy.export.limits import one_of, positive, require
from tactus_policy.export.policy import Policy
from tactus_policy.export.reference import ACTION_TOLERANCE
from tactus_policy.export.session import Session
from tactus_policy.export.stored import Stored
from tactus_policy.graph_files import save_graph
from tactus_policy.precision import half, int8, trial
from tactus_policy.rewrites import rewrite
from tactus_policy.rewrites.editing import Array

# Memory would add rounding up over an episode, and the other graphs seldom run.
REDUCED_ROLES = ("encode", "condition", "denoise")
OLDEST_OPSET = 18

Graphs = dict[str, Session]
Episode = Example | Callable[[], Example]


def convert_bundle(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    precision: str = "f32",
    episodes: Sequence[Episode] = (),
    bound_rad: float = BOUNDS["rad"],
    bound_m: float = BOUNDS["m"],
    name: str | None = None,
) -> dict[str, Any]:
    """Returns the new bundle's `[precision]` table, which is empty for f32.

    `episodes` hold an observation for every tick, or are functions that give such an
    example. int8 is calibrated on the first half of them. Over all of them, no joint
    target may lie further from float32's than the bound for its unit. Otherwise this
    raises `InputError`, and leaves `destination` as it was.
    """
    source, destination = Path(source), Path(destination)
    one_of("precision", precision, PRECISIONS)
    positive("bound_rad", bound_rad)
    positive("bound_m", bound_m)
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

        table = {}
        if precision != "f32":
            bounds = {"rad": bound_rad, "m": bound_m}
            table = _Reduction(stored, policy, graphs, folder).make(precision, episodes)
            table["bound"] = [
                float(bounds[unit]) for unit in policy.interface.action.units
            ]
            _check_bound(policy, table)

        written = ("weights", "files")
        manifest = {k: v for k, v in stored.manifest.items() if k not in written}
        manifest |= {"name": name} if name else {}
        manifest |= {"precision": table} if table else {}
        bundle.write_manifest(folder, manifest)
    return table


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
        f"in {table['kind']}, targets differ from f32's: {'; '.join(over)}. Use a higher "
        "precision, or a larger bound if the task allows it.",
    )


@dataclass(frozen=True)
class _Reduction:
    stored: Stored
    policy: Policy
    graphs: Graphs
    folder: Path

    def make(self, kind: str, episodes: Sequence[Episode]) -> dict[str, Any]:
        """Converts the graphs in the folder, and measures them."""
        calibration, half_way = trial.Calibration(), (len(episodes) + 1) // 2
        exact = torch.cat(
            [
                self._run("f32, calibrating", episodes[:half_way], calibration),
                self._run("f32", episodes[half_way:]),
            ]
        )

        files = []
        for role in REDUCED_ROLES:
            if role in self.graphs and self._convert(
                role, kind, calibration.inputs[role]
            ):
                files.append(self.stored.files[role])
        require(
            files,
            f"the bundle has no product that {kind} would speed up. Keep it in f32.",
        )

        # Every load will hold the reference to the bound too.
        interface, reference = self.policy.interface, self.stored.reference
        script = trial.Script.of(reference)
        ours = [
            self._run(kind, episodes),
            trial.run(self.policy, self.graphs, self.stored.frames, script),
        ]
        theirs = [
            exact.double(),
            interface.action.normalise(reference["actions"].double()),
        ]
        gaps = trial.targets(interface, torch.cat(ours)) - trial.targets(
            interface, torch.cat(theirs)
        )
        return {
            "kind": kind,
            "graphs": files,
            "error": gaps.abs().amax((0, 1)).tolist(),
            "episodes": len(episodes),
            "plans": len(exact),
        }

    def _run(
        self,
        title: str,
        episodes: Sequence[Episode],
        calibration: trial.Calibration | None = None,
    ) -> Tensor:
        """The chunks of every plan."""
        chunks = [
            trial.run(
                self.policy,
                self.graphs,
                _frames(self.policy, episode),
                None,
                calibration,
            )
            for episode in tqdm(episodes, title, unit="episode", disable=None)
        ]
        return torch.cat(chunks)

    def _convert(self, role: str, kind: str, inputs: list[Tensors]) -> bool:
        """Leaves in `graphs` what computes, on this CPU, as the converted file will."""
        path = self.folder / self.stored.files[role]
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            stand_in = Path(scratch, path.name)

            def session(model: onnx_ir.Model) -> Session:
                save_graph(model.clone(), stand_in)
                return Session(stand_in)

            def probe(model: onnx_ir.Model) -> Iterator[dict[str, Array]]:
                for outputs in map(session(model), inputs):
                    yield {name: value.numpy() for name, value in outputs.items()}

            model = _load(path)
            if kind == "int8":
                if not int8.quantise(model, probe):
                    return False
                self.graphs[role] = session(model)
            elif half.has_large_product(model):
                emulated = model.clone()
                half.emulate(emulated, kind)
                self.graphs[role] = session(emulated)
            else:
                return False

        # bf16 needs no other graph: the back ends that have it round for themselves.
        if kind == "fp16":
            half.to_fp16(model)
        save_graph(model, path)
        if kind == "fp16":
            # What ONNX Runtime cannot load is refused now.
            Session(path)
        return True
