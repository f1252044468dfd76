"""Training from Python, and the way from a folder of scans to a model that remembers."""

import numpy as np
import pytest
import torch
from their_models import VARIANTS, expected, make
from workspace import assert_refused, relative_error

from reference.architecture import Architecture
from reference.pointnet import PointNet

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
NAMES = ["pole", "wall"]


def shapes(count, seed):
    """Ragged poles and walls, in survey coordinates."""
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    clouds = [
        generator.uniform(-1, 1, (20 + i, 3)) * [label + 0.05, 0.05, 1] + 5e6
        for i, label in enumerate(labels)
    ]
    return clouds, labels


def test_a_variant_learns_and_goes_back_into_its_module(device):
    start, epochs, test = (
        onecu.PointNet.from_state_dict(make("dgcnn").state_dict()),
        [],
        shapes(10, 1),
    )
    model = onecu.train(
        *shapes(32, 0),
        test=test,
        init=start,
        normalize=True,
        class_names=NAMES,
        device=device,
        on_epoch=epochs.append,
        epochs=12,
        batch=8,
        no_augment=True,
    )
    assert [epoch.number for epoch in epochs] == list(range(1, 13))
    assert epochs[-1].test_accuracy == 1
    assert (model.normalize, model.class_names) == (True, NAMES)
    np.testing.assert_array_equal(model.predict(test[0]).argmax(1), test[1])
    torch.testing.assert_close(start.state_dict(), make("dgcnn").state_dict())

    module = VARIANTS["dgcnn"]().eval()
    module.linear2 = torch.nn.Linear(48, 2)
    module.load_state_dict(model.state_dict(), strict=True)
    centred = [cloud - cloud.mean(0) for cloud in test[0]]
    logp = expected(module, [cloud / np.linalg.norm(cloud, axis=1).max() for cloud in centred])
    assert relative_error(model.predict(test[0]), logp) <= 1e-3


def test_python_and_the_command_train_the_same_model(command, tmp_path):
    clouds, labels = shapes(4, 0)
    for index, cloud in enumerate(clouds):
        folder = tmp_path / "scans" / NAMES[labels[index]]
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", cloud - 5e6)
    data = onecu.read_dataset(tmp_path / "scans")
    model = onecu.train(data.clouds, data.labels, device="cpu", epochs=1, batch=4, seed=3)
    PointNet(Architecture(classes=2)).load_state_dict(model.state_dict(), strict=True)

    command("pack", "--data", tmp_path / "scans", "--out", tmp_path / "set.h5")
    flags = ["--data", tmp_path / "set.h5", "--out", tmp_path / "run", "--device", "cpu"]
    result = command("train", *flags, "--epochs", 1, "--batch", 4, "--seed", 3)
    assert result.returncode == 0, result.stderr
    theirs = onecu.PointNet.load(tmp_path / "run")
    assert theirs.class_names == NAMES
    torch.testing.assert_close(theirs.state_dict(), model.state_dict(), rtol=0, atol=0)

    # Without its first class, the folder numbers its classes otherwise than the model does.
    (tmp_path / "scans/pole").rename(tmp_path / "pole")
    command("pack", "--data", tmp_path / "scans", "--out", tmp_path / "walls.h5")
    theirs.save(tmp_path / "a.h5")
    flags = [
        "--weights",
        tmp_path / "a.h5",
        "--data",
        tmp_path / "walls.h5",
        "--out",
        tmp_path / "a.csv",
    ]
    assert_refused(command("infer", *flags), "classes are not the model's")
    command("predict", *flags)
    assert (tmp_path / "a.csv").read_text().splitlines()[1].split(",")[1] == "1"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [0, 1]}, "each of the 4 clouds"),
        ({"labels": [0, 1, -1, 0]}, "cloud 2 has label -1"),
        ({"labels": None}, "one class number"),
        ({"clouds": np.zeros((4, 3, 100))}, "channels come last"),
        ({"clouds": np.zeros((4, 3, 32))}, r"looks like \[channels, points\].*channels=32"),
        ({"fields": ["x", "y", "z", "intensity"]}, "4"),
        ({"clouds": np.full((4, 5, 3), np.nan)}, "cloud 0 has a NaN"),
        ({"test": (np.zeros((1, 5, 3)), [2])}, "test cloud 0 has label 2"),
        ({"class_names": ["a"]}, "1 class names for 2"),
        ({"batch": 1}, "BatchNorm"),
        ({"epoch": 1}, "epoch"),
    ],
)
def test_bad_input(change, message):
    arguments = dict(zip(("clouds", "labels"), shapes(4, 0), strict=True)) | change
    with pytest.raises(onecu.Error, match=message):
        onecu.train(**arguments, device="cpu")


