"""Judges from a table's first rows which columns hold labels, and which may be coordinates."""

import re

from onecu._formats.table_cells import SAMPLE_ROWS, filled, is_number, split_cells
from onecu._formats.table_rows import POINT_NAME, Table
from onecu._formats.titles import NOT_A_COORDINATE, plain

WHOLE = re.compile(r"[-+]?\d+([.,]0*)?|[-+]?\d\.\d*e\+\d+")
SURVEY_SIZE = 10_000  # Eastings and northings on a map's grid are larger.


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
        cells = [cell for cell in self.column(index) if not POINT_NAME.fullmatch(cell)]
        if not all(WHOLE.fullmatch(cell) for cell in cells):
            return None
        values = [float(cell.replace(",", ".")) for cell in cells]
        return [int(value) for value in values] if all(v.is_integer() for v in values) else None

    def has_quoted_row_names(self) -> bool:
        """R quotes its row names and not its numbers."""
        names = self.column(0)
        return len(set(names)) == len(names) and all(
            re.match(r'"[^"]*"\W(?!\s*"[-+.\d])', line) for line in self.lines
        )

    def are_fractional(self, columns: list[int]) -> bool:
        return all(self.whole_numbers(i) is None for i in columns)

    def is_surveyed(self, index: int) -> bool:
        cells = (re.match(r"-?(\d*)", cell) for cell in self.column(index))
        return all(cell and float(cell[1] or 0) > SURVEY_SIZE for cell in cells)

    def numbers_the_rows(self, index: int, others: list[int]) -> bool:
        """Whether it counts up, or holds whole numbers before what must be the coordinates."""
        ids = self.whole_numbers(index)
        if not ids or len(others) < 3:
            return False
        if index == 0 and self.has_quoted_row_names():
            return True
        is_survey = all(map(self.is_surveyed, others[:2])) and self.are_fractional(others[:2])
        if is_survey and not self.is_surveyed(index):
            return True
        counts_up = ids == list(range(ids[0], ids[0] + len(ids)))
        distinct = len(set(ids)) >= 0.9 * len(ids)  # A point may be measured twice.
        return len(ids) >= 3 and (counts_up or (distinct and self.are_fractional(others[:3])))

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
