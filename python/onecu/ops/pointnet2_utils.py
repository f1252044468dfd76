"""The interface of pointnet2_ops.pointnet2_utils, on onecu's kernels.

Coordinates are [B, N, 3], and features have their channels first: [B, C, N].
"""

import torch
from torch import Tensor, nn

from onecu import ops


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    indices: Tensor = ops.farthest_points(xyz, npoint)
    return indices


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    indices: Tensor = ops.ball_query(xyz, new_xyz, radius, nsample)
    return indices


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The distances, which are not squared, and the indices."""
    squared, indices = ops.nearest_neighbours(known, unknown, 3)
    return squared.sqrt(), indices


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """[B, C, S, K] for indices of [B, S, K]."""
    rows: Tensor = ops.gather(features.transpose(1, 2), idx)
    return rows.movedim(-1, 1).contiguous()


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """[B, C, S] for indices of [B, S]."""
    return grouping_operation(features, idx)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    rows: Tensor = ops.interpolate(features.transpose(1, 2), idx, weight)
    return rows.transpose(1, 2).contiguous()


def _with_features(xyz: Tensor, features: Tensor | None, use_xyz: bool) -> Tensor:
    if features is None:
        return xyz
    return torch.cat([xyz, features], 1) if use_xyz else features


class QueryAndGroup(nn.Module):
    """Each centre's ball, as [B, 3 + C, S, nsample]: offsets from the centre, then features."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        ball = ball_query(self.radius, self.nsample, xyz, new_xyz)
        offsets = (ops.gather(xyz, ball) - new_xyz.unsqueeze(2)).movedim(-1, 1).contiguous()
        grouped = None if features is None else grouping_operation(features, ball)
        return _with_features(offsets, grouped, self.use_xyz)


class GroupAll(nn.Module):
    """One group of every point, as [B, 3 + C, 1, N]: coordinates, then features."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        return _with_features(xyz.transpose(1, 2), features, self.use_xyz).unsqueeze(2)
