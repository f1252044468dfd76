"""Compares one case's tensors with float64, and tells flipped thresholds from faults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from torch import nn

from harness.compare import Verdict, judge_values, worst_allowed
from harness.modules.calls import Call
from harness.modules.float64 import Pass, run_float64

MOST_TRIALS = 200  # Of close calls, for one wrong tensor.


@dataclass(frozen=True)
class Tolerance:
    bound: float  # On the relative L2 error.
    usual: Mapping[str, float]  # Each layer's median magnitude, which a small tensor is held to.

    def worst(self, call: Call, expected: np.ndarray) -> float:
        """The most that one element may be off by."""
        return worst_allowed(expected, self.usual.get(call.layer, 0), self.bound)

    def judge(self, case: str, call: Call, got: np.ndarray, expected: np.ndarray) -> Verdict:
        return judge_values(case, got, expected, self.usual.get(call.layer, 0), self.bound)


@dataclass(frozen=True)
class Judgement:
    reference: Pass
    verdicts: dict[Call, Verdict]  # In the order of the calls.
    flips: frozenset[float]

    @property
    def first_wrong(self) -> Call | None:
        return next((call for call, verdict in self.verdicts.items() if verdict.fault), None)

    @property
    def progress(self) -> tuple[int, float]:
        """It grows as the first wrong call comes later, or is less wrong."""
        call = self.first_wrong
        if call is None:
            return len(self.verdicts), 0
        return [*self.verdicts].index(call), -self.verdicts[call].relative


def judge_case(
    module: nn.Module,
    case: str,
    inputs: np.ndarray,
    got: Mapping[Call, np.ndarray],
    tolerance: Tolerance,
) -> Judgement:
    def attempt(flips: frozenset[float]) -> Judgement:
        reference = run_float64(module, inputs, got, tolerance.bound, flips)
        verdicts = {
            call: tolerance.judge(case, call, got[call], expected.value)
            for call, expected in reference.calls.items()
            if call in got and got[call].shape == expected.value.shape
        }
        lost = Verdict(case, np.nan, np.nan, "the module makes other calls with these dumps")
        return Judgement(reference, verdicts | dict.fromkeys(got.keys() - verdicts, lost), flips)

    return _with_flips(attempt)


def _with_flips(attempt: Callable[[frozenset[float]], Judgement]) -> Judgement:
    """Flips the close calls before the first wrong tensor, closest first, and keeps each flip that
    helps. The program passes only if every tensor then meets the usual bounds."""
    best = settled = attempt(frozenset())
    tried: set[float] = set()
    trials = 0
    while (trials := trials + 1) <= MOST_TRIALS:
        call = best.first_wrong
        if call not in best.reference.calls:
            break
        earlier = best.reference.close_calls[: best.reference.calls[call].close_calls]
        gap = min(set(earlier) - tried - best.flips, key=abs, default=None)
        if gap is None:
            break
        tried.add(gap)
        other = attempt(best.flips | {gap})
        if other.progress > best.progress:
            best, tried = other, set()
            if best.first_wrong != call:
                settled, trials = best, 0
    return settled
