"""Time whole runs of `onecu infer`: beside h5py, on ten times the data, and with --points."""

import argparse
import json
import re
import time
from pathlib import Path

import h5py

from bench.program import Program, add_input_flags
from bench.table import markdown
from harness.program import find_program
from reference.command import InputError, reading, run

SAMPLE_SIZES = (64, 256, 1024, 4096)


def h5py_seconds(path: Path) -> float:
    start = time.perf_counter()
    with reading(path, "an HDF5 file of clouds"), h5py.File(path) as file:
        for group in file.values():
            group["points"][()]
    return time.perf_counter() - start


def measure(
    program: Program, name: str, weights: str, files: list[Path], sample_size: int | None = None
) -> dict[str, str]:
    """The graded region is timed by `onecu bench`; for a sample, on random clouds of its size."""
    flags: list[object] = ["--weights", weights, "--data", *files]
    sampling = ["--points", sample_size] if sample_size else []
    report, seconds, peak_bytes = program.run_measured("infer", *flags, *sampling)
    if not (accuracy := re.search(r"^accuracy: (\S+)", report, re.MULTILINE)):
        raise InputError(f"{files[0]}: its clouds have no labels")
    fields = dict(line.partition(": ")[::2] for line in report.splitlines())
    if sample_size:
        flags = ["--weights", weights, "--clouds", fields["clouds"], "--cloud-points", sample_size]
    graded = json.loads(program.run("bench", *flags, "--repeats", 3, "--json"))
    return {
        "Run": name,
        "Points": f"{int(fields['points']):,}",
        "Process s": f"{seconds:.2f}",
        "Infer's clock, ms": f"{1e3 * float(fields['time'].split()[0]):.1f}",
        "Graded ms": f"{graded['graded_ms']:.2f}",
        "GPU MiB": f"{graded['peak_device_bytes'] / 2**20:.0f}",
        "Host MiB": f"{peak_bytes / 2**20:.0f}",
        "Accuracy": accuracy[1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.process", description=__doc__)
    add_input_flags(parser, weights="a txt folder, or a .h5 file of weights")
    args = parser.parse_args()
    program = Program(find_program())
    peer = h5py_seconds(args.data)  # First, so that onecu finds the file cached too.
    rows = [
        measure(program, "All points", args.weights, [args.data]),
        measure(program, "The file ten times", args.weights, 10 * [args.data]),
        *(measure(program, f"--points {n}", args.weights, [args.data], n) for n in SAMPLE_SIZES),
    ]
    print(f"{program.machine()}; h5py reads the points in {peer:.2f} s\n\n{markdown(rows)}")


if __name__ == "__main__":
    run(main)
