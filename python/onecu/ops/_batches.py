"""Checks what a caller gives to onecu.ops, and hands results back in the same form."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from onecu._native import Error
from onecu.ops import _kernels

if "torch" in sys.modules:  # torch.compile must not be the first to import it.
    from onecu.ops import _torch  # noqa: F401


def _is_tensor(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _converted(array: Any, name: str, is_index: bool) -> Any:
    wanted = "whole numbers" if is_index else "real numbers"
    if not _is_tensor(array):
        array = np.asarray(array)
        if array.dtype.kind not in ("iu" if is_index else "fiu"):
            raise Error(f"{name} must hold {wanted}, not {array.dtype}")
        if is_index and array.dtype != np.int32:
            array = array.astype(np.int64).clip(-1, 2**31 - 1)
        return np.require(array, np.int32 if is_index else np.float32, ["C", "A"])
    torch = sys.modules["torch"]
    if array.is_complex() or array.dtype == torch.bool or (is_index and array.is_floating_point()):
        raise Error(f"{name} must hold {wanted}, not {array.dtype}")
    if is_index and array.dtype == torch.int64:
        array = array.clamp(-1, 2**31 - 1)
    if is_index:
        return array.int()
    return array if array.is_floating_point() else array.float()


@dataclass
class Batch:
    name: str
    values: Any  # [clouds, rows, ...], or [rows, ...] if there are sizes.
    sizes: list[int]
    is_list: bool
    dtype: Any  # As it was given.

    @staticmethod
    def of(given: Any, name: str, is_index: bool = False) -> "Batch":
        """`given` is [clouds, rows, channels] or a list of [rows, channels]. A row of indices may
        also be a single number."""
        ranks = (1, 2) if is_index else (2,)
        if not isinstance(given, list | tuple):
            values = _converted(given, name, is_index)
            if values.ndim - 1 not in ranks:
                raise Error(
                    f"{name} has shape {list(values.shape)}; expected [clouds, rows, columns], "
                    "or a list with an array for each cloud"
                )
            return Batch(name, values, [], False, getattr(given, "dtype", None))
        if not given:
            raise Error(f"{name} is an empty list")
        clouds = [_converted(cloud, name, is_index) for cloud in given]
        for index, cloud in enumerate(clouds):
            if cloud.ndim not in ranks or cloud.shape[1:] != clouds[0].shape[1:]:
                raise Error(
                    f"cloud {index} of {name} has shape {list(cloud.shape)}; "
                    "expected [rows, columns], with the same columns in every cloud"
                )
            _require_one_place(name, clouds[0], cloud)
        join = sys.modules["torch"].cat if _is_tensor(clouds[0]) else np.concatenate
        sizes, dtype = [len(cloud) for cloud in clouds], getattr(given[0], "dtype", None)
        return Batch(name, join(clouds), sizes, True, dtype)

    @property
    def kernels(self) -> Any:
        if not _is_tensor(self.values):
            return _kernels
        from onecu.ops import _torch

        return _torch.operators

    def detached(self) -> Any:
        return self.values.detach() if _is_tensor(self.values) else self.values

    def require_beside(self, other: "Batch") -> None:
        _require_one_place(f"{self.name} and {other.name}", self.values, other.values)

    def typed(self, result: Any) -> Any:
        """A result of float32 in this batch's own type, if that is one of floats."""
        if _is_tensor(result):
            return result.to(self.dtype) if self.dtype.is_floating_point else result
        is_float = self.dtype is not None and self.dtype.kind == "f"
        return result.astype(self.dtype, copy=False) if is_float else result

    def like(self, result: Any) -> Any:
        """A result with this batch's rows, in the form in which this was given."""
        if not self.is_list:
            return result
        if _is_tensor(result):
            return list(result.split(self.sizes))
        return np.split(result, np.cumsum(self.sizes)[:-1])


def _require_one_place(names: str, a: Any, b: Any) -> None:
    places = [f"PyTorch's {x.device}" if _is_tensor(x) else "NumPy" for x in (a, b)]
    if places[0] != places[1]:
        raise Error(f"{names} must lie in one place, not in {places[0]} and in {places[1]}")
