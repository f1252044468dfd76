"""How a module lays out its arguments, its results and its state_dict: a graph's `call` lines.

A layout lists a tensor's dimensions, and each of those lists its factors. A factor is a count of
channels or the name of an axis, so [batch, 3, points] is [["b"], [3], ["n"]]. The axis "g" is a
second dimension of the batch, such as the patches of each cloud. "s512" is a cloud's 512 centres,
and "t32" the 32 neighbours in a group.
"""

import copy
import functools
import json
import math
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onecu._native import Error, Model

BATCH_AXES = ("b", "g")
POINTS_AXIS = "n"
# After a search, each is followed by its size. They sort after the others, as their rows lie.
CENTRES_AXIS, GROUP_AXIS = "s", "t"
AXIS_TITLES = {"b": "batch", "g": "groups", "n": "points"}
Layout: TypeAlias = list[list[str | int]]
Sizes: TypeAlias = dict[str, int]  # Of the axes, in one call.


def _permuted(array: Any, order: Sequence[int]) -> Any:
    return array.permute(order) if hasattr(array, "permute") else array.transpose(order)


def _row_order(factors: Sequence[str | int]) -> list[int]:
    """Where the factors lie in the graph's values: samples, then points, then channels."""
    ranks = [(isinstance(f, int), f if isinstance(f, str) else "") for f in factors]
    return sorted(range(len(factors)), key=ranks.__getitem__)


@functools.cache
def _order_from_rows(factors: tuple[str | int, ...]) -> tuple[list[str | int], list[int]]:
    """The factors as the graph has them, and their permutation unless that changes nothing."""
    order = _row_order(factors)
    return [factors[i] for i in order], np.argsort(order).tolist() * (order != sorted(order))


@functools.cache
def _searched_sizes(factors: tuple[str | int, ...]) -> Sizes:
    return {f: int(f[1:]) for f in factors if isinstance(f, str) and f not in AXIS_TITLES}


def _shaped(array: Any, shape: tuple[int, ...]) -> Any:
    return array if array.shape == shape else array.reshape(shape)  # A view takes microseconds.


def from_rows(rows: Any, layout: Layout, sizes: Sizes) -> Any:
    """A value of the graph, as the module has it."""
    factors = tuple([factor for dim in layout for factor in dim])
    lengths: Any = sizes | _searched_sizes(factors)  # A count of channels stands for itself.
    stored, order = _order_from_rows(factors)
    if order:
        rows = _permuted(rows.reshape([lengths.get(factor, factor) for factor in stored]), order)
        rows = rows.contiguous() if hasattr(rows, "contiguous") else rows
    return _shaped(rows, tuple([math.prod(map(lengths.get, dim, dim)) for dim in layout]))


