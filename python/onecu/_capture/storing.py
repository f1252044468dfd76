"""Writes a finished trace as a stored graph and its tensors."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onecu._capture.gather import gather
from onecu._capture.symbol import Symbol, axes_of
from onecu._capture.trace import Axis, Node, Refusal, Trace
from onecu._signature import Argument, Layout, Signature, StateEntry
from onecu_files.weights import TENSOR_KINDS

INPUT_KINDS = ("points", "input")
READS_ONLY_ROWS = {("constant", 0), ("expand", 1)}  # Kinds, each with the place of its `like`.


@dataclass(frozen=True)
class Stored:
    graph: str  # The text, with its `call` lines.
    tensors: dict[str, np.ndarray]
    nodes: list[Node]  # In the order of the text.

    def first_change(self, other: "Stored") -> str:
        """Names the first node that is otherwise in a trace at other sizes, if one is."""
        for old, new in zip(self.nodes, other.nodes, strict=False):
            is_same = (old.kind, old.settings) == (new.kind, new.settings) and all(
                np.array_equal(values, new.tensors[kind])  # type: ignore[arg-type]
                for kind, values in old.tensors.items()
            )
            if not is_same:
                return f"{new.place} depends on the number of points or samples"
        return "" if self.graph == other.graph else "its results depend on the sizes of its inputs"


def layout_of(x: Symbol, batched: bool) -> Layout:
    layout: Layout = [[f.name if isinstance(f, Axis) else f for f in dim] for dim in x.dims]
    if not batched or any("b" in dim for dim in layout):
        return layout
    # It was traced with one sample. If squeeze() has taken that dimension away, it is put back.
    if layout and (not layout[0] or axes_of(x.dims[0])):
        return [["b", *layout[0]], *layout[1:]]
    return [["b"], *layout]


def output_node(x: Symbol) -> Node:
    """A node whose rows hold the channels of `x` in order, without dimensions of size 1."""
    cells = x.cells.squeeze()
    keeps_shape = not x.rows and 1 <= cells.ndim <= 3
    return gather(x.trace, cells if keeps_shape else cells.ravel(), x.rows)


def unique_name(wanted: str, taken: set[str]) -> str:
    """Names become those of files, where letter case may not count."""
    plain = re.sub(r"[^\w.]+", "_", wanted.replace("_orig_mod.", ""), flags=re.ASCII).strip("._")
    name, count = plain or "tensor", 1
    while name.lower() in taken:
        count += 1
        name = f"{plain}_{count}"
    taken.add(name.lower())
    return name


def _needed(trace: Trace, outputs: Iterable[Node]) -> list[Node]:
    needed = set(outputs)
    for node in reversed(trace.nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in trace.nodes if node in needed or node.kind == "points"]


def _one_hot_inputs(nodes: Sequence[Node], outputs: Iterable[Node]) -> dict[Node, Node]:
    """For each input of indices, the node that takes its place as the graph's input."""
    encoded = {node.inputs[0]: node for node in nodes if node.kind == "one_hot"}
    for node in nodes:
        for place, read in enumerate(node.inputs):
            is_other = read in encoded and encoded[read] is not node
            if is_other and (node.kind, place) not in READS_ONLY_ROWS:
                raise Refusal(f"{node.place} reads an input that is also used as a category")
    if set(outputs) & set(encoded):
        raise Refusal("an input that is used as a category is also a result")
    return encoded


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(_text, value))
    return str(np.float32(value)).removesuffix(".0") if isinstance(value, float) else str(value)


