"""Captures a file from torch.export, by running its graph as a module is run."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_unflatten

from onecu._capture.module import Source
from onecu._capture.search import Example
from onecu._capture.trace import FinalRefusal
from onecu._native import Error
from onecu._signature import flattened
from onecu_files.errors import as_utf8

CONTROL_FLOW = {"cond", "while_loop", "map_impl", "scan"}


def _line(node: torch.fx.Node) -> str:
    """The innermost line of the user's code that the file remembers."""
    lines = re.findall(r'File "(.+?)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [f"{file}:{number}" for file, number in lines if "/torch/" not in file]
    return own[-1] if own else f"node {node.name}"


class _Runner(torch.fx.Interpreter):
    source: Source

    def run_node(self, n: torch.fx.Node) -> Any:
        name = getattr(n.target, "__name__", "")
        if self.source.tracer:
            self.source.tracer.line = _line(n)
        if n.op == "call_function" and name in CONTROL_FLOW:
            raise FinalRefusal(f"{name} at {_line(n)} is control flow, which a graph does not have")
        if name.startswith("_assert_tensor_metadata"):
            return None
        return super().run_node(n)


def _example(name: str, placeholder: Any) -> tuple[Example, Any]:
    """A tensor of the size that was exported, or the constant that was."""
    if not isinstance(placeholder, Tensor):
        return Example(name, None, value=placeholder), placeholder
    sizes: Any = placeholder.shape
    shape = tuple(size if isinstance(size, int) else size.node.hint or 2 for size in sizes)
    fixed = frozenset(dim for dim, size in enumerate(sizes) if isinstance(size, int))
    values = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    example = Example(name, shape, fixed, is_whole=not placeholder.is_floating_point())
    return example, values.to(placeholder.device, placeholder.dtype)


def _named_inputs(program: Any, nodes: list[torch.fx.Node]) -> Iterator[tuple[str, Any]]:
    """With the names that the module's arguments have, and the members of its dicts and lists."""
    positional, named = tree_unflatten(nodes, program.call_spec.in_spec)
    own = getattr(program.module_call_graph[0].signature, "forward_arg_names", None)
    names = own or [f"argument_{i}" for i in range(len(positional))]
    return flattened([*zip(names, positional, strict=False), *named.items()])


def source_of_file(path: Path) -> Source:
    log = logging.getLogger("torch.export")
    was_disabled, log.disabled = log.disabled, True  # It would print a traceback, and then raise.
    try:
        with path.open("rb") as file:  # As a path, it takes only a name that ends in .pt2.
            program = torch.export.load(file)
    finally:
        log.disabled = was_disabled
    signature, origin = program.graph_signature, as_utf8(path)
    if changed := [
        s.target for s in signature.output_specs if s.kind is OutputKind.BUFFER_MUTATION
    ]:
        raise Error(f"{origin}: changes {changed[0]} as it runs; export the module in eval mode")
    stored = {**program.state_dict, **program.constants}
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    specs = list(zip(signature.input_specs, placeholders, strict=True))
    nodes = [node for spec, node in specs if spec.kind is InputKind.USER_INPUT]
    inputs = [_example(name, node.meta["val"]) for name, node in _named_inputs(program, nodes)]
    runner = _Runner(program.graph_module)
    runner.extra_traceback = False

    def function(*arguments: Any) -> Any:
        given = iter(arguments)
        values = [
            next(given) if spec.kind is InputKind.USER_INPUT else stored.get(spec.target or "")
            for spec, _ in specs
        ]
        pairs = zip(signature.output_specs, runner.run(*values), strict=True)
        results = [result for spec, result in pairs if spec.kind is OutputKind.USER_OUTPUT]
        return tree_unflatten(results, program.call_spec.out_spec)

    examples, values = [example for example, _ in inputs], [value for _, value in inputs]
    runner.source = Source(origin, function, program.state_dict, values, examples)
    return runner.source
