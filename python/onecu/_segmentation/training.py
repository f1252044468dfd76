"""The function `onecu.train_segmenter`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from onecu._devices import DeviceName, Place, PrecisionName
from onecu._formats.scan import ReadOptions, split_names
from onecu._model import Model
from onecu._native import Error
from onecu._presets import new_model
from onecu._segmentation.fit import BlockBatches, SegmenterEpoch, SegmenterFit, weights_of_classes
from onecu._segmentation.fresh_weights import with_strong_offsets
from onecu._segmentation.layout import Layout
from onecu._segmentation.model_layout import category_count, remembered_layout
from onecu._segmentation.points import with_position
from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.sources import Source
from onecu._segmentation.training_data import VALIDATION_SHARE, DataOptions, read_training_data
from onecu._settings import Settings
from onecu_files.errors import as_utf8

DEFAULT_MODEL = "pointnet2_sem_seg"
RECIPE_NAMES = (
    *("epochs", "batch", "optimizer", "lr", "weight_decay", "momentum", "schedule", "warm_up"),
    *("label_smoothing", "no_augment", "seed"),
)


def _continued(layout: Layout, options: DataOptions) -> Layout:
    """The layout of a segmenter that is trained further, whose inputs must keep their meaning."""
    fields = with_position(options.fields) if options.fields else None
    for name, wanted in (("frame", options.frame), ("block", options.block), ("fields", fields)):
        if wanted and wanted != (own := getattr(layout, name)):
            raise Error(f"the model was trained with the {name} {own}; leave --{name} out")
    return replace(
        layout,
        points=options.points or layout.points,
        class_names=list(options.class_names) or layout.class_names,
        label=options.label or layout.label,
    )


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of `train_segmenter`, which describes them."""

    model: str | Model
    options: DataOptions
    recipe: Mapping[str, Any]
    settings: Settings | None = None
    class_weights: str | Sequence[float] | None = None
    steps: int | None = None
    freeze: Sequence[str] = ()
    patience: int | None = None

    def fit(
        self, data: Sequence[Source], place: Place, scratch: Scratch, progress: Progress
    ) -> SegmenterFit:
        """The result can be used until `scratch` closes."""
        for name in sorted(self.recipe.keys() - set(RECIPE_NAMES)):
            raise Error(f"{name.replace('_', '-')} is not part of a segmenter's recipe")
        name = self.model if isinstance(self.model, str) else "the model"
        example = self._start(6, 2, 0)  # A wrong name or setting is refused before any reading.
        categories, known = category_count(example, name), remembered_layout(example, name)
        layout = known and _continued(known, self.options)
        options = replace(self.options, categories=categories, layout=layout)
        sampler = read_training_data(data, options, scratch, progress)

        batches = BlockBatches.of(sampler, categories, self.steps, self.recipe)
        layout = sampler.layout
        start = self._start(layout.channels, len(layout.codes), batches.seed)
        if (start.channels, start.classes) != (layout.channels, len(layout.codes)):
            raise Error(
                f"the model has {start.channels} channels and {start.classes} classes, and the "
                f"data has the fields {', '.join(layout.fields)} and {len(layout.codes)} codes; "
                "see --fields and --ignore"
            )
        weights = weights_of_classes(self.class_weights, sampler.class_counts)
        return SegmenterFit(
            start._checkpoint, place, batches, weights, self.freeze, self.patience, self.recipe
        )

    def _start(self, channels: int, classes: int, seed: int) -> Model:
        if isinstance(self.model, Model):
            if self.settings:
                raise Error("settings are for a new model; onecu.load takes those of a stored one")
            return self.model
        new = new_model(
            self.model, channels, classes, seed=seed, settings=self.settings, device="cpu"
        )
        return new._with_tensors(with_strong_offsets(new._checkpoint.tensors, new.settings))


def _sources(data: Source | Sequence[Source]) -> list[Any]:
    return list(data) if isinstance(data, list | tuple) else [data]


def train_segmenter(
    data: Source | Sequence[Source],
    *,
    model: str | Model = DEFAULT_MODEL,
    settings: Settings | None = None,
    block: float | None = None,
    frame: str | None = None,
    points: int | None = None,
    fields: Sequence[str] | None = None,
    label: str | None = None,
    ignore: Sequence[int] = (),
    class_names: Sequence[str] = (),
    class_weights: str | Sequence[float] | None = None,
    validation: float | Source | Sequence[Source] = VALIDATION_SHARE,
    patience: int | None = None,
    steps: int | None = None,
    freeze: Sequence[str] = (),
    columns: Sequence[str] | None = None,
    decimal: str | None = None,
    scratch: str | PathLike[str] | None = None,
    device: DeviceName = "auto",
    precision: PrecisionName = "fp16",
    on_epoch: Callable[[SegmenterEpoch], object] | None = None,
    **recipe: Any,
) -> Model:
    """Train a model to label points, for `segment`. It remembers how, also once it is saved.

    `data` is a labelled tile, a folder of them, an array [points, columns], or a list of those.
    `model` is a preset's name, which may have `settings`, or a Model to start from.

    The model sees blocks of side `block`, or with `frame="shape"` whole objects, as clouds of
    `points`. `fields` are its channels; by default x, y and z, and whichever of intensity, returns,
    colour and normals vary. `label` names the labels' field. Each of its codes becomes a class,
    except those in `ignore`. `class_names` and `class_weights` follow the codes' ascending order;
    the weights may also be "balanced" or "equal".

    `validation` is the share of the area to hold out, or other tiles. The result is the epoch with
    the highest mIoU there, and the run stops after `patience` epochs without a higher one. An epoch
    has `steps` batches. `freeze` and `recipe` are those of `train`: epochs, batch, optimizer, lr,
    weight_decay, momentum, schedule, warm_up, label_smoothing, no_augment and seed.
    `columns`, `decimal` and `scratch` are those of `segment`.
    """
    options = DataOptions(
        frame=frame,
        block=block,
        points=points,
        fields=split_names(fields),
        label=label,
        ignore=[*map(int, np.ravel(ignore))],
        class_names=[*map(as_utf8, class_names)],
        validation=validation if isinstance(validation, int | float) else _sources(validation),
        reading=ReadOptions.of(columns=columns, decimal=decimal),
    )
    frozen = [freeze] if isinstance(freeze, str) else freeze
    request = TrainingRequest(
        model, options, recipe, settings, class_weights, steps, frozen, patience
    )
    place = Place.of(device, precision)
    with Scratch(Path(scratch) if scratch else None) as files:
        fit = request.fit(_sources(data), place, files, Progress())
        for epoch in fit.epochs():
            if on_epoch:
                on_epoch(epoch)
        return fit.result()
