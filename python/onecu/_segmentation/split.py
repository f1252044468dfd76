"""Chooses whole areas to hold out. Single points would lie beside their trained neighbours."""

import math

import numpy as np

from onecu._segmentation.store import Store

ENOUGH_TILES = 10  # From this many, whole tiles are held out.
AREAS = 40  # Otherwise, squares of whole blocks, which are as large as leaves about this many.
DRAWS = 200


def _areas(store: Store) -> np.ndarray:
    """Each cell's area."""
    cells = store.cells
    if len(store.tiles) >= ENOUGH_TILES:
        return cells.tile

    def squares(side: int) -> np.ndarray:
        places = np.stack([cells.tile, cells.column // side, cells.row // side], axis=1)
        return np.unique(places, axis=0, return_inverse=True)[1].ravel()

    blocks = squares(store.span).max() + 1
    return squares(store.span * max(int(math.sqrt(blocks / AREAS)), 1))


def hold_out(store: Store, labelled: np.ndarray, share: float) -> np.ndarray:
    """Whether each cell is held out. `labelled` has rows (cell, class, points).

    Of several draws, it takes the one that comes nearest to that share of every class, and leaves
    each class something to train on. It does not depend on the run's seed, so runs compare.
    """
    areas = _areas(store)
    counts = np.zeros((areas.max() + 1, labelled[:, 1].max() + 1))
    np.add.at(counts, (areas[labelled[:, 0]], labelled[:, 1]), labelled[:, 2])
    counts = counts[:, counts.any(axis=0)]
    candidates, rng = np.flatnonzero(counts.any(axis=1)), np.random.default_rng(0)
    best, least = np.empty(0, int), math.inf
    for _ in range(DRAWS if share else 0):
        order = rng.permutation(candidates)
        reached = np.cumsum(counts.sum(axis=1)[order]) / counts.sum()
        held = order[: np.abs(reached - share).argmin() + 1]
        shares = counts[held].sum(axis=0) / counts.sum(axis=0)
        error = np.square(shares - share).sum() + np.sum(shares == 0)
        if shares.max() < 1 and error < least:
            best, least = held, error
    return np.isin(areas, best)
