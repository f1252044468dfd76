"""beat.py --module, on dumps that a float32 copy of the module writes with planted mistakes."""

import numpy as np
import pytest
import torch

from harness.check import check
from harness.modules.calls import output_calls, tapped
from harness.modules.loading import load_module
from harness.modules.waking import wake_neurons
from harness.settings import read_settings
from reference.command import InputError

MODULES = """
import torch
from torch import nn

class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.fc = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Linear(100, 6)
        self.step = nn.Linear(6, 6)

    def forward(self, x):
        x = self.fc(self.bn(self.conv(x)).relu().flatten(1))
        for _ in range(3):
            x = self.step(x).tanh() + torch.ones(6)
        return x

class Neuron(nn.Module):
    potential = 0

    def forward(self, x):
        potential = self.potential + x
        spikes = (potential >= 1).float()
        self.potential = potential * (1 - spikes)
        return spikes

class Close(nn.Module):
    '''Ten steps of 0.1 reach 1 in float32, and fall short in float64.'''
    current = 0.1

    def __init__(self):
        super().__init__()
        self.neuron, self.fc = Neuron(), nn.Linear(3, 2)

    def forward(self, x):
        currents = torch.cat([x.abs(), 0 * x[:, :1] + self.current], 1)
        return sum(step * self.fc(self.neuron(currents)) for step in range(22))

class Exact(Close):
    current = 0.25

class Signed(Close):
    def forward(self, x):
        total = sum([torch.cat([x, 0 * x[:, :1] + self.current], 1)] * 10)
        return self.fc(torch.sign(total - 1).relu())

class Deep(nn.Module):
    '''With PyTorch's starting weights, `second` never fires and some ReLUs are never on.'''

    def __init__(self):
        super().__init__()
        self.fc1, self.first = nn.Linear(40, 30), Neuron()
        self.fc2, self.second = nn.Linear(30, 30), Neuron()
        self.fc3, self.fc4 = nn.Linear(30, 30), nn.Linear(30, 4)
        self.fc3.bias.data[-1] = -9
        self.register_buffer("gain", torch.ones(1))

    def forward(self, x):
        steps = [self.second(self.fc2(self.first(self.fc1(x)))) for _ in range(3)]
        return self.gain * self.fc4(self.fc3(sum(steps)).relu())

class Noisy(Close):
    def forward(self, x):
        return nn.functional.dropout(x)

class Points(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift = nn.Sequential(nn.Conv1d(3, 16, 1), nn.BatchNorm1d(16), nn.ReLU(inplace=True))
        self.fc = nn.Linear(16, 4)

    def forward(self, x):
        features = self.lift(x).amax(2)
        return self.fc(features), features

class Needy(nn.Linear):
    pass
"""
SHAPES = {"Images": (2, 2, 7, 7), "Close": (2, 2), "Exact": (2, 2), "Points": (2, 3, 50)}
SHAPES |= {"Signed": (2, 2), "Deep": (16, 40)}


class Student:
    def __init__(self, folder, capsys, name):
        self.folder, self.capsys, self.name = folder, capsys, name
        self.source = f"{folder}/net.py:{name}"
        (folder / "net.py").write_text(MODULES)

    def beat(self, *flags, status, dumps=True):
        words = ["--module", self.source, "--input-shape", *SHAPES.get(self.name, [1])]
        words += ["--data-dir", self.folder, "--data-num", 2, *flags]
        words += ["--dumps", self.folder / "mine"] if dumps else []
        result = check(read_settings(argv=[str(word) for word in words]))
        output = self.capsys.readouterr().out
        assert result == status, output
        return output

    def dump(self, layers=None, spoil=lambda module: None, edit=lambda tensors: None):
        """Reads the weights and inputs that beat.py wrote, as a student's program does."""
        if not (self.folder / "module").exists():
            self.beat(status=1)
        for case in "01":
            module = load_module(self.source, str(self.folder / "module/params"), seed=1)
            spoil(module)
            calls = {}

            def tap(call, layer, arguments, result, calls=calls):
                calls.setdefault(call.layer, []).append(result.numpy().copy())

            with tapped(module, tap):
                result = module(torch.tensor(np.load(self.folder / f"module/{case}/input.npy")))
            tensors = {name: np.stack(each, 1).squeeze() for name, each in calls.items()}
            tensors |= {call.layer: x.numpy() for call, x in output_calls(result).items()}
            tensors = {name: tensors[name] for name in layers or tensors}
            edit(tensors)
            (self.folder / "mine" / case).mkdir(parents=True, exist_ok=True)
            for name, value in tensors.items():
                np.save(self.folder / "mine" / case / f"{name}.npy", value)


