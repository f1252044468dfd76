"""Weights as a txt folder and as HDF5: good ones however they were saved, and bad ones."""

import h5py
import numpy as np
import pytest
from workspace import CPU, Workspace, assert_refused

from reference.architecture import Architecture, Widths


@pytest.fixture
def txt(onecu, tmp_path):
    return Workspace(onecu, tmp_path, weights="params")


@pytest.fixture
def hdf5(onecu, tmp_path):
    return Workspace(onecu, tmp_path)


def edit(space, name, change):
    path = space.weights / f"{name}.txt"
    path.write_bytes(change(path.read_text()).encode())
    return path


def with_line(number, word):
    return lambda text: "\n".join(
        word if i == number else line for i, line in enumerate(text.split("\n"), 1)
    )


SPELLINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "no last newline": str.rstrip,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "one row": lambda text: text.replace("\n", "\t"),
    "upper case": str.upper,
    "header of savetxt": lambda text: "# fc1 weight 16 32\n" + text,
    "shortest digits": lambda text: "\n".join(str(np.float32(word)) for word in text.split()),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_txt_as_people_save_it(txt, name):
    clean = txt.infer(*CPU).rows
    edit(txt, "fc1.weight", SPELLINGS[name])
    assert txt.infer(*CPU).rows == clean


def test_unrelated_files_are_not_read(txt):
    (txt.weights / "notes.txt").write_text("epoch 3 was the best")
    (txt.weights / "bn1.num_batches_tracked.txt").write_text("3.140000000000000000e+04\n")
    txt.assert_matches_pytorch()


def test_a_file_that_is_parsed_in_parts(onecu, tmp_path):
    wide = Architecture.uniform(Widths((8, 16, 256), (64, 8)), feature_transform=False)
    space = Workspace(onecu, tmp_path, wide, "params")
    space.assert_matches_pytorch()
    edit(space, "fc1.weight", with_line(16000, "later"))
    path = edit(space, "fc1.weight", with_line(9001, "oops"))
    assert_refused(space.run(), path, 'line 9001: "oops" is not a number')


@pytest.mark.parametrize(
    "name", ["fc2.weight", "feat.stn.bn2.running_var", "feat.fstn.conv1.weight"]
)
def test_a_missing_file(txt, name):
    (txt.weights / f"{name}.txt").unlink()
    assert_refused(txt.run(), txt.weights, f"tensor {name} is missing")


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("fc1.weight", 500),
        ("fc1.weight", 256),
        ("fc1.weight", 0),
        ("fc1.bias", 15),
        ("fc3.weight", 72),
        ("bn2.weight", 3),
        ("feat.conv1.weight", 22),
        ("feat.fstn.fc3.bias", 49),
    ],
)
def test_a_file_cut_short_gives_both_counts(txt, name, kept):
    edit(txt, name, lambda text: "".join(text.splitlines(keepends=True)[:kept]))
    counts = f"{name} has {kept} values, expected {txt.tensors[name].size}"
    assert_refused(txt.run(), txt.weights, counts)


def test_a_short_last_bias_is_named_beside_its_weight(txt):
    edit(txt, "fc3.bias", lambda text: "".join(text.splitlines(keepends=True)[:7]))
    assert_refused(txt.run(), "fc3.weight has 80 values, expected 56", "7 values of fc3.bias")


def test_a_file_cut_inside_its_last_number(txt):
    path = edit(txt, "fc3.bias", lambda text: text[:-5])
    assert_refused(txt.run(), path, "line 10", "cut short")


@pytest.mark.parametrize("word", ["weight", "1,5", "1.0;2.0", "0.5x", "nan", "-inf", "1e39", "\0"])
def test_a_word_gives_its_line(txt, word):
    path = edit(txt, "fc2.weight", with_line(7, word))
    assert_refused(txt.run(), path, "line 7:")


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8"])
def test_hdf5_of_any_float_type(hdf5, dtype):
    hdf5.tensors = {name: value.astype(dtype) for name, value in hdf5.tensors.items()}
    with h5py.File(hdf5.weights, "w") as file:
        file.attrs.update(format=np.bytes_("onecu-weights"), version=1)
        for name, value in hdf5.tensors.items():
            file.create_dataset(name, data=value, compression="gzip")
    hdf5.tensors = {name: value.astype(np.float32) for name, value in hdf5.tensors.items()}
    hdf5.assert_matches_pytorch()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "is missing"),
        ("text", "not an array of numbers"),
        (np.full((8, 16), np.nan), "not a finite"),
        (np.zeros((16, 8)), "transposed"),
    ],
)
def test_a_bad_hdf5_tensor(hdf5, value, message):
    with h5py.File(hdf5.weights, "a") as file:
        del file["fc2.weight"]
        if value is not None:
            file["fc2.weight"] = value
    assert_refused(hdf5.run(), hdf5.weights, "fc2.weight", message)


def test_hdf5_of_a_newer_version(hdf5):
    with h5py.File(hdf5.weights, "a") as file:
        file.attrs["version"] = 3
    assert_refused(hdf5.run(), hdf5.weights, "version 3", "newer onecu")


def test_files_that_are_not_weights(hdf5):
    whole = hdf5.weights.read_bytes()
    for content in (b"", b"PK\3\4 a checkpoint", whole[: len(whole) // 2], hdf5.data.read_bytes()):
        hdf5.weights.write_bytes(content)
        assert_refused(hdf5.run(), hdf5.weights, "NAME.txt", "onecu-weights")
    hdf5.weights.unlink()
    assert_refused(hdf5.run(), hdf5.weights, "does not exist")
