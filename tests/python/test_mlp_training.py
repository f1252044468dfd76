"""Both MLP trainers beside their PyTorch twins."""

import re
from itertools import islice

import numpy as np
import pytest
import torch
from workspace import assert_refused

from harness import trainers
from reference import mlp as twin

EPOCH_LINE = r"epoch (\d+): test loss (\d+\.\d{6}), elapsed \d+\.\d{4}s"


def twin_losses(table, training_rows, epochs, device="cpu"):
    random = twin.Rand48(1)
    net = twin.course_network((table.shape[1] - 1, 256, 256, 256, 1), random).to(device)
    values = torch.tensor(table, dtype=torch.float32, device=device)
    return list(islice(twin.course_epochs(net, values, training_rows, 1024, random), epochs))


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


def test_bikeshare_ends_within_a_tenth_of_the_twin(mlp, shared, device):
    """Late in a run the loss jumps by a quarter from epoch to epoch, so it takes a median."""
    path, epochs = shared / "data/bikeshare/hour.csv", 100 if device == "cuda" else 5
    columns = ("--target", "cnt", "--drop", "instant,dteday,casual,registered")
    result = mlp("--data", path, *columns, "--epochs", epochs, "--device", device)
    ours = [float(loss) for _, loss in re.findall(EPOCH_LINE, result.stderr)]
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=[*range(2, 14), 16])
    theirs = twin_losses(table, 15641, epochs, device)
    late = [np.median(losses[epochs * 4 // 5 :]) for losses in (ours, theirs)]
    print(f"onecu and the twin: {ours[-1]:.0f} and {theirs[-1]:.0f} at the end, {late} lately")
    assert late[0] == pytest.approx(late[1], rel=0.1)


def test_a_table_with_dates_and_dropped_columns_follows_the_twin(mlp, tmp_path, device):
    features = np.random.default_rng(0).uniform(0, 1, (1200, 4)).round(3)
    table = np.column_stack([features, (100 * features.prod(1)).round()])
    lines = [f"{i},2011-01-01,{','.join(map(str, row))}" for i, row in enumerate(table)]
    (tmp_path / "hour.csv").write_text("\n".join(["instant,day,a,b,c,d,cnt", *lines]))
    columns = ("--target", "cnt", "--drop", "instant,day")
    result = mlp("--data", tmp_path / "hour.csv", *columns, "--epochs", 5, "--device", device)
    ours = [float(loss) for _, loss in re.findall(EPOCH_LINE, result.stderr)]
    assert ours == pytest.approx(twin_losses(table, 1080, 5), rel=0.01)
    assert ours[-1] < ours[0]


@pytest.mark.parametrize("name", ["mlp", "speech"])
def test_a_hundred_steps_follow_the_twin(python, request, name, device):
    request.getfixturevalue(name)
    path = ("--path", "layers") if device == "cpu" else ()
    result = python("-m", "beat", "--trainer", name, "--device", device, *path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[AC]" in result.stdout
