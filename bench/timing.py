"""The clock for PyTorch's work, which is the same as `onecu bench` uses for its own."""

import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import torch

ResultT = TypeVar("ResultT")


def median_ms(work: Callable[[], ResultT], device: str, repeats: int) -> tuple[float, ResultT]:
    """The median wall time of `repeats` runs after one warm-up, and the last result."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = work()
        if device == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds[1:]), result


def graphed(work: Callable[[], object]) -> Callable[[], None]:
    """`work` as a CUDA graph. A capture needs earlier runs, on a stream that is not the default."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def sustained_fp16_tflops(repeats: int) -> float:
    """cuBLAS's rate on random data, over a burst about as long as one pass over 3D MNIST."""
    size, products = 8192, 16
    a, b, out = torch.randn(3, size, size, device="cuda", dtype=torch.float16)

    def burst() -> None:
        for _ in range(products):
            torch.mm(a, b, out=out)

    return products * 2 * size**3 / median_ms(burst, "cuda", repeats)[0] / 1e9
