"""The model, layer or op under test, with its weights."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.images import IMAGE_LAYERS, Window
from harness.settings import DEMO_WEIGHTS, PRESETS, Settings
from reference.architecture import (
    Architecture,
    Shapes,
    Tensors,
    Widths,
    affine_shapes,
    batch_norm_shapes,
    inputs,
    outputs,
    select,
    tensor,
)
from reference.command import InputError
from reference.weights import read_weights, write_weights

if TYPE_CHECKING:
    from harness.presets import Preset

MODEL_PREFIXES = {"pointnet": "", "encoder": "feat", "stn3d": "feat.stn", "stnkd": "feat.fstn"}


@dataclass(frozen=True)
class Subject:
    target: str
    name: str
    weights: Path | None = None
    prefix: str = ""
    channels: int = 0  # The width of its input. Ops take any.
    tensors: Tensors = field(default_factory=dict)  # In PyTorch's shapes.
    window: Window | None = None  # Of conv2d and maxpool2d.
    preset: "Preset | None" = None

    def __str__(self) -> str:
        weights = f", weights {self.weights}" if self.weights else ""
        text = f"{self.target} {self.name}{weights}" + (f" ({self.prefix})" if self.prefix else "")
        if self.preset:
            settings = [f"{name}={value}" for name, value in self.preset.settings.items()]
            return ", ".join([text, *([] if self.weights else ["random weights"]), *settings])
        weight = self.tensors.get(f"{self.prefix}.weight")
        return text if weight is None else f"{text} of shape {list(weight.shape)}"

    @property
    def categories(self) -> int:
        """How many a part model tells apart. Any other subject takes none."""
        return self.preset.categories if self.preset else 0

    def write_weights(self, path: Path) -> None:
        write_weights(path, self.tensors, metadata=self.preset.metadata if self.preset else None)

    def output_shape(self, images: tuple[int, ...]) -> tuple[int, ...] | None:
        """None unless it is an image layer, whose backward pass is checked too."""
        if self.name not in IMAGE_LAYERS:
            return None
        filters = self.tensors.get(f"{self.prefix}.weight")
        channels = images[1] if filters is None else len(filters)
        return images[0], channels, *(self.window or Window()).output_size(images[2:])


def layer_shapes(name: str, prefix: str, sizes: tuple[int, ...]) -> Shapes:
    """`sizes` are the widths of the input and the output, then the size of a conv2d's filter."""
    if name.startswith("batchnorm"):
        return batch_norm_shapes(prefix, sizes[0])
    if name == "conv2d":
        norm = batch_norm_shapes(f"{prefix}.bn", sizes[1])
        return affine_shapes(prefix, sizes[1], sizes[0], *sizes[2:]) | norm
    return affine_shapes(prefix, sizes[1], sizes[0], *([1] if name == "conv1d" else []))


def named_layer(settings: Settings) -> tuple[Path, str] | None:
    """The weights and the prefix in a layer's param_path, unless it names a whole model."""
    path = _param_path(settings)
    if path.exists():
        return None
    return path.parent if "/" in settings.param_path else DEMO_WEIGHTS, path.name.rstrip(".")


def load_subject(settings: Settings, random_weights: Path) -> Subject:
    """`random_weights` is the folder for a layer that param_path does not name."""
    target, name = settings.target, settings.name
    if target == "op":
        return Subject(target, name)
    if name == "maxpool2d":
        return Subject(target, name, window=settings.window)
    if name in PRESETS:
        return _preset(settings)
    if target == "model":
        weights, prefix = _param_path(settings), MODEL_PREFIXES[name]
    elif layer := named_layer(settings):
        weights, prefix = layer
    else:
        weights, prefix = random_weights, name
        if not (weights / f"{name}.bias.txt").exists():
            raise InputError(f"{weights}: has no weights for {name}; use --mode regenerate")
    tensors = read_weights(weights)
    try:
        if name == "conv2d":
            return _conv2d(weights, prefix, tensors, settings)
        channels, shapes = _shapes(name, prefix, tensors)
        return Subject(target, name, weights, prefix, channels, select(tensors, shapes))
    except InputError as error:
        raise InputError(f"{weights}: {error}") from error


def _param_path(settings: Settings) -> Path:
    return settings.param_base / Path(settings.param_path).expanduser()


def _preset(settings: Settings) -> Subject:
    """The demo's weights are a classifier's, so by default it gets random ones."""
    from harness.presets import load_preset  # It imports PyTorch, which takes seconds.

    path = _param_path(settings)
    weights = None if path.resolve() == DEMO_WEIGHTS.resolve() else path
    preset, tensors = load_preset(settings.name, weights, settings.overrides, settings.seed or 0)
    return Subject("model", preset.name, weights, "", preset.channels, tensors, preset=preset)


def _conv2d(weights: Path, prefix: str, tensors: Tensors, settings: Settings) -> Subject:
    """Its bias and its BatchNorm are optional.

    Many shapes fit the count of a txt file, and both sides would agree on any of them. So the
    settings must state the whole shape of a filter that is stored without one.
    """
    filters, window = tensor(tensors, f"{prefix}.weight"), settings.window
    shape = filters.shape
    if len(shape) != 4:
        shape = (settings.sizes[1], settings.sizes[0], *window.kernel_size)
        if (outputs(tensors, prefix), filters.size) != (shape[0], math.prod(shape)):
            raise InputError(
                f"{prefix}.weight is stored without a shape, and its {filters.size} values for "
                f"{outputs(tensors, prefix)} output channels are not {list(shape)}; "
                "give its --in-channels, --out-channels and --kernel-size"
            )
    shapes = layer_shapes("conv2d", prefix, (shape[1], shape[0], *shape[2:]))
    has_norm = f"{prefix}.bn.weight" in tensors
    shapes = {
        name: size
        for name, size in shapes.items()
        if (has_norm if name.startswith(f"{prefix}.bn.") else name in tensors)
    }
    window = replace(window, kernel_size=(shape[2], shape[3]))
    return Subject("layer", "conv2d", weights, prefix, shape[1], select(tensors, shapes), window)


def _shapes(name: str, prefix: str, tensors: Tensors) -> tuple[int, Shapes]:
    """The input's width, and the shapes of the tensors that `name` reads."""
    if name in ("pointnet", "encoder"):
        architecture = Architecture.of(tensors)
        return architecture.channels, architecture.shapes()
    if name in ("stn3d", "stnkd"):
        channels = inputs(tensors, f"{prefix}.conv1")
        widths = Widths.of(tensors, f"{prefix}.conv", f"{prefix}.fc")
        k = 3 if name == "stn3d" else channels
        return channels, widths.tnet_shapes(f"{prefix}.", channels, k)
    width = outputs(tensors, prefix)
    channels = width if name.startswith("batchnorm") else inputs(tensors, prefix)
    return channels, layer_shapes(name, prefix, (channels, width))
