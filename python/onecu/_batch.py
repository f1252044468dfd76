"""Turns what a caller gives as clouds into one contiguous array, on the side where it lies."""

import sys
from typing import Any

import numpy as np

from onecu._native import Error, join

DLPACK_CUDA = 2


def _library_of(array: Any) -> Any:
    """The module that holds a GPU array, or NumPy for anything on the host."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return torch if array.is_cuda else np
    if not hasattr(array, "__dlpack_device__") or array.__dlpack_device__()[0] != DLPACK_CUDA:
        return np
    cupy = sys.modules.get("cupy")
    return (
        cupy
        if cupy is not None and isinstance(array, cupy.ndarray)
        else array.__array_namespace__()
    )


def _on_host(array: Any) -> np.ndarray:
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if array.element_size() < 4 else array  # NumPy has no bfloat16.
    values = np.asarray(array)
    if values.dtype.kind not in "fiu":
        raise Error(f"clouds must be arrays of real numbers, not of {values.dtype}")
    return values


def _joined(clouds: Any, channels: int | None) -> tuple[Any, Any, list[int]]:
    library = _library_of(clouds[0])
    if library is np:
        clouds = [_on_host(cloud) for cloud in clouds]
    for index, cloud in enumerate(clouds):
        if _library_of(cloud) is not library:
            raise Error(f"cloud {index} is not on the same device as cloud 0")
        if cloud.ndim != 2 or cloud.shape[1] != (channels or clouds[0].shape[1]):
            raise Error(
                f"cloud {index} has shape {list(cloud.shape)}; "
                f"expected [points, {channels or 'channels'}]"
            )
    return library, library.concatenate(clouds), [len(cloud) for cloud in clouds]


def pack(
    clouds: Any, channels: int | None, precise: bool, gpu: int | None = None
) -> tuple[Any, Any, list[int]]:
    """The points' library, the points, and the clouds' sizes unless the points are [B, N, C].

    Points become float32, but with `precise` those that would lose digits become float64. An array
    that is already right is not copied. A list is joined in memory that GPU number `gpu` reads
    at full speed.
    """
    torch = sys.modules.get("torch")
    if torch is not None and type(clouds) is torch.Tensor and clouds.is_cuda:
        shape = clouds.shape  # The usual case on a GPU, where a microsecond counts.
        ready = clouds.dtype is torch.float32 and clouds.is_contiguous()
        if ready and len(shape) in (2, 3) and shape[-1] == channels:
            return torch, clouds, [shape[0]] if len(shape) == 2 else []
    if isinstance(clouds, list | tuple) and not clouds:
        return np, np.empty((0, 1, channels or 3), np.float32), []
    if channels and isinstance(clouds, list | tuple) and type(clouds[0]) is np.ndarray:
        joined = join(clouds, channels, not precise, -1 if gpu is None else gpu)
        if joined is not None:
            return np, *joined
    if isinstance(clouds, list | tuple) and np.ndim(clouds[0]) != 1:
        library, points, sizes = _joined(clouds, channels)
    else:
        library = _library_of(clouds)
        points = _on_host(clouds) if library is np else clouds
        shape = points.shape
        if len(shape) not in (2, 3):
            raise Error(
                f"clouds have shape {list(shape)}; expected [points, channels], "
                "[clouds, points, channels] or a list of the first"
            )
        if shape[-1] != channels and shape[-2] == channels:
            raise Error(
                f"model needs {channels} channels, data has {shape[-1]}; "
                "channels come last here, so swap the last two dimensions"
            )
        sizes = [shape[0]] if len(shape) == 2 else []

    wide = precise and points.dtype != library.float32 and points.dtype.itemsize >= 4
    dtype = library.float64 if wide else library.float32
    if library is np:
        with np.errstate(over="ignore"):
            return np, np.require(points, dtype, ["C", "A"]), sizes
    if library.__name__ == "torch":
        return library, (points if points.dtype is dtype else points.to(dtype)).contiguous(), sizes
    options = {"order": "C"} if library.__name__ == "cupy" else {}
    return library, library.asarray(points, dtype=dtype, **options), sizes
