"""A scan whose points are read a piece at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import RowFile

PIECE_POINTS = 1 << 18
Columns = Callable[[int], np.ndarray]  # Gives one column of a piece, as it is stored.


class Piece(NamedTuple):
    start: int
    stop: int


class Tile:
    """Its `titles` and `in_order` are those of a `Scan`."""

    def __init__(
        self, name: str, count: int, titles: Sequence[str], in_order: list[int] | None = None
    ) -> None:
        self.name, self.count, self.titles, self.in_order = name, count, list(titles), in_order
        self.scaling: dict[int, tuple[float, float]] = {}  # A column's scale and offset.
        self.class_names: dict[int, str] = {}  # What the format or the data set calls its codes.

    def unpack(self, progress: Progress) -> None:
        """Does whatever slow work must come before the first `read`."""

    def read(self, piece: Piece) -> Columns:
        raise NotImplementedError

    def pieces(self) -> list[Piece]:
        starts = range(0, self.count, PIECE_POINTS)
        return [Piece(start, min(start + PIECE_POINTS, self.count)) for start in starts]

    def values(self, columns: Columns, column: int) -> np.ndarray:
        """The column in its real units."""
        if column not in self.scaling:
            return columns(column)
        scale, offset = self.scaling[column]
        return columns(column) * np.float64(scale) + offset


class MemoryTile(Tile):
    def __init__(
        self,
        name: str,
        titles: Sequence[str],
        columns: Sequence[np.ndarray],
        in_order: list[int] | None = None,
    ) -> None:
        super().__init__(name, len(columns[0]), titles, in_order)
        self.columns = columns

    def read(self, piece: Piece) -> Columns:
        return lambda column: self.columns[column][piece.start : piece.stop]


class RecordTile(Tile):
    """A file of records of one size, whose fields are its columns."""

    def __init__(
        self, count: int, titles: Sequence[str], records: RowFile, in_order: list[int] | None = None
    ) -> None:
        super().__init__(records.name, count, titles, in_order)
        self.records = records

    def read(self, piece: Piece) -> Columns:
        records, names = self.records.read(*piece), self.records.dtype.names or ()
        return lambda column: records[names[column]]