class _Tensors:
    """Names the layers after the state's entries, and ties the calls of one layer."""

    def __init__(self, trace: Trace, nodes: Sequence[Node]) -> None:
        self.trace = trace
        self.taken: set[str] = set()
        self.stored: dict[str, np.ndarray] = {}
        self.places: dict[int, tuple[str, bool]] = {}  # By the address of the state's values.
        self.owners: dict[object, str] = {}
        self.sources = {
            node: {k: v is not None and trace.source(v) for k, v in node.tensors.items()}
            for node in nodes
        }
        layers = {self._layer(node): self.sources[node] for node in nodes}
        uses = Counter(s[0] for sources in layers.values() for s in sources.values() if s)
        learned = [
            name for name in uses if trace.state[name].trainable and name not in trace.frozen
        ]
        # One entry of the state cannot take back the different results of two layers.
        self.shared = [name for name in learned if uses[name] > 1 or name in trace.copied]
        self.trained = set(learned) - set(self.shared)

    def _layer(self, node: Node) -> object:
        """Equal for nodes with the same tensors."""
        return (
            node.kind,
            *(self.sources[node][k] or id(v) for k, v in node.tensors.items()),
            *(() if any(self.sources[node].values()) else (node.width,)),
        )

    def settings(self, node: Node) -> dict[str, str]:
        sources, layer = self.sources[node], self._layer(node)
        if owner := self.owners.get(layer):
            settings = {"name": unique_name(owner, self.taken), "tensors": owner}
        else:
            first = next((source[0] for source in sources.values() if source), node.kind)
            owner = unique_name(re.sub(r"\.(weight|bias|running_mean)$", "", first), self.taken)
            self.owners[layer], settings = owner, {"name": owner}
            for kind, values in node.tensors.items():
                self._store(f"{owner}.{kind}", values, node, sources[kind] or None)
        frozen = [
            kind
            for kind, source in sources.items()
            if not kind.startswith("running_") and not (source and source[0] in self.trained)
        ]
        return settings | ({"frozen": ",".join(frozen)} if frozen else {})

    def _store(
        self, name: str, values: np.ndarray | None, node: Node, source: tuple[str, bool] | None
    ) -> None:
        if values is None:
            values = np.full(node.shape[0], name.endswith(".weight"))
        if not np.isfinite(values).all():
            raise Refusal(f"{node.place} has a weight or a constant that is not finite")
        flat = node.kind == "constant" or not name.endswith(".weight")
        self.stored[name] = np.array(values.ravel() if flat else values, np.float32, order="C")
        if source:
            self.places[self.trace.state[source[0]].values.ctypes.data] = (name, source[1])

    def state(self, keeps_unused: bool) -> dict[str, StateEntry]:
        """With `keeps_unused`, it stores the entries that no node reads too."""
        entries = {}
        for name, entry in self.trace.state.items():
            address = entry.values.ctypes.data
            is_storable = entry.values.size and np.isfinite(entry.values).all()
            if address not in self.places and keeps_unused and is_storable:
                kind = next((k for k in TENSOR_KINDS if name.endswith(k)), ".weight")
                stored = unique_name(name.removesuffix(kind), set()) + kind
                if stored.lower() in map(str.lower, self.stored):
                    stored = unique_name(name.removesuffix(kind), self.taken) + kind
                self.stored[stored] = np.array(entry.values, np.float32, order="C")
                self.places[address] = (stored, False)
            if address in self.places:
                stored, transposed = self.places[address]
                entries[name] = StateEntry(stored, [*entry.values.shape], entry.dtype, transposed)
        return entries


def store(
    trace: Trace,
    arguments: Sequence[tuple[Argument, Node | None]],
    outputs: Mapping[str, Node],
    results: Mapping[str, Any],
    keeps_unused: bool,
) -> Stored:
    """`arguments` has each argument's node. `results` is `Signature.results`."""
    needed = _needed(trace, outputs.values())
    encoded = _one_hot_inputs(needed, outputs.values())
    nodes = [encoded.get(node, node) for node in needed if node.kind != "one_hot"]
    numbers = {node: number for number, node in enumerate(nodes)}
    numbers |= {raw: numbers[node] for raw, node in encoded.items()}
    tensors = _Tensors(trace, nodes)
    layers = {node: tensors.settings(node) for node in nodes if node.tensors}
    state = tensors.state(keeps_unused)

    lines = ["onecu-graph 1"]
    for node in nodes:
        if node.computes("erf"):
            raise Refusal(f"{node.place} is known only as a part of GELU")
        settings = layers.get(node) or (
            {"name": unique_name(node.name, tensors.taken)} if node.name else {}
        )
        node.name = settings.get("name", "")
        words = [node.kind, *(f"%{numbers[read]}" for read in node.inputs)]
        words += [f"{key}={_text(value)}" for key, value in (settings | node.settings).items()]
        if node.kind == "one_hot":
            words = ["input", f"shape={node.width}"]
        lines.append(f"%{numbers[node]} = {' '.join(words)}")
    lines += [f"output {name} %{numbers[node]}" for name, node in outputs.items()]

    def settled(argument: Argument, node: Node | None) -> Argument:
        if node in encoded:
            return replace(argument, classes=encoded[node].settings["classes"])
        return replace(argument, role="unused") if node and node not in numbers else argument

    notes = [*dict.fromkeys(trace.training_notes)]
    notes += [
        f"{name} keeps its value, since it is used in several ways" for name in tensors.shared
    ]
    signature = Signature([settled(*pair) for pair in arguments], results, state, notes)
    return Stored("\n".join([*lines, *signature.lines(), "end", ""]), tensors.stored, nodes)
