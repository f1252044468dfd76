"""Reads labelled tiles, and decides from them what the user has left open."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onecu._errors import note
from onecu._formats.scan import COLOURS, NORMALS, XYZ, ReadOptions
from onecu._formats.titles import meaning
from onecu._native import Error
from onecu._segmentation import datasets
from onecu._segmentation.layout import Layout, check_sizes
from onecu._segmentation.points import Points, with_position
from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.sampler import Sampler
from onecu._segmentation.sources import Source, each_tile
from onecu._segmentation.split import hold_out
from onecu._segmentation.store import Store
from onecu._segmentation.tile import Tile

USUAL_FEATURES = ("intensity", "return_number", "number_of_returns", *COLOURS, *NORMALS)
FEATURE_SPREAD = 0.25  # A feature's standard deviation as an input, which is about that of x and y.
FEWEST_POINTS, MOST_POINTS, SHAPE_POINTS = 512, 4096, 2048
SPARSEST_BLOCK = 32
MAX_CLASSES = 1024
VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class DataOptions:
    """The arguments of `train_segmenter`, which describes them."""

    frame: str | None = None
    block: float | None = None
    points: int | None = None
    fields: Sequence[str] = ()
    label: str | None = None
    ignore: Sequence[int] = ()
    class_names: Sequence[str] = ()
    validation: Sequence[Source] | float = VALIDATION_SHARE
    categories: int = 0  # How many the model takes.
    reading: ReadOptions = ReadOptions()  # noqa: RUF009 (it is frozen)
    layout: Layout | None = None  # Of a model that is trained further.


def _frame_and_block(options: DataOptions, first: Tile) -> tuple[str, float | None]:
    if options.layout:
        return options.layout.frame, options.layout.block
    is_room = tuple(first.class_names.values()) == datasets.S3DIS_CLASSES
    frame = options.frame or ("shape" if options.categories and not options.block else "block")
    if frame not in ("block", "room", "shape"):
        raise Error(f"frame must be block, room or shape for a new model, not {frame!r}")
    if frame == "shape" and options.block:
        raise Error("the frame shape takes no --block")
    if frame != "shape" and not options.block and not is_room:
        raise Error(
            f"{first.name}: give --block, the side of a block in its units, such as 20 for an "
            "airborne scan and 1 for a room; or --frame shape, if it is one object"
        )
    return frame, None if frame == "shape" else options.block or 1.0


class _Reader:
    """Fills a store. The first tile decides the frame, and which features there may be."""

    def __init__(self, options: DataOptions, first: Tile, scratch: Scratch) -> None:
        self.options, self.name = options, first.name
        self.frame, block = _frame_and_block(options, first)
        named = options.layout.fields if options.layout else options.fields
        present = {meaning(title) for title in first.titles}
        usual = [name for name in USUAL_FEATURES if meaning(name) in present]
        self.fields, self.is_named = with_position(named) if named else [*XYZ, *usual], bool(named)
        self.store = Store(block, len(self.fields) - 3, scratch)
        self.class_names = first.class_names
        self.low, self.high = np.full((2, len(self.fields) - 3), np.nan)

    def add(self, tile: Tile, progress: Progress) -> None:
        points = Points(tile, self.fields, (self.options.layout or self.options).label)
        if points.label is None:
            raise Error(f"{tile.name}: has no labels; name their field with --label or --columns")
        tile.unpack(progress)
        points.measure()
        self.low = np.fmin(self.low, points.survey.feature_low)
        self.high = np.fmax(self.high, points.survey.feature_high)
        self.store.add(points)

    def features(self) -> list[int]:
        """Of those that the user has not named, only the ones that vary."""
        return [i for i in range(len(self.low)) if self.is_named or self.low[i] < self.high[i]]


def _codes(name: str, found: np.ndarray, ignore: Sequence[int]) -> list[int]:
    codes = sorted(set(found[found >= 0].tolist()) - set(ignore))
    if not codes:
        raise Error(
            f"{name}: every point has an ignored code or none, so there is nothing to learn"
        )
    if len(codes) == 1:
        raise Error(
            f"{name}: every point that counts has the code {codes[0]}, and training needs two "
            "classes; was it ever classified?"
        )
    if len(codes) > MAX_CLASSES:
        raise Error(f"{name}: has {len(codes)} class codes, and the limit is {MAX_CLASSES}")
    return codes


def _typical_block(store: Store) -> int:
    """Half of the points lie in blocks that hold at least this many."""
    cells = store.cells
    places = np.stack([cells.tile, cells.column // store.span, cells.row // store.span], axis=1)
    blocks = np.unique(places, axis=0, return_inverse=True)[1].ravel()
    counts = np.sort(np.bincount(blocks, cells.count))
    return int(counts[np.searchsorted(np.cumsum(counts), counts.sum() / 2)])


def _cloud_points(store: Store, name: str, wanted: int | None) -> int:
    typical = _typical_block(store)
    if store.block and typical < SPARSEST_BLOCK:
        raise Error(
            f"{name}: a typical block of side {store.block:g} holds {typical} of its "
            f"{store.cells.count.sum()} points, and training needs {SPARSEST_BLOCK}; raise --block"
        )
    most = MOST_POINTS if store.block else SHAPE_POINTS
    return wanted or min(max(1 << math.ceil(math.log2(typical)), FEWEST_POINTS), most)


def _tile_codes(store: Store, codes: Sequence[int]) -> list[np.ndarray]:
    """Those of `codes` that each tile has."""
    rows = store.cells.codes[np.isin(store.cells.codes[:, 1], codes)]
    tiles = store.cells.tile[rows[:, 0]]
    return np.split(rows[:, 1], np.searchsorted(tiles, np.arange(1, len(store.tiles))))


def _categories(store: Store, codes: list[int], count: int) -> dict[str, list[int]]:
    """ShapeNet's, if the parts of each shape are those of one of them. Otherwise there is one."""
    kinds = map(datasets.shapenet_category, _tile_codes(store, codes) if count else ())
    if count == len(datasets.SHAPENET_PARTS) and all(kinds):
        return {
            name: sorted({*parts} & {*codes}) for name, parts in datasets.SHAPENET_PARTS.items()
        }
    return {"shape": codes} if count else {}


