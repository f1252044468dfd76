"""Finds and opens tiles."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from onecu._errors import note, reading
from onecu._formats import READERS, TABLE_SUFFIXES
from onecu._formats.arrays import array_scan
from onecu._formats.scan import ReadOptions, Scan
from onecu._native import Error
from onecu._segmentation import datasets
from onecu._segmentation.las_tile import LasTile
from onecu._segmentation.ply_tile import open_ply
from onecu._segmentation.row_file import RowFile, Scratch
from onecu._segmentation.tile import MemoryTile, RecordTile, Tile
from onecu_files.weights import HDF5_SUFFIXES

Source = str | PathLike[str] | np.ndarray
MESH_SUFFIXES = (".off", ".obj", ".stl", ".glb")  # Their readers draw new points from the faces.
TILE_SUFFIXES = tuple(suffix for suffix in READERS if suffix not in MESH_SUFFIXES)


def find_tiles(path: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """The file itself, or the tiles and rooms of a folder at every depth."""
    if not path.is_dir() or datasets.is_room(path):
        return [path]
    entries = sorted(p for p in path.iterdir() if not p.name.startswith((".", "__MACOSX")))
    inside = (*above, path.resolve())  # A symbolic link may lead back up.
    folders = [p for p in entries if p.is_dir() and p.resolve() not in inside]
    suffixes = (*TILE_SUFFIXES, *HDF5_SUFFIXES)
    files = [p for p in entries if p.is_file() and p.suffix.lower() in suffixes]
    # Text beside other tiles, or beside a data set's folders, is a list or a description.
    scans = [p for p in files if p.suffix.lower() not in TABLE_SUFFIXES]
    if (path / datasets.SHAPENET_INDEX).exists() or any(map(datasets.is_room, folders)):
        files = scans
    elif scans and len(scans) < len(files):
        note(f"{path}: left out {len(files) - len(scans)} text files that lie beside other tiles")
        files = scans
    tiles = files + [tile for folder in folders for tile in find_tiles(folder, inside)]
    if not tiles and not above:
        raise Error(f"{path}: holds no tiles")
    return tiles


def _in_memory(name: str, scan: Scan) -> Tile:
    if scan.in_order is None:
        return MemoryTile(
            name, scan.titles, [scan.read([i])[:, 0] for i in range(len(scan.titles))]
        )
    # A table is parsed once, without its columns of words.
    columns = dict(zip(scan.in_order, scan.read(scan.in_order).T, strict=True))
    for column in (i for i in range(len(scan.titles)) if i not in scan.in_order):
        if not scan.titles[column]:
            note(f"{name}: left out column {column + 1}, which holds row numbers or text")
            continue
        try:
            columns[column] = scan.read([column])[:, 0]
        except ValueError:
            note(f"{name}: left out the column {scan.titles[column]}, which is not all numbers")
    kept = sorted(columns)
    in_order = [kept.index(i) for i in scan.in_order]
    return MemoryTile(name, [scan.titles[i] for i in kept], [columns[i] for i in kept], in_order)


def _whole(name: str, scan: Scan) -> Tile:
    tile = _in_memory(name, scan)
    for text in dict.fromkeys(scan.notes):  # Reading a table's numbers may add to them.
        note(f"{name}: {text}")
    return tile


def _open_npy(path: Path, options: ReadOptions, scratch: Scratch) -> Tile:
    array = np.lib.format.open_memmap(path, mode="r")
    if array.ndim == 2 and array.flags.c_contiguous and not array.dtype.names:
        scan = array_scan(array, options)
        record, titles = np.dtype([("", array.dtype)] * array.shape[1]), scan.titles
        records = RowFile(scratch.enter_context(path.open("rb")), record, path, array.offset)
        return RecordTile(len(array), titles, records, scan.in_order)
    return _whole(str(path), READERS[".npy"](path, options))


def _open_file(path: Path, options: ReadOptions, scratch: Scratch) -> Tile:
    suffix = path.suffix.lower()
    with reading(path, "a room" if path.is_dir() else suffix[1:].upper()):
        if datasets.is_room(path):
            return datasets.read_room(path, options)
        if path.is_dir():
            raise Error(f"{path}: is a folder, and one tile is needed")
        if suffix not in TILE_SUFFIXES:
            raise Error(f"{path}: expected a tile in one of {' '.join(TILE_SUFFIXES)}")
        if suffix in (".las", ".laz"):
            return LasTile(path, scratch)
        if suffix == ".ply":
            return open_ply(path, scratch)
        if suffix == ".npy":
            return _open_npy(path, options, scratch)
        return _whole(str(path), READERS[suffix](path, replace(options, keeps_nan=True)))


def open_tile(source: Source, options: ReadOptions, scratch: Scratch) -> Tile:
    """It can be read until `scratch` closes."""
    if isinstance(source, str | PathLike):
        tile = _open_file(Path(source), options, scratch)
    else:
        try:
            array = np.asarray(source)
            scan = array_scan(array, options)
        except ValueError as error:
            raise Error(f"the array: {error}") from error
        tile = MemoryTile("the array", scan.titles, list(array.T), scan.in_order)
    datasets.name_columns(tile)
    return tile


def holds_shapes(path: Path) -> bool:
    return path.suffix.lower() in HDF5_SUFFIXES


def each_tile(source: Source, options: ReadOptions, folder: Path | None) -> Iterator[Tile]:
    """Every tile of a file, a folder or an array. Each is closed when the next is asked for."""
    for item in find_tiles(Path(source)) if isinstance(source, str | PathLike) else [source]:
        if isinstance(item, Path) and holds_shapes(item):
            yield from datasets.read_shapes(item)
        else:
            with Scratch(folder) as scratch:
                yield open_tile(item, options, scratch)
