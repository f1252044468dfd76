"""The .npy reader and writer, through `onecu dump`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes
from workspace import CPU, assert_refused

GOOD = np.ones((2, 3), np.float32)


def transpose(onecu, folder, array, change=lambda content: content):
    path = folder / "in/case/input.npy"
    path.parent.mkdir(parents=True)
    np.save(path, array)
    path.write_bytes(change(path.read_bytes()))
    files = ["--input", folder / "in", "--out", folder / "new/out"]
    return onecu("dump", "--target", "op", "--name", "transpose", *files, *CPU)


@given(shape=array_shapes(min_dims=2, max_dims=4, max_side=12))
def test_round_trip(onecu, tmp_path_factory, shape):
    folder = tmp_path_factory.mktemp("npy")
    array = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    assert transpose(onecu, folder, array).returncode == 0
    output = np.load(folder / "new/out/case/output.npy")
    np.testing.assert_array_equal(output, array.swapaxes(-1, -2), strict=True)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (GOOD.astype(np.float64), "has dtype '<f8'"),
        (GOOD.astype(">f4"), "has dtype '>f4'"),
        (GOOD.T, "Fortran order"),
        (GOOD[:0], "holds no values"),
        (GOOD[0], "2 to 4 dimensions"),
        (GOOD[0, 0], "2 to 4 dimensions"),
        (GOOD[None, None, None], "more than 4 dimensions"),
    ],
)
def test_other_arrays(onecu, tmp_path, array, message):
    assert_refused(transpose(onecu, tmp_path, array), tmp_path / "in/case", message)


@pytest.mark.parametrize(
    ("kept", "message"), [(0, "not a .npy"), (40, "cut short"), (-4, "has 5 values")]
)
def test_a_file_cut_short(onecu, tmp_path, kept, message):
    result = transpose(onecu, tmp_path, GOOD, lambda content: content[:kept])
    assert_refused(result, "input.npy", message)
