"""Tells an earlier result, which may be replaced, from another scan, which must not be.

A labelled tile carries no mark of its own, since only its classes differ from the input's. So any
file that holds a label for each of the tile's points counts as an earlier result.
"""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from onecu._native import Error
from onecu._segmentation.las_header import LasHeader
from onecu._segmentation.ply_tile import open_ply
from onecu._segmentation.points import Points, label_column
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.voting import RESULT


def _labels_in_array(file: IO[bytes]) -> int:
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return shape[0] if len(shape) == 1 and dtype in (RESULT, RESULT["label"]) else 0


def _labels_in(path: Path, points: Points) -> int:
    suffix = path.suffix.lower()
    if suffix == ".ply":
        with Scratch(None) as scratch:
            tile = open_ply(path, scratch)
        own = None if points.label is None else points.tile.titles[points.label]
        return tile.count if own in tile.titles or label_column(tile, None) is not None else 0
    if suffix == ".npz":
        with zipfile.ZipFile(path) as archive, archive.open("label.npy") as member:
            return _labels_in_array(member)
    with path.open("rb") as file:
        return _labels_in_array(file) if suffix == ".npy" else LasHeader.read(file).count


def require_no_other_scan(out: Path, points: Points) -> None:
    if not out.is_file() or not out.stat().st_size:
        return
    try:
        labels = _labels_in(out, points)
    except Exception:  # Each format's library has exception types of its own.
        labels = 0
    if labels != points.tile.count:
        raise Error(
            f"{out}: would overwrite a file that does not hold labels for the "
            f"{points.tile.count:,} points of {points.tile.name}; remove it first"
        )
