"""PointNet in PyTorch, and the tools for its weights and data.

Only `pointnet`, `trace`, `train` and `picture` need PyTorch.
"""
