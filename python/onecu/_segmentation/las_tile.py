"""A LAS or LAZ file as a tile."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from onecu._errors import note
from onecu._formats.las import require_header_that_fits
from onecu._formats.scan import XYZ, require_count
from onecu._native import Error
from onecu._segmentation.las_header import LASZIP, LasHeader
from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import RowFile, Scratch
from onecu._segmentation.tile import Columns, Piece, Tile

ASPRS_CLASSES = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    9: "water",
    10: "rail",
    11: "road surface",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    18: "high noise",
}


class LasTile(Tile):
    """A LAZ file is decompressed once, into a temporary file."""

    def __init__(self, path: Path, scratch: Scratch) -> None:
        import laspy

        require_header_that_fits(path)
        self.file = scratch.enter_context(path.open("rb"))
        self.header = header = LasHeader.read(self.file)
        self.point_format = laspy.PointFormat(header.point_format)
        self.extra_fields = header.extra_fields(self.point_format.size)
        self._standard = list(self.point_format.dimension_names)
        titles = [*XYZ, *self._standard[3:], *(field.name for field in self.extra_fields)]
        super().__init__(str(path), header.count, titles)

        if not all(0 < scale < math.inf and math.isfinite(at) for scale, at in header.scaling):
            raise ValueError("its scales and offsets are not those of real coordinates")
        self.scaling = dict(enumerate(header.scaling))
        for column, field in enumerate(self.extra_fields, len(self._standard)):
            if field.scaling:
                self.scaling[column] = field.scaling
        self.class_names = ASPRS_CLASSES

        record = np.dtype((np.void, header.point_size))
        if header.is_compressed:
            self.records = scratch.rows(record)
        else:
            end = header.evlrs[0].start if header.evlrs else path.stat().st_size
            room = max(end - header.points_start, 0) // header.point_size
            require_count(min(room, self.count), self.count, "points")
            if room > self.count:
                note(
                    f"{path}: its header counts {self.count} points, and it has room for {room}; "
                    "the rest was left out"
                )
            self.records = RowFile(self.file, record, path, header.points_start)

    def unpack(self, progress: Progress) -> None:
        if not self.header.is_compressed:
            return
        files = self.file.fileno(), self.records.file.fileno()
        words = *files, self.header.points_start, self.count, self.header.data_of(LASZIP).hex()
        program = Path(__file__).with_name("unpack_laz.py")
        done = 0
        with subprocess.Popen(
            [sys.executable, program, *map(str, words)],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=files,
        ) as unpacker:
            for done in map(int, unpacker.stdout or ()):
                if done < 0:
                    raise OSError(-done, os.strerror(-done), self.records.name)
                progress.report("reading", done / self.count)
        size = os.fstat(files[1]).st_size
        if done < self.count or size != self.count * self.header.point_size:
            raise Error(f"{self.name}: its compressed points are damaged or cut short")

    def read(self, piece: Piece) -> Columns:
        import laspy

        records = self.records.read(*piece)
        standard = laspy.PackedPointRecord(
            field_of(records, self.point_format.dtype(), 0), self.point_format
        )

        def column(index: int) -> np.ndarray:
            if index < len(self._standard):
                return np.asarray(standard[self._standard[index]])
            field = self.extra_fields[index - len(self._standard)]
            return field_of(records, field.dtype, field.position)

        return column


def field_of(records: np.ndarray, dtype: np.dtype, position: int) -> np.ndarray:
    """A view of the value at byte `position` of each record."""
    return np.ndarray(len(records), dtype, records, position, records.strides)