def tune(labels, class_names=None, init_names=tuple("abcdefg"), **options):
    """Fine-tunes a model of 7 classes for one step, and gives it before and after."""
    start = onecu.PointNet.from_state_dict(make("dgcnn").state_dict(), class_names=init_names)
    options |= {"device": "cpu", "normalize": True, "epochs": 1, "batch": 4, "lr": 1e-9}
    return start, onecu.train(
        shapes(4, 0)[0], labels, init=start, class_names=class_names, **options
    )


def test_init_keeps_its_classes_when_the_datas_are_among_them():
    with pytest.warns(onecu.Note, match="5 of the 7 classes have no example, .* class 0"):
        start, by_subset = tune([0, 1, 0, 1], ["e", "b"], test=(shapes(2, 1)[0], [0, 1]))
    by_all = tune([4, 1, 4, 1], start.class_names)[1]
    assert by_subset.class_names == by_all.class_names == start.class_names
    torch.testing.assert_close(by_subset.state_dict(), by_all.state_dict(), rtol=0, atol=0)
    last = "linear2.weight"
    torch.testing.assert_close(by_subset.state_dict()[last], start.state_dict()[last])
    assert tune([0, 1, 0, 1], ["2", "5"], init_names=None)[1].classes == 7


@pytest.mark.parametrize("names", [None, ["a", "zebra"]])
def test_a_fresh_last_layer_is_said(names):
    with pytest.warns(onecu.Note, match="init has 7 classes and the labels have 2"):
        model = tune([0, 1, 0, 1], names)[1]
    assert (model.classes, model.class_names) == (2, names)


def test_classes_without_an_example_are_said():
    with pytest.warns(onecu.Note, match="253 of the 256 classes have no example"):
        assert tune([0, 1, 255, 0])[1].classes == 256


def test_fewer_points_than_channels_can_be_meant():
    clouds = np.random.default_rng(0).random((2, 3, 32))
    assert onecu.train(clouds, [0, 1], channels=32, device="cpu", epochs=1).channels == 32


def test_a_trained_model_remembers_its_fields(command, tmp_path):
    fields, clouds = ["x", "y", "z", "intensity"], np.random.default_rng(0).random((2, 9, 5))
    for name, cloud in zip(NAMES, clouds, strict=True):
        (tmp_path / "scans" / name).mkdir(parents=True)
        np.savetxt(tmp_path / "scans" / name / "a.txt", cloud, header="x y z range Intensity")
    data = onecu.read_dataset(tmp_path / "scans", fields=fields)
    model = onecu.train(data.clouds, data.labels, fields=data.fields, device="cpu", epochs=1)
    assert model.fields == fields
    assert onecu.train(data.clouds, data.labels, init=model, epochs=1).fields == fields

    fields[3] = "range"
    command("pack", "--data", tmp_path / "scans", "--fields", *fields, "--out", tmp_path / "a.h5")
    run = ["--data", tmp_path / "a.h5", "--out", tmp_path / "run", "--device", "cpu"]
    assert command("train", *run, "--epochs", 1).returncode == 0
    weights, out = tmp_path / "run/weights.h5", tmp_path / "a.csv"
    model = onecu.PointNet.load(weights, device="cpu")
    assert model.fields == fields
    command("predict", "--weights", weights, "--data", tmp_path / "scans", "--out", out, *run[-2:])
    logp = np.loadtxt(out, delimiter=",", skiprows=1, usecols=(3, 4), dtype=np.float32)
    np.testing.assert_array_equal(logp, model.predict(clouds[:, :, :4]))


def test_an_exception_from_the_callback_ends_the_run():
    start = onecu.PointNet.from_state_dict(make("dgcnn").state_dict())
    with pytest.raises(ZeroDivisionError):
        onecu.train(
            *shapes(4, 0), init=start, normalize=True, epochs=1000, on_epoch=lambda _: 1 / 0
        )
