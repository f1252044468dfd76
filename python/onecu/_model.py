"""Any model that onecu runs."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from onecu._arrays import as_floats, exported, new_floats, one_hot, placed, stream_of
from onecu._batch import _library_of, _on_host, pack
from onecu._checkpoint import Checkpoint
from onecu._devices import DeviceName, Place, PrecisionName
from onecu._native import Device, Error, Metadata, Output, Predictor
from onecu._native import Model as NativeModel
from onecu._signature import Argument, Shortcut, Signature, Sizes, build_results
from onecu._weight_files import write_checkpoint

MOST_SHORTCUTS = 256
ModelT = TypeVar("ModelT", bound="Model")


def _unpickled(
    kind: type[ModelT], tensors: dict[str, np.ndarray], text: str, origin: str, *place: Any
) -> ModelT:
    return kind(Checkpoint.of_arrays(tensors, origin, Metadata.from_text(text, origin)), *place)


class Model:
    """A network on the fused kernels. Make one with `onecu.from_module` or `onecu.load`.

    Calling it is as calling the module that it came from. `predict` takes clouds with their
    channels last, which may differ in size. Results are float32, and carry no gradient.

    On the host, a cloud that is empty, holds a NaN or overflows the precision raises an Error. CUDA
    arrays give results of the same library, queued on its current stream; there, such a cloud gives
    NaNs. Calls release the GIL, and threads may share a model.
    """

    def __init__(
        self, checkpoint: Checkpoint, device: DeviceName, precision: PrecisionName
    ) -> None:
        self._checkpoint = checkpoint
        self._place = Place.of(device, precision)
        self._normalize = checkpoint.metadata.normalize
        self._channels = checkpoint.channels
        self._shortcuts: dict[tuple[int, ...], Shortcut] = {}  # By the shape of the argument.
        self._open()

    def _open(self) -> None:
        self._outputs  # noqa: B018 (it loads the model now, and not at its first call)

    @cached_property
    def _outputs(self) -> list[tuple[str, bool, list[int]]]:
        return self._native.outputs

    def _native_arguments(self) -> tuple[dict[str, np.ndarray], Metadata, str, Device, bool, int]:
        checkpoint, (device, gpu, precision) = self._checkpoint, self._place
        stored = checkpoint.tensors, checkpoint.metadata, checkpoint.origin
        return *stored, device, precision == "fp32", gpu

    @cached_property
    def _native(self) -> NativeModel:
        return NativeModel(*self._native_arguments())

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(*self._native_arguments())

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """The module's results for the module's arguments. Tensors give tensors on their device.

        A model that came from no module or exported file has no such layout, and does `predict`.
        """
        if self._shortcuts and len(arguments) == 1 and not named:
            # The usual case on a GPU, where a microsecond counts.
            torch, x = sys.modules["torch"], arguments[0]
            is_ready = type(x) is torch.Tensor and x.is_cuda and x.dtype is torch.float32
            if is_ready and (shortcut := self._shortcuts.get(x.shape)):
                return self._take(shortcut, torch, x)
        return self._call(arguments, named)

    def _take(self, shortcut: Shortcut, torch: Any, x: Any) -> Any:
        order, shape, output_shapes, results = shortcut
        x = (x.permute(order) if order else x).contiguous()
        export, outputs = torch.utils.dlpack.to_dlpack, [*map(x.new_empty, output_shapes)]
        points = export(x if x.shape == shape else x.view(shape))
        self._native.run(points, [], [], [*map(export, outputs)], stream_of(torch, self._place.gpu))
        return build_results(results, outputs, None)

    def _call(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Any:
        signature = self._checkpoint.signature
        if signature is None:
            return self.predict(*arguments, **named)
        bound = signature.bind(arguments, named)
        first = bound[0][1]
        library = _library_of(first)
        sizes: Sizes = {}
        if library is not np and self._place.device is Device.cpu:
            library = np
        points, inputs = [], []
        for argument, given in bound:
            if library is np:
                array = _on_host(given + 0 if "bool" in str(given.dtype) else given)
            else:
                array = given if given is first else placed(library, first, given)
            rows = argument.to_rows(array, sizes)
            if argument.role == "points":
                points.append(as_floats(library, rows, self._normalize))
            elif argument.classes:
                inputs.append(one_hot(library, rows, argument.classes, argument.name))
            else:
                inputs.append(as_floats(library, rows))
        joined = library.concatenate(points, -1) if len(points) > 1 else next(iter(points), None)
        outputs = self._run_all(library, joined, [], inputs)
        torch = sys.modules.get("torch")
        is_plain = library is torch and len(signature.arguments) == len(points) == 1
        has_room = is_plain and len(self._shortcuts) < MOST_SHORTCUTS
        if has_room and (shortcut := signature.shortcut(joined, outputs, sizes)):
            self._shortcuts[first.shape] = shortcut
        if library is np and torch is not None and isinstance(first, torch.Tensor):
            outputs = [torch.from_numpy(output).to(first.device) for output in outputs]
        return build_results(signature.results, outputs, sizes)

    def predict(self, clouds: Any, *inputs: Any, category: Any = None) -> Any:
        """The model's first output. Clouds on the host give NumPy arrays.

        `clouds` is one cloud [points, channels], a batch [clouds, points, channels], or a list of
        clouds of any sizes. A result has a row for each cloud. If it is for each point, it has the
        form of `clouds`.

        `inputs` are the model's further inputs, with a row for each cloud. `category` is the last
        of them, as a number for all of the clouds or for each. A model without points takes just
        its inputs.
        """
        given = [*inputs, category] if category is not None else [*inputs]
        if not self._channels:
            library = _library_of(clouds)
            first = _on_host(clouds) if library is np else clouds
            samples = len(first) if first.ndim else 1
            rows = self._sample_rows(library, first, [first, *given], samples)
            return self._run_all(library, None, [], rows)[0]
        library, points, sizes = pack(clouds, self._channels, self._normalize, self._place.card)
        rows = self._sample_rows(library, points, given, len(sizes) or len(points))
        result = self._run_all(library, points, sizes, rows)[0]
        if not self.per_point:
            return result
        if points.ndim == 3:
            return result.reshape(*points.shape[:2], *result.shape[1:])
        if not isinstance(clouds, list | tuple) or np.ndim(clouds[0]) == 1:
            return result
        ends = np.cumsum(sizes).tolist()
        return [result[end - size : end] for size, end in zip(sizes, ends, strict=True)]

    def global_features(self, clouds: Any) -> Any:
        """The model's last maxima over each cloud's points, float32 [clouds, feature_width]."""
        return self._run(Output.global_features, clouds, self.feature_width)

    def critical_points(self, clouds: Any) -> Any:
        """Which point gives each global feature, int32 [clouds, feature_width].

        Of several, it is the first. The call waits for the GPU.
        """
        return self._run(Output.critical_points, clouds, self.feature_width)

    @property
    def feature_width(self) -> int:
        return self._predictor.feature_width

    def plan(self) -> str:
        """Which kernel runs which layers, and why a faster one does not."""
        return self._native.plan()

    def state_dict(self) -> dict[str, Any]:
        """PyTorch tensors, which the model's own module loads with strict=True."""
        return self._checkpoint.state_dict()

    def save(self, path: str | PathLike[str]) -> None:
        """Write .h5, .safetensors, .pth, or a txt folder if `path` has no suffix.

        Each keeps the graph, `normalize`, `class_names` and `fields`.
        """
        write_checkpoint(Path(path), self._checkpoint)

    @property
    def channels(self) -> int:
        """Of a point. It is 0 for a model that takes no clouds."""
        return self._channels

    @property
    def classes(self) -> int:
        """The width of the first output."""
        return self._checkpoint.classes

    @property
    def per_point(self) -> bool:
        """Whether the first output has a row for each point."""
        return self._outputs[0][1]

    @property
    def is_classifier(self) -> bool:
        """Whether the first output ends in a softmax, or the model has names for its classes."""
        return self._native.is_classifier

    @property
    def class_names(self) -> list[str] | None:
        return self._checkpoint.metadata.class_names or None

    @property
    def fields(self) -> list[str] | None:
        """The channels' names, for `read_cloud`."""
        return self._checkpoint.metadata.fields or None

    @property
    def settings(self) -> dict[str, str]:
        """What a preset's tensors do not show, such as a PointNet++'s radii."""
        return self._native.settings

    @property
    def normalize(self) -> bool:
        return self._normalize

    @property
    def device(self) -> str:
        """Where it really runs: "cpu", "cuda" for the first GPU, or "cuda:N"."""
        return self._place.name(self._native.device)

    @property
    def precision(self) -> str:
        """What it really uses: "fp16" or "fp32"."""
        return self._native.precision

    def __repr__(self) -> str:
        takes = [f"points of {self._channels} channels"] * bool(self._channels)
        takes += map(str, self._native.input_shapes)
        gives = (f"{name} {row}" + " a point" * each for name, each, row in self._outputs)
        return (
            f"<onecu.Model: {self._native.name}, {', '.join(takes)} -> {', '.join(gives)}, "
            f"{self.device}, {self.precision}>"
        )

    def __str__(self) -> str:
        return f"{self!r}\n{self.plan().rstrip()}"

    def __reduce__(self) -> tuple[Any, ...]:
        checkpoint = self._checkpoint
        stored = checkpoint.tensors, checkpoint.metadata.to_text(), checkpoint.origin
        return _unpickled, (type(self), *stored, *self._asked())

    def _as_classifier(self) -> "Model":
        """Its `predict` gives log-probabilities, whether this one ends in a softmax or not."""
        other = object.__new__(Model)
        vars(other).update(vars(self))
        other._native = NativeModel(*self._native_arguments(), log_probabilities=True)
        other._outputs = other._native.outputs
        other._checkpoint = replace(self._checkpoint, classes=other._outputs[0][2][0])
        return other

    def _asked(self) -> tuple[str, PrecisionName]:
        return self._place.name(self._place.device.name), self._place.precision

    def _with_tensors(
        self: ModelT, tensors: Mapping[str, np.ndarray], metadata: Metadata | None = None
    ) -> ModelT:
        """The same model in the same place, with some of its stored tensors replaced."""
        old = self._checkpoint
        new = Checkpoint.of_arrays(
            old.tensors | dict(tensors), old.origin, metadata or old.metadata
        )
        return type(self)(new, *self._asked())

    @cached_property
    def _sample_arguments(self) -> list[Argument]:
        signature = self._checkpoint.signature or Signature([], {}, {})
        if own := [argument for argument in signature.arguments if argument.role == "input"]:
            return own
        shapes = self._native.input_shapes
        return [Argument("the input", "input", [["b"], [*shape]]) for shape in shapes]

    def _sample_rows(
        self, library: Any, beside: Any, given: Sequence[Any], samples: int
    ) -> list[Any]:
        """One number for each sample, in the place of a wider row, is a category."""
        arguments, all_rows = self._sample_arguments, []
        if len(given) != len(arguments):
            raise Error(
                f"the model takes {len(arguments)} inputs with a row for each sample, such as "
                f"category=, and was given {len(given)}"
            )
        for argument, value in zip(arguments, given, strict=True):
            rows, width, classes = placed(library, beside, value), argument.width, argument.classes
            if rows.ndim == 0:
                rows = library.broadcast_to(rows, (samples,))
            if tuple(rows.shape) == (samples,) and width > 1 and "int" in str(rows.dtype):
                width, classes = 1, width
            if len(rows) != samples or math.prod(rows.shape[1:]) != width:
                raise Error(
                    f"{argument.name} has the shape {list(rows.shape)}, and the model takes a row "
                    f"of {argument.width} for each of the {samples} samples"
                )
            rows = rows.reshape(samples, width)
            all_rows.append(
                one_hot(library, rows, classes, "the category")
                if classes
                else as_floats(library, rows)
            )
        return all_rows

    def _run_all(self, library: Any, points: Any, sizes: list[int], inputs: list[Any]) -> list[Any]:
        """Every output, as [rows, ...], for arrays that the native module takes as they are."""
        first = inputs[0] if points is None else points
        samples = len(sizes) or first.shape[0]
        rows = 0 if points is None else math.prod(points.shape[:-1])
        outputs = [
            new_floats(library, first, (rows if per_point else samples, *row))
            for _, per_point, row in self._outputs
        ]
        if library is np:
            self._native.run(points, sizes, inputs, outputs)
            return outputs
        self._native.run(
            None if points is None else exported(library, points),
            sizes,
            [exported(library, array) for array in inputs],
            [exported(library, array) for array in outputs],
            stream_of(library, self._place.gpu),
        )
        return outputs

    def _run(self, output: Output, clouds: Any, width: int) -> Any:
        library, points, sizes = pack(clouds, self._channels, self._normalize, self._place.card)
        run = self._predictor.run
        if library is np:
            return np.array(np.from_dlpack(run(output, points, sizes)))
        if library.__name__ == "torch":
            # The result is PyTorch's own memory, so that its allocator's rules for streams hold.
            dtype = library.int32 if output is Output.critical_points else library.float32
            result = points.new_empty((len(sizes) or points.shape[0], width), dtype=dtype)
            stream = library._C._cuda_getCurrentRawStream(self._place.gpu)  # No Stream is made.
            export = library.utils.dlpack.to_dlpack
            run(output, export(points), sizes, stream, False, export(result))
            return result
        if library.__name__ == "cupy":
            stream = library.cuda.get_current_stream().ptr
            return library.from_dlpack(run(output, points.__dlpack__(stream=-1), sizes, stream))
        # No stream is known, so the work goes on the default one, which DLPack calls 1.
        return library.from_dlpack(run(output, points.__dlpack__(stream=1), sizes, 0, True))
