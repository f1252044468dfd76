"""The PointNet classifiers that are known by their tensors' names."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from onecu._checkpoint import Checkpoint
from onecu._devices import DeviceName, PrecisionName
from onecu._model import Model
from onecu._native import Error, Output
from onecu._weight_files import read_checkpoint

DEMO = Path(__file__).parent / "demo"
"""A folder with weights.h5, a model of 3D MNIST digits, and ten clouds for it in digits.h5."""


class PointNet(Model):
    """A PointNet classifier on the fused kernels. Make one with `load` or `from_state_dict`.

    It is the `Model` that `onecu.load` gives for the checkpoints in docs/checkpoints.md.
    """

    def _open(self) -> None:
        if not self._checkpoint.is_pointnet:
            origin = self._checkpoint.origin
            raise Error(f"{origin}: is another kind of model; open it with onecu.load")
        self._predictor  # noqa: B018 (it loads the model now, and not at its first call)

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
        """Log-probabilities, float32 [clouds, classes]. A single output is given raw."""
        return self._run(Output.log_probabilities, clouds, self._checkpoint.classes)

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

    def _as_classifier(self) -> "PointNet":
        return self
