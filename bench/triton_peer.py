"""The strongest peer: two hand-written Triton kernels a pass, with fp16 operands and fp32 sums.

One kernel writes every point's last hidden activations. The other multiplies them by the wide
layer and keeps only each cloud's maxima, so the widest tensor never reaches memory.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from bench.folded import Affine, FoldedPointNet

HIDDEN_WIDTHS = [64, 128]
HIDDEN_TILE = 64
BLOCKS_PER_CLOUD = 8
# The best of a search on an H100. A fixed choice spares each run the autotuner's compilations.
POOL_CHANNELS, POOL_TILE, POOL_WARPS, POOL_STAGES = 256, 128, 8, 3


@triton.jit
def _load_transposed(weight, inputs: tl.constexpr, outputs: tl.constexpr):
    return tl.load(weight + tl.arange(0, inputs)[:, None] + inputs * tl.arange(0, outputs)[None, :])


@triton.jit
def _rectified_layer(x, weight, bias):
    return tl.maximum(tl.dot(x, weight) + bias[None, :], 0.0).to(tl.float16)


@triton.jit
def hidden_kernel(
    points,
    offsets,
    out,
    first_weight,  # float32 [narrow, channels]
    first_bias,
    first_stride,  # From one cloud's weight to the next; 0 if they share it.
    last_weight,  # float16 [wide, narrow]
    last_bias,
    last_stride,
    middle_weight,  # float16 [narrow, narrow], or None
    middle_bias,
    channels: tl.constexpr,
    narrow: tl.constexpr,
    wide: tl.constexpr,
    tile: tl.constexpr,
    blocks: tl.constexpr,
):
    cloud = tl.program_id(0)
    begin = tl.load(offsets + cloud)
    count = (tl.load(offsets + cloud + 1) - begin).to(tl.int32)
    points += begin * channels
    out += begin * wide
    first_weight += cloud * first_stride + tl.arange(0, narrow) * channels
    first_shift = tl.load(first_bias + tl.arange(0, narrow))
    if middle_weight is not None:
        middle = _load_transposed(middle_weight, narrow, narrow)
        middle_shift = tl.load(middle_bias + tl.arange(0, narrow))
    last = _load_transposed(last_weight + cloud * last_stride, narrow, wide)
    last_shift = tl.load(last_bias + tl.arange(0, wide))

    for top in range(tl.program_id(1) * tile, count, blocks * tile):
        rows = top + tl.arange(0, tile)
        inside = rows < count
        sums = tl.broadcast_to(first_shift[None, :], (tile, narrow))
        for channel in tl.static_range(channels):
            coordinate = tl.load(points + rows * channels + channel, mask=inside, other=0.0)
            sums += coordinate[:, None] * tl.load(first_weight + channel)[None, :]
        x = tl.maximum(sums, 0.0).to(tl.float16)
        if middle_weight is not None:
            x = _rectified_layer(x, middle, middle_shift)
        places = out + rows[:, None] * wide + tl.arange(0, wide)[None, :]
        tl.store(places, _rectified_layer(x, last, last_shift), mask=inside[:, None])


@triton.jit
def pool_kernel(
    hidden,
    offsets,
    weight,
    maxima,
    width: tl.constexpr,
    wide: tl.constexpr,
    block: tl.constexpr,
    tile: tl.constexpr,
):
    # The blocks of one cloud are neighbours, so they share its activations through the L2 cache.
    cloud = tl.program_id(0) // (width // block)
    outputs = tl.program_id(0) % (width // block) * block + tl.arange(0, block)
    inputs = tl.arange(0, wide)
    begin = tl.load(offsets + cloud)
    count = (tl.load(offsets + cloud + 1) - begin).to(tl.int32)
    hidden += begin * wide
    rows_of_weight = tl.load(weight + outputs[:, None] * wide + inputs[None, :])
    greatest = tl.full((block,), float("-inf"), tl.float32)
    for left in range(0, count, tile):
        # Past the end, the last point is repeated.
        columns = tl.minimum(left + tl.arange(0, tile), count - 1)
        x = tl.load(hidden + columns[None, :] * wide + inputs[:, None])
        greatest = tl.maximum(greatest, tl.max(tl.dot(rows_of_weight, x), axis=1))
    tl.store(maxima + cloud * width + outputs, greatest)


def supports(model: FoldedPointNet) -> bool:
    """The kernels are tuned for the stock hidden widths, and take no others."""
    return all(
        [len(layer.bias) for layer in stage.hidden] == HIDDEN_WIDTHS
        and len(stage.pooled.bias) % POOL_CHANNELS == 0
        for stage in model.stages()
    )


class TritonPool:
    """A `bench.folded.Pool` over all the clouds at once. It holds 256 bytes for each point."""

    def __init__(self, clouds: list[np.ndarray], device: str) -> None:
        self.count = len(clouds)
        self.points = torch.from_numpy(np.concatenate(clouds)).to(device)
        self.offsets = torch.tensor([0, *map(len, clouds)], device=device).cumsum(dim=0)
        self.hidden = self.points.new_empty(len(self.points), HIDDEN_WIDTHS[1], dtype=torch.float16)

    def __call__(self, hidden: list[Affine], weight: Tensor) -> Tensor:
        first, *middle, last = hidden
        narrow, wide = HIDDEN_WIDTHS
        hidden_kernel[self.count, BLOCKS_PER_CLOUD](
            self.points,
            self.offsets,
            self.hidden,
            *_operands(first, torch.float32),
            *_operands(last, torch.float16),
            *(_operands(middle[0], torch.float16)[:2] if middle else (None, None)),
            self.points.shape[1],
            narrow,
            wide,
            HIDDEN_TILE,
            BLOCKS_PER_CLOUD,
        )
        width = len(weight)
        maxima = self.points.new_empty(self.count, width)
        pool_kernel[(self.count * width // POOL_CHANNELS,)](
            self.hidden,
            self.offsets,
            weight.half(),
            maxima,
            width,
            wide,
            POOL_CHANNELS,
            POOL_TILE,
            num_warps=POOL_WARPS,
            num_stages=POOL_STAGES,
        )
        return maxima


def _operands(layer: Affine, dtype: torch.dtype) -> tuple[Tensor, Tensor, int]:
    weight = layer.weight.to(dtype).contiguous()
    return weight, layer.bias, weight.stride(0) if weight.dim() == 3 else 0
