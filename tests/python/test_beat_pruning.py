"""beat.py on the kernels that only large clouds reach, and on layers too wide for one kernel."""

import re
import sys

import pytest
from workspace import assert_refused

from harness.settings import DEMO_WEIGHTS
from reference.architecture import Architecture, Widths
from reference.command import InputError
from reference.random_weights import random_pointnet
from reference.weights import write_weights

# It runs the program on the CPU, and writes the manifests that a card with tensor cores would.
STAND_IN = """#!{python}
import json, pathlib, subprocess, sys
import numpy as np
words = [word for word in sys.argv[1:] if word != "--prune"]
prune = "--prune" in sys.argv
subprocess.run(["{program}", *words, "--device", "cpu"], check=True)
for file in pathlib.Path(words[words.index("--out") + 1]).glob("*/manifest.json"):
    manifest = json.loads(file.read_text()) | dict(precision="fp16", share_left_out=prune / 2)
    manifest["pruning"] = "ran" if prune else "unused"
    pool = np.load(file.with_name("feat.pool.npy"))
    {fault}
    np.save(file.with_name("feat.pool.npy"), pool)
    file.write_text(json.dumps(manifest))
"""


@pytest.fixture
def stand_in(beat, onecu_bin, tmp_path, monkeypatch):
    def run(fault, status):
        program = tmp_path / "program"
        program.write_text(STAND_IN.format(python=sys.executable, program=onecu_bin, fault=fault))
        program.chmod(0o755)
        monkeypatch.setenv("ONECU_BIN", str(program))
        tiny = Architecture.uniform(Widths((8, 8, 16), (8, 8)))
        write_weights(tmp_path / "w.h5", random_pointnet(tiny))
        flags = ("--param-path", tmp_path / "w.h5", "--path", "fused", "--data-num", 2)
        return beat(*flags, status=status)

    return run


def test_the_dense_and_the_pruned_kernels_get_small_and_large_clouds(stand_in):
    output = stand_in("", status=0)
    assert output.count(", dense\n") == output.count(", pruned (up to 50% ") == 2
    assert "[AC] All 3 tests" in output


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("pool[0, 0] *= 1 - 2**-22 * prune", "large"),  # Far within the tolerance of fp16.
        ("pool *= 1 + 0.01 * (file.parent.name == 'large')", "large"),
        ("pool *= 1 + 0.01 * (prune and file.parent.name == '1')", "1"),
    ],
)
def test_a_fault_in_either_kind_of_kernel_is_named(stand_in, fault, case):
    output = stand_in(fault, status=1)
    assert f"first wrong layer: feat.pool, case {case}" in output and "[WA] 1 of 3" in output


def test_a_program_that_does_not_prune_when_told_to_is_refused(stand_in):
    with pytest.raises(InputError, match="pruning is unused, expected ran"):
        stand_in("manifest['pruning'] = 'unused'", status=2)


def test_the_report_says_whether_pruning_ran(beat, onecu, device):
    plan = onecu("info", "--weights", DEMO_WEIGHTS).stdout
    output = beat("--device", device, "--path", "fused", "--data-num", 2)
    if device == "cpu":
        assert ", pruned (up to" in output
    elif "pruned on large clouds" in plan:
        assert int(re.search(r"bit for bit.*up to (\d+)%", output)[1]) > 0
    else:
        assert "pruning did not run" in output


def test_dump_refuses_to_prune_where_nothing_can(onecu, tmp_path):
    what = ["--target", "model", "--name", "pointnet", "--weights", DEMO_WEIGHTS, "--prune"]
    result = onecu("dump", *what, "--path", "layers", "--input", tmp_path, "--out", tmp_path)
    assert_refused(result, "--prune", "nothing prunes here")


def test_each_step_of_a_wide_model_is_compared(beat, onecu, tmp_path, device):
    wide = Architecture.uniform(Widths((96, 200, 300), (24, 16)))
    write_weights(tmp_path / "w.h5", random_pointnet(wide))
    output = beat("--param-path", tmp_path / "w.h5", "--device", device, "--path", "fused")
    dumped = {file.stem for file in tmp_path.glob("cuout/fused/0/*.npy")}
    assert dumped == set(re.findall(r"^(\S+) .* ok$", output, re.MULTILINE))
    plan = onecu("info", "--weights", tmp_path / "w.h5", "--device", device).stdout
    assert ("feat.relu2" in dumped) == bool(re.search(r"step \d+: half_linear", plan))
