"""One cloud from a scanner's or a modeller's file."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from onecu._errors import note, reading
from onecu._formats import READERS
from onecu._formats.fields import Cloud, choose
from onecu._formats.scan import MESH_POINTS, ReadOptions
from onecu._native import Error


def read_scan(path: Path, options: ReadOptions) -> Cloud:
    suffix = path.suffix.lower()
    with reading(path, suffix[1:].upper()):
        if suffix not in READERS:
            raise Error(f"{path}: expected a cloud in one of {' '.join(READERS)}")
        return choose(READERS[suffix](path, options), options, path)


def read_cloud(
    path: str | PathLike[str],
    *,
    channels: int | None = None,
    fields: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    decimal: str | None = None,
    mesh_points: int = MESH_POINTS,
    seed: int = 0,
) -> np.ndarray:
    """[points, channels] from a scan, a mesh, an array or a table. See docs/scans.md.

    `fields` chooses the channels by name, such as ["x", "y", "z", "intensity"]. Without it, 3
    `channels` (the default) are xyz, 4 add the intensity and 6 the normals. `columns` names the
    columns of a table or an array in order, and `decimal` gives a table's decimal mark, "." or ",".

    A file with faces gives `mesh_points` points of its surface, drawn from `seed`; any other gives
    all its points. The result is float32 only where that loses nothing. Whatever had to be guessed
    is said in a warning of the category `Note`.
    """
    options = ReadOptions.of(channels, fields, columns, decimal, mesh_points, seed)
    cloud = read_scan(Path(path), options)
    for text in dict.fromkeys(cloud.notes):
        note(f"{path}: {text}")
    return cloud.points
