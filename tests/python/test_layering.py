"""Includes point one way, and everything under src/ can be merged."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "src"
LESSONS = SOURCES / "programs/lessons"  # Each rung builds alone, so they include only each other.
FILES = sorted(path for path in SOURCES.rglob("*.*") if LESSONS not in path.parents)
LIBRARY = {"core", "ops", "graph", "layers", "models", "runtime", "training"}
MAY_INCLUDE = {
    "core": {"core"},
    "io": {"core", "io"},
    "backends": {"core", "backends"},
    "ops": {"core", "backends", "ops"},
    "graph": {"core", "ops", "graph", "layers"},
    "layers": {"core", "ops", "graph", "layers"},
    "models": {"core", "ops", "graph", "layers", "models"},
    "runtime": LIBRARY - {"training"},
    "training": LIBRARY,
    "convert": {"core", "ops", "graph", "layers", "io", "convert"},
    "cli": LIBRARY | {"io", "cli"},
    "parallel": {"core", "cli", "parallel"},
    "api": LIBRARY | {"io", "convert", "onecu", "api"},
    "programs": LIBRARY | {"io", "convert", "cli", "programs"},
    "bindings": LIBRARY | {"io", "api", "onecu"},
}


def includes_of(path):
    found = re.findall(r'^\s*#\s*include\s*"(.+?)"', path.read_text(), re.MULTILINE)
    return [Path(header) for header in found]


def test_includes_point_one_way():
    edges = [
        (path.relative_to(SOURCES), header) for path in FILES for header in includes_of(path)
    ] + [
        (path.relative_to(ROOT / "python"), header)
        for path in (ROOT / "python/bindings").iterdir()
        for header in includes_of(path)
        if not (path.parent / header).exists()
    ]
    assert {source.parts[0] for source, _ in edges} <= set(MAY_INCLUDE)
    assert len(edges) > len(FILES)
    wrong = [f"{a} includes {b}" for a, b in edges if b.parts[0] not in MAY_INCLUDE[a.parts[0]]]
    assert wrong == []


def test_merge_can_reach_every_source_through_its_header():
    linked_by_cmake = [SOURCES / name for name in ("api", "parallel", "programs")]
    sources = [path for path in FILES if path.suffix in (".cpp", ".cu")]
    orphans = [
        path
        for path in sources
        if path.parent not in linked_by_cmake
        and not any(path.with_suffix(suffix).exists() for suffix in (".h", ".cuh"))
    ]
    assert sources
    assert orphans == []


def test_no_include_could_mean_a_file_beside_its_own():
    """A compiler looks there first, so a `graph/ops/relu.h` would hide `ops/relu.h`."""
    hidden = [
        f"{path}: {header}"
        for path in FILES
        for header in includes_of(path)
        # The headers in programs/cli only forward to those in cli.
        if (path.parent / header).exists() and includes_of(path.parent / header) != [header]
    ]
    assert hidden == []
