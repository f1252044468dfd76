"""Draw the chart of docs/performance.md from the figures on that page."""

import argparse
import re
from pathlib import Path

from matplotlib.figure import Figure

from harness.program import ROOT
from onecu_files.atomic import replacing
from reference.command import InputError, run

PAGE = ROOT / "docs" / "performance.md"


def resident_times(page: str) -> dict[str, float]:
    if not (table := re.search(r"^\| Contender .*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)):
        raise InputError(f"{PAGE}: has no table of bench.inference")
    titles = [cell.strip() for cell in table[0].partition("\n")[0].split("|")]
    rows = [line.split("|") for line in table[1].splitlines()]
    return {row[1].strip(): float(row[titles.index("Resident ms")]) for row in rows}


def draw(page: str) -> Figure:
    times = dict(sorted(resident_times(page).items(), key=lambda row: -row[1]))
    if not (floor := re.search(r"dense\s+floor\s+is\s+([\d.]+)\s+ms", page)):
        raise InputError(f"{PAGE}: does not give the dense floor")
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.add_subplot()
    colours = [
        "C7"
        if name.startswith(("PyTorch", "Triton"))
        else "#9ecae1"
        if "dense" in name or "fma" in name
        else "C0"
        for name in times
    ]
    axes.bar_label(axes.barh(list(times), list(times.values()), color=colours), padding=3)
    axes.axvline(float(floor[1]), c="C3", ls="--", lw=1, label="The dense floor")
    axes.set(xscale="log", xlim=(5, 2 * max(times.values())))
    axes.set_xlabel("Milliseconds for the 3D MNIST test set, with the points on the GPU")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("--out", type=Path, default=PAGE.parent / "img" / "inference.png")
    args = parser.parse_args()
    figure = draw(PAGE.read_text(encoding="utf-8"))
    with replacing(args.out) as scratch:
        figure.savefig(scratch, dpi=110, format=args.out.suffix[1:] or "png")
    print(f"wrote {args.out}")


if __name__ == "__main__":
    run(main)
