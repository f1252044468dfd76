"""Which files of a folder are scans, and which class each one is of."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from onecu._formats import READERS, TABLE_SUFFIXES
from onecu._formats.scan import ReadOptions
from onecu._native import Error
from onecu._outputs import is_predictions
from onecu._scans import read_scan
from onecu_files.errors import as_utf8

# Many files with these suffixes hold something other than a cloud.
CONTAINER_SUFFIXES = (".bin", ".npz", ".ptx")
MAX_NUMBERED_CLASSES = 1000  # Larger numbers, such as years and WordNet's, are names.


@dataclass
class Listing:
    files: list[tuple[Path, int | None]] = field(default_factory=list)  # With their labels.
    class_names: list[str] = field(default_factory=list)
    loose: list[Path] = field(default_factory=list)  # Scans beside the class folders.
    left_out: list[Path] = field(default_factory=list)


def class_numbers(names: list[str]) -> list[int] | None:
    """The labels that the names spell, if each is a different small number."""
    if not names or not all(re.fullmatch(r"[0-9]{1,9}", name) for name in names):
        return None
    numbers = [int(name) for name in names]
    distinct = len(set(numbers)) == len(numbers)
    return numbers if distinct and max(numbers) < max(MAX_NUMBERED_CLASSES, len(names)) else None


def some_names(paths: Iterable[Path], folder: Path) -> str:
    names = [str(path.relative_to(folder)) + "/" * path.is_dir() for path in paths]
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)


def _is_cloud(path: Path, options: ReadOptions) -> bool:
    """A table or an array is one if it can be read. Any other suffix says so itself."""
    if path.suffix.lower() not in (*TABLE_SUFFIXES, *CONTAINER_SUFFIXES, ".npy"):
        return True
    try:
        read_scan(path, ReadOptions(columns=options.columns, decimal=options.decimal))
    except Error:
        return False
    return True


def _may_be_scan(path: Path) -> bool:
    suffix = path.suffix.lower()
    is_ours = suffix in TABLE_SUFFIXES and is_predictions(path)
    return suffix in READERS and path.is_file() and not is_ours


def _contents(folder: Path, options: ReadOptions) -> tuple[list[Path], list[Path], list[Path]]:
    """Its scans, its sub-folders, and the other files that are not hidden."""
    paths = sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
    folders = [path for path in paths if path.is_dir()]
    scans = [path for path in paths if _may_be_scan(path)]
    if any(path.suffix.lower() not in CONTAINER_SUFFIXES for path in scans):
        scans = [
            p for p in scans if p.suffix.lower() not in CONTAINER_SUFFIXES or _is_cloud(p, options)
        ]
    return scans, folders, sorted(set(paths) - set(scans) - set(folders))


def _everything(folder: Path, options: ReadOptions, above: tuple[Path, ...] = ()) -> Listing:
    """The scans at every depth, without labels."""
    scans, folders, others = _contents(folder, options)
    listing = Listing([(scan, None) for scan in scans], left_out=others)
    above = (*above, folder.resolve())  # A symbolic link may lead back up.
    for place in (place for place in folders if place.resolve() not in above):
        inner = _everything(place, options, above)
        listing.files += inner.files
        listing.left_out += inner.left_out
    return listing


def _by_class(classes: list[Path], options: ReadOptions, split: str | None) -> Listing:
    names = [as_utf8(place.name) for place in classes]
    labels = class_numbers(names) or list(range(len(names)))
    listing = Listing(class_names=[str(label) for label in range(max(labels) + 1)])
    for label, name, place in zip(labels, names, classes, strict=True):
        if split and not (place / split).is_dir():
            raise Error(f"{place}: has no sub-folder {split}")
        scans, folders, others = _contents(place / split if split else place, options)
        if not scans:
            hint = "; choose one of its sub-folders with --split" if folders else ""
            raise Error(f"{place}: holds no clouds{hint}")
        listing.class_names[label] = name
        listing.files += [(scan, label) for scan in scans]
        listing.left_out += others + folders
    return listing


def list_folder(folder: Path, options: ReadOptions, split: str | None) -> Listing:
    """Sub-folders are classes, unless the scans beside them show that they are not."""
    scans, folders, others = _contents(folder, options)
    if not folders:
        return Listing([(scan, None) for scan in scans], left_out=others)
    whole = _everything(folder, options) if scans else Listing()
    inside = [file for file, _ in whole.files if file.parent != folder]
    # A data set keeps lists of its classes and files beside its folders, and those are no scans.
    suffixes = {file.suffix.lower() for file in inside}
    lists = {".txt", ".csv", ".tsv"} - suffixes if len(folders) > 1 and inside else set()
    loose = [scan for scan in scans if scan.suffix.lower() not in lists]
    if not any(_is_cloud(scan, options) for scan in loose):
        loose = []
    if loose and not split and (len(folders) == 1 or len(loose) >= len(inside)):
        return whole
    listing = _by_class(folders, options, split)
    listing.loose = [scan for scan in loose if _is_cloud(scan, options)]
    listing.left_out = sorted({*others, *scans} - {*listing.loose}) + listing.left_out
    return listing
