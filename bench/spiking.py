"""Time the spiking LeNet beside PyTorch in a CUDA graph, with the images already on the GPU."""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np
import torch

from bench.program import Program
from bench.timing import graphed, median_ms
from reference.command import InputError, run
from reference.idx import read_idx
from reference.spiking import SpikingLeNet
from reference.weights import read_weights


def load_model(folder: Path) -> SpikingLeNet:
    model, stored = SpikingLeNet(), read_weights(folder)
    for name, parameter in model.named_parameters():
        if name not in stored or stored[name].size != parameter.numel():
            raise InputError(f"{folder}: needs {name} with {parameter.numel()} values")
        parameter.data = torch.tensor(stored[name], dtype=torch.float32).view_as(parameter)
    return model.cuda().requires_grad_(False)


def onecu_run(
    program: Program, weights: Path, images: np.ndarray, path: str
) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "images.npy"), Path(scratch, "scores.npy")
        np.save(source, images)
        flags = ("--weights", weights, "--images", source, "--out", out, "--path", path)
        printed = program.run("time", *flags, "--device", "cuda")
        return float(re.findall(r"median: (\S+)", printed)[0]), np.load(out)


def pytorch_run(
    model: SpikingLeNet, images: torch.Tensor, *, tf32: bool
) -> tuple[float, np.ndarray]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    milliseconds, _ = median_ms(graphed(lambda: model(images)), "cuda", 20)
    return milliseconds, model(images).cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True, help="a folder of txt weights")
    parser.add_argument("--images", type=Path, required=True, help="an IDX file of 28 x 28 images")
    parser.add_argument("--program", type=Path, default=Path("build/onecu-spiking"))
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise InputError("this benchmark needs a GPU")
    model = load_model(args.weights)
    images = (read_idx(args.images, 3)[:, None].astype(np.float32) / 255 - 0.5) / 0.5
    on_gpu = torch.from_numpy(images).cuda()
    rows = {
        "onecu, with the kernel": onecu_run(Program(args.program), args.weights, images, "fused"),
        "onecu, plain ops": onecu_run(Program(args.program), args.weights, images, "layers"),
        "PyTorch in a CUDA graph, fp32": pytorch_run(model, on_gpu, tf32=False),
        "PyTorch in a CUDA graph, TF32": pytorch_run(model, on_gpu, tf32=True),
    }
    classes = model.double()(on_gpu.double()).argmax(1).cpu().numpy()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {len(images)} images\n")
    print("| Runs | Time | Classes unlike float64's |\n|---|---:|---:|")
    for name, (milliseconds, scores) in rows.items():
        print(f"| {name} | {milliseconds:.2f} ms | {np.sum(scores.argmax(1) != classes)} |")


if __name__ == "__main__":
    run(main)
