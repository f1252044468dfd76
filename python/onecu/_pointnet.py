"""The PointNet classifiers that are known by their tensors' names."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from onecu._batch import pack
from onecu._checkpoint import Checkpoint
from onecu._devices import DeviceName, PrecisionName
from onecu._model import Model
from onecu._native import Error, Output, Predictor
from onecu._weight_files import read_checkpoint

DEMO = Path(__file__).parent / "demo"
"""A folder with weights.h5, a model of 3D MNIST digits, and ten clouds for it in digits.h5."""


class PointNet(Model):
    """A PointNet classifier on the fused kernels. Make one with `load` or `from_state_dict`.

    It is a `Model` that also gives the global features, and the points that they come from.
    """

    def _open(self) -> None:
        checkpoint, place = self._checkpoint, self._place
        if not checkpoint.is_pointnet:
            raise Error(f"{checkpoint.origin}: is another kind of model; open it with onecu.load")
        self._predictor = Predictor(
            checkpoint.tensors,
            checkpoint.origin,
            place.device,
            place.precision == "fp32",
            self._normalize,
            place.gpu,
        )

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

    def predict(self, clouds: Any) -> Any:  # type: ignore[override]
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

    @property
    def feature_width(self) -> int:
        return self._predictor.feature_width

    @property
    def is_classifier(self) -> bool:
        return self.classes > 1

    @property
    def device(self) -> str:
        return self._place.name(self._predictor.device)

    @property
    def precision(self) -> str:
        return self._predictor.precision

    def __repr__(self) -> str:
        return (
            f"<onecu.PointNet: {self._predictor.variant}, {self.channels} channels, {self.classes} "
            f"classes, {self.device}, {self.precision}, kernel {self._predictor.kernel}>"
        )

    __str__ = __repr__

    def _run(self, output: Output, clouds: Any, width: int) -> Any:
        library, points, sizes = pack(clouds, self._channels, self._normalize)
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
