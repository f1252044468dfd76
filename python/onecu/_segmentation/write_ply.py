"""Writes labelled points as PLY. A PLY tile keeps its encoding, its comments and its faces."""

import shutil
from pathlib import Path
from typing import Literal

import numpy as np

from onecu._formats.ply import C_TYPES
from onecu._segmentation.labelled import CONFIDENCE, Labelled, as_records
from onecu._segmentation.ply_tile import BinaryPlyTile, TextPlyTile
from onecu._segmentation.tile import Piece

TYPE_NAMES = {code: name for name, code in C_TYPES.items()}


def _storable(dtype: np.dtype) -> np.dtype:
    """PLY has no integers of 64 bits."""
    return dtype if dtype.str[1:] in TYPE_NAMES else np.dtype("f8")


def _properties(record: np.dtype) -> list[bytes]:
    names = record.names or ()
    return [f"property {TYPE_NAMES[record[name].str[1:]]} {name}".encode() for name in names]


def _with_vertex(lines: list[bytes], record: np.dtype) -> bytes:
    """The header, with these properties for its vertices."""
    result, in_vertex = [], False
    for line in filter(bytes.strip, lines):
        words = line.split()
        if words[0] == b"element":
            in_vertex = words[1] == b"vertex"
            result += [line, *(_properties(record) if in_vertex else ())]
        elif not (in_vertex and words[0] == b"property"):
            result.append(line)
    return b"\n".join(result) + b"\n"


def _from_ply(labelled: Labelled, tile: BinaryPlyTile | TextPlyTile, path: Path) -> None:
    column = labelled.points.label
    types = {title: tile.header.types[title] for title in tile.titles}
    title = "label" if column is None else tile.titles[column]
    has_unplaced = labelled.points.survey.count < tile.count
    codes = np.array(labelled.layout.codes + [-1] * has_unplaced)
    if title not in types or np.any(codes.astype(types[title]) != codes):
        types[title] = labelled.code_type
    changed = {title: "label"}
    if labelled.with_confidence:
        types[CONFIDENCE], changed[CONFIDENCE] = np.dtype("f4"), CONFIDENCE
    is_big_endian = any(
        line.lower().split()[:2] == [b"format", b"binary_big_endian"] for line in tile.header.lines
    )
    order: Literal["<", ">"] = ">" if is_big_endian else "<"
    record = np.dtype([(name, _storable(kind).newbyteorder(order)) for name, kind in types.items()])

    def encode(piece: Piece) -> np.ndarray:
        results = labelled.results.read(*piece)
        if isinstance(tile, BinaryPlyTile):
            fields = dict(zip(tile.titles, map(tile.read(piece), range(len(types))), strict=False))
            return as_records(
                fields | {name: results[new] for name, new in changed.items()}, record
            )
        lines = [line.split()[: len(tile.titles)] for line in tile.lines[piece.start : piece.stop]]
        for name, new in changed.items():
            place = list(types).index(name)
            for cells, value in zip(lines, results[new].astype(str), strict=True):
                cells[place : place + 1] = [value]
        return np.frombuffer("".join(" ".join(cells) + "\n" for cells in lines).encode(), np.uint8)

    with path.open("wb") as file:
        file.write(_with_vertex(tile.header.lines, record))
        file.writelines(labelled.encoded(encode))
        if isinstance(tile, BinaryPlyTile):
            tile.records.file.seek(tile.header.size + tile.count * tile.records.dtype.itemsize)
            shutil.copyfileobj(tile.records.file, file)
        else:
            file.writelines(f"{line}\n".encode() for line in tile.lines[tile.count :])


def write_ply(labelled: Labelled, path: Path) -> None:
    tile = labelled.points.tile
    if isinstance(tile, BinaryPlyTile | TextPlyTile):
        _from_ply(labelled, tile, path)
        return
    fields = labelled.fields(Piece(0, 1))
    record = np.dtype([(name, _storable(v.dtype).newbyteorder("<")) for name, v in fields.items()])
    head = f"ply\nformat binary_little_endian 1.0\nelement vertex {tile.count}\nend_header"
    with path.open("wb") as file:
        file.write(_with_vertex(head.encode().splitlines(), record))
        file.writelines(labelled.encoded(lambda piece: as_records(labelled.fields(piece), record)))
