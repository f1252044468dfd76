"""HDF5 files of clouds, in the two layouts of docs/formats.md."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from onecu._errors import reading
from onecu._formats.arrays import array_scan
from onecu._formats.fields import Cloud, choose
from onecu._formats.scan import NORMALS, XYZ, ReadOptions, split_names
from onecu._native import Error, Metadata
from onecu_files.atomic import replacing_hdf5
from onecu_files.errors import as_utf8
from onecu_files.hdf5 import require_stored, text_attribute

MAX_VALUES = 1 << 32
MAX_CLOUDS = 10_000_000


class Entry(NamedTuple):
    name: str
    cloud: Cloud
    label: int | None = None


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5") or h5py.is_hdf5(path)


def stored_class_names(path: Path) -> list[str]:
    with reading(path, "HDF5 clouds"), h5py.File(path) as file:
        text = text_attribute(file, "metadata") or ""
        # Other programs' files may have an attribute of this name too.
        return Metadata.from_text(text, as_utf8(path)).class_names if text[:6] == "onecu-" else []


def _label(value: Any, name: str) -> int | None:
    if value is None:
        return None
    number = np.ravel(value)
    if number.size != 1 or number.dtype.kind not in "fiu" or not float(number[0]).is_integer():
        raise Error(f"{name}: has a label that is not one class number")
    return int(number[0])


def _values(dataset: Any) -> np.ndarray:
    require_stored(dataset, MAX_VALUES)
    return np.asarray(dataset[()])


def _points(group: Any, key: str, options: ReadOptions) -> tuple[np.ndarray, tuple[str, ...]]:
    """The points, with their normals if they may be wanted, and the columns' names if known."""
    points, normals = _values(group[key]), group.get("normal", group.get("normals"))
    wanted = options.channels == 6 or options.fields not in ((), XYZ)
    if wanted and points.shape[-1:] == (3,) and normals is not None:
        return np.concatenate([points, _values(normals)], axis=-1), (*XYZ, *NORMALS)
    return points, ()


def _stored_clouds(
    file: Any, options: ReadOptions
) -> Iterator[tuple[object, np.ndarray, tuple[str, ...], Any]]:
    if not isinstance(file.get("data"), h5py.Dataset):
        for name in sorted(file):
            if not isinstance(file[name], h5py.Group) or "points" not in file[name]:
                raise ValueError('expected the dataset "data", or groups that each hold "points"')
            yield name, *_points(file[name], "points", options), file[name].attrs.get("label")
        return
    if file["data"].ndim != 3 or len(file["data"]) > MAX_CLOUDS:
        shape = list(file["data"].shape)
        raise ValueError(
            f"data is {shape}; expected [at most {MAX_CLOUDS} clouds, points, channels]"
        )
    stack, titles = _points(file, "data", options)
    labels = _values(file["label"]) if "label" in file else [None] * len(stack)
    if len(labels) != len(stack):
        raise ValueError(f"it has {len(labels)} labels for {len(stack)} clouds")
    yield from ((row, points, titles, labels[row]) for row, points in enumerate(stack))


def hdf5_entries(path: Path, options: ReadOptions) -> Iterator[Entry | Error]:
    """A faulty cloud gives its error, so that the rest can still be read."""
    with reading(path, "HDF5 clouds"), h5py.File(path) as file:
        fields = split_names(text_attribute(file, "fields"))
        for key, points, titles, label in _stored_clouds(file, options):
            name = f"{path}:{key}"
            if not titles and points.shape[-1:] == (len(fields),):
                titles = fields
            try:
                cloud = choose(array_scan(points, options, titles), options, name)
                yield Entry(name, cloud, _label(label, name))
            except ValueError as error:
                yield error if isinstance(error, Error) else Error(f"{name}: {error}")


def shared_fields(fields: Iterable[tuple[str, ...] | None]) -> list[str] | None:
    """What a model of these clouds should remember: their common names, unless those are xyz."""
    distinct = set(fields)
    common = distinct.pop() if len(distinct) == 1 else None
    return list(common) if common and common != XYZ else None


def write_dataset(path: Path, entries: Iterable[Entry], class_names: list[str]) -> int:
    """Write a group for each cloud, numbered so that their order is kept. Returns the count."""
    with replacing_hdf5(path) as (file, require_written):
        if class_names:
            file.attrs["metadata"] = Metadata(False, class_names).to_text()
        fields = set()
        for index, entry in enumerate(entries):
            group = file.create_group(f"{index:07} {as_utf8(Path(entry.name).name)}")
            group["points"] = entry.cloud.points
            if entry.label is not None:
                group.attrs["label"] = entry.label
            fields.add(entry.cloud.fields)
            require_written()
        if names := shared_fields(fields):
            file.attrs["fields"] = ",".join(names)
        return len(file)
