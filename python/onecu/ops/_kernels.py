"""Calls the native searches on contiguous NumPy arrays or PyTorch tensors.

A batch is [clouds, rows, channels] with no sizes, or [rows, channels] with each cloud's size.
Results are float32 and indices int32. A tensor of other floats is converted here, inside the
operator, where no mode of PyTorch can change its type again.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onecu import _native

Sizes = Sequence[int]


def _plain(array: Any) -> Any:
    if array is None or isinstance(array, np.ndarray):
        return array
    return (array.float() if array.is_floating_point() else array).detach().contiguous()


def _filled(
    kernel: Callable[..., None], like: Any, shape: Sequence[int], dtype: str, *arguments: Any
) -> Any:
    """A new array beside `like`. A tensor without storage only gets its shape."""
    if isinstance(like, np.ndarray):
        out = np.empty(shape, dtype)
        kernel(out, 0, *arguments)
        return out
    torch = sys.modules["torch"]
    out = like.new_empty(shape, dtype=getattr(torch, dtype))
    if not out.is_meta and type(out) is torch.Tensor:
        stream = torch.cuda.current_stream(out.device).cuda_stream if out.is_cuda else 0
        kernel(out, stream, *arguments)
    return out


def farthest_points(xyz: Any, sizes: Sizes, count: int) -> Any:
    shape = (len(sizes) if xyz.ndim == 2 else xyz.shape[0], count)
    return _filled(_native.farthest_points, xyz, shape, "int32", (_plain(xyz), sizes), count)


def ball_query(
    xyz: Any, sizes: Sizes, centres: Any, centre_sizes: Sizes, radius: float, count: int
) -> Any:
    batches = (_plain(xyz), sizes), (_plain(centres), centre_sizes)
    shape = (*centres.shape[:-1], count)
    return _filled(_native.ball_query, xyz, shape, "int32", *batches, radius, count)


def nearest_neighbours(
    xyz: Any, sizes: Sizes, queries: Any, query_sizes: Sizes, count: int
) -> tuple[Any, Any]:
    batches = (_plain(xyz), sizes), (_plain(queries), query_sizes)
    shape = (*queries.shape[:-1], count)
    indices = _filled(_native.nearest_neighbours, xyz, shape, "int32", *batches, count)
    return _filled(_native.neighbour_distances, xyz, shape, "float32", *batches, indices), indices


def interpolation_weights(distances: Any, form: str) -> Any:
    kernel = _native.interpolation_weights
    return _filled(kernel, distances, distances.shape, "float32", _plain(distances), form)


def gather(x: Any, sizes: Sizes, indices: Any, index_sizes: Sizes) -> Any:
    batches = (_plain(x), sizes), (_plain(indices), index_sizes)
    return _filled(_native.gather, x, (*indices.shape, x.shape[-1]), "float32", *batches)


def interpolate(x: Any, sizes: Sizes, indices: Any, index_sizes: Sizes, weights: Any) -> Any:
    batches = (_plain(x), sizes), (_plain(indices), index_sizes)
    shape = (*indices.shape[:-1], x.shape[-1])
    return _filled(_native.interpolate, x, shape, "float32", *batches, _plain(weights))


def scatter(x: Any, sizes: Sizes, indices: Any, index_sizes: Sizes, dy: Any, weights: Any) -> Any:
    """The gradient at the x of `gather`, or with weights at that of `interpolate`."""
    batches = (_plain(x), sizes), (_plain(indices), index_sizes)
    rows = _plain(dy.flatten(0, -2))
    return _filled(_native.scatter, x, x.shape, "float32", *batches, rows, _plain(weights))


def interpolate_backward_weights(
    x: Any, sizes: Sizes, indices: Any, index_sizes: Sizes, dy: Any
) -> Any:
    batches = (_plain(x), sizes), (_plain(indices), index_sizes)
    kernel = _native.interpolate_backward_weights
    return _filled(kernel, x, indices.shape, "float32", *batches, _plain(dy))
