"""Seeded weights that expose the mistakes which trained weights hide."""

import numpy as np

from reference.architecture import Architecture, Shapes


def random_tensors(shapes: Shapes, seed: int = 0) -> dict[str, np.ndarray]:
    """float32 tensors that keep activations near 1.

    Each BatchNorm gets statistics far from the identity. A quarter of its scales are negative
    and one is zero, and one channel is shifted down so that its maximum is negative.
    """
    generator = np.random.default_rng(seed)
    tensors = {}
    for name, shape in shapes.items():
        layer, _, part = name.rpartition(".")
        is_batch_norm = f"{layer}.running_var" in shapes
        if part == "running_var":
            value = generator.uniform(0.5, 2.0, shape)
        elif part == "weight" and is_batch_norm:
            value = generator.uniform(0.7, 1.5, shape)
            value[1::4] *= -1
            value[2:3] = 0
        elif part == "weight":
            value = generator.normal(0.0, shape[1] ** -0.5, shape)
            if layer.endswith("stn.fc3"):
                value *= shape[0] ** -0.25 / 2  # Keeps the transform's norm near the identity's.
        elif layer.endswith("stn.fc3"):
            value = generator.normal(0.0, 0.02, shape)
        else:
            value = generator.normal(0.0, 0.3, shape)
            if part == "bias" and is_batch_norm:
                value[3:4] = -4
        tensors[name] = value.astype(np.float32)
    return tensors


def random_pointnet(architecture: Architecture, seed: int = 0) -> dict[str, np.ndarray]:
    return random_tensors(architecture.shapes(), seed)
