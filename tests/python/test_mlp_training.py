"""Both MLP trainers beside their PyTorch twins."""

import re

import numpy as np
import pytest
from workspace import assert_refused

from harness import trainers

EPOCH_LINE = r"epoch (\d+): test loss (\d+\.\d{6}), elapsed \d+\.\d{4}s"


def test_with_no_arguments_it_is_the_courses_program(mlp, tmp_path):
    assert_refused(mlp(cwd=tmp_path), "bikeshare.csv")
    table = np.random.default_rng(0).uniform(0, 1, (30, 24))
    np.savetxt(tmp_path / "bikeshare.csv", table, delimiter=",")
    result = mlp(cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "")
    lines = re.findall(f"^{EPOCH_LINE}$", result.stderr, re.MULTILINE)
    assert [int(epoch) for epoch, _ in lines] == list(range(1, 101))
    assert [path.name for path in tmp_path.iterdir()] == ["bikeshare.csv"]
    # Runs repeat bit for bit, so a second one shows the steps behind those losses.
    flags = ["--data", tmp_path / "bikeshare.csv", "--epochs", 10]
    outcome = trainers.run_mlp(flags, tmp_path / "steps")
    assert outcome.losses == [float(loss) for _, loss in lines[:10]]
    assert trainers.judge_run(trainers.course_trial(table, 27, 10, seed=1), outcome, "defaults")


def test_every_step_on_bikeshare_follows_the_twin(mlp, shared, tmp_path, device):
    path = shared / "data/bikeshare/hour.csv"
    flags = ["--data", path, "--target", "cnt", "--drop", "instant,dteday,casual,registered"]
    flags += ["--device", device]
    epochs = 5  # Each has 16 steps.
    outcome = trainers.run_mlp([*flags, "--epochs", epochs], tmp_path / "steps")
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=[*range(2, 14), 16])
    assert trainers.judge_run(
        trainers.course_trial(table, 15641, epochs, seed=1), outcome, "bikeshare"
    )
    if device == "cuda":  # The whole run begins with those steps, and goes on improving.
        losses = [float(loss) for _, loss in re.findall(EPOCH_LINE, mlp(*flags).stderr)]
        assert len(losses) == 100 and losses[:5] == outcome.losses
        assert np.median(losses[80:]) < min(outcome.losses)


def test_a_table_with_dates_and_dropped_columns_follows_the_twin(mlp, tmp_path, device):
    features = np.random.default_rng(0).uniform(0, 1, (1200, 4)).round(3)
    table = np.column_stack([features, (100 * features.prod(1)).round()])
    lines = [f"{i},2011-01-01,{','.join(map(str, row))}" for i, row in enumerate(table)]
    (tmp_path / "hour.csv").write_text("\n".join(["instant,day,a,b,c,d,cnt", *lines]))
    columns = ("--target", "cnt", "--drop", "instant,day")
    flags = ["--data", tmp_path / "hour.csv", *columns, "--epochs", 5, "--device", device]
    outcome = trainers.run_mlp(flags, tmp_path / "steps")
    assert trainers.judge_run(trainers.course_trial(table, 1080, 5, seed=1), outcome, "dates")
    assert outcome.losses[-1] < outcome.losses[0]


@pytest.mark.parametrize("name", ["mlp", "speech"])
def test_a_hundred_steps_follow_the_twin(python, request, name, device):
    request.getfixturevalue(name)
    path = ("--path", "layers") if device == "cpu" else ()
    result = python("-m", "beat", "--trainer", name, "--device", device, *path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[AC]" in result.stdout
