"""Captures a live torch.nn.Module, and checks the result against it."""

import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onecu._capture.gather import whole_node
from onecu._capture.memory import state_tensors
from onecu._capture.search import Attempt, Example, ModelFailure, Reading, search
from onecu._capture.self_check import leaves, relative_error
from onecu._capture.storing import Stored, layout_of
from onecu._capture.symbol import Symbol
from onecu._capture.trace import EXPORTED_FOR_INFERENCE, FinalRefusal, Node, Refusal, Trace
from onecu._capture.tracer import Tracer
from onecu._capture.training_mode import examine
from onecu._checkpoint import Checkpoint
from onecu._devices import DeviceName
from onecu._errors import note
from onecu._model import Model
from onecu._native import Error, Metadata
from onecu._signature import Layout, flattened, from_rows, nested

CHECKED_SAMPLES = 8  # Of the example.
CHECKED_POINTS = 1 << 16  # In those samples together, unless one has more.
TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}  # By the module's own precision.
TOLERANCE = 1e-3
LARGE_CLOUD = 4099  # Just past the usual sizes at which a module starts to sample or to split.


@dataclass(frozen=True)
class SubmoduleCall:
    """Which node of the graph is the result of one call of a submodule."""

    submodule: str  # As in named_modules().
    number: int  # Of the call, from 0.
    node: int  # Its number in the graph's text.
    name: str  # The node's name in plans and dumps.
    columns: np.ndarray  # Of the node, for each of the result's channels in order.
    layout: Layout

    def arrange(self, rows: np.ndarray, sizes: Mapping[str, int]) -> Any:
        """The node's value as the submodule returns it. `sizes` is such as {"b": 4, "n": 100}."""
        return from_rows(
            rows.reshape(-1, self.columns.size)[:, self.columns], self.layout, {**sizes}
        )


@dataclass(frozen=True)
class Captured:
    checkpoint: Checkpoint
    calls: list[SubmoduleCall]  # In the order in which they returned.


@dataclass
class Source:
    """What is captured: a function of tensors, with its state and its examples."""

    origin: str
    function: Callable[..., Any]
    state: Mapping[str, Tensor]
    values: Sequence[Any]  # Flattened.
    examples: Sequence[Example]
    submodules: Mapping[str, nn.Module] = field(default_factory=dict)
    arguments: Sequence[Any] = ()  # As the function takes them, unless that is as `values`.
    tracer: Tracer | None = None  # While one is running.

    def call(self, *values: Any) -> Any:
        return self.function(*nested(self.arguments or self.values, iter(values)))


def _forbid_tf32(stack: ExitStack) -> None:
    """Until `stack` closes. Without cuDNN, a convolution is a matrix product."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    stack.callback(setattr, cudnn, "enabled", cudnn.enabled)
    cudnn.enabled = False
    try:
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    except RuntimeError:  # The program uses the newer settings, and the two may not be mixed.
        stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
        matmul.fp32_precision = "ieee"


@contextmanager
def plain_pytorch() -> Iterator[None]:
    """Without gradients, compilation, autocast, or TF32."""
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        _forbid_tf32(stack)
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


def _drawn(example: Tensor, shape: Sequence[int], generator: np.random.Generator) -> Tensor:
    """The example's own values, drawn at random. Those that are no indices are also moved."""
    values = example.detach().reshape(-1)[: 1 << 16].cpu()
    drawn = values[torch.from_numpy(generator.integers(len(values), size=shape))]
    if example.is_floating_point():
        spread = float(values.double().std(correction=0).nan_to_num(1, 1)) or 1
        drawn = drawn.nan_to_num(0, 0, 0) + torch.from_numpy(generator.random(shape) * spread / 4)
    return drawn.to(example.device, example.dtype)


def _inputs(source: Source, reading: Reading, sizes: Mapping[str, int], seed: int) -> list[Any]:
    generator = np.random.default_rng(seed)
    return [
        value
        if example.shape is None
        else _drawn(value, reading.shape(i, example, sizes), generator)
        for i, (example, value) in enumerate(zip(source.examples, source.values, strict=True))
    ]


