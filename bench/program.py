"""Measure a build of onecu through its command line."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.table import Row
from reference.command import InputError
from reference.weights import read_pointnet, write_weights

ANY_WEIGHTS = "a txt folder, or a .h5, .safetensors or .pth file"


def add_input_flags(parser: argparse.ArgumentParser, weights: str = ANY_WEIGHTS) -> None:
    parser.add_argument("--weights", required=True, help=weights)
    parser.add_argument("--data", type=Path, required=True, help="an HDF5 file of clouds")


def saved_weights(source: str, folder: str) -> Path:
    """A copy in a format that onecu reads, and quickly."""
    path = Path(folder, "weights.h5")
    write_weights(path, read_pointnet(source))
    return path


@dataclass(frozen=True)
class Program:
    path: Path

    def run(self, *arguments: object) -> str:
        return self.run_measured(*arguments)[0]

    def run_measured(self, *arguments: object) -> tuple[str, float, int]:
        """The output, the seconds and the peak bytes of resident memory."""
        words = [str(word) for word in (self.path.resolve(), *arguments)]
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            process = subprocess.Popen(words, stdout=output, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            errors.seek(0)
            if process.returncode:
                cause = errors.read().strip() or f"exit status {process.returncode}"
                raise InputError(f"{self.path} {arguments[0]} failed: {cause}")
            return output.read(), seconds, 1024 * usage.ru_maxrss

    def info(self) -> dict[str, str]:
        info = dict(line.partition(": ")[::2] for line in self.run("info").splitlines())
        if "kernels" not in info:
            raise InputError(f"{self.path}: is not a build of onecu")
        return info

    def machine(self) -> str:
        info = self.info()
        return f"{info['gpu'] if info['device'] == 'cuda' else 'CPU'}, {info['threads']} threads"

    def timing(self, flags: list[str], repeats: int) -> dict[str, Any]:
        """`flags` name the weights, the data and the tier."""
        fields: dict[str, Any] = json.loads(
            self.run("bench", *flags, "--repeats", repeats, "--json")
        )
        return fields

    def log_probabilities(self, flags: list[str], predictions: Path) -> np.ndarray:
        """The clouds' names must be 0, 1, ... `predictions` is a file to write."""
        self.run("infer", *flags, "--out", predictions)
        cells = np.genfromtxt(predictions, delimiter=",", skip_header=1, ndmin=2)
        return cells[np.argsort(cells[:, 0]), 3:]

    def measure(self, name: str, flags: list[str], repeats: int, scratch: Path) -> Row:
        timing = self.timing(flags, repeats)
        logp = self.log_probabilities(flags, scratch / "predictions.csv")
        on_gpu = timing["device"] == "cuda"
        return Row(
            name,
            timing["precision"],
            logp,
            timing["resident_ms"],
            timing["graded_ms"] if on_gpu else None,
            timing["peak_device_bytes"] if on_gpu else None,
        )
