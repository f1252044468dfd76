"""Gives each column of a table its title, even where the header is wider or narrower than it."""

import re

from onecu._formats.scan import COLOURS, NAME_THE_COLUMNS, NORMALS, XYZ
from onecu._formats.table_cells import filled, split_cells
from onecu._formats.table_head import Head
from onecu._formats.table_rows import COMMENT, Table
from onecu._formats.titles import (
    NOT_A_COORDINATE,
    ROW_NUMBER,
    are_only_numbered,
    find_axes,
    meaning,
    plain,
)

USUAL_FIELDS = (*XYZ, *NORMALS, *COLOURS, "intensity")


def split_titles(line: str, separator: str | None) -> list[str]:
    line = re.sub(r"^(#+|//|%)?\s?(\w+:\s+(?!\d))?", "", line) if line[0] != "\t" else line
    line = re.sub(r" *(\[[^]]*]|\([^)]*\))", "", line)
    splits = [filled(split_cells(line, mark)) for mark in (separator, ";", ",", None)]
    if separator is None and re.search("[,;]", line):
        splits = splits[1:]
    return next((titles for titles in splits if len(titles) >= 3), [])


def _with_index(titles: list[str], head: Head) -> list[str]:
    """Numbered titles name nothing, but the columns that they leave out are an index."""
    count = next((i for i, title in enumerate(titles) if title), 0)
    if len(titles) == head.width - 1 and not count:
        ids = head.column(0)
        count = int(len(set(ids)) == len(ids) and bool(head.whole_numbers(0)))
    return (["index"] * count + [""] * head.width)[: head.width]


def _misfit(titles: list[str], head: Head) -> ValueError:
    return ValueError(
        f"its header has {len(titles)} titles for {head.width} columns; {NAME_THE_COLUMNS}"
    )


def _lacks_first_title(titles: list[str], head: Head, start: int) -> bool:
    """Whether the one column without a title is the first, as R writes, and not the last."""
    axes = find_axes(titles)
    if head.has_quoted_row_names() and not (axes and not head.is_numeric(max(axes) + 1)):
        return True
    if start != 1 or not axes or min(axes) == 0:
        return start == 1
    if ROW_NUMBER.fullmatch(plain(titles[0])) or not head.is_numeric(max(axes) + 1):
        return False
    if min(axes) == 1:
        raise _misfit(titles, head)
    return True


def _fitted(words: list[str], width: int) -> list[str]:
    """Titles from more words than columns. Only the usual fields at either end have sure places."""
    left, right = 3, 0
    while left < width and meaning(words[left]) in USUAL_FIELDS:
        left += 1
    while left + right < width - 1 and meaning(words[-1 - right]) in USUAL_FIELDS:
        right += 1
    between, end = width - left - right, len(words) - right
    middle = [" ".join(words[left:end])] if between == 1 else [""] * between
    return words[:left] + middle + words[end:]


def column_titles(table: Table, head: Head) -> list[str]:
    """A title for each column, from the nearest line above that names x, y and z, or the last."""
    none = [""] * head.width
    headers = [(line, split_titles(line, table.separator)) for line in reversed(table.titles)]
    if not headers:
        return none
    line, titles = next((header for header in headers if find_axes(header[1])), headers[0])
    axes = find_axes(titles)
    is_prose = COMMENT.match(line) and not NOT_A_COORDINATE.fullmatch(plain("".join(titles[:1])))
    if not axes and is_prose:
        return none
    if not axes and are_only_numbered([title for title in titles if title]):
        return _with_index(titles, head)
    if head.width <= len(titles) <= head.width_with_empty:
        return titles

    # The header is not as wide as the rows: R gives its row names no title, COLMAP's rows go on
    # past theirs, and white space parts the words of one title.
    start = next(iter(head.usable_columns(none)), 0)
    if len(titles) == head.width - 1 and _lacks_first_title(titles, head, start):
        return ["", *titles]
    if not axes:
        return none
    if axes != list(range(axes[0], axes[0] + 3)):
        if table.separator and len(titles) > head.width > max(axes):
            return titles[: head.width]  # The last columns are empty.
        if COMMENT.match(line) or axes == sorted(axes):
            return none  # It may be a sentence.
        raise _misfit(titles, head)
    labels_lead = all(not head.is_numeric(i) or head.whole_numbers(i) for i in range(axes[0]))
    if labels_lead and axes[2] < head.width and NOT_A_COORDINATE.fullmatch(plain(titles[0])):
        start = axes[0] if table.separator or head.whole_numbers(start) else start
    titles = titles[axes[0] :]
    if not table.separator and 3 < head.width - start < len(titles):
        titles = _fitted(titles, head.width - start)
    return ([""] * start + titles + none)[: head.width]
