"""Points drawn from a mesh's surface."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onecu._formats.scan import NORMALS, XYZ, ReadOptions, Scan
from onecu._formats.titles import meaning

Polygons = np.ndarray | Sequence[Any]  # Each polygon's corners, as indices of vertices.


def _fan(corners: int) -> np.ndarray:
    if corners == 4:
        return np.array([[0, 1, 2], [2, 3, 0]])
    return np.array([[0, i, i + 1] for i in range(1, corners - 1)])


def _split(vertices: np.ndarray, polygons: np.ndarray) -> np.ndarray:
    """[polygons, corners - 2, 3]: the triangles of polygons that have as many corners."""
    triangles = polygons[:, _fan(polygons.shape[1])]
    if polygons.shape[1] == 3:
        return triangles
    a, b, c = np.moveaxis(vertices[triangles], 2, 0)
    normals = np.cross(b - a, c - a)
    overall = normals.sum(axis=1)
    # A fan covers a polygon exactly unless one of its triangles faces the other way.
    facing = np.einsum("ptk,pk->pt", normals, overall)
    for index in np.flatnonzero(facing.min(axis=1) < -1e-9 * facing.sum(axis=1)):
        from mapbox_earcut import triangulate_float64

        corners, axis = polygons[index], np.abs(overall[index]).argmax()
        flat = (vertices[corners] - vertices[corners[0]])[:, [(axis + 1) % 3, (axis + 2) % 3]]
        ends = np.array([len(corners)], np.uint32)
        ears = corners[triangulate_float64(np.ascontiguousarray(flat), ends)].reshape(-1, 3)
        a, b, c = np.moveaxis(vertices[ears], 1, 0)
        flipped = np.cross(b - a, c - a) @ overall[index] < 0
        ears[flipped] = ears[flipped, ::-1]
        triangles[index] = corners[0]  # Any that are left over have no area.
        triangles[index, : len(ears)] = ears
    return triangles


def triangulate(vertices: np.ndarray, polygons: Polygons, in_place: bool = False) -> np.ndarray:
    """[triangles, 3] indices. Polygons may be concave, and those with under 3 corners are dropped.

    The order decides which points a seed draws, and it is trimesh's: the triangles, the first
    halves of the quads, their second halves, then the rest. With `in_place` it is the polygons'.
    """
    if isinstance(polygons, np.ndarray):
        sizes, flat = np.full(len(polygons), polygons.shape[1]), polygons.ravel()
    else:
        sizes = np.fromiter(map(len, polygons), np.int64, len(polygons))
        flat = np.array([corner for polygon in polygons for corner in polygon])
    if not np.all((flat >= 0) & (flat < len(vertices))):
        raise ValueError(f"a face has a corner that is not one of its {len(vertices)} vertices")
    flat, starts = flat.astype(np.int64), np.cumsum(sizes) - sizes
    vertices = vertices.astype(np.float64)
    parts, ranks = [np.empty((0, 3), np.int64)], [np.empty(0, np.int64)]
    for size in np.unique(sizes[sizes >= 3]):
        which = np.flatnonzero(sizes == size)
        triangles = _split(vertices, flat[starts[which, None] + np.arange(size)])
        tier = np.arange(2) + 1 if size == 4 else np.full(size - 2, 0 if size == 3 else 3)
        parts.append(triangles.reshape(-1, 3))
        ranks.append((which[:, None] + tier * (0 if in_place else len(sizes))).ravel())
    return np.concatenate(parts)[np.argsort(np.concatenate(ranks), kind="stable")]


def sample_surface(fields: dict[str, np.ndarray], faces: np.ndarray, options: ReadOptions) -> Scan:
    """Points spread evenly by area, with their faces' normals.

    `fields` are the vertices', x, y and z first. Any other is interpolated across each face.
    """
    import trimesh

    columns = list(fields.values())
    triangles = np.stack(columns[:3], axis=1).astype(np.float64)[faces]
    corners = triangles.reshape(-1, 3)
    mesh = trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3), process=False)
    if not np.isfinite(corners).all() or not mesh.area > 0:
        raise ValueError("its faces have no area, or are not finite")
    points, drawn = trimesh.sample.sample_surface(mesh, options.mesh_points, seed=options.seed)[:2]
    surface = np.hstack([points, mesh.face_normals[drawn]])
    others = [name for name in list(fields)[3:] if meaning(name) not in NORMALS]

    barycentric: Any = trimesh.triangles.points_to_barycentric

    def column(index: int) -> np.ndarray:
        if index < 6:
            return surface[:, index]
        weights = barycentric(triangles[drawn], points)
        return np.asarray(np.einsum("pk,pk->p", weights, fields[others[index - 6]][faces[drawn]]))

    return Scan([*XYZ, *NORMALS, *others], lambda chosen: np.stack([*map(column, chosen)], axis=1))
