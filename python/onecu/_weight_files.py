"""Checkpoints to and from files. onecu_files.weights has the formats."""

import os
from collections.abc import Mapping
from pathlib import Path

import h5py

from onecu._checkpoint import Checkpoint
from onecu._errors import import_optional, own_errors, reading
from onecu._native import Error, TxtWeights
from onecu_files import weights
from onecu_files.errors import as_utf8


def is_native(path: Path) -> bool:
    """Whether the C++ programs read it."""
    return path.is_dir() or h5py.is_hdf5(path)


def read_checkpoint(path: Path, settings: Mapping[str, str] | None = None) -> Checkpoint:
    with reading(path, weights.ANY_WEIGHTS):
        if not path.is_dir():
            return Checkpoint.of_stored(weights.read_stored(path), as_utf8(path), None, settings)
        folder = TxtWeights(os.fsencode(path))  # The C++ reader parses on every core.
        names = [name for name in folder.names() if name.endswith(weights.TENSOR_KINDS)]
        if not names and not folder.metadata().graph:
            raise Error(f"{path}: holds no weight files such as fc1.weight.txt")
        tensors = {name: folder.read(name) for name in names}
        stored = weights.StoredWeights(tensors, None)
        return Checkpoint.of_stored(stored, as_utf8(path), folder.metadata(), settings)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix not in ("", *weights.HDF5_SUFFIXES, *weights.FOREIGN_SUFFIXES):
        raise Error(f"{path}: expected .pth, .safetensors, .h5, or a folder for txt files")
    if suffix in weights.PYTORCH_SUFFIXES:
        import_optional("torch", f"writing {path}")
    typed = suffix in weights.FOREIGN_SUFFIXES
    with own_errors():
        weights.write_stored(
            path, checkpoint.typed_tensors() if typed else checkpoint.tensors, checkpoint.text()
        )
