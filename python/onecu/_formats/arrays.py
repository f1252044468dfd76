"""Arrays of numbers: NumPy's files, and the raw float32 rows of KITTI and nuScenes."""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onecu._formats.scan import (
    COLOURS,
    NAME_THE_COLUMNS,
    NORMALS,
    XYZ,
    ReadOptions,
    Scan,
    column_reader,
    require_count,
    require_rows_of_points,
)
from onecu._formats.titles import find_axes

MAX_UNNAMED_COLUMNS = 16
POINT_ARRAYS = ("points", "xyz", "pos", "positions", "coord", "coords", "vertices", "pc", "data")
TRIPLES = {"normal": NORMALS, "normals": NORMALS, "rgb": COLOURS}
TRIPLES |= dict.fromkeys(("color", "colors", "colours"), COLOURS)
KITTI = (*XYZ, "intensity")
NUSCENES = (*KITTI, "ring")


def array_scan(values: np.ndarray, options: ReadOptions, titles: Sequence[str] = ()) -> Scan:
    """The rows of [points, channels]. The caller's `columns` outrank the file's own `titles`."""
    titles = options.columns or titles
    widest = math.inf if titles else max(MAX_UNNAMED_COLUMNS, options.channels)
    if values.ndim != 2 or values.dtype.kind not in "fiu" or values.shape[1] > widest:
        hint = f"; transpose it, or {NAME_THE_COLUMNS}" * (values.ndim == 2 and values.size > 0)
        raise ValueError(
            f"it holds {values.dtype} {list(values.shape)}, not numbers [points, channels]{hint}"
        )
    rows, width = values.shape
    if len(titles) > width:
        raise ValueError(f"it has {width} columns, and {len(titles)} are named")
    if not titles and width != options.channels:
        require_rows_of_points(rows, width)
    return Scan(
        [*titles, *[""] * (width - len(titles))],
        lambda chosen: np.take(np.asarray(values), chosen, axis=1),
        list(range(width)),
    )


def _stored_scan(values: np.ndarray, options: ReadOptions) -> Scan:
    if values.dtype.names:
        return _arrays_scan({name: values[name] for name in values.dtype.names}, options)
    return array_scan(values[0] if values.ndim == 3 and len(values) == 1 else values, options)


def _fields(arrays: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    """Those of the arrays that have a number, a normal or a colour for each of `count` points."""
    fields = {}
    for name, values in arrays.items():
        if values.shape in ((count,), (count, 1)):
            fields[name] = values.ravel()
        elif values.shape == (count, 3) and name.lower() in TRIPLES:
            fields |= dict(zip(TRIPLES[name.lower()], values.T, strict=True))
    return fields


def _arrays_scan(arrays: dict[str, np.ndarray], options: ReadOptions) -> Scan:
    """Arrays named x, y and z, or one of points, with the others as further fields."""
    numeric = {name: values for name, values in arrays.items() if values.dtype.kind in "fiu"}
    vectors = [name for name, values in numeric.items() if values.ndim == 1]
    if axes := find_axes(vectors):
        return Scan.of_fields(_fields(numeric, len(numeric[vectors[axes[0]]])))
    tables = [name for name, a in numeric.items() if a.ndim == 2 and name.lower() not in TRIPLES]
    tables = [name for name in tables if name.lower() in POINT_ARRAYS] or tables
    if len(tables) != 1:
        names = ", ".join(arrays) or "none"
        raise ValueError(f"expected one array named points, or x, y and z; it has {names}")
    points = numeric.pop(tables[0])
    scan = array_scan(points, options, XYZ if points.shape[1] == 3 else ())
    others = _fields(numeric, len(points))
    return Scan(
        [*scan.titles, *others], column_reader([*points.T, *others.values()]), scan.in_order
    )


def read_npy(path: Path, options: ReadOptions) -> Scan:
    return _stored_scan(np.lib.format.open_memmap(path, mode="r"), options)


def read_npz(path: Path, options: ReadOptions) -> Scan:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in (m for m in archive.infolist() if m.filename.endswith(".npy")):
            with archive.open(member) as file:
                is_short = np.lib.format.read_magic(file) == (1, 0)
                shape, _, kind = (
                    np.lib.format.read_array_header_1_0
                    if is_short
                    else np.lib.format.read_array_header_2_0
                )(file)
                if kind.hasobject:  # Reading it would run a pickle.
                    continue
                declared = math.prod(shape) * kind.itemsize
                require_count(min(member.file_size, declared), declared, "bytes")
                file.seek(0)
                arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
    if len(arrays) == 1:
        return _stored_scan(arrays.popitem()[1], options)
    return _arrays_scan(arrays, options)


def _fits(values: np.ndarray, layout: Sequence[str]) -> bool:
    """Whether raw numbers look like rows of this layout, since nothing in the file says so."""
    if len(values) % len(layout):
        return False
    rows = values[: 4096 * len(layout)].reshape(-1, len(layout)).astype(np.float64)
    rows = rows[~np.isnan(rows[:, :3]).any(axis=1)]
    sizes = np.abs(rows)
    if not len(rows) or not np.all((sizes == 0) | ((sizes > 1e-30) & (sizes < 1e9))):
        return False
    if np.any(rows[:, 3:] < 0) or np.any(rows[:, 4:] % 1):
        return False

    # At the true width, a number is most like the one above it.
    def change(width: int) -> float:
        return float(np.abs(rows.ravel()[width:] - rows.ravel()[:-width]).mean())

    rivals = [width for width in range(3, 9) if width % len(layout) and len(values) % width == 0]
    return len(rows) < 16 or all(change(w) > 0.5 * change(len(layout)) for w in rivals)


def read_bin(path: Path, options: ReadOptions) -> Scan:
    size = path.stat().st_size
    if size == 0 or size % (4 * (len(options.columns) or 1)):
        raise ValueError(f"its {size} bytes are not whole rows of float32")
    values = np.memmap(path, "<f4", mode="r")
    if options.columns:
        return array_scan(values.reshape(-1, len(options.columns)), options)
    is_sweep = path.name.lower().endswith(".pcd.bin")
    layouts = {"nuScenes": NUSCENES} | ({} if is_sweep else {"KITTI": KITTI})
    for maker, layout in layouts.items():
        if _fits(values, layout):
            scan = array_scan(values.reshape(-1, len(layout)), options, layout)
            scan.notes.append(f"took it as {maker} rows of {', '.join(layout)}")
            return scan
    raise ValueError(
        f"it is not float32 rows of KITTI's {', '.join(KITTI)}, or nuScenes' with a ring too; "
        "name its columns in order with --columns"
    )
