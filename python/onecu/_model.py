"""A trained classifier."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from onecu._batch import pack
from onecu._checkpoint import Checkpoint
from onecu._errors import note
from onecu._native import Device, Error, Output, Predictor, why_no_gpu
from onecu._weight_files import read_checkpoint, write_checkpoint

DEMO = Path(__file__).parent / "demo"
"""A folder with weights.h5, a model of 3D MNIST digits, and ten clouds for it in digits.h5."""

DeviceName = Literal["auto", "cpu", "cuda"]
PrecisionName = Literal["fp16", "fp32"]


def check_choices(device: str, precision: str) -> None:
    if device not in Device.__members__:
        raise Error(f'device must be "auto", "cpu" or "cuda", not {device!r}')
    if precision not in ("fp16", "fp32"):
        raise Error(f'precision must be "fp16" or "fp32", not {precision!r}')


def settle_device(device: DeviceName) -> DeviceName:
    """Where "auto" comes to mean the CPU, it says why."""
    if device == "auto" and (reason := why_no_gpu()):
        note(f"running on the CPU: {reason}")
        return "cpu"
    return device


class PointNet:
    """A PointNet classifier on the fused kernels. Make one with `load` or `from_state_dict`.

    `clouds` is one cloud [points, channels], a batch [clouds, points, channels], or a list of
    clouds of any sizes. Every result has a row for each cloud.

    Clouds on the host give a NumPy array. One that is empty, holds a NaN or overflows the precision
    raises an Error. CUDA arrays give one of the same library, queued on its current stream; there,
    a cloud with a NaN or an overflow gives NaNs.

    Calls release the GIL, and threads may share a model.
    """

    def __init__(
        self, checkpoint: Checkpoint, device: DeviceName, precision: PrecisionName
    ) -> None:
        check_choices(device, precision)
        self._checkpoint = checkpoint
        self._normalize = checkpoint.metadata.normalize
        self._predictor = Predictor(
            checkpoint.tensors,
            checkpoint.origin,
            Device[settle_device(device)],
            precision == "fp32",
            self._normalize,
        )
        self._channels = self._predictor.channels

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        device: DeviceName = "auto",
        precision: PrecisionName = "fp16",
        normalize: bool = False,
        class_names: Sequence[str] | None = None,
        fields: Sequence[str] | None = None,
    ) -> "PointNet":
        """Read a PyTorch, safetensors or HDF5 file, or a txt folder. No pickled code is run.

        "auto" is the GPU if it is usable, and otherwise the CPU, with a `Note` that says why.
        "fp16" allows fp16 operands where tensor cores run. `normalize` centres each cloud and
        scales it to the unit sphere; weights that remember having been trained so do it anyway.
        `fields` names the channels.
        """
        checkpoint = read_checkpoint(Path(path)).remembering(normalize, class_names, fields)
        return cls(checkpoint, device, precision)

    @classmethod
    def from_state_dict(
        cls,
        state_dict: Mapping[str, Any],
        *,
        device: DeviceName = "auto",
        precision: PrecisionName = "fp16",
        normalize: bool = False,
        class_names: Sequence[str] | None = None,
        fields: Sequence[str] | None = None,
    ) -> "PointNet":
        """Copy the weights of `module.state_dict()`, or of NumPy arrays. See `load`."""
        checkpoint = Checkpoint.of(state_dict, "state_dict")
        return cls(checkpoint.remembering(normalize, class_names, fields), device, precision)

    def predict(self, clouds: Any) -> Any:
        """Log-probabilities, float32 [clouds, classes]."""
        return self._run(Output.log_probabilities, clouds, self._checkpoint.classes)

    def global_features(self, clouds: Any) -> Any:
        """The maxima over each cloud's points, float32 [clouds, feature_width]."""
        return self._run(Output.global_features, clouds, self.feature_width)

    def critical_points(self, clouds: Any) -> Any:
        """Which point gives each global feature, int32 [clouds, feature_width].

        It runs layer by layer in fp32, and waits for the GPU.
        """
        return self._run(Output.critical_points, clouds, self.feature_width)

    def state_dict(self) -> dict[str, Any]:
        """PyTorch tensors, which the variant's own module loads with strict=True."""
        return self._checkpoint.state_dict()

    def save(self, path: str | PathLike[str]) -> None:
        """Write .pth, .safetensors, .h5, or a txt folder if `path` has no suffix.

        Each keeps `normalize`, `class_names` and `fields`.
        """
        write_checkpoint(Path(path), self._checkpoint)

    @property
    def channels(self) -> int:
        return self._channels

    @property
    def classes(self) -> int:
        return self._checkpoint.classes

    @property
    def feature_width(self) -> int:
        return self._predictor.feature_width

    @property
    def class_names(self) -> list[str] | None:
        return self._checkpoint.metadata.class_names or None

    @property
    def fields(self) -> list[str] | None:
        """The channels' names, for `read_cloud`."""
        return self._checkpoint.metadata.fields or None

    @property
    def normalize(self) -> bool:
        return self._normalize

    @property
    def device(self) -> str:
        """Where it really runs: "cpu" or "cuda"."""
        return self._predictor.device

    @property
    def precision(self) -> str:
        """What it really uses: "fp16" or "fp32"."""
        return self._predictor.precision

    def __repr__(self) -> str:
        return (
            f"<onecu.PointNet: {self._predictor.variant}, {self.channels} channels, {self.classes} "
            f"classes, {self.device}, {self.precision}, kernel {self._predictor.kernel}>"
        )

    def _run(self, output: Output, clouds: Any, width: int) -> Any:
        library, points, sizes = pack(clouds, self._channels, self._normalize)
        run = self._predictor.run
        if library is np:
            return np.array(np.from_dlpack(run(output, points, sizes)))
        if library.__name__ == "torch":
            # The result is PyTorch's own memory, so that its allocator's rules for streams hold.
            dtype = library.int32 if output is Output.critical_points else library.float32
            result = points.new_empty((len(sizes) or points.shape[0], width), dtype=dtype)
            stream = library._C._cuda_getCurrentRawStream(0)  # As Triton does: no Stream is made.
            export = library.utils.dlpack.to_dlpack
            run(output, export(points), sizes, stream, False, export(result))
            return result
        if library.__name__ == "cupy":
            stream = library.cuda.get_current_stream().ptr
            return library.from_dlpack(run(output, points.__dlpack__(stream=-1), sizes, stream))
        # No stream is known, so the work goes on the default one, which DLPack calls 1.
        return library.from_dlpack(run(output, points.__dlpack__(stream=1), sizes, 0, True))