@contextmanager
def _failures_of_the_model() -> Iterator[None]:
    try:
        yield
    except (Refusal, Error, MemoryError):
        raise
    except Exception as error:  # The user's code may raise anything.
        cause = " ".join(str(error).split())[:300]
        raise ModelFailure(f"it raises {type(error).__name__}: {cause}") from error


@contextmanager
def _watching(source: Source, tracer: Tracer, calls: list[tuple[str, Any]]) -> Iterator[None]:
    def enter(name: str, module: nn.Module, _: Any) -> None:
        tracer.submodules.append(f"{name} ({type(module).__name__})")

    def leave(name: str, module: nn.Module, _: Any, result: Any) -> None:
        tracer.submodules.pop()
        first = result[0] if isinstance(result, tuple | list) and result else result
        is_traced = isinstance(first, Tensor) and tracer.memory.is_traced(first)
        calls.append((name, tracer.memory.read(first) if is_traced else None))

    with ExitStack() as stack:
        for name, module in source.submodules.items():
            if name and not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(
                    module.register_forward_pre_hook(functools.partial(enter, name))
                )
                stack.enter_context(module.register_forward_hook(functools.partial(leave, name)))
        source.tracer = tracer
        stack.callback(setattr, source, "tracer", None)
        yield


def _add_training_differences(source: Source, trace: Trace, inputs: Sequence[Any]) -> None:
    if not isinstance(source.function, nn.Module):
        trace.training_notes.append(EXPORTED_FOR_INFERENCE)
        return
    trainable = {name for name, entry in trace.state.items() if entry.trainable}
    found = examine(source.function, source.state, trainable, source.arguments, inputs)
    trace.frozen |= found.frozen
    trace.training_notes += found.notes


def _traced(source: Source, attempt: Attempt) -> tuple[Stored, list[SubmoduleCall]]:
    tracer, reading = Tracer(attempt.trace, source.state), attempt.reading
    inputs = _inputs(source, reading, reading.sizes, 0)
    for tensor, symbol in zip(inputs, attempt.inputs, strict=True):
        if symbol:
            tracer.memory.bind(tensor, symbol)
    returned: list[tuple[str, Any]] = []
    with _watching(source, tracer, returned), _failures_of_the_model():
        results = tracer.run(source.call, *inputs)
    _add_training_differences(source, attempt.trace, _inputs(source, reading, reading.sizes, 0))

    counts: Counter[str] = Counter()
    found: list[tuple[str, int, Node, Symbol]] = []
    for name, x in returned:
        if isinstance(x, Symbol) and (node := whole_node(x)):
            node.name = node.name or name
            found.append((name, counts[name], node, x))
        counts[name] += 1

    def read(result: Any) -> tuple[Any, bool]:
        if not isinstance(result, Tensor):
            return result, False
        return tracer.memory.read(result), result.dtype == torch.bool

    stored = attempt.finish(results, read, keeps_unused=True)
    numbers = {node: number for number, node in enumerate(stored.nodes)}
    return stored, [
        SubmoduleCall(
            name,
            count,
            numbers[node],
            node.name,
            x.cells.ravel() - node.cells[0],
            layout_of(x, attempt.batched),
        )
        for name, count, node, x in found
        if node in numbers
    ]


