"""Finds which lines of a table are points, among titles, counts, comments and totals."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import repeat

from onecu._formats.scan import NAME_THE_COLUMNS
from onecu._formats.table_cells import (
    count_numbers,
    filled,
    is_number,
    sample_of,
    separator_of,
    split_cells,
)
from onecu._formats.text import Lines
from onecu._formats.titles import find_axes

COMMENT = re.compile(r"(#|//|%)(\s|$)|```")  # Not a spreadsheet's #N/A.
COUNT = re.compile(r'"?(\d+)"?[\s,;|]*')
TOTAL = re.compile(r'"?(grand |sub)?(totals?|sum|mean|average)\b', re.IGNORECASE)
POINT_NAME = re.compile(r"[A-Za-z]{1,4}[-_]?\d+[A-Za-z]?|\d+[A-Za-z]")  # Such as CP1 or 12a.
MAX_TITLE_LINES = 1000


@dataclass(frozen=True)
class Table:
    titles: list[str]  # The lines above the points.
    rows: Lines
    separator: str | None
    is_counted: bool  # Whether a line gave the count of its points.


def _usual_row(lines: Lines) -> tuple[str | None, tuple[bool, ...]]:
    """The commonest separator at the middle and the end, and which cells are numbers there."""
    shapes: Counter[tuple[str | None, tuple[bool, ...]]] = Counter()
    middle = len(lines) // 2
    for line in lines.texts[middle : middle + 8] + lines.texts[-4:]:
        separator = separator_of(line)
        numeric = tuple(map(is_number, filled(split_cells(line, separator))))
        if sum(numeric) >= 2 and not COMMENT.match(line):
            shapes[separator, numeric] += 1
    if not shapes:
        raise ValueError("expected rows of x, y and z, with spaces, tabs, ';' or ',' between them")
    return max(shapes, key=lambda shape: (sum(shape[1]) >= 3, shapes[shape], sum(shape[1])))


def _is_title(line: str, separator: str | None, numeric: tuple[bool, ...]) -> bool:
    """A row with one faulty cell is not a title, so that it is refused and not dropped."""
    cells = filled(split_cells(line, separator))
    if COMMENT.match(line) or sum(map(is_number, cells)) < 2:
        return True
    if POINT_NAME.fullmatch(cells[0]) and numeric[:4] == (True,) * 4:
        return sum(map(is_number, cells[1:4])) < 3
    places = [i for i, is_numeric in enumerate(numeric) if is_numeric][:3]
    words = [i for i in places if i < len(cells) and cells[i] and not is_number(cells[i])]
    return len(words) >= 2 or (words == places[:1] and len(cells) != len(numeric))


def _numbering_start(line: str, separator: str | None) -> int | None:
    """0 or 1 if the line's numbers, three at least, count up from there."""
    numbers = list(filter(is_number, split_cells(line, separator)))
    runs = ([str(start + i) for i in range(max(len(numbers), 3))] for start in (0, 1))
    return next((start for start, run in enumerate(runs) if numbers == run), None)


def _is_numbered_header(rows: Lines, separator: str | None, notes: list[str]) -> bool:
    """Whether the first row is pandas' 0,1,2, and not a point. A note says which it seemed."""
    start = _numbering_start(rows.texts[0], separator)
    if start is None or len(rows) == 1:
        return False
    cells = filled(split_cells(rows.texts[0], separator))
    others = [split_cells(line, separator) for line in sample_of(rows[1:]).texts]
    words = [i for i, cell in enumerate(cells) if not is_number(cell)]
    names_numbers = any(all(i < len(row) and is_number(row[i]) for row in others) for i in words)
    is_whole = (all(c.lstrip("-").isdigit() for c in filter(is_number, row)) for row in others)
    stands_out = not any(is_whole)
    if not cells[0] or names_numbers or (start == 0 and stands_out):
        notes.append(f"took line {rows.numbers[0]}, which numbers the columns, as a title")
        return True
    if stands_out or separator == "," or start == 0:
        notes.append(f"took line {rows.numbers[0]} as a point; remove it if it is a title")
    return False


