"""A tile with its new labels, as the writers take it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from onecu._formats.scan import XYZ
from onecu._formats.titles import meaning
from onecu._segmentation.layout import Layout
from onecu._segmentation.points import Points
from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import RowFile
from onecu._segmentation.tile import Piece
from onecu._segmentation.workers import in_threads

CONFIDENCE = "confidence"


@dataclass(frozen=True)
class Labelled:
    points: Points
    layout: Layout
    results: RowFile
    with_confidence: bool
    progress: Progress

    @property
    def code_type(self) -> np.dtype:
        """The smallest of the usual types that holds every label."""
        has_unplaced = self.points.survey.count < self.points.tile.count
        return np.dtype("u1" if max(self.layout.codes) < 256 and not has_unplaced else "<i4")

    def encoded(self, encode: Callable[[Piece], np.ndarray]) -> Iterator[memoryview]:
        """The bytes of each piece in turn, which several threads prepare."""
        tile = self.points.tile
        for piece, rows in zip(tile.pieces(), in_threads(encode, tile.pieces()), strict=True):
            yield np.ascontiguousarray(rows).view(np.uint8).data
            self.progress.report("writing", piece.stop / tile.count)

    def kept_columns(self) -> dict[str, int]:
        """For a file of another format: x, y, z and every column that the labels do not replace."""
        points = self.points
        kept = dict(zip(XYZ, points.axes, strict=True))
        for column, title in enumerate(points.tile.titles):
            is_replaced = column == points.label or (self.with_confidence and title == CONFIDENCE)
            if column not in points.axes and not is_replaced:
                name = "_".join(title.split()) or f"column{column + 1}"
                while name in kept or meaning(name) == "label":
                    name = re.sub(r"(?=[(\[])|$", "2", name, count=1)  # Before any unit.
                kept[name] = column
        return kept

    def fields(self, piece: Piece) -> dict[str, np.ndarray]:
        """The kept columns in their real units, then `label`, and `confidence` if it is wanted."""
        tile, results = self.points.tile, self.results.read(*piece)
        columns = tile.read(piece)
        fields = {name: tile.values(columns, i) for name, i in self.kept_columns().items()}
        fields["label"] = results["label"].astype(self.code_type)
        return fields | ({CONFIDENCE: results[CONFIDENCE]} if self.with_confidence else {})


def as_records(fields: dict[str, np.ndarray], dtype: np.dtype) -> np.ndarray:
    records = np.empty(len(next(iter(fields.values()))), dtype)
    for name in dtype.names or ():
        records[name] = fields[name]
    return records
