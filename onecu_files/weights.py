"""Every format of weights, in and out. See docs/formats.md and docs/checkpoints.md."""

import io
import json
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from onecu_files.atomic import replacing, replacing_hdf5, staging
from onecu_files.errors import InputError, reading
from onecu_files.hdf5 import require_stored, text_attribute
from onecu_files.pth import MAX_VALUES, from_bfloat16, read_pth

FORMAT = "onecu-weights"
METADATA_FILE = "onecu_metadata.txt"
INCOMPLETE_MARKER = "onecu_incomplete"  # In a txt folder while its files are replaced one by one.
HDF5_SUFFIXES = (".h5", ".hdf5")
PYTORCH_SUFFIXES = (".pth", ".pt", ".t7", ".ckpt", ".tar", ".bin")
FOREIGN_SUFFIXES = (*PYTORCH_SUFFIXES, ".safetensors")  # The C++ programs do not read these.
COUNTER = "num_batches_tracked"
TENSOR_KINDS = (".weight", ".bias", ".running_mean", ".running_var", f".{COUNTER}")
WRAPPERS = ("model_state_dict", "state_dict", "model")
ANY_WEIGHTS = "weights (.pth, .safetensors, .h5 or a txt folder)"


class StoredWeights(NamedTuple):
    tensors: Mapping[str, Any]  # np.asarray gives each one's values. A txt folder's are flat.
    metadata: str | None


