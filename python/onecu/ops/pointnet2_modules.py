"""The modules of pointnet2_ops.pointnet2_modules, with the same arguments and tensor names."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from onecu import ops
from onecu.ops.pointnet2_utils import GroupAll, QueryAndGroup, three_interpolate


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(mlp_spec):
        layers.append(nn.Conv2d(inputs, outputs, 1, bias=not bn))
        if bn:
            layers.append(nn.BatchNorm2d(outputs))
        layers.append(nn.ReLU())
    return layers


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several scales. Without `npoint`, one group holds every point."""

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[float],
        nsamples: Sequence[int],
        mlps: Sequence[Sequence[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint = npoint
        self.groupers, self.mlps = nn.ModuleList(), nn.ModuleList()
        for radius, count, (inputs, *widths) in zip(radii, nsamples, mlps, strict=True):
            self.groupers.append(
                GroupAll(use_xyz) if npoint is None else QueryAndGroup(radius, count, use_xyz)
            )
            self.mlps.append(build_shared_mlp([inputs + 3 * use_xyz, *widths], bn))

    def forward(self, xyz: Tensor, features: Tensor | None = None) -> tuple[Tensor | None, Tensor]:
        """From [B, N, 3] and [B, C, N] to the centres, [B, S, 3], and their features, [B, D, S]."""
        centres = None
        if self.npoint is not None:
            centres = ops.gather(xyz, ops.farthest_points(xyz, self.npoint))
        scales = zip(self.groupers, self.mlps, strict=True)
        pooled = [mlp(group(xyz, centres, features)).amax(3) for group, mlp in scales]
        return centres, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one scale."""

    def __init__(
        self,
        mlp: Sequence[int],
        npoint: int | None = None,
        radius: float = 0,
        nsample: int = 0,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation from the `known` points to the `unknown` ones."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        if known is None:
            x = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, nearest = ops.nearest_neighbours(known, unknown, 3)
            weights = ops.interpolation_weights(distances, "pointnet2_ops")
            x = three_interpolate(known_feats, nearest, weights)
        if unknow_feats is not None:
            x = torch.cat([x, unknow_feats], 1)
        result: Tensor = self.mlp(x.unsqueeze(-1)).squeeze(-1)
        return result
