"""Finds out which dimensions of a model's inputs are the batch and the points.

Nothing in a module says so. Each possible reading is traced in turn, at sizes that no layer is
likely to share, so that 64 points cannot be taken for 64 channels.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onecu._capture.storing import Stored, layout_of, output_node, store, unique_name
from onecu._capture.symbol import Symbol, Unsupported, as_dim, cell_shape, lift_by_size
from onecu._capture.trace import SAMPLES, Axis, FinalRefusal, Node, Refusal, StateTensor, Trace
from onecu._errors import note
from onecu._native import Error
from onecu._signature import POINTS_AXIS, Argument, Sizes, describe_results

PROBE_SIZES = {"b": 7, "g": 11, "n": 53}
MANY_POINTS = 2048  # Past this, a model that takes only one count is traced with fewer clouds.


@dataclass(frozen=True)
class Example:
    name: str
    shape: tuple[int, ...] | None  # None for an argument that is no tensor.
    fixed_dims: frozenset[int] = frozenset()  # Those whose size a file has built in.
    value: Any = None
    is_whole: bool = False  # Whether it holds whole numbers.
    knows_sizes: bool = True  # Else the other dimensions' sizes are guesses, so they must be axes.


@dataclass(frozen=True)
class Reading:
    """For each argument, the axis that each dimension is, or None for channels."""

    axes: tuple[tuple[str | None, ...], ...]
    sizes: Mapping[str, int]
    kept: frozenset[str] = frozenset()  # The axes of which the model takes only the example's size.

    @property
    def built_in(self) -> Sizes:
        return {axis: self.sizes[axis] for axis in self.kept}

    @property
    def is_last_resort(self) -> bool:
        """Whether it reads what looks like a cloud as one sample's matrix."""
        return POINTS_AXIS not in self.sizes and any(len(axes) == 3 for axes in self.axes)

    def is_far_fetched(self, examples: Sequence[Example]) -> bool:
        """Whether it has fewer points than channels, or none, and no other size has tested that."""
        widths = [
            size
            for axes, example in zip(self.axes, examples, strict=True)
            for axis, size in zip(axes, example.shape or (), strict=True)
            if POINTS_AXIS in axes and not axis
        ]
        is_short = POINTS_AXIS in self.kept and self.sizes[POINTS_AXIS] < max(widths, default=0)
        return is_short or self.is_last_resort

    def sizes_in(self, shapes: Sequence[Sequence[int]]) -> Sizes:
        pairs = zip(self.axes, shapes, strict=True)
        return {a: size for axes, shape in pairs for a, size in zip(axes, shape, strict=True) if a}

    def shape(self, index: int, example: Example, sizes: Mapping[str, int]) -> list[int]:
        pairs = zip(self.axes[index], example.shape or (), strict=True)
        return [sizes[axis] if axis else size for axis, size in pairs]


class ModelFailure(Exception):
    """The model itself does not take inputs of these sizes."""


def _first_axes(shape: Sequence[int]) -> Iterator[tuple[str | None, ...]]:
    """The likeliest come first."""
    ndim, longest = len(shape), sorted(range(1, len(shape)), key=lambda dim: -shape[dim])
    for batch in ("b", "g"), ("b",):
        for dim in longest:
            is_cloud = ndim >= len(batch) + 2 and dim >= len(batch)
            if is_cloud and (shape[dim] > 1 or ndim == 3):
                rest = range(len(batch), ndim)
                yield (*batch, *(POINTS_AXIS if other == dim else None for other in rest))
    yield ("b", *[None] * (ndim - 1))
    if ndim == 2:  # One cloud without a batch, or points with one number each.
        yield from ((POINTS_AXIS, None), (None, POINTS_AXIS), ("b", POINTS_AXIS))


def _other_axes(shape: Sequence[int], sizes: Sizes) -> list[tuple[str | None, ...]]:
    batch = [axis for axis in sizes if axis != POINTS_AXIS]
    if list(shape[: len(batch)]) != [sizes[axis] for axis in batch]:
        return []
    rest = range(len(batch), len(shape))
    points = [dim for dim in rest if shape[dim] == sizes.get(POINTS_AXIS)]
    return [(*batch, *(POINTS_AXIS if d == dim else None for d in rest)) for dim in (*points, -1)]


def _all_axes(examples: Sequence[Example]) -> Iterator[tuple[Any, Sizes]]:
    """The tensor with the most elements leads, since it is the cloud if any is."""
    lead = max(examples, key=lambda e: -1 if e.shape is None else math.prod(e.shape))
    if not lead.shape:
        raise FinalRefusal(
            "the examples must include a tensor, with the batch as its first dimension"
        )
    for first in _first_axes(lead.shape):
        sizes = {axis: size for axis, size in zip(first, lead.shape, strict=True) if axis}
        choices = [
            [first] if e is lead else [()] if e.shape is None else _other_axes(e.shape, sizes)
            for e in examples
        ]
        yield from ((axes, sizes) for axes in itertools.product(*choices))


