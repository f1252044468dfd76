"""PCD of every version, as PCL, PDAL and Open3D write it: text, binary or compressed with LZF."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onecu._formats.scan import (
    COLOURS,
    ReadOptions,
    Scan,
    measured,
    require_count,
    require_point_limit,
)
from onecu._formats.text import Lines, as_declared

PAGE_BYTES = 4096
MAX_LZF_RATIO = 100  # Three bytes stand for at most 264.
MAX_POINT_VALUES = 1 << 16
PACKED_COLOURS = ("rgb", "rgba")


class Column(NamedTuple):
    name: str
    type: np.dtype
    values: int

    @property
    def bytes(self) -> int:
        return self.type.itemsize * self.values


def _parse_header(text: str) -> tuple[list[Column], int]:
    """The columns, and the count of points. Old files leave out all that has a default."""
    header = {words[0].upper(): words[1:] for line in text.splitlines() if (words := line.split())}
    names = header.get("FIELDS") or header.get("COLUMNS") or []
    described = [
        header.get(key, [default] * len(names))
        for key, default in (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))
    ]
    try:
        columns = [
            Column(name, np.dtype(f"<{kind.lower()}{int(size)}"), int(count))
            for name, kind, size, count in zip(names, *described, strict=True)
        ]
        if "POINTS" in header:
            points = int(header["POINTS"][0])
        else:
            points = int(header["WIDTH"][0]) * int(header.get("HEIGHT", ["1"])[0])
    except (LookupError, SyntaxError, TypeError, ValueError):
        raise ValueError(
            "its header lacks POINTS, or a SIZE, TYPE and COUNT for each field"
        ) from None
    if not 0 < sum(column.values for column in columns) <= MAX_POINT_VALUES or any(
        column.values < 0 or column.type.kind not in "fiu" for column in columns
    ):
        raise ValueError(f"its header must give a point 1 to {MAX_POINT_VALUES} numbers")
    require_point_limit(points)
    return [column for column in columns if column.values], points


def _titles(column: Column) -> list[str]:
    return (
        [column.name] if column.values == 1 else [f"{column.name}{i}" for i in range(column.values)]
    )


def _read_text(lines: Lines, columns: list[Column], points: int) -> dict[str, np.ndarray]:
    require_count(len(lines), points, "points")
    if len(lines.texts[0].split()) < sum(column.values for column in columns):
        columns = [column for column in columns if column.name != "_"]  # Padding is not written.
    titles = [(title, column.type) for column in columns for title in _titles(column)]
    if lines.widths() != {len(titles)}:
        counts = zip(lines.numbers, (len(text.split()) for text in lines.texts), strict=True)
        number, count = next(line for line in counts if line[1] != len(titles))
        raise ValueError(f"line {number} has {count} values, and the header says {len(titles)}")
    values = lines.values(len(titles))
    places = {title: index for index, (title, _) in enumerate(titles)}
    fields = as_declared(values[:, list(places.values())], dict(titles))
    for name in set(PACKED_COLOURS) & set(places):
        # The colour's bits are written as a whole number, or as the float32 that has them.
        written = np.nan_to_num(values[:, places[name]])
        is_whole = np.all((written == np.floor(written)) & (np.abs(written) < 2**32))
        fields[name] = written.astype(np.int64).astype("<u4") if is_whole else written.astype("<f4")
    return fields


def _read_binary(
    data: bytes, start: int, columns: list[Column], points: int, compressed: bool
) -> dict[str, np.ndarray]:
    point_bytes = sum(column.bytes for column in columns)
    size = points * point_bytes
    if compressed:
        import lzf

        stored, inflated = struct.unpack("<II", data[start : start + 8].ljust(8, b"\xff"))
        packed = data[start + 8 : start + 8 + stored]
        require_count(len(packed), stored, "compressed bytes")
        if inflated < size:
            columns = [column for column in columns if column.name != "_"]
            size = points * sum(column.bytes for column in columns)
        data = lzf.decompress(packed, size) if inflated == size <= MAX_LZF_RATIO * stored else b""
        if len(data or b"") != size:
            raise ValueError(f"its compressed data does not hold its {points} points")
        start = 0
    else:
        # The first versions of PCL start the data on a new page, and later ones pad its end.
        if len(data) == PAGE_BYTES + size and not any(data[start:PAGE_BYTES]) and any(data[-64:]):
            start = max(start, PAGE_BYTES)
        require_count(min((len(data) - start) // point_bytes, points), points, "points")
    fields: dict[str, np.ndarray] = {}
    for column in columns:
        # Compressed data holds one field after another, and plain data one point after another.
        strides = (column.bytes if compressed else point_bytes, column.type.itemsize)
        values = np.ndarray((points, column.values), column.type, data, start, strides)
        fields |= dict(zip(_titles(column), values.T, strict=True))
        start += column.bytes * (points if compressed else 1)
    return fields


def read_pcd(path: Path, options: ReadOptions) -> Scan:
    data = path.read_bytes()
    last = re.search(rb"(?i)(?<=[\r\n])[ \t]*DATA[ \t]+(\w+)[ \t]*(\r*\n|\r)", data)
    if not last:
        raise ValueError("its header has no DATA line, or is not UTF-8 text")
    header = data[: last.end()].decode("utf-8-sig", errors="replace")
    columns, points = _parse_header(header)
    encoding = last[1].decode().lower()
    if points == 0:
        raise ValueError("it has no points")
    if encoding == "ascii":
        body = re.sub("#.*", "", data[last.end() :].decode(errors="replace"))
        body = body if "\n" in body else body.replace("\r", "\n")
        fields = _read_text(Lines.of(body, len(header.splitlines()) + 1), columns, points)
    elif re.fullmatch("binary(.compressed)?", encoding):
        fields = _read_binary(data, last.end(), columns, points, encoding != "binary")
    else:
        raise ValueError(f"its DATA is {encoding}, not ascii, binary or binary_compressed")

    fields = {name: values for name, values in fields.items() if not re.fullmatch(r"_\d*", name)}
    for name in PACKED_COLOURS:
        if name in fields and fields[name].itemsize == 4:
            blue_green_red = np.ascontiguousarray(fields.pop(name)).view(np.uint8).reshape(-1, 4)
            fields |= dict(zip(COLOURS, blue_green_red.T[2::-1], strict=True))
    return Scan.of_fields(fields if options.keeps_nan else measured(fields))
