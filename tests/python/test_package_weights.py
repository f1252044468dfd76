"""Checkpoints as people save them, and the commands convert and check."""

import argparse
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from their_models import VARIANTS, expected, make
from workspace import assert_refused, random_clouds

from reference.weights import read_weights

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")


def assert_same_weights(model, module):
    torch.testing.assert_close(model.state_dict(), module.state_dict(), rtol=0, atol=0)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


SAVED = {
    "bare": lambda module: module.state_dict(),
    "parameters": lambda module: module.state_dict(keep_vars=True),
    "DataParallel": lambda module: module.state_dict(prefix="module."),
    "Lightning": lambda module: {"state_dict": module.state_dict(prefix="net._orig_mod.")},
    "the whole module": lambda module: module,
    "yanx27": lambda module: {
        "epoch": 3,
        "instance_acc": np.float64(0.9),
        "history": np.arange(3),
        "args": argparse.Namespace(rate=0.1),
        "model_state_dict": module.state_dict(),
        "optimizer_state_dict": torch.optim.Adam(module.parameters()).state_dict(),
    },
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("way", SAVED)
def test_ways_to_save(tmp_path, way, zipped):
    module = make("dgcnn")
    module.linear2.weight.data = module.linear2.weight.T.contiguous().T  # Strides are kept.
    torch.save(SAVED[way](module), tmp_path / "model.t7", _use_new_zipfile_serialization=zipped)
    assert_same_weights(onecu.PointNet.load(tmp_path / "model.t7"), module)


@pytest.mark.parametrize("prefix", ["", "model."])
def test_a_lightning_modules_loss_is_left_out(tmp_path, prefix):
    module = make("dgcnn")
    state = module.state_dict(prefix=prefix) | {"criterion.weight": torch.ones(7)}
    torch.save({"state_dict": state, "epoch": 3}, tmp_path / "a.ckpt")
    with pytest.warns(onecu.Note, match=r"not used: criterion\.weight"):
        assert_same_weights(onecu.PointNet.load(tmp_path / "a.ckpt", device="cpu"), module)


def test_a_head_beside_the_network_is_not_left_out():
    state = make("dgcnn").state_dict(prefix="backbone.") | {"metric_fc.weight": torch.ones(2, 7)}
    with pytest.raises(onecu.Error, match="did not match"):
        onecu.PointNet.from_state_dict(state)


def test_a_file_without_checksums_opens_and_a_wrong_checksum_is_refused(tmp_path):
    module, path = make("dgcnn"), tmp_path / "a.pth"
    torch.save(module.state_dict(), path)
    whole, values = path.read_bytes(), module.linear2.weight.detach().numpy().tobytes()
    path.write_bytes(whole.replace(values, bytes(len(values))))
    with pytest.raises(onecu.Error, match="CRC"):
        onecu.PointNet.load(path)
    path.write_bytes(whole)
    with zipfile.ZipFile(path, "a") as archive:  # As after set_crc32_options(False).
        for member in archive.infolist():
            member.CRC = 0
        archive.comment = b"The directory is written again."
    assert_same_weights(onecu.PointNet.load(path), module)


def test_tensors_with_attributes(tmp_path):
    module = make("dgcnn")
    state = module.state_dict()
    state["conv1.weight"].frozen = True
    torch.save(state, tmp_path / "a.pth")
    assert_same_weights(onecu.PointNet.load(tmp_path / "a.pth"), module)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(tmp_path, dtype):
    module = make("dgcnn").to(dtype)
    torch.save(module.state_dict(), tmp_path / "a.pth")
    safetensors.torch.save_file(module.state_dict(), tmp_path / "a.safetensors")
    models = [
        onecu.PointNet.load(tmp_path / "a.safetensors"),
        onecu.PointNet.load(tmp_path / "a.pth"),
        onecu.PointNet.from_state_dict(module.state_dict()),
    ]
    for model in models:
        assert_same_weights(model, module.float())


def test_pickled_code_is_not_run(tmp_path):
    saved = {"model": make("dgcnn").state_dict(), "extra": MakesAFolder(tmp_path / "made")}
    torch.save(saved, tmp_path / "a.pth")
    assert onecu.PointNet.load(tmp_path / "a.pth").classes == 7
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("variant", ["fxia22 without the feature transform", "dgcnn", "learning3d"])
def test_through_every_format_with_metadata(tmp_path, variant):
    module, names = make(variant), [*"abcdef", "椅子 2"]
    safetensors.torch.save_file(module.state_dict(), tmp_path / "theirs.safetensors")
    remembered = {"normalize": True, "class_names": names, "fields": ["east", "north", "z"]}
    model = onecu.PointNet.load(tmp_path / "theirs.safetensors", **remembered)
    for name in ("a.h5", "params", "a.safetensors", "a.pth"):
        model.save(tmp_path / name)
        model = onecu.PointNet.load(tmp_path / name)
        assert {name: getattr(model, name) for name in remembered} == remembered
        assert_same_weights(model, module)
    VARIANTS[variant]().load_state_dict(torch.load(tmp_path / "a.pth"), strict=True)
    assert onecu.PointNet.from_state_dict(model.state_dict()).class_names == names
    onecu.PointNet.from_state_dict(module.state_dict()).save(tmp_path / "params")
    assert not onecu.PointNet.load(tmp_path / "params").normalize


def test_an_interrupted_txt_folder_is_refused_until_it_is_written_again(tmp_path, monkeypatch):
    model, renamed = onecu.PointNet.from_state_dict(make("dgcnn").state_dict()), []
    model.save(tmp_path)

    def stop_at_the_third(source, target):
        if len(renamed) == 2:
            raise KeyboardInterrupt
        renamed.append(source.rename(target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop_at_the_third)
        model.save(tmp_path)
    for read in (onecu.PointNet.load, read_weights):
        with pytest.raises(ValueError, match="mix of two sets"):
            read(tmp_path)
    model.save(tmp_path)
    assert_same_weights(onecu.PointNet.load(tmp_path), make("dgcnn"))


def without(name):
    return lambda state: {key: value for key, value in state.items() if key != name}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda state: {"sa1.mlp.0.weight": torch.ones(2), "fc.bias": torch.ones(2)},
            "did not match: fc.bias, sa1.mlp.0.weight",
        ),
        (lambda state: state | {"conv6.weight": torch.ones(2)}, "did not match: conv6.weight"),
        (without("conv5.weight"), "conv5.weight is missing"),
        (lambda state: state | {"bn2.bias": state["bn2.bias"] / 0}, "bn2.bias holds a value"),
        (lambda state: state | {"linear2.weight": state["linear2.weight"].T}, "transposed"),
        (lambda state: {"teacher": state, "student": state}, "several models"),
        (lambda state: {"epoch": 1}, "no state_dict"),
    ],
)
def test_refused_by_name(tmp_path, change, message):
    torch.save(change(make("dgcnn").state_dict()), tmp_path / "a.pth")
    with pytest.raises(onecu.Error, match=f"a.pth.*{message}"):
        onecu.PointNet.load(tmp_path / "a.pth")


