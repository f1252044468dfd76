"""Points as rows of text: XYZ, CSV and the like."""

import csv
import re
from pathlib import Path

import numpy as np

from onecu._native import Error

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
COMMENT = re.compile(r"(#|//)(\s|$)")  # Not a spreadsheet's #N/A.
MAX_TITLE_LINES = 20


def _separator(line: str) -> str | None:
    return next((mark for mark in ";\t|," if mark in line), None)


def _fields(line: str, separator: str | None) -> list[str]:
    fields = next(csv.reader([line], delimiter=separator)) if separator else line.split()
    return [field.strip(" \"'") for field in fields]


def _is_row(line: str) -> bool:
    numbers = [bool(NUMBER.fullmatch(field)) for field in _fields(line, _separator(line))]
    return sum(numbers) >= 2 and not COMMENT.match(line)


def _title(field: str) -> str:
    """'nx' of 'Normal_X', and 'x' of '//X' and 'x [m]'."""
    letters = re.sub(r"[(\[].*|[^a-z]", "", field.lower())
    return letters.replace("normal", "n")


def _columns(path: Path, header: list[str], width: int, channels: int) -> list[int]:
    titles = [_title(field) for field in header]
    if len(titles) != width or not {"x", "y", "z"} & set(titles):
        return list(range(min(width, channels)))
    for axis in "xyz":
        if titles.count(axis) != 1:
            raise Error(f"{path}: the header has {titles.count(axis)} columns named {axis}")
    columns = [titles.index(axis) for axis in "xyz"]
    if channels == 6 and {"nx", "ny", "nz"} <= set(titles):
        return columns + [titles.index(name) for name in ("nx", "ny", "nz")]
    return (columns + list(range(max(columns) + 1, width)))[:channels]


def read_table(path: Path, channels: int) -> np.ndarray:
    """Up to `channels` columns: those that a header calls x, y and z, or else the first."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = [line.strip(" ") for line in text.splitlines() if line.strip(' \t,;|"')]
    first = next((i for i, line in enumerate(lines[:MAX_TITLE_LINES]) if _is_row(line)), None)
    if first is None:
        raise Error(f"{path}: expected UTF-8 rows of x, y and z, with spaces, tabs, ';' or ','")
    separator = _separator(lines[first])
    width = len(_fields(lines[first].rstrip(separator), separator))
    header = _fields(lines[first - 1].lstrip("#/ ").rstrip(separator), separator) if first else []
    rows = [line for line in lines[first:] if not COMMENT.match(line)]
    if separator != ",":
        rows = [row.replace(",", ".") for row in rows]
    columns = _columns(path, header, width, channels)
    return np.loadtxt(
        rows, delimiter=separator, usecols=columns, comments=None, quotechar='"', ndmin=2
    )
