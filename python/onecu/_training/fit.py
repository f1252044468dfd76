"""A run on examples in memory, with its validation, its test and its best epoch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from onecu import _native
from onecu._checkpoint import Checkpoint
from onecu._devices import Place
from onecu._model import Model
from onecu._native import Error, Loss, Metadata
from onecu._training.examples import Examples
from onecu._training.report import Report, class_report, error_report
from onecu._training.run import BestEpoch, Objective, Run, Tensors


@dataclass(frozen=True)
class Epoch:
    """What `train` reports after each epoch."""

    number: int  # From 1.
    loss: float  # This and the accuracy are those of the epoch's distorted samples.
    accuracy: float  # NaN unless each sample has one class.
    test_accuracy: float | None  # On all points.
    seconds: float  # Of training so far.
    rate: float = math.nan  # The learning rate of its last step.
    # Both are also None for an epoch whose model overflows on those samples.
    validation: Report | None = None
    test: Report | None = None


def score(
    tensors: Tensors, metadata: Metadata, place: Place, examples: Examples, objective: Objective
) -> Report:
    fp32, classes = place.precision == "fp32", examples.has_classes
    model = _native.Model(tensors, metadata, "the model", place.device, fp32, place.gpu, classes)
    rows = sum(examples.sizes)
    outputs = [
        np.empty((rows if per_point else examples.count, *row), np.float32)
        for _, per_point, row in model.outputs
    ]
    model.run(examples.points, examples.sizes, examples.inputs, outputs)
    if not classes:
        return error_report(outputs[0], examples.targets, objective.loss is Loss.mse)
    logp = outputs[0].reshape(len(examples.targets), -1)
    names = metadata.class_names or [str(label) for label in range(logp.shape[1])]
    return class_report(logp, examples.targets, names, objective.class_weights)


@dataclass
class Fit:
    kind: type[Model]  # Of the result.
    start: Tensors
    metadata: Metadata
    place: Place
    objective: Objective
    settings: Mapping[str, str]
    data: Examples
    validation: Examples | None
    test: Examples | None
    best: BestEpoch | None  # None without validation.
    keeps_best: bool

    def __post_init__(self) -> None:
        data = self.data.for_trainer()
        self.run = Run(self.start, self.metadata, data, self.settings, self.objective, self.place)

    def epochs(self) -> Iterator[Epoch]:
        """Runs those that are left, until the patience ends."""
        trainer, best = self.run.trainer, self.best
        while trainer.epochs_done < trainer.epochs:
            if best and best.is_out_of_patience(trainer.epochs_done):
                return
            rate, seconds, loss, accuracy = trainer.run_epoch()
            tensors = self.run.tensors() if self.validation or self.test else {}
            validation, test = self.score(tensors, self.validation), self.score(tensors, self.test)
            if best and validation:
                best.offer(trainer.epochs_done, validation.loss, tensors)
            tested = test.accuracy if test else None
            yield Epoch(
                trainer.epochs_done, loss, accuracy, tested, seconds, rate, validation, test
            )

    def score(self, tensors: Tensors, examples: Examples | None) -> Report | None:
        if examples is None:
            return None
        try:
            return score(tensors, self.metadata, self.place, examples, self.objective)
        except Error as error:
            # Running statistics that are still far off can cause an overflow.
            if "overflow" in str(error) or "gives NaN" in str(error):
                return None
            raise

    def kept_tensors(self) -> Tensors:
        return (self.keeps_best and self.best and self.best.tensors) or self.run.tensors()

    def result(self) -> Model:
        checkpoint = Checkpoint.of_arrays(self.kept_tensors(), "the trained weights", self.metadata)
        return self.kind(checkpoint, self.place.name(self.place.device.name), self.place.precision)
