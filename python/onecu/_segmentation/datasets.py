"""The layouts in which S3DIS and ShapeNet part are distributed."""

from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import h5py
import numpy as np

from onecu._cloud_files import MAX_VALUES
from onecu._errors import note, reading
from onecu._formats.scan import COLOURS, NORMALS, XYZ, ReadOptions
from onecu._scans import read_scan
from onecu._segmentation.tile import MemoryTile, Piece, Tile
from onecu_files.hdf5 import require_stored

S3DIS_CLASSES = (
    *("ceiling", "floor", "wall", "beam", "column", "window", "door", "table", "chair", "sofa"),
    *("bookcase", "board", "clutter"),
)
_PART_COUNTS = {
    "airplane": 4,
    "bag": 2,
    "cap": 2,
    "car": 4,
    "chair": 4,
    "earphone": 3,
    "guitar": 3,
    "knife": 2,
    "lamp": 4,
    "laptop": 2,
    "motorbike": 6,
    "mug": 2,
    "pistol": 3,
    "rocket": 3,
    "skateboard": 3,
    "table": 3,
}
SHAPENET_PARTS = {
    name: list(range(end - count, end))
    for (name, count), end in zip(
        _PART_COUNTS.items(), accumulate(_PART_COUNTS.values()), strict=True
    )
}
SHAPENET_CLASSES = sum(_PART_COUNTS.values())
SHAPENET_INDEX = "synsetoffset2category.txt"


def name_columns(tile: Tile) -> None:
    """Gives titles to the unnamed rows of S3DIS and of ShapeNet part, with or without labels."""
    width = len(tile.titles)
    if any(tile.titles) or width not in (6, 7) or not tile.count:
        return
    columns = tile.read(Piece(0, min(tile.count, 4096)))
    triple = np.stack([columns(i) for i in (3, 4, 5)], axis=1)
    if width == 7 and not np.isin(columns(6), range(-1, SHAPENET_CLASSES)).all():
        return
    if np.allclose(np.median(np.linalg.norm(triple, axis=1)), 1, atol=0.01):
        names = NORMALS
    elif np.isin(triple, range(256)).all():
        names = COLOURS
    else:
        return
    tile.titles = [*XYZ, *names, "label"][:width]
    if names == COLOURS and Path(tile.name).name.startswith("Area_"):
        tile.class_names = dict(enumerate(S3DIS_CLASSES))
    note(f"took {width} unnamed columns as {', '.join(tile.titles)}; --columns chooses otherwise")


def is_room(path: Path) -> bool:
    return (path / "Annotations").is_dir()


def read_room(folder: Path, options: ReadOptions) -> Tile:
    """A room as S3DIS publishes it, with a file for each object, such as chair_3.txt."""
    titles, objects, unknown = (*XYZ, *COLOURS), [], set()
    options = ReadOptions(
        6, titles, options.columns or titles, options.decimal, checks_rows=not options.columns
    )
    for path in sorted((folder / "Annotations").glob("[!.]*.[tT][xX][tT]")):
        points = read_scan(path, options).points
        kind = path.stem.partition("_")[0].lower()
        if kind not in (*S3DIS_CLASSES, "stairs"):  # S3DIS's own stairs count as clutter.
            unknown.add(kind)
        code = S3DIS_CLASSES.index(kind if kind in S3DIS_CLASSES else "clutter")
        objects.append(np.column_stack([points, np.full(len(points), code)]))
    if unknown:
        note(f"{folder}: took {', '.join(sorted(unknown))} as clutter; S3DIS has no such class")
    if not objects:
        raise ValueError("its folder Annotations holds no .txt file")
    tile = MemoryTile(str(folder), [*titles, "label"], list(np.concatenate(objects).T))
    tile.class_names = dict(enumerate(S3DIS_CLASSES))
    return tile


def _shape(name: str, source: h5py.Group, points: str, row: int | tuple[()]) -> Tile:
    def first_of(*keys: str) -> np.ndarray | None:
        for dataset in (source[key] for key in keys if key in source):
            require_stored(dataset, MAX_VALUES)
            return np.asarray(dataset[row])
        return None

    xyz = first_of(points)
    if xyz is None or xyz.ndim != 2 or xyz.shape[1] < 3:
        raise ValueError(f"{points} is not [points, channels]")
    fields = dict(zip(XYZ, xyz.T, strict=False))
    if (normals := first_of("normals", "normal")) is not None:
        fields |= zip(NORMALS, normals.T, strict=True)
    if (parts := first_of("parts", "pid", "seg", "label_seg")) is not None:
        fields["label"] = parts.ravel()
    if any(len(values) != len(xyz) for values in fields.values()):
        raise ValueError("its points, normals and parts differ in number")
    return MemoryTile(name, list(fields), list(fields.values()))


def read_shapes(path: Path) -> Iterator[Tile]:
    """An HDF5 file with a group for each shape, or with the stacks `data` and `pid`."""
    with reading(path, "HDF5 shapes"), h5py.File(path) as file:
        if isinstance(file.get("data"), h5py.Dataset):
            for row in range(len(file["data"])):
                yield _shape(f"{path}:{row}", file, "data", row)
        else:
            for name in sorted(file):
                yield _shape(f"{path}:{name}", file[name], "points", ())


def shapenet_category(codes: np.ndarray) -> str | None:
    """The category that has all these parts."""
    found = set(codes.tolist())
    return next((name for name, parts in SHAPENET_PARTS.items() if found <= set(parts)), None)
