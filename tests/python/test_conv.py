"""The convolution assignment's lines and exit codes."""

import os
import re
import resource

import pytest
from conftest import runner_beside
from workspace import assert_refused

TIMES = r"Sequential time = \d+\.\d{6}, Parallel time = \d+\.\d{6}, Speedup = \d+\.\d{6}"


@pytest.fixture(scope="module")
def conv(onecu_bin):
    return runner_beside(onecu_bin, "onecu-conv")


def test_prints_the_assignments_lines(conv):
    result = conv(2, 3, 4, 12, 17, 3, 2, 2, 5)
    assert result.returncode == 0, result.stderr
    first, second = result.stdout.splitlines()
    assert first == "N = 2, C = 3, K = 4, H = 12, W = 17, R = 3, S = 2, u = 2, v = 5, P = 5, Q = 4 "
    assert re.fullmatch(TIMES, second)


@pytest.mark.parametrize(
    "sizes",
    [
        "1 1 1 1 1 1 1 1 1",
        "2 3 64 112 112 3 3 2 2",
        "9 832 128 7 7 1 1 1 1",
        "2 512 16 7 7 7 7 1 1",  # One float32 sum of so many terms misses 1e-5.
        "3 2 5 9 4 9 1 2000000000 3",
    ],
)
def test_matches_the_exact_answer(conv, sizes):
    result = conv(*sizes.split())
    assert result.returncode == 0, result.stdout + result.stderr


def test_says_so_when_there_is_no_gpu(conv):
    result = conv(*[2] * 9, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0
    assert "running on the CPU" in result.stderr


@pytest.mark.parametrize("sizes", ["1 1 1 40000 40000 1 1 1 1", "1 1 40000 200 200 1 1 1 1"])
def test_running_out_of_memory_gives_the_assignments_status(conv, sizes):
    result = conv(
        *sizes.split(),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
    )
    assert result.returncode == 255
    assert "ERROR!!!:out of host memory" in result.stderr


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("", "needs nine sizes"),
        ("1 1 1 1 1 1 1 1 1 1", "needs nine sizes"),
        ("1 1 1 4 4 1 1 0 1", "u must be a whole number from 1"),
        ("1 -3 1 4 4 1 1 1 1", "C must be"),
        ("1 1 1 4 4.5 1 1 1 1", "W must be"),
        ("99999999999999999999 1 1 4 4 1 1 1 1", "N must be"),
        ("1 1 1 4 4 5 1 1 1", "5 x 1 does not fit in an image of 4 x 4"),
        ("2000000000 2000000000 1 2000000000 4 1 1 1 1", "more than 2000000000 elements"),
        ("100 1000 1000 100 100 9 9 1 1", "multiplications"),
    ],
)
def test_nonsense_sizes_are_refused(conv, sizes, message):
    assert_refused(conv(*sizes.split()), message)
