"""Judge each layer of a folder of dumps against PyTorch's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from harness.cases import Case
from harness.dumps import DumpFault, Dumps, is_per_point
from harness.expected import read_expected

# The bound on a tensor's relative L2 error, in each case.
RELATIVE_L2 = {"fp32": 1e-5, "fp16": 1e-3}
# The segmenters and PointNet++ round to fp16 in two to four times as many layers as PointNet.
PRESET_RELATIVE_L2 = RELATIVE_L2 | {"fp16": 2e-3}
# No element may be off by more than this many times that bound, times the largest magnitude.
WORST_FACTOR = 4


@dataclass(frozen=True)
class Verdict:
    """One tensor of one case. The errors are NaN where there was nothing to measure."""

    case: str
    worst: float
    relative: float
    fault: str | None


def compare(
    target: str, dumps: Dumps, expected_folder: Path, cases: list[Case], *, exact: bool = False
) -> dict[str, list[Verdict]]:
    """Each layer's verdicts, in the order of execution."""
    exact = exact or target == "op"  # Ops only choose values.
    bounds = PRESET_RELATIVE_L2 if dumps.of_preset else RELATIVE_L2
    bound = 0.0 if exact else bounds[dumps.precision]
    verdicts: dict[str, list[Verdict]] = {}
    for layer in dumps.layers:
        source = "logp" if layer == "argmax" else layer
        # A tensor of a few values can cancel to nearly nothing in one case. Its rounding errors
        # do not, so they are measured against at least the layer's usual magnitude.
        usual = float(np.median([rms(read_expected(expected_folder, c, source)) for c in cases]))
        verdicts[layer] = []
        for case in cases:
            expected = read_expected(expected_folder, case, source)
            try:
                if layer == "argmax":
                    got = dumps.read(case, layer, expected.shape[:1])
                    margin = 2 * worst_allowed(expected, usual, bound)
                    verdict = _judge_classes(case, got, expected, margin)
                else:
                    got = dumps.read(case, layer, expected.shape)
                    place = partial(_place, case, layer, len(got))
                    verdict = judge_values(case.name, got, expected, usual, bound, place)
            except DumpFault as fault:
                verdict = Verdict(case.name, np.nan, np.nan, str(fault))
            verdicts[layer].append(verdict)
    return verdicts


def failed_cases(dumps: Dumps, verdicts: dict[str, list[Verdict]]) -> set[str]:
    wrong = {verdict.case for row in verdicts.values() for verdict in row if verdict.fault}
    return wrong | {file.parent.name for file in dumps.misnamed}


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values)))) if values.size else 0.0


def worst_allowed(expected: np.ndarray, usual: float, bound: float) -> float:
    """The bound on one element's error. `usual` is the layer's magnitude over all cases."""
    return WORST_FACTOR * bound * float(np.abs(expected[np.isfinite(expected)]).max(initial=usual))


def judge_values(
    case: str,
    got: np.ndarray,
    expected: np.ndarray,
    usual: float,
    bound: float,
    describe_place: Callable[[list[int]], str] = str,
) -> Verdict:
    with np.errstate(all="ignore"):
        error = np.abs(got - expected)
        worst = float(error.max(initial=0))
        relative = rms(error) / max(rms(expected), usual, float(np.finfo(float).tiny))
    worst_bound = worst_allowed(expected, usual, bound)
    if np.isfinite(worst) and worst <= worst_bound and relative <= bound:
        return Verdict(case, worst, relative, None)

    index = np.unravel_index(error.argmax(), error.shape)  # NaN comes first.
    if not np.isfinite(worst):
        cause = f"{np.count_nonzero(~np.isfinite(error))} of {error.size} values are not finite"
    elif worst > worst_bound:
        count = np.count_nonzero(error > worst_bound)
        cause = f"{count} of {error.size} values are off by more than {worst_bound:.1e}"
    else:
        cause = f"the relative L2 error is {relative:.1e}, over {bound:.0e}"
    place = describe_place([*map(int, index)])
    values = f"got {got[index]:.8g}, expected {expected[index]:.8g}"
    return Verdict(case, worst, relative, f"{cause}; at {place} {values}")


def _judge_classes(case: Case, got: np.ndarray, logp: np.ndarray, margin: float) -> Verdict:
    """Any class within `margin` of the best is right: rounding can put either on top."""
    acceptable = logp >= logp.max(axis=1, keepdims=True) - margin
    wrong = np.flatnonzero(~(acceptable & (got[:, None] == np.arange(logp.shape[1]))).any(axis=1))
    fault = None
    if wrong.size:
        row, unit = wrong[0], "cloud" if len(got) == len(case.clouds) else "point"
        fault = f"{unit} {row} got class {got[row]:g}, expected {logp[row].argmax()}"
    return Verdict(case.name, float(wrong.size), wrong.size / len(got), fault)


def _place(case: Case, layer: str, rows: int, index: list[int]) -> str:
    if layer == "output" or case.gradient is not None:
        return str(index)
    clouds = len(case.clouds)
    if rows != len(case.input) or (rows == clouds and not is_per_point(layer)):
        return f"{index} (cloud {index[0] * clouds // rows})"
    cloud = int(np.searchsorted(case.offsets, index[0], side="right")) - 1
    point = index[0] - case.offsets[cloud]
    return f"{index} (cloud {cloud}, point {point}, channel {index[1]})"
