"""The data / label layout, several files at once, and a model's metadata."""

import h5py
import numpy as np
import pytest
from workspace import CPU, TINY, Workspace, assert_refused, random_clouds, relative_error

from reference.architecture import Architecture


@pytest.fixture
def space(onecu, tmp_path):
    return Workspace(onecu, tmp_path)


def write_stack(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            file.create_dataset(name, data=value, compression="gzip")


@pytest.mark.parametrize("labels", [np.uint8([[3], [1], [2]]), np.int64([3, 1, 2])])
def test_a_stack_of_clouds(space, labels):
    space.clouds = random_clouds([17] * 3)
    write_stack(space.data, data=np.float64(space.clouds), label=labels, mask=np.ones((3, 17)))
    result = space.infer(*CPU)
    assert relative_error(result.logp, space.expected()) <= 1e-5
    assert [row[:2] for row in result.rows[1:]] == [["0", "3"], ["1", "1"], ["2", "2"]]


def test_several_files_in_both_layouts(onecu, space, tmp_path):
    stacks = {tmp_path / f"{size}.h5": random_clouds([size] * 2, seed=size) for size in (4, 9)}
    for path, clouds in stacks.items():
        write_stack(path, data=clouds)
    first, last = stacks
    flags = ["--weights", space.weights, "--data", first, space.data, last, "--out", space.out]
    assert "clouds: 7" in onecu("infer", *flags, *CPU).stdout
    rows = [line.split(",") for line in space.out.read_text().splitlines()[1:]]
    assert [rows[i][0] for i in (1, 2, 5)] == [f"{first}:1", f"{space.data}:c0000", f"{last}:0"]
    expected = space.expected(stacks[first] + space.clouds + stacks[last])
    assert relative_error(np.float32([row[3:] for row in rows]), expected) <= 1e-5

    assert_refused(onecu("infer", *flags[:-1], last), "would overwrite")
    write_stack(last, data=np.full((2, 4, 3), np.nan))
    assert_refused(onecu("infer", *flags, *CPU), f'{last}: cloud "0" has a NaN')


def test_normals_are_read_if_the_model_wants_them(onecu, tmp_path):
    space = Workspace(onecu, tmp_path, Architecture.uniform(TINY.main, channels=6))
    space.clouds = random_clouds([11] * 3, channels=6)
    xyz, normals = np.split(np.stack(space.clouds), 2, axis=2)
    write_stack(space.data, data=xyz, normal=normals)
    space.assert_matches_pytorch()
    write_stack(space.data, data=xyz, normal=normals[:, :5])
    assert_refused(space.run(*CPU), "does not have a normal for each point")
    write_stack(space.data, data=xyz)
    assert_refused(space.run(), "model needs 6 channels, data has 3")
    with h5py.File(space.data, "w") as file:
        for i in range(3):
            file.update({f"{i}/points": xyz[i], f"{i}/normals": normals[i]})
    space.assert_matches_pytorch()


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"data": np.zeros((5, 3))}, "not a stack of clouds"),
        ({"data": np.zeros((2, 5, 2))}, "another shape"),
        ({"data": np.zeros((0, 5, 3))}, "holds no clouds"),
        ({"data": np.zeros((2, 5, 3)), "label": np.zeros((2, 5))}, "each of its 2 clouds"),
        ({"data": np.zeros((2, 5, 3)), "label": [0, 10]}, 'cloud "1" has label 10'),
    ],
)
def test_faulty_stacks(space, datasets, message):
    write_stack(space.data, **datasets)
    assert_refused(space.run(), space.data, message)


@pytest.mark.parametrize("weights", ["weights.h5", "params"])
def test_metadata_is_obeyed(onecu, python, tmp_path, weights):
    def remember(text):
        if space.weights.is_dir():
            (space.weights / "onecu_metadata.txt").write_bytes(text.encode())
            return
        with h5py.File(space.weights, "a") as file:
            file.attrs.update(version=2, metadata=text)

    space = Workspace(onecu, tmp_path, weights=weights)
    space.set_clouds([np.float64(cloud) + 5e6 for cloud in space.clouds], [0, 1, 2])
    asked = space.infer(*CPU, "--normalize")
    classes = "".join(f"class kind {i}\r\n" for i in range(10))
    remember("\ufeffonecu-metadata 1\r\n\r\nnormalize unit-sphere\r\n" + classes)
    rows = space.infer(*CPU).rows
    remember("onecu-metadata 1\rnormalize unit-sphere\r" + classes.replace("\n", ""))
    assert space.infer(*CPU).rows == rows
    assert [row[:-1] for row in rows] == asked.rows
    assert [row[-1] for row in rows] == ["predicted_name"] + [f"kind {r[2]}" for r in rows[1:]]
    original, space.weights = space.weights, tmp_path / ("a.h5" if weights == "params" else "a")
    python("-m", "reference.weights", original, space.weights)
    assert space.infer(*CPU).rows == rows
    if space.weights.is_dir():
        space.set_clouds(space.clouds, [int(row[2]) for row in rows[1:]])
        assert onecu(space.weights, cwd=tmp_path).stdout.endswith(":1.0000\n")

    for text, message in [
        ("onecu-metadata 4\n", "newer onecu"),
        ("onecu-metadata 1\nnormalize cube\n", "line 2"),
        ("onecu-metadata 1\nclass car\n", "1 class names for 10 classes"),
    ]:
        remember(text)
        assert_refused(space.run(*CPU), space.weights, message)
