"""Training a module of one's own: against PyTorch step by step, and as a user would."""

import copy
import csv

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from own_modules import CASES, seeded
from torch import nn
from workspace import assert_refused

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
RATE = 0.05
SGD = {"optimizer": "sgd", "lr": RATE, "momentum": 0, "schedule": "step", "warm_up": 0}


def first(result):
    result = [*result.values()] if isinstance(result, dict) else result
    return result[0] if isinstance(result, tuple | list) else result


def assert_steps_as_pytorch(
    module, arguments, clouds, labels, loss, device, inputs=(), /, **options
):
    """Two steps of plain SGD on the whole data move each tensor as they do in float64."""
    fast = onecu.from_module(module, *arguments, device=device, precision="fp32")
    settings = SGD | {"epochs": 2, "device": device, "precision": "fp32"} | options
    trained = onecu.train(clouds, labels, inputs=inputs, model=fast, **settings)
    ours, theirs = copy.deepcopy(module), copy.deepcopy(module).double().train()
    ours.load_state_dict(trained.state_dict(), strict=True)
    for name in options.get("freeze", ()):
        theirs.get_submodule(name).eval().requires_grad_(False)
    optimizer = torch.optim.SGD(theirs.parameters(), RATE)
    for _ in range(2):
        optimizer.zero_grad()
        loss(
            first(theirs(*(x.double() if x.is_floating_point() else x for x in arguments)))
        ).backward()
        optimizer.step()
    moves = [
        (name, ours.state_dict()[name] - start, theirs.state_dict()[name] - start)
        for name, start in module.state_dict().items()
        if start.is_floating_point()
    ]
    assert max(wanted.abs().max() for _, _, wanted in moves) > 1e-4
    for name, moved, wanted in moves:
        assert (moved - wanted).abs().max() <= 2e-3 * wanted.abs().max() + 1e-6, name


# The others have a regulariser, a second dimension of the batch, or thresholds without a gradient.
@pytest.mark.parametrize("name", sorted(set(CASES) - {"tutorial", "patches", "spiking"}))
def test_a_module_takes_pytorchs_steps(name, device):
    case = CASES[name]
    module, arguments = case.make(), case.inputs(6, 21)
    for layer in module.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    with torch.no_grad():
        targets = torch.randn_like(first(module(*arguments)))
    points = arguments[0].transpose(1, 2) if case.shapes[0][-1] == "n" else arguments[0]
    channels_first = targets.ndim == 3 and targets.shape[-1] == 21
    rows = targets.transpose(1, 2) if channels_first else targets

    def loss(output):
        return F.mse_loss(output, targets.double())

    assert_steps_as_pytorch(
        module, arguments, points, rows, loss, device, arguments[1:], loss="mse"
    )


class Small(nn.Module):
    """It calls one layer twice, and has an output that no loss reads."""

    def __init__(self, outputs=3, per_point=False, ending=None):
        super().__init__()
        self.lift = nn.Sequential(nn.Conv1d(3, 12, 1, bias=False), nn.BatchNorm1d(12), nn.ReLU())
        self.again, self.scale = nn.Linear(12, 12), nn.Parameter(torch.ones(12))
        self.head, self.aside = nn.Linear(24 if per_point else 12, outputs), nn.Linear(12, 2)
        self.per_point, self.ending = per_point, ending or nn.Identity()

    def forward(self, points):
        x = self.lift(points.transpose(1, 2)).transpose(1, 2)
        x = self.again(self.again(x).tanh()) * self.scale
        pooled = x.amax(1)
        x = torch.cat([x, pooled[:, None].expand_as(x)], 2) if self.per_point else pooled
        return self.ending(self.head(x)), self.aside(pooled)


