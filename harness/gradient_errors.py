"""How far one dumped training step lies from autograd's. docs/beat.md gives the reasons."""

from dataclasses import dataclass

import numpy as np
import torch

from harness.autograd import Batch, TrainingTwin, loss_of
from harness.compare import WORST_FACTOR
from harness.presets import Preset
from reference.architecture import Tensors

BOUND = 1e-4
CANCELLED = 1e-9  # A float64 sum this far below its terms is zero in exact arithmetic.
FIRST_LOSS_SCALE = 65536.0  # As in torch.amp.GradScaler, which halves it until nothing overflows.

Errors = dict[str, float]


@dataclass(frozen=True)
class Step:
    weights: Tensors  # Before it.
    batch: Batch
    dumped: Tensors
    preset: Preset | None = None


def norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values))


def relative_error(got: np.ndarray, expected: np.ndarray, scale: np.ndarray) -> float:
    """The L2 error as a share of `scale`, or more if one element stands out. NaN is infinite."""
    error = got - expected
    if not error.any():
        return 0.0
    if not np.isfinite(error).all() or not scale.any():
        return np.inf
    worst = np.abs(error).max() / (WORST_FACTOR * np.abs(scale).max())
    return max(norm(error) / norm(scale), float(worst))


def update_error(got: np.ndarray, expected: np.ndarray, scale: np.ndarray) -> float:
    """The relative error that is left beyond the rounding to `got`'s float32."""
    storage = (np.spacing(np.abs(got)) / 2).astype(float)  # No float32 lies nearer.
    return relative_error(np.clip(expected, got - storage, got + storage), expected, scale)


def errors_of(got: Tensors, exact: Tensors) -> Errors:
    errors = {}
    for name, expected in exact.items():
        scale = expected
        if name.endswith(".bias.grad"):
            # It is a sum of its layer's gradients. If they cancel, what is left is their rounding.
            terms = exact[name.removesuffix(".bias.grad") + ".grad"]
            if norm(expected) < CANCELLED * norm(terms):
                scale = terms
        if name in got:
            errors[name] = relative_error(got[name], expected, scale)
    return errors


def twin_of(step: Step, dtype: torch.dtype) -> TrainingTwin:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return TrainingTwin(step.weights, dtype, device, step.preset)


def followed_errors(step: Step, got: Tensors) -> Errors:
    """Against float64 that decides its ReLUs and maxima as `got` did."""
    exact = twin_of(step, torch.float64).run(step.batch, got)
    return errors_of(got, exact)


def loss_error(step: Step) -> float:
    """Against the float64 loss of the step's own outputs."""
    outputs = {name: torch.from_numpy(value) for name, value in step.dumped.items()}
    exact = loss_of(outputs, torch.tensor(step.batch.labels), torch.float64)[None].numpy()
    return relative_error(step.dumped["loss"], exact, exact)


def autocast_tensors(step: Step) -> Tensors:
    twin, scale = twin_of(step, torch.float32), FIRST_LOSS_SCALE
    while True:
        tensors = twin.run(step.batch, loss_scale=scale)
        if scale < 1 or all(np.isfinite(value).all() for value in tensors.values()):
            return tensors
        scale /= 2


def unfollowed_ratios(step: Step, autocast: Tensors) -> list[float]:
    """For each weight's gradient, our error over autocast's, against float64 left to itself."""
    exact = twin_of(step, torch.float64).run(step.batch)
    ours, theirs = errors_of(step.dumped, exact), errors_of(autocast, exact)
    return [ours[n] / theirs[n] for n in ours if n.endswith(".weight.grad") and theirs[n]]


class OptimizerTwin:
    """torch.optim in float64, with the settings of `onecu dump --target training`."""

    def __init__(self, name: str, parameters: Tensors, steps: int) -> None:
        self.values = {n: torch.tensor(v, dtype=torch.float64) for n, v in parameters.items()}
        values = self.values.values()
        self.optimizer: torch.optim.Optimizer
        if name == "sgd":
            self.optimizer = torch.optim.SGD(values, momentum=0.9, weight_decay=0.125)
        else:
            kind = torch.optim.Adam if name == "adam" else torch.optim.AdamW
            self.optimizer = kind(values, weight_decay=0.125)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, steps)

    def errors(self, step: Step) -> Errors:
        """Of the weights after the step, as a share of their change, given its gradients."""
        for name, value in self.values.items():
            value.copy_(torch.tensor(step.weights[name]))
            value.grad = torch.tensor(step.dumped[f"{name}.grad"], dtype=torch.float64)
        self.optimizer.step()
        self.schedule.step()
        errors = {}
        for name, value in self.values.items():
            expected = value.numpy()
            errors[name] = update_error(step.dumped[name], expected, expected - step.weights[name])
        return errors
