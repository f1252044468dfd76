"""New segmenters and PointNet++ models with random weights. See docs/pointnet2.md."""

from collections.abc import Sequence

import numpy as np

from onecu import _native
from onecu._checkpoint import Checkpoint
from onecu._devices import DeviceName, PrecisionName, check_choices
from onecu._model import Model
from onecu._native import Metadata
from onecu._settings import Settings, settings_text

PRESETS = tuple(_native.preset_names())


def new_weights(
    name: str, channels: int, classes: int, seed: int = 0, settings: Settings | None = None
) -> tuple[dict[str, np.ndarray], Metadata]:
    return _native.new_preset_weights(
        name, channels, classes, settings_text(settings), seed % 2**64
    )


def preset_settings(name: str) -> dict[str, str]:
    """The defaults."""
    return new_weights(name, 3, 1)[1].settings


def new_model(
    name: str,
    channels: int,
    classes: int,
    *,
    seed: int = 0,
    settings: Settings | None = None,
    device: DeviceName = "auto",
    precision: PrecisionName = "fp16",
    normalize: bool = False,
    class_names: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
) -> Model:
    """One of PRESETS, with weights drawn as PyTorch draws them. See `load` for the options."""
    check_choices(device, precision)
    tensors, metadata = new_weights(name, channels, classes, seed, settings)
    checkpoint = Checkpoint.of_arrays(tensors, f"a new {name}", metadata)
    return Model(checkpoint.remembering(normalize, class_names, fields), device, precision)