POINTS = torch.randn(6, 15, 3, generator=torch.Generator().manual_seed(0))
LABELS, BITS = torch.tensor([0, 1, 2, 0, 0, 1]), torch.tensor([0, 1, 1, 0, 0, 1])
OF_POINTS = torch.arange(90).view(6, 15) % 4 - 1
WEIGHTS = torch.tensor([0.5, 2, 1]).double()
OBJECTIVES = {
    "logits": ({}, LABELS, {}, lambda y: F.cross_entropy(y, LABELS)),
    "softmax": ({"ending": nn.Softmax(1)}, LABELS, {}, lambda y: F.nll_loss(y.log(), LABELS)),
    "weighted": (
        {"ending": nn.LogSoftmax(1)},
        LABELS,
        {"class_weights": WEIGHTS.tolist(), "label_smoothing": 0.2},
        lambda y: F.cross_entropy(y, LABELS, WEIGHTS, label_smoothing=0.2),
    ),
    "balanced": (
        {},
        LABELS,
        {"class_weights": "balanced"},
        lambda y: F.cross_entropy(y, LABELS, 1 / LABELS.bincount().double()),
    ),
    "sigmoid": (
        {"outputs": 1, "ending": nn.Sigmoid()},
        BITS,
        {},
        lambda y: F.binary_cross_entropy(y[:, 0], BITS.double()),
    ),
    "l1": ({"outputs": 1}, LABELS / 2, {"loss": "l1"}, lambda y: F.l1_loss(y[:, 0], LABELS / 2.0)),
    "points": (
        {"per_point": True},
        list(OF_POINTS),
        {},
        lambda y: F.cross_entropy(y.flatten(0, 1), OF_POINTS.flatten(), ignore_index=-1),
    ),
    "frozen": ({}, LABELS, {"freeze": ["lift"]}, lambda y: F.cross_entropy(y, LABELS)),
    "frozen_twice": ({}, LABELS, {"freeze": ["again"]}, lambda y: F.cross_entropy(y, LABELS)),
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_an_objective_is_pytorchs(name, device):
    layers, labels, options, loss = OBJECTIVES[name]
    module = seeded(lambda: Small(**layers))
    assert_steps_as_pytorch(module, [POINTS], POINTS, labels, loss, device, **options)


def rods(count, seed):
    """Ragged rods along x, y or z."""
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    scales = np.eye(3) + 0.1
    return [
        generator.normal(size=(20 + i % 9, 3)) * scales[c] for i, c in enumerate(labels)
    ], labels


@pytest.fixture(scope="module")
def small():
    return onecu.from_module(seeded(Small), POINTS, device="cpu")


def test_the_best_epoch_is_kept_and_patience_ends_the_run(small, device):
    """The validation labels are wrong, so the first epochs are the best."""
    held, labels = rods(12, 1)
    validation, epochs = (held, (labels + 1) % 3), []
    options = {"model": small, "validation": validation, "device": device, "batch": 8, "lr": 0.02}
    model = onecu.train(*rods(48, 0), **options, patience=3, on_epoch=epochs.append, epochs=50)
    losses = [epoch.validation.loss for epoch in epochs]
    assert len(epochs) == np.argmin(losses) + 4 < 50
    assert onecu.evaluate(model, *validation).loss == pytest.approx(min(losses))
    last = onecu.train(*rods(48, 0), **options, patience=3, keep_best=False, epochs=50)
    assert onecu.evaluate(last, *validation).loss == pytest.approx(losses[-1])


def test_layers_that_the_loss_does_not_reach_are_named(small):
    with pytest.warns(onecu.Note, match="keep their values.*: aside.weight, aside.bias$"):
        onecu.train(POINTS, LABELS, model=small, epochs=1, device="cpu")


def test_a_split_gives_each_class_its_share_and_a_report(small, device):
    epochs, names = [], ["x", "y", "z"]
    options = {"device": device, "epochs": 15, "batch": 8, "lr": 0.02, "on_epoch": epochs.append}
    model = onecu.train(*rods(60, 0), model=small, validation=0.2, class_names=names, **options)
    assert [score.count for score in epochs[-1].validation.classes] == [4, 4, 4]
    clouds, labels = rods(9, 2)
    labels[labels == 2] = 1
    report = onecu.evaluate(model, clouds, labels)
    assert report.confusion.tolist() == [[3, 0, 0], [0, 3, 3], [0, 0, 0]]
    assert [(s.name, s.precision, s.recall, s.iou) for s in report.classes[1:]] == [
        ("y", 1, 0.5, 0.5),
        ("z", 0, None, 0),
    ]
    assert "accuracy 0.6667" in str(report)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [0, 1, 2, 3, 0, 0]}, "cloud 3 has label 3"),
        ({"labels": np.zeros((6, 2))}, "3 numbers for each of the 6 clouds"),
        ({"labels": np.full((6, 3), np.nan)}, "cloud 0 has a target that is NaN"),
        ({"freeze": ["lif"]}, "cannot freeze lif"),
        ({"freeze": ["lift", "again", "scale", "head"]}, "nothing to train"),
        ({"class_weights": [1, 2]}, "2 class weights for 3 classes"),
        ({"class_weights": [1, -2, 1]}, "not negative"),
        ({"validation": 1.5}, "between 0 and 1"),
        ({"validation": 0.9}, "fewer than 2"),
        ({"patience": 2}, "needs a validation set"),
        ({"loss": "huber"}, "huber"),
        ({"dropout": 0.5}, "only PointNet"),
        ({"inputs": [LABELS]}, "takes 0 inputs"),
        ({"model": Small()}, "from_module"),
    ],
)
def test_bad_input(small, change, message):
    with pytest.raises(onecu.Error, match=message):
        onecu.train(
            **{"clouds": POINTS, "labels": LABELS, "model": small, "device": "cpu"} | change
        )


