"""Writes labels alone as .npy, or with every other field as .npz."""

import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from onecu._segmentation.labelled import Labelled
from onecu._segmentation.tile import Piece


def _write_array(file: IO[bytes], labelled: Labelled, read: Callable[[Piece], np.ndarray]) -> None:
    header = np.lib.format.header_data_from_array_1_0(read(Piece(0, 1)))
    np.lib.format.write_array_header_1_0(file, header | {"shape": (labelled.points.tile.count,)})
    for piece in labelled.encoded(read):
        file.write(piece)


def write_npy(labelled: Labelled, path: Path) -> None:
    def read(piece: Piece) -> np.ndarray:
        results = labelled.results.read(*piece)
        return results if labelled.with_confidence else results["label"]

    with path.open("wb") as file:
        _write_array(file, labelled, read)


def write_npz(labelled: Labelled, path: Path) -> None:
    tile, kept = labelled.points.tile, labelled.kept_columns()

    def read(name: str, piece: Piece) -> np.ndarray:
        if name in kept:
            return tile.values(tile.read(piece), kept[name])
        return labelled.results.read(*piece)[name]

    with zipfile.ZipFile(path, "w") as archive:
        for name in labelled.fields(Piece(0, 1)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                _write_array(file, labelled, partial(read, name))
