"""What release 0.1 stored still opens, and gives what it gave then. See tests/released."""

import csv
import json
import re

import h5py
import numpy as np
import pytest
from released_files import READERS, SPEECH_EPOCH, STOPPED_RUN
from speech_files import flat
from workspace import relative_error

from bench.speech import read_wav
from reference.speech_files import read_wts


@pytest.fixture
def run(attempt):
    def succeed(line):
        result = attempt(line)
        assert result.returncode == 0, result.stderr
        return result

    return succeed


@pytest.fixture
def both(run, released):
    """both(NAME, FLAGS) runs that reader, and returns today's output and the release's."""

    def paths(name, flags):
        run(f"{READERS[name]} {flags} --out {name}")
        return released / name, released / "expected" / name

    return paths


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def tensors_of(path):
    with h5py.File(path) as file:
        return {name: file[name][()].ravel() for name in file}


@pytest.mark.parametrize("name", ["version1.csv", "version2.csv", "txt.csv", "named_txt.csv"])
def test_weights_give_the_released_predictions(both, name, device):
    actual, expected = (
        np.array(rows_of(path)) for path in both(name, f"--device {device} --precision fp32")
    )
    is_number = np.char.startswith(expected[0], "logp")
    assert actual[0].tolist() == expected[0].tolist()
    assert actual[:, ~is_number].tolist() == expected[:, ~is_number].tolist()
    logp = [table[1:, is_number].astype(float) for table in (actual, expected)]
    assert relative_error(*logp) <= 1e-5


def test_the_stopped_run_resumes_and_ends_as_the_released_one(run, released):
    stopped = tensors_of(released / "stopped/checkpoint.h5")
    result = run(f"{STOPPED_RUN} --out stopped --resume")
    assert re.search(r"resuming after step [1-9]\d* of 15", result.stderr)
    runs = [released / name for name in ("stopped", "finished")]
    actual, expected = (tensors_of(folder / "weights.h5") for folder in runs)
    assert actual.keys() == expected.keys()
    # Adam turns the rounding noise of a bias before a BatchNorm into whole steps, so only weights
    # are compared: by how far they have moved since the checkpoint.
    weights = [name for name in expected if name.endswith(".weight")]
    moves = [np.concatenate([end[n] - stopped[n] for n in weights]) for end in (actual, expected)]
    assert relative_error(*moves) <= 1e-2
    losses = [[float(row[3]) for row in rows_of(folder / "metrics.csv")[1:]] for folder in runs]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert (runs[0] / "onecu_metadata.txt").read_text().endswith("class x\nclass y\nclass z\n")


def test_a_dump_has_the_released_manifest_and_tensors(both):
    actual, expected = (folder / "c000" for folder in both("dump", "--device cpu"))
    manifest = json.loads((expected / "manifest.json").read_text())
    assert json.loads((actual / "manifest.json").read_text()) == manifest
    for name in manifest["tensors"]:
        values = [np.load(folder / f"{name}.npy") for folder in (actual, expected)]
        assert (values[0].dtype, values[0].shape) == (values[1].dtype, values[1].shape), name
        np.testing.assert_allclose(*values, rtol=1e-4, atol=1e-5, err_msg=name)


def test_the_mlp_model_gives_the_released_predictions(both, device):
    values = [np.loadtxt(path, skiprows=1) for path in both("mlp.csv", f"--device {device}")]
    assert relative_error(*values) <= 1e-5


def test_the_face_model_gives_the_released_features(both, device):
    assert relative_error(*map(np.load, both("face.npy", f"--device {device}"))) <= 1e-5


def test_the_speech_weights_give_the_released_sound(both, device):
    actual, expected = (read_wav(path)[0] for path in both("speech.wav", f"--device {device}"))
    assert np.abs(actual - expected).max() <= 1 < expected.std()


def test_the_released_pfiles_train_to_the_released_weights(run, released):
    run(f"{SPEECH_EPOCH} outwts_file=speech/again.wts")
    weights = [flat(read_wts(released / f"speech/{name}.wts")) for name in ("again", "speech")]
    assert relative_error(*weights) <= 1e-5
    notes = [(released / f"speech/{name}.wts.txt").read_text() for name in ("again", "speech")]
    assert notes[0] == notes[1]


def test_the_released_example_builds_on_todays_sources_and_learns(run):
    assert float(re.search(r"accuracy: (\S+)", run("released-example").stdout)[1]) >= 0.95
