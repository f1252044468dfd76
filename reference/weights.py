"""Convert PointNet weights to a txt folder or to onecu's HDF5 format."""

import argparse
from pathlib import Path

import numpy as np

from onecu_files.weights import ANY_WEIGHTS, FOREIGN_SUFFIXES, read_stored, write_stored
from reference.architecture import Architecture, Tensors, select
from reference.command import InputError, reading, run


def read_weights(path: Path | str) -> dict[str, np.ndarray]:
    """Named tensors from a txt folder (flat), or an HDF5, safetensors or PyTorch file."""
    with reading(Path(path), ANY_WEIGHTS):
        return {name: np.array(value) for name, value in read_stored(Path(path)).tensors.items()}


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
    """What the weights remember of their training; see docs/formats.md."""
    return read_stored(Path(path)).metadata


def write_weights(
    path: Path | str, tensors: Tensors, dtype: str = "float32", metadata: str | None = None
) -> None:
    """Write onecu's HDF5 format if `path` ends in .h5 or .hdf5, else a txt folder."""
    path = Path(path)
    if path.suffix.lower() in FOREIGN_SUFFIXES:
        raise InputError(f"{path}: weights are written as a .h5 file or a txt folder")
    rounded = {name: _round(name, np.asarray(value), dtype) for name, value in tensors.items()}
    write_stored(path, rounded, metadata)


def _round(name: str, value: np.ndarray, dtype: str) -> np.ndarray:
    """Counters, and tensors past the range of float16, take 32 bits."""
    if dtype == "float16" and (
        name.endswith("num_batches_tracked") or np.any(np.abs(value) > np.finfo(np.float16).max)
    ):
        return value.astype(np.float32)
    return value.astype(dtype)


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
    if Path(args.source).resolve() == Path(args.destination).resolve():
        raise InputError(f"{args.destination}: would overwrite an input")
    write_weights(
        args.destination, read_pointnet(args.source), args.dtype, read_metadata(args.source)
    )


if __name__ == "__main__":
    run(main)
