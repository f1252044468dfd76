"""The searches of PointNet++ in plain PyTorch, on [clouds, points, 3]. They define onecu's indices.

They work in float32 whatever they are given, so a float64 model has the same neighbours.
"""

import torch
from torch import Tensor


def take(rows: Tensor, indices: Tensor) -> Tensor:
    """The rows of [clouds, points, channels] at [clouds, ...], as [clouds, ..., channels]."""
    flat = indices.flatten(1).long()[..., None].expand(-1, -1, rows.shape[2])
    return rows.gather(1, flat).view(*indices.shape, rows.shape[2])


def squared_distances(xyz: Tensor, queries: Tensor) -> Tensor:
    """[clouds, queries, points]. Each step is its own operator, and so is rounded."""
    x, y, z = (queries.float()[:, :, None] - xyz.float()[:, None]).square().unbind(3)
    return x + y + z


def farthest_points(xyz: Tensor, count: int) -> Tensor:
    picks = [torch.zeros(len(xyz), 1, dtype=torch.long, device=xyz.device)]
    nearest = torch.full(xyz.shape[:2], torch.inf, device=xyz.device)
    while len(picks) < count:
        nearest = torch.minimum(nearest, squared_distances(xyz, take(xyz, picks[-1]))[:, 0])
        picks.append(nearest.argmax(1, keepdim=True))
    return torch.cat(picks, 1)


def _filled_up(indices: Tensor, count: int) -> Tensor:
    return torch.cat([indices, indices[..., :1].expand(-1, -1, count - indices.shape[2])], 2)


def ball_query(xyz: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    size = xyz.shape[1]
    numbers = torch.arange(size, device=xyz.device)
    inside = numbers.where(squared_distances(xyz, centres) <= radius * radius, size)
    lowest = inside.topk(min(count, size), largest=False).values
    return _filled_up(lowest.where(lowest < size, lowest[..., :1] % size), count)


def nearest_neighbours(xyz: Tensor, queries: Tensor, count: int) -> Tensor:
    # A distance's bits above its index make a key without ties.
    bits = squared_distances(xyz, queries).view(torch.int32).long()
    keys = bits << 32 | torch.arange(xyz.shape[1], device=xyz.device)
    return _filled_up(keys.topk(min(count, xyz.shape[1]), largest=False).indices, count)