def test_a_longer_head_is_refused_by_every_way_in(command, tmp_path):
    state = make("yanx27").state_dict()
    width = len(state["fc3.bias"])
    state |= torch.nn.BatchNorm1d(width).state_dict(prefix="bn3.")
    state |= torch.nn.Linear(width, 4).state_dict(prefix="fc4.")
    torch.save(state, path := tmp_path / "a.pth")
    with pytest.raises(onecu.Error, match="fc4"):
        onecu.PointNet.load(path)
    assert_refused(command("convert", path, tmp_path / "a.h5"), "fc4")
    assert_refused(command("check", "--weights", path, "--data", onecu.DEMO / "digits.h5"), "fc4")


def test_spare_tensors_of_the_courses_model_are_reported():
    with pytest.warns(UserWarning, match=r"not used: fc4\.bias"):
        onecu.PointNet.from_state_dict(make("yanx27").state_dict() | {"fc4.bias": torch.ones(2)})


@pytest.mark.parametrize("name", ["a.pth", "old.pth", "a.h5", "a.safetensors"])
def test_files_cut_short(tmp_path, name):
    path, state = tmp_path / name, make("dgcnn").state_dict()
    onecu.PointNet.from_state_dict(state).save(path)
    if name == "old.pth":
        torch.save(state, path, _use_new_zipfile_serialization=False)
    whole = path.read_bytes()
    for size in (0, 10, 3000, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(onecu.Error, match=name):
            onecu.PointNet.load(path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_checks_own_pytorch_model_is_each_variants(variant):
    from onecu._checkpoint import Checkpoint
    from onecu._pytorch import PlainPointNet

    module = make(variant)
    cloud = random_clouds([40], 6 if "normals" in variant else 3)[0]
    plain = PlainPointNet(Checkpoint.of(module.state_dict(), variant), "cpu")
    np.testing.assert_allclose(plain.log_probabilities(cloud), expected(module, [cloud])[0])


def test_the_commands(command, tmp_path):
    theirs, ours, scan = tmp_path / "a.pth", tmp_path / "a.h5", tmp_path / "scan.npy"
    torch.save(
        make("dgcnn").state_dict() | torch.nn.Linear(48, 10).state_dict(prefix="linear2."), theirs
    )
    np.save(scan, random_clouds([99])[0].astype(float) + 1e6)
    assert command("convert", theirs, ours, "--normalize").returncode == 0
    checked = command("check", "--weights", ours, "--data", scan, onecu.DEMO / "digits.h5")
    assert (checked.returncode, checked.stdout.splitlines()[-1]) == (0, "agrees")
    assert "11 of 11 clouds" in checked.stdout

    digits = ["--data", onecu.DEMO / "digits.h5", "--device", "cpu"]
    command("infer", f"--weights={theirs}", *digits, "--out", tmp_path / "cpp.csv")
    command("predict", "--weights", theirs, *digits, "--out", tmp_path / "python.csv")
    cpp, python = (
        [row.split(",")[1:] for row in (tmp_path / name).read_text().splitlines()]
        for name in ("cpp.csv", "python.csv")
    )
    assert cpp == python
    assert_refused(command("infer", "--weights", ours, "--data", scan), "onecu predict")
    assert_refused(command("infer", "--weights", theirs, *digits, "--out", theirs), "overwrite")
    assert_refused(command("convert", theirs, tmp_path / "a.onnx"), "a.onnx")
    assert_refused(command("convert", theirs), "destination")
