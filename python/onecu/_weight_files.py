"""Every format of weights, in and out. See docs/checkpoints.md."""

from pathlib import Path

import h5py
import numpy as np
import safetensors.numpy

from onecu._atomic import replacing, staging
from onecu._checkpoint import COUNTER, Checkpoint
from onecu._errors import import_torch, reading
from onecu._native import METADATA_FILE, Error, Metadata, TxtWeights
from onecu._pth import MAX_VALUES, read_pth

FORMAT = "onecu-weights"
HDF5_SUFFIXES = (".h5", ".hdf5")
PYTORCH_SUFFIXES = (".pth", ".pt", ".t7", ".ckpt", ".tar", ".bin")
TENSOR_KINDS = (".weight", ".bias", ".running_mean", ".running_var", f".{COUNTER}")


def is_native(path: Path) -> bool:
    """Whether the C++ programs read it."""
    return path.is_dir() or h5py.is_hdf5(path)


def read_checkpoint(path: Path) -> Checkpoint:
    with reading(path, "weights (.pth, .safetensors, .h5 or a txt folder)"):
        if path.is_dir():
            return _read_txt_folder(path)
        if path.suffix.lower() in HDF5_SUFFIXES or h5py.is_hdf5(path):
            return _read_hdf5(path)
        if path.suffix.lower() == ".safetensors":
            return _read_safetensors(path)
        return Checkpoint.of(read_pth(path), str(path))


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    suffix = path.suffix.lower()
    text = None if checkpoint.metadata.empty() else checkpoint.metadata.to_text()
    if path.is_dir() or not suffix:
        _write_txt_folder(path, checkpoint, text)
        return
    if suffix not in (*HDF5_SUFFIXES, *PYTORCH_SUFFIXES, ".safetensors"):
        raise Error(f"{path}: expected .pth, .safetensors, .h5, or a folder for txt files")
    with replacing(path) as scratch:
        if suffix in PYTORCH_SUFFIXES:
            import_torch(f"writing {path}").save(checkpoint.state_dict(), scratch)
        elif suffix == ".safetensors":
            metadata = {"onecu": text} if text else None
            scratch.write_bytes(safetensors.numpy.save(checkpoint.typed_tensors(), metadata))
        else:
            with h5py.File(scratch, "w") as file:
                file.attrs.update(format=FORMAT, version=1)
                if text:
                    file.attrs.update(version=2, metadata=text)
                file.update(checkpoint.tensors)


def _parse(text: str | bytes | None, path: Path) -> Metadata | None:
    if text is None:
        return None
    return Metadata.from_text(text.decode() if isinstance(text, bytes) else text, str(path))


def _read_txt_folder(path: Path) -> Checkpoint:
    folder = TxtWeights(str(path))
    tensors = {name: folder.read(name) for name in folder.names() if name.endswith(TENSOR_KINDS)}
    if not tensors:
        raise Error(f"{path}: holds no weight files such as fc1.weight.txt")
    return Checkpoint.of(tensors, str(path), folder.metadata())


def _read_hdf5(path: Path) -> Checkpoint:
    with h5py.File(path) as file:
        if file.attrs.get("format") not in (FORMAT, FORMAT.encode()):
            raise Error(f'{path}: is not a file of weights: it has no attribute format="{FORMAT}"')
        if (version := file.attrs.get("version")) not in (1, 2):
            raise Error(f"{path}: has weights of version {version}; use a newer onecu")
        stored = {name: item for name, item in file.items() if name.endswith(TENSOR_KINDS)}
        if any(item.size > MAX_VALUES for item in stored.values()):
            raise Error(f"{path}: a tensor has more than {MAX_VALUES} values")
        tensors = {name: item[()] for name, item in stored.items()}
        return Checkpoint.of(tensors, str(path), _parse(file.attrs.get("metadata"), path))


def _read_safetensors(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "numpy") as file:
        metadata = _parse((file.metadata() or {}).get("onecu"), path)
    return Checkpoint.of(safetensors.numpy.load_file(path), str(path), metadata)


def _write_txt_folder(path: Path, checkpoint: Checkpoint, text: str | None) -> None:
    for file in path.glob("*.txt"):
        if file.stem.endswith(TENSOR_KINDS) and file.stem not in checkpoint.tensors:
            raise Error(f"{path}: holds another model's {file.name}; choose another folder")
    if any(Path(name).name != name for name in checkpoint.tensors):
        raise Error(f"{checkpoint.origin}: a tensor's name is not fit for a file")
    with staging(path) as scratch:
        for name, value in checkpoint.tensors.items():
            np.savetxt(scratch / f"{name}.txt", value.reshape(1, -1), delimiter="\n")
        if text:
            (scratch / METADATA_FILE).write_text(text, encoding="utf-8")
    if not text:
        (path / METADATA_FILE).unlink(missing_ok=True)
