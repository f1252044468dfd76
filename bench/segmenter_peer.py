"""Trains a segmenter in PyTorch, from the weights, blocks and recipe of `onecu.train_segmenter`."""

import argparse
import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

import onecu
from onecu import ops
from onecu._segmentation.fit import ADAMW, BlockBatches, weights_of_classes
from onecu._segmentation.fresh_weights import with_strong_offsets
from onecu._segmentation.layout import Layout
from onecu._segmentation.progress import Progress
from onecu._segmentation.row_file import Scratch
from onecu._segmentation.training_data import DataOptions, read_training_data
from reference import pointnet2, searches

WARM_UP = 0.05
KERNELS = SimpleNamespace(
    farthest_points=ops.farthest_points,
    ball_query=ops.ball_query,
    nearest_neighbours=lambda *arguments: ops.nearest_neighbours(*arguments)[1],
)


class TorchSegmenter:
    """A module, as `onecu.segment` takes it."""

    def __init__(self, module: nn.Module, layout: Layout, device: str) -> None:
        self.module, self.device = module.eval(), device
        self.channels, self.classes = layout.channels, len(layout.codes)

    def predict(self, clouds: np.ndarray, /, *_: Any, **__: Any) -> np.ndarray:
        with torch.no_grad():
            return np.asarray(self.module(torch.from_numpy(clouds).to(self.device)).cpu())


def _starting_module(flags: argparse.Namespace, layout: Layout, seed: int) -> nn.Module:
    sizes = layout.channels, len(layout.codes)
    model = onecu.new_model(flags.model, *sizes, seed=seed, settings=flags.set, device="cpu")
    levels = pointnet2.levels_of(flags.model, model.settings)
    search = searches if flags.plain_searches else KERNELS
    module = pointnet2.build(flags.model, *sizes, levels=levels, search=search)
    state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    state |= with_strong_offsets(state, model.settings)
    module.load_state_dict({name: torch.from_numpy(values) for name, values in state.items()})
    return module


def train(flags: argparse.Namespace, tile: Path, seed: int) -> tuple[TorchSegmenter, Layout]:
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with Scratch(None) as scratch:
        options = DataOptions(block=flags.block, points=flags.points, validation=0)
        sampler = read_training_data([tile], options, scratch, Progress())
        layout, batches = sampler.layout, BlockBatches.of(sampler, 0, flags.steps, {"seed": seed})
        module = _starting_module(flags, layout, seed).to(device)
        optimizer = torch.optim.AdamW(
            module.parameters(), weight_decay=ADAMW["weight_decay"], fused=True
        )
        weights = torch.tensor(weights_of_classes(None, sampler.class_counts), device=device)
        steps = flags.epochs * batches.steps_per_epoch
        for step in range(steps):
            ramp = min(1, (step + 1) / (WARM_UP * steps))
            rate = ADAMW["lr"] * ramp * (1 + math.cos(math.pi * step / steps)) / 2
            optimizer.param_groups[0]["lr"] = rate
            points, _, _, labels = batches.draw(step)
            logp = module(torch.from_numpy(points).to(device)).flatten(0, 1)
            targets = torch.from_numpy(labels).long().to(device)
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.nll_loss(logp, targets, weights, ignore_index=-1))
            optimizer.step()
    if device == "cuda":
        torch.cuda.synchronize()
    return TorchSegmenter(module, layout, device), layout
