"""Run `onecu dump` on a list of cases."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.cases import Case
from harness.program import find_program
from harness.settings import Settings
from harness.subject import Subject
from onecu_files.weights import FOREIGN_SUFFIXES
from reference.command import InputError


def run_onecu(
    settings: Settings, subject: Subject, cases: list[Case], path: str, out: Path
) -> None:
    """`path` is layers, fused or pruned: the fused path, told to prune clouds of any size."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs, weights = Path(scratch, "inputs"), subject.weights
        for case in cases:  # onecu dumps every case that it finds, and data_num may be fewer.
            shutil.copytree(case.folder, inputs / case.name)
        if subject.preset or (weights and weights.suffix.lower() in FOREIGN_SUFFIXES):
            weights = Path(scratch, "weights.h5")
            subject.write_weights(weights)
        flags = {
            "--target": subject.target,
            "--name": subject.name,
            "--weights": weights,
            "--prefix": subject.prefix,
            "--input": inputs,
            "--out": out,
            "--device": settings.device,
            "--path": "layers" if path == "layers" else "fused",
        }
        if path != "layers":
            flags |= {"--precision": settings.precision, "--kernel": settings.kernel}
        words = [str(word) for flag, value in flags.items() if value for word in (flag, value)]
        words += subject.window.flags() if subject.window else []
        words += ["--prune"] if path == "pruned" else []
        program = find_program()
        result = subprocess.run([program, "dump", *words], stdout=subprocess.DEVNULL, check=False)
    if result.returncode:
        raise InputError(
            f"{program}: dump of the {path} path ended with status {result.returncode}"
        )
