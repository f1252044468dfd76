"""OFF, OBJ, STL and GLB. A surface is sampled; without faces, the vertices are the points."""

import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from onecu._formats.scan import COLOURS, NORMALS, XYZ, ReadOptions, Scan, require_count
from onecu._formats.surface import sample_surface, triangulate
from onecu._formats.text import Lines, read_text

COMPRESSED_GLTF = {"KHR_draco_mesh_compression", "EXT_meshopt_compression"}


def _scan(fields: dict[str, np.ndarray], faces: np.ndarray, options: ReadOptions) -> Scan:
    return sample_surface(fields, faces, options) if len(faces) else Scan.of_fields(fields)


def _named(names: tuple[str, ...], values: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(names, values.T, strict=False))


def _narrowest(lines: Lines) -> int:
    return min(lines.widths(), default=0)


def read_off(path: Path, options: ReadOptions) -> Scan:
    text = re.sub("#.*", "", read_text(path))
    # Many of ModelNet's files have no break between the keyword and the counts.
    if not (header := re.search(r"(C?)(N?)OFF\s*(\d+)[ \t]+(\d+).*\n", text)):
        raise ValueError("it does not start with OFF and the counts of its vertices and faces")
    lines = Lines.of(text[header.end() :], text.count("\n", 0, header.end()) + 1)
    vertex_count, face_count = int(header[3]), int(header[4])
    vertex_lines, face_lines = lines[:vertex_count], lines[vertex_count:][:face_count]
    require_count(len(vertex_lines), vertex_count, "vertices")
    require_count(len(face_lines), face_count, "faces")
    names = XYZ + NORMALS * bool(header[2]) + COLOURS * bool(header[1])
    names = names if _narrowest(vertex_lines) >= len(names) else XYZ
    vertices = vertex_lines.values(len(names))
    polygons = []
    for number, line in zip(face_lines.numbers, face_lines.texts, strict=True):
        count, *cells = line.split()
        corners = cells[: int(count)] if count.isdecimal() else []
        if not count.isdecimal() or sum(map(str.isdecimal, corners)) < int(count):
            raise ValueError(f"line {number} is not a count and that many corners")
        polygons.append(list(map(int, corners)))
    return _scan(_named(names, vertices), triangulate(vertices[:, :3], polygons), options)


def read_obj(path: Path, options: ReadOptions) -> Scan:
    lines = Lines.of(re.sub("#.*", "", read_text(path)).replace("\\\n", " "))
    points, normals = Lines([], []), Lines([], [])
    polygons_by_material: dict[str, list[list[int]]] = {}
    material = ""
    for number, line in zip(lines.numbers, lines.texts, strict=True):
        keyword, rest = [*line.split(None, 1), ""][:2]
        if keyword in ("v", "vn"):
            target = points if keyword == "v" else normals
            target.texts.append(rest or keyword)
            target.numbers.append(number)
        elif keyword == "usemtl":
            material = rest.strip()
        elif keyword == "f":
            try:
                corners = [int(cell.partition("/")[0]) for cell in rest.split()]
            except ValueError:
                raise ValueError(f"line {number} is not a face") from None
            # A negative index counts back from the last vertex so far.
            polygon = [i + len(points) if i < 0 else i - 1 for i in corners]
            polygons_by_material.setdefault(material, []).append(polygon)
    vertices = points.values(6 if _narrowest(points) >= 6 else 3)
    fields = _named(XYZ + COLOURS, vertices)
    if len(normals) == len(points) and not polygons_by_material:
        fields |= _named(NORMALS, normals.values(3))
    # The order decides which points a seed draws, and it is trimesh's.
    faces = [
        triangulate(vertices[:, :3], polygons, in_place=len(set(map(len, polygons))) > 1)
        for polygons in reversed(polygons_by_material.values())
    ]
    return _scan(fields, np.concatenate([np.empty((0, 3), np.int64), *faces]), options)


def _sample_triangles(triangles: list[np.ndarray], options: ReadOptions) -> Scan:
    corners = np.concatenate(triangles).reshape(-1, 3)
    return sample_surface(_named(XYZ, corners), np.arange(len(corners)).reshape(-1, 3), options)


def read_stl(path: Path, options: ReadOptions) -> Scan:
    from trimesh.exchange import stl

    data = path.read_bytes()
    loaded: Any
    if b"\0" in data[:4096]:  # A binary file may start with "solid" too.
        declared = int.from_bytes(data[80:84], "little")
        require_count(min(max(len(data) - 84, 0) // 50, declared), declared, "faces")
        loaded = stl.load_stl_binary(io.BytesIO(data[: 84 + 50 * declared]))
    else:
        text = read_text(path).lower()
        if "endsolid" not in text[max(text.rfind("vertex "), 0) :]:
            raise ValueError("it does not end with endsolid, so it is cut short")
        loaded = stl.load_stl_ascii(io.BytesIO(text.encode()))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    if not solids:
        raise ValueError("it has no faces")
    return _sample_triangles([solid["vertices"] for solid in solids], options)


def read_glb(path: Path, options: ReadOptions) -> Scan:
    import trimesh

    data = path.read_bytes()
    if data[:8] != b"glTF\2\0\0\0":
        raise ValueError("it does not start with the header of glTF 2")
    declared = int.from_bytes(data[8:12], "little")
    require_count(min(len(data), declared), declared, "bytes")
    header = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
    if used := COMPRESSED_GLTF & set(header.get("extensionsRequired", ())):
        raise ValueError(f"it is compressed with {used.pop()}; export it without compression")
    if any(accessor["count"] > len(data) for accessor in header.get("accessors", ())):
        raise ValueError("it declares more values than it has bytes")

    scene: Any = trimesh.load(io.BytesIO(data), "glb", process=False, skip_materials=True)
    parts = scene.dump()  # Each is moved to its place in the scene.
    if meshes := [part for part in parts if isinstance(part, trimesh.Trimesh)]:
        return _sample_triangles([mesh.triangles for mesh in meshes], options)
    clouds: Any = [part for part in parts if isinstance(part, trimesh.PointCloud)]
    fields = _named(XYZ, np.concatenate([np.empty((0, 3)), *(part.vertices for part in clouds)]))
    if clouds and all(len(part.colors) == len(part.vertices) for part in clouds):
        fields |= _named(COLOURS, np.concatenate([part.colors for part in clouds]))
    return Scan.of_fields(fields)
