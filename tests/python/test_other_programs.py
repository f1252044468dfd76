"""The grader's training program and the worked example, as built beside onecu."""

import re
import subprocess

import pytest
from workspace import assert_refused, random_clouds

from reference.clouds import Cloud, write_clouds


@pytest.fixture
def beside(onecu_bin, tmp_path):
    def run(name, *arguments):
        program = onecu_bin.with_name(f"onecu-{name}")
        if not program.exists():
            pytest.skip(f"there is no {program.name} beside {onecu_bin}; CMake builds it")
        words = [program, *arguments]
        return subprocess.run(words, capture_output=True, text=True, check=False, cwd=tmp_path)

    return run


def test_the_training_program_feeds_the_inference_program(beside, tmp_path):
    assert_refused(beside("train", "params"), "./data/train_point_clouds.h5")
    shapes = [(1, 0.2, 0.2), (0.2, 0.2, 1)]
    points = random_clouds([20, 24, 16, 20, 12, 28, 20, 20])
    clouds = [Cloud(str(i), cloud * shapes[i % 2], i % 2) for i, cloud in enumerate(points)]
    for split in ("train", "test"):
        write_clouds(tmp_path / f"data/{split}_point_clouds.h5", clouds)
    result = beside("train", "params")
    assert re.fullmatch(r"\d+\.\d{4}\n", result.stdout), result.stderr
    assert {file.suffix for file in (tmp_path / "params").iterdir()} == {".txt"}
    assert beside("test", "params").stdout.endswith(":1.0000\n")


def test_the_worked_example_learns(beside):
    result = beside("example")
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"accuracy: (\S+)", result.stdout)[1]) >= 0.95


@pytest.mark.parametrize("tutorial", ["extending", "train_a_network"])
def test_the_worked_example_is_quoted_as_it_is(root, tutorial):
    page = (root / f"docs/{tutorial}.md").read_text()
    sources = "".join(
        (root / name).read_text() for name in set(re.findall(r"(?:src|examples)/[\w/]+\.\w+", page))
    )
    quotes = re.findall(r"```cpp\n(.*?)```", page, re.DOTALL)
    assert quotes
    for quote in quotes:
        assert " ".join(quote.split()) in " ".join(sources.split())
