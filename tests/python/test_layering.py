"""Includes point one way, and everything under src/ can be merged."""

import re
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"
LESSONS = SOURCES / "programs/lessons"  # Each rung builds alone, so they include only each other.
FILES = sorted(path for path in SOURCES.rglob("*.*") if LESSONS not in path.parents)
MAY_INCLUDE = {
    "core": {"core"},
    "io": {"core", "io"},
    "backends": {"core", "backends"},
    "ops": {"core", "backends", "ops"},
    "layers": {"core", "ops", "layers"},
    "models": {"core", "ops", "layers", "models"},
    "training": {"core", "ops", "layers", "models", "training"},
    "programs": {"core", "io", "ops", "layers", "models", "training", "programs"},
}


def test_includes_point_one_way():
    edges = [
        (path.relative_to(SOURCES), Path(header))
        for path in FILES
        for header in re.findall(r'^\s*#\s*include\s*"(.+?)"', path.read_text(), re.MULTILINE)
    ]
    assert edges
    wrong = [f"{a} includes {b}" for a, b in edges if b.parts[0] not in MAY_INCLUDE[a.parts[0]]]
    assert wrong == []


def test_merge_can_reach_every_source_through_its_header():
    sources = [path for path in FILES if path.suffix in (".cpp", ".cu")]
    orphans = [
        path
        for path in sources
        if path.parent != SOURCES / "programs"
        and not any(path.with_suffix(suffix).exists() for suffix in (".h", ".cuh"))
    ]
    assert sources
    assert orphans == []
