"""Draws a labelled tile from above and to the side, with a legend."""

from pathlib import Path

import numpy as np

from onecu._outputs import printable
from onecu._segmentation.labelled import Labelled

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
MAX_POINTS = 1_000_000
WIDTH, MAX_HEIGHT, DPI = 1400, 1000, 100
AZIMUTH, ELEVATION = np.radians(25), np.radians(32)
USUAL_COLOURS = {"ground": "#c9b28a", "building": "#d1495b", "water": "#3d8bd4"}
USUAL_COLOURS |= {"high vegetation": "#3f9b4f", "tree": "#3f9b4f", "unclassified": "#8fa88a"}
USUAL_COLOURS |= {"medium vegetation": "#74bd5c", "low vegetation": "#b3d97e"}
OTHER_COLOURS = (
    *("#1f5fd0", "#ff9f1c", "#8e5bb5", "#17becf", "#e377c2", "#8c564b", "#bcbd22", "#2a9d8f"),
    *("#7f7f7f", "#aec7e8", "#ffdd57", "#98df8a", "#ff9896", "#c5b0d5", "#393b79", "#ad494a"),
    *("#006d5b", "#d4006a", "#5a3e00", "#222222"),
)


def _sample(labelled: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """Positions and outputs of some of the points, without strays far from the rest."""
    points, rng = labelled.points, np.random.default_rng(0)
    positions, codes = [], []
    for piece in points.tile.pieces():
        columns, piece_codes = points.tile.read(piece), labelled.results.read(*piece)["label"]
        kept = (rng.random(len(piece_codes)) * points.tile.count < MAX_POINTS) & (piece_codes >= 0)
        positions.append(np.stack([columns(axis)[kept] for axis in points.axes], axis=1))
        codes.append(piece_codes[kept])
    position = (np.concatenate(positions) - points.survey.low) * points.scale
    low, high = np.quantile(position, [0.01, 0.99], axis=0)
    near = np.all(np.abs(position - (low + high) / 2) <= (high - low).max(), axis=1)
    return position[near], labelled.layout.labels_of(np.concatenate(codes)[near])


def _render(position: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Each point is a square. A pixel is darker where it lies behind its neighbours."""
    x, y, z = position.T
    right, away = (
        x * np.cos(AZIMUTH) - y * np.sin(AZIMUTH),
        x * np.sin(AZIMUTH) + y * np.cos(AZIMUTH),
    )
    down = -away * np.sin(ELEVATION) - z * np.cos(ELEVATION)
    depth = away * np.cos(ELEVATION) - z * np.sin(ELEVATION)
    pixel = max(np.ptp(right) / WIDTH, np.ptp(down) / MAX_HEIGHT) or 1.0
    columns, rows = (((axis - axis.min()) / pixel).astype(int) for axis in (right, down))
    size = int(np.clip(1.3 * np.sqrt((rows.max() + 1) * (columns.max() + 1) / len(x)), 2, 8))

    order = np.argsort(depth)
    nearest = np.full((rows.max() + size, columns.max() + size), len(x))
    for i, j in np.ndindex(size, size):
        np.minimum.at(nearest, (rows[order] + i, columns[order] + j), np.arange(len(x)))
    depths = np.append(depth[order], depth.max())[nearest] / pixel
    steps = [(0, 2), (0, -2), (2, 0), (-2, 0)]
    behind = np.mean([(depths - np.roll(depths, s, (0, 1))).clip(0, 60) for s in steps], axis=0)
    image = np.vstack([colours[order], [1, 1, 1]])[nearest]
    return np.asarray(image * np.where(nearest < len(x), np.exp(-behind / 50), 1)[..., None])


def _title(code: int, name: str) -> str:
    """A dollar sign would start a formula."""
    text = name if name.endswith(f" {code}") else f"{name} ({code})"
    return printable(text).replace("$", r"\$")


def draw(labelled: Labelled, path: Path) -> None:
    from matplotlib.colors import to_rgb
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    names = labelled.layout.class_names
    others = iter(OTHER_COLOURS * len(names))
    palette = [to_rgb(USUAL_COLOURS.get(name) or next(others)) for name in names]
    position, labels = _sample(labelled)
    image = _render(position, np.array(palette)[labels])

    figure = Figure((image.shape[1] / DPI, image.shape[0] / DPI), DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(image, interpolation="nearest")
    axes.set_axis_off()
    shown = np.unique(labels)
    axes.legend(
        [Patch(color=palette[i]) for i in shown],
        [_title(labelled.layout.codes[i], names[i]) for i in shown],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=min(len(shown), 6),
        frameon=False,
        fontsize=14,
    )
    figure.savefig(path, bbox_inches="tight")
