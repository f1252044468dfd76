"""Plot the metrics.csv of one or more runs of `onecu train`."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from onecu_files.atomic import replacing
from reference.command import reading, run

PANELS = {"loss": "Loss", "accuracy": "Accuracy", "lr": "Learning rate"}


def draw(runs: list[Path]) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    panels = {name: figure.add_subplot(1, 3, i + 1) for i, name in enumerate(PANELS)}
    for index, source in enumerate(runs):
        file = source / "metrics.csv" if source.is_dir() else source
        with reading(file, "the metrics of onecu train"):
            table = np.genfromtxt(file, delimiter=",", names=True, ndmin=1, encoding="utf-8-sig")
            for name, panel in panels.items():
                panel.plot(table["epoch"], table[name], c=f"C{index}", label=f"{source}, training")
                if name != "lr" and np.isfinite(test := table[f"test_{name}"]).any():
                    panel.plot(table["epoch"], test, "--", c=f"C{index}", label=f"{source}, test")
    for name, panel in panels.items():
        panel.set(title=PANELS[name], xlabel="Epoch")
        panel.grid(alpha=0.3)
    for label in panels["accuracy"].legend(frameon=False).get_texts():
        label.set_parse_math(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reference.plot_metrics", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="a run's folder, or its metrics.csv")
    parser.add_argument(
        "--out", type=Path, default=Path("metrics.png"), help="default: metrics.png"
    )
    args = parser.parse_args()
    figure = draw(args.runs)
    with replacing(args.out) as scratch:
        figure.savefig(scratch, dpi=130, format=args.out.suffix[1:] or "png")
    print(f"wrote {args.out}")


if __name__ == "__main__":
    run(main)
