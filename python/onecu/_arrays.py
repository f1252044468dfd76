"""The few things that a model does with the arrays of NumPy, PyTorch and CuPy alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onecu._native import Error


def as_floats(library: Any, array: Any, precise: bool = False) -> Any:
    """Contiguous float32, without a copy if it is that. With `precise`, float64 stays."""
    dtype = library.float64 if precise and array.dtype == library.float64 else library.float32
    if library.__name__ == "torch":
        return (array if array.dtype is dtype else array.to(dtype)).contiguous()
    with np.errstate(over="ignore"):
        return library.require(array, dtype, ["C", "A"] if library is np else ["C"])


def new_floats(library: Any, beside: Any, shape: Sequence[int]) -> Any:
    if (
        library.__name__ == "torch"
    ):  # Its own memory, so that its allocator's rules for streams hold.
        return beside.new_empty(shape, dtype=library.float32)
    return library.empty(shape, dtype=library.float32)


def placed(library: Any, beside: Any, value: Any) -> Any:
    """`value`, a number, a list or an array, on the device of `beside`."""
    if library.__name__ == "torch":
        return library.as_tensor(value, device=beside.device)
    return library.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def one_hot(library: Any, indices: Any, classes: int, name: str) -> Any:
    """[samples, k] to [samples, k * classes]. On a GPU, a bad index gives a row of NaNs."""
    if library.__name__ == "torch":
        known = library.arange(classes, device=indices.device)
    else:
        known = library.arange(classes)
    hits = as_floats(library, indices[..., None] == known)
    counts = hits.sum(-1)
    if library is np and not counts.all():
        raise Error(f"{name} holds {indices[counts == 0][0]}, outside 0 to {classes - 1}")
    return (hits / counts[..., None]).reshape(len(indices), indices.shape[1] * classes)


def stream_of(library: Any, gpu: int) -> int:
    if library.__name__ == "torch":
        return int(library._C._cuda_getCurrentRawStream(gpu))  # As Triton does: no Stream is made.
    if library.__name__ == "cupy":
        return int(library.cuda.get_current_stream().ptr)
    raise Error(f"arrays on a GPU must be PyTorch's or CuPy's, not those of {library.__name__}")


def exported(library: Any, array: Any) -> Any:
    """For the native module, without any wait for a stream."""
    if library.__name__ == "torch":
        return library.utils.dlpack.to_dlpack(array)
    return array.__dlpack__(stream=-1)
