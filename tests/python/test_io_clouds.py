"""Cloud files in, and the CSV out."""

import h5py
import numpy as np
import pytest
from workspace import CPU, Workspace, assert_refused, random_clouds, relative_error

LAYOUT = 'a group for each cloud, which holds a dataset "points"'


@pytest.fixture
def space(onecu, tmp_path):
    return Workspace(onecu, tmp_path)


def test_any_numeric_type_beside_other_data(space):
    dtypes = ["<f2", "<f4", ">f8", "<i2", "<i8", "u1"]
    labels = [np.uint8(1), np.int64(2), 3.0, [4], np.int16(5), [[6]]]
    space.clouds = [np.round(cloud + 1) for cloud in random_clouds([3] * len(dtypes))]
    with h5py.File(space.data, "w") as file:
        for i, cloud in enumerate(space.clouds):
            file.create_dataset(f"{i}/points", data=cloud.astype(dtypes[i]), compression="gzip")
            file[f"{i}/img"] = np.zeros((30, 30))
            file[str(i)].attrs["label"] = labels[i]
    result = space.infer(*CPU)
    assert relative_error(result.logp, space.expected()) <= 1e-5
    assert [row[1] for row in result.rows[1:]] == list("123456")


@pytest.mark.parametrize("chunks", [(50, 4), (7, 1), (16, 3)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_gzip_chunks_of_any_shape(space, chunks, shuffle):
    space.clouds = random_clouds([50, 64, 113], channels=4)
    space.clouds[2][-1] = 0  # HDF5's fill value: this row is never written.
    with h5py.File(space.data, "w") as file:
        for i, (cloud, dtype) in enumerate(zip(space.clouds, ["f4", "f8", "f8"], strict=True)):
            points = file.create_dataset(
                f"{i}/points",
                cloud.shape,
                dtype,
                chunks=chunks,
                compression="gzip",
                shuffle=shuffle,
            )
            points[:112] = cloud[:112]
    expected = space.expected([cloud[:, :3] for cloud in space.clouds])
    assert relative_error(space.infer(*CPU).logp, expected) <= 1e-5


def test_an_xyz_model_says_that_it_leaves_out_normals(space):
    space.set_clouds(random_clouds([7, 12], channels=6))
    assert "the first 3 of its 6 channels" in space.run(*CPU).stderr
    expected = space.expected([cloud[:, :3] for cloud in space.clouds])
    assert relative_error(space.infer(*CPU).logp, expected) <= 1e-5


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(3, 1024)], "model needs 3 channels, data has 1024"),
        ([(5, 2)], LAYOUT),
        ([(15,)], LAYOUT),
        ([(1, 5, 3)], LAYOUT),
        ([(0,)], "has no points"),
        ([(5, 3), (5, 6)], 'cloud "1" has 6 channels'),
        ([(10**12, 3)], "more than"),
    ],
)
def test_points_of_another_shape(space, shapes, message):
    with h5py.File(space.data, "w") as file:
        for i, shape in enumerate(shapes):
            file.create_dataset(f"{i}/points", shape, "f4")
    assert_refused(space.run(), space.data, message)


@pytest.mark.parametrize("label", ["seven", 1.5, np.nan, [0, 1]])
def test_a_label_that_is_no_class(space, label):
    with h5py.File(space.data, "a") as file:
        file["c0001"].attrs["label"] = label
    assert_refused(space.run(), space.data, 'cloud "c0001" has a label that')


def write_other_layout(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "empty": lambda path: path.write_bytes(b""),
    "text": lambda path: path.write_text("x,y,z\n" * 500),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "no clouds": write_other_layout,
    "another layout": lambda path: write_other_layout(path, X_train=np.zeros((2, 4096))),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_an_unreadable_file_gets_one_line_with_the_layout(space, name):
    DAMAGE[name](space.data)
    assert_refused(space.run(), space.data, LAYOUT)


def test_a_damaged_chunk(space):
    with h5py.File(space.data, "w") as file:
        points = file.create_dataset("7/points", (50, 3), "f8", chunks=(50, 3), compression="gzip")
        points.id.write_direct_chunk((0, 0), b"not gzip")
    assert_refused(space.run(*CPU), space.data, 'cloud "7" is damaged')


def test_rows_follow_the_string_order_of_names(space):
    with h5py.File(space.data, "w", track_order=True) as file:
        for name, cloud in zip(["2", "10", "1"], space.clouds, strict=True):
            file[f"{name}/points"] = cloud
    result = space.infer(*CPU)
    assert result.rows[0] == ["name", "label", "predicted", *(f"logp{i}" for i in range(10))]
    assert [row[:2] for row in result.rows[1:]] == [["1", ""], ["10", ""], ["2", ""]]
    assert relative_error(result.logp, space.expected()[::-1]) <= 1e-5
    assert "accuracy" not in result.stdout


def test_accuracy_counts_labelled_clouds_only(space):
    space.set_clouds(space.clouds, [None, space.expected()[1].argmax(), None])
    assert "accuracy: 1.0000 (1 of 1 labelled" in space.infer(*CPU).stdout


def test_names_stay_text(space):
    names = ["+1", "-2", "=1+1", "@sum", 'a,"b"\nc', "椅子"]
    space.set_clouds(random_clouds([2] * len(names)), names=names)
    written = [row[0] for row in space.infer(*CPU).rows[1:]]
    assert written == ["'" + name for name in names[:4]] + names[4:]


def test_the_csv_holds_every_bit(onecu, space, tmp_path):
    target = ["--target", "model", "--name", "pointnet", "--weights", space.weights]
    onecu("dump", *target, "--data", space.data, "--out", tmp_path / "dumps", *CPU)
    np.testing.assert_array_equal(
        space.infer(*CPU).logp[:1], np.load(tmp_path / "dumps/c0000/logp.npy")
    )


def test_a_failed_run_leaves_the_old_csv(space, tmp_path):
    space.out.write_text("old")
    space.set_clouds([np.full((3, 3), np.nan)])
    assert_refused(space.run(*CPU))
    assert space.out.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "out.csv", "weights.h5"]


def test_bad_places_for_the_csv(space, tmp_path):
    for out, message in [
        (space.data, "would overwrite"),
        (tmp_path / "data/../weights.h5", "would overwrite"),
        (tmp_path / "no/folder.csv", "cannot write"),
        (tmp_path, "is a folder"),
    ]:
        space.out = out
        assert_refused(space.run(), out, message)


def test_the_csv_follows_a_link(space, tmp_path):
    target = tmp_path / "target.csv"
    target.write_text("old")
    space.out.symlink_to(target)
    space.infer(*CPU)
    assert target.read_text().startswith("name,")


@pytest.mark.parametrize("part", ["file", "dataset"])
def test_a_format_newer_than_the_library_is_named(space, part):
    with h5py.File(space.data, "w") as file:
        offset = file.create_dataset("a/points", data=np.ones((4, 3))).id.get_offset()
    content = bytearray(space.data.read_bytes())
    # The superblock's version, or that of the layout message which holds the points' address.
    content[8 if part == "file" else content.index(b"\3\1" + offset.to_bytes(8, "little"))] = 9
    space.data.write_bytes(content)
    assert_refused(space.run(*CPU), space.data, "newer format than this program's HDF5")
