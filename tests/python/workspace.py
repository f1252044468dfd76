"""A folder of weights and clouds to run the program on, and the checks that its tests share."""

import csv
from dataclasses import dataclass

import numpy as np

from reference.architecture import Architecture, Widths
from reference.clouds import Cloud, write_clouds
from reference.pointnet import PointNet
from reference.random_weights import random_pointnet
from reference.trace import log_probabilities
from reference.weights import write_weights

CPU = ("--device", "cpu")
TINY = Architecture.uniform(Widths((8, 16, 32), (16, 8)))
# The stock point layers, which every kernel runs, under heads that are quick to write and read.
STOCK_POINTS = Architecture.uniform(Widths(dense=(64, 32)))


def random_clouds(sizes, channels=3, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.uniform(-1, 1, (size, channels)).astype(np.float32) for size in sizes]


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_refused(result, *phrases):
    assert result.returncode == 1, result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for phrase in phrases:
        assert str(phrase) in result.stderr


@dataclass
class Inference:
    stdout: str
    rows: list[list[str]]

    @property
    def logp(self):
        return np.array([row[3:] for row in self.rows[1:]], dtype=np.float32)


class Workspace:
    """Starts with random weights and three labelled clouds."""

    def __init__(self, onecu, folder, architecture=TINY, weights="weights.h5"):
        self.onecu, self.weights = onecu, folder / weights
        self.data, self.out = folder / "data" / "test_point_clouds.h5", folder / "out.csv"
        self.data.parent.mkdir()
        self.set_weights(random_pointnet(architecture))
        self.set_clouds(random_clouds([20, 5, 33], architecture.channels), [0, 1, 2])

    def set_weights(self, tensors):
        self.tensors = tensors
        write_weights(self.weights, tensors)

    def set_clouds(self, clouds, labels=None, names=None):
        self.clouds = clouds
        names = names or [f"c{i:04}" for i in range(len(clouds))]
        write_clouds(self.data, map(Cloud, names, clouds, labels or [None] * len(clouds)))

    def expected(self, clouds=None):
        return log_probabilities(PointNet.from_tensors(self.tensors), clouds or self.clouds)

    def run(self, *flags):
        files = ("--weights", self.weights, "--data", self.data, "--out", self.out)
        return self.onecu("infer", *files, *flags)

    def infer(self, *flags):
        result = self.run(*flags)
        assert result.returncode == 0, result.stderr
        with self.out.open(newline="") as file:
            return Inference(result.stdout, list(csv.reader(file)))

    def assert_matches_pytorch(self, backend=None):
        flags, tolerance = (backend.flags, backend.tolerance) if backend else (CPU, 1e-5)
        assert relative_error(self.infer(*flags).logp, self.expected()) <= tolerance
