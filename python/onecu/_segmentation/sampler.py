"""The clouds that training draws from a store, and those on which it is validated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onecu._formats.titles import meaning
from onecu._segmentation.layout import Layout
from onecu._segmentation.predictor import PointModel, best_classes, predict_clouds
from onecu._segmentation.scores import Scores, confusion_of, shape_iou
from onecu._segmentation.store import Store, Window

VALIDATION_BATCH = 64
SCALE, SHAPE_SCALE, SHAPE_SHIFT = 1.1, 1.25, 0.1


class Batch(NamedTuple):
    inputs: np.ndarray  # float32 [clouds, points, channels].
    labels: np.ndarray  # int32 [clouds, points]. -1 counts in no loss or score.
    categories: np.ndarray  # [clouds].


class Sampler:
    """`features` are those of the store's that the layout takes, and each tile has a category.

    `labelled` has rows (cell, output, points), and `held` marks the held-out cells.
    """

    def __init__(
        self,
        store: Store,
        layout: Layout,
        features: list[int],
        categories: np.ndarray,
        labelled: np.ndarray,
        held: np.ndarray,
        ignore: Sequence[int],
    ) -> None:
        self.store, self.layout, self._features = store, layout, features
        self._categories, self._held, self._ignore = categories, held, ignore
        cells, trained = store.cells, labelled[~held[labelled[:, 0]]]
        self.class_counts = np.bincount(trained[:, 1], trained[:, 2], len(layout.codes))
        counts = np.bincount(labelled[:, 0], labelled[:, 2], len(held))
        # Every shape is drawn equally often, and a block as often as it has labelled points.
        self._chances = np.cumsum((counts if layout.block else counts > 0) * ~held)
        self.clouds = int(self._chances[-1] / (layout.points if layout.block else 1))

        corners = np.stack([cells.tile, cells.column, cells.row], axis=1)[held & (counts > 0)]
        corners[:, 1:] -= corners[:, 1:] % store.span
        self.validation: list[tuple[Window, int, int]] = []  # With a turn, and the number of turns.
        for window in (Window(*corner) for corner in np.unique(corners, axis=0).tolist()):
            count = int(cells.count[store.cells_in(window)].sum())
            turns = 1 if count <= layout.points else -(-count // (layout.points - store.span**2))
            self.validation += [(window, turn, turns) for turn in range(turns)]

    def draw(self, clouds: int, rng: np.random.Generator, augment: bool = True) -> Batch:
        """Each cloud is a block around a random labelled point, without any held-out point."""
        store, cells, size = self.store, self.store.cells, self.layout.points
        picks = np.searchsorted(self._chances, rng.random(clouds) * self._chances[-1], "right")
        windows, drawn = [], []
        for cell, (left, down) in zip(
            picks, rng.integers(store.span, size=(clouds, 2)), strict=True
        ):
            window = Window(cells.tile[cell], cells.column[cell] - left, cells.row[cell] - down)
            inside = store.cells_in(window)
            inside = inside[~self._held[inside]]
            counts = cells.count[inside]
            lengths = rng.multivariate_hypergeometric(counts, min(counts.sum(), size))
            rows = store.read(window, inside, rng.integers(counts), lengths)
            drawn.append(rows.take(np.resize(rng.permutation(len(rows)), size)))
            windows.append(window)
        batch = self._batch(windows, drawn)
        if augment:
            self._distort(batch.inputs, rng)
        return batch

    def score(self, model: PointModel, most: int | None = None) -> Scores:
        """On every held-out point once, or on a fixed sample of `most` clouds."""
        layout, classes = self.layout, len(self.layout.codes)
        chosen = np.random.default_rng(0).permutation(len(self.validation))[:most]
        parts = [np.isin(layout.codes, codes) for codes in layout.categories.values()]
        total, shapes = np.zeros((classes, classes), np.int64), dict[int, np.ndarray]()
        for first in range(0, len(chosen), VALIDATION_BATCH):
            entries = [self.validation[i] for i in chosen[first : first + VALIDATION_BATCH]]
            windows = [window for window, _, _ in entries]
            batch = self._batch(windows, [self._held_cloud(*entry) for entry in entries])
            results = predict_clouds(model, layout, batch.inputs, batch.categories)
            predicted, _ = best_classes(layout, results, batch.categories)
            total += confusion_of(batch.labels, predicted, classes)
            for i, (tile, _, _) in enumerate(windows if parts else ()):
                own = parts[batch.categories[i]]
                confusion = confusion_of(batch.labels[i], predicted[i], classes)[own][:, own]
                shapes[tile] = shapes.get(tile, 0) + confusion
        instance = float(np.mean([*map(shape_iou, shapes.values())])) if shapes else None
        return Scores.of(layout, total, instance)

    def _held_cloud(self, window: Window, turn: int, turns: int) -> np.ndarray:
        """This turn's share of each cell, filled up with neighbours whose labels are hidden."""
        cells, size = self.store.cells_in(window), self.layout.points
        counts = self.store.cells.count[cells]
        firsts = counts * turn // turns
        own = counts * (turn + 1) // turns - firsts
        lengths = np.clip(-(-counts * size // counts.sum()), own, counts)
        rows = self.store.read(window, cells, firsts, lengths)
        is_own = np.concatenate([np.arange(n) < k for n, k in zip(lengths, own, strict=True)])
        rows["tag"][~is_own] = -1
        rng = np.random.default_rng([*window, turn])
        kept = rng.permutation(np.argsort(rng.random(len(rows)) - is_own)[:size])
        cloud = rows.take(np.resize(kept, size))
        cloud["tag"][len(kept) :] = -1
        return cloud

    def _batch(self, windows: Sequence[Window], clouds: list[np.ndarray]) -> Batch:
        rows = np.stack(clouds)
        inputs = self.layout.inputs(rows, self.store.placement(windows), self._features)
        tiles = [window.tile for window in windows]
        labels = self.layout.labels_of(rows["tag"])
        labels[np.isin(rows["tag"], self._ignore)] = -1
        return Batch(inputs, labels, self._categories[tiles])

    def _distort(self, inputs: np.ndarray, rng: np.random.Generator) -> None:
        """A shape is scaled and moved. A block is scaled, turned about z and mirrored."""
        clouds, scale = len(inputs), SCALE if self.layout.block else SHAPE_SCALE
        factors = (scale ** rng.uniform(-1, 1, (clouds, 1))).astype(np.float32)
        for axis in range(3):
            inputs[..., axis] *= factors
            if self.layout.frame == "shape":
                inputs[..., axis] += rng.uniform(-SHAPE_SHIFT, SHAPE_SHIFT, (clouds, 1))
        if not self.layout.block:
            return
        angles = rng.uniform(0, 2 * np.pi, (clouds, 1)).astype(np.float32)
        mirror = rng.choice(np.array([-1, 1], np.float32), (clouds, 1))
        names, pairs = [meaning(field) for field in self.layout.fields], [(0, 1)]
        if "nx" in names and "ny" in names:
            pairs.append((names.index("nx"), names.index("ny")))
        for i, j in pairs:
            x, y = inputs[..., i] * mirror, inputs[..., j].copy()
            inputs[..., i] = x * np.cos(angles) - y * np.sin(angles)
            inputs[..., j] = x * np.sin(angles) + y * np.cos(angles)
