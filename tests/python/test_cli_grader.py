"""The grader's contract. These tests also pass on the program of `merge.sh test`."""

import os
import re

import numpy as np
import pytest
from workspace import Workspace, assert_refused, random_clouds


@pytest.fixture
def space(onecu, tmp_path):
    space = Workspace(onecu, tmp_path, weights="params")
    clouds = random_clouds([1, 10, 129, 700, 11])
    labels = (space.expected(clouds).argmax(axis=1) + np.array([0, 0, 1, 0, 1])) % 10
    space.set_clouds(clouds, list(labels))
    return space


def assert_three_of_five(result):
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"\d+\.\d{4}:0\.6000\n", result.stdout)


def test_prints_seconds_and_accuracy_and_writes_nothing(onecu, space, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    assert_three_of_five(onecu("params", cwd=tmp_path))
    assert sorted(tmp_path.rglob("*")) == before


def test_prefers_the_data_here_to_that_beside_the_weights(onecu, space, tmp_path):
    beside = space.weights / "data" / space.data.name
    beside.parent.mkdir()
    beside.write_text("not this one")
    assert_three_of_five(onecu("params", cwd=tmp_path))
    space.data.replace(beside)
    assert_three_of_five(onecu("params/", cwd=tmp_path))
    beside.unlink()
    assert_refused(
        onecu("params", cwd=tmp_path), f"./data/{beside.name}", f"params/data/{beside.name}"
    )


def test_says_when_it_runs_on_the_cpu(onecu, space, tmp_path):
    result = onecu("params", cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert_three_of_five(result)
    assert re.fullmatch(r"onecu: running on the CPU: .+\n", result.stderr)


def test_a_nan_names_its_cloud(onecu, space, tmp_path):
    space.clouds[3][699, 1] = np.nan
    space.set_clouds(space.clouds, [0] * 5)
    result = onecu("params", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert 'cloud "c0003"' in result.stderr


def test_needs_labels(onecu, space, tmp_path):
    space.set_clouds(space.clouds)
    assert_refused(onecu("params", cwd=tmp_path), 'cloud "c0000" has no label')


@pytest.mark.parametrize("arguments", [(), ("missing",), (".", ".")])
def test_needs_one_folder(onecu, tmp_path, arguments):
    assert_refused(onecu(*arguments, cwd=tmp_path))
