"""Time VIPLFaceNet's features, beside folded fp16 PyTorch in a CUDA graph, and check them.

The weights and the crops are random. onecu starts from the crops' bytes on the GPU. PyTorch is
given them with the mean and the margin gone, in fp16 with the channels last.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from bench.program import Program
from bench.table import markdown
from bench.timing import median_ms
from harness.program import find_program
from reference.command import InputError, run
from reference.face import features, norm_statistics, run_net
from reference.seeta_file import Model, Net, chain, model_bytes
from reference.viplfacenet import random_crops, random_viplfacenet

BATCHES = [1, 256]
REPEATS = 20
LEAST_SPEED_UP = 1.3
LEAST_COSINE = 0.9999

Step = Callable[[Tensor], Tensor]


def on_gpu(tensor: Tensor) -> Tensor:
    return tensor.to("cuda", torch.float16, memory_format=torch.channels_last)


def folded_steps(block: Net, fused_relu: bool) -> list[Step]:
    *padding, product, bias, norm, pooling = block.children
    mean, deviation = norm_statistics(norm)
    weight = on_gpu(product.blobs[0] / deviation.reshape(-1, 1, 1, 1))
    shift = on_gpu((bias.blobs[0] - mean) / deviation).flatten()
    if product.type == "InnerProduct":
        return [lambda x: functional.linear(x.flatten(1), weight.flatten(1), shift).relu_()]
    stride, pad = [product.params["stride"]] * 2, [len(padding)] * 2
    steps: list[Step] = [lambda x: torch.conv2d(x, weight, shift, stride, pad).relu_()]
    if fused_relu:
        steps = [lambda x: torch.cudnn_convolution_relu(x, weight, shift, stride, pad, [1, 1], 1)]
    if pooling.params["stride"] > 1:
        steps.append(partial(functional.max_pool2d, kernel_size=3, stride=2, ceil_mode=True))
    return steps


def time_pytorch(model: Model, crops: Tensor, fused_relu: bool) -> tuple[float, Tensor]:
    intake, blocks = model.net.children[:2], model.net.children[2:]
    prepared = on_gpu(run_net(chain(*intake), [crops.cuda().float()])[0])
    steps = [step for block in blocks for step in folded_steps(block, fused_relu)]

    def forward() -> Tensor:
        x = prepared
        for step in steps:
            x = step(x)
        return x

    forward()  # cuDNN cannot choose its kernels inside a capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward()

    def burst() -> None:
        for _ in range(REPEATS):
            graph.replay()

    return median_ms(burst, "cuda", 5)[0] / REPEATS, result


def time_onecu(folder: Path, batch: int, precision: str) -> tuple[float, Tensor]:
    program, out = Program(find_program().with_name("onecu-face")), folder / "features.npy"
    flags = ["--model", folder / "model.bin", "--device", "cuda", "--precision", precision]
    pictures = [folder / f"{i}.ppm" for i in range(batch)]
    report = program.run(
        "bench", *flags, "--repeats", REPEATS, "--out", out, "--pictures", *pictures
    )
    return json.loads(report)["resident_ms"], torch.from_numpy(np.load(out))


def compare(model: Model, crops: Tensor, folder: Path) -> tuple[list[dict[str, str]], bool]:
    """The table's rows, and whether onecu keeps its promises."""
    expected = features(model, crops.cuda().double())
    results = {
        "PyTorch fp16": time_pytorch(model, crops, fused_relu=False),
        "PyTorch fp16, cuDNN's fused ReLU": time_pytorch(model, crops, fused_relu=True),
    }
    peer_ms = min(ms for ms, _ in results.values())
    results |= {f"onecu {name}": time_onecu(folder, len(crops), name) for name in ("fp16", "fp32")}
    cosines = {
        name: float(functional.cosine_similarity(result.to(expected), expected).min())
        for name, (_, result) in results.items()
    }
    rows = [
        {
            "Contender": name,
            "Batch": str(len(crops)),
            "us": f"{1e3 * ms:.0f}",
            "Speed": f"{peer_ms / ms:.2f}",
            "Least cosine": f"{cosines[name]:.7f}",
        }
        for name, (ms, _) in results.items()
    ]
    right = all(cosines[name] >= LEAST_COSINE for name in ("onecu fp16", "onecu fp32"))
    return rows, right and peer_ms >= LEAST_SPEED_UP * results["onecu fp16"][0]


def main() -> int:
    argparse.ArgumentParser(prog="python -m bench.face", description=__doc__).parse_args()
    if not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU")
    torch.backends.cudnn.benchmark = True
    model, crops = random_viplfacenet(random_crops(16)), random_crops(max(BATCHES))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.bin").write_bytes(model_bytes(model))
        for i, crop in enumerate(crops):
            Image.fromarray(crop.flip(0).permute(1, 2, 0).numpy()).save(Path(folder, f"{i}.ppm"))
        results = [compare(model, crops[:batch], Path(folder)) for batch in BATCHES]
    print(torch.cuda.get_device_name(), f"PyTorch {torch.__version__}\n", sep=", ")
    print(markdown([row for rows, _ in results for row in rows]))
    if all(kept for _, kept in results):
        return 0
    print(f"\nMissed: {LEAST_SPEED_UP} times the faster peer, with a cosine of {LEAST_COSINE}.")
    return 1


if __name__ == "__main__":
    run(main)
