"""The folder that a user's program writes: CASE/LAYER.npy, for any of a module's layers."""

from collections import defaultdict
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from harness.modules.calls import Call
from harness.modules.float64 import Pass
from reference.command import InputError, reading


@dataclass
class Results:
    """A program's tensors for one case."""

    values: dict[Call, np.ndarray] = field(default_factory=dict)
    faults: dict[Call, str] = field(default_factory=dict)  # Why one cannot be compared at all.
    strays: list[str] = field(default_factory=list)  # A sentence on each file that has no layer.


def calls_by_layer(reference: Pass) -> dict[str, list[Call]]:
    layers = defaultdict(list)
    for call in reference.calls:
        layers[call.layer].append(call)
    return layers


def describe_files(reference: Pass) -> list[str]:
    """A line for each layer: its file and its shape."""
    lines = []
    for layer, calls in calls_by_layer(reference).items():
        shapes = [list(reference.calls[call].value.shape) for call in calls]
        apart = f"{layer}@0.npy to {layer}@{len(calls) - 1}.npy"
        if len(calls) == 1:
            lines.append(f"  {layer + '.npy':<24}{shapes[0]}")
        elif _can_stack(reference, calls):
            stacked = [shapes[0][0], len(calls), *shapes[0][1:]]
            lines.append(f"  {layer + '.npy':<24}{stacked} for all {len(calls)} calls, or {apart}")
        else:
            lines.append(f"  {apart}: {', '.join(map(str, shapes))}")
    return lines


def read_dumps(
    folder: Path, names: set[str], reference: Pass, inputs: Path, leftovers: set[Path]
) -> Results:
    """`names` has the files of every case, since a case must not pass by lacking one."""
    results, layers = Results(), calls_by_layer(reference)
    files = {f"{layer}.npy": calls for layer, calls in layers.items()}
    files |= {f"{call.layer}@{call.number}.npy": [call] for call in reference.calls}
    for name in sorted(names):
        if name in files:
            try:
                if folder / name in leftovers:
                    raise InputError(
                        f"{folder / name} is stale: the other dumps were written again since the "
                        "last check, and it was not; delete it if that is meant"
                    )
                if not results.values.keys().isdisjoint(files[name]):
                    whole = f"{files[name][0].layer}.npy"
                    raise InputError(f"{folder / name} repeats a part of {whole}; delete one")
                results.values |= _read_file(folder / name, files[name], reference, inputs)
            except InputError as error:
                results.faults |= dict.fromkeys(files[name], str(error))
        elif name != "input.npy" and (folder / name).exists():
            is_array = name.lower().endswith(".npy")
            if is_array or {f"{name}.npy", f"{Path(name).stem}.npy"} & (files.keys() - names):
                nearest = get_close_matches(name.lower(), files, 1, cutoff=0)[0]
                results.strays.append(f"{folder / name} matches no layer; the nearest is {nearest}")
    return results


def _can_stack(reference: Pass, calls: list[Call]) -> bool:
    shapes = {reference.calls[call].value.shape for call in calls}
    return len(shapes) == 1 and shapes != {()}


def _read_file(
    file: Path, calls: list[Call], reference: Pass, inputs: Path
) -> dict[Call, np.ndarray]:
    """Any shape with the right number of values is taken as the same row-major order."""
    if not file.exists():
        raise InputError(f"{file} is missing")
    if file.stat().st_mtime < inputs.stat().st_mtime:
        raise InputError(f"{file} is stale: it is older than {inputs}")
    with reading(file, "a NumPy array"):
        value: np.ndarray = np.load(file).astype(np.float64, casting="same_kind")
    expected = [reference.calls[call].value for call in calls]
    first = expected[0]
    if value.size == first.size and all(np.array_equal(first, other) for other in expected):
        return dict.fromkeys(calls, value.reshape(first.shape))
    if _can_stack(reference, calls) and value.size == len(calls) * first.size:
        stacked = value.reshape(len(first), len(calls), *first.shape[1:])
        return {call: stacked[:, i] for i, call in enumerate(calls)}
    each = f" for each of {len(calls)} calls" if len(calls) > 1 else ""
    raise InputError(f"{file} has shape {list(value.shape)}, expected {list(first.shape)}{each}")
