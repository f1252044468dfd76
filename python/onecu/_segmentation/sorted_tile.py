"""Brings the points of each block together, with a sort on disk whose memory does not grow.

Each piece of the tile is sorted by block, and written to its own place in a temporary file. A
bucket is a range of blocks with about BUCKET_POINTS points, so it is one run of rows in each piece.
A block that is larger than a bucket is dealt at random among several.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onecu._segmentation.grid import Grid
from onecu._segmentation.row_file import RowFile
from onecu._segmentation.tile import Columns, Piece
from onecu._segmentation.workers import in_threads

BUCKET_POINTS = 1 << 18
PLACE_BITS = 20


def row_type(features: int) -> np.dtype:
    """x and y are from the block's centre, and z is from the tile's origin.

    `block` is a place in the list of blocks. `tag` is the caller's own.
    """
    position = [("z", "f8"), ("x", "f4"), ("y", "f4")]
    return np.dtype([*position, ("block", "i4"), ("tag", "i4"), ("features", "f4", (features,))])


class Blocks(NamedTuple):
    keys: np.ndarray  # Ascending.
    counts: np.ndarray

    def joined(self, other: "Blocks") -> "Blocks":
        keys, places = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([self.counts, other.counts]), len(keys))
        return Blocks(keys, counts.astype(np.int64))


class Bucket(NamedTuple):
    number: int
    starts: list[int]  # Of its runs in the file.
    lengths: list[int]


def count_blocks(grids: Sequence[Grid]) -> list[Blocks]:
    """The blocks that hold points, for grids that differ only in their shifts."""
    points = grids[0].points

    def count(piece: Piece) -> list[Blocks]:
        columns = points.tile.read(piece)
        x, y = grids[0].plan_position(columns, points.placed(columns))
        keys = (grid.keys(grid.index(x), grid.index(y)) for grid in grids)
        return [Blocks(*np.unique(own, return_counts=True)) for own in keys]

    counted = in_threads(count, points.tile.pieces())
    totals = next(counted)
    for more in counted:
        totals = [total.joined(blocks) for total, blocks in zip(totals, more, strict=True)]
    return totals


def _sorted_with_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable argsort, several times faster: each key carries its place in its low bits."""
    packed = keys.view(np.uint64) << np.uint64(PLACE_BITS)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    places = packed & np.uint64((1 << PLACE_BITS) - 1)
    return (packed >> np.uint64(PLACE_BITS)).view(np.int64), places.view(np.int64)


def _run_starts(ascending: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.r_[True, ascending[1:] != ascending[:-1]][: len(ascending)])


def shuffled_by_block(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An order of a bucket's rows that keeps each block together, and is random within it."""
    keys = (rows["block"] - rows["block"].min()).astype(np.int64) << 24
    keys |= rng.integers(1 << 24, size=len(rows), dtype=np.int32)
    return _sorted_with_order(keys)[1]


class SortedTile:
    """`tags` gives a number for each point of a piece. A block counts as a multiple of `unit`."""

    def __init__(
        self,
        grid: Grid,
        blocks: Blocks,
        file: RowFile,
        tags: Callable[[Piece, Columns], np.ndarray],
        unit: int,
        seed: Sequence[int],
    ) -> None:
        self.grid, self.blocks, self.file, self._tags, self._seed = grid, blocks, file, tags, seed
        self._parts = -(-blocks.counts // BUCKET_POINTS)
        self._first_part = np.cumsum(self._parts) - self._parts
        sizes = np.repeat(-(-blocks.counts // (self._parts * unit)) * unit, self._parts)
        self._bucket_of_part = (np.cumsum(sizes) - sizes) // BUCKET_POINTS
        runs = list(in_threads(self._write, grid.points.tile.pieces()))
        self.piece_lengths = [int(piece[:, 2].sum()) for piece in runs]
        self._runs = np.concatenate(runs)

    def buckets(self) -> Iterator[Bucket]:
        runs = self._runs[np.argsort(self._runs[:, 0], kind="stable")]
        for part in np.split(runs, _run_starts(runs[:, 0])[1:]):
            yield Bucket(int(part[0, 0]), part[:, 1].tolist(), part[:, 2].tolist())

    def _write(self, piece: Piece) -> np.ndarray:
        """Returns the bucket, the start and the length of each of its runs."""
        grid, points = self.grid, self.grid.points
        columns = points.tile.read(piece)
        placed = points.placed(columns)
        x, y = grid.plan_position(columns, placed)
        along_x, along_y = grid.index(x), grid.index(y)
        rows = np.empty(len(x), self.file.dtype)
        rows["x"], rows["y"] = grid.from_centre(x, along_x), grid.from_centre(y, along_y)
        rows["z"] = points.steps(columns(points.axes[2])[placed], 2, grid.step) * grid.step
        rows["tag"] = self._tags(piece, columns)[placed]
        for channel, column in enumerate(points.features):
            rows["features"][:, channel] = points.tile.values(columns, column)[placed]

        keys, order = _sorted_with_order(grid.keys(along_x, along_y))
        starts = _run_starts(keys)
        lengths = np.diff(starts, append=len(keys))
        blocks = np.searchsorted(self.blocks.keys, keys[starts])
        parts = np.repeat(self._first_part[blocks], lengths)
        rng = np.random.default_rng([*self._seed, piece.start])
        for run in np.flatnonzero(self._parts[blocks] > 1):
            span, count = slice(starts[run], starts[run] + lengths[run]), self._parts[blocks[run]]
            rng.shuffle(order[span])
            parts[span] += np.sort(rng.integers(count, size=lengths[run]))
        rows = rows.take(order)
        rows["block"] = np.repeat(blocks, lengths)
        self.file.write(piece.start, rows)

        buckets = self._bucket_of_part[parts]
        starts = _run_starts(buckets)
        lengths = np.diff(starts, append=len(buckets))
        return np.stack([buckets[starts], piece.start + starts, lengths], axis=1)
