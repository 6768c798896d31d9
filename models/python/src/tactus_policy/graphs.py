"""Turns a function of tensors into an ONNX graph."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

import onnx_ir
import torch
from onnxscript.optimizer import optimize
from torch import Tensor, nn

from tactus_policy.errors import InputError
from tactus_policy.graph_files import save_graph
from tactus_policy.operators import TRANSLATIONS
from tactus_policy.rewrites import rewrite

# The first with single operators for attention and RMS normalisation, which `rewrite`
# then spells out more briefly than the exporter would.
OPSET = 23
# Work on weights alone, up to this many values, is done at export and not on each run.
FOLD_LIMIT = 1 << 24
RANDOM_OPERATORS = ("Bernoulli", "Dropout", "Multinomial", "Random")

Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Mapping[str, Tensor]]


class _Traced(nn.Module):
    def __init__(
        self,
        function: Function,
        owners: Iterable[nn.Module],
        inputs: list[str],
        outputs: list[str],
    ) -> None:
        super().__init__()
        self.training = False
        self.owners = nn.ModuleList(owners)
        self.function, self.inputs, self.outputs = function, inputs, outputs

    def forward(self, values: list[Tensor]) -> list[Tensor]:
        # Copies, so that a function that writes to an input does not write to the daemon's.
        named = zip(self.inputs, values, strict=True)
        results = self.function({name: value.clone() for name, value in named})
        return [results[name] for name in self.outputs]


def write_graph(
    path: Path,
    function: Function,
    owners: Iterable[nn.Module],
    inputs: Tensors,
    outputs: Tensors,
    caches: Collection[str] = (),
) -> None:
    """Exports `function`, whose weights belong to `owners`. The file's stem names it.

    `inputs` and `outputs` are examples. Inputs named in `caches` may have any number of
    rows, and all other shapes are fixed. Inputs that go unused are left out.
    """
    rows = torch.export.Dim("rows")
    # The tracer would take 0 or 1 rows for a fixed size.
    examples = [
        example.new_zeros(5, *example.shape[1:]) if name in caches else example.clone()
        for name, example in inputs.items()
    ]
    shapes = [{0: rows} if name in caches else {} for name in inputs]

    try:
        with _quiet():
            program = torch.onnx.export(
                _Traced(function, owners, list(inputs), list(outputs)),
                (examples,),
                dynamic_shapes=(shapes,) if any(shapes) else None,
                opset_version=OPSET,
                custom_translation_table=dict(TRANSLATIONS),
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(_explain(path.stem, error)) from error
    assert program is not None

    with _quiet():
        model = optimize(
            program.model, input_size_limit=FOLD_LIMIT, output_size_limit=FOLD_LIMIT
        )
    _name_ports(model.graph, list(inputs), outputs)
    _check(path.stem, model.graph, caches)
    rewrite(model)
    save_graph(model, path)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about its own workings, and a failure prints its graph."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)


def _explain(role: str, error: BaseException) -> str:
    """The root cause, and the last line of the user's own that led to it."""
    while error.__cause__:
        error = error.__cause__
    libraries = str(Path(torch.__file__).parent), str(Path(onnx_ir.__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries)
        and "onnxscript" not in frame.filename
    ]
    place = "".join(f"\n  {f.filename}:{f.lineno}: {f.line}" for f in frames[-1:])

    if "DataDependent" in type(error).__name__:
        return (
            f"`{role}` cannot be exported: its Python depends on a tensor's values, "
            f"and a graph has one path for all inputs.{place}\n"
            "Compute both branches and choose with `torch.where`; mask, and do not select."
        )
    reason = str(error).strip().split("\n\n")[0]
    return (
        f"`{role}` cannot be exported: {type(error).__name__}: {reason}{place}\n"
        "Write that part with plainer PyTorch operations."
    )


def _check(role: str, graph: onnx_ir.Graph, caches: Collection[str]) -> None:
    for value in graph.inputs:
        if value.name in caches and value.shape and value.shape.is_static():
            raise InputError(
                f"`{role}` ties the cache `{value.name}` to one length. Take the length "
                f"as `{value.name}.shape[0]`, never with `len` or `int`, and do not loop "
                "over the rows."
            )

    # The optimiser has removed any dropout that is turned off.
    for node in graph.all_nodes():
        if node.op_type.startswith(RANDOM_OPERATORS):
            raise InputError(
                f"`{role}` draws random numbers ({node.op_type}), so an episode could "
                "not be replayed. Turn dropout off, and take noise from the sampler's `x`."
            )


def _name_ports(graph: onnx_ir.Graph, inputs: list[str], outputs: Tensors) -> None:
    """The exporter would rename a port that shares a value or a name with another."""
    inner = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*inner, *graph.initializers.values()):
        if value.name in inputs or value.name in outputs:
            value.name = f"{value.name}~"

    for index, (name, example) in enumerate(outputs.items()):
        value = graph.outputs[index]
        if value.producer() is None or value in graph.outputs[:index]:
            graph.append(node := onnx_ir.node("Identity", [value]))
            graph.outputs[index] = value = node.outputs[0]
        value.name = name
        value.dtype = onnx_ir.DataType.FLOAT
        value.shape = onnx_ir.Shape(example.shape)

    for name, value in zip(inputs, list(graph.inputs), strict=True):
        value.name = name
        if not value.uses():
            graph.inputs.remove(value)
