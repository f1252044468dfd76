"""One cloud from a scanner's or a modeller's file. Each library is imported on first use."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from onecu._errors import reading
from onecu._native import Error
from onecu._table import read_table

MESH_POINTS = 2048
MAX_MESH_POINTS = 100_000_000
TABLE_SUFFIXES = (".xyz", ".csv", ".txt", ".tsv", ".pts", ".asc")
MESH_SUFFIXES = (".ply", ".off", ".obj")
SCAN_SUFFIXES = (*MESH_SUFFIXES, ".pcd", ".las", ".laz", ".npy", *TABLE_SUFFIXES)


def _sample_surface(triangles: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Points spread evenly over [faces, 3, 3], each followed by its face's normal."""
    import trimesh

    corners = triangles.reshape(-1, 3)
    mesh = trimesh.Trimesh(corners, np.arange(len(corners)).reshape(-1, 3), process=False)
    if not mesh.area > 0:
        raise ValueError("its faces have no area, or are not finite")
    points, faces = trimesh.sample.sample_surface(mesh, count, seed=seed)[:2]
    return np.hstack([points, mesh.face_normals[faces]])


def _read_mesh(path: Path, mesh_points: int, seed: int) -> np.ndarray:
    from trimesh.exchange import obj, off, ply
    from trimesh.geometry import triangulate_quads

    loaded: Any
    if path.suffix.lower() == ".ply":
        with path.open("rb") as file:
            loaded = ply.load_ply(file, fix_texture=False, skip_materials=True)
        declared = loaded["metadata"]["_ply_raw"].get("vertex", {}).get("length", 0)
        if len(loaded.get("vertices", ())) != declared:
            raise ValueError(f"it is cut short of its {declared} vertices")
    else:
        text = io.StringIO(path.read_text(encoding="utf-8-sig", errors="replace"))
        is_off = path.suffix.lower() == ".off"
        loaded = off.load_off(text) if is_off else obj.load_obj(text, skip_materials=True)

    parts = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
    triangles = [
        np.asarray(part["vertices"], np.float64)[triangulate_quads(part["faces"])]
        for part in parts
        if part.get("faces") is not None and len(part["faces"])
    ]
    if triangles:
        return _sample_surface(np.concatenate(triangles), mesh_points, seed)
    if not parts:
        return np.empty((0, 3))
    columns = (parts[0].get(name) for name in ("vertices", "vertex_normals"))
    return np.hstack([column for column in columns if column is not None])


def _read_pcd(path: Path) -> np.ndarray:
    from pypcd4.pypcd4 import PointCloud

    cloud = PointCloud.from_path(path)
    normals = ("normal_x", "normal_y", "normal_z")
    values = cloud.numpy(("x", "y", "z", *(normals if set(normals) <= set(cloud.fields) else ())))
    if len(values) != cloud.metadata.points:
        raise ValueError(f"it has {len(values)} of its {cloud.metadata.points} points")
    # In PCD, a NaN marks a direction from which nothing came back.
    measured: np.ndarray = values[~np.isnan(values[:, :3]).any(axis=1)]
    return measured


def _read_las(path: Path) -> np.ndarray:
    import laspy

    with laspy.open(path) as file:
        declared, points = file.header.point_count, np.asarray(file.read().xyz)
    if len(points) != declared:
        raise ValueError(f"it has {len(points)} of its {declared} points")
    return points


def select_channels(points: np.ndarray, channels: int, name: object) -> np.ndarray:
    """The first `channels` columns, checked. Wider rows are likelier to be [channels, points]."""
    if points.ndim != 2 or points.dtype.kind not in "fiu" or points.shape[1] > max(16, channels):
        shape = list(points.shape)
        raise Error(f"{name}: holds {points.dtype} {shape}; expected numbers [points, channels]")
    if len(points) == 0:
        raise Error(f"{name}: has no points")
    if points.shape[1] < channels:
        raise Error(f"{name}: {channels} channels are needed, and it has {points.shape[1]}")
    points = np.array(points[:, :channels], np.result_type(points, np.float32), order="C")
    if not (finite := np.isfinite(points).all(axis=1)).all():
        raise Error(f"{name}: point {finite.argmin()} has a NaN or infinite value")
    return points


def read_cloud(
    path: str | PathLike[str], *, channels: int = 3, mesh_points: int = MESH_POINTS, seed: int = 0
) -> np.ndarray:
    """[points, channels] from a PLY, PCD, LAS, OFF, OBJ, XYZ, CSV or .npy file.

    Six channels are xyz and normals. A file with faces gives `mesh_points` points of its surface,
    drawn from `seed`; any other gives all its points. The result is float32 only where that loses
    nothing.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if channels < 3 or seed < 0 or not 1 <= mesh_points <= MAX_MESH_POINTS:
        raise Error(
            f"channels must be at least 3, mesh_points 1 to {MAX_MESH_POINTS} and seed at least 0"
        )
    with reading(path, suffix[1:].upper()):
        if suffix in MESH_SUFFIXES:
            points = _read_mesh(path, mesh_points, seed)
        elif suffix in TABLE_SUFFIXES:
            points = read_table(path, channels)
        elif suffix == ".pcd":
            points = _read_pcd(path)
        elif suffix in (".las", ".laz"):
            points = _read_las(path)
        elif suffix == ".npy":
            points = np.load(path, mmap_mode="r", allow_pickle=False)
        else:
            raise Error(f"{path}: expected a cloud in one of {' '.join(SCAN_SUFFIXES)}")
        return select_channels(points, channels, path)
