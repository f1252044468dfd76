"""Finds out what training a module involves that its trace in eval mode does not show.

A graph's backward pass is the plain derivative of its forward pass. PyTorch's may be cut by
`detach` and `no_grad`, or replaced by the module's own, and in training mode the module may run
other code. So a copy of the module is run once in training mode, with autograd.
"""

import copy
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from onecu._capture.self_check import relative_error
from onecu._capture.tracer import users_line
from onecu._signature import flattened, nested

TOLERANCE = 1e-3
DATA: Any = Tensor.data
# These define a backward pass that is the plain derivative.
PLAIN_BACKWARDS = ("CheckpointFunction", "GeneratedBackwardFor_onecu")


class Findings(NamedTuple):
    frozen: set[str]  # The state's entries to which PyTorch gives no gradient.
    notes: list[str]


def _first_tensor(results: Any) -> Tensor:
    return next(x for _, x in flattened([("", results)]) if isinstance(x, Tensor))


class _Watch(TorchFunctionMode):
    """Keeps BatchNorm and dropout in eval mode, and lists the user's lines that call PyTorch.

    In training, it also lets autograd record what it would skip, and remembers those places.
    """

    def __init__(self, is_training: bool) -> None:
        super().__init__()
        self.is_training = is_training
        self.lines: dict[str, None] = {}
        self.cuts: dict[Any, str] = {}  # The line that made each such node of autograd's.
        self.notes: list[str] = []

    def run(self, module: nn.Module, arguments: Sequence[Any], inputs: Sequence[Any]) -> Tensor:
        copies = (x.clone() if isinstance(x, Tensor) else x for x in inputs)
        given = nested(arguments, copies)
        with torch.set_grad_enabled(self.is_training), self:
            return _first_tensor(module(*given))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, line = kwargs or {}, Path(users_line(_Watch.run)).name
        name = getattr(func, "__name__", "")
        self.lines[line] = None
        if not self.is_training:
            return func(*args, **kwargs)
        if "training" in kwargs and (name == "batch_norm" or "dropout" in name):
            if not kwargs["training"] and kwargs.get("p") != 0:
                self.notes.append(f"{name} at {line} stays in eval mode in PyTorch, and not here")
            kwargs = kwargs | {"training": False}
        if func == DATA.__set__ and args[0].grad_fn:
            self.notes.append(
                f"the assignment to .data at {line} is hidden from PyTorch's gradient"
            )
        if name == "detach_":
            return self._cut(lambda: args[0], line)
        if (name == "detach" or func == DATA.__get__) and args[0].requires_grad:
            return self._cut(args[0].clone, line)
        reads = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        try:
            if torch.is_grad_enabled() or not reads:
                return func(*args, **kwargs)
            return self._cut(lambda: func(*args, **kwargs), line, [x.grad_fn for x in reads])
        except RuntimeError:  # Such as numpy(), which takes only what has been detached.
            args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
            return func(*args, **kwargs)

    def _cut(self, compute: Callable[[], Any], line: str, older: Container[Any] = ()) -> Any:
        with torch.inference_mode(False), torch.enable_grad():
            results = compute()
        for x in tree_leaves(results):
            if isinstance(x, Tensor) and x.grad_fn and x.grad_fn not in older:
                self.cuts.setdefault(x.grad_fn, line)
        return results


def _upstream(starts: Iterable[Any], ends: Container[Any] = ()) -> dict[Any, None]:
    """The nodes of autograd's that a gradient reaches from `starts`. It does not pass `ends`."""
    found, waiting = dict[Any, None](), [*starts]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found[node] = None
            waiting += [] if node in ends else [earlier for earlier, _ in node.next_functions]
    return found


def _of_gradients(output: Tensor, state: Mapping[str, Tensor], cuts: Mapping[Any, str]) -> Findings:
    def parameters(nodes: Iterable[Any]) -> set[str]:
        reached = {id(node.variable) for node in nodes if hasattr(node, "variable")}
        return {name for name, tensor in state.items() if id(tensor) in reached}

    reached = _upstream([output.grad_fn], cuts)
    trained = parameters(reached)
    behind = {cuts[node]: set[str]() for node in reached if node in cuts}
    for node in reached.keys() & cuts.keys():
        behind[cuts[node]] |= parameters(_upstream([node]))
    # A cut is followed exactly by freezing what lies behind it, unless other paths lead there.
    notes = [
        f"gradients pass through the detach or no_grad at {line}, and reach {min(passed)}"
        for line, names in behind.items()
        if (passed := names & trained if trained else names)
    ]
    notes += [
        f"{type(node).__name__} is not used; the gradient is that of the function's forward"
        for node in reached
        if isinstance(node, BackwardCFunction)
        and not type(node).__name__.startswith(PLAIN_BACKWARDS)
    ]
    return Findings(set[str]().union(*behind.values()) - trained if trained else set(), notes)


def _examine(
    module: nn.Module, state: Mapping[str, Tensor], arguments: Sequence[Any], inputs: Sequence[Any]
) -> Findings:
    in_eval, in_training = _Watch(is_training=False), _Watch(is_training=True)
    usual = in_eval.run(module, arguments, inputs)
    module.train()
    output = in_training.run(module, arguments, inputs)
    frozen, notes = _of_gradients(output, state, in_training.cuts)
    if relative_error(output, usual) > TOLERANCE:
        where = next((f" at {line}" for line in in_training.lines if line not in in_eval.lines), "")
        notes.append(f"what the module does only in training mode{where} is left out")
    return Findings(frozen, in_training.notes + notes)


def examine(
    module: nn.Module,
    state: Mapping[str, Tensor],
    trainable: Container[str],
    arguments: Sequence[Any],
    inputs: Sequence[Any],
) -> Findings:
    """`inputs` are flattened, and `arguments` shows how the module takes them."""
    gpus = {x.device for x in inputs if isinstance(x, Tensor) and x.is_cuda}
    try:
        with torch.inference_mode(False), torch.random.fork_rng(gpus):
            module, state = copy.deepcopy((module, state))
            for name, tensor in state.items():
                tensor.requires_grad_(name in trainable)
            return _examine(module, state, arguments, inputs)
    except (
        Exception
    ) as error:  # The user's code may raise anything, and inference needs none of it.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:120]
        return Findings(set(), [f"it may differ in any way, since a trial in PyTorch gave {cause}"])
