"""beat.py against dumps that stand in for a program's, with each kind of fault planted."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cases import case_folders, read_case
from harness.check import check
from harness.dumps import is_per_point
from harness.pytorch import Twin
from harness.settings import read_settings
from harness.subject import load_subject
from reference.architecture import Architecture, Widths
from reference.command import InputError
from reference.random_weights import random_pointnet
from reference.weights import write_weights

# feat.conv2 is square, so that its weight can be transposed.
WEIGHTS = random_pointnet(Architecture.uniform(Widths((12, 12, 40), (24, 16)), classes=4))
PASSED = "[AC] All 10 tests passed successfully!"


@dataclass
class Bench:
    """Inputs, PyTorch's outputs, and a student's folder of float32 dumps."""

    folder: Path
    capsys: pytest.CaptureFixture

    def settings(self, *flags):
        places = ["--data-dir", self.folder, "--param-path", self.folder / "w.h5"]
        return read_settings(argv=[str(word) for word in (*places, *flags)])

    def beat(self, *flags):
        status = check(self.settings("--dumps", self.folder / "mine", "--mode", "beat", *flags))
        return status, self.capsys.readouterr().out

    def prepare(self, *flags, weights=WEIGHTS):
        """Make new inputs, then dump what a program with `weights` would."""
        write_weights(self.folder / "w.h5", WEIGHTS)
        write_weights(self.folder / "theirs.h5", weights)
        self.beat("--mode", "regenerate", *flags)
        subject = load_subject(self.settings("--param-path", self.folder / "theirs.h5"), None)
        twin = Twin(subject)
        for folder in case_folders(self.folder / "beat"):
            (self.folder / "mine" / folder.name).mkdir(parents=True, exist_ok=True)
            for layer, value in twin(read_case(folder, subject)).items():
                np.save(self.file(folder.name, layer), value.astype(np.float32))

    def file(self, case, layer):
        return self.folder / "mine" / str(case) / f"{layer}.npy"

    def change(self, case, layer, function):
        np.save(self.file(case, layer), function(np.load(self.file(case, layer))))

    def add_manifests(self, **fields):
        manifest = {"format": "onecu-dump", "version": 1, "target": "model", "name": "pointnet"}
        manifest |= {"device": "cuda", "path": "layers", "precision": "fp32", "kernel": "fma"}
        for case in (self.folder / "mine").iterdir():
            (case / "manifest.json").write_text(json.dumps(manifest | fields))

    def assert_passes(self, *flags):
        status, output = self.beat(*flags)
        assert (status, output.splitlines()[-1]) == (0, PASSED), output
        return output

    def assert_fails(self, layer, case, *causes, flags=()):
        status, output = self.beat(*flags)
        assert status == 1 and "[AC]" not in output
        (line,) = [line for line in output.splitlines() if line.startswith("first wrong layer")]
        assert line.startswith(f"first wrong layer: {layer}, case {case}: ")
        assert all(cause in line for cause in causes), line


@pytest.fixture
def bench(tmp_path, capsys):
    bench = Bench(tmp_path, capsys)
    bench.prepare()
    return bench


@pytest.fixture(params=["student", "manifest"])
def either(request, bench):
    if request.param == "manifest":
        bench.add_manifests()
    return bench


def with_added(index, amount):
    def change(value):
        value[index] += amount
        return value

    return change


def test_right_dumps_pass(either):
    assert "feat.aligned_features" in either.assert_passes()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_dumps_that_are_not_finite_fail(either, bad):
    for layer in ("feat.bn2", "logp"):
        either.change(4, layer, lambda value: np.full_like(value, bad))
    either.assert_fails("feat.bn2", 4, "not finite")


def test_one_wrong_element_is_located(either):
    either.change(5, "feat.conv3", with_added((130, 7), 0.01))
    either.assert_fails("feat.conv3", 5, "1 of 7720 values", "cloud 2, point 2, channel 7")


def test_an_element_that_the_l2_error_misses_fails(bench):
    value = np.load(bench.file(9, "feat.conv3"))
    amount = 1e-4 * np.abs(value).max()
    assert amount / np.linalg.norm(value) < 1e-5
    bench.change(9, "feat.conv3", with_added((0, 0), amount))
    bench.assert_fails("feat.conv3", 9, "1 of")


def test_a_small_error_everywhere_fails(either):
    either.change(0, "feat.pool", lambda value: value * (1 + 3e-5))
    either.assert_fails("feat.pool", 0, "relative L2")


@pytest.mark.parametrize("change", [np.transpose, np.ravel, lambda v: v[:-1], lambda v: v[:1]])
def test_a_wrong_shape_fails(either, change):
    either.change(3, "feat.relu1", change)
    either.assert_fails("feat.relu1", 3, "expected [129, 12]")


def test_a_missing_dump_fails(either):
    either.file(7, "fc2").unlink()
    either.assert_fails("fc2", 7, "missing")


def test_a_dump_cut_short_fails(either):
    either.file(0, "fc1").write_bytes(either.file(0, "fc1").read_bytes()[:-8])
    either.assert_fails("fc1", 0, "cannot be read")


def test_stale_dumps_fail_even_with_the_right_values(either):
    os.utime(either.file(2, "feat.stn.pool"), (0, 0))
    either.assert_fails("feat.stn.pool", 2, "stale")


def test_dumps_of_earlier_inputs_fail_even_with_a_new_date(either):
    either.assert_fails("feat.stn.conv1", 0, flags=["--mode", "regenerate"])
    for file in either.folder.glob("mine/*/*"):
        file.touch()
    either.assert_fails("feat.stn.conv1", 0, "off by")


def test_a_transposed_weight_is_named(bench):
    bench.prepare(
        weights=WEIGHTS | {"feat.conv2.weight": WEIGHTS["feat.conv2.weight"].swapaxes(0, 1)}
    )
    bench.assert_fails("feat.conv2", 0)
    bench.add_manifests(path="fused")
    bench.assert_fails("feat.pool", 0)


def test_an_empty_or_absent_folder_fails(bench):
    shutil.rmtree(bench.folder / "mine")
    bench.assert_fails("feat.stn.conv1", 0, "missing")
    (bench.folder / "mine/0").mkdir(parents=True)
    np.save(bench.file(0, "misspelt"), np.zeros(3))
    bench.assert_fails("feat.stn.conv1", 0, "missing")


@pytest.mark.parametrize("name", ["feat.poll.npy", "Feat.Pool.NPY", "feat.pool", "feat.pool.txt"])
def test_a_misspelt_dump_fails_with_the_nearest_name(bench, name):
    for case in range(10):
        bench.file(case, "feat.pool").rename(bench.folder / f"mine/{case}/{name}")
    status, output = bench.beat()
    assert status == 1 and "[WA] 10 of 10" in output
    assert output.count(f"/{name} matches no layer; the nearest is feat.pool.npy") == 1


def test_files_that_are_no_dumps_are_left_alone(bench):
    for name in ("notes.txt", "logp.txt", "._logp.npy"):
        (bench.folder / "mine/0" / name).touch()
    bench.assert_passes()


def test_pytorchs_outputs_are_not_compared_with_themselves(bench):
    with pytest.raises(InputError, match="holds PyTorch's outputs"):
        bench.beat("--dumps", bench.folder / "pyout")


@pytest.mark.parametrize(("key", "value"), [("device", "cpu"), ("kernel", "wmma")])
def test_dumps_of_another_device_or_kernel_are_refused(bench, key, value):
    bench.add_manifests(path="fused")
    with pytest.raises(InputError, match=f"{key} is .*, expected {value}"):
        bench.beat(f"--{key}", value)


@pytest.mark.parametrize("flags", ["--name max --path fused", "--path layers --kernel wmma"])
def test_a_flag_for_something_that_would_not_run_is_refused(bench, flags):
    with pytest.raises(InputError, match="fused path"):
        check(bench.settings(*flags.split()))


def test_a_per_point_tensor_of_the_fused_path_is_compared(bench):
    bench.add_manifests(path="fused", precision="fp16", tensors=["feat.relu2"])
    bench.change(3, "feat.relu2", lambda value: value.astype(np.float16))
    bench.assert_passes()
    bench.change(3, "feat.relu2", lambda value: value * 1.002)
    bench.assert_fails("feat.relu2", 3)


def test_a_check_that_stops_early_says_so(bench):
    for file in bench.folder.glob("mine/*/*.npy"):
        if file.stem != "feat.conv1":
            file.unlink()
    assert "nothing after feat.conv1 is checked" in bench.assert_passes()


def test_only_a_student_may_leave_layers_out(bench):
    for file in bench.folder.glob("mine/*/*.npy"):
        if file.stem not in ("feat.pool", "logp"):
            file.unlink()
    assert "2 of 56 layers" in bench.assert_passes()
    bench.add_manifests(path="fused", tensors=["feat.pool", "logp"])
    bench.assert_fails("feat.stn.pool", 0, "missing")


def test_an_unfinished_dump_fails(bench):
    bench.add_manifests()
    (bench.folder / "mine/6/manifest.json").unlink()
    bench.assert_fails("feat.stn.conv1", 6, "manifest.json")


def test_a_manifest_for_something_else_is_refused(bench):
    bench.add_manifests(name="encoder")
    with pytest.raises(InputError, match="name is encoder, expected pointnet"):
        bench.beat()


def test_pytorch_layout_passes(bench):
    bench.prepare("--points", 12)  # As many points as channels: only the layout tells them apart.
    for file in bench.folder.glob("mine/*/*.npy"):
        value = np.load(file)
        if is_per_point(file.stem):
            np.save(file, value.reshape(-1, 12, value.shape[1]).swapaxes(1, 2))
        elif file.stem.endswith("pool"):
            np.save(file, value[..., None])
    bench.assert_passes()
    bench.change(1, "feat.conv1", lambda value: value.swapaxes(1, 2))
    bench.assert_fails("feat.conv1", 1)


def test_the_tolerance_follows_the_precision(bench):
    bench.change(0, "logp", lambda value: value * (1 + 5e-4))
    bench.assert_fails("logp", 0)
    bench.assert_passes("--precision", "fp16")
    bench.add_manifests(path="layers", precision="fp16")
    bench.assert_fails("logp", 0)
    bench.add_manifests(path="fused", precision="fp16")
    bench.assert_passes()
    bench.assert_fails("logp", 0, flags=["--precision", "fp32"])
    bench.change(0, "logp", lambda value: value * (1 + 1e-3))
    bench.assert_fails("logp", 0)


@pytest.mark.parametrize("change", [lambda c: (c + 1) % 4, lambda c: c - 4, lambda c: c * np.nan])
def test_a_wrong_class_fails_unless_argmax_is_off(bench, change):
    bench.change(2, "argmax", change)
    bench.assert_fails("argmax", 2, "cloud 0 got class")
    bench.assert_passes("--no-argmax")


def test_either_class_passes_at_a_near_tie(bench):
    logp = np.array([[-0.7, -0.700001, -5, -6]])
    np.save(bench.folder / "pyout/0/logp.npy", logp)
    np.save(bench.file(0, "logp"), logp)
    for best in (0, 1):
        np.save(bench.file(0, "argmax"), [best])
        bench.assert_passes()
    np.save(bench.file(0, "argmax"), [2])
    bench.assert_fails("argmax", 0)


def test_outputs_of_other_weights_are_stale(bench):
    write_weights(bench.folder / "w.h5", WEIGHTS | {"fc3.bias": np.arange(4.0)})
    with pytest.raises(InputError, match="stale"):
        bench.beat()
    bench.assert_fails("fc3", 0, flags=["--mode", "test"])


def test_dumps_keep_the_inputs_whatever_the_file_says(bench):
    assert check(bench.settings("--dumps", bench.folder / "mine")) == 0


def test_mode_beat_finds_a_students_dumps_in_cuout(bench):
    assert check(bench.settings("--mode", "beat")) == 1
    (bench.folder / "mine").rename(bench.folder / "cuout")
    assert check(bench.settings("--mode", "beat")) == 0


def test_regenerate_makes_new_inputs_and_a_seed_repeats_them(bench):
    def regenerated(*flags):
        bench.beat("--mode", "regenerate", *flags)
        return (bench.folder / "beat/0/input.npy").read_bytes()

    assert regenerated("--seed", 7) != regenerated() == regenerated("--seed", 8)


def test_only_its_own_files_are_removed(bench):
    theirs = [bench.folder / name for name in ("beat/notes.txt", "beat/9/a.npy", "pyout/9/b.npy")]
    for file in theirs:
        file.write_text("mine")
    bench.beat("--mode", "regenerate", "--data-num", 2)
    assert all(file.read_text() == "mine" for file in theirs)
    assert sorted(case.name for case in (bench.folder / "beat").glob("?")) == ["0", "1", "9"]


def test_an_edited_input_is_not_replaced(bench):
    file = bench.folder / "beat/0/input.npy"
    np.save(file, np.ones((128, 3), np.float32))
    with pytest.raises(InputError, match="will not replace"):
        bench.beat("--mode", "regenerate")
    assert np.all(np.load(file) == 1)


@pytest.mark.parametrize("status", [0, 3])
def test_a_program_that_writes_nothing_fails(bench, python, root, monkeypatch, status):
    program = bench.folder / "program"
    program.write_text(f"#!/bin/sh\nexit {status}\n")
    program.chmod(0o755)
    monkeypatch.setenv("ONECU_BIN", str(program))
    result = python(root / "beat.py", "--name", "max", "--data-dir", bench.folder)
    assert result.returncode == (2 if status else 1)
    assert "[AC]" not in result.stdout and "Traceback" not in result.stderr


def test_any_one_wrong_element_is_found(bench):
    layers = json.loads((bench.folder / "pyout/0/expected.json").read_text())["tensors"][:-1]

    @given(st.sampled_from(layers), st.integers(0, 2), st.integers(0), st.sampled_from([-1, 1]))
    def plant(layer, case, position, sign):
        right = np.load(bench.file(case, layer))
        index = np.unravel_index(position % right.size, right.shape)
        bench.change(case, layer, with_added(index, sign * 1e-3 * np.abs(right).max()))
        bench.assert_fails(layer, case, str([int(i) for i in index]), flags=["--data-num", 3])
        np.save(bench.file(case, layer), right)

    plant()
