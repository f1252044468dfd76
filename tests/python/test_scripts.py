"""compile.sh and its choice of GPU targets, with stand-ins for nvcc and nvidia-smi."""

import os
import shutil
import subprocess
import sys

import pytest

CUDA_12_1 = "50 52 60 70 75 80 86 89 90"
CUDA_13 = "75 80 86 89 90 100 120"


def run(command, cwd, **variables):
    inherited = {key: value for key, value in os.environ.items() if key != "ONECU_ARCHS"}
    words = ["bash", *map(str, command)]
    return subprocess.run(
        words, cwd=cwd, env=inherited | variables, capture_output=True, text=True, check=False
    )


@pytest.fixture
def gencode(root, tmp_path):
    def choose(supported, cards, **variables):
        tools = {
            "nvcc": f"printf 'compute_%s\\n' {supported}",
            "nvidia-smi": f"printf '%s\\n' {cards}" if cards else "echo no driver; exit 9",
        }
        for name, body in tools.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        path = f"{tmp_path}:{os.environ['PATH']}"
        return run([root / "scripts/gencode_flags.sh", "nvcc"], tmp_path, PATH=path, **variables)

    return choose


@pytest.mark.parametrize(
    ("supported", "cards", "override", "targets"),
    [
        (CUDA_13, "9.0", "", "sm_90a"),
        (CUDA_12_1, "7.0", "", "sm_70"),
        (CUDA_13, "8.6 12.0 8.6", "", "sm_86 sm_120"),
        (CUDA_12_1, "12.0", "", "compute_90"),
        (CUDA_13, "", "", "sm_75 sm_80 sm_90a compute_80"),
        (CUDA_12_1, "", "", "sm_50 sm_60 sm_70 sm_80 sm_90a compute_80"),
        (CUDA_12_1, "9.0", "compute_70", "compute_70"),
        (CUDA_13, "", "sm_80;sm_90", "sm_80 sm_90a"),
    ],
)
def test_targets(gencode, supported, cards, override, targets):
    expected = [f"-gencode=arch=compute_{t.split('_')[1]},code={t}" for t in targets.split()]
    assert gencode(supported, cards, ONECU_ARCHS=override).stdout.split() == expected


@pytest.mark.parametrize(
    ("cards", "override", "message"), [("7.0", "", "too new"), ("", "hopper", "ONECU_ARCHS")]
)
def test_impossible_targets(gencode, cards, override, message):
    result = gencode(CUDA_13, cards, ONECU_ARCHS=override)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.fixture
def project(root, tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    shutil.copy(root / "compile.sh", folder)
    (folder / "merged.cu").write_text("#include <hdf5.h>\nint main() { return H5open() + 7; }\n")
    return folder


def test_builds_for_the_cpu_from_another_folder(project, tmp_path):
    result = run([project / "compile.sh"], tmp_path, NVCC="none")
    assert "CPU only" in result.stderr
    assert subprocess.run([tmp_path / "onecu"], check=False).returncode == 7


def test_builds_any_merged_file_and_needs_hdf5_only_if_that_does(project):
    (project / "mine.cu").write_text("int main() { return 3; }\n")
    for arguments, program in ((["mine.cu"], "mine"), (["mine.cu", "other"], "other")):
        run(["compile.sh", *arguments], project, NVCC="none", HDF5_ROOT="nowhere")
        assert subprocess.run([project / program], check=False).returncode == 3


def test_a_failed_build_leaves_the_old_program(project):
    (project / "merged.cu").write_text("not C++")
    (project / "old").write_text("\x7fELF old")
    for output in ("old", "merged.cu"):
        assert run(["compile.sh", output], project, NVCC="none").returncode != 0
    assert {path.name for path in project.iterdir()} == {"compile.sh", "merged.cu", "old"}
    assert (project / "old").read_text() == "\x7fELF old"


def test_a_file_that_is_no_program_is_not_replaced(project):
    (project / "notes").write_text("mine")
    result = run(["compile.sh", "notes"], project, NVCC="none")
    assert result.returncode == 1 and "notes is not a program" in result.stderr
    assert (project / "notes").read_text() == "mine"


@pytest.mark.parametrize(("required", "summary"), [("", "2 skipped"), ("1", "1 failed, 1 skipped")])
def test_a_skip_for_want_of_a_gpu_fails_where_one_is_required(root, tmp_path, required, summary):
    (tmp_path / "test_skips.py").write_text(
        "import pytest\n"
        "def test_kernel(): pytest.skip('needs a GPU')\n"
        "def test_scan(): pytest.skip('needs the data in ../shared')\n"
    )
    pytest_line = f"PYTEST_ADDOPTS= {sys.executable} -m pytest -q -p require_gpu"
    variables = {"PYTHONPATH": f"{root}/tests/python", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = run(["-c", pytest_line], tmp_path, ONECU_REQUIRE_GPU=required, **variables)
    assert result.stdout.splitlines()[-1].startswith(summary)
