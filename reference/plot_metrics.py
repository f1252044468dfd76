"""Plot the metrics.csv of one or more runs of `onecu train`."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from onecu_files.pictures import draw_curves, read_metrics, save
from reference.command import run


def draw(runs: list[Path]) -> Figure:
    return draw_curves({str(source): read_metrics(source) for source in runs})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reference.plot_metrics", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="a run's folder, or its metrics.csv")
    parser.add_argument(
        "--out", type=Path, default=Path("metrics.png"), help="default: metrics.png"
    )
    args = parser.parse_args()
    save(draw(args.runs), args.out, 130)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    run(main)
