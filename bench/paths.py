"""Time the other ways in which people run a PointNet, each beside the run that it should be near.

It needs the Python package. The exit status is 1 if a list of arrays gives other results than the
program does. Times are only reported.
"""

import argparse
import re
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import onecu
from bench.program import Program, add_input_flags, saved_weights
from bench.table import markdown
from bench.timing import median_ms
from harness.program import find_program
from reference.clouds import Cloud, read_clouds, write_clouds
from reference.command import InputError, positive, run

CRITICAL_CLOUDS = 50
SAMPLE_SIZES = (64, 1024, 4096)


def infer_ms(program: Program, flags: list[str], repeats: int) -> float:
    """By infer's own clock, which runs from the points in host memory to the results."""
    outputs = (program.run("infer", *flags) for _ in range(repeats))
    return 1e3 * statistics.median(float(re.findall(r"time: (\S+)", text)[0]) for text in outputs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.paths", description=__doc__)
    add_input_flags(parser)
    parser.add_argument("--repeats", type=positive, default=3, help="runs of infer (default: 3)")
    args = parser.parse_args()
    program = Program(find_program())
    if program.info()["device"] != "cuda":
        raise InputError(f"{program.path}: has no usable GPU; see its `info` command")
    clouds = [np.ascontiguousarray(c.points[:, :3], np.float32) for c in read_clouds(args.data)]
    with tempfile.TemporaryDirectory() as folder:
        weights, data = saved_weights(args.weights, folder), Path(folder, "clouds.h5")
        write_clouds(data, (Cloud(str(i), points) for i, points in enumerate(clouds)))
        flags = ["--weights", str(weights), "--data", str(data)]
        graded = program.measure("graded", flags, 9, Path(folder))
        all_points = infer_ms(program, flags, args.repeats)
        sampled = [
            infer_ms(program, [*flags, "--points", str(n)], args.repeats) for n in SAMPLE_SIZES
        ]
        model = onecu.PointNet.load(weights, device="cuda")

    assert graded.graded_ms
    from_list, logp = median_ms(lambda: model.predict(clouds), "cpu", 9)
    few = clouds[:CRITICAL_CLOUDS]
    critical = median_ms(lambda: model.critical_points(few), "cpu", 9)[0]
    predicted = median_ms(lambda: model.predict(few), "cpu", 9)[0]
    rows = [
        ("`predict` on a list of NumPy arrays", from_list, "The graded run", graded.graded_ms),
        (f"`critical_points` on {len(few)} of them", critical, "`predict` on those", predicted),
        *(
            (f"`infer --points {size}`", ms, "`infer`", all_points)
            for size, ms in zip(SAMPLE_SIZES, sampled, strict=True)
        ),
    ]
    cells = [
        {"Work": a, "ms": f"{x:.1f}", "Beside": b, "Its ms": f"{y:.1f}", "Ratio": f"{x / y:.2f}"}
        for a, x, b, y in rows
    ]
    print(f"{program.machine()}; {len(clouds):,} clouds\n\n{markdown(cells)}")
    if np.array_equal(logp, graded.logp.astype(np.float32)):
        return 0
    print("FAILED: the package's log-probabilities are not the program's", file=sys.stderr)
    return 1


if __name__ == "__main__":
    run(main)
