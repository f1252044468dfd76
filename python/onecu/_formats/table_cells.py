"""A table's cells, and their numbers as each locale writes them."""

import csv
import math
import re
from collections.abc import Sequence

import numpy as np

from onecu._formats.text import Lines, bad_cell

SAMPLE_ROWS = 200
SPACES_IN_NUMBER = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
NUMBER = re.compile(
    r"[-+]?((\d+[.,]?\d*|[.,]\d+)([ed][-+]?\d+)?|\d{1,3}([.,]\d{3})+([.,]\d*)?|nan|inf)", re.I
)
OTHER_MARK = {".": ",", ",": "."}
# By the mark that groups the thousands.
GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?")
    for mark, other in OTHER_MARK.items()
}


def split_cells(line: str, separator: str | None) -> list[str]:
    """A separator of None is any white space."""
    if '"' not in line:
        cells = line.split(separator)
    elif separator:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = re.findall(r'"[^"]*"|\S+', line)
    return [cell.strip().strip("\"'") for cell in cells]


def filled(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def _without_spaces(cell: str) -> str:
    return SPACES_IN_NUMBER.sub("", cell).replace("\u2212", "-")


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or NUMBER.fullmatch(_without_spaces(cell)))


def count_numbers(line: str, separator: str | None) -> int:
    return sum(map(is_number, split_cells(line, separator)))


def separator_of(line: str) -> str | None:
    """The one that gives the most numbers. A comma or a space may also lie within a number."""
    for mark in ";|":
        if mark in line and count_numbers(line, mark) >= 2:
            return mark
    if "\t" in line and count_numbers(line, "\t") >= 3:
        return "\t"
    if "," in line and count_numbers(line, ",") >= min(count_numbers(line, None), 3):
        return ","
    return None


def sample_of(rows: Lines) -> Lines:
    return rows[:: len(rows) // SAMPLE_ROWS + 1]


def _thousands_mark(cells: list[tuple[int, str]], notes: list[str]) -> str | None:
    """The mark that groups thousands among these (line, cell), or None if each is a decimal one."""
    for mark, other in OTHER_MARK.items():
        marked = [(line, cell) for line, cell in cells if mark in cell]
        if not marked or not all(GROUPED[mark].fullmatch(cell) for _, cell in marked):
            continue
        if any(cell.count(mark) > 1 or other in cell for _, cell in marked):
            return mark
        bare = [cell.lstrip("+-") for _, cell in cells if mark not in cell]
        if any(re.match(r"\d{4}", cell) for cell in bare):
            continue
        # Three decimals on some numbers and none on others is what 1,775 beside 580 looks like.
        # Spreadsheets write decimal points so too, but then they drop the zeros at the end.
        suspect = mark == "," or any(cell.endswith("0") for _, cell in marked)
        if suspect and any(cell.strip("0") for cell in bare):
            line, cell = marked[0]
            raise ValueError(
                f'line {line}: "{cell}" may be {cell.replace(mark, "")} or '
                f"{cell.replace(mark, '.')}; give the decimal mark with --decimal . or --decimal ,"
            )
        if mark == ",":
            notes.append("took its commas as decimal marks; if they group thousands, --decimal .")
    return None


def _further_thousands_mark(rows: list[list[str]], notes: list[str]) -> str | None:
    """The mark that groups thousands after the coordinates, if these have the other as decimal."""
    coordinates = "".join(cell for row in rows for cell in row[:3])
    for mark, other in OTHER_MARK.items():
        marked = [cell for row in rows for cell in row[3:] if mark in cell]
        is_grouped = marked and all(map(GROUPED[mark].fullmatch, marked))
        if is_grouped and other in coordinates and mark not in coordinates:
            notes.append(f'took "{marked[0]}" as {marked[0].replace(mark, "")}')
            return mark
    return None


def _value(cell: str, thousands: str | None) -> float:
    """NaN unless it is a number."""
    cell = _without_spaces(cell)
    if not NUMBER.fullmatch(cell):
        return math.nan
    if thousands and thousands in cell:
        if not GROUPED[thousands].fullmatch(cell):
            return math.nan
        cell = cell.replace(thousands, "")
    cell = cell.lower().replace(",", ".").replace("d", "e")
    return float(cell) if cell.count(".") < 2 else math.nan


def read_columns(
    rows: Lines,
    separator: str | None,
    columns: Sequence[int],
    decimal: str | None,
    notes: list[str],
) -> np.ndarray:
    """float64 [rows, columns]. An error gives the line of the first cell that is not a number."""

    def chosen(line: str) -> list[str]:
        cells = split_cells(line, separator)
        return [cells[i] if i < len(cells) else "" for i in columns]

    sample = sample_of(rows)
    if decimal:
        thousands: str | None = OTHER_MARK[decimal]
    elif separator in (",", None) and not any("," in "".join(chosen(t)) for t in sample.texts):
        thousands = None
    else:
        sampled = [*map(chosen, sample.texts)]
        numbered = zip(sample.numbers, sampled, strict=True)
        cells = [(number, cell) for number, row in numbered for cell in row[:3]]
        thousands = _thousands_mark(cells, notes) or _further_thousands_mark(sampled, notes)

    if thousands is None:  # NumPy reads the usual table many times faster than the loop below.
        texts = rows.texts
        if separator != "," and "," in "".join(texts):
            texts = [row.replace(",", ".") for row in texts]
        try:
            values = np.loadtxt(
                texts, delimiter=separator, usecols=columns, comments=None, quotechar='"', ndmin=2
            )
            if np.isfinite(values).all():
                return values
        except ValueError:
            pass
    values = np.empty((len(rows), len(columns)))
    for index, (number, text) in enumerate(zip(rows.numbers, rows.texts, strict=True)):
        for channel, cell in enumerate(chosen(text)):
            values[index, channel] = value = _value(cell, thousands)
            if not math.isfinite(value):
                raise bad_cell(number, columns[channel], cell)
    return values
