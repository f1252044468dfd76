"""Models that arrive as ONNX, from torch.export or as a checkpoint with its module's file."""

import csv
import signal
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest
import torch
from own_modules import CASES, Observed, assert_agrees, seeded
from their_models import make
from torch import nn

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
pytestmark = pytest.mark.filterwarnings("ignore")
MODULES = f"{sys.modules['own_modules'].__file__}:"


def open_dims(name, mark):
    shapes = [("b",) if isinstance(shape, int) else shape for shape in CASES[name].shapes]
    return [{i: mark(size) for i, size in enumerate(s) if isinstance(size, str)} for s in shapes]


def export(name, way, folder):
    """The static files have one cloud, and 64 points, as some layers have channels."""
    path = folder / f"{name}.{'pt2' if 'pt2' in way else 'onnx'}"
    module, inputs = CASES[name].make(), tuple(CASES[name].inputs(1 + ("open" in way), 64))
    names = [f"x{i}" for i in range(len(inputs))]
    shapes = open_dims(name, lambda _: torch.export.Dim.AUTO)
    if way == "opset 13":
        torch.onnx.export(module, inputs, path, dynamo=False, opset_version=13)
    elif way == "opset 17, open":
        axes = dict(zip(names, open_dims(name, str), strict=True))
        options = {"input_names": names, "dynamic_axes": axes, "opset_version": 17}
        torch.onnx.export(module, inputs, path, dynamo=False, **options)
    elif way == "dynamo, open":
        torch.onnx.export(module, inputs, path, dynamo=True, dynamic_shapes=shapes, verbose=False)
    elif way == "pt2, open":
        torch.export.save(torch.export.export(module, inputs, dynamic_shapes=shapes), path)
    else:
        torch.export.save(torch.export.export(module, inputs).run_decompositions(), path)
    return path


class AsTuple(nn.Module):
    """ONNX has a list of tensors for its results."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, *inputs):
        results = [
            x for x in torch.utils._pytree.tree_leaves(self.module(*inputs)) if x is not None
        ]
        return tuple(results) if len(results) > 1 else results[0]


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *((name, "opset 13") for name in CASES),
        # That exporter cannot write a window that depends on an open size.
        *((name, "opset 17, open") for name in CASES if name != "conv2d"),
        ("modern", "dynamo, open"),
        ("tutorial", "pt2, open"),
        ("modern", "pt2, decomposed"),
    ],
)
def test_exported_files_agree_at_other_sizes(name, way, tmp_path):
    model, module = onecu.load(export(name, way, tmp_path), device="cpu"), CASES[name].make()
    assert_agrees(model, module if "pt2" in way else AsTuple(module), CASES[name].inputs(3, 37))


def test_what_onnx_spells_out_becomes_a_layer_again(tmp_path):
    for name, wanted in (("diffusion_policy", "= layer_norm"), ("modern", "function=gelu")):
        graph = onecu.load(export(name, "opset 13", tmp_path))._checkpoint.metadata.graph
        direct = onecu.from_module(CASES[name].make(), *CASES[name].inputs(2, 9))
        assert wanted in graph
        assert graph.count("\n%") == direct._checkpoint.metadata.graph.count("\n%")


def test_training_an_exported_file_says_what_may_be_lost(tmp_path):
    model = onecu.load(export("sequential", "opset 13", tmp_path), device="cpu")
    with pytest.warns(onecu.Note, match="exported for inference"):
        onecu.train(torch.rand(2, 9, 3), [0, 1], model=model, epochs=1, device="cpu")


def test_onnx_needs_no_pytorch(tmp_path):
    script = (
        "import sys, numpy, onecu; sys.modules['torch'] = None;"
        "print(onecu.load(sys.argv[1], device='cpu')(numpy.ones((5, 3, 8))).shape)"
    )
    command = [sys.executable, "-c", script, export("sequential", "opset 13", tmp_path)]
    assert subprocess.check_output(command, text=True) == "(5, 4)\n"


class Sampled(nn.Module):
    def __init__(self, custom):
        super().__init__()
        self.fc, self.custom = nn.Linear(3, 4), custom

    def forward(self, x):
        picked = Furthest.apply(x) if self.custom else x[:, np.arange(255, 0, -4)]
        return self.fc(picked).amax(1)


class Furthest(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x[:, :8])
    symbolic = staticmethod(lambda graph, x: graph.op("their::FurthestPointSampling", x))


def test_files_that_cannot_be_run_are_refused_in_a_line(tmp_path):
    x = (torch.rand(1, 256, 3),)
    torch.onnx.export(Sampled(False).eval(), x, tmp_path / "a.onnx", dynamo=False)
    torch.onnx.export(Sampled(True).eval(), x, tmp_path / "b.onnx", dynamo=False)
    torch.onnx.export(nn.Linear(3, 4), x, tmp_path / "c.onnx", dynamo=False, opset_version=11)
    torch.export.save(torch.export.export(Sampled(False).eval(), x), tmp_path / "a.pt2")
    torch.export.save(torch.export.export(nn.BatchNorm1d(256), x), tmp_path / "b.pt2")
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:  # PyTorch no longer writes these.
        for member in ("data.pkl", "code/__torch__.py", "constants.pkl"):
            archive.writestr(f"a/{member}", "")
    for name in ("a.onnx", "a.pt2"):
        (tmp_path / f"cut_{name}").write_bytes((tmp_path / name).read_bytes()[:300])
    messages = {
        "a.onnx": "Gather .*fits only 256 points",
        "b.onnx": "their::FurthestPointSampling",
        "c.onnx": "opset 11",
        "a.pt2": r"index at .*test_own_model_files.py:\d+ .*fits only 256 points",
        "b.pt2": "training mode",
        "a.pt": "TorchScript.*from_module",
        "cut_a.onnx": "cannot be read as ONNX",
        "cut_a.pt2": "cannot be read as a file from torch.export",
    }
    for name, message in messages.items():
        with pytest.raises(onecu.Error, match=f"^{tmp_path / name}: .*{message}"):
            onecu.load(tmp_path / name)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The package's command, in this process and in a folder with two clouds in scans/."""
    from onecu._cli import _dispatch

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for index, name in enumerate(("cat", "dog")):
        (tmp_path / "scans" / name).mkdir(parents=True)
        np.savetxt(f"scans/{name}/a.xyz", np.random.default_rng(index).random((40 + index, 3)))

    def command(line, status=0):
        with warnings.catch_warnings():
            assert _dispatch(line.replace("MODULES:", MODULES).split()) == status
        return capsys.readouterr().out

    return command


