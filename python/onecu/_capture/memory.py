"""What each PyTorch tensor of a trace holds. Writing to one changes all that share its storage."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from onecu._capture.symbol import Symbol, Unsupported, Value, lift_by_size, size_of
from onecu._capture.trace import FinalRefusal, Node, Refusal, StateTensor, Trace
from onecu._capture.views import broadcast


class View(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: Tensor) -> "View":
        strides = (
            step * (size > 1) for step, size in zip(tensor.stride(), tensor.shape, strict=True)
        )
        return View(int(tensor.storage_offset()), tuple(tensor.shape), tuple(strides))

    def addresses(self, x: Symbol) -> np.ndarray:
        """Where the cells of `x` lie in the storage, for its first row."""
        addresses = np.array(self.offset)
        for dim, stride in zip(x.dims, self.strides, strict=True):
            positions = np.arange(size_of(dim)).reshape([size_of([factor]) for factor in dim])
            first = positions[tuple(slice(None) if isinstance(f, int) else 0 for f in dim)]
            addresses = np.add.outer(addresses, np.ravel(first) * stride)
        return addresses


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _on_host(tensor: Tensor) -> np.ndarray:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True).numpy()


def state_tensors(state: Mapping[str, Tensor]) -> dict[str, StateTensor]:
    """If no parameter asks for a gradient, then none was singled out, and all may be trained."""
    any_asks = any(tensor.requires_grad for tensor in state.values())
    arrays: dict[Any, np.ndarray] = {}
    entries = {}
    for name, tensor in state.items():
        key = (tensor.data_ptr(), View.of(tensor))
        if key not in arrays:
            arrays[key] = _on_host(tensor).astype(np.float32, copy=False)
        trainable = tensor.requires_grad if any_asks else isinstance(tensor, torch.nn.Parameter)
        dtype = "float32" if tensor.is_floating_point() else str(tensor.dtype).partition(".")[2]
        entries[name] = StateTensor(arrays[key], dtype, trainable)
    return entries


class Memory:
    def __init__(self, trace: Trace, state: Mapping[str, Tensor]) -> None:
        self.trace = trace
        self._state = {
            tensor.data_ptr(): (tensor, trace.state[name].values)
            for name, tensor in state.items()
            if tensor.dtype.is_floating_point
        }
        self._traced: dict[StorageWeakRef, dict[View, Symbol | Unsupported]] = {}
        self._constant_views: dict[StorageWeakRef, list[Tensor]] = {}
        self._entries: dict[StorageWeakRef, set[str]] = {}  # The state's names in each storage.
        for name, tensor in state.items():
            self._entries.setdefault(_storage(tensor), set()).add(name)
        self._origins: dict[StorageWeakRef, set[str]] = {}  # Those that a constant is made from.

    def is_traced(self, tensor: Tensor) -> bool:
        """An empty tensor, such as the features of a cloud with only xyz, is a constant."""
        return tensor.numel() > 0 and _storage(tensor) in self._traced

    def bind(self, tensor: Tensor, value: Value | Unsupported) -> None:
        if not isinstance(value, np.ndarray):
            self._traced.setdefault(_storage(tensor), {})[View.of(tensor)] = value

    def note_views(self, inputs: Iterable[Tensor], results: Iterable[Any]) -> None:
        """Remembers the views of constants, in case the data is written into one later."""
        tensors = [result for result in results if isinstance(result, Tensor)]
        for tensor in inputs:
            storage = _storage(tensor)
            if views := [result for result in tensors if _storage(result) == storage]:
                self._constant_views.setdefault(storage, []).extend([tensor, *views])

    def note_origins(self, inputs: Iterable[Tensor], results: Iterable[Any]) -> None:
        """Remembers which of the state's entries an operator has made its constants from."""
        storages = [*map(_storage, inputs)]
        names = {
            n for own in (self._entries, self._origins) for s in storages for n in own.get(s, ())
        }
        for result in results:
            if names and isinstance(result, Tensor) and _storage(result) not in self._entries:
                self._origins.setdefault(_storage(result), set()).update(names)

    def note_reads(self, inputs: Iterable[Any], nodes: Iterable[Node]) -> None:
        """Adds to `Trace.copied`, for an operator that has made `nodes` from `inputs`."""
        arrays = [
            values for node in nodes for values in node.tensors.values() if values is not None
        ]
        held = {source[0] for values in arrays if (source := self.trace.source(values))}
        for storage in (_storage(x) for x in inputs if isinstance(x, Tensor)):
            self.trace.copied |= self._origins.get(storage, set())
            if held.isdisjoint(names := self._entries.get(storage, set())):
                self.trace.copied |= names

    def read(self, tensor: Tensor) -> Value | Unsupported:
        if not self.is_traced(tensor):
            return self._constant(tensor)
        views = self._traced[_storage(tensor)]
        if (view := View.of(tensor)) not in views:
            raise Refusal("reads a view of the data that was not made by an operator")
        return views[view]

    def _constant(self, tensor: Tensor) -> np.ndarray:
        """A view of a parameter stays a view of the state's array, so that its name is known."""
        own, values = self._state.get(tensor.data_ptr(), (None, None))
        if own is not None and values is not None and own.dtype == tensor.dtype:
            last = sum((size - 1) * step for size, step in zip(*View.of(tensor)[1:], strict=True))
            is_alike = [step * 4 for step in View.of(own).strides] == [
                step * (size > 1) for step, size in zip(values.strides, values.shape, strict=True)
            ]
            if is_alike and last < values.size:
                strides = [step * 4 for step in tensor.stride()]
                return np.lib.stride_tricks.as_strided(values, tensor.shape, strides)
        return _on_host(tensor)

    def write(self, target: Tensor, value: Value) -> None:
        """Call it before PyTorch itself writes."""
        storage = _storage(target)
        if any(_storage(tensor) == storage for tensor, _ in self._state.values()):
            raise FinalRefusal("writes the data into the module's own state")
        if storage not in self._traced:
            self._lift(storage, target, value)
        views, old = self._traced[storage], self.read(target)
        assert isinstance(old, Symbol)
        new, written = broadcast(value, old), View.of(target).addresses(old).ravel()
        order = np.argsort(written)
        for view, x in views.items():
            if view == View.of(target):
                views[view] = new
            elif isinstance(x, Symbol):
                addresses = view.addresses(x)
                found = order[np.searchsorted(written, addresses, sorter=order) % len(order)]
                if (hit := written[found] == addresses).any() and not x.rows >= new.rows:
                    raise Refusal("writes into a tensor that is repeated")
                views[view] = x.holding(np.where(hit, new.cells.ravel()[found], x.cells))

    def _lift(self, storage: StorageWeakRef, target: Tensor, value: Value) -> None:
        own = lift_by_size(self.trace, _on_host(target))
        if isinstance(value, Symbol) and value.shape == own.shape:
            own = broadcast(_on_host(target), value)
        views: dict[View, Symbol | Unsupported] = {}
        for tensor in self._constant_views.get(storage, []):
            with suppress(Refusal):  # Such a view is refused if it is read.
                x = lift_by_size(self.trace, _on_host(tensor))
                if set(x.axes) == set(own.axes):
                    views[View.of(tensor)] = x
        self._traced[storage] = views | {View.of(target): own}
