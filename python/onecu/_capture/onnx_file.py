"""Captures an ONNX file. It needs the onnx package, and not PyTorch."""

from collections import ChainMap
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from onecu._capture.onnx_operators import KEEP_TYPE, OPERATORS, TRUTHS, Operands
from onecu._capture.search import PROBE_SIZES, Attempt, Example, ModelFailure, Reading, search
from onecu._capture.storing import Stored
from onecu._capture.symbol import Symbol, Unsupported
from onecu._capture.trace import EXPORTED_FOR_INFERENCE, FinalRefusal, Refusal, StateTensor, Trace
from onecu._checkpoint import Checkpoint
from onecu._native import Error, Metadata
from onecu._signature import Sizes
from onecu_files.errors import as_utf8

OLDEST_OPSET = 13
OWN_DOMAINS = ("", "ai.onnx")
Values = MutableMapping[str, Any]


def _is_whole(element_type: int) -> bool:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).kind in "biu"


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


class _Translator:
    """Runs a graph's nodes in order. The onnx package computes those that read only constants."""

    def __init__(self, model: onnx.ModelProto, trace: Trace, whole: set[str]) -> None:
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self.trace, self.whole = trace, whole  # The latter names the values of whole numbers.

    def run(self, graph: onnx.GraphProto, values: Values) -> list[Any]:
        for node in graph.node:
            domain = "" if node.domain in OWN_DOMAINS else f"{node.domain}::"
            self.trace.place = f"{domain}{node.op_type} at node {node.name or node.output[0]}"
            try:
                results = self._results(node, domain + node.op_type, values)
            except Refusal as refusal:
                raise type(refusal)(f"{self.trace.place} {refusal}") from None
            except (ValueError, IndexError, RuntimeError, TypeError) as error:
                cause = " ".join(str(error).split())[:200]
                raise ModelFailure(
                    f"{self.trace.place} does not fit its inputs ({cause})"
                ) from None
            other = Unsupported(f"{self.trace.place} gives a result that onecu cannot compute")
            values.update(zip(node.output, [*results, *[other] * len(node.output)], strict=False))
        return [values[output.name] for output in graph.output]

    def _results(self, node: onnx.NodeProto, kind: str, values: Values) -> list[Any]:
        inputs = [values[name] if name else None for name in node.input]
        attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
        if unsupported := [value for value in inputs if isinstance(value, Unsupported)]:
            raise FinalRefusal(f"cannot run: {unsupported[0].reason}")
        if kind.startswith("Random") or kind in ("Multinomial", "Bernoulli"):
            raise FinalRefusal("draws random numbers")
        is_traced = any(isinstance(value, Symbol) for value in inputs)
        if kind in ("If", "Loop", "Scan"):
            if is_traced or kind != "If":
                raise FinalRefusal("is control flow, which a graph does not have")
            branch = attributes["then_branch" if inputs[0] else "else_branch"]
            own = {t.name: numpy_helper.to_array(t) for t in branch.initializer}
            return self.run(branch, ChainMap(own, values))
        if not is_traced and kind == "Identity":
            return inputs
        if not is_traced and "::" not in kind:
            feeds = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
            return [*map(np.asarray, ReferenceEvaluator(node, self.opsets).run(None, feeds))]
        if kind not in OPERATORS:
            raise FinalRefusal("is an operator that onecu does not have")

        whole = any(name in self.whole for name in node.input[:1])
        if kind == "Cast" and _is_whole(attributes["to"]) and not whole:
            if attributes["to"] != onnx.TensorProto.BOOL:
                raise FinalRefusal("rounds to whole numbers")
            kind = "NonZeroMask"
        if kind in TRUTHS or (kind in KEEP_TYPE and whole) or _is_whole(attributes.get("to", 1)):
            self.whole.update(node.output)
        results = OPERATORS[kind](Operands(inputs, attributes, len(node.output), whole))
        self.trace.operators += 1
        return results if isinstance(results, list) else [results]


def _state(graph: onnx.GraphProto) -> dict[str, StateTensor]:
    """An identity, or a tensor of one value, is taken for a constant of the network's formula."""
    state = {}
    for tensor in graph.initializer:
        if not _is_whole(tensor.data_type):
            values = np.array(numpy_helper.to_array(tensor), np.float32)
            trainable = len(np.unique(values)) > 2 or tensor.name.endswith((".weight", ".bias"))
            state[tensor.name] = StateTensor(values, "float32", trainable)
    return state


def _examples(graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto]) -> list[Example]:
    """An exporter may call the points' number open, and still write it into a pool's window."""
    windows = [
        max(attribute.ints)
        for node in graph.node
        for attribute in node.attribute
        if attribute.name == "kernel_shape" and node.op_type.endswith("Pool")
    ]
    points = max([size for size in windows if size > 4] or [PROBE_SIZES["n"]])
    examples = []
    for value in inputs:
        sizes = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        shape = tuple(size or (points if dim else 2) for dim, size in enumerate(sizes))
        fixed = frozenset(dim for dim, size in enumerate(sizes) if size)
        is_whole = _is_whole(value.type.tensor_type.elem_type)
        examples.append(Example(value.name, shape, fixed, is_whole=is_whole, knows_sizes=False))
    return examples


def read_onnx(path: Path) -> onnx.ModelProto:
    model = onnx.load(path, format="protobuf")
    opset = max((e.version for e in model.opset_import if e.domain in OWN_DOMAINS), default=0)
    if not model.graph.node:
        raise Error(f"{path}: holds no ONNX graph")
    if opset < OLDEST_OPSET:
        raise Error(f"{path}: has ONNX opset {opset}; export it with {OLDEST_OPSET} or later")
    if model.functions:
        from onnx.inliner import inline_local_functions

        model = inline_local_functions(model)
    return model


def graph_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in stored]


def capture_onnx(path: Path) -> tuple[Checkpoint, Sizes]:
    """The model, and the sizes that the file has built in."""
    model, origin = read_onnx(path), as_utf8(path)
    graph, inputs = model.graph, graph_inputs(model)
    state, examples = _state(graph), _examples(graph, inputs)
    constants = {
        t.name: state[t.name].values if t.name in state else numpy_helper.to_array(t)
        for t in graph.initializer
    }
    is_boolean = [o.type.tensor_type.elem_type == onnx.TensorProto.BOOL for o in graph.output]

    def translate(attempt: Attempt) -> Stored:
        whole = {example.name for example in examples if example.is_whole}
        given = {value.name: x for value, x in zip(inputs, attempt.inputs, strict=True)}
        results = _Translator(model, attempt.trace, whole).run(graph, constants | given)
        attempt.trace.training_notes.append(EXPORTED_FOR_INFERENCE)
        indices = [np.intp(index) for index in range(len(results))]
        return attempt.finish(
            tuple(indices) if len(indices) > 1 else indices[0],
            lambda index: (results[index], is_boolean[index]),
            keeps_unused=False,
        )

    def run(attempt: Attempt) -> Stored:
        stored, reading = translate(attempt), attempt.reading
        sizes = {a: size + 6 * (a not in reading.kept) for a, size in reading.sizes.items()}
        if sizes != reading.sizes:
            again = translate(Attempt(examples, Reading(reading.axes, sizes), state))
            if change := stored.first_change(again):
                raise FinalRefusal(change)
        return stored

    stored, found = search(examples, state, run, origin)
    return Checkpoint.of_arrays(
        stored.tensors, origin, Metadata(graph=stored.graph)
    ), found.built_in