def test_a_lightning_checkpoint_converts_and_checks_with_its_module(run):
    module = CASES["tutorial"].make()
    state = {f"model._orig_mod.{name}": tensor for name, tensor in module.state_dict().items()}
    torch.save({"state_dict": state | {"criterion.weight": torch.ones(5)}, "epoch": 3}, "a.ckpt")
    run("convert a.ckpt a.h5 --module MODULES:Tutorial --normalize")
    assert onecu.load("a.h5").normalize
    for weights in ("a.ckpt", "a.h5"):
        printed = run(f"check --weights {weights} --module MODULES:Tutorial --data scans")
        assert "2 of 2 clouds" in printed
        assert printed.endswith("agrees\n")
    assert "class" in run("predict --weights a.h5 --data scans")

    torch.save(module.state_dict() | {"deeper.weight": torch.ones(2, 5)}, "deeper.pth")
    refusals = {
        "check --weights a.h5 --data scans": "--module FILE.py:Class",
        "convert deeper.pth b.h5 --module MODULES:Tutorial": "the module lacks: deeper.weight",
        "convert a.ckpt b.h5 --module MODULES:Pillars": "lacks tensors of the module",
        "convert a.ckpt b.h5 --module MODULES:Absent": "no class or function named Absent",
        "convert a.ckpt b.h5 --module MODULES:Tutorial(3)": "raises TypeError",
        "convert a.ckpt b.h5 --module MODULES:Tutorial(print(1))": "plain values",
        "convert a.ckpt b.h5 --module MODULES:Tutorial --example 2,4,9": "raises RuntimeError",
    }
    for line, message in refusals.items():
        with pytest.raises(onecu.Error, match=message):
            run(line)


def test_check_takes_a_module_that_fails_on_a_batch_of_one(run, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Sequential):\n"
        "    def __init__(self):\n"
        "        super().__init__(nn.Conv1d(3, 5, 1))\n"
        "    def forward(self, x):\n"
        "        return super().forward(x).amax(2, True).squeeze().log_softmax(1)\n"
    )
    torch.save(nn.Sequential(nn.Conv1d(3, 5, 1)).state_dict(), "a.pth")
    printed = run("check --weights a.pth --module net.py:Net --data scans")
    assert "2 of 2 clouds" in printed
    assert printed.endswith("agrees\n")


