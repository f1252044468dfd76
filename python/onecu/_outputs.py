"""What the commands may overwrite, and how users' text goes into a CSV or onto a terminal."""

import re
from collections.abc import Iterable
from pathlib import Path

import h5py

from onecu._formats import READERS, TABLE_SUFFIXES
from onecu._native import Error
from onecu_files.atomic import is_stream, replacing
from onecu_files.errors import as_utf8
from onecu_files.weights import FOREIGN_SUFFIXES, HDF5_SUFFIXES, METADATA_FILE, TENSOR_KINDS

PREDICTION_TITLES = ("name", "label", "predicted")
BINARY_SUFFIXES = {*READERS, *FOREIGN_SUFFIXES} - {*TABLE_SUFFIXES}


def printable(text: object) -> str:
    """One line without a terminal's escape codes, whatever a file or a class is called."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", "?", as_utf8(text))


def csv_text(cell: str) -> str:
    """As the C++ programs write it: a spreadsheet neither runs it nor splits it."""
    if cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        cell = f"'{cell}"
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,;"\t\r\n]', cell) else cell


def write_csv(path: Path, rows: Iterable[list[str]]) -> None:
    """A file's name keeps its own bytes, so that it still names the file."""
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        file.writelines(",".join(row) + "\n" for row in rows)


def is_predictions(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(
            re.match(rb"\W*name\W+(label\W+predicted\W+logp0|(row\W+)?output0)", file.read(64))
        )


def _is_clouds(path: Path) -> bool:
    try:
        with h5py.File(path) as file:
            first = file.get(next(iter(file), ""))
            return isinstance(first, h5py.Group) and "points" in first
    except (OSError, ValueError):
        return False


def require_no_input(out: Path, inputs: Iterable[Path]) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise Error(f"{out}: would overwrite an input")


def _require_file(out: Path, wrong_suffixes: set[str], kind: str, is_of_kind: bool) -> None:
    if is_stream(out):
        return
    if out.is_dir():
        raise Error(f"{out}: cannot write: it is a folder")
    target = out.resolve()
    if target.name == METADATA_FILE or target.name.removesuffix(".txt").endswith(TENSOR_KINDS):
        raise Error(f"{out}: is named like a file of txt weights, and would hold {kind}")
    if out.is_file() and out.stat().st_size and not is_of_kind:
        raise Error(f"{out}: would overwrite a file that is not {kind}; remove it first")
    if out.suffix.lower() in wrong_suffixes:
        raise Error(f"{out}: would hold {kind}, which is not what its suffix says")


def require_place_for_predictions(out: Path) -> None:
    if out.suffix.lower() in (".las", ".laz", ".ply"):
        raise Error(
            f"{out}: would hold a CSV of predictions, which is not what its suffix says; "
            "onecu segment labels a scan's points"
        )
    _require_file(
        out, {*BINARY_SUFFIXES, *HDF5_SUFFIXES}, "a CSV of predictions", is_predictions(out)
    )


def require_place_for_clouds(out: Path) -> None:
    is_packed = out.is_file() and _is_clouds(out)
    _require_file(out, {*READERS, *FOREIGN_SUFFIXES}, "an HDF5 group for each cloud", is_packed)
