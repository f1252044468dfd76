"""A model's tensors and metadata, whatever they came from. Making one checks that they load."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from onecu import _native
from onecu._errors import import_optional, note, own_errors
from onecu._formats.scan import split_names
from onecu._native import Device, Error, Metadata
from onecu._signature import Signature
from onecu_files.errors import as_utf8
from onecu_files.weights import COUNTER, StoredWeights, find_state_dict, to_state_dict

TRAINING_MODULES = re.compile(r"criteri|loss|metric|(^|_)acc(uracy)?$|class_weight", re.IGNORECASE)


def training_aids(tensors: Mapping[str, Any]) -> list[str]:
    """What a Lightning module keeps beside its network, such as its loss's class weights.

    A module that holds a matrix may be a layer, whatever it is called.
    """
    owners = {name: name.partition(".")[0] for name in tensors}
    layers = {owners[n] for n, value in tensors.items() if len(getattr(value, "shape", ())) > 1}
    return [
        n for n, owner in owners.items() if TRAINING_MODULES.search(owner) and owner not in layers
    ]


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


def _note_unused(origin: str, names: list[str]) -> None:
    if names:
        note(f"{origin}: these are not used: {', '.join(names)}")


@contextmanager
def _damaged_call(origin: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise Error(f'{origin}: the "call" lines of its graph are damaged ({error})') from error


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, np.ndarray]  # float32, under the names that the user's module has.
    metadata: Metadata
    origin: str
    stored_names: dict[str, str]  # Of a PointNet classifier, by ours; see src/models/variant.h.
    classes: int  # The width of the prediction.
    channels: int  # Of a point, or 0.

    @staticmethod
    def of(
        saved: Any,
        origin: str,
        metadata: Metadata | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> "Checkpoint":
        with own_errors():
            return Checkpoint.of_stored(find_state_dict(saved, origin), origin, metadata, settings)

    @staticmethod
    def of_arrays(tensors: Mapping[str, Any], origin: str, metadata: Metadata) -> "Checkpoint":
        return Checkpoint.of_stored(StoredWeights(tensors, None), origin, metadata)

    @staticmethod
    def of_stored(
        stored: StoredWeights,
        origin: str,
        metadata: Metadata | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> "Checkpoint":
        """`settings` override a preset's own."""
        if stored.metadata is not None:
            metadata = Metadata.from_text(stored.metadata, origin)
        metadata = metadata or Metadata()
        if settings:
            return Checkpoint._with_settings(stored.tensors, origin, metadata, settings)
        if metadata.graph:
            tensors = {n: _to_array(n, value, origin) for n, value in stored.tensors.items()}
            return Checkpoint._of_any_model(tensors, metadata, origin)
        plain = {n.replace("._orig_mod.", "."): value for n, value in stored.tensors.items()}
        state = _without_common_prefix(plain)
        aids = training_aids(state)
        named = _without_common_prefix({n: value for n, value in state.items() if n not in aids})
        tensors = {name: _to_array(name, value, origin) for name, value in named.items()}
        try:
            layout, unused, classes = _native.recognise(tensors, origin)
        except Error:
            checkpoint = Checkpoint._of_any_model(tensors, metadata, origin)
            _note_unused(origin, aids)
            return checkpoint
        _note_unused(origin, unused + aids)

        for ours, (name, _) in layout.items():
            layer, _, kind = ours.rpartition(".")
            if kind == "weight" and f"{layer}.running_var" not in layout:
                kernel = (1,) if ".conv" in layer else ()
                tensors[name] = tensors[name].reshape(layout[f"{layer}.bias"][1], -1, *kernel)
            if kind == "running_var":
                counter = name.removesuffix(kind) + COUNTER
                tensors[counter] = tensors.get(counter, np.zeros(1, np.float32)).reshape(())
        stored_names = {ours: name for ours, (name, _) in layout.items() if name in tensors}
        channels = tensors[stored_names["feat.conv1.weight"]].shape[1]
        return Checkpoint(tensors, metadata, origin, stored_names, classes, channels).remembering()

    @staticmethod
    def _with_settings(
        tensors: Mapping[str, Any], origin: str, old: Metadata, settings: Mapping[str, str]
    ) -> "Checkpoint":
        merged = {**old.settings, **settings}
        metadata = Metadata(old.normalize, old.class_names, old.fields, old.graph, merged)
        checkpoint = Checkpoint.of_arrays(tensors, origin, metadata)
        model = _native.Model(checkpoint.tensors, metadata, origin, Device.cpu, True)
        if unknown := sorted(set(settings) - set(model.settings)):
            known = ", ".join(model.settings) or "none"
            raise Error(f"{origin}: {model.name} has no setting {unknown[0]}; it has {known}")
        return checkpoint

    @staticmethod
    def _of_any_model(
        tensors: dict[str, np.ndarray], metadata: Metadata, origin: str
    ) -> "Checkpoint":
        model = _native.Model(tensors, metadata, origin, Device.cpu, True)
        width = math.prod(model.outputs[0][2])
        checkpoint = Checkpoint(tensors, metadata, origin, {}, width, model.channels)
        if signature := checkpoint.signature:
            with _damaged_call(origin):
                signature.require_fit(model, tensors)
        return checkpoint.remembering()

    @property
    def is_pointnet(self) -> bool:
        return bool(self.stored_names)

    @cached_property
    def signature(self) -> Signature | None:
        with _damaged_call(self.origin):
            return Signature.of(self.metadata.graph)

    def remembering(
        self,
        normalize: bool = False,
        class_names: Sequence[str] | None = None,
        fields: Sequence[str] | None = None,
    ) -> "Checkpoint":
        """The arguments add to what the weights remember."""
        names = self.metadata.class_names if class_names is None else [*map(as_utf8, class_names)]
        is_binary = len(names) == 2 and self.classes == 1 and not self.is_pointnet
        if names and len(names) != self.classes and not is_binary:
            raise Error(f"{self.origin}: has {len(names)} class names for {self.classes} classes")
        chosen = self.metadata.fields if fields is None else split_names(fields)
        if chosen and len(chosen) != self.channels:
            raise Error(f"{self.origin}: has {self.channels} channels, and {len(chosen)} fields")
        old = self.metadata
        metadata = Metadata(normalize or old.normalize, names, chosen, old.graph, old.settings)
        return replace(self, metadata=metadata)

    def text(self) -> str | None:
        """The metadata, if there is any."""
        return None if self.metadata.empty() else self.metadata.to_text()

    def typed_tensors(self) -> dict[str, np.ndarray]:
        return {
            name: value.astype(np.int64 if name.endswith(COUNTER) else np.float32)
            for name, value in self.tensors.items()
        }

    def state_dict(self) -> dict[str, Any]:
        import_optional("torch", "a state_dict")
        if self.signature:
            state = self.signature.state.items()
            return to_state_dict({name: entry.values(self.tensors) for name, entry in state}, None)
        return to_state_dict(self.typed_tensors(), self.text())
