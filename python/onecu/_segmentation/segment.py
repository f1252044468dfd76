"""The function `onecu.segment`."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from onecu._formats.scan import ReadOptions
from onecu._segmentation.label_tile import VOTES, Request, Segmentation, label_tile
from onecu._segmentation.model_layout import layout_of
from onecu._segmentation.predictor import PointModel
from onecu._segmentation.progress import OnProgress, Progress
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.sources import Source, open_tile

PathName = str | PathLike[str]


def segment(
    model: PointModel,
    data: Source,
    out: PathName | None = None,
    *,
    confidence: bool = False,
    picture: PathName | None = None,
    votes: int = VOTES,
    seed: int = 0,
    category: str | None = None,
    label: str | None = None,
    columns: Sequence[str] | None = None,
    decimal: str | None = None,
    scratch: PathName | None = None,
    on_progress: OnProgress | None = None,
    **layout: Any,
) -> Segmentation:
    """Label every point of a tile of any size: a file, or an array [points, columns].

    `model` comes from `train_segmenter` or `load`. Any object with `channels`, `classes` and a
    `predict` that gives log-probabilities [clouds, points, classes] serves too.

    `out` ends in .las, .laz, .ply, .npy or .npz, and `confidence` adds that field to it. Without
    `out`, the result holds the labels and their confidence. `picture` is an image to draw.

    Each point is seen in `votes` blocks, which are shuffled from `seed`. `category` names the kind
    of object, for a part model. `label` names the field that holds the tile's own labels, and gets
    the new ones. `columns` and `decimal` are those of `read_cloud`. Temporary files go into the
    folder `scratch`, or else beside `out`. `on_progress` takes an activity and its share done.

    `layout` overrides what the model remembers, or stands in for it: frame, block, points, fields,
    subtract, divide, codes and class_names. See docs/segmentation.md.
    """
    out_path, picture_path = (None if path is None else Path(path) for path in (out, picture))
    request = Request(out_path, picture_path, confidence, votes, seed, category, label, not out)
    request.check([Path(data)] if isinstance(data, str | PathLike) else [])
    chosen, progress = layout_of(model, "the model", layout), Progress(on_progress)
    with Scratch(Path(scratch) if scratch else out_path) as files:
        with progress.timing("read"):
            tile = open_tile(data, ReadOptions.of(columns=columns, decimal=decimal), files)
        return label_tile(model, chosen, tile, request, files, progress)
