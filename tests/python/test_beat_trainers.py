"""beat.py --trainer tells a fault in one step from a ReLU that fell the other way."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from workspace import assert_refused

from harness import trainers
from harness.gradient_errors import BOUND
from harness.mlp_steps import Momentum, step_errors


@pytest.fixture
def short_run(request, tmp_path, monkeypatch):
    def run(name):
        request.getfixturevalue(name)
        monkeypatch.setattr(trainers, "STEPS", 5)
        make = trainers.table_trial if name == "mlp" else trainers.speech_trial
        trial, program = make(0, "cpu", tmp_path)
        return trial, program("plain", tmp_path / "steps")

    return run


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mlp", [{"rate": 1.001e-3}, {"betas": (0.901, 0.999)}, {"betas": (0.9, 0.9991)}]),
        ("speech", [{"rate": 1.001}, {"momentum": 0.901}, {"weight_cost": 1.1e-4}]),
    ],
)
def test_a_slightly_wrong_rule_fails(short_run, name, changes):
    trial, outcome = short_run(name)
    assert trainers.judge_run(trial, outcome, name)
    for change in changes:
        wrong = replace(trial, rule=replace(trial.rule, **change))
        assert not trainers.judge_run(wrong, outcome, name), change


def test_a_fault_in_one_step_is_named(short_run, capsys):
    trial, outcome = short_run("mlp")
    for wrong in (replace(outcome, losses=[]), replace(outcome, saved=trial.start)):
        assert not trainers.judge_run(trial, wrong, "")
    batches = [rows[:-1] if step == 4 else rows for step, rows in enumerate(trial.batches, 1)]
    assert not trainers.judge_run(replace(trial, batches=batches), outcome, "one row fewer")
    assert "step 4\n" in capsys.readouterr().out
    with h5py.File(outcome.steps / "3.h5", "r+") as state:
        state["fc2.weight"][77] += 1e-4
    assert not trainers.judge_run(trial, outcome, "one weight off")
    assert "first wrong tensor: fc2.weight, step 3" in capsys.readouterr().out


@pytest.mark.parametrize("layer", [1, 2])
@pytest.mark.parametrize(("distance", "is_fault"), [(1e-7, False), (-1e-7, False), (1e-2, True)])
def test_a_relu_may_fall_the_other_way_only_within_rounding(layer, distance, is_fault):
    torch.manual_seed(0)
    x, y = torch.randn(32, 9).double(), torch.randn(32, 2).double()
    linears = [torch.nn.Linear(*sizes).double() for sizes in ((9, 20), (20, 20), (20, 2))]
    rows = x
    for number, linear in enumerate(linears[:-1], 1):
        if number == layer:
            linear.bias.data[5] += distance - linear(rows)[3, 5].item()
        passes = linear(rows) > 0
        passes[3, 5] ^= number == layer
        rows = linear(rows) * passes
    ((linears[-1](rows) - y).square().sum() / 32**2).backward()

    before, after = {}, {}
    for number, linear in enumerate(linears, 1):
        for part, value in linear.named_parameters():
            before[f"fc{number}.{part}"] = value.detach().numpy()
            after[f"fc{number}.{part}"] = np.float32((value - value.grad).detach().numpy())
            after[f"fc{number}.{part}.momentum_buffer"] = value.grad.numpy()
    errors, flips = step_errors(Momentum(1, 0, 0), 1, x.numpy(), y.numpy(), before, after)
    assert (errors[f"fc{layer}.weight.grad"] > BOUND) == (max(errors.values()) > BOUND) == is_fault
    assert flips == (not is_fault)


def test_steps_are_not_dumped_over_a_folder(mlp, tmp_path):
    (tmp_path / "t.csv").write_text("1,2\n3,4\n5,7\n")
    result = mlp("--data", tmp_path / "t.csv", "--device", "cpu", "--dump-steps", tmp_path)
    assert_refused(result, "exists already")
