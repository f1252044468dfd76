"""A made-up airborne survey of a village, for trying the commands without any data."""

from pathlib import Path

import numpy as np

GROUND, TREE, BUILDING, POLE = 2, 5, 6, 64
DENSITY = 6  # Points for each square metre of ground.
MAX_SIZE = 2000
SOFTWARE = "onecu scene"
PLOT = 16  # Each square of this side holds a house or some trees, and a pole at its corner.
ORIGIN = (652_000, 6_861_000, 120)
INTENSITIES = {GROUND: 900, TREE: 700, BUILDING: 1000, POLE: 800}  # Their noise is far larger.


def _house(rng: np.random.Generator, ground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its points, and which points of the plot's `ground` its roof hides."""
    half, angle = rng.uniform([3.5, 2.5], [5.5, 4]), rng.uniform(0, np.pi)
    eaves, slope = rng.uniform(3, 8), rng.choice([0, 0.5, 0.8])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    local = ground @ turn.T
    hidden = np.all(np.abs(local) < half, axis=1)
    walls = rng.uniform(-1, 1, (int(10 * eaves * half.sum() / 3), 2))
    walls *= half / np.abs(walls).max(axis=1, keepdims=True)
    outline = np.vstack([local[hidden], walls])
    heights = eaves + slope * (half[1] - np.abs(outline[:, 1]))
    heights[hidden.sum() :] *= rng.uniform(0.05, 1, len(walls))
    return np.column_stack([outline @ turn, heights]), hidden


def _tree(rng: np.random.Generator) -> np.ndarray:
    radius = rng.uniform(1.5, 3)
    crown = rng.normal(size=(int(45 * radius**2), 3))
    crown *= rng.uniform(0.6, 1, (len(crown), 1)) / np.linalg.norm(crown, axis=1, keepdims=True)
    centre = [*rng.uniform(-4.5, 4.5, 2), 1.4 * radius + rng.uniform(1.5, 4)]
    return np.asarray(crown * radius * [1, 1, 1.4] + centre)


def _pole(rng: np.random.Generator) -> np.ndarray:
    heights = rng.uniform(0.3, rng.uniform(6, 9), 21)
    return np.column_stack([rng.normal(-7, 0.05, (len(heights), 2)), heights])


def make_scene(size: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions [points, 3] in metres from a corner, and their codes."""
    rng, plots = np.random.default_rng(seed), max(round(size / PLOT), 1)
    parts, codes = [], []
    for place in np.ndindex(plots, plots):
        ground = rng.uniform(-PLOT / 2, PLOT / 2, (DENSITY * PLOT**2, 2))
        things = [(POLE, _pole(rng))] if rng.random() < 0.8 else []
        if rng.random() < 0.5:
            house, hidden = _house(rng, ground)
            things, ground = [*things, (BUILDING, house)], ground[~hidden]
        else:
            things += [(TREE, _tree(rng)) for _ in range(rng.integers(1, 4))]
        for code, points in [(GROUND, np.pad(ground, ((0, 0), (0, 1)))), *things]:
            parts.append(points + np.append((np.array(place) + 0.5) * PLOT, 0))
            codes.append(np.full(len(points), code, np.uint8))
    position, phase = np.concatenate(parts), rng.uniform(0, 2 * np.pi, 2)
    position[:, 2] += 1.5 * np.sin(position[:, :2] / [23, 31] + phase).sum(axis=1)
    position += rng.normal(0, 0.02, position.shape)
    order = np.argsort(position[:, 1] // 0.4 * 1e6 + position[:, 0])  # As a scanner sweeps.
    return position[order], np.concatenate(codes)[order]


def is_scene(path: Path) -> bool:
    with path.open("rb") as file:
        return SOFTWARE.encode() in file.read(90)  # The header names the software up to here.


def write_scene(path: Path, size: float, seed: int) -> int:
    """Writes LAS or LAZ, and returns the number of points."""
    import laspy

    position, codes = make_scene(size, seed)
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.01), np.array(ORIGIN, np.float64)
    header.global_encoding.wkt, header.generating_software = True, SOFTWARE
    las = laspy.LasData(header)
    las.x, las.y, las.z = (position + ORIGIN).T
    las.classification = codes
    las.return_number = las.number_of_returns = np.ones(len(codes), np.uint8)
    typical = np.select([codes == code for code in INTENSITIES], list(INTENSITIES.values()))
    las.intensity = np.random.default_rng(seed).normal(typical, 250).clip(0).astype(np.uint16)
    las.write(path)
    return len(codes)
