"""`onecu check`."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from onecu._capture.self_check import leaves
from onecu._commands import Failures, answers_of, load_model, open_model, sources_for
from onecu._errors import import_optional
from onecu._model import Model
from onecu._native import Error
from onecu._outputs import printable
from onecu._references import Reference, both_answers

TOLERANCES = {"fp16": 1e-3, "fp32": 1e-5}
Row = tuple[str, list[np.ndarray], list[np.ndarray]]  # A cloud's name, our results and theirs.


def _against_preset(flags: Namespace, model: Model, failures: Failures) -> Iterator[Row]:
    torch = import_optional("torch", "onecu check")
    from onecu._pytorch import PlainPointNet

    on_gpu = model.device != "cpu" and torch.cuda.is_available()
    plain = PlainPointNet(model._checkpoint, model.device if on_gpu else "cpu")
    for entry, logp in answers_of(model, sources_for(flags, model), failures.on_error):
        yield entry.name, [logp], [plain.log_probabilities(entry.cloud.points)]


def _against(
    reference: Reference, flags: Namespace, model: Model, failures: Failures
) -> Iterator[Row]:
    sources = sources_for(flags, model)
    for entry, _ in answers_of(model, sources, failures.on_error, flags.category):
        ours, theirs = both_answers(model, reference, entry.cloud.points, flags.category)
        yield entry.name, leaves(ours), leaves(theirs)


def _errors(rows: list[Row]) -> tuple[float, np.ndarray]:
    """The largest relative L2 error of any output, and each cloud's largest difference."""
    errors, gaps = [], np.zeros(len(rows))
    for output in range(len(rows[0][1])):
        pairs = [(ours[output].ravel(), theirs[output].ravel()) for _, ours, theirs in rows]
        ours, theirs = (np.concatenate(side) for side in zip(*pairs, strict=True))
        errors.append(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))
        gaps = np.maximum(gaps, [np.abs(a - b).max() for a, b in pairs])
    return float(np.max(errors)), gaps


def check(flags: Namespace) -> int:
    checkpoint, make_reference = open_model(flags, flags.weights)
    if not make_reference and not checkpoint.is_pointnet:
        raise Error(f"{flags.weights}: give the module to compare it with: --module FILE.py:Class")
    model, failures = load_model(flags, checkpoint), Failures(flags)
    if make_reference:
        reference = make_reference()
        title, rows = reference.title, list(_against(reference, flags, model, failures))
    else:
        title = "onecu's own reading of the tensors' names, in PyTorch; --module uses your module"
        rows = list(_against_preset(flags, model, failures))
    (error, gaps), tolerance = _errors(rows), TOLERANCES[model.precision]
    print(f"model: {model!r}\nreference: {printable(title)}")
    if model.is_classifier and model.classes > 1 and not model.per_point:
        # The cloud may be in several places of the batch.
        firsts = [[side[0].ravel()[: model.classes] for side in sides] for _, *sides in rows]
        same = sum(ours.argmax() == theirs.argmax() for ours, theirs in firsts)
        print(f"same class as the reference: {same} of {len(rows)} clouds")
    print(
        f"largest difference of an output: {gaps.max():.2e} ({printable(rows[gaps.argmax()][0])})"
    )
    print(f"relative L2 error: {error:.2e} (the limit in {model.precision} is {tolerance:.0e})")
    status = failures.status()
    if error <= tolerance:
        print("agrees")
        return status
    print("DISAGREES; try --precision fp32" if model.precision == "fp16" else "DISAGREES")
    return 1
