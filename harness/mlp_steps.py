"""Judge one training step of an MLP in float64, from the state that the program had before it.

A state has a checkpoint's names: fc1.weight, fc1.weight.exp_avg and so on. The fused kernels never
store a gradient, so it is read from the change in the optimizer's running sum.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from harness.gradient_errors import Errors, relative_error, update_error

# A sum is within rounding of zero if it is at most this share of the magnitudes of its terms. The
# fused kernels keep about 20 bits of each operand, which is a twentieth of this.
KINK_MARGIN = 2e-5

State = dict[str, np.ndarray]


class UpdateRule(Protocol):
    def loss_scale(self, rows: int) -> float:
        """The factor on the summed squared error."""

    def gradient(self, name: str, before: State, after: State) -> np.ndarray:
        """The gradient that the step must have used."""

    def updated(self, name: str, before: State, gradient: np.ndarray, step: int) -> State:
        """The parameter after step number `step`, and the state that `gradient` leaves open."""


@dataclass(frozen=True)
class Adam:
    """gpu-course's, which is PyTorch's."""

    rate: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8

    def loss_scale(self, rows: int) -> float:
        return 1

    def gradient(self, name: str, before: State, after: State) -> np.ndarray:
        key, beta = f"{name}.exp_avg", self.betas[0]
        return (after[key] - beta * before.get(key, 0)) / (1 - beta)

    def updated(self, name: str, before: State, gradient: np.ndarray, step: int) -> State:
        first, second = self.betas
        mean = first * before.get(f"{name}.exp_avg", 0) + (1 - first) * gradient
        square = second * before.get(f"{name}.exp_avg_sq", 0) + (1 - second) * gradient**2
        direction = mean / (1 - first**step) / (np.sqrt(square / (1 - second**step)) + self.epsilon)
        return {name: before[name] - self.rate * direction, f"{name}.exp_avg_sq": square}


@dataclass(frozen=True)
class Momentum:
    """BP_GPU's: change = momentum change - (1 - momentum) rate (gradient + cost W)."""

    rate: float
    momentum: float
    weight_cost: float

    def loss_scale(self, rows: int) -> float:
        return 1 / rows**2

    def gradient(self, name: str, before: State, after: State) -> np.ndarray:
        return np.asarray(after[f"{name}.momentum_buffer"] - self._carried(name, before))

    def updated(self, name: str, before: State, gradient: np.ndarray, step: int) -> State:
        slope = gradient + self._carried(name, before)
        return {name: before[name] - (1 - self.momentum) * self.rate * slope}

    def _carried(self, name: str, before: State) -> np.ndarray:
        cost = self.weight_cost if name.endswith(".weight") else 0
        last = before.get(f"{name}.momentum_buffer", 0)
        return np.asarray(self.momentum * last + cost * before[name])


def _layers(state: State) -> list[str]:
    count = sum(name.endswith(".weight") for name in state)
    return [f"fc{number}" for number in range(1, count + 1)]


def _forward(state: State, x: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each layer's inputs, with a column of ones for the bias, and its sums."""
    inputs, sums = [], []
    for layer in _layers(state):
        inputs.append(np.column_stack([x, np.ones(len(x))]))
        sums.append(inputs[-1] @ _joined(state, layer).T)
        x = sums[-1].clip(min=0)
    return inputs, sums


def _joined(tensors: State, layer: str) -> np.ndarray:
    return np.column_stack([tensors[f"{layer}.weight"], tensors[f"{layer}.bias"]])


def squared_error(state: State, x: np.ndarray, y: np.ndarray) -> float:
    """The mean over the rows."""
    return float(np.square(_forward(state, x)[1][-1] - y).sum() / len(x))


def step_errors(
    rule: UpdateRule, step: int, x: np.ndarray, y: np.ndarray, before: State, after: State
) -> tuple[Errors, int]:
    """The error of each gradient and each update, and how many ReLUs fell the other way."""
    layers = _layers(before)
    names = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    got = {name: rule.gradient(name, before, after) for name in names}
    inputs, sums = _forward(before, x)
    errors, flips = {}, 0
    factor = 2 * rule.loss_scale(len(x))
    dy, outputs_part = factor * (sums[-1] - y), factor * sums[-1]
    for layer, rows, z in reversed([*zip(layers, inputs, sums, strict=True)]):
        if layer != layers[-1]:
            undecided = np.abs(z) < KINK_MARGIN * (np.abs(rows) @ np.abs(_joined(before, layer)).T)
            passes = _open_relus(z > 0, undecided, rows, dy, _joined(got, layer))
            flips += int(np.count_nonzero(passes != (z > 0)))
            dy, outputs_part = dy * passes, outputs_part * passes
        exact = dy.T @ rows
        # Outputs cancel against targets, and rows against each other. Their errors need not, since
        # tensor cores round toward zero.
        scale = np.maximum(np.abs(dy), np.abs(outputs_part)).T @ np.abs(rows)
        for name, part in ((f"{layer}.weight", np.s_[:, :-1]), (f"{layer}.bias", np.s_[:, -1])):
            errors[f"{name}.grad"] = relative_error(got[name], exact[part], scale[part])
        if layer != layers[0]:
            dy, outputs_part = (part @ before[f"{layer}.weight"] for part in (dy, outputs_part))
    for name in names:
        for key, expected in rule.updated(name, before, got[name], step).items():
            stored = after[key].astype(np.float32)
            scale = expected - before[key] if key == name else expected
            errors[key] = update_error(stored, expected, scale)
    return errors, flips


def _open_relus(
    exact: np.ndarray, undecided: np.ndarray, rows: np.ndarray, dy: np.ndarray, got: np.ndarray
) -> np.ndarray:
    """Which ReLUs the program opened, judging by its gradient `got`. Only `undecided` ones differ.

    An open ReLU adds one row's whole term to its unit's gradient, and a shut one adds nothing. A
    fit finds how much of each undecided term is there, and is rounded to all or nothing. A fault
    therefore cannot hide here unless it equals such a term.
    """
    passes: np.ndarray = exact & ~undecided
    unexplained = got - (dy * passes).T @ rows
    for unit in np.flatnonzero(undecided.any(axis=0)):
        chosen = np.flatnonzero(undecided[:, unit])
        terms = dy[chosen, unit, None] * rows[chosen]
        usual = exact[chosen, unit]
        change = np.linalg.lstsq(terms.T, unexplained[unit] - usual @ terms, rcond=None)[0]
        passes[chosen, unit] = usual + change > 0.5
    return passes
