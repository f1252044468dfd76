"""E57, through pye57. A file's scans are moved by their poses and joined."""

from pathlib import Path
from typing import Any

import numpy as np

from onecu._errors import import_optional
from onecu._formats.scan import XYZ, ReadOptions, Scan, require_count, require_point_limit

PIECE_POINTS = 1 << 18
CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")


def _read_fields(pye57: Any, file: Any, header: Any) -> dict[str, np.ndarray]:
    """Every field as float64. pye57's own read_scan gives colours 8 bits, and no normals."""
    library, names = pye57.libe57, header.point_fields
    require_point_limit(header.point_count)
    piece, buffers = np.empty((len(names), PIECE_POINTS)), library.VectorSourceDestBuffer()
    for name, row in zip(names, piece, strict=True):
        buffers.append(library.SourceDestBuffer(file, name, row, PIECE_POINTS, True, True))
    pieces, reader = [], header.points.reader(buffers)
    try:
        while count := reader.read():
            pieces.append(piece[:, :count].copy())
    finally:
        reader.close()
    require_count(sum(part.shape[1] for part in pieces), header.point_count, "points")
    return dict(zip(names, np.concatenate(pieces, axis=1), strict=True))


def _placed(pye57: Any, fields: dict[str, np.ndarray], header: Any) -> dict[str, np.ndarray]:
    """The points that the scanner measured, in the file's common frame."""
    is_cartesian = set(CARTESIAN) <= set(fields)
    xyz = np.stack([fields.pop(name) for name in (CARTESIAN if is_cartesian else SPHERICAL)], 1)
    invalid = fields.pop(f"{'cartesian' if is_cartesian else 'spherical'}InvalidState", None)
    if not is_cartesian:
        xyz = pye57.utils.convert_spherical_to_cartesian(xyz)
    rotation = header.rotation_matrix
    fields = dict(zip(XYZ, (xyz @ rotation.T + header.translation).T, strict=True)) | fields
    if {f"nor:normal{axis}" for axis in "XYZ"} <= set(fields):
        normals = np.stack([fields.pop(f"nor:normal{axis}") for axis in "XYZ"])
        fields |= dict(zip(("nx", "ny", "nz"), rotation @ normals, strict=True))
    return fields if invalid is None else {name: v[invalid == 0] for name, v in fields.items()}


def read_e57(path: Path, options: ReadOptions) -> Scan:
    pye57 = import_optional("pye57", f"{path}: reading E57")
    try:
        file = pye57.libe57.ImageFile(bytes(path), "r")
        try:
            headers = pye57.ScanHeader.from_data3d(file.root()["data3D"])
            scans = [
                _placed(pye57, _read_fields(pye57, file, header), header)
                for header in headers
                if header.point_count
            ]
        finally:
            file.close()
    except pye57.libe57.E57Exception as error:
        raise ValueError(str(error).strip().splitlines()[0]) from None
    if not scans:
        raise ValueError("it has no points")
    shared = [name for name in scans[0] if all(name in scan for scan in scans)]
    scan = Scan.of_fields({name: np.concatenate([s[name] for s in scans]) for name in shared})
    if len(scans) > 1:
        scan.notes.append("joined its scans into one cloud")
    return scan
