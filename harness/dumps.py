"""A folder of dumps under test: CASE/TENSOR.npy, with or without onecu's manifests."""

import json
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from harness.cases import Case
from harness.settings import PATHS, Settings
from harness.subject import Subject
from reference.command import InputError, reading

FORMAT, VERSION = "onecu-dump", 1
FUSED_TENSORS = ("pool", "transform", "logp", "argmax", "output")
PER_POINT_TENSORS = ("conv", "aligned", "bn1", "bn2", "bn3", "relu1", "relu2", "relu3")


class DumpFault(Exception):
    """A tensor that cannot be compared at all."""


@dataclass(frozen=True)
class Run:
    """What really ran, in the words of a manifest."""

    path: str
    device: str = "unknown"
    precision: str = "fp32"
    kernel: str = "unknown"
    pruning: str | None = None  # "ran" or "unused"; None if the plan has no step that can prune.


@dataclass(frozen=True)
class Manifest:
    run: Run
    tensors: list[str]
    share_left_out: float


@dataclass(frozen=True)
class Dumps:
    folder: Path
    description: str
    precision: str
    layers: list[str]  # Those that every case must have.
    misnamed: dict[Path, str]  # Files whose names match no layer, each with the nearest name.
    has_manifests: bool
    run: Run = Run("unknown")
    of_preset: bool = False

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


def is_fused_tensor(layer: str) -> bool:
    """Whether the fused path forms it, whichever kernels run."""
    return layer.rpartition(".")[2] in FUSED_TENSORS


def open_dumps(
    folder: Path,
    subject: Subject,
    cases: list[Case],
    layers: list[str],
    path: str | None,
    settings: Settings,
) -> Dumps:
    """`path` is the one that onecu was asked to dump; None for the user's own program.

    The precision in `settings` can tighten what a manifest says, but never loosen it.
    """
    misnamed = _misnamed_files(folder, cases, layers)
    files = [folder / case.name / "manifest.json" for case in cases]
    manifests = [_read_manifest(file, subject, path, settings) for file in files if file.exists()]
    if not manifests and not path:
        present = {file.stem for case in cases for file in (folder / case.name).glob("*.npy")}
        chosen = [layer for layer in layers if layer in present]
        precision = settings.precision or "fp32"
        description = f"{len(chosen)} of {len(layers)} layers, {precision}"
        if chosen and chosen[-1] != layers[-1]:
            description += f"; nothing after {chosen[-1]} is checked"
        # With nothing to compare, every layer counts as missing.
        return Dumps(
            folder, description, precision, chosen or layers, misnamed, has_manifests=False
        )
    runs = {manifest.run for manifest in manifests}
    if len(runs) > 1:
        raise InputError(f"{folder}: mixes dumps from different runs, so some are stale")
    run = runs.pop() if runs else Run("layers" if path == "layers" else "fused")
    description = f"path {run.path}, device {run.device}, {run.precision}, kernel {run.kernel}"
    if run.path == "fused":
        # Where a chain of layers is too wide for one kernel, each step's output is dumped too.
        listed = {name for manifest in manifests for name in manifest.tensors}
        layers = [layer for layer in layers if is_fused_tensor(layer) or layer in listed]
        if run.pruning == "ran":
            share = max(0, *(manifest.share_left_out for manifest in manifests))
            description += f", pruned (up to {share:.0%} of a case's pooled products left out)"
        elif subject.target == "model":
            description += ", dense"
    is_fp32 = run.path == "layers" or settings.precision == "fp32"
    precision = "fp32" if is_fp32 else run.precision
    of_preset = subject.preset is not None
    return Dumps(
        folder,
        description,
        precision,
        layers,
        misnamed,
        has_manifests=True,
        run=run,
        of_preset=of_preset,
    )


def _misnamed_files(folder: Path, cases: list[Case], layers: list[str]) -> dict[Path, str]:
    """Arrays that no layer names, and a layer's only file under another suffix."""
    known = [f"{name}.npy" for name in (*layers, "argmax", "input", "offsets", "output.grad")]
    misnamed = {}
    for case in cases:
        files = sorted((folder / case.name).glob("[!.]*"))
        lacking = set(known[: len(layers)]) - {file.name for file in files}
        for file in files:
            is_a_dump = file.suffix.lower() == ".npy" or (
                {f"{file.name}.npy", f"{file.stem}.npy"} & lacking
            )
            if is_a_dump and file.name not in known:
                candidates = lacking or known[: len(layers)]
                misnamed[file] = get_close_matches(file.name.lower(), candidates, 1, cutoff=0)[0]
    return misnamed


def _read_manifest(file: Path, subject: Subject, path: str | None, settings: Settings) -> Manifest:
    """Refuses the manifest of any other run than the one that was asked for."""
    with reading(file, "a manifest"):
        manifest = json.loads(file.read_bytes())
        wanted: dict[str, list[object]] = {
            "format": [FORMAT],
            "version": [VERSION],
            "target": [subject.target],
            "name": [subject.name],
            "path": ["fused" if path == "pruned" else path] if path else [*PATHS],
            "precision": ["fp16", "fp32"],
        }
        if path:
            wanted["pruning"] = ["ran"] if path == "pruned" else ["unused", None]
        if settings.device:
            wanted["device"] = [settings.device]
        if settings.kernel not in (None, "auto") and path != "layers":
            wanted["kernel"] = [settings.kernel]
        for key, allowed in wanted.items():
            if manifest.get(key) not in allowed:
                choices = " or ".join(map(str, allowed))
                raise InputError(f"{file}: {key} is {manifest.get(key)}, expected {choices}")
        run = Run(**{key: str(manifest[key]) for key in vars(Run("")) if key in manifest})
        share = float(manifest.get("share_left_out", 0))
        return Manifest(run, list(manifest.get("tensors", [])), share)


def _pytorch_shapes(case: Case, channels: int) -> list[tuple[int, int, int]]:
    """[batch, channels, points]: all the clouds end to end, or a batch of equal ones."""
    sizes = np.diff(case.offsets)
    shapes = [(1, channels, len(case.input))]
    if np.all(sizes == sizes[0]):
        shapes.append((len(sizes), channels, int(sizes[0])))
    return shapes
