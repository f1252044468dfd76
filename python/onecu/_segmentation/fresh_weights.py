"""Adapts a new PointNet++'s weights to a short training run."""

from collections.abc import Mapping

import numpy as np

# The first layer of a level's scale, as each family names it, and its columns for the offsets.
FIRST_LAYERS = (
    ("sa{number}.mlp_convs.0.weight", slice(0, 3)),
    ("sa{number}.conv_blocks.{scale}.0.weight", slice(-3, None)),
    ("SA_modules.{level}.mlps.{scale}.0.weight", slice(0, 3)),
)


def with_strong_offsets(
    tensors: Mapping[str, np.ndarray], settings: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """Those of `tensors` that change if each offset is weighed as a share of half its radius.

    A neighbour's offset from its centre is far smaller than the features beside it, so a new model
    is almost blind to local shape, and takes long to learn thin things such as poles. PointNeXt
    divides offsets by the radius for that reason. Scaling the first weights keeps the architecture.
    """
    changed = {}
    levels = settings["radii"].split(",") if "radii" in settings else []
    for level, radii in enumerate(levels):
        for scale, radius in enumerate(radii.split("/")):
            for pattern, columns in FIRST_LAYERS:
                name = pattern.format(number=level + 1, level=level, scale=scale)
                if name in tensors:
                    changed[name] = tensors[name].copy()
                    changed[name][:, columns] *= 2 / float(radius)
    return changed
