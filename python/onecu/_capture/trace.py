"""The nodes that a capture has made so far, and the model's own tensors."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from onecu._signature import BATCH_AXES, GROUP_AXIS

COLUMN_BITS = 32
EXPORTED_FOR_INFERENCE = (
    "the model was exported for inference, which may have removed its dropout, its BatchNorms and "
    "its detach calls"
)


class Refusal(Exception):
    """The graph cannot express an operator. The text continues a sentence about that operator."""


class FinalRefusal(Refusal):
    """A refusal that holds whichever dimensions are the batch and the points."""


@dataclass(frozen=True)
class Axis:
    """A dimension that counts rows, such as samples or points. `size` is its traced length."""

    name: str
    size: int

    @property
    def is_batch(self) -> bool:
        return self.name in BATCH_AXES

    @property
    def is_group(self) -> bool:
        """Whether it counts the neighbours of each centre or point."""
        return self.name.startswith(GROUP_AXIS)


Rows: TypeAlias = frozenset[Axis]  # The axes of a value's rows within one sample.
SAMPLES: Rows = frozenset()
Shape: TypeAlias = tuple[int, ...]


@dataclass(eq=False)
class Node:
    index: int
    kind: str
    inputs: tuple["Node", ...]
    rows: Rows
    shape: Shape  # Of a row.
    settings: dict[str, Any]
    tensors: dict[str, np.ndarray | None]  # By kind, such as "bias". None is the neutral value.
    place: str  # The operator and the line that made it.
    name: str = ""

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def cells(self) -> np.ndarray:
        """A number for each column, which names both the node and the column."""
        return (self.index << COLUMN_BITS) + np.arange(self.width, dtype=np.int64)

    def computes(self, function: str) -> bool:
        return self.kind == "pointwise" and self.settings["function"] == function


@dataclass(frozen=True)
class StateTensor:
    """An entry of the model's state_dict."""

    values: np.ndarray  # float32
    dtype: str
    trainable: bool


@dataclass
class Trace:
    state: Mapping[str, StateTensor]
    nodes: list[Node] = field(default_factory=list)
    axes: list[Axis] = field(default_factory=list)
    likes: dict[Rows, Node] = field(default_factory=dict)  # A node with each kind of rows.
    indices: set[Node] = field(default_factory=set)  # The inputs that hold whole numbers.
    place: str = ""
    max_slices: int = 64  # How often a layer may be repeated along a dimension of channels.
    operators: int = 0  # How many have been translated.
    # Entries of the state that went into a constant, which would be stale if they were trained.
    copied: set[str] = field(default_factory=set)
    frozen: set[str] = field(default_factory=set)  # Those that PyTorch would not train either.
    training_notes: list[str] = field(default_factory=list)  # How training differs from PyTorch's.

    def __post_init__(self) -> None:
        self._shared: dict[tuple[Any, ...], Node] = {}
        self._names = {
            (entry.values.ctypes.data, entry.values.size): name
            for name, entry in reversed([*self.state.items()])
        }

    def add(
        self,
        kind: str,
        inputs: Iterable[Node],
        row: Sequence[int] | None = None,
        rows: Rows | None = None,
        tensors: Mapping[str, np.ndarray | None] | None = None,
        **settings: Any,
    ) -> Node:
        """`row`, a shape, and `rows` are by default the first input's. Equal nodes are one."""
        read = tuple(inputs)
        shape = read[0].shape if row is None else tuple(map(int, row))
        rows = read[0].rows if rows is None else rows
        key = (kind, read, shape, rows, repr(settings))
        if key in self._shared:
            return self._shared[key]
        node = Node(
            len(self.nodes), kind, read, rows, shape, settings, dict(tensors or {}), self.place
        )
        self.nodes.append(node)
        if read and not tensors and kind != "dropout":
            self._shared[key] = node
        if rows:
            self.likes.setdefault(rows, node)
        return node

    def note_for_training(self, difference: str) -> None:
        """`difference` continues a sentence about the current operator."""
        operator = re.sub(r" at (?!node ).*/", " at ", self.place)  # A saved model names no folder.
        self.training_notes.append(f"{operator} {difference}")

    def owner(self, cell: int) -> Node:
        return self.nodes[int(cell) >> COLUMN_BITS]

    def source(self, values: np.ndarray) -> tuple[str, bool] | None:
        """The state's name for the tensor that `values` views, and whether it is transposed."""
        name = self._names.get((values.ctypes.data, values.size))
        if name is None:
            return None
        own = self.state[name].values
        is_matrix = own.ndim == 2 and values.squeeze().ndim == 2
        if is_matrix and values.squeeze().strides == own.T.strides:
            return name, True
        return (name, False) if np.array_equal(values.ravel(), own.ravel()) else None

    def is_learned(self, values: np.ndarray) -> bool:
        source = self.source(values)
        return source is not None and self.state[source[0]].trainable
