"""`onecu train`, for a model that labels points."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from onecu._devices import Place
from onecu._errors import note
from onecu._formats.scan import ReadOptions, split_names
from onecu._model import Model
from onecu._native import Error
from onecu._outputs import printable
from onecu._presets import PRESETS
from onecu._segmentation.fit import SegmenterEpoch, SegmenterFit
from onecu._segmentation.label_tile import Request, label_tile
from onecu._segmentation.progress import Progress, shown_progress
from onecu._segmentation.ranks import Rank
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.scores import Scores
from onecu._segmentation.sources import each_tile
from onecu._segmentation.training import DEFAULT_MODEL, TrainingRequest
from onecu._segmentation.training_data import VALIDATION_SHARE, DataOptions
from onecu._settings import parse_settings
from onecu._training.run_folder import RunFolder
from onecu_files.errors import as_utf8

SEGMENTERS = [name for name in PRESETS if "_cls_" not in name]
TILE_FLAGS = ("block", "frame", "label", "ignore", "validation_data", "steps", "scratch")
OTHER_FLAGS = ("split", "keep_going", "normalize", "targets", "loss", "channels")


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("for a model that labels points").add_argument
    add("--block", type=float, metavar="X", help="the side of a block, in the tiles' units")
    add("--frame", choices=("block", "room", "shape"), help="shape takes each file as one object")
    add("--label", metavar="FIELD", help="default: classification, label or class")
    add("--ignore", type=int, nargs="+", metavar="CODE", help="these count in no loss or score")
    add("--validation-data", type=Path, nargs="+", metavar="F", help="instead of held-out areas")
    add("--steps", type=int, metavar="N", help="in an epoch (default: one pass, and at least 8)")
    add("--scratch", type=Path, metavar="DIR", help="for temporary files (default: beside --out)")


def _given_flag(flags: Namespace, names: tuple[str, ...]) -> str | None:
    given = (
        name for name in names if (value := getattr(flags, name)) is not None and value is not False
    )
    return next((f"--{name.replace('_', '-')}" for name in given), None)


def new_model_name(flags: Namespace) -> str | None:
    """The segmenter's preset that --model names, or that --block implies."""
    if flags.model is None:
        return None if flags.block is None else DEFAULT_MODEL
    if flags.model in SEGMENTERS:
        return str(flags.model)
    if (
        _given_flag(flags, TILE_FLAGS)
        and flags.model not in PRESETS
        and not Path(flags.model).exists()
    ):
        raise Error(f"{flags.model}: is neither a file nor one of {', '.join(SEGMENTERS)}")
    return None


def require_no_flags(flags: Namespace) -> None:
    if flag := _given_flag(flags, TILE_FLAGS):
        raise Error(f"{flag} is for a model that labels points, such as --model {DEFAULT_MODEL}")


def _whole_number(recipe: dict[str, Any], name: str) -> None:
    if name in recipe:
        if not str(recipe[name]).isdecimal():
            raise Error(f"--{name} takes a whole number here, not {recipe[name]}")
        recipe[name] = int(recipe[name])


def _request(
    flags: Namespace, model: str | Model, recipe: dict[str, Any], weights: str | list[float] | None
) -> TrainingRequest:
    if flag := _given_flag(flags, OTHER_FLAGS):
        raise Error(f"{flag} does not go with a model that labels points")
    if flags.validation is not None and flags.validation_data:
        raise Error("give --validation or --validation-data, not both")
    if Rank.of_this_process().total > 1:
        raise Error("a segmenter is trained by one process; mpirun is for onecu segment")
    for path in (*flags.data, *(flags.validation_data or ()), *(flags.test or ())):
        if not path.exists():
            raise Error(f"{path}: does not exist")
    for path in flags.test or ():
        if any(path.resolve().is_relative_to(root.resolve()) for root in flags.data):
            note(f"{path}: is among the training data, so its test scores are too high")
    for name in ("points", "batch"):
        _whole_number(recipe, name)
    share = VALIDATION_SHARE if flags.validation is None else flags.validation
    options = DataOptions(
        frame=flags.frame,
        block=flags.block,
        points=recipe.pop("points", None),
        fields=split_names(flags.fields),
        label=flags.label,
        ignore=flags.ignore or (),
        class_names=[*map(as_utf8, flags.class_names or ())],
        validation=flags.validation_data or share,
        reading=ReadOptions.of(columns=flags.columns, decimal=flags.decimal),
    )
    settings = parse_settings(flags.set) if isinstance(model, str) else None
    return TrainingRequest(
        model, options, recipe, settings, weights, flags.steps, flags.freeze, flags.patience
    )


