"""The ladders: as one program, and each rung alone."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import runner_beside
from workspace import assert_refused

LESSONS = Path(__file__).resolve().parents[2] / "src/programs/lessons"
RUNGS = sorted(LESSONS.glob("*/[0-9]*.cu"))
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def name_of(rung):
    return rung.stem.partition("_")[2]


@pytest.fixture(scope="module")
def lessons(onecu_bin):
    run = runner_beside(onecu_bin, "onecu-lessons")
    if "no CUDA support" in run("--help").stderr:
        pytest.skip("needs a build with CUDA")
    return run


@pytest.fixture(scope="module")
def has_gpu(onecu_info):
    return onecu_info["device"] == "cuda"


def test_every_rung_is_on_its_ladder_and_in_the_docs(lessons, root):
    listed, page = lessons("--rung", "none").stderr, (root / "docs/lessons.md").read_text()
    assert RUNGS
    for rung in RUNGS:
        assert f"{rung.parent.name} {name_of(rung)}" in listed
        assert f"{rung.parent.name}/{rung.name}" in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sort", "no such ladder or rung"),
        ("matmul --size 4x4", "matmul takes 3"),
        ("reduce --size 0", "from 1 to 2000000000"),
        ("transpose --size 8x", "transpose takes 2"),
        ("--size", "needs a value"),
        ("--fast", "see --help"),
    ],
)
def test_bad_requests_are_refused(lessons, words, message):
    assert_refused(lessons(*words.split()), message)


def test_says_that_it_needs_a_gpu(lessons):
    assert_refused(lessons(env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}), "need a GPU")


@pytest.mark.parametrize(
    "words", ["--size 333", "matmul --once --size 2300x4100x130", "reduce --once --size 70000001"]
)
def test_every_rung_is_right(lessons, has_gpu, words):
    if not has_gpu:
        pytest.skip("needs a GPU")
    result = lessons(*words.split())
    assert result.returncode == 0, result.stdout
    assert len(re.findall(r"\[AC\]", result.stdout)) >= 6


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
def test_rungs_build_alone(has_gpu, tmp_path):
    """All of them where they can also run; elsewhere each ladder's last, to save minutes."""

    def build_and_run(rung):
        program = tmp_path / f"{rung.parent.name}-{rung.stem}"
        subprocess.run([NVCC, rung, "-o", program], check=True)
        words = [program, "--size", "70"]
        return subprocess.run(words, capture_output=True, text=True, check=False)

    rungs = RUNGS if has_gpu else list({rung.parent: rung for rung in RUNGS}.values())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for rung, result in zip(rungs, pool.map(build_and_run, rungs), strict=True):
            if has_gpu:
                assert re.search(rf"{name_of(rung)} +(\[AC\]|skipped: needs)", result.stdout)
            else:
                assert_refused(result, "need a GPU")
