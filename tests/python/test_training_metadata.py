"""What `onecu train` learns of its data besides the points: fields, class names and layout."""

import h5py
import numpy as np
import pytest
from workspace import CPU, TINY, assert_refused

from reference.architecture import Architecture
from reference.random_weights import random_pointnet
from reference.weights import write_weights

FIELD_LINES = "onecu-metadata 2\nfield x\nfield y\nfield z\nfield intensity\n"


def write_stack(path, shape=(6, 8, 4), labels=(0, 1, 2), **attributes):
    with h5py.File(path, "w") as file:
        file["data"] = np.random.default_rng(0).uniform(-1, 1, shape)
        file["label"] = np.resize(labels, shape[0])
        file.attrs.update(attributes)
    return path


def metadata_of(folder):
    with h5py.File(folder / "weights.h5") as file:
        text = file.attrs.get("metadata", "")
    assert not text or (folder / "onecu_metadata.txt").read_text() == text
    return text


@pytest.fixture
def train(onecu, tmp_path):
    """Trains for one step, from a narrow 4-channel model unless `start` says otherwise."""
    narrow = tmp_path / "narrow.h5"
    write_weights(narrow, random_pointnet(Architecture.uniform(TINY.main, classes=3, channels=4)))

    def run(data, *flags, start=narrow, out="out"):
        flags = (*flags, "--init", start) if start else flags
        steps = ("--epochs", 1, "--points", "all", *CPU)
        return onecu("train", "--data", data, "--out", tmp_path / out, *steps, *flags)

    return run


def test_a_model_remembers_its_fields_and_stops_at_others(train, onecu, tmp_path):
    named = write_stack(tmp_path / "named.h5", fields="x, y,z,intensity")
    other = write_stack(tmp_path / "other.h5", fields="x,y,z,red")
    capitals = write_stack(tmp_path / "capitals.h5", fields=np.bytes_("X,Y,Z,Intensity"))
    unnamed, out = write_stack(tmp_path / "unnamed.h5"), tmp_path / "out"
    for data, flags in ((named, ()), (unnamed, ("--resume",))):
        assert train(data, *flags).returncode == 0
        assert metadata_of(out) == FIELD_LINES
    assert train(unnamed, start=out, out="tuned").returncode == 0
    assert metadata_of(tmp_path / "tuned") == FIELD_LINES

    infer = ("infer", *CPU, "--weights", out, "--data")
    assert onecu(*infer, named, capitals, unnamed).returncode == 0
    for result in (
        onecu(*infer, other),
        onecu(*infer, named, other),
        train(other, start=out, out="refused"),
        train(named, "--test", other, out="refused"),
    ):
        assert_refused(result, other, "x,y,z,red", "x,y,z,intensity")


@pytest.mark.parametrize("fields", ["temperature", "x,,z,w", 7])
def test_another_programs_attribute_is_not_taken_for_fields(train, tmp_path, fields):
    assert train(write_stack(tmp_path / "data.h5", fields=fields)).returncode == 0
    assert metadata_of(tmp_path / "out") == ""


def test_resuming_keeps_the_class_names_unless_others_are_given(train, tmp_path):
    data, out = write_stack(tmp_path / "data.h5"), tmp_path / "out"
    assert train(data, "--class-names", "a", "b", "c").returncode == 0
    (out / "weights.h5").unlink()  # A killed run has only its checkpoint.
    assert train(data, "--resume").returncode == 0
    assert metadata_of(out) == "onecu-metadata 1\nclass a\nclass b\nclass c\n"
    assert train(data, "--resume", "--class-names", "d", "e", "f").returncode == 0
    assert metadata_of(out).endswith("class f\n")


@pytest.mark.parametrize("shape", [(4, 3, 32), (4, 6, 16)])
def test_channels_first_stops_training_until_it_is_confirmed(train, tmp_path, shape):
    data = write_stack(tmp_path / "data.h5", shape)
    assert_refused(train(data, start=None), data, "[channels, N]", f"--channels {shape[2]}")
    assert_refused(train(data, "--channels", shape[1], start=None), f"has {shape[2]} channels")
    assert not (tmp_path / "out").exists()


def test_few_points_of_many_channels_train_once_confirmed(train, tmp_path):
    data = write_stack(tmp_path / "data.h5", (4, 3, 5))
    assert train(data, "--channels", 5, start=None).returncode == 0


def test_classes_without_an_example_get_a_note(train, tmp_path):
    result = train(write_stack(tmp_path / "gaps.h5", labels=(0, 1, 255)))
    assert result.returncode == 0
    assert "253 of the 256 classes have no example" in result.stderr
    assert "no example" not in train(write_stack(tmp_path / "full.h5"), out="full").stderr


def test_naming_all_the_classes_of_init_keeps_one_that_the_data_lacks(train, tmp_path):
    data = write_stack(tmp_path / "data.h5", labels=(0, 1))
    assert "to keep it, name all its classes" in train(data, out="fresh").stderr
    for flags in (("--class-names", "a", "b", "c"), ("--resume",)):
        result = train(data, *flags)
        assert result.returncode == 0 and "classes: 3" in result.stdout
        assert "fresh" not in result.stderr and "1 of the 3 classes has no" in result.stderr
        assert metadata_of(tmp_path / "out").endswith("class c\n")
