"""beat.py against the real program: every target, name and mode."""

import re

import pytest

from harness.settings import DEMO_WEIGHTS, NAMES, PRESETS
from reference.architecture import Architecture, Widths
from reference.random_weights import random_pointnet
from reference.weights import write_weights

NARROW = Widths((24, 100, 40), (24, 16))
UNEVEN = Architecture(6, 40, Widths((24, 100, 1000), (100, 24)), NARROW, Widths((8, 9, 10), (7, 6)))


def saved(tmp_path, architecture, name="w.h5"):
    write_weights(tmp_path / name, random_pointnet(architecture))
    return tmp_path / name


def test_the_plain_command_passes_on_both_paths(onecu_bin, python, root, tmp_path):
    result = python(root / "beat.py", "--data-dir", tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "path layers" in result.stdout and "path fused" in result.stdout
    tests = 11 if re.search("path fused.*fp16", result.stdout) else 10  # With the large clouds.
    assert result.stdout.endswith(f"[AC] All {tests} tests passed successfully!\n")


def test_the_demo_model_passes(beat, backend):
    assert f"device {backend.device}, {backend.precision}" in beat(*backend.flags)


@pytest.mark.parametrize("name", [name for name in NAMES["model"] if name not in PRESETS])
def test_each_model_passes_with_uneven_widths(beat, tmp_path, backend, name):
    beat("--name", name, "--param-path", saved(tmp_path, UNEVEN), *backend.flags)


def test_a_txt_model_without_a_feature_transform_passes(beat, tmp_path, backend):
    architecture = Architecture.uniform(NARROW, channels=4, classes=4, feature_transform=False)
    output = beat("--param-path", saved(tmp_path, architecture, "params"), *backend.flags)
    assert "fstn" not in output


@pytest.mark.parametrize("name", NAMES["layer"] + NAMES["op"])
def test_each_layer_and_op_passes_in_each_mode(beat, device, name):
    for mode in ("regenerate", "test", "beat"):
        assert "[AC] All 10" in beat("--name", name, "--mode", mode, "--device", device)


@pytest.mark.parametrize(
    ("name", "prefix"), [("linear", "fc2"), ("conv1d", "feat.conv2"), ("batchnorm1d", "feat.bn2")]
)
def test_a_layer_of_a_trained_model_passes(beat, device, name, prefix):
    output = beat("--name", name, "--param-path", DEMO_WEIGHTS / prefix, "--device", device)
    assert f"({prefix})" in output


def test_a_transposed_weight_in_the_program_is_named(beat, onecu, tmp_path):
    weights = random_pointnet(Architecture.uniform(NARROW))
    write_weights(tmp_path / "right", weights)
    write_weights(tmp_path / "wrong", weights | {"fc2.weight": weights["fc2.weight"].T})
    beat("--param-path", tmp_path / "right")
    what = ["--target", "model", "--name", "pointnet", "--path", "layers"]
    files = ["--weights", tmp_path / "wrong", "--input", tmp_path / "beat", "--out", tmp_path / "o"]
    assert onecu("dump", *what, *files).returncode == 0
    output = beat("--param-path", tmp_path / "right", "--dumps", tmp_path / "o", status=1)
    assert "first wrong layer: fc2, case 0" in output
