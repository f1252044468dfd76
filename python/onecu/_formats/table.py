"""Points as rows of text: XYZ, CSV, PTS and the like."""

import re
from pathlib import Path

from onecu._formats.scan import (
    COLOURS,
    NAME_THE_COLUMNS,
    NORMALS,
    XYZ,
    ReadOptions,
    Scan,
    require_rows_of_points,
)
from onecu._formats.table_cells import filled, read_columns
from onecu._formats.table_head import Head
from onecu._formats.table_header import column_titles, split_titles
from onecu._formats.table_rows import Table, find_table, require_even_rows
from onecu._formats.text import Lines, read_text
from onecu._formats.titles import find_axes, plain

OPEN_QUOTE = re.compile(r'(^|[,;\t|])"(?![,;\t|])([^"]|"")*$')
MAX_CELL_LINES = 20
TITLES_BY_SUFFIX = {".xyzn": (*XYZ, *NORMALS), ".xyzrgb": (*XYZ, *COLOURS)}  # Open3D's.


def _require_one_use_of_commas(table: Table, head: Head) -> None:
    """Refuses 3,55,2,08,1,16, where commas part the cells and also mark the decimals."""
    rows = [filled(row) for row in head.rows]
    if table.separator != "," or head.width < 4:
        return
    if not all(re.fullmatch(r"-?\d+", cell) for row in rows for cell in row):
        return
    title_count = len(split_titles(table.titles[-1], ",")) if table.titles else 0
    padded = [{i > 0 for i, cell in enumerate(row) if re.match(r"0\d", cell)} for row in rows]
    if (
        3 <= title_count < head.width - 1
        or set().union(*padded) == {True}
        or (len({len(row) for row in rows}) > 1 and not title_count)
    ):
        raise ValueError(
            f"line {table.rows.numbers[0]}: commas seem both to part its cells and to mark "
            f"decimals; save it with ';' between the cells, or {NAME_THE_COLUMNS}"
        )


def _lines(text: str) -> Lines:
    """The lines that hold a cell. A line break within a quoted cell becomes a space."""
    blank = " \t\f\0\x1a,;|"
    lines = Lines.of(text, blank=blank)
    if '"' not in text:
        return lines
    joined, is_open = Lines([], []), False
    for number, line in zip(lines.numbers, lines.texts, strict=True):
        if is_open:
            joined.texts[-1] += f" {line}"
        else:
            joined.texts.append(line)
            joined.numbers.append(number)
        if line.count('"') % 2:
            is_open = not is_open and bool(OPEN_QUOTE.search(line))
        if is_open and number - joined.numbers[-1] > MAX_CELL_LINES:
            break
    if is_open:
        raise ValueError(f"line {joined.numbers[-1]} opens a quotation that is not closed")
    return joined.only([i for i, line in enumerate(joined.texts) if line.strip(blank + '"')])


def _customary_titles(suffix: str, table: Table, head: Head) -> list[str]:
    if suffix == ".pts" and table.is_counted and head.width == 7:
        colours = [head.whole_numbers(i) for i in (4, 5, 6)]
        if all(colours) and max(colours[0] or ()) > 1 and head.are_fractional([0]):
            return [*XYZ, "intensity", *COLOURS]  # Leica's layout.
    return list(TITLES_BY_SUFFIX.get(suffix, ())) if head.width == 6 else []


def _require_points_in_rows(table: Table, head: Head) -> None:
    if [plain(cell) for cell in head.column(0)[:3]] == list(XYZ):
        raise ValueError(
            "its rows are named x, y and z, and each point must be a row: transpose it"
        )
    require_rows_of_points(len(table.rows), head.width)


def _note_doubtful_x(head: Head, titles: list[str], notes: list[str]) -> None:
    """Whole numbers that repeat may be labels, or the x of a set of cross-sections."""
    first, *others = head.usable_columns(titles)[:4] or [0]
    if len(others) == 3 and head.whole_numbers(first) and head.are_fractional(others):
        notes.append(
            f"column {first + 1} has only whole numbers; if they are labels, {NAME_THE_COLUMNS}"
        )


def read_table(path: Path, options: ReadOptions) -> Scan:
    notes: list[str] = []
    table = find_table(_lines(read_text(path)), notes)
    head = Head(table)
    if options.columns:
        if len(options.columns) > head.width_with_empty:
            raise ValueError(f"it has {head.width} columns, and {len(options.columns)} are named")
        if options.checks_rows:
            require_even_rows(table, notes)
        titles = [*options.columns, *[""] * (head.width - len(options.columns))]
    else:
        _require_one_use_of_commas(table, head)
        require_even_rows(table, notes)
        titles = column_titles(table, head)
        if not any(titles):
            titles = _customary_titles(path.suffix.lower(), table, head) or titles
        if not find_axes(titles):
            _require_points_in_rows(table, head)
            _note_doubtful_x(head, titles, notes)
    return Scan(
        titles,
        lambda columns: read_columns(table.rows, table.separator, columns, options.decimal, notes),
        head.usable_columns(titles),
        notes,
    )