def _is_state_dict(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    is_ours = "onecu" in getattr(value, "_metadata", {})  # A graph need have no tensors.
    return is_ours or any(str(name).endswith(".weight") for name in value)


def find_state_dict(saved: Any, origin: object) -> StoredWeights:
    """The model's tensors, from beside an optimizer's and an epoch number."""
    if not _is_state_dict(saved):
        inside = saved if isinstance(saved, Mapping) else {}
        keys = [key for key, value in inside.items() if _is_state_dict(value)]
        keys = [key for key in WRAPPERS if key in keys][:1] or keys
        if len(keys) > 1:
            raise InputError(
                f"{origin}: holds several models ({keys}); give one to from_state_dict"
            )
        if not keys:
            raise InputError(f"{origin}: holds no state_dict; its names are {list(inside)[:6]}")
        saved = inside[keys[0]]
    return StoredWeights(saved, getattr(saved, "_metadata", {}).get("onecu", {}).get("text"))


def to_state_dict(tensors: Mapping[str, np.ndarray], metadata: str | None) -> dict[str, Any]:
    import torch

    state = OrderedDict((name, torch.from_numpy(values)) for name, values in tensors.items())
    if metadata:
        # torch.save keeps this attribute, and load_state_dict ignores keys that it lacks.
        vars(state)["_metadata"] = {"onecu": {"text": metadata}}
    return state


def read_stored(path: Path) -> StoredWeights:
    with reading(path, ANY_WEIGHTS):
        if path.is_dir():
            return _read_txt_folder(path)
        if path.suffix.lower() in HDF5_SUFFIXES or h5py.is_hdf5(path):
            return _read_hdf5(path)
        if path.suffix.lower() == ".safetensors":
            return _read_safetensors(path)
        return find_state_dict(read_pth(path), path)


def _read_txt_folder(folder: Path) -> StoredWeights:
    if (folder / INCOMPLETE_MARKER).exists():
        raise InputError(
            f"{folder}: its txt weights may be a mix of two sets, since the program that wrote "
            f"them did not finish (it left {INCOMPLETE_MARKER}); write them again"
        )
    tensors = {}
    for file in sorted(folder.glob("*.txt")):
        if file.stem.endswith(TENSOR_KINDS):
            with reading(file, "numbers"), warnings.catch_warnings():
                warnings.simplefilter("error")  # NumPy only warns of an empty file.
                tensors[file.stem] = np.loadtxt(file, encoding="utf-8-sig").ravel()
    if not tensors:
        raise InputError(f"{folder}: holds no weight files such as fc1.weight.txt")
    metadata = folder / METADATA_FILE
    return StoredWeights(tensors, metadata.read_text("utf-8-sig") if metadata.exists() else None)


def _read_hdf5(path: Path) -> StoredWeights:
    with h5py.File(path) as file:
        if text_attribute(file, "format") != FORMAT:
            raise InputError(
                f'{path}: is not a file of weights: it has no attribute format="{FORMAT}"'
            )
        if (version := file.attrs.get("version")) not in (1, 2):
            raise InputError(f"{path}: has weights of version {version}; use a newer onecu")
        stored = {name: item for name, item in file.items() if name.endswith(TENSOR_KINDS)}
        for item in stored.values():
            require_stored(item, MAX_VALUES)
        tensors = {name: item[()] for name, item in stored.items()}
        return StoredWeights(tensors, text_attribute(file, "metadata"))


def _read_safetensors(path: Path) -> StoredWeights:
    import safetensors

    data, tensors = path.read_bytes(), {}
    for name, stored in sorted(safetensors.deserialize(data)):  # type: ignore[no-untyped-call]
        kind = stored["dtype"]  # Such as F32, I64 or U8.
        if kind == "BF16":
            values = from_bfloat16(np.frombuffer(stored["data"], "<u2"))
        else:
            dtype = "?" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
            values = np.frombuffer(stored["data"], dtype)
        tensors[name] = values.reshape(stored["shape"])
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return StoredWeights(tensors, (header.get("__metadata__") or {}).get("onecu"))


def _holds_weights(path: Path) -> bool:
    """Whether an existing file is of the kind that its suffix would have us write."""
    if path.suffix.lower() in HDF5_SUFFIXES:
        with suppress(OSError), h5py.File(path) as file:
            return text_attribute(file, "format") == FORMAT
        return False
    try:
        return _is_state_dict(read_stored(path).tensors)
    except InputError:
        return False


def write_stored(path: Path, tensors: Mapping[str, np.ndarray], metadata: str | None) -> None:
    """Write the format that the suffix names, or else a txt folder.

    A file that holds anything but weights is never replaced.
    """
    suffix = path.suffix.lower()
    if path.is_dir() or suffix not in (*HDF5_SUFFIXES, *FOREIGN_SUFFIXES):
        _write_txt_folder(path, tensors, metadata)
        return
    if path.is_file() and path.stat().st_size and not _holds_weights(path):
        raise InputError(f"{path}: would overwrite a file that is not weights; remove it first")
    if suffix in HDF5_SUFFIXES:
        with replacing_hdf5(path) as (file, _):
            file.attrs.update(format=FORMAT, version=1)
            if metadata:
                file.attrs.update(version=2, metadata=metadata)
            file.update(tensors)
        return
    if suffix == ".safetensors":
        import safetensors.numpy

        data = safetensors.numpy.save(dict(tensors), {"onecu": metadata} if metadata else None)
    else:
        import torch

        # In memory, so that a full disk is an OSError and not an error from PyTorch's C++.
        torch.save(to_state_dict(tensors, metadata), buffer := io.BytesIO())
        data = buffer.getvalue()
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def _write_txt_folder(
    folder: Path, tensors: Mapping[str, np.ndarray], metadata: str | None
) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is not a folder")
    for file in folder.glob("*.txt"):
        if file.stem.endswith(TENSOR_KINDS) and file.stem not in tensors:
            raise InputError(f"{folder}: holds another model's {file.name}; choose another folder")
    if unfit := [name for name in tensors if Path(name).name != name]:
        raise InputError(f"{folder}: the tensor name {unfit[0]} is not fit for a file")
    with staging(folder) as scratch:
        for name, values in tensors.items():
            lines = (f"{number:.18e}\n" for number in values.ravel().tolist())
            (scratch / f"{name}.txt").write_text("".join(lines))
        if metadata:
            (scratch / METADATA_FILE).write_text(metadata, encoding="utf-8")
        (folder / INCOMPLETE_MARKER).touch()
        for file in scratch.iterdir():
            file.replace(folder / file.name)
        if not metadata:
            (folder / METADATA_FILE).unlink(missing_ok=True)
        (folder / INCOMPLETE_MARKER).unlink()
