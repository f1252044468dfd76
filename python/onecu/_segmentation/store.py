"""Labelled tiles in one temporary file, from which training reads just the points that it draws.

The points are sorted into cells, a quarter of a block wide, and shuffled within each. So any square
of 4 x 4 cells is a block, and a run of a cell's rows is a random sample of that cell.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onecu._segmentation.grid import Grid
from onecu._segmentation.layout import Placement
from onecu._segmentation.points import Points
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.sorted_tile import (
    Bucket,
    SortedTile,
    count_blocks,
    row_type,
    shuffled_by_block,
)
from onecu._segmentation.workers import in_threads

CELLS_PER_BLOCK = 4


class Window(NamedTuple):
    """A block, by its tile and its first cell."""

    tile: int
    column: int
    row: int


@dataclass(frozen=True)
class Cells:
    """An entry for each cell that holds points, ordered by tile, column and row."""

    tile: np.ndarray
    column: np.ndarray
    row: np.ndarray
    count: np.ndarray
    start: np.ndarray  # Of its rows in the file.
    codes: np.ndarray  # A row (cell, code, points) for each code in each cell.


@dataclass(frozen=True)
class _StoredTile:
    first_cell: int
    keys: np.ndarray
    rows: int
    cell_size: float
    origin: np.ndarray
    extent: np.ndarray


class Store:
    """With no `block`, each tile is one cell and one block. A row's tag is its class code."""

    def __init__(self, block: float | None, features: int, scratch: Scratch) -> None:
        self.block, self.span = block, CELLS_PER_BLOCK if block else 1
        self.file, self._sorting = (scratch.rows(row_type(features)) for _ in range(2))
        self.tiles: list[_StoredTile] = []
        self._counts: list[np.ndarray] = []
        self._codes: list[np.ndarray] = []
        self._moments = np.zeros((3, features))  # Counts, sums and sums of squares.
        self._cell_count = self._row_count = 0

    def add(self, points: Points) -> None:
        grid = Grid.of(points, self.block and self.block / self.span)
        (blocks,) = count_blocks([grid])
        number, first_cell = len(self.tiles), self._cell_count
        tile = SortedTile(grid, blocks, self._sorting, lambda _, c: points.codes(c), 1, [number, 1])

        def shuffle(bucket: Bucket) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows = tile.file.gather(bucket.starts, bucket.lengths)
            rng = np.random.default_rng([number, 2, bucket.number])
            rows = rows.take(shuffled_by_block(rows, rng))
            pairs = (rows["block"].astype(np.int64) << 32) + rows["tag"] + 1
            pairs, counts = np.unique(pairs, return_counts=True)
            codes = np.stack([first_cell + (pairs >> 32), (pairs & 0xFFFFFFFF) - 1, counts], axis=1)
            values = np.ascontiguousarray(rows["features"].T, np.float64)
            values[~(finite := np.isfinite(values))] = 0
            return rows, codes, np.stack([finite.sum(1), values.sum(1), np.square(values).sum(1)])

        for rows, codes, moments in in_threads(shuffle, tile.buckets()):
            self.file.write(self._row_count, rows)
            self._row_count += len(rows)
            self._codes.append(codes)
            self._moments += moments
        self._counts.append(blocks.counts)
        self._cell_count += len(blocks.keys)
        self.tiles.append(
            _StoredTile(first_cell, blocks.keys, grid.rows, grid.size, points.origin, points.extent)
        )

    def finish(self) -> None:
        """Sets `cells`, once every tile has been added."""
        self._sorting.file.close()
        counts = np.concatenate(self._counts)
        places = np.concatenate([np.divmod(tile.keys, tile.rows) for tile in self.tiles], axis=1)
        tiles = np.repeat(np.arange(len(self.tiles)), [len(tile.keys) for tile in self.tiles])
        starts, codes = np.cumsum(counts) - counts, np.concatenate(self._codes)
        self.cells = Cells(tiles, places[0], places[1], counts, starts, codes)

    def feature_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each feature."""
        mean, squares = self._moments[1:] / np.maximum(self._moments[0], 1)
        return mean, np.sqrt(np.maximum(squares - mean**2, 0))

    def cells_in(self, window: Window) -> np.ndarray:
        tile, steps = self.tiles[window.tile], np.arange(self.span)
        rows = np.arange(max(window.row, 0), min(window.row + self.span, tile.rows))
        keys = ((window.column + steps)[:, None] * tile.rows + rows).ravel()
        places = np.searchsorted(tile.keys[:-1], keys)
        return np.asarray(tile.first_cell + places[tile.keys[places] == keys])

    def read(
        self, window: Window, cells: np.ndarray, firsts: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """A run of each cell, which may wrap around. x and y are from the window's centre."""
        starts = self.cells.start[cells]
        before = np.minimum(lengths, self.cells.count[cells] - firsts)
        rows = self.file.gather(
            np.stack([starts + firsts, starts], axis=1).ravel().tolist(),
            np.stack([before, lengths - before], axis=1).ravel().tolist(),
        )
        size, middle = self.tiles[window.tile].cell_size, (self.span - 1) / 2
        rows["x"] += np.repeat((self.cells.column[cells] - window.column - middle) * size, lengths)
        rows["y"] += np.repeat((self.cells.row[cells] - window.row - middle) * size, lengths)
        return rows

    def placement(self, windows: Sequence[Window]) -> Placement:
        tiles = [self.tiles[window.tile] for window in windows]
        sizes = np.array([[tile.cell_size] for tile in tiles])
        centres = (np.array(windows)[:, 1:] + self.span / 2) * sizes
        origins, extents = [tile.origin for tile in tiles], [tile.extent for tile in tiles]
        return Placement(centres, np.array(origins), np.array(extents))
