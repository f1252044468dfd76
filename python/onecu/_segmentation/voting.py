"""Gives every point a label.

Each vote covers the tile with its own grid, shifted along the diagonal, so every point is in one
block of each. A block's points are shuffled and dealt into clouds of the model's size. The last
cloud is filled up with points of the first, which only serve as neighbours there.

A point's ballot is its likeliest class. It counts by that class's probability, and by the point's
distance from the block's edges, where the model sees only half of the surroundings.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onecu._segmentation.grid import Grid
from onecu._segmentation.layout import Layout, Placement
from onecu._segmentation.points import Points
from onecu._segmentation.predictor import PointModel, best_classes, predict_clouds
from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import RowFile, Scratch
from onecu._segmentation.sorted_tile import (
    Bucket,
    SortedTile,
    count_blocks,
    row_type,
    shuffled_by_block,
)
from onecu._segmentation.tile import Columns, Piece
from onecu._segmentation.workers import in_threads

BALLOT = np.dtype([("place", "i4"), ("label", "i4"), ("weight", "f4"), ("support", "f4")])
RESULT = np.dtype([("label", "i4"), ("confidence", "f4")])  # The label is a code, or -1.
EDGE_WEIGHT = 0.02  # Along one axis, of a point on the edge. One in the centre has 1 more.


@dataclass
class _Clouds:
    bucket: Bucket
    ballots: np.ndarray  # In the order of the bucket's rows.
    sources: np.ndarray  # For each row, where its vote is among the clouds' points.
    inputs: np.ndarray
    categories: np.ndarray


def _place_in_piece(piece: Piece, _: Columns) -> np.ndarray:
    return np.arange(piece.stop - piece.start, dtype=np.int32)


class _Vote:
    """One pass of the model over the tile."""

    def __init__(
        self, tile: SortedTile, layout: Layout, category: int, seed: list[int], ballots: RowFile
    ) -> None:
        self.tile, self.layout, self.category = tile, layout, category
        self.seed, self.ballots = seed, ballots

    def cast(self, model: PointModel, progress: Progress) -> Iterator[int]:
        """Yields the points of each bucket once it is done. Only this thread calls the model."""

        def predict(clouds: _Clouds) -> tuple[_Clouds, list[np.ndarray]]:
            with progress.timing("model"):
                return clouds, predict_clouds(model, self.layout, clouds.inputs, clouds.categories)

        return in_threads(self._record, map(predict, in_threads(self._deal, self.tile.buckets())))

    def _deal(self, bucket: Bucket) -> _Clouds:
        grid, size = self.tile.grid, self.layout.points
        rows = self.tile.file.gather(bucket.starts, bucket.lengths)
        order = shuffled_by_block(rows, np.random.default_rng([*self.seed, bucket.number]))
        first_block = rows["block"].min()
        counts = np.bincount(rows["block"] - first_block)
        starts, clouds = np.cumsum(counts) - counts, -(-counts // size)
        first_clouds = np.cumsum(clouds) - clouds
        blocks = np.repeat(np.arange(len(counts)), clouds)

        turns = np.arange(len(blocks)) - first_clouds[blocks]
        places = (turns * size).astype(np.int32)[:, None] + np.arange(size, dtype=np.int32)
        places %= counts[blocks, None].astype(np.int32)
        dealt = rows.take(order.take(places + starts[blocks, None]))
        centres = grid.centres(self.tile.blocks.keys[first_block + blocks])
        placement = Placement(centres, grid.points.origin, grid.points.extent)
        sources = np.empty(len(rows), np.int64)
        sources[order] = np.arange(len(rows)) + np.repeat(first_clouds * size - starts, counts)

        ballots = np.empty(len(rows), BALLOT)
        ballots["place"], ballots["weight"] = rows["tag"], 1
        if self.layout.block:
            for axis in "xy":
                ballots["weight"] *= 1 + EDGE_WEIGHT - np.abs(rows[axis]) * (2 / grid.size)
        inputs = self.layout.inputs(dealt, placement)
        return _Clouds(bucket, ballots, sources, inputs, np.full(len(blocks), self.category))

    def _record(self, predicted: tuple[_Clouds, list[np.ndarray]]) -> int:
        clouds, results = predicted
        labels, probabilities = best_classes(self.layout, results, clouds.categories)
        ballots = clouds.ballots
        ballots["label"] = labels.take(clouds.sources)
        ballots["support"] = probabilities.take(clouds.sources) * ballots["weight"]
        self.ballots.scatter(clouds.bucket.starts, clouds.bucket.lengths, ballots)
        return len(ballots)


def _tally(ballots: list[np.ndarray], count: int, codes: np.ndarray) -> np.ndarray:
    """The result for a piece of `count` points. The earliest vote wins a tie."""
    labels = np.full((len(ballots), count), -1, np.int32)
    support, weight = np.zeros(labels.shape, np.float32), np.zeros(count, np.float32)
    for vote, cast in enumerate(ballots):
        places = cast["place"].astype(np.intp)
        labels[vote][places], support[vote][places] = cast["label"], cast["support"]
        weight[places] += cast["weight"]
    winner, most = labels[0], np.zeros(count, np.float32)
    for candidate in labels:
        total = (support * (labels == candidate)).sum(axis=0)
        winner, most = np.where(total > most, candidate, winner), np.maximum(total, most)
    result = np.empty(count, RESULT)
    result["label"] = np.append(codes, -1).take(winner)
    result["confidence"] = np.minimum(most / np.maximum(weight, 1e-30), 1)
    return result


def label_points(
    model: PointModel,
    layout: Layout,
    points: Points,
    results: RowFile,
    *,
    votes: int,
    seed: int,
    category: int,
    folder: Path,
    progress: Progress,
) -> None:
    """Writes a RESULT for each point, in the tile's order."""
    grids = [Grid.of(points, layout.block, vote / votes) for vote in range(votes)]
    with Scratch(folder) as scratch:
        rows = scratch.rows(row_type(len(points.features)))
        ballots, done = [scratch.rows(BALLOT) for _ in grids], 0
        with progress.timing("sort"):
            counted = count_blocks(grids)
        for vote, (grid, blocks) in enumerate(zip(grids, counted, strict=True)):
            with progress.timing("sort"):
                tile = SortedTile(
                    grid, blocks, rows, _place_in_piece, layout.points, [seed, vote, 1]
                )
            with progress.timing("clouds"):
                one = _Vote(tile, layout, category, [seed, vote, 2], ballots[vote])
                for count in one.cast(model, progress):
                    done += count
                    progress.report("labelling", done / (votes * points.survey.count))

        def tally(item: tuple[Piece, int]) -> None:
            (start, stop), length = item
            cast = [file.read(start, start + length) for file in ballots]
            results.write(start, _tally(cast, stop - start, np.array(layout.codes, np.int32)))

        with progress.timing("vote"):
            list(in_threads(tally, zip(points.tile.pieces(), tile.piece_lengths, strict=True)))
