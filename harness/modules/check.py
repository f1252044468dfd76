"""One run of beat.py --module."""

from pathlib import Path

import numpy as np
from torch import nn

from harness.compare import RELATIVE_L2, Verdict
from harness.ledger import renewing
from harness.modules.calls import Call
from harness.modules.causes import UNWRITTEN, likely_cause
from harness.modules.float64 import Pass, run_float64
from harness.modules.judging import Judgement, Tolerance, judge_case, rms
from harness.modules.loading import load_module
from harness.modules.onecu_run import onecu_path
from harness.modules.own_dumps import Results, calls_by_layer, describe_files, read_dumps
from harness.report import print_result, print_rows
from harness.settings import ModuleSubject, Settings
from reference.weights import write_weights


class ModuleCheck:
    def __init__(self, module: nn.Module, cases: dict[str, np.ndarray]) -> None:
        self.module, self.cases = module, cases
        self.references = {name: run_float64(module, x) for name, x in cases.items()}
        self.first = next(iter(self.references.values()))
        self.layers = calls_by_layer(self.first)

    def values_of(self, layer: str) -> list[np.ndarray]:
        calls = [pair for done in self.references.values() for pair in done.calls.items()]
        return [expected.value for call, expected in calls if call.layer == layer]

    def judge(self, title: str, results: dict[str, Results], precision: str) -> set[str]:
        """Prints a table, and returns the cases that failed."""
        usual = {name: float(np.median([*map(rms, self.values_of(name))])) for name in self.layers}
        tolerance = Tolerance(RELATIVE_L2[precision], usual)
        found: dict[str, Judgement] = {}
        verdicts: list[tuple[Call, Verdict]] = []
        for case, own in results.items():
            found[case] = judge_case(self.module, case, self.cases[case], own.values, tolerance)
            unread = {call: Verdict(case, np.nan, np.nan, why) for call, why in own.faults.items()}
            verdicts += (found[case].verdicts | unread).items()
        order = {call: place for place, call in enumerate(self.first.calls)}
        verdicts.sort(key=lambda pair: order.get(pair[0], len(order)))
        rows: dict[str, list[Verdict]] = {}
        for call, verdict in verdicts:
            rows.setdefault(call.layer, []).append(verdict)

        print(f"\n{title}: {len(rows)} of {len(self.layers)} layers, {precision}")
        print_rows(rows)
        self.print_notes([*rows], sum(len(judgement.flips) for judgement in found.values()))
        wrong = [(call, verdict) for call, verdict in verdicts if verdict.fault]
        if wrong:
            call, verdict = wrong[0]
            count = len(self.layers.get(call.layer, []))
            which = f" (call {call.number} of 0 to {count - 1})" if count > 1 else ""
            print(f"first wrong layer: {call.layer}{which}, case {verdict.case}: {verdict.fault}")
            print_cause(call, results[verdict.case], found[verdict.case].reference, tolerance)
        strays = {case: own.strays for case, own in results.items() if own.strays}
        for stray in next(iter(strays.values()), []):
            print(f"misnamed dump: {stray}")
        return {verdict.case for _, verdict in wrong} | strays.keys()

    def print_notes(self, checked: list[str], flips: int) -> None:
        if flips:
            print(f"thresholds within rounding that fell the other way, which is no fault: {flips}")
        if checked and not any(name.partition(".")[0] == "output" for name in checked):
            print(f"nothing after {checked[-1]} is checked")
        silent = [name for name in checked if not any(map(np.any, self.values_of(name)))]
        if silent:
            print(
                f"always zero, and so hardly checked: {', '.join(silent)}; "
                "give trained weights with --param-path"
            )


def print_cause(call: Call, results: Results, reference: Pass, tolerance: Tolerance) -> None:
    if call not in results.values or call not in reference.calls:
        return
    got, expected = results.values[call], reference.calls[call]
    siblings = calls_by_layer(reference)[call.layer]
    others = {
        f"a time step is off: this is what call {other.number} gives": reference.calls[other].value
        for other in siblings
        if other != call
    }
    if len(siblings) > 1 and got.ndim and all(c in results.values for c in siblings):
        dumped = [results.values[other] for other in siblings]
        if len({value.shape for value in dumped}) == 1:
            by_call = np.stack(dumped, 1).reshape(len(siblings), *got.shape)[call.number]
            if np.abs(by_call - expected.value).max() <= tolerance.worst(call, expected.value):
                others["it is transposed: it is [calls, batch, ...], not [batch, calls, ...]"] = got
    cause = likely_cause(got, expected, tolerance.worst(call, expected.value), others)
    if not any(results.values[other].any() for other in siblings if other in results.values):
        cause = UNWRITTEN
    order = [*reference.calls]
    unseen = []
    for earlier in reversed(order[: order.index(call)]):
        if earlier in results.values:
            break
        unseen.append(earlier.layer)
    if cause:
        print(f"likely cause: {cause}")
    elif unseen:
        print(f"the fault may lie in a layer before it that has no dump, such as {unseen[-1]}")


def write_inputs(folder: Path, module: nn.Module, cases: dict[str, np.ndarray]) -> None:
    """Files that would not change are left alone, so the dumps made from them stay current."""
    with renewing(folder, keep_if_same=True) as scratch:
        state = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
        write_weights(scratch / "params", state)
        for name, inputs in cases.items():
            (scratch / name).mkdir()
            np.save(scratch / name / "input.npy", inputs)


def check_dumps(check: ModuleCheck, dumps: Path, settings: Settings) -> set[str]:
    inputs = settings.data_dir / "module"
    write_inputs(inputs, check.module, check.cases)
    print(f"the inputs are {inputs}/CASE/input.npy, and the weights {inputs}/params/NAME.txt")
    names = {file.name for case in check.cases for file in (dumps / case).glob("[!.]*")}
    results = {
        case: read_dumps(dumps / case, names, reference, inputs / case / "input.npy")
        for case, reference in check.references.items()
    }
    if any(own.values or own.faults or own.strays for own in results.values()):
        return check.judge(str(dumps), results, settings.precision or "fp32")
    print(f"\n{dumps} has no dumps yet. For each CASE, write any of these to {dumps}/CASE/:")
    print("\n".join(describe_files(check.first)))
    return set(check.cases)


def check_module(subject: ModuleSubject, settings: Settings) -> int:
    seed = settings.seed or 0
    module = load_module(subject.source, subject.weights, seed)
    generator = np.random.default_rng(seed)
    cases = {
        str(case): generator.uniform(-1, 1, subject.input_shape).astype(np.float32)
        for case in range(settings.data_num)
    }
    check = ModuleCheck(module, cases)
    weights = subject.weights or "random weights"
    print(f"{subject.source} with {weights}: {len(cases)} cases from --seed {seed}", flush=True)
    failed: set[str] = set()
    if settings.dumps:
        failed = check_dumps(check, settings.dumps, settings)
    for path in () if settings.dumps else settings.paths:
        run, device, precision = onecu_path(module, cases["0"], path, settings)
        results = {case: run(inputs) for case, inputs in cases.items()}
        failed |= check.judge(f"path {path}, device {device}", results, precision)
    print_result(len(failed), len(cases))
    return 1 if failed else 0