def first_samples(source: Source, reading: Reading) -> list[Any]:
    """As much of the example as a check needs."""
    if "b" not in reading.sizes or "b" in reading.kept:
        return [*source.values]
    most = max(value[0].numel() for value in source.values if isinstance(value, Tensor))
    count = max(1, min(CHECKED_SAMPLES, 3 * CHECKED_POINTS // most))
    return [value[:count] if isinstance(value, Tensor) else value for value in source.values]


def _difference(source: Source, model: Model, inputs: Sequence[Any]) -> float:
    """It is 0 where the module itself has no answer."""
    with _failures_of_the_model():
        theirs = source.call(*(x.clone() if isinstance(x, Tensor) else x for x in inputs))
    if any(np.isnan(leaf).any() for leaf in leaves(theirs)):
        return 0
    named = {example.name: x for example, x in zip(source.examples, inputs, strict=True)}
    return relative_error(model(**named), theirs)


def _first_change(
    source: Source, stored: Stored, reading: Reading, sizes: Mapping[str, int]
) -> str:
    """What the module does otherwise at `sizes`."""
    other = Reading(reading.axes, sizes)
    if min(sizes.values()) > 1 and min(reading.sizes.values()) > 1:
        try:
            again, _ = _traced(source, Attempt(source.examples, other, state_tensors(source.state)))
        except (Refusal, ModelFailure) as refusal:
            return f"; there, {refusal}"
        if change := stored.first_change(again):
            return f"; {change}"
    elif sizes.get("b") == 1 and reading.sizes["b"] > 1:
        return "; look for a branch on a batch of one, or on the number of points"
    return ""


def _tolerance(source: Source) -> float:
    dtypes = {x.dtype for x in (*source.values, *source.state.values()) if isinstance(x, Tensor)}
    return max(TOLERANCES.get(dtype, TOLERANCE) for dtype in dtypes)


def _shapes_text(inputs: Sequence[Any]) -> str:
    return ", ".join(str([*x.shape]) for x in inputs if isinstance(x, Tensor))


def _check(source: Source, stored: Stored, reading: Reading, model: Model) -> None:
    """Raises if the two differ on the example, or on fresh inputs of another size."""
    tolerance = _tolerance(source)
    other = {"b": 2, "g": 3, "n": 2 * reading.sizes.get("n", 0) + 1}
    sizes = {a: size if a in reading.kept else other[a] for a, size in reading.sizes.items()}
    # Rounding can put a value on the other side of a threshold, but seldom twice.
    seeds = (1, 2, 3) if "function=greater" in stored.graph else (1,)
    example = first_samples(source, reading)
    trials = [(example, None), *((_inputs(source, reading, sizes, seed), sizes) for seed in seeds)]
    try:
        errors = [(_difference(source, model, inputs), inputs, own) for inputs, own in trials]
    except Error as failure:
        if "overflows" not in str(failure) and "gives NaN" not in str(failure):
            raise
        raise FinalRefusal("the captured graph gives NaN or infinity") from None
    failed = [trial for trial in errors if trial[0] > tolerance]
    if len(failed) > (len(seeds) > 1) or any(error > 0.2 for error, _, _ in failed):
        error, inputs, own = failed[0]
        own = own or reading.sizes_in([getattr(x, "shape", ()) for x in inputs])
        raise FinalRefusal(
            f"the captured graph and the module disagree on {_shapes_text(inputs)}, with a "
            f"relative error of {error:.1e}{_first_change(source, stored, reading, own)}"
        )


def _note_other_sizes(source: Source, stored: Stored, reading: Reading, model: Model) -> None:
    """Modules often branch on a single sample or a large cloud, and a graph cannot.

    One that was traced with a single sample may also work across its batch.
    """
    if "b" in reading.kept:
        trials = [{**reading.sizes, "b": reading.sizes["b"] + 1}]
    else:  # After squeeze(), the module may fail on a single sample.
        far = [{"b": samples, "g": 2, "n": LARGE_CLOUD} | reading.built_in for samples in (1, 2)]
        trials = [{axis: sizes[axis] for axis in reading.sizes} for sizes in far]
    for sizes in trials:
        inputs = _inputs(source, reading, sizes, 4)
        try:
            error = _difference(source, model, inputs)
        except (ModelFailure, Error):
            continue
        if error > _tolerance(source) * (10 if "function=greater" in stored.graph else 1):
            note(
                f"{source.origin}: does something else on {_shapes_text(inputs)} than on the "
                f"example, and onecu does not follow it there (a relative error of {error:.1e})"
                f"{_first_change(source, stored, reading, sizes)}"
            )
        return


def _require_callable(source: Source) -> None:
    """A module that fails by itself would else be blamed for what a wrong reading meets first."""
    if source.submodules:
        inputs = [x.clone() if isinstance(x, Tensor) else x for x in source.values]
        try:
            with _failures_of_the_model():
                source.call(*inputs)
        except ModelFailure as failure:
            raise Error(f"{source.origin}: on the example, {failure}") from failure.__cause__


def capture_source(source: Source, device: DeviceName = "cpu") -> tuple[Captured, Reading]:
    """`device` is where the check runs."""
    found: list[Captured] = []

    def run(attempt: Attempt) -> Stored:
        stored, calls = _traced(source, attempt)
        metadata = Metadata(graph=stored.graph)
        checkpoint = Checkpoint.of_arrays(stored.tensors, source.origin, metadata)
        model = Model(checkpoint, device, "fp32")
        _check(source, stored, attempt.reading, model)
        if source.submodules:  # An exported file has no branches left.
            _note_other_sizes(source, stored, attempt.reading, model)
        found.append(Captured(checkpoint, calls))
        return stored

    with plain_pytorch():
        try:
            reading = search(source.examples, state_tensors(source.state), run, source.origin)[1]
        except Error:
            _require_callable(source)
            raise
    return found[-1], reading


def _argument_names(module: nn.Module, count: int) -> list[str]:
    try:
        parameters = inspect.signature(module.forward).parameters.values()
    except ValueError:  # A TorchScript method has no signature.
        parameters = {}.values()
    names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    return [*names, *(f"argument_{i}" for i in range(len(names), count))][:count]


def _require_eval(module: nn.Module, origin: str) -> None:
    training = [(name, inner) for name, inner in module.named_modules() if inner.training]
    if (
        affected := [
            (name, inner)
            for name, inner in training
            if any(word in type(inner).__name__ for word in ("Dropout", "BatchNorm"))
        ]
        or training * module.training
    ):
        name, inner = affected[0]
        which = f"{name} ({type(inner).__name__}) is" if name else "it is"
        raise Error(f"{origin}: {which} in training mode; call eval() on the module first")


def source_of(module: Any, examples: Sequence[Any]) -> Source:
    if not isinstance(module, nn.Module):
        raise Error(f"expected a torch.nn.Module, not a {type(module).__name__}")
    state = {n: t for n, t in module.state_dict(keep_vars=True).items() if isinstance(t, Tensor)}
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(
        module, "_orig_mod"
    ):
        module = getattr(module, "_orig_mod", None) or module.module
    origin = type(module).__name__
    _require_eval(module, origin)
    if empty := [name for name, t in state.items() if nn.parameter.is_lazy(t) or t.is_meta]:
        raise Error(f"{origin}: {empty[0]} has no values yet; load the module's weights first")
    if not examples:
        raise Error(f"{origin}: give an example of each argument, as in from_module(module, x)")
    weight = next((t for t in state.values() if t.is_floating_point()), torch.zeros(()))
    values, described = [], []
    for name, value in flattened(
        zip(_argument_names(module, len(examples)), examples, strict=True)
    ):
        if isinstance(value, np.ndarray):
            dtype = weight.dtype if value.dtype.kind == "f" else None
            value = torch.tensor(value, dtype=dtype, device=weight.device)
        if isinstance(value, Tensor) and value.numel():
            described.append(Example(name, (*value.shape,), is_whole=not value.is_floating_point()))
        elif value is None or isinstance(value, bool | int | float | str):
            described.append(Example(name, None, value=value))
        else:
            raise Error(
                f"{origin}: the example of {name} must be a tensor with values, or a number"
            )
        values.append(value)
    return Source(origin, module, state, values, described, dict(module.named_modules()), examples)


def capture(module: Any, *examples: Any) -> Captured:
    return capture_source(source_of(module, examples))[0]


def note_fp16_error(source: Source, reading: Reading, model: Model) -> None:
    with plain_pytorch():
        error = _difference(source, model, first_samples(source, reading))
    if error > 1e-2 and not any(getattr(x, "dtype", None) in TOLERANCES for x in source.values):
        note(
            f"{source.origin}: in fp16 the example has a relative error of {error:.1e}; "
            'precision="fp32" avoids it'
        )
