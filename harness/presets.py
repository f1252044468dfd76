"""A segmenter or a PointNet++ under test: its settings, its weights and its PyTorch module."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reference import pointnet2
from reference.architecture import Shapes, Tensors, outputs, select, tensor
from reference.command import InputError
from reference.random_weights import random_tensors
from reference.weights import read_metadata, read_weights

RANDOM_CHANNELS, RANDOM_CLASSES = 6, 7
# The stock counts would give hundreds of megabytes of dumps for each cloud.
CENTRES_DIVISOR, FEWEST_CENTRES, NEIGHBOURS_DIVISOR = 16, 8, 4

SWITCHES = ("repeat_xyz", "offsets_first", "skip_first", "global_first")
# The layers whose sizes give the channels and the classes, as the presets name them.
FIRST_LAYERS = {
    "feat.conv1": "feat.bn1",
    "sa1.mlp_convs.0": "sa1.mlp_bns.0",
    "sa1.conv_blocks.0.0": "sa1.bn_blocks.0.0",
    "SA_modules.0.mlps.0.0": "SA_modules.0.mlps.0.1",
    "conv1": "bn1",
}


@dataclass(frozen=True)
class Preset:
    name: str
    settings: Mapping[str, str]  # Those that are not left to the defaults, as weights hold them.
    channels: int = RANDOM_CHANNELS
    classes: int = RANDOM_CLASSES

    @property
    def labels_points(self) -> bool:
        return pointnet2.task_of(self.name) != "cls"

    @property
    def categories(self) -> int:
        return pointnet2.CATEGORIES if pointnet2.task_of(self.name) == "part" else 0

    @property
    def metadata(self) -> str:
        lines = [f"setting {name} {value}" for name, value in self.settings.items()]
        return "\n".join(["onecu-metadata 3", *lines, ""])

    def module(self) -> nn.Module:
        options: dict[str, Any] = {
            name: value == "yes" if name in SWITCHES else value
            for name, value in self.settings.items()
            if name not in pointnet2.LEVEL_SETTINGS
        }
        if self.name in pointnet2.LEVELS:
            options["levels"] = pointnet2.levels_of(self.name, self.settings)
        return pointnet2.build(self.name, self.channels, self.classes, **options)

    def shapes(self) -> Shapes:
        with torch.device("meta"):
            state = self.module().state_dict()
        return {name: tuple(x.shape) for name, x in state.items() if x.is_floating_point()}


def preset_arguments(points: Tensor, categories: np.ndarray | None) -> list[Tensor]:
    """Of a preset's module, for [clouds, points, channels]."""
    if categories is None:
        return [points]
    return [points, torch.eye(pointnet2.CATEGORIES)[categories].to(points)]


def load_preset(
    name: str, weights: Path | None, overrides: Mapping[str, str], seed: int
) -> tuple[Preset, Tensors]:
    """Without `weights`, it draws them."""
    known = _setting_names(name)
    if unknown := overrides.keys() - known:
        raise InputError(f"{name} has no setting {min(unknown)}; it has: {' '.join(known)}")
    for switch in overrides.keys() & SWITCHES:
        if overrides[switch] not in ("yes", "no"):
            raise InputError(f"the setting {switch} is yes or no, not {overrides[switch]}")
    if overrides.get("interpolation", "yanx27") not in pointnet2.WEIGHTS:
        raise InputError(f"the setting interpolation is one of {', '.join(pointnet2.WEIGHTS)}")
    preset = Preset(name, _smaller_counts(name) | dict(overrides))
    shapes = preset.shapes()
    if weights is None:
        return preset, random_tensors(shapes, seed)
    tensors = _without_prefix(read_weights(weights), shapes)
    stored = {key: value for key, value in _stored_settings(weights).items() if key in known}
    try:
        preset = _sized_by(
            tensors, replace(preset, settings=stored | dict(preset.settings)), shapes
        )
        return preset, select(tensors, preset.shapes())
    except InputError as error:
        raise InputError(f"{weights}: is not the stock {name}: {error}") from error


def _setting_names(name: str) -> list[str]:
    if name not in pointnet2.LEVELS:
        return [] if pointnet2.task_of(name) == "part" else ["global_first"]
    names = [*pointnet2.LEVEL_SETTINGS, "repeat_xyz", "offsets_first"]
    return names + ([] if pointnet2.task_of(name) == "cls" else ["skip_first", "interpolation"])


def _stored_settings(weights: Path) -> dict[str, str]:
    lines = (read_metadata(weights) or "").splitlines()
    words = [line.split(maxsplit=2) for line in lines if line.startswith("setting ")]
    return {own[1]: own[2] for own in words if len(own) == 3}


def _smaller_counts(name: str) -> dict[str, str]:
    if name not in pointnet2.LEVELS:
        return {}
    levels = pointnet2.LEVELS[name]
    centres = [max(level.centres // CENTRES_DIVISOR, FEWEST_CENTRES) for level in levels]
    neighbours = [[count // NEIGHBOURS_DIVISOR for count in level.neighbours] for level in levels]
    return {
        "centres": ",".join(map(str, centres)),
        "neighbours": ",".join("/".join(map(str, counts)) for counts in neighbours),
    }


def _first_layer(shapes: Shapes) -> str:
    return next(layer for layer in FIRST_LAYERS if f"{layer}.weight" in shapes)


def _without_prefix(tensors: Tensors, shapes: Shapes) -> Tensors:
    """A checkpoint's names may all start with something, such as `module.`."""
    mark = f"{_first_layer(shapes)}.weight"
    prefixes = [name.removesuffix(mark) for name in tensors if f".{name}".endswith(f".{mark}")]
    prefix = min(prefixes, key=len, default="")
    return {name.removeprefix(prefix): value for name, value in tensors.items()}


def _sized_by(tensors: Tensors, preset: Preset, shapes: Shapes) -> Preset:
    first = _first_layer(shapes)
    last = [name for name in shapes if name.endswith(".bias")][-1].removesuffix(".bias")
    channels = tensor(tensors, f"{first}.weight").size // outputs(tensors, FIRST_LAYERS[first])
    settings = dict(preset.settings)
    if preset.name in pointnet2.LEVELS:  # Its first layer also reads a neighbour's offset.
        repeats = pointnet2.repeats_xyz(preset.name) and channels >= 6
        if settings.setdefault("repeat_xyz", "yes" if repeats else "no") == "yes":
            channels -= 3
    return Preset(preset.name, settings, channels, outputs(tensors, last))
