"""The pictures that the package and the PyTorch reference both draw. It needs Matplotlib."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from onecu_files.atomic import replacing
from onecu_files.errors import reading

SHOWN_CLASSES = 10
SHOWN_POINTS = 200_000
MOST_COUNTS = 20  # A confusion matrix of more classes has no room for its numbers.
GREY, ORANGE, BLUE = "#b4b9c0", "#d9480f", "#1c6eb4"
PANELS = {"loss": "Loss", "accuracy": "Accuracy", "lr": "Learning rate"}
HELD_OUT = {"test": "--", "validation": ":"}
Metrics = Mapping[str, np.ndarray]  # The columns of a metrics.csv.


def draw_cloud(
    title: str,
    points: np.ndarray,
    critical: np.ndarray | None = None,
    logp: np.ndarray | None = None,
    class_names: Sequence[str] | None = None,
) -> Figure:
    """`critical` holds indices of points. `logp` adds the likeliest classes beside the cloud."""
    figure = Figure(figsize=(5.4 if logp is None else 9, 4.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    grid = (
        figure.add_gridspec(1, 1)
        if logp is None
        else figure.add_gridspec(1, 2, width_ratios=(3, 2))
    )

    xyz = np.pad(points[:, :3], ((0, 0), (0, max(3 - points.shape[1], 0))))
    shown = xyz[:: -(len(xyz) // -SHOWN_POINTS)]
    view = figure.add_subplot(grid[0], projection="3d", computed_zorder=False)
    colour = BLUE if critical is None else GREY
    view.scatter(*shown.T, s=1, color=colour, linewidths=0, label=f"{len(xyz):,} points")
    if critical is not None:
        view.scatter(*xyz[critical].T, s=9, color=ORANGE, label=f"{len(critical):,} critical")
    view.view_init(elev=12, azim=18)
    view.set_aspect("equal")
    view.set_axis_off()
    view.legend(loc="lower center", ncols=2, frameon=False, markerscale=2)
    if logp is None:
        return figure

    classes = np.argsort(-logp, kind="stable")[:SHOWN_CLASSES]
    names = [class_names[c] if class_names else str(c) for c in classes]
    bars = figure.add_subplot(grid[1], xlim=(0, 1.2), xlabel="probability", ylabel="class")
    drawn = bars.barh(range(len(classes)), np.exp(logp[classes]), color=BLUE)
    bars.set_yticks(range(len(classes)), names, parse_math=False)
    bars.bar_label(drawn, fmt="%.3f", padding=3)
    bars.set_xticks([0, 0.5, 1])
    bars.invert_yaxis()
    bars.spines[["top", "right"]].set_visible(False)
    return figure


def read_metrics(source: Path) -> Metrics:
    """`source` is a run's folder, or its metrics.csv."""
    file = source / "metrics.csv" if source.is_dir() else source
    with reading(file, "the metrics of onecu train"):
        table = np.genfromtxt(file, delimiter=",", names=True, ndmin=1, encoding="utf-8-sig")
        return {name: table[name] for name in ("epoch", *PANELS, *(table.dtype.names or ()))}


def draw_curves(runs: Mapping[str, Metrics]) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    panels = {name: figure.add_subplot(1, 3, i + 1) for i, name in enumerate(PANELS)}
    for index, (run, table) in enumerate(runs.items()):
        colour, prefix = f"C{index}", f"{run}, " * bool(run)
        for name, panel in panels.items():
            panel.plot(table["epoch"], table[name], c=colour, label=f"{prefix}training")
            for part, style in HELD_OUT.items():
                if np.isfinite(scores := table.get(f"{part}_{name}", np.nan)).any():
                    panel.plot(table["epoch"], scores, style, c=colour, label=prefix + part)
    for name, panel in panels.items():
        panel.set(title=PANELS[name], xlabel="Epoch")
        panel.grid(alpha=0.3)
    for label in panels["loss"].legend(frameon=False).get_texts():
        label.set_parse_math(False)
    return figure


def draw_confusion(counts: np.ndarray, names: Sequence[str]) -> Figure:
    """`counts` is [label, prediction]. A cell's shade is its share of its row."""
    side = float(np.clip(2 + 0.4 * len(names), 4, 14))
    figure = Figure(figsize=(side + 0.5, side), layout="constrained")
    title = f"Accuracy {np.trace(counts) / counts.sum():.1%} of {counts.sum():,}"
    panel = figure.add_subplot(title=title, xlabel="predicted", ylabel="label")
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    turn = 90 if max(map(len, names)) > 3 else 0
    panel.set_xticks(range(len(names)), names, rotation=turn, parse_math=False)
    panel.set_yticks(range(len(names)), names, parse_math=False)
    for row, column in np.argwhere(counts) if len(names) <= MOST_COUNTS else ():
        ink = "white" if shares[row, column] > 0.5 else "black"
        panel.text(column, row, str(counts[row, column]), ha="center", va="center", color=ink)
    return figure


def save(figure: Figure, path: Path, dpi: int) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=dpi, format=path.suffix[1:].lower() or "png")
