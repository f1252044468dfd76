"""PLY, whose header describes records that NumPy then reads.

No library under a permissive licence gives every vertex property in its own precision and also
takes what PCL and MeshLab write: empty elements, and lists of several lengths.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from onecu._formats.scan import ReadOptions, Scan, measured, require_count
from onecu._formats.surface import sample_surface, triangulate
from onecu._formats.table_cells import is_number
from onecu._formats.text import Lines, as_declared
from onecu._formats.titles import find_axes

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
C_TYPES |= {"float": "f4", "double": "f8"}
SIZED_TYPE = re.compile(r"u?int(8|16|32|64)|float(16|32|64)")
HEADER_END = re.compile(rb"(?<=[\r\n])\s*end_header[ \t]*(\r*\n|\r)")


@dataclass
class Element:
    name: str
    count: int
    types: dict[str, np.dtype] = field(default_factory=dict)  # Of a property, or a list's items.
    length_types: dict[str, np.dtype] = field(default_factory=dict)  # Of the lists alone.

    def require(self, found: int) -> None:
        things = {"vertex": "vertices", "face": "faces"}.get(self.name, f"{self.name} elements")
        require_count(min(found, self.count), self.count, things)


def _type(word: str, order: str) -> np.dtype:
    native = np.dtype(word if SIZED_TYPE.fullmatch(word) else C_TYPES[word])
    return np.dtype(order + native.char)


def parse_header(lines: list[str]) -> tuple[bool, list[Element]]:
    """Whether the data is text, and the elements."""
    order, elements = "", list[Element]()
    for number, line in enumerate(lines, 1):
        try:
            match line.split():
                case ["format", encoding, *_]:
                    order = BYTE_ORDERS[encoding.lower()]
                case ["element", name, count] if int(count) >= 0:
                    elements.append(Element(name, int(count)))
                case ["property", "list", length, kind, name]:
                    elements[-1].length_types[name] = _type(length, order)
                    elements[-1].types[name] = _type(kind, order)
                case ["property", kind, *words] if words:
                    name = " ".join(words)
                    name += "_" * (name in elements[-1].types) * number  # It still takes room.
                    elements[-1].types[name] = _type(kind, order)
                case ["element" | "property", *_]:
                    raise ValueError
        except (LookupError, ValueError):
            raise ValueError(f'line {number} of its header is not PLY: "{line[:60]}"') from None
    return order == "=", elements


def _require_no_stray_number(lines: Lines, width: int) -> None:
    """One would move the rest of its line into other properties."""
    if width not in (widths := lines.widths()) or max(widths) == width:
        return
    for number, line in zip(lines.numbers, lines.texts, strict=True):
        if any(map(is_number, line.split()[width : width + 1])):
            raise ValueError(f"line {number} has more than the {width} numbers of a vertex")


def read_text_element(element: Element, lines: Lines) -> dict[str, Any]:
    element.require(len(lines))
    # Some writers declare properties of a vertex that they then leave out of every line.
    types = dict(list(element.types.items())[: len(lines.texts[0].split())])
    if element.name == "vertex" and not set(types) & set(element.length_types):
        widths = {len(line.split()) for line in lines.texts[:2] + lines.texts[-1:]}
        types = types if len(widths) == 1 else element.types
        _require_no_stray_number(lines, len(types))
        return as_declared(lines.values(len(types)), types)
    columns: dict[str, list[Any]] = {name: [] for name in element.types}
    for number, line in zip(lines.numbers, lines.texts, strict=True):
        cells = map(float, line.split())
        try:
            for name, column in columns.items():
                value = next(cells)
                is_list = name in element.length_types
                column.append([next(cells) for _ in range(int(value))] if is_list else value)
        except (StopIteration, ValueError, OverflowError):
            raise ValueError(f"line {number} is not a whole {element.name}") from None
    scalars = {n: kind for n, kind in element.types.items() if n not in element.length_types}
    values = np.array([columns[name] for name in scalars]).reshape(len(scalars), len(lines)).T
    return columns | as_declared(values, scalars)


def _read_record(element: Element, data: bytes, start: int) -> tuple[dict[str, np.ndarray], int]:
    record = {}
    for name, kind in element.types.items():
        length = 1
        if length_type := element.length_types.get(name):
            length = int(np.frombuffer(data, length_type, 1, start)[0])
            start += length_type.itemsize
        if length < 0:
            raise ValueError
        record[name] = np.frombuffer(data, kind, length, start)
        start += record[name].nbytes
    return record, start


def _read_binary(element: Element, data: bytes, start: int) -> tuple[dict[str, Any], int]:
    """The element's properties, and where it ends."""
    lists = element.length_types
    smallest = sum(lists.get(name, kind).itemsize for name, kind in element.types.items())
    element.require((len(data) - start) // smallest)
    records: list[dict[str, np.ndarray]] = []
    end = start
    try:
        # Usually every list is as long as the first, and then all records have one layout.
        first, _ = _read_record(element, data, start)
        layout: list[Any] = []
        for name, kind in element.types.items():
            layout += [(f"#{name}", lists[name])] if name in lists else []
            layout.append((name, kind, first[name].shape if name in lists else ()))
        size = np.dtype(layout).itemsize * element.count
        if start + size <= len(data):
            table = np.frombuffer(data, layout, element.count, start)
            if all(np.all(table[f"#{name}"] == len(first[name])) for name in lists):
                return {name: table[name] for name in element.types}, start + size
        while len(records) < element.count:
            record, end = _read_record(element, data, end)
            records.append(record)
    except ValueError:
        element.require(len(records))
    columns = {name: [record[name] for record in records] for name in element.types}
    return {n: c if n in lists else np.concatenate(c) for n, c in columns.items()}, end


def read_ply(path: Path, options: ReadOptions) -> Scan:
    data = path.read_bytes()
    header_end = HEADER_END.search(data)
    if b"ply" not in data[:16].lower() or not header_end:
        raise ValueError("it has no header from ply to end_header in UTF-8 text")
    header = data[: header_end.end()].decode(errors="replace").splitlines()
    is_text, elements = parse_header(header)
    position = 0 if is_text else header_end.end()
    if is_text:
        body = data[header_end.end() :].decode(errors="replace")
        lines = Lines.of(body if "\n" in body else body.replace("\r", "\n"), len(header) + 1)

    found: dict[str, dict[str, Any]] = {}
    elements = [element for element in elements if element.count and element.types]
    while elements and elements[-1].name not in ("vertex", "face"):
        elements.pop()  # Such as PCL's camera.
    for element in elements:
        if is_text:
            found[element.name] = read_text_element(
                element, lines[position : position + element.count]
            )
            position += element.count
        else:
            found[element.name], position = _read_binary(element, data, position)
    if "vertex" not in found:
        raise ValueError("it has no points")

    lists = {element.name: list(element.length_types) for element in elements}
    fields = {name: v for name, v in found["vertex"].items() if name not in lists["vertex"]}
    if lists.get("face") and (axes := find_axes(list(fields))):
        named = [name for name in lists["face"] if name in ("vertex_indices", "vertex_index")]
        fields = {name: fields[name] for name in (list(fields)[i] for i in axes)} | fields
        vertices = np.stack(list(fields.values())[:3], axis=1)
        if len(faces := triangulate(vertices, found["face"][(named or lists["face"])[0]])):
            return sample_surface(fields, faces, options)
    scan = Scan.of_fields(kept := measured(fields))
    if kept is not fields:
        scan.notes.append("left out the points with a NaN coordinate, which marks no return")
    return scan
