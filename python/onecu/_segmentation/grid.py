"""Square columns that cover a tile."""

import math
from dataclasses import dataclass

import numpy as np

from onecu._native import Error
from onecu._segmentation.points import Points
from onecu._segmentation.tile import Columns

MAX_BLOCKS = 1 << 44  # A block's key and a point's place in its piece then share 64 bits.


@dataclass(frozen=True)
class Grid:
    """Blocks are numbered by key, along y first. Only those that hold points are ever listed."""

    points: Points
    step: float  # Positions are whole numbers of this: a power of ten, at most 1e-6 of a block.
    side: int  # In steps, as `shift` is.
    shift: int  # How far before the tile's origin the first block starts, along x and y.
    rows: int  # Blocks along y.

    @staticmethod
    def of(points: Points, block: float | None, shift: float = 0) -> "Grid":
        """`shift` is a share of a block. With no `block`, one block holds the whole tile."""
        size = block or 1.01 * float(points.extent.max()) or 1.0
        step = 10.0 ** (math.floor(math.log10(size)) - 6)
        spans = [float(length) / size + 3 for length in points.extent[:2]]
        if not spans[0] * spans[1] < MAX_BLOCKS:
            raise Error(
                f"{points.tile.name}: spans {points.extent[0]:g} by {points.extent[1]:g}, which "
                f"is over {MAX_BLOCKS:.0e} blocks of {size:g}; remove its stray points"
            )
        side = round(size / step)
        rows = int(points.extent[1] / step / side) + 3
        return Grid(points, step, side, round(shift * side) if block else 0, rows)

    @property
    def size(self) -> float:
        return self.side * self.step

    def plan_position(self, columns: Columns, placed: np.ndarray | slice) -> list[np.ndarray]:
        """Each point's x and y in steps, which are the same for every shift."""
        axes = self.points.axes
        return [self.points.steps(columns(axes[i])[placed], i, self.step) for i in (0, 1)]

    def index(self, steps: np.ndarray) -> np.ndarray:
        """The block along one axis, in float64."""
        blocks: np.ndarray = steps + self.shift
        blocks /= self.side
        np.floor(blocks, out=blocks)
        return blocks

    def keys(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.asarray(columns * self.rows + rows, np.int64)

    def from_centre(self, steps: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The distance from the block's centre along one axis, in the tile's units."""
        distance: np.ndarray = index * -self.side
        distance += steps
        distance += self.shift - self.side / 2
        distance *= self.step
        return distance

    def centres(self, keys: np.ndarray) -> np.ndarray:
        """[blocks, 2], from the tile's origin."""
        corners = np.stack(np.divmod(keys, self.rows), axis=-1) * self.side - self.shift
        return np.asarray((corners + self.side / 2) * self.step)
