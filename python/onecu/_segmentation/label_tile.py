"""Labels one tile: checks the request, votes, scores and writes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onecu._errors import import_optional, note
from onecu._native import Error
from onecu._outputs import require_no_input
from onecu._segmentation.earlier_output import require_no_other_scan
from onecu._segmentation.labelled import Labelled
from onecu._segmentation.las_tile import LasTile
from onecu._segmentation.layout import Layout
from onecu._segmentation.picture import PICTURE_SUFFIXES, draw
from onecu._segmentation.points import Points
from onecu._segmentation.predictor import PointModel
from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import RowFile, Scratch, require_writable
from onecu._segmentation.scores import Scores, confusion_of, shape_iou
from onecu._segmentation.tile import Piece, Tile
from onecu._segmentation.voting import RESULT, label_points
from onecu._segmentation.workers import in_threads
from onecu._segmentation.write_las import check_las, write_las
from onecu._segmentation.write_numpy import write_npy, write_npz
from onecu._segmentation.write_ply import write_ply
from onecu_files.atomic import replacing

WRITERS: dict[str, Callable[[Labelled, Path], None]] = {
    ".las": write_las,
    ".laz": write_las,
    ".ply": write_ply,
    ".npy": write_npy,
    ".npz": write_npz,
}
VOTES, MAX_VOTES = 3, 32
UNCLASSIFIED = 1  # LAS gives this code, or 0, to every point of a new scan.


@dataclass(frozen=True)
class Segmentation:
    """What `segment` returns."""

    points: int
    labels: np.ndarray | None  # A code for each point, unless they went to a file.
    confidence: np.ndarray | None  # From 0 to 1, likewise.
    scores: Scores | None  # Against the tile's own labels, if it has any.
    seconds: dict[str, float]  # The wall time of each stage.


@dataclass(frozen=True)
class Request:
    """The arguments of `segment`, which describes them."""

    out: Path | None = None
    picture: Path | None = None
    confidence: bool = False
    votes: int = VOTES
    seed: int = 0
    category: str | None = None
    label: str | None = None
    returns_labels: bool = False

    def check(self, inputs: list[Path]) -> None:
        if not 1 <= self.votes <= MAX_VOTES or self.seed < 0:
            raise Error(f"votes must be 1 to {MAX_VOTES}, and seed at least 0")
        for path, suffixes in ((self.out, tuple(WRITERS)), (self.picture, PICTURE_SUFFIXES)):
            if path is None:
                continue
            if path.is_dir():
                raise Error(f"{path}: cannot write: it is a folder")
            if path.suffix.lower() not in suffixes:
                raise Error(f"{path}: must end in one of {' '.join(suffixes)}")
            require_no_input(path, inputs)
            require_writable(path)
        if self.picture:
            import_optional("matplotlib", "a picture")


def _category(layout: Layout, points: Points, name: str | None) -> int:
    """The one that is named, the model's only one, or the one whose parts the tile has."""
    names = list(layout.categories)
    known = [known for known in names if layout.categories[known]]
    if name is not None and name.lower() not in known:
        choices = f"choose among {', '.join(known)}" if known else "it takes none"
        raise Error(f"the model has no category {name}; {choices}")
    if name is not None or len(known) == 1:
        return names.index(name.lower() if name else known[0])
    if not known:
        return 0
    if points.label is not None:
        codes = np.unique(points.codes(points.tile.read(points.tile.pieces()[0])))
        if codes.max() >= 0 and (found := layout.category_of(codes[codes >= 0])) is not None:
            return found
    raise Error(f"{points.tile.name}: give its --category, one of {', '.join(known)}")


def _note_doubts(points: Points, layout: Layout) -> None:
    name, survey = points.tile.name, points.survey
    if missing := points.tile.count - survey.count:
        note(f"{name}: {missing} points have a NaN or infinite coordinate, and get the label -1")
    if layout.block and 0 < 20 * points.extent[:2].max() < min(layout.block, points.extent[2]):
        note(f"{name}: is far narrower than a block of {layout.block:g}; are x and y in degrees?")
    for i, field in enumerate(layout.fields[3:] if layout.frame == "block" else ()):
        low, high = survey.feature_low[i], survey.feature_high[i]
        typical, spread = layout.subtract[3 + i], abs(layout.divide[3 + i])
        if not low - spread / 4 <= typical <= high + spread / 4 or high > typical + 50 * spread:
            note(
                f"{name}: its {field} runs from {low:g} to {high:g}, and was about {typical:g} in "
                "training; if its unit differs, the labels will be poor"
            )


def _score(points: Points, layout: Layout, results: RowFile, category: int) -> Scores | None:
    if points.label is None:
        return None
    tile, classes = points.tile, len(layout.codes)

    def count(piece: Piece) -> tuple[np.ndarray, int]:
        codes, predicted = points.codes(tile.read(piece)), results.read(*piece)["label"]
        confusion = confusion_of(layout.labels_of(codes), layout.labels_of(predicted), classes)
        return confusion, codes.max()

    total, highest = np.zeros((classes, classes), np.int64), -1
    for confusion, code in in_threads(count, tile.pieces()):
        total, highest = total + confusion, max(highest, code)
    is_new_scan = highest <= (UNCLASSIFIED if isinstance(tile, LasTile) else 0)
    if not total.any() or (is_new_scan and np.count_nonzero(total.sum(axis=1)) == 1):
        return None
    if not layout.categories:
        return Scores.of(layout, total)
    own = np.isin(layout.codes, list(layout.categories.values())[category])
    return Scores.of(layout, total, shape_iou(total[own][:, own]))


def label_tile(
    model: PointModel,
    layout: Layout,
    tile: Tile,
    request: Request,
    scratch: Scratch,
    progress: Progress,
) -> Segmentation:
    out = request.out
    points = Points(tile, layout.fields, request.label, layout.label)
    if out:
        require_no_other_scan(out, points)
    if out and WRITERS[out.suffix.lower()] is write_las:
        check_las(points, layout, request.confidence, out)
    elif out and isinstance(tile, LasTile) and tile.header.has_user(b"LASF_Projection"):
        note(f"{out}: has no place for the tile's coordinate system, which .las and .laz keep")

    with progress.timing("read"):
        tile.unpack(progress)
        points.measure()
        if points.label is not None:  # Labels that are no codes are refused now, not last.
            points.codes(tile.read(tile.pieces()[0]))
    _note_doubts(points, layout)
    category, results = _category(layout, points, request.category), scratch.rows(RESULT)
    label_points(
        model,
        layout,
        points,
        results,
        votes=request.votes,
        seed=request.seed,
        category=category,
        folder=scratch.folder,
        progress=progress,
    )
    with progress.timing("vote"):
        scores = _score(points, layout, results, category)
    labelled = Labelled(points, layout, results, request.confidence, progress)
    if out:
        with progress.timing("write"), replacing(out) as draft:
            WRITERS[out.suffix.lower()](labelled, draft)
    if request.picture:
        with progress.timing("picture"), replacing(request.picture) as draft:
            draw(labelled, draft)
    if not request.returns_labels:
        return Segmentation(tile.count, None, None, scores, dict(progress.seconds))
    rows = results.read(0, tile.count)
    labels, confidence = rows["label"].copy(), rows["confidence"].copy()
    return Segmentation(tile.count, labels, confidence, scores, dict(progress.seconds))
