"""Measure a build of onecu through its command line."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.table import Row
from reference.command import InputError


@dataclass(frozen=True)
class Program:
    path: Path

    def run(self, *arguments: object) -> str:
        words = [str(word) for word in (self.path.resolve(), *arguments)]
        result = subprocess.run(words, capture_output=True, text=True, check=False)
        if result.returncode:
            cause = result.stderr.strip() or f"exit status {result.returncode}"
            raise InputError(f"{self.path} {arguments[0]} failed: {cause}")
        return result.stdout

    def info(self) -> dict[str, str]:
        info = dict(line.partition(": ")[::2] for line in self.run("info").splitlines())
        if "kernels" not in info:
            raise InputError(f"{self.path}: is not a build of onecu")
        return info

    def measure(self, name: str, flags: list[str], repeats: int, scratch: Path) -> Row:
        """`flags` name the weights, the data and the tier. The clouds' names must be 0, 1, ..."""
        timing = json.loads(self.run("bench", *flags, "--repeats", repeats, "--json"))
        predictions = scratch / "predictions.csv"
        self.run("infer", *flags, "--out", predictions)
        cells = np.genfromtxt(predictions, delimiter=",", skip_header=1, ndmin=2)
        logp = cells[np.argsort(cells[:, 0]), 3:]
        on_gpu = timing["device"] == "cuda"
        return Row(
            name,
            timing["precision"],
            logp,
            timing["resident_ms"],
            timing["graded_ms"] if on_gpu else None,
            timing["peak_device_bytes"] if on_gpu else None,
        )
