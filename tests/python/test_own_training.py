"""Training a module of one's own: against PyTorch step by step, and as a user would."""

import copy
import csv
import re
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from own_modules import CASES, assert_agrees, seeded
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


class Varied(nn.Module):
    """`function` gets the module, its pooled features and a category."""

    def __init__(self, function, **layers):
        super().__init__()
        self.lift, self.mix, self.head = nn.Linear(3, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.function, self.own = function, nn.ModuleDict(layers)

    def forward(self, points, category):
        return self.head(self.function(self, self.lift(points).amax(1), category))


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, dy: -dy)


def padded(value):
    table = nn.Embedding(3, 8, padding_idx=0)
    nn.init.constant_(table.weight[0], value)
    return table


AS_PYTORCH = {
    "detach": lambda: Varied(lambda m, x, k: m.mix(x.detach().relu())),
    "data": lambda: Varied(lambda m, x, k: m.mix(x.data)),
    "no_grad": lambda: Varied(lambda m, x, k: torch.no_grad()(m.mix)(x.sigmoid_())),
    "inference_mode": lambda: Varied(lambda m, x, k: torch.inference_mode()(m.mix)(x).clone()),
    "a cut that no loss reads": lambda: Varied(lambda m, x, k: (m.mix(x), x.detach())[0]),
    "padding_idx": lambda: Varied(lambda m, x, k: m.mix(x) + m.own.table(k), table=padded(0)),
}


@pytest.mark.filterwarnings("error:training differs")
@pytest.mark.parametrize("name", AS_PYTORCH)
def test_what_pytorch_gives_no_gradient_is_not_trained(name, device):
    def loss(scores):
        return F.cross_entropy(scores, LABELS)

    module, inputs = seeded(AS_PYTORCH[name]), [BITS] * (name == "padding_idx")
    assert_steps_as_pytorch(module, [POINTS, BITS], POINTS, LABELS, loss, device, inputs)


HERE = r"at test_own_training.py:\d+"
DIFFERENT = {
    f"detach or no_grad {HERE}, and reach lift": lambda: Varied(lambda m, x, k: x * x.detach()),
    "ReversedBackward is not used": lambda: Varied(lambda m, x, k: Reversed.apply(x)),
    "only in training mode": lambda: Varied(lambda m, x, k: x * torch.rand(8) if m.training else x),
    f"dropout {HERE} stays in eval": lambda: Varied(lambda m, x, k: F.dropout(x, training=False)),
    "trained as plain dropout": lambda: Varied(
        lambda m, x, k: F.dropout1d(x.view(-1, 2, 4), training=m.training).flatten(1)
    ),
    "no momentum": lambda: Varied(lambda m, x, k: m.own.bn(x), bn=nn.BatchNorm1d(8, momentum=None)),
    "padding_idx": lambda: Varied(lambda m, x, k: x + m.own.table(k), table=padded(1)),
    "keep their values.*mix.weight": lambda: Varied(lambda m, x, k: x @ m.mix.weight.tanh()),
    "mix.weight keeps": lambda: Varied(lambda m, x, k: m.mix(x) @ m.mix.weight),
    "mix.bias keeps": lambda: Varied(lambda m, x, k: m.mix(x) * m.mix.bias.exp()),
    "lift.weight keeps": lambda: Varied(lambda m, x, k: x * m.lift.weight[:, 1]),
    "a trial in PyTorch gave ZeroDiv": lambda: Varied(lambda m, x, k: x * (1 / (not m.training))),
}


@pytest.mark.parametrize("message", DIFFERENT)
def test_any_other_difference_is_said_and_the_weights_still_go_back(message, tmp_path):
    module, inputs = seeded(DIFFERENT[message]), [BITS] * (message == "padding_idx")
    onecu.from_module(module, POINTS, BITS, device="cpu").save(tmp_path / "a.h5")
    model = onecu.load(tmp_path / "a.h5", device="cpu")
    with pytest.warns(onecu.Note) as notes:
        model = onecu.train(POINTS, LABELS, inputs=inputs, model=model, epochs=3, device="cpu")
    assert any(re.search(message, str(note.message)) for note in notes)
    module.load_state_dict(model.state_dict(), strict=True)
    assert_agrees(model, module, [POINTS, BITS])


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


def test_a_run_that_is_killed_in_the_middle_resumes_to_the_same_weights(command, tmp_path):
    """It has dropout, and validation, whose best epoch the checkpoint must hold."""
    clouds, labels = rods(30, 0)
    for index, (cloud, label) in enumerate(zip(clouds, labels, strict=True)):
        (folder := tmp_path / "scans" / str(label)).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", cloud)
    module = seeded(lambda: Small(ending=nn.Dropout(0.2)))
    onecu.from_module(module, POINTS, device="cpu").save(tmp_path / "a.h5")
    flags = ["train", "--data", tmp_path / "scans", "--model", tmp_path / "a.h5", "--epochs", 60]
    flags += ["--device", "cpu", "--batch", 8, "--lr", 0.02, "--validation", 0.2, "--jitter", 0.1]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert command(*flags, "--out", whole).returncode == 0

    # It kills itself once it has printed an epoch that no checkpoint holds yet.
    script = (
        "import builtins, signal, onecu._cli\n"
        "builtins.print = lambda *words, say=print, **options: (\n"
        "    say(*words, **options), words[0].startswith('epoch 8 ') and signal.raise_signal(9))\n"
        "onecu._cli.main()"
    )
    words = [sys.executable, "-c", script, *flags, "--out", broken, "--save-every", 0]
    killed = subprocess.run([*map(str, words)], capture_output=True, text=True, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert "keep their values" in killed.stderr  # Notes do not wait for the end of a run.
    assert command(*flags, "--out", broken, "--resume").stdout.startswith("epoch 8 of 60")

    def result(run):
        rows = csv.DictReader((run / "metrics.csv").read_text().splitlines())
        with h5py.File(run / "checkpoint.h5") as file:
            last = {name: values[()] for name, values in file["state"].items() if "." in name}
        kept = {name: x.numpy() for name, x in onecu.load(run, device="cpu").state_dict().items()}
        return [row | {"seconds": ""} for row in rows], last, kept

    np.testing.assert_equal(result(broken), result(whole))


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
