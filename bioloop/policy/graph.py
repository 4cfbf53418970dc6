"""Runs a torch network through ONNX Runtime, with weights that can be swapped in place.

The runtime is fastest with constant weights, which it lays out anew for the processor's vector
units. To learn that layout, we optimise a copy whose weights are their own positions. The
optimised graph then runs on our memory, and new weights are one gather away.
"""

import copy
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from torch import nn

from bioloop.errors import Fault
from bioloop.policy.deploy import Buffers

# Positions start here, above the graphs' own constants. float32 is exact up to 2**24.
_FIRST_POSITION = 4096
_ALIGNMENT = 16


class Graph(Buffers):
    def __init__(self, module: nn.Module, inputs: int) -> None:
        super().__init__(module, inputs)
        model = _optimised(_numbered(module), inputs)
        tensors = {item.name: numpy_helper.to_array(item) for item in model.graph.initializer}
        places = {
            name: tensor
            for name, tensor in tensors.items()
            if tensor.dtype == np.float32 and tensor.max() >= _FIRST_POSITION
        }
        # Layouts pad with zeros; `load` reads those from the zero in front of the weights.
        padded = [np.pad(p.ravel(), (0, -p.size % _ALIGNMENT)) for p in places.values()]
        self._sources = np.maximum(np.concatenate(padded) - _FIRST_POSITION + 1, 0).astype(np.int32)
        self._weights = _aligned(len(self._sources))
        options = _options(ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
        options.add_session_config_entry("session.disable_prepacking", "1")
        starts = np.cumsum([0, *map(len, padded)])
        self._shared = []
        for (name, tensor), start in zip(places.items(), starts, strict=False):
            view = self._weights[start : start + tensor.size].reshape(tensor.shape)
            self._shared.append(ort.OrtValue.ortvalue_from_numpy(view))
            options.add_initializer(name, self._shared[-1])
        self._session = _session(model.SerializeToString(), options)
        self._binding = self._session.io_binding()
        self._binding.bind_cpu_input("input", self.input[None])
        self._binding.bind_ortvalue_output(
            "output", ort.OrtValue.ortvalue_from_numpy(self.output[None])
        )

    def load(self, zero_then_weights: NDArray[np.float32]) -> None:
        zero_then_weights.take(self._sources, out=self._weights, mode="clip")

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def verify(self, module: nn.Module) -> None:
        """A runtime that fused or copied weights would play with stale ones; prove it did not."""
        sample = torch.rand(1, len(self.input))
        self.input[:] = sample[0].numpy()
        self.run()
        if not np.allclose(self.output, module(sample)[0].detach(), 1e-3, 1e-3, equal_nan=True):
            raise Fault(f"onnxruntime {ort.__version__} does not reproduce the torch network")


def _numbered(module: nn.Module) -> nn.Module:
    numbered = copy.deepcopy(module).eval()
    position = _FIRST_POSITION
    for weight in numbered.state_dict().values():
        weight.copy_(torch.arange(position, position + weight.numel()).view_as(weight))
        position += weight.numel()
    return numbered


def _optimised(module: nn.Module, inputs: int) -> onnx.ModelProto:
    exported = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but takes 0.1 s where its successor takes seconds.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module,
            (torch.zeros(1, inputs),),
            exported,  # type: ignore[arg-type]
            input_names=["input"],
            output_names=["output"],
            do_constant_folding=False,
            dynamo=False,
        )
    with tempfile.TemporaryDirectory() as folder:
        options = _options(ort.GraphOptimizationLevel.ORT_ENABLE_ALL)
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        _session(exported.getvalue(), options)
        return onnx.load(options.optimized_model_filepath)


def _options(level: ort.GraphOptimizationLevel) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return options


def _session(model: bytes, options: ort.SessionOptions) -> ort.InferenceSession:
    # Folding would do arithmetic on the positions.
    return ort.InferenceSession(
        model, options, ["CPUExecutionProvider"], disabled_optimizers=["ConstantFolding"]
    )


def _aligned(size: int) -> NDArray[np.float32]:
    """The runtime's convolutions load whole cache lines."""
    block = np.zeros(size + _ALIGNMENT, np.float32)
    start = -block.ctypes.data % (4 * _ALIGNMENT) // 4
    return block[start : start + size]
