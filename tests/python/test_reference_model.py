"""The PyTorch modules, their training script and the picture."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from reference.architecture import Architecture, Widths
from reference.clouds import Cloud, read_clouds, write_clouds
from reference.idx import read_digits
from reference.mnist3d import digit_points
from reference.picture import explain
from reference.pointnet import PointNet, tensors_of
from reference.random_weights import random_pointnet
from reference.trace import log_probabilities, trace
from reference.train import TrainingSet
from reference.weights import read_pointnet, write_weights

NARROW = Architecture.uniform(Widths((8, 12, 24), (16, 8)))
widths = st.builds(Widths, st.tuples(*[st.integers(1, 9)] * 3), st.tuples(*[st.integers(1, 9)] * 2))
architectures = st.builds(
    Architecture, st.integers(3, 6), st.integers(1, 40), widths, widths, st.none() | widths
)


def digits(folder, stem, count):
    images, labels = read_digits(
        *(folder / f"{stem}{s}-ubyte.gz" for s in ("images-idx3", "labels-idx1"))
    )
    return [digit_points(image).astype(np.float32) for image in images[:count]], labels[:count]


def test_the_model_gives_the_published_log_probabilities(shared):
    model = PointNet.from_tensors(read_pointnet(shared / "data/pointnet/weights.safetensors"))
    clouds, _ = digits(shared / "data/mnist", "t10k-", 1)
    expected = np.load(shared / "data/pointnet/test_logp.npy")[:1]
    np.testing.assert_allclose(log_probabilities(model, clouds), expected, rtol=0, atol=1e-10)


def test_the_model_gives_the_released_programs_log_probabilities(released):
    model = PointNet.from_tensors(read_pointnet(released / "finished/weights.h5"))
    clouds = [cloud.points for cloud in read_clouds(released / "clouds.h5")]
    expected = np.loadtxt(
        released / "expected/version1.csv", delimiter=",", skiprows=1, usecols=(3, 4, 5)
    )
    np.testing.assert_allclose(log_probabilities(model, clouds), expected, rtol=0, atol=1e-5)


@given(architectures)
def test_flat_tensors_give_back_the_model(architecture):
    weights = random_pointnet(architecture)
    flat = {name: value.ravel() for name, value in weights.items()}
    assert Architecture.of(flat) == architecture
    loaded = tensors_of(PointNet.from_tensors(flat))
    assert {name for name in loaded if "num_batches" not in name} == set(weights)
    assert all(np.array_equal(loaded[name], value) for name, value in weights.items())


def test_the_input_transform_turns_only_xyz():
    model = PointNet.from_tensors(random_pointnet(Architecture.uniform(NARROW.main, channels=6)))
    cloud = np.random.default_rng(0).normal(size=(5, 6))
    layers = trace(model, [cloud])
    expected = np.hstack([cloud[:, :3] @ layers["feat.stn.transform"][0], cloud[:, 3:]])
    np.testing.assert_allclose(layers["feat.aligned_points"], expected, atol=1e-12)


def test_random_weights_have_the_hard_cases():
    weights = random_pointnet(NARROW)
    assert set(np.sign(weights["feat.bn3.weight"])) == {-1, 0, 1}
    cloud = np.random.default_rng(0).random((50, 3))
    assert trace(PointNet.from_tensors(weights), [cloud])["feat.pool"].min() < -1


def test_critical_points_alone_give_the_same_maxima():
    weights = random_pointnet(NARROW)
    for tnet in ("stn", "fstn"):  # A T-Net has critical points of its own, unless it is constant.
        weights[f"feat.{tnet}.fc3.weight"][:] = 0
    model, cloud = PointNet.from_tensors(weights), np.random.default_rng(0).normal(size=(500, 3))
    logp, critical = explain(model, cloud)
    assert len(critical) <= 24
    np.testing.assert_allclose(log_probabilities(model, [cloud[critical]])[0], logp, atol=1e-12)


def test_the_picture_is_a_png(python, tmp_path):
    write_weights(tmp_path / "w.h5", random_pointnet(NARROW))
    write_clouds(tmp_path / "c.h5", [Cloud("$x^$", np.random.default_rng(0).random((99, 3)))])
    files = ["--weights", tmp_path / "w.h5", "--data", tmp_path / "c.h5"]
    result = python("-m", "reference.picture", *files, "--out", tmp_path / "p.png")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_samples_stay_inside_their_cloud():
    clouds = [np.full((size, 3), size, np.float32) for size in (1, 7, 300)]
    data = TrainingSet(clouds, [0, 1, 2], torch.device("cpu"))
    sample = data.sample(torch.tensor([2, 0, 1]), 64)
    assert torch.equal(sample, torch.tensor([300.0, 1, 7]).view(3, 1, 1).expand(3, 3, 64))


@pytest.fixture
def train(python, tmp_path):
    """Trains on 41 ragged clouds, each stretched along the axis that its label names."""
    generator = np.random.default_rng(0)
    clouds = [
        Cloud(str(i), generator.normal(size=(40 + i, 3)) * (0.1 + np.eye(3)[i % 3]), i % 3)
        for i in range(41)
    ]
    write_clouds(tmp_path / "train.h5", clouds)
    files = ["--data", tmp_path / "train.h5", "--out", tmp_path / "out"]
    toy = ["--widths", 16, 16, 32, 16, 16, "--points", 16, "--batch", 8, "--device", "cpu"]
    return clouds, lambda *flags: python("-m", "reference.train", *files, *toy, *flags)


def test_training_learns(train, tmp_path):
    clouds, run = train
    result = run("--epochs", 12, "--lr", 0.01)
    assert result.returncode == 0, result.stderr
    assert len(re.findall("^epoch", result.stdout, re.MULTILINE)) == 12
    model = PointNet.from_tensors(read_pointnet(tmp_path / "out"))
    predicted = log_probabilities(model, [cloud.points for cloud in clouds]).argmax(axis=1)
    assert np.mean(predicted == [cloud.label for cloud in clouds]) > 0.9


def test_training_refuses_a_batch_of_one(train, tmp_path):
    result = train[1]("--batch", 1)
    assert result.returncode == 2 and "BatchNorm" in result.stderr
    assert not (tmp_path / "out").exists()
