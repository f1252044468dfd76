"""Run a PyTorch model on ragged clouds, and record its layers as `onecu dump` lays them out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from reference.pointnet import AddIdentity, PointNet


def as_batch(cloud: np.ndarray, model: nn.Module) -> Tensor:
    """[points, channels] -> [1, channels, points], of the model's type and on its device."""
    return torch.tensor(np.ascontiguousarray(cloud.T))[None].to(next(model.parameters()))


@torch.no_grad()
def log_probabilities(model: PointNet, clouds: Iterable[np.ndarray]) -> np.ndarray:
    """[clouds, classes]. Each cloud runs alone, so nothing is cropped or padded."""
    return torch.cat([model(as_batch(cloud, model))[0] for cloud in clouds]).cpu().numpy()


def as_rows(x: Tensor) -> Tensor:
    """[batch, channels, ...] -> [rows, channels]."""
    return x.movedim(1, -1).flatten(0, -2)


def as_dumped(layer: nn.Module, output: Tensor) -> Tensor:
    return output if isinstance(layer, AddIdentity) else as_rows(output)


def trace(
    model: nn.Module,
    clouds: Iterable[np.ndarray],
    prefix: str = "",
    keep: Callable[[str], bool] = bool,
) -> dict[str, np.ndarray]:
    """Every layer's output, in the order of execution, under `prefix` and its module's name.

    Per-point tensors are [points of all clouds, channels]; the others have a row per cloud.
    `keep` chooses among the layers by their names.
    """
    return trace_calls(model, ([as_batch(cloud, model)] for cloud in clouds), prefix, keep)


@torch.no_grad()
def trace_calls(
    model: nn.Module,
    calls: Iterable[Sequence[Tensor]],
    prefix: str = "",
    keep: Callable[[str], bool] = bool,
) -> dict[str, np.ndarray]:
    """The same for a model of any arguments. The calls' rows are laid end to end."""
    parts: dict[str, list[Tensor]] = defaultdict(list)

    def record(name: str, module: nn.Module, _inputs: object, output: Tensor) -> None:
        parts[name].append(as_dumped(module, output))

    hooks = [
        module.register_forward_hook(partial(record, name))
        for name, module in model.named_modules(prefix=prefix)
        if keep(name) and not list(module.children()) and not isinstance(module, nn.Dropout)
    ]
    try:
        for arguments in calls:
            model(*arguments)
    finally:
        for hook in hooks:
            hook.remove()
    return {name: torch.cat(rows).contiguous().cpu().numpy() for name, rows in parts.items()}
