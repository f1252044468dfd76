"""What a call on CUDA tensors costs from Python, over the same call from C++."""

import argparse
import statistics
import subprocess
import time

import torch

import onecu

CALLS = 2000  # As in examples/cpp/on_gpu.cc.


def microseconds_from_python(model: onecu.PointNet, clouds: int, points: int) -> float:
    stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    times = []
    with torch.cuda.stream(stream):
        batch = torch.rand(clouds, points, model.channels, device="cuda") - 0.5
        for _ in range(CALLS):
            start = time.perf_counter()
            model.predict(batch)
            stream.synchronize()
            times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.call_overhead", description=__doc__)
    parser.add_argument("on_gpu", help="the program built from examples/cpp/on_gpu.cc")
    program = parser.parse_args().on_gpu
    weights = onecu.DEMO / "weights.h5"
    model = onecu.PointNet.load(weights, device="cuda")
    print(f"{torch.cuda.get_device_name()}; a call and the wait for it, median of {CALLS}")
    for clouds, points in ((1, 1024), (32, 1024)):
        command = [program, str(weights), str(clouds), str(points)]
        cpp = float(subprocess.check_output(command, text=True).split()[0])
        python = microseconds_from_python(model, clouds, points)
        print(f"{clouds} x {points}: C++ {cpp:.1f} us, Python {python:.1f} us, {python - cpp:+.1f}")


if __name__ == "__main__":
    main()