@pytest.fixture
def student(tmp_path, capsys):
    return lambda name="Images": Student(tmp_path, capsys, name)


def test_says_what_it_expects_and_then_passes_it(student):
    mine = student()
    listing = mine.beat(status=1)
    assert "conv.npy" in listing and "[2, 3, 6] for all 3 calls, or step@0.npy to" in listing
    mine.dump()
    assert "5 of 5 layers" in mine.beat(status=0)
    assert "is stale" in mine.beat("--seed", 1, status=1)


def changed(name, function):
    return {"edit": lambda tensors: tensors.update({name: function(tensors[name])})}


def with_zeros(value, place):
    value[place] = 0
    return value


def transpose_weight(module):
    module.fc.weight.copy_(module.fc.weight.reshape(100, 6).T.clone())


@pytest.mark.parametrize(
    ("mistake", "layer", "cause"),
    [
        ({"spoil": lambda m: m.conv.bias.zero_()}, "conv,", "the bias is missing"),
        ({"spoil": lambda m: m.bn.bias.zero_()}, "bn,", "the bias is missing"),
        ({"spoil": lambda m: m.fc.bias.copy_(m.fc.bias.roll(1))}, "fc,", "bias's index is off"),
        ({"spoil": transpose_weight}, "fc,", "the weight is transposed"),
        ({"spoil": lambda m: m.fc.weight[:, -1].zero_()}, "fc,", "stop before the last input"),
        ({"spoil": lambda m: m.conv.weight.copy_(m.conv.weight.flip(2, 3))}, "conv,", "flipped"),
        (changed("conv", lambda x: x.transpose(0, 2, 3, 1).copy()), "conv,", "order [0, 2, 3, 1]"),
        (changed("conv", lambda x: np.roll(x, 1, 3)), "conv,", "off by one: in dimension 3"),
        (changed("conv", lambda x: with_zeros(x, (..., -1))), "conv,", "edge of dimension 3"),
        (changed("fc", np.zeros_like), "fc,", "nothing was written"),
        (changed("output", lambda x: 3 * x), "output,", "3 times"),
        (changed("step", lambda x: x[:, [0, 0, 1]]), "step (call 1", "what call 0 gives"),
        (changed("step", lambda x: x.swapaxes(0, 1).copy()), "step (call 0", "[calls, batch"),
    ],
)
def test_names_the_first_wrong_layer_and_the_cause(student, mistake, layer, cause):
    mine = student()
    mine.dump(**mistake)
    report = mine.beat(status=1)
    assert f"first wrong layer: {layer}" in report
    assert cause in report.partition("likely cause: ")[2]
    if "spoil" in mistake:  # The later layers start from the wrong values, and are right.
        assert report.count("WRONG") == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.update(cnov=tensors.pop("conv")), "the nearest is conv.npy"),
        (lambda tensors: tensors.update(step=tensors["step"][:, 0]), "for each of 3 calls"),
        (lambda tensors: tensors["fc"].fill(np.nan), "not finite"),
        (lambda tensors: tensors.update({"step@0": tensors["step"][:, 0]}), "repeats a part of"),
    ],
)
def test_a_dump_that_cannot_be_compared_fails(student, edit, message):
    mine = student()
    mine.dump(edit=edit)
    assert message in mine.beat(status=1)


def test_every_case_needs_the_same_dumps(student, tmp_path):
    mine = student()
    mine.dump(["conv", "fc"])
    assert "nothing after fc is checked" in mine.beat(status=0)
    (tmp_path / "mine/1/fc.npy").rename(tmp_path / "elsewhere")
    assert "1/fc.npy is missing" in mine.beat(status=1)


