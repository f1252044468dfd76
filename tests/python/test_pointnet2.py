"""The segmenters and PointNet++ against their PyTorch modules in float64."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from reference import pointnet2

onecu = pytest.importorskip("onecu", reason="needs the package; test.sh builds it")
TOLERANCES = {"fp32": 1e-5, "fp16": 2e-3}


def clouds_of(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) - 0.5


def few_centres(name):
    """The stock levels with far fewer centres, and the setting that says so."""
    if name not in pointnet2.LEVELS:
        return {}, {}
    levels = [
        dataclasses.replace(level, centres=max(level.centres // 16, 8))
        for level in pointnet2.LEVELS[name]
    ]
    return {"levels": levels}, {"centres": [level.centres for level in levels]}


def lively(module):
    """With PyTorch's own weights, deep features fade and every point gets the same row."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.running_var.uniform_(0.15, 0.4)
            layer.running_mean.normal_(0, 0.1)
            layer.bias.data.normal_(0, 0.1)
    return module.eval().requires_grad_(False)


def saved(module, folder):
    state = {f"module.{name}": value for name, value in module.state_dict().items()}
    torch.save({"epoch": 3, "model_state_dict": state}, folder / "best_model.pth")
    return folder / "best_model.pth"


def assert_close(model, ours, theirs):
    error = np.linalg.norm(ours - theirs.numpy()) / np.linalg.norm(theirs)
    assert ours.shape == theirs.shape
    assert error <= TOLERANCES[model.precision]


@pytest.mark.parametrize("name", pointnet2.NAMES)
def test_a_checkpoint_gives_its_modules_answers(name, device, tmp_path):
    torch.manual_seed(1)
    options, settings = few_centres(name)
    module = lively(pointnet2.build(name, 6, 7, **options))
    path, points = saved(module, tmp_path), clouds_of(2, 150, 6)
    named = {"category": [3, 15]} if "part" in name else {}
    rows = [torch.eye(16).double()[category] for category in named.values()]
    theirs = module.double()(points.double(), *rows)
    for precision in ("fp32", "fp16") if device == "cuda" else ("fp32",):
        model = onecu.load(path, device=device, precision=precision, settings=settings)
        assert name in repr(model)
        assert_close(model, model.predict(points, **named), theirs)
    module.load_state_dict(onecu.new_model(name, 6, 7, device="cpu").state_dict(), strict=True)


@pytest.mark.parametrize("name", pointnet2.LEVELS)
def test_the_default_settings_are_the_modules(name):
    settings, levels = onecu.new_model(name, 3, 2, device="cpu").settings, pointnet2.LEVELS[name]
    assert settings["centres"] == ",".join(str(level.centres) for level in levels)
    for key in ("radii", "neighbours"):
        assert settings[key] == ",".join("/".join(map(str, getattr(x, key))) for x in levels)


@pytest.fixture(scope="module")
def custom(tmp_path_factory):
    """A model with other levels, widths and habits than the stock one."""
    torch.manual_seed(2)
    levels = [
        pointnet2.Level(40, [0.3], [6], [(8, 24)]),
        pointnet2.Level(8, [0.6], [5], [(16, 16, 16, 20)]),
    ]
    options = {"levels": levels, "repeat_xyz": False, "interpolation": "pointnet2_ops"}
    module = lively(pointnet2.build("pointnet2_sem_seg", 7, 3, **options))
    settings = {"centres": "40,8", "radii": [0.3, 0.6], "neighbours": (6, 5)}
    settings |= {"repeat_xyz": False, "interpolation": "pointnet2_ops"}
    return saved(module, tmp_path_factory.mktemp("custom")), settings, module.double()


def test_clouds_of_any_size_get_their_own_answers(custom, device):
    path, settings, module = custom
    model = onecu.load(path, device=device, settings=settings)
    lattice = clouds_of(90, 7).mul(8).round() / 2 + torch.tensor([700, 900, 300, 0, 0, 0, 0])
    clouds = [*(clouds_of(size, 7, seed=size) for size in (1, 2, 31, 512)), lattice]
    clouds.append(clouds_of(5, 7).repeat(400, 1))
    results = model.predict(clouds)
    for cloud, ours in zip(clouds, results, strict=True):
        assert_close(model, ours, module(cloud[None].double())[0])
    assert (results[-1].reshape(400, 5, 3) == results[-1][:5]).all()
    clouds[3][200, 1] = torch.nan
    with pytest.raises(onecu.Error, match="cloud 3"):
        model.predict(clouds)


