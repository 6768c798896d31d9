"""Runs an exported graph, to compare it with PyTorch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnxruntime
import torch

from tactus_policy.errors import InputError
from tactus_policy.export.function import Tensors


class Session:
    """An exported graph in ONNX Runtime, on the CPU."""

    def __init__(self, path: Path) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # PyTorch runs between the calls, and needs the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Without VNNI, products with signed bytes would saturate.
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.log_severity_level = 4

        self._role = path.stem
        with self._explained():
            self._session = onnxruntime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"]
            )
        self.inputs: list[str] = [port.name for port in self._session.get_inputs()]
        self.shapes = {p.name: tuple(p.shape) for p in self._session.get_inputs()}
        self._outputs = [port.name for port in self._session.get_outputs()]

    def __call__(self, offered: Tensors) -> Tensors:
        feed = {name: offered[name].contiguous().numpy() for name in self.inputs}
        with self._explained():
            results = self._session.run(self._outputs, feed)
        return dict(zip(self._outputs, map(torch.from_numpy, results), strict=True))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Its errors share no other base.
            # A failed assertion comes with a screenful of C++ before its reason.
            reason = re.sub(r"/onnxruntime_src/.* was false\. ", "", str(error))
            raise InputError(
                f"ONNX Runtime cannot run the exported `{self._role}`: {reason}\n"
                "Write that operation another way, in float32."
            ) from error
