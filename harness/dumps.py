"""A folder of dumps under test: CASE/TENSOR.npy, with or without onecu's manifests."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.cases import Case
from harness.settings import PATHS
from harness.subject import Subject
from reference.command import InputError, reading

FORMAT, VERSION = "onecu-dump", 1
FUSED_TENSORS = ("pool", "transform", "logp", "argmax", "output")
PER_POINT_TENSORS = ("conv", "aligned", "bn1", "bn2", "bn3", "relu1", "relu2", "relu3")


class DumpFault(Exception):
    """A tensor that cannot be compared at all."""


@dataclass(frozen=True)
class Dumps:
    folder: Path
    description: str
    precision: str
    layers: list[str]  # Those that every case must have.
    unknown: list[str]  # Files whose names match no layer.
    has_manifests: bool

    def read(self, case: Case, layer: str, shape: tuple[int, ...]) -> np.ndarray:
        """The tensor, laid out as `shape`."""
        file = self.folder / case.name / f"{layer}.npy"
        if not file.exists():
            raise DumpFault(f"{file} is missing")
        if self.has_manifests and not (file.parent / "manifest.json").exists():
            raise DumpFault(f"{file.parent} has no manifest.json, so it was not finished")
        if file.stat().st_mtime < (case.folder / "input.npy").stat().st_mtime:
            raise DumpFault(f"{file} is stale: it is older than the case's input.npy")
        try:
            with reading(file, "a NumPy array"):
                value: np.ndarray = np.load(file).astype(np.float64, casting="same_kind")
        except InputError as error:
            raise DumpFault(error) from error
        if value.shape == shape:
            return value
        if not self.has_manifests and layer != "output":
            if is_per_point(layer) and value.shape in _pytorch_shapes(case, shape[1]):
                return value.transpose(0, 2, 1).reshape(shape)
            if not is_per_point(layer) and value.shape == (*shape, 1):
                return value.reshape(shape)
        raise DumpFault(f"{file} has shape {list(value.shape)}, expected {list(shape)}")


def is_per_point(layer: str) -> bool:
    """Whether a model's tensor has a row per point, as against one per cloud."""
    owner, _, last = layer.rpartition(".")
    return bool(owner) and last.startswith(PER_POINT_TENSORS)


def open_dumps(
    folder: Path,
    subject: Subject,
    cases: list[Case],
    layers: list[str],
    path: str | None,
    precision: str | None,
) -> Dumps:
    """`path` is the one that onecu was asked to dump; None for the user's own program.

    `precision` is the user's word. It can tighten what a manifest says, but never loosen it.
    """
    present = {file.stem for case in cases for file in (folder / case.name).glob("*.npy")}
    unknown = sorted(present - {*layers, "argmax", "input", "offsets", "output.grad"})
    files = [folder / case.name / "manifest.json" for case in cases]
    runs = {_read_manifest(file, subject, path) for file in files if file.exists()}
    if not runs and not path:
        # With nothing to compare, every layer counts as missing.
        chosen = [layer for layer in layers if layer in present]
        precision = precision or "fp32"
        description = f"{len(chosen)} of {len(layers)} layers, {precision}"
        return Dumps(folder, description, precision, chosen or layers, unknown, has_manifests=False)
    if len(runs) > 1:
        raise InputError(f"{folder}: mixes dumps from different runs, so some are stale")
    path, device, ran_in, kernel = runs.pop() if runs else (path, "unknown", "fp32", "unknown")
    if path == "fused":
        layers = [layer for layer in layers if layer.rpartition(".")[2] in FUSED_TENSORS]
    description = f"path {path}, device {device}, {ran_in}, kernel {kernel}"
    precision = "fp32" if path == "layers" or precision == "fp32" else ran_in
    return Dumps(folder, description, precision, layers, unknown, has_manifests=True)


def _read_manifest(file: Path, subject: Subject, path: str | None) -> tuple[str, str, str, str]:
    """The path, device, precision and kernel that ran."""
    with reading(file, "a manifest"):
        manifest = json.loads(file.read_bytes())
        for key, allowed in (
            ("format", [FORMAT]),
            ("version", [VERSION]),
            ("target", [subject.target]),
            ("name", [subject.name]),
            ("path", [path] if path else PATHS),
            ("precision", ["fp16", "fp32"]),
        ):
            if manifest.get(key) not in allowed:
                wanted = " or ".join(map(str, allowed))
                raise InputError(f"{file}: {key} is {manifest.get(key)}, expected {wanted}")
        device, kernel = str(manifest.get("device")), str(manifest.get("kernel"))
        return manifest["path"], device, manifest["precision"], kernel


def _pytorch_shapes(case: Case, channels: int) -> list[tuple[int, int, int]]:
    """[batch, channels, points]: all the clouds end to end, or a batch of equal ones."""
    sizes = np.diff(case.offsets)
    shapes = [(1, channels, len(case.input))]
    if np.all(sizes == sizes[0]):
        shapes.append((len(sizes), channels, int(sizes[0])))
    return shapes
