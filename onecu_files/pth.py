"""Reads the tensors of a file from torch.save, and runs nothing that it holds.

torch.load(weights_only=True) refuses what published checkpoints are like: NumPy scalars, argparse
namespaces, and the format from before PyTorch 1.6. Here no name in the pickle is ever imported.
Tensors become NumPy arrays, and every other class and function becomes an inert stand-in.
"""

import math
import pickle
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
MAX_VALUES = 1 << 28
STORAGE_TYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": "<u2",  # The upper half of a float32.
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


class Inert(dict[Any, Any]):
    """Takes whatever a pickle does to an object, and only keeps the state that it is given."""

    state: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *args: Any) -> "Inert":
        return Inert()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def append(self, item: Any) -> None:
        pass


@dataclass
class Storage:
    dtype: str
    data: bytes = b""


@dataclass
class StoredTensor:
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        # A stride of 0 lets a few stored values stand for any number of them.
        if math.prod(self.shape) > min(MAX_VALUES, max(len(self.storage.data), 1 << 20)):
            raise ValueError("a tensor declares more values than are stored, or than the limit")
        stored = np.dtype(self.storage.dtype)
        strides = [stride * stored.itemsize for stride in self.strides]
        # NumPy refuses a view that leaves the buffer, unless the buffer is empty.
        buffer = self.storage.data or b"\0"
        values = np.ndarray(self.shape, stored, buffer, self.offset * stored.itemsize, strides)
        if self.storage.dtype == STORAGE_TYPES["BFloat16Storage"]:
            values = from_bfloat16(values)
        return np.array(values, dtype)


class TensorUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, Storage] = {}

    # A pickle can set attributes on what this returns, so nothing returned is shared.
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in STORAGE_TYPES:
            return STORAGE_TYPES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *parts: StoredTensor(*parts[:4])
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch._tensor" and name.startswith("_rebuild_from_type"):
            # A subclass of Tensor, or one with attributes. `rebuild` is one of the functions above.
            return lambda rebuild, _, parts, *__: rebuild(*parts)
        return type("Inert", (Inert,), {})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":  # The old format also keeps the source of a module's class.
            return saved[1]
        return self.storages.setdefault(saved[2], Storage(saved[1]))


def _read_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        if any(member.file_size > 8 * MAX_VALUES for member in archive.infolist()):
            raise ValueError(f"a part of it has more than {8 * MAX_VALUES} bytes")
        if not any(member.CRC for member in archive.infolist()):
            for member in archive.infolist():  # It was saved after set_crc32_options(False).
                member.CRC = None  # type: ignore[assignment]
        with archive.open(f"{root}/data.pkl") as file:
            unpickler = TensorUnpickler(file)
            content = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage.data = archive.read(f"{root}/data/{key}")
    return content


def _read_legacy(file: IO[bytes], size: int) -> Any:
    """Five pickles, then each storage after its count of values."""
    if TensorUnpickler(file).load() != LEGACY_MAGIC:
        raise ValueError("it was not written by torch.save")
    for _ in ("version", "system"):
        TensorUnpickler(file).load()
    unpickler = TensorUnpickler(file)
    content = unpickler.load()
    for key in TensorUnpickler(file).load():
        storage = unpickler.storages[key]
        count = min(int.from_bytes(file.read(8), "little"), MAX_VALUES)
        storage.data = file.read(min(count * np.dtype(storage.dtype).itemsize, size))
    return content


def _module_tensors(module: Inert, prefix: str = "") -> dict[str, Any]:
    owned = {**module.state["_parameters"], **module.state["_buffers"]}
    tensors = {prefix + name: value for name, value in owned.items() if value is not None}
    for name, child in module.state["_modules"].items():
        if child is not None:
            tensors |= _module_tensors(child, f"{prefix}{name}.")
    return tensors


def _with_modules_as_tensors(value: Any) -> Any:
    is_module = isinstance(getattr(value, "state", None), dict) and "_modules" in value.state
    return _module_tensors(value) if is_module else value


def read_pth(path: Path) -> Any:
    """What was saved. A whole module gives its state_dict; np.asarray gives a tensor's values."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        saved = _read_zip(path) if is_zip else _read_legacy(file, path.stat().st_size)
    content = _with_modules_as_tensors(saved)
    if isinstance(content, dict):
        content.update({key: _with_modules_as_tensors(value) for key, value in content.items()})
    return content