def readings(examples: Sequence[Example]) -> list[Reading]:
    found: list[tuple[float, Reading]] = []
    for axes, own in _all_axes(examples):
        if any(
            axis is None and dim not in e.fixed_dims and not e.knows_sizes
            for e, its in zip(examples, axes, strict=True)
            for dim, axis in enumerate(its)
        ):
            continue
        built_in = {a[dim] for a, e in zip(axes, examples, strict=True) for dim in e.fixed_dims}
        for rank, more in enumerate(("", "n", "bg", "bgn")):
            kept = frozenset(axis for axis in own if axis in {*more, *built_in})
            sizes = {axis: own[axis] if axis in kept else PROBE_SIZES[axis] for axis in own}
            if sizes.get("n", 0) > MANY_POINTS and "b" in own.keys() - kept:
                sizes["b"] = 2
            reading = Reading(axes, sizes, kept)
            if 1 not in (sizes.get("n"), sizes.get("g")) and all(
                old != reading for _, old in found
            ):
                # [batch, 1, points, 3] is a cloud even if its number of points is built in.
                is_picture = POINTS_AXIS not in own and any(len(its) == 4 for its in axes)
                found.append((5 if reading.is_last_resort else rank + 1.5 * is_picture, reading))
    if not found and not examples[0].knows_sizes:
        raise FinalRefusal("an input has an open size that is neither the batch nor the points")
    if not found:
        shapes = ", ".join(str(list(e.shape)) for e in examples if e.shape is not None)
        raise FinalRefusal(
            f"the examples must share their first dimension, the batch; they are {shapes}"
        )
    return [reading for _, reading in sorted(found, key=lambda pair: pair[0])]


class Attempt:
    """One reading's trace, from its inputs to the stored graph."""

    def __init__(
        self, examples: Sequence[Example], reading: Reading, state: Mapping[str, StateTensor]
    ) -> None:
        self.reading, self.trace = reading, Trace(state)
        self.batched = "b" in reading.sizes
        axes = {name: Axis(name, size) for name, size in reading.sizes.items() if size > 1}
        self.trace.axes = sorted(axes.values(), key=lambda axis: axis.name)
        if reading.is_last_resort:
            self.trace.max_slices = 1  # Else each point would get a copy of each layer.
        all_dims = [
            tuple(
                as_dim([axes.get(axis, 1) if axis else size])
                for axis, size in zip(own, example.shape or (), strict=True)
            )
            for own, example in zip(reading.axes, examples, strict=True)
        ]
        shapes = [cell_shape(dims) for dims in all_dims]
        widths = [math.prod(s) * ("n" in own) for s, own in zip(shapes, reading.axes, strict=True)]
        if channels := sum(widths):
            self.trace.add("points", (), (channels,), frozenset([axes["n"]]), channels=channels)

        self.inputs: list[Symbol | None] = []
        self.arguments: list[tuple[Argument, Node | None]] = []
        for index, example in enumerate(examples):
            if example.shape is None:
                self.inputs.append(None)
                self.arguments.append((Argument(example.name, "fixed", value=example.value), None))
                continue
            if widths[index]:
                node = self.trace.nodes[0]
                cells = node.cells[sum(widths[:index]) :][: widths[index]]
            else:
                row = shapes[index][sum(map(bool, reading.axes[index])) :] or (1,)
                row = row if len(row) <= 3 else (math.prod(row),)
                node = self.trace.add("input", (), row, SAMPLES, shape=row)
                cells = node.cells
                if example.is_whole:
                    self.trace.indices.add(node)
            x = Symbol(self.trace, all_dims[index], cells.reshape(shapes[index]))
            pairs = zip(reading.axes[index], example.shape, strict=True)
            layout: Any = [[axis] if axis else list(as_dim([size])) for axis, size in pairs]
            self.inputs.append(x)
            self.arguments.append((Argument(example.name, node.kind, layout), node))

    def finish(
        self, results: Any, read: Callable[[Any], tuple[Any, bool]], keeps_unused: bool
    ) -> Stored:
        """`read` gives the value of one of the model's results, and whether it is boolean."""
        outputs: dict[str, Node] = {}
        taken: set[str] = set()

        def describe(result: Any, name: str) -> dict[str, Any]:
            x, is_boolean = read(result)
            if isinstance(x, Unsupported):
                raise FinalRefusal(x.reason)
            if isinstance(x, np.ndarray):
                try:
                    x = lift_by_size(self.trace, x)
                except Refusal as refusal:
                    raise Refusal(f"a result {refusal}") from None
            if not isinstance(x, Symbol):
                raise FinalRefusal(f"the model returns a {type(x).__name__}, and not tensors")
            if not {axis for axis in self.trace.axes if axis.is_batch} <= set(x.axes):
                raise Refusal(f"the result of shape {list(x.shape)} does not depend on the input")
            outputs[unique_name(name or "output", taken)] = output_node(x)
            leaf = {"output": len(outputs) - 1, "layout": layout_of(x, self.batched)}
            return leaf | ({"bool": True} if is_boolean else {})

        self.trace.place = "a result"
        tree = describe_results(results, describe)
        if not outputs:
            raise FinalRefusal("the model returns no tensor")
        return store(self.trace, self.arguments, outputs, tree, keeps_unused)


def search(
    examples: Sequence[Example],
    state: Mapping[str, StateTensor],
    run: Callable[[Attempt], Stored],
    origin: str,
) -> tuple[Stored, Reading]:
    """The first reading that `run` accepts. Else it raises for the one that got furthest."""
    failures: list[tuple[tuple[int, ...], Exception]] = []
    try:
        possible = readings(examples)
    except FinalRefusal as refusal:
        raise Error(f"{origin}: {refusal}") from None
    for reading in possible:
        attempt = Attempt(examples, reading, state)
        try:
            stored = run(attempt)
        except FinalRefusal as refusal:
            raise Error(f"{origin}: {refusal}") from None
        except (Refusal, ModelFailure) as failure:
            rank = (isinstance(failure, Refusal), not reading.is_far_fetched(examples))
            progress = attempt.trace.operators, POINTS_AXIS in reading.kept
            failures.append(((*rank, *progress), failure))
            continue
        if POINTS_AXIS in reading.kept:
            note(
                f"{origin}: is written for {reading.sizes[POINTS_AXIS]} points; onecu takes any "
                "number, and pools over all of them"
            )
        return stored, reading
    furthest = max(failures, key=lambda failure: failure[0])[1]
    raise Error(f"{origin}: {furthest}") from furthest.__cause__