def test_a_module_that_takes_a_dict_is_checked_and_exported(run):
    module = seeded(Observed)
    torch.save(module.state_dict(), "a.pth")
    flags = "--module MODULES:Observed --example cloud=2,9,3 joints=2,5 --category 1"
    assert run(f"check --weights a.pth --data scans {flags}").endswith("agrees\n")
    seen = [{"cloud": torch.rand(b, 9 * b, 3), "joints": torch.rand(b, 5)} for b in (2, 3)]
    torch.export.save(torch.export.export(module, (seen[0],)), "a.pt2")
    assert_agrees(onecu.load("a.pt2", device="cpu"), module, seen[1:])


def test_check_finds_a_saved_graph_that_is_not_the_modules(run):
    changed = CASES["sequential"].make()
    changed[1] = nn.LeakyReLU(0.2).eval()
    onecu.from_module(changed, torch.rand(2, 3, 9)).save("a.h5")
    printed = run("check --weights a.h5 --module MODULES:sequential --data scans", status=1)
    assert "DISAGREES" in printed


@pytest.mark.parametrize("way", ["opset 13", "pt2, open"])
def test_exported_files_are_checked_and_converted(run, way, tmp_path):
    file = export("tutorial" if way == "opset 13" else "sequential", way, tmp_path).name
    assert run(f"check --weights {file} --data scans").endswith("agrees\n")
    run(f"convert {file} a.h5")
    assert run("predict --weights a.h5 --data scans") == run(
        f"predict --weights {file} --data scans"
    )


def test_a_model_that_is_no_classifier_gives_raw_outputs(run):
    def rows(line):
        run(f"predict --data scans/cat --out a.csv {line}")
        with open("a.csv") as file:  # noqa: PTH123
            return list(csv.DictReader(file))

    cloud = onecu.read_cloud("scans/cat/a.xyz")
    score = seeded(
        lambda: nn.Sequential(*CASES["sequential"].make(), nn.Linear(4, 1), nn.Sigmoid())
    )
    model = onecu.from_module(score, torch.rand(2, 3, 9))
    model.save("score.h5")
    wanted = model.predict(cloud).item()
    assert f"a.xyz: {wanted:.6g}\n" in run("predict --weights score.h5 --data scans/cat")
    assert float(rows("--weights score.h5")[0]["output0"]) == pytest.approx(wanted)
    named = rows("--weights score.h5 --class-names no yes")[0]
    assert np.exp(float(named["logp1"])) == pytest.approx(wanted, rel=1e-5)

    torch.save(CASES["modern"].make().state_dict(), "parts.pth")
    run("convert parts.pth parts.h5 --module MODULES:Modern --example 2,9,3 2:int")
    found = [float(row["output6"]) for row in rows("--weights parts.h5 --category 2")]
    np.testing.assert_allclose(found, onecu.load("parts.h5").predict(cloud, category=2)[:, 6])
    with pytest.raises(onecu.Error, match="--category K"):
        rows("--weights parts.h5")

    module = make("dgcnn")
    module.linear2 = nn.Linear(48, 1)
    torch.save(module.state_dict(), "one.pth")
    wanted = module(torch.tensor(cloud).float().T[None]).item()
    found = float(rows("--weights one.pth --precision fp32")[0]["output0"])
    assert found == pytest.approx(wanted, rel=1e-4)


def test_the_pictures(run, tmp_path):
    from onecu import pictures

    model = onecu.from_module(
        nn.Sequential(*CASES["sequential"].make(), nn.Linear(4, 2)).eval(),
        torch.rand(2, 3, 9),
        class_names=["cat", "dog"],
    )
    model.save("a.h5")
    run("predict --weights a.h5 --data scans --out a.csv")
    (tmp_path / "metrics.csv").write_text(
        "epoch,lr,loss,accuracy,test_loss\n1,.1,2,.5,3\n2,0,1,1,2\n"
    )
    for index, flags in enumerate(("scans", "scans --weights a.h5", "a.csv", ".")):
        run(f"plot --out {index}.png --data {flags}")
        assert (tmp_path / f"{index}.png").read_bytes().startswith(b"\x89PNG")

    cloud = np.random.default_rng(0).random((500, 3))
    legend = pictures.critical_points(model, cloud).axes[0].get_legend().get_texts()
    assert legend[1].get_text() == f"{len(np.unique(model.critical_points(cloud)))} critical"
    matrix = pictures.confusion_matrix([0, 0, 2], [0, 2, 2], ["a", "b", "$c^$"]).axes[0]
    np.testing.assert_array_equal(matrix.images[0].get_array(), [[0.5, 0.5], [0, 1]])
    curves = pictures.training_curves([onecu.Epoch(1, 2.0, 0.5, None, 0.1)], tmp_path)
    assert [len(panel.lines) for panel in curves.axes] == [3, 2, 2]
