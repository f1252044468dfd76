"""The searches of reference.searches in Triton, as operators that torch.compile can trace."""

import torch
import triton
import triton.language as tl
from torch import Tensor

SCANNED = 128  # Points at a time, in a ball query.


@triton.jit
def _load_points(xyz, rows, exists):
    x = tl.load(xyz + 3 * rows, exists, 0.0)
    return x, tl.load(xyz + 3 * rows + 1, exists, 0.0), tl.load(xyz + 3 * rows + 2, exists, 0.0)


@triton.jit
def _squared_distances(x, y, z, query):
    dx, dy, dz = x - tl.load(query), y - tl.load(query + 1), z - tl.load(query + 2)
    return (dx * dx + dy * dy) + dz * dz


@triton.jit
def _sample_kernel(xyz, picks, size, count: tl.constexpr, padded: tl.constexpr):
    xyz += 3 * size * tl.program_id(0)
    rows = tl.arange(0, padded)
    x, y, z = _load_points(xyz, rows, rows < size)
    nearest = tl.where(rows < size, float("inf"), -1.0)
    latest = 0
    for place in range(count):
        tl.store(picks + count * tl.program_id(0) + place, latest)
        nearest = tl.minimum(nearest, _squared_distances(x, y, z, xyz + 3 * latest))
        latest = tl.argmax(nearest, 0)


@triton.jit
def _ball_kernel(xyz, centres, balls, size, each, limit, count: tl.constexpr, step: tl.constexpr):
    centre = tl.program_id(0)
    xyz += 3 * size * (centre // each)
    balls += count * centre
    found, start, lowest = 0, 0, size
    while (start < size) & (found < count):
        rows = start + tl.arange(0, step)
        x, y, z = _load_points(xyz, rows, rows < size)
        inside = (_squared_distances(x, y, z, centres + 3 * centre) <= limit) & (rows < size)
        ranks = found + tl.cumsum(inside.to(tl.int32), 0)
        tl.store(balls + ranks - 1, rows, inside & (ranks <= count))
        lowest = tl.minimum(lowest, tl.min(tl.where(inside, rows, size), 0))
        found = tl.max(ranks, 0)
        start += step
    places = tl.arange(0, count)
    tl.store(balls + places, tl.where(places >= found, lowest, 0), places >= found)


@triton.jit
def _nearest_kernel(xyz, queries, nearest, size: tl.constexpr, each, count: tl.constexpr):
    query, rows = tl.program_id(0), tl.arange(0, size)
    x, y, z = _load_points(xyz + 3 * size * (query // each), rows, rows < size)
    distances = _squared_distances(x, y, z, queries + 3 * query)
    for place in tl.static_range(count):
        best = tl.argmin(distances, 0)
        tl.store(nearest + count * query + place, best)
        distances = tl.where(rows == best, float("inf"), distances)


def _indices(queries: Tensor, count: int) -> Tensor:
    return queries.new_empty(*queries.shape[:-1], count, dtype=torch.long)


@torch.library.custom_op("bench::farthest_points", mutates_args=())
def farthest_points(xyz: Tensor, count: int) -> Tensor:
    picks, size = _indices(xyz[:, 0], count), xyz.shape[1]
    padded = triton.next_power_of_2(size)
    options = {"num_warps": min(max(padded // 256, 1), 16), "enable_fp_fusion": False}
    _sample_kernel[(len(xyz),)](xyz.contiguous(), picks, size, count, padded, **options)
    return picks


@torch.library.custom_op("bench::ball_query", mutates_args=())
def ball_query(xyz: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """`count` is a power of two."""
    balls, sizes = _indices(centres, count), (xyz.shape[1], centres.shape[1])
    arguments = xyz.contiguous(), centres.contiguous(), balls, *sizes, radius * radius, count
    _ball_kernel[(balls.numel() // count,)](
        *arguments, SCANNED, num_warps=1, enable_fp_fusion=False
    )
    return balls


@torch.library.custom_op("bench::nearest_neighbours", mutates_args=())
def nearest_neighbours(xyz: Tensor, queries: Tensor, count: int) -> Tensor:
    """A cloud's size is a power of two."""
    nearest, sizes = _indices(queries, count), (xyz.shape[1], queries.shape[1])
    arguments = xyz.contiguous(), queries.contiguous(), nearest, *sizes, count
    _nearest_kernel[(nearest.numel() // count,)](*arguments, num_warps=1, enable_fp_fusion=False)
    return nearest


farthest_points.register_fake(lambda xyz, count: _indices(xyz[:, 0], count))
ball_query.register_fake(lambda xyz, centres, radius, count: _indices(centres, count))
nearest_neighbours.register_fake(lambda xyz, queries, count: _indices(queries, count))