def _new_layout(reader: _Reader, name: str, found: np.ndarray) -> Layout:
    options, store, features = reader.options, reader.store, reader.features()
    codes = _codes(name, found, options.ignore)
    if 0 in codes and reader.class_names.get(0) == "never classified":
        note(f"{name}: code 0, never classified, is learnt as a class; --ignore 0 leaves it out")
    fields, unit = [reader.fields[i] for i in (0, 1, 2, *(3 + i for i in features))], store.block
    mean, deviation = (values[features] for values in store.feature_moments())
    divide = np.where(deviation > 0, deviation / FEATURE_SPREAD, 1)
    meanings = [meaning(field) for field in fields[3:]]
    # Normals are turned with the points, and a room has the colours of the published models.
    for kind, scale in ((NORMALS, 1), (COLOURS if reader.frame == "room" else (), 255)):
        mean[np.isin(meanings, kind)], divide[np.isin(meanings, kind)] = 0, scale
    categories = _categories(store, codes, options.categories)
    names = dict(reader.class_names)
    for category, parts in categories.items():
        names |= {code: f"{category} {code}" for code in parts}
    return Layout(
        frame=reader.frame,
        block=store.block,
        points=_cloud_points(store, name, options.points),
        fields=fields,
        subtract=[0.0] * 3 + mean.tolist(),
        divide=[unit or 1.0] * 3 + divide.tolist(),
        codes=codes,
        class_names=list(options.class_names) or [names.get(c, f"class {c}") for c in codes],
        label=options.label,
        categories=categories,
    )


def read_training_data(
    data: Sequence[Source], options: DataOptions, scratch: Scratch, progress: Progress
) -> Sampler:
    """The result can be used until `scratch` closes."""
    check_sizes(options.block, options.points)
    share, held_sources = 0.0, options.validation
    if isinstance(held_sources, int | float):
        share, held_sources = held_sources, ()
    if not 0 <= share < 1:
        raise Error(f"validation must be tiles, or a share from 0 to below 1, not {share}")

    def tiles() -> Iterator[tuple[Tile, bool]]:
        roles: dict[str, bool] = {}
        for is_held, sources in ((False, data), (True, held_sources)):
            for source in sources:
                for tile in each_tile(source, options.reading, scratch.folder):
                    is_file = isinstance(source, str | os.PathLike)
                    if (
                        is_file
                        and roles.setdefault(os.path.realpath(tile.name), is_held) != is_held
                    ):
                        raise Error(f"{tile.name}: is for validation, and among the training data")
                    yield tile, is_held

    reader, held_tiles = None, []
    for tile, is_held in tiles():
        reader = reader or _Reader(options, tile, scratch)
        reader.add(tile, progress)
        held_tiles.append(is_held)
        progress.report(f"tile {len(held_tiles)}", 1)
    if not reader or all(held_tiles):
        raise Error("there are no tiles to train on")
    store, others = reader.store, held_tiles.count(False) - 1
    name = reader.name + f" and {others} more" * bool(others)
    store.finish()

    cells, codes, counts = store.cells.codes.T
    held = np.array(held_tiles)[store.cells.tile]
    found = np.unique(codes[~held[cells]])
    layout = options.layout or _new_layout(reader, name, found)
    if unknown := set(_codes(name, found, options.ignore)) - set(layout.codes):
        raise Error(f"{name}: has the code {min(unknown)}, which the model lacks; --ignore it")
    labels = np.where(np.isin(codes, options.ignore), -1, layout.labels_of(codes))
    labelled = np.stack([cells, labels, counts], axis=1)[labels >= 0]
    if not held_sources:
        held = hold_out(store, labelled, share)
    if (share or held_sources) and not held[labelled[:, 0]].any():
        note(f"{name}: no labelled area can be held out, so nothing is validated")

    categories = np.zeros(len(store.tiles), np.int64)
    for number, own in enumerate(_tile_codes(store, layout.codes) if layout.categories else ()):
        if (category := layout.category_of(own)) is None:
            raise Error(f"{name}: shape {number} has parts of several of the model's categories")
        categories[number] = category
    return Sampler(store, layout, reader.features(), categories, labelled, held, options.ignore)
