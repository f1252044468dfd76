"""Opens a model's file of any kind: weights, ONNX, torch.export's, or weights with their module."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onecu._checkpoint import Checkpoint
from onecu._errors import import_optional, reading
from onecu._native import Error
from onecu._references import Reference, pytorch_reference
from onecu._weight_files import read_checkpoint
from onecu_files.errors import as_utf8


class Opened(NamedTuple):
    checkpoint: Checkpoint
    make_reference: Callable[[], Reference] | None = None  # If there is code that it came from.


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
            f"{path}: is TorchScript, which holds code that onecu does not run; give the module "
            "that it was made from to onecu.from_module, or export it to ONNX"
        )
    return "weights"


def _open_onnx(path: Path) -> Opened:
    with reading(path, "ONNX"):
        import_optional("onnx", f"reading {path}")
        from onecu._capture.onnx_file import capture_onnx
        from onecu._capture.onnx_reference import evaluator_of

        checkpoint, sizes = capture_onnx(path)
    title = f"{as_utf8(path)} in the onnx package"
    return Opened(checkpoint, lambda: Reference(title, evaluator_of(path), sizes))


def _open_exported(path: Path) -> Opened:
    with reading(path, "a file from torch.export"):
        import_optional("torch", f"reading {path}")
        from onecu._capture.exported import source_of_file
        from onecu._capture.module import capture_source

        source = source_of_file(path)
        captured, found = capture_source(source)
    return Opened(captured.checkpoint, lambda: pytorch_reference(source, found.built_in))


def open_file(path: Path, settings: Mapping[str, str] | None = None) -> Opened:
    kind = kind_of(path)
    if kind == "weights":
        return Opened(read_checkpoint(path, settings))
    if settings:
        raise Error(f"{path}: has no settings; only the networks that onecu knows by name do")
    return _open_onnx(path) if kind == "onnx" else _open_exported(path)


def open_with_module(path: Path, module_text: str, example: list[str] | None) -> Opened:
    """A file that has a graph already keeps it, so that a check is of that graph."""
    import_optional("torch", "--module")
    from onecu._capture.module import capture_source, source_of
    from onecu._module_flag import examples_for, fill_module, make_module

    if kind_of(path) != "weights":
        raise Error(f"{path}: holds its own network; --module goes with a checkpoint")
    module = make_module(module_text)
    remembered, saved = fill_module(module, path)
    source = source_of(module, examples_for(module, example, module_text))
    captured, found = capture_source(source)
    checkpoint = saved or replace(captured.checkpoint, origin=as_utf8(path)).remembering(
        remembered.normalize, remembered.class_names, remembered.fields
    )
    return Opened(checkpoint, lambda: pytorch_reference(source, found.built_in))
