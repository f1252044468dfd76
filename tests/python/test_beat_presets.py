"""beat.py on the segmenters and PointNet++: the real program passes, and faults are named."""

import numpy as np
import pytest
import torch

from harness import gradients
from harness.autograd import Batch, TrainingTwin
from harness.gradient_errors import BOUND, Step, autocast_tensors, followed_errors, loss_error
from harness.presets import Preset, load_preset
from harness.settings import PRESETS
from reference import pointnet2
from reference.command import InputError
from reference.weights import write_weights

SMALL = ("--name", "pointnet2_part_seg_ssg", "--set", "centres=12,8", "neighbours=4,3")


def test_every_preset_has_a_name_and_a_module():
    onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
    assert PRESETS == pointnet2.NAMES == tuple(onecu.PRESETS)


@pytest.mark.parametrize("name", PRESETS)
def test_each_layer_passes(beat, device, name):
    output = beat("--name", name, "--device", device, "--data-num", 3)
    assert "path layers" in output and "path fused" in output


@pytest.mark.parametrize("name", PRESETS)
def test_each_gradient_passes(beat, device, name):
    # The fused path falls back on the plain ops for most layers, so on the CPU it covers both.
    paths = ("--path", "fused") if device == "cpu" else ()
    flags = ("--device", device, "--data-num", 1 if device == "cpu" else 3, *paths)
    assert ".weight.grad" in beat("--gradients", "--name", name, *flags)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pointnet2_sem_seg", "repeat_xyz=no offsets_first=no skip_first=no interpolation=pyg"),
        ("pointnet2_ops_cls_msg", "radii=0.3/0.2/0.1,1/2/3 repeat_xyz=yes centres=20,3"),
        ("pointnet_dense_cls", "global_first=no"),
    ],
)
def test_both_sides_follow_the_settings(beat, name, settings):
    beat("--name", name, "--set", *settings.split(), "--data-num", 1, "--device", "cpu")


def test_a_checkpoint_gives_the_sizes_and_its_settings(beat, tmp_path):
    module = pointnet2.build("pointnet2_sem_seg", 4, 3, repeat_xyz=False)
    state = {f"module.{name}": value for name, value in module.state_dict().items()}
    torch.save({"model_state_dict": state}, tmp_path / "w.pth")
    preset, tensors = load_preset("pointnet2_sem_seg", tmp_path / "w.pth", {"repeat_xyz": "no"}, 0)
    assert (preset.channels, preset.classes) == (4, 3)
    stored = Preset(preset.name, {"radii": "1,2,3,4", "repeat_xyz": "no", "segment": "{ }"})
    write_weights(tmp_path / "w.h5", tensors, metadata=stored.metadata)
    output = beat("--name", preset.name, "--param-path", tmp_path / "w.h5", "--data-num", 1)
    assert "radii=1,2,3,4" in output
    with pytest.raises(InputError, match=r"w\.h5: is not the stock pointnet2_cls_ssg: .*no tensor"):
        beat("--name", "pointnet2_cls_ssg", "--param-path", tmp_path / "w.h5")


@pytest.mark.parametrize("tensor", ["sa2.ball0", "sa1.pool0", "fp2.interpolated"])
def test_a_wrong_layer_is_named(beat, tmp_path, tensor):
    flags = (*SMALL, "--data-num", 1, "--path", "layers", "--device", "cpu")
    beat(*flags)
    file = tmp_path / f"cuout/layers/0/{tensor}.npy"
    values = np.load(file)
    values[-1, -1] += 1
    np.save(file, values)
    assert f"first wrong layer: {tensor}, case 0" in beat(*flags, "--mode", "beat", status=1)


@pytest.mark.parametrize("tensor", ["fp1.interpolated.grad", "sa1.mlp_convs.0.weight.grad"])
def test_a_wrong_gradient_is_named(beat, monkeypatch, tensor):
    read = gradients._read
    monkeypatch.setattr(
        gradients,
        "_read",
        lambda dump, name, shape: read(dump, name, shape) * (1 + 1e-3 * name.endswith(tensor)),
    )
    flags = ("--points", 20, "--data-num", 1, "--path", "layers", "--device", "cpu")
    assert f"first wrong tensor: {tensor}" in beat("--gradients", *SMALL, *flags, status=1)


def test_autocast_sets_a_bound_that_fp32_meets():
    settings = {"centres": "8,4,4,3", "neighbours": "3,3,3,2"}
    preset, weights = load_preset("pointnet2_sem_seg", None, settings, 0)
    generator, name = np.random.default_rng(0), "fp1.mlp_convs.0.weight.grad"
    batch = Batch([*generator.random((6, 16, 6), np.float32)], generator.integers(-1, 7, size=96))
    got = TrainingTwin(weights, torch.float32, preset=preset).run(batch)
    step = Step(weights, batch, got, preset)
    bound = followed_errors(step, autocast_tensors(step))[name]
    assert followed_errors(step, got)[name] < BOUND < bound < 1


def test_a_loss_is_held_to_its_own_outputs():
    preset, weights = load_preset("pointnet_sem_seg", None, {}, 0)
    generator = np.random.default_rng(0)
    batch = Batch([*generator.random((4, 8, 6), np.float32)], generator.integers(-1, 7, size=32))
    got = TrainingTwin(weights, torch.float32, preset=preset).run(batch)
    assert loss_error(Step(weights, batch, got, preset)) < 1e-6
    for name in ("loss", "logp", "feat.fstn.transform"):
        assert loss_error(Step(weights, batch, got | {name: 1.1 * got[name]}, preset)) > BOUND


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set radii=1,2", "--set goes with the --name of a segmenter"),
        ("--name pointnet2_cls_ssg --set radius=1", "has no setting radius; it has: centres"),
        ("--name pointnet2_cls_msg --set radii=1,2", "as in N/N/N,N/N/N; not 1,2"),
        ("--name pointnet2_cls_ssg --set centres=8,2.5", "centres takes positive numbers"),
        ("--name pointnet2_cls_ssg --set repeat_xyz=1", "repeat_xyz is yes or no"),
        ("--name pointnet2_cls_ssg --set radii", "--set takes NAME=VALUE"),
        ("--name pointnet2_cls_ssg --dumps mine", "check your own program with --module"),
    ],
)
def test_a_bad_flag_is_refused(beat, flags, message):
    with pytest.raises(InputError, match=message):
        beat(*flags.split())


def test_dump_refuses_another_model_and_a_missing_category(beat, onecu, tmp_path):
    beat(*SMALL, "--data-num", 1, "--path", "layers", "--device", "cpu")
    preset, tensors = load_preset(SMALL[1], None, {}, 0)
    write_weights(tmp_path / "w.h5", tensors, metadata=preset.metadata)
    np.save(tmp_path / "beat/0/categories.npy", [16])
    files = ["--weights", tmp_path / "w.h5", "--input", tmp_path / "beat", "--out", tmp_path / "o"]
    for name, message in (
        (preset.name, "needs a categories.npy with a number from 0 to 15"),
        ("pointnet2_sem_seg", f"holds {preset.name}, not pointnet2_sem_seg"),
    ):
        result = onecu("dump", "--target", "model", "--name", name, *files)
        assert result.returncode == 1 and message in result.stderr
