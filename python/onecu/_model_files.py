"""Opens a model's file of any kind: weights, ONNX, or torch.export's."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

from onecu._checkpoint import Checkpoint
from onecu._errors import import_optional, reading
from onecu._native import Error
from onecu._weight_files import read_checkpoint


def kind_of(path: Path) -> str:
    """One of "onnx", "torch.export" and "weights". An archive is known by its members."""
    if path.suffix.lower() == ".onnx":
        return "onnx"
    if not path.is_file() or not zipfile.is_zipfile(path):
        return "torch.export" if path.suffix.lower() == ".pt2" else "weights"
    with reading(path, "an archive of PyTorch's"), zipfile.ZipFile(path) as archive:
        members = {Path(name).name for name in archive.namelist()}
    if members & {"archive_format", "serialized_exported_program.json"}:
        return "torch.export"
    if "constants.pkl" in members:
        raise Error(
            f"{path}: is TorchScript, which holds code that onecu does not run; use "
            "onecu.from_module(torch.jit.load(path).eval(), example), or export it to ONNX"
        )
    return "weights"


def read_model(path: Path, settings: Mapping[str, str] | None = None) -> Checkpoint:
    kind = kind_of(path)
    if kind == "weights":
        return read_checkpoint(path, settings)
    if settings:
        raise Error(f"{path}: has no settings; only the networks that onecu knows by name do")
    with reading(path, f"a file from {kind}" if kind == "torch.export" else "ONNX"):
        import_optional(kind.partition(".")[0], f"reading {path}")
        if kind == "onnx":
            from onecu._capture.onnx_file import capture_onnx

            return capture_onnx(path)
        from onecu._capture.exported import source_of_file
        from onecu._capture.module import capture_source

        return capture_source(source_of_file(path))[0].checkpoint
