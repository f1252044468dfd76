"""Runs an ONNX file with the onnx package's own NumPy code, for `onecu check`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_max_pool import MaxPool as LoopedMaxPool

from onecu._capture.onnx_file import graph_inputs, read_onnx


class BatchNormalization(OpRun):
    """Before opset 14, the package's own takes a stored momentum to mean training."""

    def _run(self, x: Any, *tensors: Any, epsilon: float, **_: Any) -> tuple[Any]:
        weight, bias, mean, variance = (t.reshape(-1, *[1] * (x.ndim - 2)) for t in tensors)
        return (((x - mean) / np.sqrt(variance + epsilon) * weight + bias).astype(x.dtype),)


class MaxPool(LoopedMaxPool):
    """The package's own takes seconds for a window over a whole cloud."""

    def _run(self, x: Any, **settings: Any) -> Any:  # type: ignore[override]
        is_whole = [*x.shape[2:]] == [*settings["kernel_shape"]] and not np.any(settings["pads"])
        if is_whole and len(self.output) == 1:
            return (x.max(tuple(range(2, x.ndim)), keepdims=True),)
        return super()._run(x, **settings)  # type: ignore[no-untyped-call]


def evaluator_of(path: Path) -> Callable[[list[Any]], Any]:
    model = read_onnx(path)
    evaluator = ReferenceEvaluator(model, new_ops=[BatchNormalization, MaxPool])
    types = {
        value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        for value in graph_inputs(model)
    }

    def run(arguments: list[Any]) -> Any:
        pairs = zip(types.items(), arguments, strict=True)
        return evaluator.run(None, {name: value.astype(dtype) for (name, dtype), value in pairs})

    return run