def test_saved_weights_remember_their_settings_and_info_prints_them(
    custom, command, onecu_bin, tmp_path
):
    path, settings, _ = custom
    model, points = onecu.load(path, device="cpu", settings=settings), clouds_of(1, 50, 7)
    for name in ("kept.h5", "kept.pth", "txt"):
        model.save(tmp_path / name)
        again = onecu.load(tmp_path / name, device="cpu")
        assert again.settings == model.settings
        assert (again.predict(points) == model.predict(points)).all()
    result = command("convert", tmp_path / "kept.pth", tmp_path / "wide.h5", "--set", "radii=1,2.5")
    assert result.returncode == 0, result.stderr
    lines = command("info", "--weights", tmp_path / "wide.h5").stdout.splitlines()
    assert {"model: pointnet2_sem_seg", "setting radii: 1,2.5", "setting centres: 40,8"} <= {*lines}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"radius": 1}, "has no setting radius; it has centres"),
        ({"radii": [1, 2, 3]}, "radii is 1,2,3, and this model's levels need one of the form 1,1"),
        ({"radii": "0.1,"}, "radii takes positive numbers"),
        ({"radii": "1;2"}, "radii takes positive numbers"),
        ({"radii": [1, -1]}, "radii takes positive numbers"),
        ({"centres": [8, 2.5]}, "centres takes whole numbers"),
        ({"centres": [2**24, 2]}, "rows are not from 1 to"),
        ({"repeat_xyz": "maybe"}, "repeat_xyz is yes or no"),
        ({"interpolation": "cubic"}, "or pyg, not cubic"),
    ],
)
def test_a_bad_setting_is_refused_by_name(custom, changes, message):
    path, settings, _ = custom
    with pytest.raises(onecu.Error, match=f"best_model.pth: .*{message}"):
        onecu.load(path, device="cpu", settings=settings | changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("sa2.mlp_convs.3.weight"), r"sa2.mlp_convs.3.weight is missing"),
        (lambda state: state.update({"conv3.weight": torch.ones(2, 3)}), "has no tensor conv3"),
    ],
)
def test_another_model_is_not_taken_for_a_preset(custom, change, message, tmp_path):
    _, settings, module = custom
    state = module.state_dict()
    change(state)
    torch.save(state, tmp_path / "other.pth")
    with pytest.raises(onecu.Error, match=message):
        onecu.load(tmp_path / "other.pth", device="cpu", settings=settings)


def test_a_new_segmenter_learns_from_ragged_clouds_and_repeats_its_bits(device):
    settings = {"centres": [16, 8, 4, 2], "neighbours": [4] * 4, "radii": [0.3, 0.5, 0.8, 1.2]}
    model = onecu.new_model("pointnet2_sem_seg", 3, 2, settings=settings, device=device)
    clouds = [clouds_of(size, 3, seed=size).numpy() for size in (1, 40, 50, 60)]
    labels = [(cloud[:, 2] > 0).astype(int) for cloud in clouds]
    options, epochs = {"model": model, "device": device, "lr": 0.01, "warm_up": 0}, []
    trained = onecu.train(clouds, labels, epochs=20, on_epoch=epochs.append, **options)
    assert trained.settings == model.settings
    assert epochs[-1].loss < 0.2 * epochs[0].loss
    first, second = (onecu.train(clouds, labels, epochs=2, **options) for _ in range(2))
    assert (first.predict(clouds[3]) == second.predict(clouds[3])).all()


def test_the_train_command_takes_a_presets_name(command, tmp_path):
    for index in range(4):
        (folder := tmp_path / "shapes" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", clouds_of(30, 3, seed=index).numpy())
    flags = "--model pointnet2_cls_ssg --set centres=8,4 neighbours=4,4 --epochs 1 --device cpu"
    result = command("train", "--data", folder.parent, "--out", tmp_path / "run", *flags.split())
    assert result.returncode == 0, result.stderr
    model = onecu.load(tmp_path / "run", device="cpu")
    assert (model.class_names, model.settings["centres"]) == (["a", "b"], "8,4")


def test_the_trained_lidar_model_gives_its_stored_labels(shared, device):
    folder = shared / "data/segmentation"
    expected = np.load(folder / "kitti_000008_expected.npz")
    scan = np.fromfile(folder / "kitti_000008.bin", np.float32).reshape(-1, 4)[expected["order"]]
    points = (scan / np.float32([70, 70, 3, 0.5]) - np.float32([0, 0, 0, 1])).clip(-1, 1)
    for precision in ("fp32", "fp16") if device == "cuda" else ("fp32",):
        model = onecu.load(
            folder / "pointnet2_semantickitti.pth",
            device=device,
            precision=precision,
            settings={"interpolation": "tensorflow"},
        )
        logp = model.predict(points)
        agreeing = (logp.argmax(1) == expected["labels"]).mean()
        assert agreeing >= (1 if precision == "fp32" else 0.995)
        assert_close(model, logp.max(1), torch.from_numpy(expected["top_logp"]))
