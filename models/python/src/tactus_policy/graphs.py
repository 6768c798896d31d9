"""Turns a function of tensors into an ONNX graph, and runs one."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx_ir
import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset23
from onnxscript.optimizer import optimize
from torch import Tensor, nn

from tactus_policy.bundle import weights_file
from tactus_policy.errors import InputError

# The first with single operators for attention and RMS normalisation.
OPSET = 23
# Work on weights alone, up to this many values, is done at export and not on each run.
FOLD_LIMIT = 1 << 24
# A graph's file cannot pass 2 GiB, so weights of this size get a file of their own.
EXTERNAL_FROM_BYTES = 1_800_000_000
# Smaller tensors stay in the graph: ONNX Runtime reads shapes and axes from there only.
SMALLEST_EXTERNAL_BYTES = 1024

Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Mapping[str, Tensor]]


class Session:
    """An exported graph in ONNX Runtime, on the CPU."""

    def __init__(self, path: Path) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # PyTorch runs between the calls, and needs the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4

        self._role = path.stem
        with self._explained():
            self._session = onnxruntime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"]
            )
        self.inputs: list[str] = [port.name for port in self._session.get_inputs()]
        self._outputs = [port.name for port in self._session.get_outputs()]

    def __call__(self, offered: Tensors) -> Tensors:
        feed = {name: offered[name].contiguous().numpy() for name in self.inputs}
        with self._explained():
            results = self._session.run(self._outputs, feed)
        return dict(zip(self._outputs, map(torch.from_numpy, results), strict=True))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Its errors share no other base.
            raise InputError(
                f"ONNX Runtime cannot run the exported `{self._role}`: {error}\n"
                "Write that operation another way, in float32."
            ) from error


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
        self.call = lambda values: function(dict(zip(inputs, values, strict=True)))
        self.outputs = outputs

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        results = self.call([value.clone() for value in inputs])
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
                custom_translation_table={torch.ops.aten.softplus.default: _softplus},
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(_explain(path.stem, error)) from error
    assert program is not None

    model = optimize(
        program.model, input_size_limit=FOLD_LIMIT, output_size_limit=FOLD_LIMIT
    )
    _name_ports(model.graph, list(inputs), outputs)
    _save(model, path)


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
        "Write that part with plainer PyTorch operations. Take a "
        "cache's length as `cache.shape[0]`, never as `len(cache)`, and do not branch on it."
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


def _save(model: onnx_ir.Model, path: Path) -> None:
    # Stack traces in the metadata hold paths of the exporting machine.
    ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    weights = list(graph.initializers.values())
    for value in (*graph.inputs, *graph.outputs, *weights):
        value.metadata_props.clear()

    size = sum(value.const_value.nbytes for value in weights if value.const_value)
    if size >= EXTERNAL_FROM_BYTES:
        onnx_ir.external_data.unload_from_model(
            model,
            path.parent,
            weights_file(path.name),
            size_threshold_bytes=SMALLEST_EXTERNAL_BYTES,
        )
    proto = onnx_ir.to_proto(model)
    del proto.graph.value_info[:]
    path.write_bytes(proto.SerializeToString())


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    # The exporter guards against overflow with two more operators. ONNX Runtime's
    # Softplus needs no guard.
    return opset23.Softplus(x * beta) / beta
