"""A recognised PointNet's tensors, in PyTorch's shapes, whatever they came from."""

import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onecu import _native
from onecu._errors import import_torch
from onecu._native import Error, Metadata

COUNTER = "num_batches_tracked"
WRAPPERS = ("model_state_dict", "state_dict", "model")


def _is_state_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and any(str(name).endswith(".weight") for name in value)


def _unwrap(saved: Any, origin: str) -> Mapping[str, Any]:
    """The model's tensors, from beside an optimizer's and an epoch number."""
    if _is_state_dict(saved):
        return saved  # type: ignore[no-any-return]
    inside = saved if isinstance(saved, Mapping) else {}
    keys = [key for key, value in inside.items() if _is_state_dict(value)]
    keys = [key for key in WRAPPERS if key in keys][:1] or keys
    if len(keys) > 1:
        raise Error(f"{origin}: holds several models ({keys}); give one to from_state_dict")
    if not keys:
        raise Error(f"{origin}: holds no state_dict; its names are {list(inside)[:6]}")
    return inside[keys[0]]  # type: ignore[no-any-return]


def _without_common_prefix(tensors: dict[str, Any]) -> dict[str, Any]:
    """DataParallel, torch.compile and Lightning each put a name in front of all the others."""
    while len({name.partition(".")[0] for name in tensors}) == 1 and all(
        name.count(".") > 1 for name in tensors
    ):
        tensors = {name.partition(".")[2]: value for name, value in tensors.items()}
    return tensors


def _to_array(name: str, value: Any, origin: str) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu().double().numpy()
    try:
        with np.errstate(over="ignore"):
            array = np.array(value, np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise Error(f"{origin}: tensor {name} is damaged, or not an array of numbers") from error
    if not np.isfinite(array).all():
        raise Error(f"{origin}: tensor {name} holds a value that is not a finite float32")
    return array


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, np.ndarray]  # float32, under the names that the user's module has.
    metadata: Metadata
    origin: str
    stored_names: dict[str, str]  # By our names; see src/models/variant.h.
    classes: int

    @staticmethod
    def of(saved: Any, origin: str, metadata: Metadata | None = None) -> "Checkpoint":
        state = _unwrap(saved, origin)
        if text := getattr(state, "_metadata", {}).get("onecu", {}).get("text"):
            metadata = Metadata.from_text(text, origin)
        named = _without_common_prefix(dict(state))
        tensors = {name: _to_array(name, value, origin) for name, value in named.items()}
        layout, unused, classes = _native.recognise(tensors, origin)
        if unused:
            warnings.warn(f"{origin}: these are not used: {', '.join(unused)}", stacklevel=3)

        for ours, (name, _) in layout.items():
            layer, _, kind = ours.rpartition(".")
            if kind == "weight" and f"{layer}.running_var" not in layout:
                kernel = (1,) if ".conv" in layer else ()
                tensors[name] = tensors[name].reshape(layout[f"{layer}.bias"][1], -1, *kernel)
            if kind == "running_var":
                counter = name.removesuffix(kind) + COUNTER
                tensors[counter] = tensors.get(counter, np.zeros(1, np.float32)).reshape(())
        stored_names = {ours: name for ours, (name, _) in layout.items() if name in tensors}
        checkpoint = Checkpoint(tensors, metadata or Metadata(), origin, stored_names, classes)
        return checkpoint.remembering()

    def remembering(
        self, normalize: bool = False, class_names: Sequence[str] | None = None
    ) -> "Checkpoint":
        names = list(self.metadata.class_names if class_names is None else class_names)
        if names and len(names) != self.classes:
            raise Error(f"{self.origin}: has {len(names)} class names for {self.classes} classes")
        return replace(self, metadata=Metadata(normalize or self.metadata.normalize, names))

    def typed_tensors(self) -> dict[str, np.ndarray]:
        return {
            name: value.astype(np.int64 if name.endswith(COUNTER) else np.float32)
            for name, value in self.tensors.items()
        }

    def state_dict(self) -> dict[str, Any]:
        torch = import_torch("a state_dict")
        state = OrderedDict((name, torch.from_numpy(a)) for name, a in self.typed_tensors().items())
        if not self.metadata.empty():
            # torch.save keeps this attribute, and load_state_dict ignores keys that it lacks.
            vars(state)["_metadata"] = {"onecu": {"text": self.metadata.to_text()}}
        return state
