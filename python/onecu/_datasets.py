"""Many clouds, with their labels where they have any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from onecu._atomic import replacing
from onecu._errors import reading
from onecu._native import Error, Metadata
from onecu._scans import MESH_POINTS, SCAN_SUFFIXES, read_cloud, select_channels

MAX_STACK_VALUES = 1 << 32


@dataclass(frozen=True)
class Dataset:
    """What `read_dataset` returns."""

    names: list[str]
    clouds: list[np.ndarray]
    labels: np.ndarray | None  # int64; None unless every cloud has one.
    class_names: list[str] | None


class Entry(NamedTuple):
    name: str
    points: np.ndarray
    label: int | None = None


def _label(value: Any, name: str) -> int | None:
    if value is None:
        return None
    number = np.ravel(value)
    if number.size != 1 or number.dtype.kind not in "fiu" or not float(number[0]).is_integer():
        raise Error(f"{name}: has a label that is not one class number")
    return int(number[0])


def _with_normals(group: Any, key: str, channels: int) -> np.ndarray:
    if group[key].size > MAX_STACK_VALUES:
        raise ValueError(f"{key} has more than {MAX_STACK_VALUES} values")
    points: np.ndarray = group[key][()]
    normals = group.get("normal", group.get("normals"))
    if channels != 6 or points.shape[-1] != 3 or normals is None:
        return points
    return np.concatenate([points, normals[()]], axis=-1)


def _stored_clouds(file: Any, channels: int) -> Iterator[tuple[object, np.ndarray, Any]]:
    if not isinstance(file.get("data"), h5py.Dataset):
        for name in sorted(file):
            if not isinstance(file[name], h5py.Group) or "points" not in file[name]:
                raise ValueError('expected the dataset "data", or groups that each hold "points"')
            group = file[name]
            yield name, _with_normals(group, "points", channels), group.attrs.get("label")
        return
    stack = _with_normals(file, "data", channels)
    labels = file["label"][()] if "label" in file else [None] * len(stack)
    if len(labels) != len(stack):
        raise ValueError(f"it has {len(labels)} labels for {len(stack)} clouds")
    yield from zip(range(len(stack)), stack, labels, strict=True)


def _hdf5_entries(path: Path, channels: int) -> Iterator[Entry]:
    with reading(path, "HDF5 clouds"), h5py.File(path) as file:
        for key, points, label in _stored_clouds(file, channels):
            name = f"{path}:{key}"
            yield Entry(name, select_channels(points, channels, name), _label(label, name))


def _visible(paths: Iterator[Path]) -> list[Path]:
    return sorted(path for path in paths if not path.name.startswith((".", "__MACOSX")))


def _scans_in(folder: Path) -> list[Path]:
    files = _visible(folder.iterdir())
    return [file for file in files if file.suffix.lower() in SCAN_SUFFIXES and file.is_file()]


def _class_folders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder.iterdir()) if path.is_dir()]


def class_names_of(paths: Sequence[Path]) -> list[str]:
    """Those that the sources agree on: a folder's sub-folders, or what `write_dataset` kept."""
    agreed: list[str] = []
    for path in paths:
        names = []
        if path.is_dir():
            names = [folder.name for folder in _class_folders(path)]
        elif h5py.is_hdf5(path):
            with reading(path, "HDF5 clouds"), h5py.File(path) as file:
                if (text := str(file.attrs.get("metadata"))).startswith("onecu-"):
                    names = Metadata.from_text(text, str(path)).class_names
        if names and agreed and names != agreed:
            raise Error(f"{path}: its classes are not those of the sources before it")
        agreed = agreed or names
    return agreed


def _labelled_files(folder: Path, split: str | None) -> Iterator[tuple[Path, int | None]]:
    classes = _class_folders(folder)
    if not classes:
        yield from ((file, None) for file in _scans_in(folder))
    for label, place in enumerate(classes):
        files = _scans_in(place / split if split and (place / split).is_dir() else place)
        if split and not (place / split).is_dir():
            raise Error(f"{place}: has no sub-folder {split}")
        if not files:
            hint = "; choose one of its sub-folders as the split" if _class_folders(place) else ""
            raise Error(f"{place}: holds no clouds{hint}")
        yield from ((file, label) for file in files)


def entries_of(
    paths: Sequence[Path], channels: int, mesh_points: int, seed: int, split: str | None = None
) -> Iterator[Entry]:
    """Reads a file at a time."""
    for path in paths:
        entries: Iterator[Entry]
        if path.suffix.lower() in (".h5", ".hdf5") or h5py.is_hdf5(path):
            entries = _hdf5_entries(path, channels)
        else:
            entries = (
                Entry(
                    str(file),
                    read_cloud(file, channels=channels, mesh_points=mesh_points, seed=seed),
                    label,
                )
                for file, label in (
                    _labelled_files(path, split) if path.is_dir() else [(path, None)]
                )
            )
        first = next(entries, None)
        if first is None:
            raise Error(f"{path}: holds no clouds")
        yield first
        yield from entries


def read_dataset(
    *paths: str | PathLike[str],
    channels: int = 3,
    mesh_points: int = MESH_POINTS,
    seed: int = 0,
    split: str | None = None,
) -> Dataset:
    """All clouds of HDF5 files in either layout, single scans (see `read_cloud`) and folders.

    A folder holds scans, or one sub-folder of them for each class. `split` is a further sub-folder
    of each class, such as ModelNet's "train".
    """
    sources = [Path(path) for path in paths]
    class_names = class_names_of(sources)
    entries = list(entries_of(sources, channels, mesh_points, seed, split))
    labels = [entry.label for entry in entries]
    return Dataset(
        [entry.name for entry in entries],
        [entry.points for entry in entries],
        None if None in labels else np.array(labels, np.int64),
        class_names or None,
    )


def write_dataset(path: Path, entries: Iterator[Entry], class_names: list[str]) -> int:
    """Write a group for each cloud, numbered so that their order is kept. Returns the count."""
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        if class_names:
            file.attrs["metadata"] = Metadata(False, class_names).to_text()
        for index, entry in enumerate(entries):
            group = file.create_group(f"{index:07} {Path(entry.name).name}")
            group["points"] = entry.points
            if entry.label is not None:
                group.attrs["label"] = entry.label
        return len(file)
