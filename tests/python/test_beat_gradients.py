"""beat.py --gradients passes the real program, and catches faults put into its dumps."""

import numpy as np
import pytest
import torch
from workspace import TINY, random_clouds

from harness import gradients
from harness.autograd import Batch, TrainingTwin
from harness.check import check
from harness.gradient_errors import BOUND, Step, autocast_tensors, errors_of, followed_errors
from harness.settings import read_settings
from reference.architecture import Architecture, Widths
from reference.random_weights import random_pointnet
from reference.weights import write_weights

NARROW = Widths((24, 100, 40), (24, 16))
UNEVEN = Architecture(6, 40, Widths((24, 100, 1000), (100, 24)), NARROW, Widths((8, 9, 10), (7, 6)))
PLAIN = Architecture.uniform(NARROW, channels=4, classes=4, feature_transform=False)


@pytest.fixture
def beat(onecu_bin, tmp_path, capsys):
    def run(architecture, *flags, status=0):
        if architecture:
            write_weights(tmp_path / "w.h5", random_pointnet(architecture))
            flags += ("--param-path", tmp_path / "w.h5")
        result = check(read_settings(argv=["--gradients", *map(str, flags)]))
        output = capsys.readouterr().out
        assert result == status, output
        return output

    return run


def test_the_demo_model_passes(beat, device):
    cases = 1 if device == "cpu" else 3
    assert "feat.fstn.conv3.weight.grad" in beat(None, "--device", device, "--data-num", cases)


@pytest.mark.parametrize("architecture", [UNEVEN, PLAIN], ids=["uneven", "no fstn"])
def test_every_optimizer_passes_in_fp32_on_both_paths(beat, device, architecture):
    output = beat(architecture, "--device", device, "--precision", "fp32", "--data-num", 3)
    assert "path layers" in output and "path fused" in output


@pytest.mark.parametrize("path", ["layers", "fused"])
@pytest.mark.parametrize(
    ("tensor", "harm"),
    [
        ("feat.conv2.weight.grad", lambda x: x * 1.001),
        ("feat.pool.grad", lambda x: x * np.nan),
        ("fc1.bias.grad", lambda x: x + 1e-3),
        ("feat.bn3.running_var", lambda x: x * 1.001),
        ("fc3.weight", lambda x: x + 1e-6),
    ],
)
def test_a_wrong_tensor_is_named(beat, monkeypatch, path, tensor, harm):
    read = gradients._read

    def read_harmed(dump, name, shape):
        return (
            harm(read(dump, name, shape)) if name == f"step3.{tensor}" else read(dump, name, shape)
        )

    monkeypatch.setattr(gradients, "_read", read_harmed)
    output = beat(TINY, "--path", path, "--device", "cpu", "--data-num", 1, status=1)
    assert f"first wrong tensor: {tensor}, case 0" in output


def small_step():
    weights, clouds = random_pointnet(TINY), random_clouds([9] * 12)
    return weights, Batch(clouds, np.arange(12) % 10)


def test_a_relu_may_fall_either_way_only_within_rounding():
    weights, batch = small_step()
    outputs = TrainingTwin(weights, torch.float64).run(batch)
    weights["feat.bn2.bias"][0] -= outputs["feat.bn2"][5, 0]
    twin, gradient = TrainingTwin(weights, torch.float64), "feat.conv2.weight.grad"
    exact = twin.run(batch)
    for row, passes in ((5, True), (exact["feat.relu2"][:, 0].argmax(), False)):
        relu = exact["feat.relu2"].copy()
        relu[row, 0] = 0 if relu[row, 0] > 0 else 1e-9
        got = {"feat.relu2": relu, gradient: twin.run(batch, {"feat.relu2": relu})[gradient]}
        assert errors_of(got, exact)[gradient] > BOUND
        assert (max(followed_errors(Step(weights, batch, got), got).values()) <= BOUND) == passes


def test_a_wrong_winner_shows_even_if_all_else_follows_from_it():
    weights, batch = small_step()
    twin = TrainingTwin(weights, torch.float64)
    exact = twin.run(batch)
    features = exact["feat.bn3"]
    rows = features.reshape(12, 9, -1).argmax(axis=1) + 9 * np.arange(12)[:, None]
    for passes in (True, False):
        pool = np.take_along_axis(features, rows, 0)
        got = exact | {"feat.pool.rows": rows, "feat.pool": pool}
        assert (followed_errors(Step(weights, batch, got), got)["feat.pool"] <= BOUND) == passes
        rows[0, 0] = (rows[0, 0] + 1) % 9


def test_autocast_sets_a_bound_that_fp32_meets_and_a_small_fault_does_not():
    weights, batch = small_step()
    name = "feat.conv1.weight.grad"
    got = TrainingTwin(weights, torch.float32).run(batch)
    step = Step(weights, batch, got)
    bound = followed_errors(step, autocast_tensors(step))[name]
    assert followed_errors(step, got)[name] < BOUND < bound
    assert followed_errors(step, got | {name: 1.2 * got[name]})[name] > bound