def _without_counts(lines: Lines, notes: list[str]) -> Lines:
    """The rows of one or more blocks that each start with their count, as in a PTS file."""
    starts = [i for i, line in enumerate(lines.texts) if COUNT.fullmatch(line)]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        declared, found = int(lines.texts[start].strip('" \t,;|')), end - start - 1
        if found < declared:
            raise ValueError(
                f"line {lines.numbers[start]} declares {declared} points and {found} follow, so it "
                "is cut short; remove that line if it is not a count"
            )
        if found > declared:
            notes.append("has more points than its count says; all were read")
    return lines.only(sorted(set(range(len(lines))) - set(starts)))


def find_table(lines: Lines, notes: list[str]) -> Table:
    separator, numeric = _usual_row(lines)
    head = enumerate(lines.texts[:MAX_TITLE_LINES])
    first = next((i for i, line in head if not _is_title(line, separator, numeric)), None)
    if first is None:
        raise ValueError(f"expected rows of x, y and z within {MAX_TITLE_LINES} lines")
    for number, line in zip(lines.numbers[:first], lines.texts, strict=False):
        has_numbers = count_numbers(line, separator_of(line)) > 0
        if has_numbers and not COMMENT.match(line) and not COUNT.fullmatch(line):
            notes.append(f"took line {number} as a title")
    first += _is_numbered_header(lines[first:], separator, notes)
    counted = first > 0 and bool(COUNT.fullmatch(lines.texts[first - 1]))
    titles, rows = lines.texts[: first - counted], lines[first - counted :]
    if first > 1 and COUNT.fullmatch(lines.texts[first - 2]) and not counted:
        counted = bool(
            find_axes(split_cells(titles[-1], separator))
        )  # The count is above a header.
        titles, rows = (titles[-1:], lines[first - 2 :]) if counted else (titles, rows)

    repeated = set(titles)  # Files that were joined repeat their titles.
    text = "".join(rows.texts)
    if any(mark in text for mark in "#/%`") or any(map(repeated.__contains__, rows.texts)):
        texts = enumerate(rows.texts)
        rows = rows.only([i for i, t in texts if t not in repeated and not COMMENT.match(t)])
    while len(rows) > 1 and TOTAL.match(rows.texts[-1]):
        notes.append("left out its row of totals")
        rows = rows[:-1]
    return Table(titles, _without_counts(rows, notes) if counted else rows, separator, counted)


def _places_of_fractions(line: str, separator: str | None) -> tuple[int, ...]:
    cells = enumerate(split_cells(line, separator))
    return tuple(i for i, cell in cells if ("." in cell or "," in cell) and is_number(cell))


def require_even_rows(table: Table, notes: list[str]) -> None:
    """A stray or missing number moves the rest of its row into other columns."""
    separator, rows = table.separator, table.rows
    marks = set(map(str.count, rows.texts, repeat(separator))) if separator else rows.widths()
    if len(marks) == 1:
        return
    counts = [count_numbers(line, separator) for line in rows.texts]
    usual, frequency = Counter(counts).most_common(1)[0]
    # A separator keeps an empty cell's place, and white space does not.
    odd = [i for i, n in enumerate(counts) if n > usual or (3 <= n < usual and not separator)]
    if frequency >= 0.9 * len(rows):
        sample = Counter(_places_of_fractions(line, separator) for line in sample_of(rows).texts)
        places = sample.most_common(1)[0][0]
        for index in odd:
            # Nothing has moved if the fractions stand where they do in the other rows, and no
            # second point follows them. Descriptions and COLMAP's tracks differ in length.
            own = _places_of_fractions(rows.texts[index], separator)
            if len(places) < 3 or own[: len(places)] != places or len(own) >= len(places) + 3:
                raise ValueError(
                    f"line {rows.numbers[index]} has {counts[index]} numbers and most lines have "
                    f"{usual}; mend it, or if it is right, {NAME_THE_COLUMNS}"
                )
    if odd:
        notes.append("its rows differ in length; columns were counted from the left")
