"""Many clouds, with their labels where they have any."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from onecu._cloud_files import Entry, hdf5_entries, is_hdf5, shared_fields, stored_class_names
from onecu._errors import note
from onecu._folders import Listing, class_numbers, list_folder, some_names
from onecu._formats.scan import MESH_POINTS, ReadOptions
from onecu._native import Error
from onecu._scans import read_scan

OnError = Callable[[Error], object]


@dataclass(frozen=True)
class Dataset:
    """What `read_dataset` returns."""

    names: list[str]
    clouds: list[np.ndarray]
    labels: np.ndarray | None  # int64; None unless every cloud has one.
    class_names: list[str] | None
    fields: list[str] | None = None  # For `train`; None if they are xyz, or have no names.


class Sources:
    """The files and folders of one call. They are listed at once, and read a file at a time."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: ReadOptions,
        split: str | None = None,
        with_loose: bool = False,
    ) -> None:
        """`with_loose` adds, without labels, the scans that lie beside class folders."""
        self._options = options
        self.files: list[tuple[Path, int | None]] = []
        self.class_names: list[str] = []
        for path in paths:
            listing = self._list(path, split, with_loose)
            self.files += listing.files
            shorter, longer = sorted((self.class_names, listing.class_names), key=len)
            numbered = class_numbers(longer) and shorter == longer[: len(shorter)]
            if shorter and shorter != longer and not numbered:
                raise Error(f"{path}: its classes are not those of the sources before it")
            self.class_names = longer

    def _list(self, path: Path, split: str | None, with_loose: bool) -> Listing:
        if not path.is_dir():
            try:
                return Listing([(path, None)], stored_class_names(path) if is_hdf5(path) else [])
            except Error:  # It is raised again when the file is read.
                return Listing([(path, None)])
        listing = list_folder(path, self._options, split)
        others = some_names(listing.left_out, path)
        if not listing.files:
            raise Error(f"{path}: holds no clouds" + f", only {others}" * bool(others))
        if others:
            note(f"{path}: did not read {others}")
        if with_loose:
            listing.files += [(scan, None) for scan in listing.loose]
        elif listing.loose:
            note(f"{path}: did not read {some_names(listing.loose, path)}, in no class folder")
        return listing

    def _read(self, path: Path, label: int | None) -> Iterator[Entry | Error]:
        try:
            if not is_hdf5(path):
                yield Entry(str(path), read_scan(path, self._options), label)
                return
            entries = hdf5_entries(path, self._options)
            yield next(entries, Error(f"{path}: holds no clouds"))
            yield from entries
        except Error as error:
            yield error

    def entries(self, on_error: OnError | None = None) -> Iterator[Entry]:
        """A faulty file or cloud goes to `on_error`, or without one is raised."""
        noted: dict[str, list[str]] = {}  # Thousands of scans share a few notes.
        any_read = False
        for path, label in self.files:
            for entry in self._read(path, label):
                if isinstance(entry, Entry):
                    for text in dict.fromkeys(entry.cloud.notes):
                        noted.setdefault(text, []).append(entry.name)
                    any_read = True
                    yield entry
                elif on_error:
                    on_error(entry)
                else:
                    raise entry
        if self.files and not any_read:
            raise Error("no cloud could be read")
        for text, (first, *others) in noted.items():
            note(first + f" and {len(others)} more" * bool(others) + f": {text}")


def read_dataset(
    *paths: str | PathLike[str],
    channels: int | None = None,
    fields: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    decimal: str | None = None,
    mesh_points: int = MESH_POINTS,
    seed: int = 0,
    split: str | None = None,
    on_error: OnError | None = None,
) -> Dataset:
    """All clouds of HDF5 files in either layout, single scans (see `read_cloud`) and folders.

    A folder holds scans, or one sub-folder of them for each class. `split` is a further sub-folder
    of each class, such as ModelNet's "train". With `on_error`, a faulty scan is left out, and its
    Error is given to that function.
    """
    options = ReadOptions.of(channels, fields, columns, decimal, mesh_points, seed)
    sources = Sources([Path(path) for path in paths], options, split)
    entries = list(sources.entries(on_error))
    labels = [entry.label for entry in entries]
    return Dataset(
        [entry.name for entry in entries],
        [entry.cloud.points for entry in entries],
        None if None in labels else np.array(labels, np.int64),
        sources.class_names or None,
        shared_fields(entry.cloud.fields for entry in entries),
    )
