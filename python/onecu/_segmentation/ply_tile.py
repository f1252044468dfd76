"""A PLY file as a tile. Its points are its vertices, even if it has faces."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onecu._formats.ply import HEADER_END, parse_header, read_text_element
from onecu._formats.text import Lines
from onecu._segmentation.row_file import RowFile, Scratch
from onecu._segmentation.tile import MemoryTile, RecordTile, Tile

MAX_HEADER_BYTES = 1 << 20


@dataclass
class PlyHeader:
    lines: list[bytes]
    size: int  # In bytes.
    types: dict[str, np.dtype]  # Of a vertex's properties.


class BinaryPlyTile(RecordTile):
    header: PlyHeader


class TextPlyTile(MemoryTile):
    header: PlyHeader
    lines: list[str]  # Of the vertices, and then of the other elements.


def open_ply(path: Path, scratch: Scratch) -> Tile:
    file = scratch.enter_context(path.open("rb"))
    start = file.read(MAX_HEADER_BYTES)
    end = HEADER_END.search(start)
    if b"ply" not in start[:16].lower() or not end:
        raise ValueError("it has no header from ply to end_header in UTF-8 text")
    head = start[: end.end()].splitlines()
    is_text, elements = parse_header([line.decode(errors="replace") for line in head])
    elements = [element for element in elements if element.count and element.types]
    if all(element.name != "vertex" for element in elements):
        raise ValueError("it has no points")
    vertex = elements[0]
    if vertex.name != "vertex" or vertex.length_types:
        raise ValueError("its vertices must be its first element, and hold no lists")

    header = PlyHeader(head, end.end(), vertex.types)
    tile: TextPlyTile | BinaryPlyTile
    if is_text:
        file.seek(header.size)
        body = file.read().decode(errors="replace")
        lines = Lines.of(body if "\n" in body else body.replace("\r", "\n"), len(header.lines) + 1)
        fields = read_text_element(vertex, lines[: vertex.count])
        tile = TextPlyTile(str(path), list(fields), list(fields.values()))
        tile.lines = lines.texts
    else:
        record = np.dtype(list(vertex.types.items()))
        vertex.require((os.fstat(file.fileno()).st_size - header.size) // record.itemsize)
        records = RowFile(file, record, path, header.size)
        tile = BinaryPlyTile(vertex.count, list(vertex.types), records)
    tile.header = header
    return tile
