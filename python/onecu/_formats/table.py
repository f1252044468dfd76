"""Points as rows of text: XYZ, CSV, PTS and the like. This file gives the columns their titles."""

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
from onecu._formats.table_cells import SAMPLE_ROWS, filled, is_number, read_columns, split_cells
from onecu._formats.table_rows import COMMENT, Table, find_table, require_even_rows
from onecu._formats.text import Lines, read_text
from onecu._formats.titles import NOT_A_COORDINATE, are_only_numbered, find_axes, plain

WHOLE = re.compile(r"[-+]?\d+([.,]0*)?|[-+]?\d\.\d*e\+\d+")
OPEN_QUOTE = re.compile(r'(^|[,;\t|])"(?![,;\t|])([^"]|"")*$')
MAX_CELL_LINES = 20
TITLES_BY_SUFFIX = {".xyzn": (*XYZ, *NORMALS), ".xyzrgb": (*XYZ, *COLOURS)}  # Open3D's.


class Head:
    """The cells of a table's first rows, from which its columns are judged."""

    def __init__(self, table: Table) -> None:
        self.separator = table.separator
        self.lines = table.rows.texts[:SAMPLE_ROWS]
        self.rows = [split_cells(line, table.separator) for line in self.lines]
        self.width = max(len(filled(row)) for row in self.rows)
        self.width_with_empty = max(map(len, self.rows))

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows if index < len(row) and row[index]]

    def is_numeric(self, index: int) -> bool:
        cells = self.column(index)[:9]
        return 2 * sum(map(is_number, cells)) >= len(cells) > 0

    def whole_numbers(self, index: int) -> list[int] | None:
        cells = self.column(index)
        if not all(WHOLE.fullmatch(cell) for cell in cells):
            return None
        values = [float(cell.replace(",", ".")) for cell in cells]
        return [int(value) for value in values] if all(v.is_integer() for v in values) else None

    def numbers_the_rows(self, index: int, others: list[int]) -> bool:
        """Whether it counts up, or holds distinct whole numbers before three that are not."""
        ids = self.whole_numbers(index)
        if not ids or len(others) < 3 or len(set(ids)) < len(ids):
            return False
        if index == 0 and all(re.match(r'"[^"]*"\W[^"]', line) for line in self.lines):
            return True  # R quotes its row names and not its numbers.
        counts_up = ids == list(range(ids[0], ids[0] + len(ids)))
        fractional = all(self.whole_numbers(i) is None for i in others[:3])
        return len(ids) >= 3 and (counts_up or fractional)

    def is_clock(self, index: int, title: str) -> bool:
        """Whether its title says so, or it never falls and holds seconds since 1970."""
        if title in ("timestamp", "gpstime"):
            return True
        try:
            values = [float(cell.replace(",", ".")) for cell in self.column(index)]
        except ValueError:
            return False
        is_unix = len(values) >= 3 and 1e9 < values[0] < values[-1] < 3e9
        return values == sorted(values) and (is_unix or title == "time")

    def is_label(self, index: int, titles: list[str], others: list[int]) -> bool:
        title = plain(titles[index])
        if not self.is_numeric(index) or self.is_clock(index, title):
            return True
        # A title alone is no proof, since it may be a word of a sentence.
        is_titled = NOT_A_COORDINATE.fullmatch(title) or (not title and all(titles[1:4]))
        return bool(is_titled and self.whole_numbers(index)) or self.numbers_the_rows(index, others)

    def usable_columns(self, titles: list[str]) -> list[int]:
        """The numeric columns, without the row numbers and labels before the coordinates."""
        # Several tabs may part two numbers. Any other empty column, or one of text, stays if it
        # is among the coordinates, so that its first cell is refused.
        columns = [i for i in range(self.width) if self.column(i) or self.separator != "\t"]
        while len(columns) > 3:
            others = [i for i in columns[1:4] if self.is_numeric(i)]
            if not self.is_label(columns[0], titles, others):
                break
            columns.pop(0)
        return columns[:3] + [i for i in columns[3:] if self.is_numeric(i)]


