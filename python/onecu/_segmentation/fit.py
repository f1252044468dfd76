"""A training run on blocks, with its validation and its best epoch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onecu._checkpoint import Checkpoint
from onecu._devices import Place
from onecu._model import Model
from onecu._native import Error, Loss, Metadata
from onecu._segmentation.layout import SETTING
from onecu._segmentation.sampler import Sampler
from onecu._segmentation.scores import Scores
from onecu._training.run import BestEpoch, Objective, Run, Tensors, recipe_settings

RECIPE = {"epochs": 30, "label_smoothing": 0}
ADAMW = {"lr": 0.01, "weight_decay": 0.01}
BATCH, SMALLEST_BATCH, FEWEST_STEPS = 16, 4, 8
EPOCH_VALIDATION_CLOUDS = 256


@dataclass(frozen=True)
class SegmenterEpoch:
    """What `train_segmenter` reports after each epoch."""

    number: int  # From 1.
    loss: float  # On the epoch's distorted blocks.
    seconds: float  # Of training so far.
    rate: float  # The learning rate of its last step.
    # On at most 256 held-out clouds. It is None without any, or if the model overflows on them.
    validation: Scores | None


@dataclass(frozen=True)
class BlockBatches:
    """The batches of a run, as `Run` takes them."""

    sampler: Sampler
    categories: int  # The width of the one-hot input, or 0.
    batch_size: int
    steps_per_epoch: int
    seed: int
    augment: bool

    @staticmethod
    def of(
        sampler: Sampler, categories: int, steps: int | None, recipe: Mapping[str, Any]
    ) -> "BlockBatches":
        """An epoch draws as many points as are labelled. A small tile gets more, smaller steps."""
        usual = min(max(sampler.clouds // (2 * FEWEST_STEPS), SMALLEST_BATCH), BATCH)
        batch = int(recipe.get("batch", usual))
        seed = int(recipe.get("seed", 0))
        if batch < 2 or seed < 0 or (steps is not None and steps < 1):
            raise Error("batch must be at least 2, steps at least 1, and seed at least 0")
        steps = steps or max(sampler.clouds // batch, FEWEST_STEPS)
        return BlockBatches(sampler, categories, batch, steps, seed, not recipe.get("no_augment"))

    def draw(self, step: int) -> tuple[np.ndarray, list[int], list[np.ndarray], np.ndarray]:
        rng = np.random.default_rng([self.seed, step])
        batch = self.sampler.draw(self.batch_size, rng, self.augment)
        while batch.labels.max() < 0:  # A few labelled points among many may all be missed.
            batch = self.sampler.draw(self.batch_size, rng, self.augment)
        one_hot = np.eye(self.categories, dtype=np.float32)
        inputs = [one_hot[batch.categories]] if self.categories else []
        return batch.inputs, [], inputs, batch.labels.astype(np.float32).ravel()


def weights_of_classes(given: str | Sequence[float] | None, counts: np.ndarray) -> list[float]:
    """By default, the cube root of how much rarer a class is than the commonest, as in yanx27's."""
    rarity = counts.max() / np.where(counts > 0, counts, counts.max())
    if given is None or isinstance(given, str):
        powers = {None: 1 / 3, "balanced": 1, "equal": 0}
        if given not in powers:
            raise Error(f'class weights must be "balanced", "equal" or numbers, not {given!r}')
        return [float(weight) for weight in rarity ** powers[given]]
    if len(given) != len(counts):
        raise Error(f"there are {len(given)} class weights for {len(counts)} classes")
    return [float(weight) for weight in given]


class SegmenterFit:
    def __init__(
        self,
        start: Checkpoint,
        place: Place,
        batches: BlockBatches,
        class_weights: list[float],
        frozen: Sequence[str],
        patience: int | None,
        recipe: Mapping[str, Any],
    ) -> None:
        self.place, self.batches, self.sampler = place, batches, batches.sampler
        layout, old = self.sampler.layout, start.metadata
        settings = old.settings | {SETTING: layout.to_text()}
        self.metadata = Metadata(False, layout.class_names, [], old.graph, settings)
        self.metadata.to_text()  # A bad name fails now, not after the run.
        if patience is not None and not self.sampler.validation:
            raise Error("patience needs held-out areas")
        self.best = BestEpoch(patience) if self.sampler.validation else None
        adamw = ADAMW if recipe.get("optimizer", "adamw") == "adamw" else {}
        self.recipe = {**RECIPE, **adamw, **recipe, "batch": batches.batch_size}
        objective = Objective(Loss.cross_entropy, class_weights, frozen)
        named = recipe_settings(self.recipe)
        self.run = Run(start.tensors, self.metadata, batches, named, objective, place)

    def epochs(self) -> Iterator[SegmenterEpoch]:
        """Runs those that are left, until the patience ends."""
        trainer, best = self.run.trainer, self.best
        while trainer.epochs_done < trainer.epochs:
            if best and best.is_out_of_patience(trainer.epochs_done):
                return
            rate, seconds, loss, _ = trainer.run_epoch()
            tensors = self.run.tensors() if best else {}
            scores = self._validate(tensors) if best else None
            if best and scores:
                best.offer(trainer.epochs_done, -scores.miou, tensors)
            yield SegmenterEpoch(trainer.epochs_done, loss, seconds, rate, scores)

    def source(self) -> str:
        """Differs if the batches would, so that a run is not resumed on other data."""
        counts = self.sampler.class_counts.tolist()
        return f"{self.sampler.layout.to_text()} {counts} {self.batches.steps_per_epoch}"

    def result(self) -> Model:
        """With the weights of the epoch whose mIoU was highest, or else of the last."""
        return self._model((self.best and self.best.tensors) or self.run.tensors())

    def _model(self, tensors: Tensors) -> Model:
        checkpoint = Checkpoint.of_arrays(tensors, "the trained weights", self.metadata)
        return Model(checkpoint, self.place.name(self.place.device.name), self.place.precision)

    def _validate(self, tensors: Tensors) -> Scores | None:
        try:
            scores = self.sampler.score(self._model(tensors), EPOCH_VALIDATION_CLOUDS)
        except Error as error:
            # Running statistics that are still far off can cause an overflow.
            if "overflow" in str(error) or "NaN" in str(error):
                return None
            raise
        return scores if scores.confusion.any() else None