def flattened(arguments: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Each member of a dict, list or tuple counts as an argument, named as in batch['points']."""
    for name, value in arguments:
        if isinstance(value, Mapping | tuple | list) and value:
            members = value.items() if isinstance(value, Mapping) else enumerate(value)
            yield from flattened((f"{name}[{key!r}]", member) for key, member in members)
        else:
            yield name, value


def nested(like: Any, members: Iterator[Any]) -> Any:
    """A copy of `like` that holds `members`, in the order in which `flattened` lists its own."""
    if isinstance(like, dict):
        result = copy.copy(like)
        for key, member in like.items():
            result[key] = nested(member, members)
        return result
    if isinstance(like, Mapping):
        return nested(dict(like), members)
    if isinstance(like, tuple | list):
        return getattr(like, "_make", type(like))([nested(member, members) for member in like])
    return next(members)


@dataclass(frozen=True)
class Argument:
    name: str  # As `flattened` gives it.
    role: str  # "points", "input", "unused", or "fixed" for one that is no tensor.
    layout: Layout = field(default_factory=list)  # A dimension has one factor at most.
    classes: int = 0  # If it is not 0, the argument holds indices and the graph takes one-hot rows.
    value: Any = None  # Of a fixed one.

    @functools.cached_property
    def width(self) -> int:
        return math.prod(factor for factor in self._factors if isinstance(factor, int))

    @functools.cached_property
    def _factors(self) -> list[str | int]:
        return [dim[0] if dim else 1 for dim in self.layout]

    @functools.cached_property
    def _order(self) -> list[int]:
        order = _row_order(self._factors)
        return order * (order != sorted(order))

    def shape_text(self) -> str:
        return f"[{', '.join(AXIS_TITLES.get(str(f), str(f)) for f in self._factors)}]"

    def _misfit(self, shape: Sequence[int], reason: str = "") -> Error:
        return Error(
            f"{self.name} has the shape {list(shape)}, and the model takes "
            f"{self.shape_text()}{reason}"
        )

    def to_rows(self, array: Any, sizes: Sizes) -> Any:
        """[samples, points, channels], or [samples, channels]. It adds the axes to `sizes`."""
        shape = array.shape
        if len(shape) != len(self._factors):
            raise self._misfit(shape)
        for factor, size in zip(self._factors, shape, strict=True):
            if isinstance(factor, int):
                if size != factor:
                    raise self._misfit(shape)
            elif sizes.setdefault(factor, size) != size:
                raise self._misfit(shape, f" with {AXIS_TITLES[factor]} {sizes[factor]}")
        if self._order:
            array = _permuted(array, self._order)
        points = (sizes[POINTS_AXIS],) if self.role == "points" else ()
        return _shaped(array, (sizes.get("b", 1) * sizes.get("g", 1), *points, self.width))


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields)


def describe_results(results: Any, describe: Callable[[Any, str], Any], name: str = "") -> Any:
    """A tree for `Signature.results`. `describe` gives the leaf for a result and its name."""
    if isinstance(results, Mapping):
        members = {str(k): describe_results(v, describe, str(k)) for k, v in results.items()}
        return {"dict": members}
    if fields := getattr(results, "_fields", None):
        members = describe_results(dict(zip(fields, results, strict=True)), describe)
        return {"named": type(results).__name__, **members}
    if isinstance(results, tuple | list):
        kind = "list" if isinstance(results, list) else "tuple"
        return {kind: [describe_results(member, describe, name) for member in results]}
    if results is None or isinstance(results, bool | int | float | str):
        return {"value": results}
    return describe(results, name)


def build_results(tree: Mapping[str, Any], outputs: Sequence[Any], sizes: Sizes | None) -> Any:
    """Without `sizes`, the outputs are the results already."""
    if "output" in tree:
        if sizes is None:
            return outputs[tree["output"]]
        result = from_rows(outputs[tree["output"]], tree["layout"], sizes)
        return result != 0 if tree.get("bool") else result
    if "dict" in tree:
        members = {key: build_results(m, outputs, sizes) for key, m in tree["dict"].items()}
        return _named_tuple(tree["named"], (*members,))(**members) if "named" in tree else members
    for name, kind in (("tuple", tuple), ("list", list)):
        if name in tree:
            return kind(build_results(member, outputs, sizes) for member in tree[name])
    return tree["value"]


def _leaves(tree: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    members = [*tree.get("dict", {}).values(), *tree.get("tuple", ()), *tree.get("list", ())]
    return [tree] if "output" in tree else [leaf for member in members for leaf in _leaves(member)]


class Shortcut(NamedTuple):
    """All that a call on one batch of clouds needs to know, for one shape of that batch."""

    order: list[int]  # Of its dimensions, unless they are in order.
    points: tuple[int, ...]
    outputs: list[tuple[int, ...]]
    results: Mapping[str, Any]


@dataclass(frozen=True)
class StateEntry:
    """Where an entry of the module's state_dict is stored."""

    stored: str
    shape: list[int]
    dtype: str = "float32"
    transposed: bool = False

    def values(self, tensors: Mapping[str, np.ndarray]) -> np.ndarray:
        stored = tensors[self.stored]
        own = stored.reshape(self.shape[::-1]).T if self.transposed else stored.reshape(self.shape)
        return np.array(own, self.dtype, order="C")


@dataclass(frozen=True)
class Signature:
    arguments: list[Argument]
    results: Mapping[str, Any]
    state: Mapping[str, StateEntry]
    training_notes: Sequence[str] = ()  # How training the graph differs from training the module.

    def lines(self) -> list[str]:
        def line(kind: str, content: Any) -> str:
            return f"call {kind} {json.dumps(content, separators=(',', ':'))}"

        return [
            *(line("argument", asdict(argument)) for argument in self.arguments),
            line("results", self.results),
            *(line("state", [name, *asdict(e).values()]) for name, e in self.state.items()),
            *(line("training", text) for text in self.training_notes),
        ]

    @staticmethod
    def of(graph: str) -> "Signature | None":
        """None for a graph that has no `call` lines."""
        found: dict[str, list[Any]] = {"argument": [], "results": [], "state": [], "training": []}
        for line in graph.splitlines():
            if line.startswith("call "):
                _, kind, content = line.split(" ", 2)
                found[kind].append(json.loads(content))
        if not any(found.values()):
            return None
        (results,) = found["results"]
        state = {name: StateEntry(*entry) for name, *entry in found["state"]}
        arguments = [Argument(**argument) for argument in found["argument"]]
        return Signature(arguments, results, state, [*map(str, found["training"])])

    def require_fit(self, model: Model, tensors: Mapping[str, np.ndarray]) -> None:
        """Raises the error of Python or NumPy that a call would meet, if it is damaged."""
        points = [argument.width for argument in self.arguments if argument.role == "points"]
        inputs = [a.width * (a.classes or 1) for a in self.arguments if a.role == "input"]
        if (sum(points), inputs) != (model.channels, [*map(math.prod, model.input_shapes)]):
            raise ValueError("their arguments are not the graph's inputs")
        rows = [np.empty((1, *shape), np.float32) for _, _, shape in model.outputs]
        build_results(self.results, rows, dict.fromkeys(AXIS_TITLES, 1))
        for entry in self.state.values():
            entry.values(tensors)

    def shortcut(self, points: Any, outputs: Sequence[Any], sizes: Sizes) -> Shortcut | None:
        """From a call that has run. None unless the graph can write each result in its place."""
        shapes = []
        for leaf, output in zip(_leaves(self.results), outputs, strict=True):
            factors = tuple(factor for dim in leaf["layout"] for factor in dim)
            if leaf.get("bool") or _order_from_rows(factors)[1]:
                return None
            shapes.append(from_rows(output, leaf["layout"], sizes).shape)
        return Shortcut(self.arguments[0]._order, points.shape, shapes, self.results)

    def bind(self, given: Sequence[Any], named: Mapping[str, Any]) -> list[tuple[Argument, Any]]:
        """The arguments that the graph reads, each with its value."""
        names = [argument.name for argument in self.arguments]
        outer = [*dict.fromkeys(name.partition("[")[0] for name in names)]
        values, bound = dict(flattened([*zip(outer, given, strict=False), *named.items()])), []
        is_repeated = not set(named).isdisjoint(outer[: len(given)])
        if len(given) > len(outer) or is_repeated or not set(values) <= set(names):
            raise Error(
                f"the model's arguments are {', '.join(names)}; a dict or a list must have the "
                "members of the example's, and only predict takes a list of clouds"
            )
        for argument in self.arguments:
            value = values.get(argument.name, argument.value)
            if argument.role == "fixed" and (hasattr(value, "shape") or value != argument.value):
                raise Error(f"the model was captured with {argument.name}={argument.value!r}")
            if argument.role in ("points", "input"):
                if not hasattr(value, "shape"):
                    raise Error(f"{argument.name} must be an array of {argument.shape_text()}")
                bound.append((argument, value))
        return bound