def test_a_dump_that_the_last_run_did_not_write_fails(student, tmp_path):
    mine = student()
    mine.dump()
    assert "did your program run?" not in mine.beat(status=0)
    assert "did your program run?" in mine.beat(status=0)
    mine.dump(["conv", "bn", "fc", "step"])
    for _ in range(2):
        assert "0/output.npy is stale" in mine.beat(status=1)
    for file in tmp_path.glob("mine/*/output.npy"):
        file.unlink()
    assert "4 of 5 layers" in mine.beat(status=0)


def test_says_when_only_some_calls_have_a_dump(student):
    mine = student()
    mine.dump(edit=lambda tensors: tensors.update({"step@0": tensors.pop("step")[:, 0]}))
    assert "only 1 of the 3 calls of step" in mine.beat(status=0)


@pytest.mark.parametrize("layer", [None, "fc1", "fc2", "fc3", "fc4"])
def test_random_weights_leave_no_layer_unchecked(student, layer):
    mine = student("Deep")
    mine.dump(["output"], lambda module: layer and getattr(module, layer).weight[:, -1].zero_())
    assert "always zero" not in mine.beat(status=1 if layer else 0)


def test_in_fp16_the_output_alone_cannot_convict_a_spiking_network(student):
    mine = student("Deep")
    mine.dump(["output"], lambda module: module.fc1.weight.mul_(1.1))
    with pytest.raises(InputError, match="dump each layer of neurons"):
        mine.beat("--precision", "fp16", status=2)
    mine.dump(["first", "second", "output"], lambda module: module.fc1.weight.mul_(1.1))
    assert "first wrong layer: first" in mine.beat("--precision", "fp16", status=1)


@pytest.mark.parametrize("name", ["Close", "Signed"])
@pytest.mark.parametrize("layers", [None, ["output"]])
def test_a_threshold_that_flips_within_rounding_is_no_fault(student, name, layers):
    mine = student(name)
    mine.dump(layers)
    assert "fell the other way, which is no fault" in mine.beat(status=0)


@pytest.mark.parametrize("name", ["Close", "Exact"])
@pytest.mark.parametrize("layers", [None, ["output"]])
def test_a_threshold_that_is_off_by_more_is_a_fault(student, name, layers):
    """With Exact, the lower current acts as > in the place of >= does."""
    mine = student(name)
    lower = {"Close": 0.09, "Exact": 0.2499999}[name]
    mine.dump(layers, spoil=lambda module: setattr(module, "current", lower))
    assert "first wrong layer" in mine.beat(status=1)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("Gone", [], "defines no Gone"),
        ("Needy", [], "name a function of that file"),
        ("Images", ["--input-shape", 2, 3, 7, 7], r"cannot take an input of \[2, 3, 7, 7\]"),
        ("Noisy", [], "draws random numbers"),
        ("Images", ["--gradients"], "does not go with --module"),
    ],
)
def test_bad_input_gets_one_line(student, name, flags, message):
    with pytest.raises(InputError, match=f"^[^\n]*{message}[^\n]*$"):
        student(name).beat(*flags, status=2)


@pytest.mark.parametrize(("name", "layers"), [("Images", 5), ("Points", 7), ("Close", 3)])
def test_checks_each_layer_as_onecu_runs_it(student, onecu_bin, device, name, layers):
    if not (onecu_bin.parent / "python/onecu").exists():
        pytest.skip("needs the package, which CMake builds")
    report = student(name).beat("--device", device, status=0, dumps=False)
    assert f"path layers, device {device}: {layers} of {layers} layers, fp32" in report
    assert "path fused" in report


def test_scores_that_no_relu_reads_are_not_centred(student):
    """Their terms would cancel, and fp16's rounding would then look like a fault."""
    module = load_module(student("Points").source, None, 0)
    module.fc.bias -= 9
    before = module.fc.bias.clone()
    wake_neurons(module, [np.random.default_rng(0).uniform(-1, 1, (2, 3, 50))])
    assert torch.equal(module.fc.bias, before)
