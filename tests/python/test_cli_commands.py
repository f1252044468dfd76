"""Flags, help, `info`, `bench` and `dump`. beat.py's tests check the dumps' numbers in depth."""

import json
import os
import re

import numpy as np
import pytest
from workspace import CPU, STOCK_POINTS, Workspace, assert_refused, random_clouds, relative_error

from reference.pointnet import PointNet
from reference.trace import trace

COMMANDS = ["infer", "bench", "dump", "info"]


@pytest.fixture
def space(onecu, tmp_path):
    return Workspace(onecu, tmp_path)


def test_version_and_help(onecu, onecu_info):
    assert onecu("--version").stdout == f"onecu {onecu_info['version']}\n"
    overview = onecu("--help")
    assert overview.returncode == 0
    assert all(f"\n  {command} " in overview.stdout for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_in_the_manual(onecu, root, command):
    result = onecu(command, "--help")
    assert result.returncode == 0
    assert result.stdout.startswith(f"usage: onecu {command}")
    manual = (root / "docs/cli.md").read_text()
    assert [flag for flag in re.findall(r"--[a-z-]+", result.stdout) if flag not in manual] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sead", "1"], 'unknown flag "--sead"'),
        (["stray"], 'unknown flag "stray"'),
        (["--seed", "1", "--seed=1"], "--seed is given twice"),
        (["--points"], "--points needs a value"),
        (["--points", "--normalize"], "--points needs a value"),
        (["--normalize=no"], "--normalize takes no value"),
        (["--device", "gpu"], 'must be one of cpu|cuda, not "gpu"'),
        (["--device", "cpu|cuda"], "must be one of"),
        (["--path", "layers", "--kernel", "fma"], "does not go with --path layers"),
        ([*CPU, "--kernel", "wgmma"], "wgmma"),
        *[
            (["--points", number], "--points must be a whole number")
            for number in ["0", "-3", "1.5", "1e3", "12x", "", " 1", "9" * 30]
        ],
    ],
)
def test_bad_flags(space, flags, message):
    assert_refused(space.run(*flags), message)


def test_missing_flags_and_unknown_commands(onecu):
    assert_refused(onecu("infer"), "--weights is required")
    assert_refused(onecu("infre"), "infre: is neither a command nor a folder")


def test_without_a_gpu(onecu, space):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    infer = ["infer", f"--weights={space.weights}", f"--data={space.data}"]
    assert "running on the CPU" in onecu(*infer, env=hidden).stderr
    assert onecu(*infer, *CPU, env=hidden).stderr == ""
    assert_refused(onecu(*infer, "--device", "cuda", env=hidden), "cannot use the GPU")
    assert {"device: cpu", "kernels: cpu"} <= set(onecu("info", env=hidden).stdout.splitlines())


def test_bench_reports_what_ran(onecu, tmp_path, backend):
    space = Workspace(onecu, tmp_path, STOCK_POINTS)
    sizes = ["--clouds", 3, "--cloud-points", 50, "--repeats", 2]
    result = onecu("bench", "--weights", space.weights, *sizes, "--json", *backend.flags)
    report = json.loads(result.stdout)
    assert (report["clouds"], report["points"], report["repeats"]) == (3, 150, 2)
    assert (report["device"], report["precision"]) == (backend.device, backend.precision)
    assert backend.kernel in ("auto", report["kernel"])
    assert (report["peak_device_bytes"] > 0) == (backend.device == "cuda")
    for region in ("resident", "graded"):
        assert report[f"{region}_points_per_s"] * report[f"{region}_ms"] == pytest.approx(150e3)


def test_bench_takes_one_source_of_clouds(onecu, space):
    bench = ["bench", "--weights", space.weights, *CPU]
    assert "points: 58\n" in onecu(*bench, "--data", space.data).stdout
    assert_refused(onecu(*bench), "is required")
    assert_refused(onecu(*bench, "--clouds", 2), "--cloud-points is required")
    assert_refused(onecu(*bench, "--data", space.data, "--clouds", 2), "does not go with --data")
    assert_refused(onecu(*bench, "--clouds", 10**6, "--cloud-points", 10**6), "limit")


def test_bench_times_a_training_step_on_a_file(onecu, space):
    bench = ["bench", "--train", "--weights", space.weights, "--data", space.data, *CPU]
    result = onecu(*bench, "--clouds", 2, "--cloud-points", 8, "--repeats", 1, "--dense", "--json")
    report = json.loads(result.stdout)
    assert (report["format"], report["clouds"]) == ("onecu-bench-training", 2)
    assert report["step_ms"] > 0
    assert_refused(onecu(*bench, "--clouds", 999, "--cloud-points", 8), "fewer than --clouds")


def dump_model(space, *flags):
    target = ["--target", "model", "--name", "pointnet", "--weights", space.weights]
    return space.onecu("dump", *target, "--out", space.out.parent / "dumps", *flags)


def test_dump_of_a_cloud_file(onecu, tmp_path, backend):
    space = Workspace(onecu, tmp_path, STOCK_POINTS)
    result = dump_model(space, "--data", space.data, "--count", 2, *backend.flags)
    assert result.returncode == 0, result.stderr
    assert sorted(path.name for path in (tmp_path / "dumps").iterdir()) == ["c0000", "c0001"]

    case = tmp_path / "dumps/c0001"
    manifest = json.loads((case / "manifest.json").read_text())
    expected = trace(PointNet.from_tensors(space.tensors), space.clouds[1:2])
    fused = ("pool", "transform", "logp")
    names = [name for name in expected if backend.path == "layers" or name.endswith(fused)]
    assert manifest["tensors"] == [*names, "argmax"]
    assert (manifest["path"], manifest["precision"]) == (backend.path, backend.precision)
    assert relative_error(np.load(case / "logp.npy"), expected["logp"]) <= backend.tolerance
    assert np.load(case / "argmax.npy").tolist() == np.load(case / "logp.npy").argmax(1).tolist()


@pytest.mark.parametrize(
    ("points", "offsets", "message"),
    [
        (random_clouds([65537])[0], None, "at most 65536"),
        (random_clouds([4], channels=4)[0], None, "model needs 3 channels, data has 4"),
        (np.full((4, 3), np.nan, np.float32), None, "NaN"),
        (random_clouds([4])[0], [0, 2, 2, 4], "cloud 1 has no points"),
        (random_clouds([4])[0], [0, 5], "offsets"),
    ],
)
def test_a_failed_dump_leaves_no_manifest(space, tmp_path, points, offsets, message):
    case = tmp_path / "in/0"
    case.mkdir(parents=True)
    np.save(case / "input.npy", space.clouds[0])
    assert dump_model(space, "--input", case.parent, *CPU).returncode == 0
    np.save(case / "input.npy", points)
    if offsets:
        np.save(case / "offsets.npy", offsets)
    assert_refused(dump_model(space, "--input", case.parent, *CPU), case, message)
    assert not (tmp_path / "dumps/0/manifest.json").exists()


def test_a_cloud_name_cannot_leave_the_dump_folder(space):
    space.set_clouds(space.clouds[:1], names=[".."])
    assert_refused(dump_model(space, "--data", space.data, *CPU), 'cloud ".."')
