"""MNIST's IDX files of unsigned bytes, gzipped where the name ends in .gz."""

import gzip
import struct
from pathlib import Path

import numpy as np

from onecu_files.atomic import replacing
from reference.command import InputError, reading

MAGIC = b"\x00\x00\x08"  # The fourth byte is the number of dimensions.


def read_idx(path: Path | str, dimensions: int) -> np.ndarray:
    path = Path(path)
    with reading(path, "an IDX file"):
        content = path.read_bytes()
        if path.suffix.lower() == ".gz":
            content = gzip.decompress(content)
        if content[:4] != MAGIC + bytes([dimensions]):
            raise InputError(f"{path}: is not a {dimensions}-dimensional IDX file of bytes")
        shape = struct.unpack_from(f">{dimensions}I", content, 4)
        return np.frombuffer(content[4 * (dimensions + 1) :], np.uint8).reshape(shape)


def write_idx(path: Path | str, values: np.ndarray) -> None:
    path = Path(path)
    header = MAGIC + struct.pack(f">B{values.ndim}I", values.ndim, *values.shape)
    content = header + values.astype(np.uint8).tobytes()
    with replacing(path) as scratch:
        gzipped = path.suffix.lower() == ".gz"
        scratch.write_bytes(gzip.compress(content, mtime=0) if gzipped else content)


def read_digits(images_path: Path | str, labels_path: Path | str) -> tuple[np.ndarray, np.ndarray]:
    """Images [count, rows, columns], none of them blank, and their labels [count]."""
    images, labels = read_idx(images_path, 3), read_idx(labels_path, 1)
    if len(images) != len(labels):
        raise InputError(
            f"{images_path}: has {len(images)} images, but {labels_path} has {len(labels)} labels"
        )
    if (blank := np.flatnonzero(~images.any(axis=(1, 2)))).size:
        raise InputError(f"{images_path}: image {blank[0]} is blank, so it has no points")
    return images, labels
