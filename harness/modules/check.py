"""One run of beat.py --module."""

from collections import Counter
from itertools import takewhile
from pathlib import Path

import numpy as np
from torch import nn

from harness.compare import RELATIVE_L2, Verdict, rms
from harness.ledger import renewing
from harness.modules.calls import Call
from harness.modules.causes import UNWRITTEN, likely_cause
from harness.modules.float64 import Pass, run_float64
from harness.modules.judging import Judgement, Tolerance, judge_case
from harness.modules.leftovers import LastCheck
from harness.modules.loading import load_module
from harness.modules.onecu_run import onecu_path
from harness.modules.own_dumps import Results, calls_by_layer, describe_files, read_dumps
from harness.modules.waking import WEIGHTED, wake_neurons
from harness.report import print_result, print_rows
from harness.settings import ModuleSubject, Settings
from reference.command import InputError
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
        flips = sum(len(judgement.flips) for judgement in found.values())
        self.print_notes([*dict(verdicts)], flips)
        wrong = [(call, verdict) for call, verdict in verdicts if verdict.fault]
        if wrong:
            call, verdict = wrong[0]
            if precision == "fp16":
                require_traceable(call, results[verdict.case], found[verdict.case].reference)
            count = len(self.layers.get(call.layer, []))
            which = f" (call {call.number} of 0 to {count - 1})" if count > 1 else ""
            print(f"first wrong layer: {call.layer}{which}, case {verdict.case}: {verdict.fault}")
            print_cause(call, results[verdict.case], found[verdict.case].reference, tolerance)
        strays = {case: own.strays for case, own in results.items() if own.strays}
        for stray in next(iter(strays.values()), []):
            print(f"misnamed dump: {stray}")
        return {verdict.case for _, verdict in wrong} | strays.keys()

    def print_notes(self, calls: list[Call], flips: int) -> None:
        checked = Counter(call.layer for call in calls)
        if flips:
            print(f"thresholds within rounding that fell the other way, which is no fault: {flips}")
        if checked and not any(name.partition(".")[0] == "output" for name in checked):
            print(f"nothing after {calls[-1].layer} is checked")
        for name, count in checked.items():
            if count < len(self.layers.get(name, [])):
                print(f"only {count} of the {len(self.layers[name])} calls of {name} have a dump")
        silent = [name for name in self.layers if not any(map(np.any, self.values_of(name)))]
        if silent:
            print(
                f"always zero with these weights: {', '.join(silent)}; "
                "a fault in them, or in the weights that read them, could pass"
            )


def hidden_before(call: Call, results: Results, reference: Pass) -> list[Call]:
    """The calls just before `call` that have no dump, in their order."""
    earlier = [*takewhile(lambda other: other != call, reference.calls)]
    return [*takewhile(lambda other: other not in results.values, reversed(earlier))][::-1]


def require_traceable(call: Call, results: Results, reference: Pass) -> None:
    """fp16 flips many thresholds. Once a layer has mixed their spikes, the search cannot find which
    they were, and would blame a program that is right."""
    if call not in results.values or call not in reference.calls:
        return
    stretch = [reference.calls[other] for other in (*hidden_before(call, results, reference), call)]
    start = [*reference.calls].index(call) + 1 - len(stretch)
    seen = [*reference.calls.values()][start - 1].close_calls if start else 0
    if any(isinstance(done.layer, WEIGHTED) and done.close_calls > seen for done in stretch):
        raise InputError(
            f"{call.layer} differs, but in fp16 that may come from thresholds that flipped within "
            "rounding; to tell, dump each layer of neurons, or compute in fp32"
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
    if cause:
        print(f"likely cause: {cause}")
    elif hidden := hidden_before(call, results, reference):
        print(f"the fault may lie in a layer before it that has no dump, such as {hidden[0].layer}")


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
    files = [file for case in check.cases for file in (dumps / case).glob("[!.]*")]
    names = {file.name for file in files}
    arrays = [file for file in files if file.suffix == ".npy" and file.is_file()]
    arrays = [file for file in arrays if file.name != "input.npy"]
    last = LastCheck(inputs / ".last-check.json", dumps, arrays)
    results = {
        case: read_dumps(
            dumps / case, names, reference, inputs / case / "input.npy", last.leftovers
        )
        for case, reference in check.references.items()
    }
    if any(own.values or own.faults or own.strays for own in results.values()):
        failed = check.judge(str(dumps), results, settings.precision or "fp32")
        if last.saw_every_dump:
            print("no dump has been written since the last check; did your program run?")
        if not any(own.faults for own in results.values()):  # So a leftover stays one.
            last.remember()
        return failed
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
    if not subject.weights:
        wake_neurons(module, [*cases.values()])
    check = ModuleCheck(module, cases)
    weights = subject.weights or "random weights"
    print(f"{subject.source} with {weights}: {len(cases)} cases from --seed {seed}", flush=True)
    failed: set[str] = set()
    if settings.dumps:
        failed = check_dumps(check, settings.dumps, settings)
    # The fused path shows only the output, from which fp16's flipped thresholds cannot be traced.
    fused = settings.precision or ("fp32" if check.first.has_thresholds else "fp16")
    for path in () if settings.dumps else settings.paths:
        wanted = fused if path == "fused" else "fp32"
        run, device, precision = onecu_path(module, cases["0"], path, wanted, settings)
        results = {case: run(inputs) for case, inputs in cases.items()}
        failed |= check.judge(f"path {path}, device {device}", results, precision)
    print_result(len(failed), len(cases))
    return 1 if failed else 0
