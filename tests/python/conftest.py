"""Fixtures shared by the Python tests: the program, its back ends and the optional data."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from require_gpu import pytest_runtest_makereport  # noqa: F401 (pytest finds hooks by name)

from harness.check import check
from harness.program import find_program
from harness.settings import read_settings

ROOT = Path(__file__).resolve().parents[2]

# Triton reads this once, on import, and PyTorch's optimizers import it.
os.environ["TRITON_INTERPRET"] = "0" if torch.cuda.is_available() else "1"

# Under pytest-xdist each core has a worker, whose PyTorch must not take the other cores too.
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Backend:
    """One way to run the model."""

    device: str
    path: str
    precision: str = "fp32"
    kernel: str = "auto"

    def __str__(self):
        return "-".join(value for value in vars(self).values() if value != "auto")

    @property
    def flags(self):
        return [word for name, value in vars(self).items() for word in (f"--{name}", value)]

    @property
    def tolerance(self):
        """The bound on the relative L2 error of log-probabilities."""
        return {"fp32": 1e-5, "fp16": 1e-3}[self.precision]


BACKENDS = [
    Backend("cpu", "layers"),
    Backend("cpu", "fused"),
    Backend("cuda", "layers"),
    Backend("cuda", "fused", "fp32", "fma"),
    Backend("cuda", "fused", "fp32"),
    Backend("cuda", "fused", "fp16", "mma"),
    Backend("cuda", "fused", "fp16", "wmma"),
    Backend("cuda", "fused", "fp16", "wgmma"),
]


def run_captured(command, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the data in ../shared")
    return folder


@pytest.fixture(scope="session")
def onecu_bin():
    """The program's path: ONECU_BIN, or ./onecu, built if it is out of date."""
    return find_program()


@pytest.fixture(scope="session")
def onecu(onecu_bin):
    """onecu("infer", "--weights", path, cwd=...) runs the program and captures its text."""
    return lambda *arguments, **options: run_captured([onecu_bin, *arguments], **options)


@pytest.fixture(scope="session")
def python():
    """python("-m", "reference.weights", ...) runs this interpreter with the checkout importable."""
    path = {"PYTHONPATH": str(ROOT)}
    return lambda *arguments: run_captured([sys.executable, *arguments], env=os.environ | path)


@pytest.fixture
def beat(onecu_bin, tmp_path, capsys):
    """beat("--name", ..., status=0) runs beat.py's check on the program, and returns its text."""

    def run(*flags, status=0):
        argv = [str(word) for word in ("--data-dir", tmp_path, *flags)]
        result, output = check(read_settings(argv=argv)), capsys.readouterr().out
        assert result == status, output
        return output

    return run


@pytest.fixture(scope="session")
def onecu_info(onecu):
    result = onecu("info")
    assert result.returncode == 0, result.stderr
    return dict(line.split(": ", 1) for line in result.stdout.splitlines() if ": " in line)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, onecu_info):
    if request.param == "cuda" and onecu_info["device"] != "cuda":
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session", params=BACKENDS, ids=str)
def backend(request, onecu_info):
    """Each row of BACKENDS in turn. Rows that this machine cannot run show as skipped."""
    row = request.param
    if row.device == "cuda" and onecu_info["device"] != "cuda":
        pytest.skip("needs a GPU")
    if row.kernel not in ("auto", *onecu_info["kernels"].split()):
        pytest.skip(f"this build and card have no {row.kernel} kernel")
    return row


@pytest.fixture(scope="session")
def command():
    """command("predict", ...) runs the Python package's `onecu` command."""
    return lambda *arguments: run_captured([sys.executable, "-m", "onecu", *arguments])


def runner_beside(onecu_bin, name):
    program = onecu_bin.with_name(name)
    if not program.exists():
        pytest.skip(f"needs {name}, which CMake builds")
    return lambda *arguments, **options: run_captured([program, *arguments], **options)


@pytest.fixture(scope="session")
def speech(onecu_bin):
    """speech("mix", ...) runs the onecu-speech that lies beside the program."""
    return runner_beside(onecu_bin, "onecu-speech")


@pytest.fixture(scope="session")
def mlp(onecu_bin):
    return runner_beside(onecu_bin, "onecu-mlp")


@pytest.fixture
def released(tmp_path):
    """A folder with the files of tests/released: one of every kind that the programs read."""
    shutil.unpack_archive(ROOT / "tests/released/files.tar.xz", tmp_path)
    return tmp_path


@pytest.fixture
def attempt(onecu_bin, released):
    """attempt("onecu-mlp predict ...") runs a line in that folder, and captures its text."""

    def run(line, **options):
        name, *words = line.split()
        if name == "onecu":
            return run_captured([onecu_bin, *words], cwd=released, **options)
        return runner_beside(onecu_bin, name)(*words, cwd=released, **options)

    return run
