"""`onecu train`: its files, its interruptions and its refusals."""

import csv
import re
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest
import torch
from workspace import CPU, TINY, assert_refused, random_clouds

from reference.architecture import Architecture
from reference.clouds import Cloud, write_clouds
from reference.plot_metrics import draw
from reference.pointnet import PointNet
from reference.random_weights import random_pointnet
from reference.weights import write_weights


def rods(count, seed=0):
    """Cloud i is long along axis i % 3, which is its label."""
    clouds = random_clouds([20 + 7 * i % 31 for i in range(count)], seed=seed)
    return [
        Cloud(f"c{i:03}", cloud * np.where(np.arange(3) == i % 3, 1, 0.3), i % 3)
        for i, cloud in enumerate(clouds)
    ]


class Runs:
    """Trains a tiny model, each run in a folder of its own."""

    def __init__(self, onecu, program, folder):
        self.onecu, self.program, self.folder = onecu, program, folder
        self.data, self.start = folder / "train.h5", folder / "start.h5"
        write_clouds(self.data, rods(48))
        write_weights(self.start, random_pointnet(Architecture.uniform(TINY.main, classes=3)))

    def words(self, out, flags):
        files = ("--data", self.data, "--init", self.start, "--out", self.folder / out)
        return [str(word) for word in ("train", *files, *flags)]

    def attempt(self, out, *flags):
        return self.onecu(*self.words(out, flags))

    def train(self, out, *flags):
        result = self.attempt(out, *flags)
        assert result.returncode == 0, result.stderr
        return result

    def interrupt(self, out, flags, signal_number, delay=0):
        """Sends the signal once the run has shown another epoch."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([self.program, *self.words(out, flags)], **pipes) as process:
            next(line for line in process.stdout if line.startswith("epoch"))
            time.sleep(delay)
            process.send_signal(signal_number)
            errors = process.communicate()[1]
        return process.returncode, errors

    def weights(self, out):
        return {file.name: file.read_bytes() for file in (self.folder / out).glob("*.txt")}

    def metrics(self, out):
        with (self.folder / out / "metrics.csv").open() as file:
            return [row | {"seconds": None} for row in csv.DictReader(file)]


@pytest.fixture
def runs(onecu, onecu_bin, tmp_path):
    return Runs(onecu, onecu_bin, tmp_path)


def accuracy(onecu, weights, data, *flags):
    result = onecu("infer", "--weights", weights, "--data", data, *flags)
    assert result.returncode == 0, result.stderr
    return float(re.search(r"accuracy: (\S+)", result.stdout)[1])


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
def test_a_small_model_learns_and_infer_takes_its_folder(runs, onecu, tmp_path, device, optimizer):
    test = tmp_path / "test.h5"
    write_clouds(test, rods(60, seed=1))
    flags = ("--epochs", 60, "--batch", 16, "--lr", 0.02, "--optimizer", optimizer)
    result = runs.train("out", "--test", test, "--device", device, *flags)
    rows = runs.metrics("out")
    assert [row["epoch"] for row in rows] == [str(epoch) for epoch in range(1, 61)]
    assert "epoch 60 of 60" in result.stdout
    assert float(rows[-1]["test_accuracy"]) >= 0.9
    for weights in (tmp_path / "out", tmp_path / "out/weights.h5"):
        scored = accuracy(onecu, weights, test, "--device", device)
        assert scored == pytest.approx(float(rows[-1]["test_accuracy"]), abs=1e-4)
    assert [len(panel.lines) for panel in draw([tmp_path / "out"]).axes] == [2, 2, 1]


def test_pytorch_loads_the_weights_strictly_from_both_formats(runs, tmp_path):
    runs.train("out", "--epochs", 2, "--batch", 16, *CPU)
    model = PointNet(Architecture.uniform(TINY.main, classes=3))
    with h5py.File(tmp_path / "out/weights.h5") as file:
        model.load_state_dict({name: torch.tensor(file[name][()]) for name in file}, strict=True)
    assert model.bn1.num_batches_tracked == 6
    texts = {
        f"{name}.txt": "".join(f"{x:.18e}\n" for x in value.flatten().tolist()).encode()
        for name, value in model.state_dict().items()
    }
    assert runs.weights("out") == texts


def test_five_clouds_in_batches_of_two_leave_one_out(runs, tmp_path, device):
    write_clouds(runs.data, rods(5))
    result = runs.train("out", "--epochs", 3, "--batch", 2, "--points", "all", "--device", device)
    assert "steps: 6\n" in result.stdout
    assert all(np.isfinite(np.loadtxt(file)).all() for file in (tmp_path / "out").glob("*.txt"))


def test_a_run_killed_again_and_again_ends_as_one_left_alone(runs, tmp_path, device):
    flags = ("--epochs", 60, "--batch", 8, "--dropout", 0.4, "--device", device, "--resume")
    runs.train("alone", *flags)
    for delay in (0, 0.013, 0.031):  # It saves after every step, so most kills hit a write.
        status, _ = runs.interrupt("killed", (*flags, "--save-every", 0), signal.SIGKILL, delay)
        assert status == -signal.SIGKILL
    assert re.search(r"resuming after step [1-9]", runs.train("killed", *flags).stderr)
    assert runs.weights("killed") == runs.weights("alone")
    assert runs.metrics("killed") == runs.metrics("alone")
    assert not list((tmp_path / "killed").glob("*.tmp*"))


def test_ctrl_c_saves_the_step_it_stopped_at(runs, onecu, tmp_path):
    status, errors = runs.interrupt("out", ("--epochs", 100000, *CPU), signal.SIGINT)
    assert status == 1
    step = int(re.fullmatch(r"onecu: stopped after step (\d+) .* --resume .*\n", errors)[1])
    with h5py.File(tmp_path / "out/checkpoint.h5") as file:
        assert file.attrs["step"] == step > 0
    accuracy(onecu, tmp_path / "out", runs.data)


def test_a_run_that_diverges_names_the_step_and_keeps_a_good_checkpoint(runs, tmp_path, device):
    result = runs.attempt("out", "--optimizer", "sgd", "--lr", 1e20, "--device", device)
    assert result.returncode == 1
    assert re.search(r"loss is not finite at step [2-9],.*keeps step 0\n", result.stderr)
    with h5py.File(tmp_path / "out/checkpoint.h5") as file:
        assert all(np.isfinite(file[name][()]).all() for name in file)
    assert not runs.weights("out")


def test_resuming_needs_the_same_run(runs):
    flags = ("--epochs", 2, *CPU)
    runs.train("out", *flags)
    before = runs.weights("out")
    assert_refused(runs.attempt("out", *flags), "--resume")
    runs.train("out", *flags, "--resume")
    assert_refused(runs.attempt("out", *flags, "--resume", "--seed", 4), "seed was 0, and is now 4")
    write_weights(runs.start, random_pointnet(Architecture.uniform(TINY.main, classes=3), seed=1))
    assert_refused(runs.attempt("out", *flags, "--resume"), "starting weights")
    write_weights(runs.start, random_pointnet(Architecture.uniform(TINY.main, classes=3)))
    write_clouds(runs.data, rods(48, seed=1))
    assert_refused(runs.attempt("out", *flags, "--resume"), "checkpoint.h5", "training data")
    assert runs.weights("out") == before


@pytest.mark.parametrize("harm", ["cut", "flipped", "newer"])
def test_a_bad_checkpoint_is_refused(runs, tmp_path, harm):
    runs.train("out", "--epochs", 1, *CPU)
    path = tmp_path / "out/checkpoint.h5"
    with h5py.File(path, "r+") as file:
        offset = file["fc1.weight"].id.get_chunk_info(0).byte_offset
        file.attrs["version"] = 2 if harm == "newer" else 1
    content = bytearray(path.read_bytes())
    content[offset] ^= harm == "flipped"
    path.write_bytes(content[:offset] if harm == "cut" else content)
    cause = "version 2" if harm == "newer" else "damaged"
    assert_refused(runs.attempt("out", "--epochs", 1, "--resume", *CPU), path, cause)


def test_the_weights_remember_normalize_and_names_and_fit_the_labels(runs, onecu, tmp_path):
    write_weights(runs.start, random_pointnet(TINY))
    write_clouds(runs.data, [Cloud(c.name, c.points * 50 + 1e6, c.label) for c in rods(48)])
    flags = ("--epochs", 60, "--batch", 16, "--lr", 0.02, "--normalize", *CPU)
    result = runs.train("out", *flags, "--class-names", "x", "y", "z rod")
    assert "has 10 classes and the labels have 3" in result.stderr
    for weights in (tmp_path / "out", tmp_path / "out/weights.h5"):
        assert accuracy(onecu, weights, runs.data) >= 0.9
        assert "z rod" in onecu("infer", "--weights", weights, "--data", runs.data).stdout


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (("--batch", 1), "BatchNorm"),
        (("--epochs", 0), "epochs must be from 1"),
        (("--epochs", 1.5), "whole number"),
        (("--lr", "nan"), "--lr must be a number"),
        (("--lr", -1), "lr must be from 0"),
        (("--points", "some"), "--points"),
        (("--momentum", 0.9), "does not go with --optimizer adamw"),
        (("--class-names", "a", "b"), "3 classes"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(runs, tmp_path, flags, phrase):
    assert_refused(runs.attempt("out", *flags, *CPU), phrase)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("cloud", "phrase"),
    [
        (Cloud("odd", np.ones((4, 3))), "has no label"),
        (Cloud("odd", np.ones((4, 3)), -1), "has label -1"),
        (Cloud("odd", np.ones((4, 3)), 10**9), "has label 1000000000"),
        (Cloud("odd", np.ones((0, 3)), 1), "has no points"),
        (Cloud("odd", np.array([[0, 0, 0], [0, np.inf, 0]]), 1), "has a NaN or infinite"),
    ],
)
def test_a_bad_cloud_is_named_in_either_set(runs, tmp_path, cloud, phrase):
    bad = tmp_path / "bad.h5"
    write_clouds(bad, [*rods(6), cloud])
    assert_refused(runs.attempt("out", "--test", bad, *CPU), bad, f'"odd" {phrase}')
    runs.data = bad
    assert_refused(runs.attempt("out", *CPU), bad, f'"odd" {phrase}')


def test_one_cloud_or_one_class_is_refused(runs):
    write_clouds(runs.data, rods(2)[1:])
    assert_refused(runs.attempt("out", *CPU), runs.data, "at least 2 clouds")
    write_clouds(runs.data, rods(9)[::3])
    assert_refused(runs.attempt("out", *CPU), runs.data, "at least 2 classes")


def test_other_weights_in_the_folder_are_left_alone(runs, tmp_path):
    write_weights(tmp_path / "out", random_pointnet(TINY))
    assert_refused(runs.attempt("out", "--resume", *CPU), "would be overwritten")


def test_the_benchmark_times_both_sides(python, onecu_bin):
    sizes = ("--batch", 2, "--points", 8, "--repeats", 1)
    result = python("-m", "bench.training", "--program", onecu_bin, *sizes, *CPU)
    assert result.returncode == 0, result.stderr
    assert re.search(r"\| 2 x 8 +(\| +\d+\.\d+ ){3}\|", result.stdout)
