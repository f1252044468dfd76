"""The two ways to get a Model: from a module, and from a file."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from onecu._checkpoint import Checkpoint
from onecu._devices import DeviceName, PrecisionName, check_choices, settle_device
from onecu._errors import import_optional
from onecu._model import Model
from onecu._model_files import open_file
from onecu._pointnet import PointNet
from onecu._settings import Settings, settings_text


def model_of(checkpoint: Checkpoint, device: DeviceName, precision: PrecisionName) -> Model:
    return (PointNet if checkpoint.is_pointnet else Model)(checkpoint, device, precision)


def from_module(
    module: Any,
    *examples: Any,
    device: DeviceName = "auto",
    precision: PrecisionName = "fp16",
    normalize: bool = False,
    class_names: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
) -> Model:
    """Copy a torch.nn.Module in eval mode. `examples` are arguments that it can be called with.

    The result takes any number of clouds and points. It has been compared with the module, on the
    examples and on other sizes. What cannot be captured raises an Error that names the operator and
    the line that calls it. "auto" is the examples' GPU if they lie on one. See `load` for the rest.
    """
    import_optional("torch", "onecu.from_module")
    from onecu._capture.module import capture_source, note_fp16_error, source_of

    check_choices(device, precision)
    source, device = source_of(module, examples), settle_device(device)
    if device == "auto":
        device = next((x.device for x in source.values if getattr(x, "is_cuda", False)), device)
    captured, reading = capture_source(source, device)
    model = Model(
        captured.checkpoint.remembering(normalize, class_names, fields), device, precision
    )
    if model.precision == "fp16" and not normalize:
        note_fp16_error(source, reading, model)
    return model


def load(
    path: str | PathLike[str],
    *,
    device: DeviceName = "auto",
    precision: PrecisionName = "fp16",
    normalize: bool = False,
    class_names: Sequence[str] | None = None,
    fields: Sequence[str] | None = None,
    settings: Settings | None = None,
) -> Model:
    """Read a saved Model, a checkpoint of a known network, ONNX, or a file from torch.export.

    `device` is "cpu", "cuda", "cuda:N", or "auto": the GPU if it is usable, and otherwise the CPU,
    with a `Note` that says why. "fp16" allows fp16 operands where tensor cores run. `normalize`
    centres each cloud and scales it to the unit sphere; weights that remember having been trained
    so do it anyway. `fields` names the channels. `settings` override those of `Model.settings`.

    A file from torch.export is opened by PyTorch, which may run pickled code. No other file is.
    """
    check_choices(device, precision)
    checkpoint = open_file(Path(path), settings_text(settings)).checkpoint
    return model_of(checkpoint.remembering(normalize, class_names, fields), device, precision)
