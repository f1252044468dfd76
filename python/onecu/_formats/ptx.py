"""Leica's PTX: one or more scans, each a grid of points below its size and its pose."""

from pathlib import Path

import numpy as np

from onecu._formats.scan import COLOURS, XYZ, ReadOptions, Scan, require_count
from onecu._formats.text import Lines, read_text

HEADER_LINES = 10  # Columns, rows, the scanner's place and three axes, and a 4 x 4 matrix.
FIELDS = (*XYZ, "intensity", *COLOURS)


def read_ptx(path: Path, options: ReadOptions) -> Scan:
    lines, scans = Lines.of(read_text(path)), []
    while len(lines):
        if len(lines) < HEADER_LINES or not all(t.strip().isdecimal() for t in lines.texts[:2]):
            raise ValueError(f"line {lines.numbers[0]} does not start the header of a scan")
        count = int(lines.texts[0]) * int(lines.texts[1])
        pose, rows = lines[6:HEADER_LINES].values(4), lines[HEADER_LINES : HEADER_LINES + count]
        require_count(len(rows), count, "points")
        points = rows.values(max(3, min(rows.widths() | {len(FIELDS)})))
        points = points[points[:, :3].any(axis=1)]  # The origin marks no return.
        points[:, :3] = points[:, :3] @ pose[:3, :3] + pose[3, :3]
        scans.append(points)
        lines = lines[HEADER_LINES + count :]
    if not scans:
        raise ValueError("it has no points")
    width = min(scan.shape[1] for scan in scans)
    joined = np.concatenate([scan[:, :width] for scan in scans])
    return Scan.of_fields(dict(zip(FIELDS, joined.T, strict=False)))
