"""`onecu infer` on stored graphs that are no classifiers of clouds."""

import h5py
import numpy as np
import pytest
from workspace import assert_refused, random_clouds

from onecu_files.weights import write_stored

LAYER = {"fc.weight": np.float32([[1, 2, 3], [0, -1, 0]]), "fc.bias": np.float32([0.5, 0])}
REGRESSOR = ["points channels=3", "linear %0 name=fc out=2", "cloud_max %1", "columns %2 take=0"]
SCALED = [
    "points channels=3",
    "linear %0 name=fc out=2",
    "input shape=1",
    "expand %2 %0",
    "mul %1 %3",
]


def save(path, nodes, outputs, *metadata):
    lines = ["onecu-graph 1", *(f"%{number} = {node}" for number, node in enumerate(nodes))]
    lines += [*(f"output {name} %{node}" for name, node in outputs.items()), "end"]
    text = "\n".join(["onecu-metadata 3", *metadata, *(f"graph {line}" for line in lines)])
    write_stored(path, LAYER, text)
    return path


def layer(rows):
    return rows @ LAYER["fc.weight"].T + LAYER["fc.bias"]


@pytest.fixture
def clouds(tmp_path):
    clouds = random_clouds([5, 1, 9])
    with h5py.File(tmp_path / "clouds.h5", "w") as file:
        for number, cloud in enumerate(clouds):
            file[f"{number}/points"] = cloud
    return clouds


def test_one_output_is_a_number_unless_it_has_two_class_names(onecu, device, tmp_path, clouds):
    out = tmp_path / "out.csv"
    flags = ["--data", tmp_path / "clouds.h5", "--out", out, "--device", device]
    result = onecu("infer", "--weights", save(tmp_path / "a.h5", REGRESSOR, {"y": 3}), *flags)
    assert "class" not in result.stdout
    assert out.read_text().splitlines()[0] == "name,output0"
    scores = np.array([layer(cloud)[:, 0].max() for cloud in clouds])
    np.testing.assert_allclose(np.loadtxt(out, delimiter=",", skiprows=1)[:, 1], scores, 1e-3)

    out.unlink()
    binary = save(tmp_path / "b.h5", REGRESSOR, {"y": 3}, "class no", "class yes")
    assert onecu("infer", "--weights", binary, *flags, "--precision", "fp32").returncode == 0
    logp = np.loadtxt(out, delimiter=",", skiprows=1, usecols=(3, 4))
    np.testing.assert_allclose(logp, -np.logaddexp(0, np.c_[scores, -scores]), 1e-4, 1e-6)


def test_further_inputs_and_outputs_for_each_point(onecu, device, tmp_path, clouds):
    weights, out = save(tmp_path / "a.h5", SCALED, {"y": 4, "plain": 1}), tmp_path / "out.h5"
    flags = ["infer", "--weights", weights, "--data", tmp_path / "clouds.h5", "--device", device]
    assert_refused(onecu(*flags), "--input names 0 files")
    np.save(scales := tmp_path / "scales.npy", np.float32([2, 3]))
    assert_refused(onecu(*flags, "--input", scales), scales, "takes [3, 1]")
    np.save(scales, np.float32([2, 3, -1]))
    for _ in range(2):
        assert onecu(*flags, "--input", scales, "--out", out).returncode == 0
    plain = layer(np.concatenate(clouds))
    with h5py.File(out) as file:
        np.testing.assert_allclose(file["plain"], plain, 1e-5, 1e-6)
        np.testing.assert_allclose(
            file["y"], plain * np.repeat([[2], [3], [-1]], [5, 1, 9], 0), 1e-5, 1e-6
        )
    other = save(tmp_path / "other.h5", REGRESSOR, {"y": 3})
    assert_refused(onecu(*flags, "--input", scales, "--out", other), other, "a file of outputs")


def test_a_model_without_points(onecu, device, tmp_path):
    weights = save(tmp_path / "a.h5", ["input shape=3", "linear %0 name=fc out=2"], {"y": 1})
    np.save(tmp_path / "rows.npy", rows := random_clouds([4])[0])
    flags = ["--input", tmp_path / "rows.npy", "--out", tmp_path / "out.csv", "--device", device]
    assert onecu("infer", "--weights", weights, *flags).returncode == 0
    table = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table[:, 1:], layer(rows), 1e-4, 1e-5)
