"""The fields of a tile that a model takes, its labels, and a survey of their ranges."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onecu._errors import note
from onecu._formats.fields import choose_columns
from onecu._formats.scan import XYZ, ReadOptions, Scan
from onecu._formats.titles import axis_of, meaning
from onecu._native import Error
from onecu._segmentation.tile import Columns, Piece, Tile
from onecu._segmentation.workers import in_threads

LABEL_TITLES = (
    *("classification", "label", "labels", "class", "semantic", "semclass", "semanticlabel"),
    *("segment", "part", "parts", "classid", "labelid"),
)
MAX_CODE = 2**31 - 1


def label_column(tile: Tile, name: str | None) -> int | None:
    """The column of that name, or without one, a column with a label's usual title."""
    meanings = [meaning(title) for title in tile.titles]
    if name is None:
        return next((meanings.index(title) for title in LABEL_TITLES if title in meanings), None)
    if name not in tile.titles and meaning(name) not in meanings:
        known = ", ".join(filter(None, tile.titles)) or "none with a name; see --columns"
        raise Error(f"{tile.name}: has no field {name}; it has {known}")
    return tile.titles.index(name) if name in tile.titles else meanings.index(meaning(name))


@dataclass
class Survey:
    """Ranges come from the points, since a header's may be wrong."""

    low: np.ndarray  # Of x, y and z, as they are stored.
    high: np.ndarray
    count: int  # Of the points that have a position.
    feature_low: np.ndarray
    feature_high: np.ndarray

    def joined(self, other: "Survey") -> "Survey":
        return Survey(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.count + other.count,
            np.fmin(self.feature_low, other.feature_low),
            np.fmax(self.feature_high, other.feature_high),
        )


class Points:
    """The first three `fields` are the position, and the others are features.

    The label's column is never taken as a field, not even by its place.
    """

    def __init__(
        self, tile: Tile, fields: Sequence[str], label: str | None, likely_label: str | None = None
    ) -> None:
        if not tile.count:
            raise Error(f"{tile.name}: has no points")
        if label is None and likely_label and meaning(likely_label) in map(meaning, tile.titles):
            label = likely_label
        self.tile, self.label = tile, label_column(tile, label)
        in_order = tile.in_order and [i for i in tile.in_order if i != self.label]
        scan = Scan(tile.titles, lambda _: np.empty(0), in_order)
        columns, notes = choose_columns(scan, ReadOptions(len(fields), tuple(fields)), tile.name)
        if self.label in columns:
            raise Error(f"{tile.name}: {tile.titles[self.label]} is the label, and not an input")
        for text in notes:
            note(f"{tile.name}: {text}")
        self.axes, self.features = columns[:3], columns[3:]
        self.scale, self.offset = np.array([tile.scaling.get(i, (1, 0)) for i in self.axes]).T
        self.survey: Survey

    def measure(self) -> None:
        """Sets `survey`. The tile must be unpacked."""
        pieces = self.tile.pieces()
        self.survey = self._survey(pieces[0])
        for survey in in_threads(self._survey, pieces[1:]):
            self.survey = self.survey.joined(survey)
        if not self.survey.count:
            raise Error(f"{self.tile.name}: every point has a NaN or infinite coordinate")

    @property
    def origin(self) -> np.ndarray:
        """The lowest x, y and z."""
        return np.asarray(self.survey.low * self.scale + self.offset)

    @property
    def extent(self) -> np.ndarray:
        return np.asarray((self.survey.high - self.survey.low) * self.scale)

    def placed(self, columns: Columns) -> np.ndarray | slice:
        """Selects the points that have a position. Scanners mark a missing return with NaN."""
        floats = [np.isfinite(axis) for axis in map(columns, self.axes) if axis.dtype.kind == "f"]
        finite = np.all(floats, axis=0)
        return slice(None) if finite.all() else np.flatnonzero(finite)

    def steps(self, stored: np.ndarray, axis: int, step: float) -> np.ndarray:
        """Whole numbers of `step` from the origin, in float64.

        The origin is subtracted in the stored units, where that is exact for LAS. Rounding removes
        the error that it leaves in other formats. So where a tile lies does not change the result.
        """
        values: np.ndarray = np.subtract(stored, self.survey.low[axis], dtype=np.float64)
        values *= self.scale[axis] / step
        np.rint(values, out=values)
        return values

    def codes(self, columns: Columns) -> np.ndarray:
        """Each point's class code, or -1 where it has none: its label is negative or NaN."""
        assert self.label is not None
        values = self.tile.values(columns, self.label)
        if values.dtype.kind != "u" or values.dtype.itemsize > 2:
            values = np.where(values >= 0, values.astype(np.float64), -1)
            if (wrong := (values > MAX_CODE) | (values != np.floor(values))).any():
                raise Error(
                    f"{self.tile.name}: {self.tile.titles[self.label]} holds {values[wrong][0]}, "
                    "which is no class code; name the labels' field with --label"
                )
        return values.astype(np.int32)

    def _survey(self, piece: Piece) -> Survey:
        columns = self.tile.read(piece)
        placed = self.placed(columns)
        axes = [np.ascontiguousarray(columns(i)[placed]) for i in self.axes]
        features = [np.ascontiguousarray(self.tile.values(columns, i)) for i in self.features]
        return Survey(
            np.array([axis.min() if len(axis) else np.inf for axis in axes], np.float64),
            np.array([axis.max() if len(axis) else -np.inf for axis in axes], np.float64),
            len(axes[0]),
            np.array([np.fmin.reduce(values) for values in features], np.float64),
            np.array([np.fmax.reduce(values) for values in features], np.float64),
        )


def with_position(fields: Sequence[str]) -> list[str]:
    """Puts x, y and z first if the user has named only the features."""
    names = list(fields)
    return names if len(names) >= 3 and axis_of(names[0]) is not None else [*XYZ, *names]
