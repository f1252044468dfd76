"""Runs PyTorch code, and translates each operator that its dispatcher is given.

The code really runs, so whatever does not depend on the inputs is simply a constant, however it was
made. Sizes are plain numbers, so a layer may be made from them inside `forward`.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from onecu._capture import aten
from onecu._capture.elementwise import compare
from onecu._capture.memory import Memory
from onecu._capture.symbol import Symbol, Unsupported, describe
from onecu._capture.trace import FinalRefusal, Refusal, Trace

LIBRARIES = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parents[1]}/",
    contextlib.__file__,
    "<eval_with_key",
)
LEAVE_PYTORCH = {"numpy", "tolist", "__array__", "data_ptr", "__dlpack__", "item"}
DECIDES = "reads a value that depends on the data, and a graph has no control flow"


class Located(Exception):
    """Carries a finished refusal out through the model's code and the operators around it."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def users_line(caller: Callable[..., Any]) -> str:
    """The innermost one that has been reached from `caller`."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not caller.__code__:
        if not (file := frame.f_code.co_filename).startswith(LIBRARIES):
            return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def _bound(operator: Any, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    """Every positional argument, defaults included, and the keywords that change values."""
    positional = [a for a in operator._schema.arguments if not a.kwarg_only][len(args) :]
    rest = [kwargs.get(argument.name, argument.default_value) for argument in positional]
    names = {argument.name for argument in positional} | aten.IGNORED_KEYWORDS
    return [*args, *rest], {name: value for name, value in kwargs.items() if name not in names}


class _Escapes(TorchFunctionMode):
    """Sees what never reaches the dispatcher: values that leave PyTorch, and idle slices."""

    def __init__(self, tracer: "Tracer") -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in {*LEAVE_PYTORCH, "__getitem__"} and self.tracer.memory.is_traced(args[0]):
            with self.tracer.translating(f"Tensor.{name}"):
                if name != "__getitem__":
                    raise FinalRefusal(DECIDES)
                self._require_open_slices(self.tracer.memory.read(args[0]), args[1])
        return func(*args, **(kwargs or {}))

    @staticmethod
    def _require_open_slices(x: Any, index: Any) -> None:
        """x[:, :512] changes nothing in a smaller trace, and would in a larger cloud."""
        parts = [p for p in (index if isinstance(index, tuple) else (index,)) if p is not None]
        if not isinstance(x, Symbol):
            return
        dots = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
        for place, part in enumerate(parts):
            dim = place if place < dots else place - len(parts)
            if isinstance(part, slice) and isinstance(part.stop, int) and part.stop > x.shape[dim]:
                for axis in set(x.dims[dim]) & set(x.axes):
                    raise Refusal(f"takes only the first {part.stop} {describe(axis)}")  # type: ignore[arg-type]


class Tracer(TorchDispatchMode):
    def __init__(self, trace: Trace, state: Mapping[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace, self.memory = trace, Memory(trace, state)
        self.line = ""  # Stands in for the user's line, where that is not on the stack.
        self.submodules: list[str] = []
        self._depth = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import the compiler, which takes seconds.

    def run(self, function: Callable[..., Any], *inputs: Any) -> Any:
        # Below autograd, operators such as `linear` and `dropout` arrive whole.
        try:
            with torch.no_grad(), torch._C._AutoDispatchBelowAutograd(), self, _Escapes(self):
                return function(*inputs)
        except Located as located:
            raise located.refusal from None

    @contextlib.contextmanager
    def translating(self, operator: str) -> Iterator[None]:
        """Puts the outermost operator and the user's line before the text of a refusal."""
        if not self._depth:
            line = self.line or users_line(Tracer.run)
            inside = f" in {self.submodules[-1]}" if self.submodules else ""
            self.trace.place = operator + inside + f" at {line}" * bool(line)
        self._depth += 1
        try:
            yield
        except Refusal as refusal:
            raise Located(type(refusal)(f"{self.trace.place} {refusal}")) from None
        finally:
            self._depth -= 1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func._schema.name.removeprefix("aten::")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        traced = [self.memory.is_traced(tensor) for tensor in tensors]
        if name in aten.READS_FIRST_ONLY:
            traced = traced[:1]
        if torch.Tag.nondeterministic_seeded in func.tags and not aten.may_be_certain(name):
            with self.translating(name):
                raise FinalRefusal("draws random numbers")
        if not any(traced) or name in aten.READS_NO_VALUES:
            results = func(*args, **kwargs)
            if "empty" in name:
                results.zero_()
            self.memory.note_views(tensors, tree_leaves(results))
            if name not in aten.READS_NO_VALUES:
                self.memory.note_origins(tensors[: len(traced)], tree_leaves(results))
            return results
        if not all(map(Tensor.numel, tensors)) and not func._schema.is_mutable:
            results = func(*args, **kwargs)
            if isinstance(results, Tensor) and not results.numel():
                return results
        with self.translating(name):
            return self._translate(func, name, args, kwargs)

    def _translate(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in aten.DECISIONS:
            raise FinalRefusal(DECIDES)
        read = [self.memory.read(t) for t in tree_leaves((args, kwargs)) if self._is_traced(t)]
        if unsupported := next((x for x in read if isinstance(x, Unsupported)), None):
            if func._schema.is_mutable:
                raise Located(FinalRefusal(unsupported.reason))
            results = func(*args, **kwargs)
            self._bind(tree_leaves(results), [unsupported] * len(tree_leaves(results)))
            return results
        plain = name.removesuffix("_") if not name.endswith("__") else name
        rule = aten.OPERATORS.get(f"{plain}.{func._overloadname}") or aten.OPERATORS.get(plain)
        if rule is None:
            with self:
                results = func.decompose(*args, **kwargs)
            if results is NotImplemented:
                hint = aten.HINTS.get(plain, "")
                raise FinalRefusal(f"is an operator that onecu does not have{hint}")
            return results

        target = kwargs.get("out", args[0] if plain != name else None)
        given, options = tree_map_only(Tensor, self.memory.read, _bound(func, args, kwargs))
        known = len(self.trace.nodes)
        try:
            values = rule(*given, **options)
            if target is not None and torch.Tag.inplace_view not in func.tags:
                self.memory.write(target, values)
                values = None
        except Exception:
            if plain not in aten.INDEXING:  # On a GPU, a bad index is fatal.
                func(*args, **kwargs)  # If the sizes are at fault, PyTorch says so.
            raise
        read_tensors = tree_leaves(args[:1] if name in aten.READS_FIRST_ONLY else (args, kwargs))
        self.memory.note_reads(read_tensors, self.trace.nodes[known:])
        results = func(*args, **kwargs)
        if plain in aten.CASTS:
            values = self._cast(values, args[plain == "copy"], results)
        if values is not None:
            self._bind(tree_leaves(results), tree_leaves(values))
        self.trace.operators += 1
        return results

    def _is_traced(self, value: Any) -> bool:
        return isinstance(value, Tensor) and self.memory.is_traced(value)

    def _cast(self, x: Symbol | None, source: Tensor, result: Tensor) -> Symbol | None:
        """Whole numbers and truth values are held as floats, so most casts change nothing."""
        if result.is_floating_point() or source.dtype in (torch.bool, result.dtype):
            return x
        if x is not None and result.dtype == torch.bool:
            return compare("ne", x, 0)
        if source.is_floating_point():
            raise FinalRefusal("rounds to whole numbers")
        return x

    def _bind(self, results: list[Tensor], values: list[Any]) -> None:
        other = Unsupported(f"{self.trace.place} gives a second result, which onecu cannot compute")
        for index, result in enumerate(results):
            value = values[index] if index < len(values) else other
            if isinstance(value, Symbol):
                assert value.shape == result.shape, f"{self.trace.place}: {value.shape}"
            self.memory.bind(result, value)
