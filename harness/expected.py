"""PyTorch's outputs on disk, each case with a fingerprint of what it was computed from."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harness.cases import Case
from harness.subject import Subject
from reference.command import InputError, reading

RECORD = "expected.json"
VERSION = 1


def write_expected(
    folder: Path, subject: Subject, cases: list[Case], keep: Callable[[str], bool] = bool
) -> None:
    """`keep` chooses the tensors by their names."""
    from harness.pytorch import Twin  # Importing PyTorch takes seconds, and mode beat needs none.

    twin = Twin(subject)
    for case, fingerprint in zip(cases, _fingerprints(subject, cases), strict=True):
        (folder / case.name).mkdir(parents=True)
        tensors = twin(case, keep)
        for name, value in tensors.items():
            np.save(folder / case.name / f"{name}.npy", value)
        record = {"version": VERSION, "fingerprint": fingerprint, "tensors": list(tensors)}
        (folder / case.name / RECORD).write_text(json.dumps(record))


def expected_layers(folder: Path, subject: Subject, cases: list[Case]) -> list[str]:
    """The tensors' names in order, once every case is known to be up to date."""
    for case, fingerprint in zip(cases, _fingerprints(subject, cases), strict=True):
        file = folder / case.name / RECORD
        if not file.exists():
            raise InputError(f"{file.parent}: has no outputs of PyTorch; use --mode test")
        with reading(file, "JSON"):
            record = json.loads(file.read_bytes())
            if (record["version"], record["fingerprint"]) != (VERSION, fingerprint):
                raise InputError(
                    f"{file.parent}: is stale, made from other inputs or weights; use --mode test"
                )
            layers = list(record["tensors"])
    return layers


def read_expected(folder: Path, case: Case, layer: str) -> np.ndarray:
    file = folder / case.name / f"{layer}.npy"
    with reading(file, "a NumPy array"):
        return np.asarray(np.load(file))


def _fingerprints(subject: Subject, cases: list[Case]) -> list[str]:
    common = hashlib.sha256(f"{subject.name} {subject.prefix}".encode())
    for value in subject.tensors.values():
        common.update(value.astype(np.float32).tobytes())
    common.update(str(subject.window or subject.preset or "").encode())
    fingerprints = []
    for case in cases:
        parts = case.input, case.offsets, case.gradient, case.categories
        arrays = [part.tobytes() for part in parts if part is not None]
        fingerprints.append(hashlib.sha256(b"".join([common.digest(), *arrays])).hexdigest())
    return fingerprints
