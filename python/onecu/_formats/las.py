"""LAS and LAZ, through laspy and LASzip."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onecu._formats.scan import XYZ, ReadOptions, Scan, require_count, require_point_limit

PIECE_BYTES = 32 << 20
RECORD_HEADER_BYTES = 54
COMPRESSED = 0x80


def require_header_that_fits(path: Path) -> None:
    """laspy and LASzip take these counts on trust, and make room for them."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(105)
        if len(header) < 105 or header[:4] != b"LASF":
            raise ValueError("it does not start with a LAS header")
        points_start, records, point_format = struct.unpack_from("<IIB", header, 96)
        if not records * RECORD_HEADER_BYTES <= points_start <= size:
            raise ValueError("its header declares more than the file holds")
        file.seek(points_start)  # Compressed points start with the place of their chunk table.
        if point_format & COMPRESSED and (table := int.from_bytes(file.read(8), "little")) < size:
            file.seek(table + 4)
            if table > points_start and int.from_bytes(file.read(4), "little") > size:
                raise ValueError("its table of compressed chunks is damaged")


def read_las(path: Path, options: ReadOptions) -> Scan:
    import laspy
    import laszip

    require_header_that_fits(path)
    # The other decompressor, lazrs, panics or aborts the process on some damaged files.
    with laspy.open(path, laz_backend=laspy.LazBackend.Laszip, read_evlrs=False) as file:
        header, point_bytes = file.header, file.header.point_format.size
        require_point_limit(declared := header.point_count)
        if not header.are_points_compressed:
            room = (path.stat().st_size - header.offset_to_point_data) // point_bytes
            require_count(min(room, declared), declared, "points")
        try:
            pieces = list(file.chunk_iterator(PIECE_BYTES // point_bytes))
        except laszip.LaszipError as error:
            raise ValueError(f"its compressed points are damaged or cut short: {error}") from None
    require_count(sum(map(len, pieces)), declared, "points")
    others = list(header.point_format.dimensions)[3:]
    titles = [*XYZ, *(dimension.name for dimension in others if dimension.num_elements == 1)]

    def read(chosen: Sequence[int]) -> np.ndarray:
        parts = [np.stack([np.asarray(p[titles[i]]) for i in chosen], axis=1) for p in pieces]
        return np.concatenate([np.empty((0, len(chosen))), *parts])

    return Scan(titles, read)
