"""What `onecu check` compares a model with: the code or the file that it came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onecu._model import Model
from onecu._native import Error
from onecu._signature import POINTS_AXIS, Signature, from_rows


@dataclass(frozen=True)
class Reference:
    title: str
    run: Callable[[list[Any]], Any]  # On NumPy arrays in the layout of the model's arguments.
    sizes: Mapping[str, int] = field(default_factory=dict)  # Those that it has built in.


def pytorch_reference(source: Any, sizes: Mapping[str, int]) -> Reference:
    """`source` is that of the capture. A module runs in float64, unless it names float32 itself."""
    import torch

    from onecu._capture.module import plain_pytorch

    def run(arguments: Sequence[Any], dtype: Any = None) -> Any:
        tensors = [
            torch.tensor(value).to(
                like.device, dtype if dtype and like.is_floating_point() else like.dtype
            )
            if isinstance(like, torch.Tensor)
            else like
            for value, like in zip(arguments, source.values, strict=True)
        ]
        with plain_pytorch():
            return source.call(*tensors)

    if isinstance(module := source.function, torch.nn.Module):
        examples = [x.cpu().numpy() if isinstance(x, torch.Tensor) else x for x in source.values]
        try:
            module.double()
            run(examples, torch.float64)
            return Reference(f"{source.origin} in float64", lambda x: run(x, torch.float64), sizes)
        except RuntimeError:
            module.float()
    return Reference(f"{source.origin} in PyTorch", run, sizes)


def _unit_sphere(cloud: np.ndarray) -> np.ndarray:
    xyz = cloud[:, :3] - cloud[:, :3].mean(0)
    return np.hstack([xyz / (np.linalg.norm(xyz, axis=1).max() or 1), cloud[:, 3:]])


def _arguments(signature: Signature, cloud: np.ndarray, category: int, sizes: Any) -> list[Any]:
    """One cloud, in each place of the batch."""
    arguments, column = [], 0
    for argument in signature.arguments:
        row: Any = np.zeros(argument.width)
        if argument.role == "points":
            row, column = cloud[:, column : column + argument.width], column + argument.width
        elif argument.role == "input":
            row = (
                row + category if argument.classes or row.size == 1 else np.eye(row.size)[category]
            )
        rows = np.repeat(row[None], sizes["b"] * sizes["g"], 0)
        is_fixed = argument.role == "fixed"
        arguments.append(argument.value if is_fixed else from_rows(rows, argument.layout, sizes))
    return arguments


def both_answers(
    model: Model, reference: Reference, cloud: np.ndarray, category: int | None
) -> tuple[Any, Any]:
    """The model's results and the reference's. A cloud is cut or repeated to a built-in size."""
    signature = model._checkpoint.signature
    if signature is None:
        raise Error(f"{model._checkpoint.origin}: its graph does not say how a module is called")
    sizes = {"b": 1, "g": 1, POINTS_AXIS: len(cloud), **reference.sizes}
    cloud = cloud[np.arange(sizes[POINTS_AXIS]) * len(cloud) // sizes[POINTS_AXIS]].astype(float)
    prepared = _unit_sphere(cloud) if model.normalize else cloud
    for samples in (sizes["b"], reference.sizes.get("b", 2)):  # squeeze() breaks a batch of one.
        sizes["b"] = samples
        given = _arguments(signature, cloud, category or 0, sizes)
        ours = model(**{a.name: x for a, x in zip(signature.arguments, given, strict=True)})
        try:
            return ours, reference.run(_arguments(signature, prepared, category or 0, sizes))
        except Exception as error:  # The user's code may raise anything.
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    raise Error(f"{reference.title}: on a cloud of {len(cloud)} points, it raises {cause}")
