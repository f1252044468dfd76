"""beat.py --gradients passes the real program, and catches faults put into its dumps."""

import numpy as np
import pytest
import torch
from workspace import TINY, random_clouds

from harness import gradients
from harness.autograd import Choices, RaggedTwin
from harness.check import check
from harness.gradient_errors import BOUND, Step, errors_of, fp16_errors, fp32_errors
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


def test_the_demo_model_passes(beat, device, request):
    if device == "cuda":
        reason = "on this seed some fp16 gradients are worse than autocast's; see docs/beat.md"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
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
    return weights, (clouds, np.arange(12) % 10, np.ones((12, 8)))


def test_a_kink_may_fall_either_way_only_within_rounding():
    weights, batch = small_step()
    outputs = RaggedTwin(weights, torch.float64).run(*batch).tensors
    weights["feat.bn2.bias"][0] -= outputs["feat.bn2"][5, 0]
    twin = RaggedTwin(weights, torch.float64)
    exact = twin.run(*batch)
    near = exact.kinks[0]
    assert (near.layer, near.row, near.channel) == ("feat.relu2", 5, 0)
    for kink, passes in ((near, True), (type(near)(0, near.layer, 6, 0), False)):
        flipped = twin.run(*batch, Choices(flipped=frozenset([kink]))).tensors
        dumped = {"feat.conv2.weight.grad": flipped["feat.conv2.weight.grad"]}
        assert max(errors_of(dumped, exact).values()) > BOUND
        assert (max(fp32_errors(Step(weights, *batch, dumped)).values()) <= BOUND) == passes


def test_autocast_sets_a_bound_that_fp32_meets_and_a_wrong_sign_does_not():
    weights, batch = small_step()
    name = "feat.conv1.weight.grad"
    gradient = RaggedTwin(weights, torch.float32).run(*batch).tensors[name]
    for sign in (1, -1):
        ours, autocast = fp16_errors(Step(weights, *batch, {name: sign * gradient}))
        assert BOUND < autocast[name] < 1
        assert (ours[name] < autocast[name]) == (sign == 1)
