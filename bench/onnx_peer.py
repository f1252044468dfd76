"""ONNX Runtime on the CPU, with all of its graph optimisations."""

import io
import warnings
from collections.abc import Callable

import onnxruntime
import torch
from torch import Tensor

from bench.pytorch_peers import Batches
from reference.pointnet import PointNet

OPSET = 17


def onnx_runtime(model: PointNet, batches: Batches, threads: int) -> Callable[[], Tensor]:
    """Exports the model, and returns the work of classifying the batches."""
    exported = io.BytesIO()
    # The tracing exporter does not know `.mT`.
    torch.onnx.register_custom_op_symbolic(  # type: ignore[attr-defined]
        "aten::mT", lambda graph, x: graph.op("Transpose", x, perm_i=[0, 2, 1]), OPSET
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of tracing, and of this exporter's age.
        torch.onnx.export(
            model,
            (batches.batches[0].mT,),
            exported,  # type: ignore[arg-type]
            input_names=["points"],
            dynamic_axes={"points": {0: "clouds", 2: "points"}},
            opset_version=OPSET,
            dynamo=False,
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported.getvalue(), options, ["CPUExecutionProvider"])

    def classify(batch: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"points": batch.mT.contiguous().numpy()})[0])

    return lambda: batches.map(classify)
