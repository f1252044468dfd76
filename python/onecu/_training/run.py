"""One training run of any model, an epoch at a time, and the choice of its best epoch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from onecu import _native
from onecu._devices import Place
from onecu._errors import note
from onecu._native import Error, Loss, Metadata
from onecu._signature import Signature
from onecu_files.weights import COUNTER

Tensors = dict[str, np.ndarray]


class Batches(Protocol):
    """A source that makes each batch itself, such as blocks of a scan. It distorts them too."""

    @property
    def steps_per_epoch(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    def draw(self, step: int) -> tuple[np.ndarray, list[int], list[np.ndarray], np.ndarray]:
        """The points, the clouds' sizes unless those are [clouds, points, channels], the other
        inputs and the targets, all float32. The batch depends only on `step`."""


@dataclass(frozen=True)
class Objective:
    loss: Loss = Loss.cross_entropy
    class_weights: Sequence[float] = ()
    frozen: Sequence[str] = ()


@dataclass
class BestEpoch:
    """Keeps the weights of the epoch with the lowest cost, such as its validation loss."""

    patience: int | None = None  # How many epochs without a better one end the run.
    number: int = 0
    cost: float = math.inf
    tensors: Tensors = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.patience is not None and self.patience < 1:
            raise Error(f"patience must be 1 or more, not {self.patience}")

    def offer(self, number: int, cost: float, tensors: Tensors) -> None:
        if cost < self.cost:
            self.number, self.cost, self.tensors = number, cost, tensors

    def is_out_of_patience(self, number: int) -> bool:
        return self.patience is not None and number - self.number >= self.patience


def recipe_settings(recipe: Mapping[str, Any]) -> dict[str, str]:
    """Keyword arguments as the flags of `onecu train`, without their dashes."""
    return {
        name.replace("_", "-"): "" if value is True else str(value)
        for name, value in recipe.items()
        if value is not False and value is not None
    }


class Run:
    def __init__(
        self,
        start: Tensors,
        metadata: Metadata,
        data: tuple[Any, ...] | Batches,
        settings: Mapping[str, str],
        objective: Objective,
        place: Place,
    ) -> None:
        """A tuple is `Examples.for_trainer()`, which the recipe samples and distorts."""
        goal = _native.Objective(objective.loss, objective.class_weights, objective.frozen)
        self._start = start
        self.trainer = _native.Training(
            start,
            metadata,
            data,
            settings,
            goal,
            place.device,
            place.precision == "fp32",
            place.gpu,
        )
        if signature := Signature.of(metadata.graph):
            self._note_differences(signature, objective.frozen)

    def _note_differences(self, signature: Signature, frozen: Sequence[str]) -> None:
        for text in signature.training_notes:
            note(f"training differs from PyTorch's: {text}")
        trained, modules = self.trainer.weights(), tuple(f"{name}." for name in frozen)
        if idle := [
            name
            for name, entry in signature.state.items()
            if not (entry.stored in trained or name.endswith(COUNTER) or name.startswith(modules))
        ]:
            note(
                f"these keep their values, since the first output does not read them as they are: "
                f"{', '.join(idle[:8])}{', ...' * (len(idle) > 8)}"
            )

    def tensors(self) -> Tensors:
        """The starting ones' names and shapes. Those that the loss never meets are unchanged."""
        trained = self.trainer.weights()
        counters = {name: count for name, count in trained.items() if name.endswith(COUNTER)}
        return counters | {
            name: trained.get(name, old).reshape(old.shape) for name, old in self._start.items()
        }
