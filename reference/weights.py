"""Convert PointNet weights to a txt folder or to onecu's HDF5 format."""

import argparse
import warnings
from pathlib import Path

import h5py
import numpy as np

from reference.architecture import Architecture, Tensors, select
from reference.atomic import replacing, staging
from reference.command import InputError, reading, run

FORMAT, VERSION = "onecu-weights", 1
METADATA_FILE = "onecu_metadata.txt"
HDF5_SUFFIXES = (".h5", ".hdf5")
PYTORCH_SUFFIXES = (".pt", ".pth")
FOREIGN_SUFFIXES = (*PYTORCH_SUFFIXES, ".safetensors")  # Read here, but not by onecu.
TENSOR_KINDS = (".weight", ".bias", ".running_mean", ".running_var", ".num_batches_tracked")


def read_weights(path: Path | str) -> dict[str, np.ndarray]:
    """Named tensors from a txt folder (flat), or an HDF5, safetensors or PyTorch file."""
    path = Path(path)
    if path.is_dir():
        return _read_txt_folder(path)
    reader = {".safetensors": _read_safetensors} | dict.fromkeys(PYTORCH_SUFFIXES, _read_pytorch)
    with reading(path, "weights"):
        return reader.get(path.suffix.lower(), _read_hdf5)(path)


def read_pointnet(path: Path | str) -> dict[str, np.ndarray]:
    """A classifier's whole state dict in PyTorch's shapes, without any unused tensors."""
    tensors = read_weights(path)
    try:
        state = select(tensors, Architecture.of(tensors).shapes())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    for name in [name for name in state if name.endswith(".running_var")]:
        counter = name.replace("running_var", "num_batches_tracked")
        state[counter] = np.asarray(tensors.get(counter, 0)).reshape(())
    return state


def read_metadata(path: Path | str) -> str | None:
    """What a txt folder or an HDF5 file remembers of its training; see docs/formats.md."""
    path = Path(path)
    if (path / METADATA_FILE).exists():
        return (path / METADATA_FILE).read_text(encoding="utf-8-sig")
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path) as file:
        text = file.attrs.get("metadata")
    return text.decode() if isinstance(text, bytes) else text


def write_weights(
    path: Path | str, tensors: Tensors, dtype: str = "float32", metadata: str | None = None
) -> None:
    """Write onecu's HDF5 format if `path` ends in .h5 or .hdf5, else a txt folder."""
    path = Path(path)
    if path.suffix.lower() in FOREIGN_SUFFIXES:
        raise InputError(f"{path}: weights are written as a .h5 file or a txt folder")
    rounded = {name: _round(name, np.asarray(value), dtype) for name, value in tensors.items()}
    if path.suffix.lower() in HDF5_SUFFIXES:
        _write_hdf5(path, rounded, metadata)
    else:
        _write_txt_folder(path, rounded, metadata)


def _round(name: str, value: np.ndarray, dtype: str) -> np.ndarray:
    """Counters, and tensors past the range of float16, take 32 bits."""
    if dtype == "float16" and (
        name.endswith("num_batches_tracked") or np.any(np.abs(value) > np.finfo(np.float16).max)
    ):
        return value.astype(np.float32)
    return value.astype(dtype)


def _read_txt_folder(folder: Path) -> dict[str, np.ndarray]:
    tensors = {}
    for file in sorted(folder.glob("*.txt")):
        if file.stem.endswith(TENSOR_KINDS):
            with reading(file, "numbers"), warnings.catch_warnings():
                warnings.simplefilter("error")  # NumPy only warns of an empty file.
                tensors[file.stem] = np.loadtxt(file, encoding="utf-8-sig").ravel()
    if not tensors:
        raise InputError(f"{folder}: holds no weight files such as fc1.weight.txt")
    return tensors


def _write_txt_folder(folder: Path, tensors: Tensors, metadata: str | None) -> None:
    # Readers take any feat.fstn file to mean that the model has a feature transform.
    if any(file.stem not in tensors for file in folder.glob("feat.fstn.*.txt")):
        raise InputError(f"{folder}: holds another model's feat.fstn files; choose another folder")
    with staging(folder) as scratch:
        for name, value in tensors.items():
            lines = (f"{number:.18e}\n" for number in value.ravel().tolist())
            (scratch / f"{name}.txt").write_text("".join(lines))
        if metadata:
            (scratch / METADATA_FILE).write_text(metadata, encoding="utf-8")
    if not metadata:
        (folder / METADATA_FILE).unlink(missing_ok=True)


def _read_hdf5(path: Path) -> dict[str, np.ndarray]:
    with h5py.File(path) as file:
        if file.attrs.get("format") not in (FORMAT, FORMAT.encode()):
            raise InputError(f'{path}: the root attribute "format" is not "{FORMAT}"')
        if (version := file.attrs.get("version")) not in (VERSION, 2):
            raise InputError(f"{path}: weights of version {version}; only 1 and 2 are known")
        return {name: np.asarray(dataset) for name, dataset in file.items()}


def _write_hdf5(path: Path, tensors: Tensors, metadata: str | None) -> None:
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update(format=FORMAT, version=VERSION)
        if metadata:
            file.attrs.update(version=2, metadata=metadata)
        for name, value in tensors.items():
            file[name] = value


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    from safetensors.numpy import load_file

    return dict(load_file(path))


def _read_pytorch(path: Path) -> dict[str, np.ndarray]:
    import torch

    state = torch.load(path, map_location="cpu", weights_only=True)
    return {name: value.detach().double().numpy() for name, value in state.items()}


def add_dtype_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        choices=("float16", "float32", "float64"),
        default="float32",
        help="the type that the weights are rounded to (default: float32)",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reference.weights", description=__doc__)
    parser.add_argument("source", help="a txt folder, or a .h5, .safetensors or .pth file")
    parser.add_argument("destination", help="a .h5 file or a txt folder")
    add_dtype_flag(parser)
    args = parser.parse_args()
    write_weights(
        args.destination, read_pointnet(args.source), args.dtype, read_metadata(args.source)
    )


if __name__ == "__main__":
    run(main)