def test_the_command_trains_on_a_folder_and_the_program_runs_the_result(small, command, tmp_path):
    for index, (cloud, label) in enumerate(zip(*rods(30, 0), strict=True)):
        (folder := tmp_path / "scans" / ["=x", "y", "z"][label]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", cloud)
    small.save(tmp_path / "small.h5")
    run = tmp_path / "run"
    flags = ["--data", tmp_path / "scans", "--out", run, "--init", tmp_path / "small.h5"]
    flags += ["--device", "cpu", "--epochs", 15, "--batch", 8, "--lr", 0.02, "--validation", 0.2]
    result = command("train", *flags)
    assert result.returncode == 0, result.stderr
    assert "epoch 15 of 15" in result.stdout
    report = list(csv.reader((run / "report.csv").read_text().splitlines()))
    assert [row[:2] for row in report] == [["class", "count"], ["'=x", "2"], ["y", "2"], ["z", "2"]]
    options = {"epochs": 15, "batch": 8, "lr": 0.02, "validation": 0.2, "device": "cpu"}
    same = onecu.train(tmp_path / "scans", model=small, **options).state_dict()
    torch.testing.assert_close(onecu.load(run, device="cpu").state_dict(), same, rtol=0, atol=0)

    assert_refused(command("train", *flags), "holds a run already")
    assert_refused(command("train", *flags, "--resume", "--seed", 1), "other settings")
    metrics = (run / "metrics.csv").read_text()
    (run / "weights.h5").unlink()
    assert command("train", *flags, "--resume").returncode == 0
    torch.testing.assert_close(onecu.load(run / "weights.h5").state_dict(), same, rtol=0, atol=0)
    assert (run / "metrics.csv").read_text() == metrics

    command("pack", "--data", tmp_path / "scans", "--out", tmp_path / "set.h5")
    assert (
        "accuracy: 1.0000"
        in command("infer", "--weights", run, "--data", tmp_path / "set.h5").stdout
    )


def test_the_command_refuses_a_model_that_takes_no_clouds(command, tmp_path):
    onecu.from_module(nn.Linear(4, 2).eval(), torch.ones(2, 4), device="cpu").save(
        tmp_path / "m.h5"
    )
    flags = ["--model", tmp_path / "m.h5", "--data", tmp_path, "--out", tmp_path / "run"]
    assert_refused(command("train", *flags, "--device", "cpu"), "takes no clouds")


def test_the_command_fits_a_new_module_to_float_targets(command, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "def net():\n"
        "    layers = nn.Conv1d(3, 16, 1), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten()\n"
        "    return nn.Sequential(*layers, nn.Linear(16, 1))\n"
    )
    clouds, _ = rods(24, 0)
    (tmp_path / "scans").mkdir()
    for index, cloud in enumerate(clouds):
        np.save(tmp_path / "scans" / f"{index:02}.npy", cloud)
    np.save(tmp_path / "heights.npy", heights := [cloud[:, 2].max() for cloud in clouds])
    flags = ["--data", tmp_path / "scans", "--targets", tmp_path / "heights.npy", "--device", "cpu"]
    flags += ["--module", f"{tmp_path}/net.py:net", "--epochs", 100, "--batch", 8, "--lr", 0.02]
    result = command("train", *flags, "--out", tmp_path / "run")
    assert "mean_absolute_error" in result.stdout, result.stderr
    predicted = onecu.load(tmp_path / "run", device="cpu").predict(clouds)
    assert np.abs(predicted[:, 0] - heights).mean() < 0.1 * np.std(heights)