def _split_titles(line: str, separator: str | None) -> list[str]:
    line = re.sub(r"^(#+|//|%)?\s?(\w+:\s+(?!\d))?", "", line) if line[0] != "\t" else line
    line = re.sub(r" *(\[[^]]*]|\([^)]*\))", "", line)
    splits = [filled(split_cells(line, mark)) for mark in (separator, ";", ",", None)]
    if separator is None and re.search("[,;]", line):
        splits = splits[1:]
    return next((titles for titles in splits if len(titles) >= 3), [])


def _titles(table: Table, head: Head) -> list[str]:
    """A title for each column, from the nearest line above that names x, y and z, or the last."""
    none = [""] * head.width
    headers = [(line, _split_titles(line, table.separator)) for line in reversed(table.titles)]
    if not headers:
        return none
    line, titles = next((header for header in headers if find_axes(header[1])), headers[0])
    axes = find_axes(titles)
    is_prose = COMMENT.match(line) and not NOT_A_COORDINATE.fullmatch(plain("".join(titles[:1])))
    if not axes and (is_prose or are_only_numbered([title for title in titles if title])):
        return none
    if head.width <= len(titles) <= head.width_with_empty:
        return titles

    # The header is not as wide as the rows: R gives its row names no title, COLMAP's rows go on
    # past theirs, and white space parts the words of one title.
    start = next(iter(head.usable_columns(none)), 0)
    if start == 1 and len(titles) == head.width - 1 and not (axes and min(axes) == 1):
        return ["", *titles]
    if not axes:
        return none
    if axes != list(range(axes[0], axes[0] + 3)):
        if table.separator and len(titles) > head.width > max(axes):
            return titles[: head.width]  # The last columns are empty.
        if COMMENT.match(line) or axes == sorted(axes):
            return none  # It may be a sentence.
        raise ValueError(
            f"its header has {len(titles)} titles for {head.width} columns; {NAME_THE_COLUMNS}"
        )
    labels_lead = all(not head.is_numeric(i) or head.whole_numbers(i) for i in range(axes[0]))
    if labels_lead and axes[2] < head.width and NOT_A_COORDINATE.fullmatch(plain(titles[0])):
        start = axes[0] if table.separator or head.whole_numbers(start) else start
    return ([""] * start + titles[axes[0] :] + none)[: head.width]


def _require_one_use_of_commas(table: Table, head: Head) -> None:
    """Refuses 3,55,2,08,1,16, where commas part the cells and also mark the decimals."""
    rows = [filled(row) for row in head.rows]
    if table.separator != "," or head.width < 4:
        return
    if not all(re.fullmatch(r"-?\d+", cell) for row in rows for cell in row):
        return
    title_count = len(_split_titles(table.titles[-1], ",")) if table.titles else 0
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


def read_table(path: Path, options: ReadOptions) -> Scan:
    notes: list[str] = []
    table = find_table(_lines(read_text(path)), notes)
    head = Head(table)
    if options.columns:
        if len(options.columns) > head.width_with_empty:
            raise ValueError(f"it has {head.width} columns, and {len(options.columns)} are named")
        titles = [*options.columns, *[""] * (head.width - len(options.columns))]
    else:
        _require_one_use_of_commas(table, head)
        require_even_rows(table, notes)
        titles = _titles(table, head)
        if not any(titles) and head.width == 6:
            titles = list(TITLES_BY_SUFFIX.get(path.suffix.lower(), titles))
        if not find_axes(titles):
            require_rows_of_points(len(table.rows), head.width)
    return Scan(
        titles,
        lambda columns: read_columns(table.rows, table.separator, columns, options.decimal, notes),
        head.usable_columns(titles),
        notes,
    )