def _describe(fit: SegmenterFit) -> str:
    layout, batches = fit.sampler.layout, fit.batches
    classes = zip(layout.codes, layout.class_names, fit.sampler.class_counts, strict=True)
    clouds = f"blocks of side {layout.block:g}" if layout.block else "shapes"
    lines = (
        f"fields: {', '.join(layout.fields)}",
        "classes: " + "; ".join(f"{code} {name}, {int(n):,} points" for code, name, n in classes),
        f"each epoch: {batches.steps_per_epoch} steps of {batches.batch_size} {clouds}, as clouds "
        f"of {layout.points:,} points",
    )
    return "\n".join(map(printable, lines))


def _report(epoch: SegmenterEpoch, fit: SegmenterFit, folder: RunFolder) -> None:
    scores, codes = epoch.validation, fit.sampler.layout.codes
    text = f"epoch {epoch.number} of {fit.run.trainer.epochs}: loss {epoch.loss:.4f}"
    text += f", validation mIoU {scores.miou:.4f}" if scores else ""
    print(f"{text}, {epoch.seconds:.2f} s", flush=True)
    metrics: dict[str, float | None] = {"lr": epoch.rate, "seconds": epoch.seconds}
    metrics |= {"loss": epoch.loss, "validation_accuracy": scores.accuracy if scores else None}
    metrics["validation_miou"] = scores.miou if scores else None
    metrics |= {f"iou_{code}": scores.iou[code] if scores else None for code in codes}
    folder.add_metrics(epoch.number, metrics)


def _test(flags: Namespace, model: Model, fit: SegmenterFit, scratch: Scratch) -> Scores:
    """As `onecu segment` would score those tiles."""
    options, layout = (
        ReadOptions.of(columns=flags.columns, decimal=flags.decimal),
        fit.sampler.layout,
    )
    total: Scores | None = None
    tiles = (tile for path in flags.test for tile in each_tile(path, options, scratch.folder))
    for count, tile in enumerate(tiles):
        with Scratch(scratch.folder) as files, shown_progress(tile.name) as show:
            scores = label_tile(model, layout, tile, Request(), files, Progress(show)).scores
        if not scores:
            raise Error(f"{tile.name}: has no labels to score; the run itself is complete")
        total = scores.pooled(total, count)
    if total is None:
        raise Error(f"{flags.test[0]}: holds no tiles; the run itself is complete")
    return total


def train(
    flags: Namespace, model: str | Model, recipe: dict[str, Any], weights: str | list[float] | None
) -> int:
    request, folder = _request(flags, model, recipe, weights), RunFolder(flags.out, flags.resume)
    place = Place.of(flags.device or "auto", flags.precision)
    with Scratch(flags.scratch or flags.out) as scratch:
        with shown_progress("training data") as show:
            fit = request.fit(flags.data, place, scratch, Progress(show))
        folder.source = fit.source()
        folder.resume(fit)
        folder.save_checkpoint(fit)
        print(_describe(fit), flush=True)
        saved = time.monotonic()
        for epoch in fit.epochs():
            _report(epoch, fit, folder)
            if time.monotonic() - saved >= flags.save_every:
                folder.save_checkpoint(fit)
                saved = time.monotonic()
        folder.save_checkpoint(fit)
        trained = fit.result()
        folder.write_result(trained, None)
        if fit.best and fit.best.tensors:
            print(f"kept epoch {fit.best.number}, which has the highest validation mIoU")
            scores = fit.sampler.score(trained)
            folder.write_report(scores.rows())
            print(f"\nheld-out points, seen once each:\n{scores}\n")
        print(f"weights: {printable(flags.out)}", flush=True)
        if flags.test:
            print(f"\ntest tiles:\n{_test(flags, trained, fit, scratch)}")
    return 0
