"""What the shorter submissions refuse. test_cli_grader.py has the rest of their contract."""

import re
import subprocess

import h5py
import numpy as np
import pytest
from workspace import Workspace, assert_refused, random_clouds


@pytest.fixture(scope="module")
def plain(root, tmp_path_factory):
    program = tmp_path_factory.mktemp("plain") / "plain"
    source = program.with_suffix(".cu")
    subprocess.run(["bash", root / "merge.sh", "test", source, "--plain"], check=True)
    hdf5 = subprocess.check_output(["pkg-config", "--cflags", "--libs", "hdf5"], text=True).split()
    subprocess.run(["c++", "-pthread", "-x", "c++", source, "-o", program, *hdf5], check=True)
    return lambda folder: subprocess.run(
        [program, "params"], cwd=folder, capture_output=True, text=True, check=False
    )


def add_layer(space, name, inputs):
    layer = {f"{name}.weight": np.ones((4, inputs)), f"{name}.bias": np.ones(4)}
    space.set_weights(space.tensors | layer)


def name_fields(space):
    with h5py.File(space.data, "a") as file:
        file.attrs["fields"] = "z,y,x"


FAULTS = {
    "not HDF5": lambda space: space.data.write_text("1 2 3"),
    "outside the model's classes": lambda space: space.set_clouds(space.clouds, [0, 10, 1]),
    "points of 3 channels": lambda space: space.set_clouds(random_clouds([5], 4), [0]),
    "names its own classes or fields": name_fields,
    "onecu_metadata.txt": lambda space: (space.weights / "onecu_metadata.txt").touch(),
    "fc2.bias is missing": lambda space: (space.weights / "fc2.bias.txt").unlink(),
    "deeper PointNet": lambda space: add_layer(space, "fc4", 10),
}


@pytest.mark.parametrize("phrase", FAULTS)
def test_refuses_in_one_line(plain, tmp_path, phrase):
    FAULTS[phrase](Workspace(None, tmp_path, weights="params"))
    assert_refused(plain(tmp_path), phrase)


def test_agrees_with_the_reference_beside_unrelated_files(plain, tmp_path):
    space = Workspace(None, tmp_path, weights="params")
    space.set_clouds(space.clouds, list(space.expected().argmax(axis=1)))
    add_layer(space, "unused", 7)
    (space.weights / "notes.txt").write_text("mine")
    assert re.fullmatch(r"\d+\.\d{4}:1\.0000\n", plain(tmp_path).stdout)
