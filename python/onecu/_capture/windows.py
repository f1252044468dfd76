"""Convolutions and pools. One whose window is a point is a layer, and a whole cloud a pool."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onecu._capture.elementwise import binary
from onecu._capture.gather import along
from onecu._capture.layers import MaybeArray, linear_node, require_constants
from onecu._capture.reductions import reduce
from onecu._capture.symbol import Symbol, axes_of, describe
from onecu._capture.trace import Node, Refusal
from onecu._capture.views import pad, take


@dataclass(frozen=True)
class Window:
    """Along one dimension of the tensor."""

    dim: int
    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def is_one_element(self) -> bool:
        return self.kernel == 1 and self.padding == 0 and (self.stride == 1 or self.size == 1)

    @property
    def is_whole(self) -> bool:
        return (self.kernel, self.padding, self.dilation) == (self.size, 0, 1)

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def count(self, ceil: bool = False) -> int:
        room = self.size + 2 * self.padding - self.span
        count = (room + ceil * (self.stride - 1)) // self.stride + 1
        return count - (ceil and (count - 1) * self.stride >= self.size + self.padding)


def _windows(x: Symbol, ndim: int, *settings: Sequence[int]) -> list[Window]:
    """`settings` are the kernel, stride, padding and dilation of the last `ndim` dimensions."""
    lists = [np.broadcast_to(setting, ndim).tolist() for setting in settings]
    dims = range(x.ndim - ndim, x.ndim)
    return [Window(dim, x.shape[dim], *own) for dim, *own in zip(dims, *lists, strict=True)]


def _require_picture(x: Symbol, windows: list[Window]) -> None:
    for window in windows:
        if (axes := axes_of(x.dims[window.dim])) and not window.is_one_element:
            raise Refusal(
                f"has a window of {window.kernel} that slides along the {window.size} "
                f"{describe(axes[0])}"
            )
    if x.rows:
        raise Refusal("has a window that slides along the channels of a point")
    if len(windows) > 2:
        raise Refusal("has a window of three dimensions")


def _on_picture(
    x: Symbol,
    windows: list[Window],
    kind: str,
    channels: int,
    tensors: dict[str, MaybeArray],
    **settings: int,
) -> Symbol:
    """One dimension is a picture of height 1."""
    dims = [windows[0].dim - 1, *(window.dim for window in windows)]
    sizes = [window.count(bool(settings.get("ceil"))) for window in windows]
    both = [Window(0, 1, 1, 1, 0, 1), *windows][-2:]
    pairs = {
        "kernel": tuple(window.span for window in both),
        "stride": tuple(window.stride for window in both),
        "padding": tuple(window.padding for window in both),
    }

    def make(node: Node) -> Node:
        row = (channels, *[1, *sizes][-2:])
        return x.trace.add(kind, [node], row, None, tensors, **settings, **pairs)

    row = (x.shape[dims[0]], *(window.size for window in both))
    return along(x, dims, make, row, [channels, *sizes])


def _dense(weight: np.ndarray, groups: int, windows: list[Window]) -> np.ndarray:
    """The same convolution without groups and dilation, with zeros in their place."""
    if groups == 1 and all(window.span == window.kernel for window in windows):
        return weight
    out, each = len(weight) // groups, weight.shape[1]
    dense = np.zeros((len(weight), each * groups, *(w.span for w in windows)), np.float32)
    taps = [slice(None, None, window.dilation) for window in windows]
    for group in range(groups):
        outputs = slice(group * out, (group + 1) * out)
        dense[(outputs, slice(group * each, (group + 1) * each), *taps)] = weight[outputs]
    return dense


def convolution(
    x: Symbol,
    weight: np.ndarray,
    bias: MaybeArray,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> Symbol:
    require_constants(weight, bias)
    ndim, kernel = weight.ndim - 2, weight.shape[2:]
    if isinstance(padding, str):
        totals = np.multiply(dilation, np.subtract(kernel, 1)) * (padding == "same")
        x = pad(x, [(0, 0)] * (x.ndim - ndim) + [(0, total % 2) for total in totals], "constant")
        padding = (totals // 2).tolist()
    windows = _windows(x, ndim, kernel, stride, padding, dilation)
    weight = _dense(weight, groups, windows)
    covered = [w for w in windows if w.is_whole and not axes_of(x.dims[w.dim])]
    if all(w in covered or (w.is_one_element and axes_of(x.dims[w.dim])) for w in windows):
        dims = [x.ndim - ndim - 1, *(window.dim for window in covered)]
        sizes = [len(weight), *[1] * len(covered)]
        return along(x, dims, lambda node: linear_node(x, node, weight, bias), None, sizes)
    _require_picture(x, windows)
    tensors = {"weight": weight if ndim == 2 else weight[:, :, None], "bias": bias}
    return _on_picture(x, windows, "conv2d", len(weight), tensors, out=len(weight))


def _share_inside(window: Window, ceil: bool) -> np.ndarray:
    """For each position, the part of the padded window that lies on the picture."""
    starts = np.arange(window.count(ceil)) * window.stride - window.padding
    ends = np.minimum(starts + window.kernel, window.size + window.padding)
    return np.asarray((np.minimum(ends, window.size) - np.maximum(starts, 0)) / (ends - starts))


def pool(
    kind: str,
    x: Symbol,
    ndim: int,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (1,),
    ceil: bool = False,
    counts_padding: bool = True,
) -> Symbol:
    """`kind` is max or mean. An empty `stride` is the kernel's size."""
    windows = _windows(x, ndim, kernel, stride or kernel, padding, dilation)
    if all(window.is_whole or window.is_one_element for window in windows):
        dims = [window.dim for window in windows if not window.is_one_element]
        return reduce(kind, x, dims, True) if dims else x
    _require_picture(x, windows)
    if any(window.span != window.kernel for window in windows):
        raise Refusal("is a pool with dilation")
    node = "max_pool2d" if kind == "max" else "avg_pool2d"
    x = _on_picture(x, windows, node, x.shape[-ndim - 1], {}, ceil=int(ceil))
    if counts_padding:
        return x
    shares = np.ix_(*(_share_inside(window, ceil) for window in windows))
    return binary("div", x, np.asarray(np.prod(np.broadcast_arrays(*shares), 0)))


def adaptive_pool(kind: str, x: Symbol, sizes: Sequence[int]) -> Symbol:
    own = x.shape[-len(sizes) :]
    if all(old % new == 0 for old, new in zip(own, sizes, strict=True)):
        kernel = [old // new for old, new in zip(own, sizes, strict=True)]
        return pool(kind, x, len(sizes), kernel, kernel, [0])
    for dim, old, new in zip(range(x.ndim - len(sizes), x.ndim), own, sizes, strict=True):
        x.require_channels(dim)
        starts, ends = np.arange(new) * old // new, -(np.arange(1, new + 1) * -old // new)
        taps = starts[:, None] + np.arange((ends - starts).max())
        inside = taps < ends[:, None]
        spread = take(x, dim, np.minimum(taps, ends[:, None] - 1))  # A repeat changes no maximum.
        if kind == "mean":
            weights = inside / inside.sum(1, keepdims=True)
            spread = binary("mul", spread, weights.reshape(*taps.shape, *[1] * (x.ndim - dim - 1)))
        x = reduce("max" if kind == "max" else "sum", spread, dim + 1)
    return x
