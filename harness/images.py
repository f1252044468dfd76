"""The sizes of the layers that take images: conv2d, maxpool2d and batchnorm2d."""

from dataclasses import dataclass

import numpy as np

IMAGE_LAYERS = ("conv2d", "maxpool2d", "batchnorm2d")
# Heights and widths, beyond the least that the window needs. Later cases draw theirs at random.
SPARE_SIZES = ((7, 7), (0, 0), (1, 32), (12, 5), (26, 27), (33, 0), (2, 3), (15, 16), (54, 9))

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """PyTorch's arguments, each as (height, width)."""

    kernel_size: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    ceil_mode: bool = False

    def flags(self) -> list[str]:
        """For `onecu dump`."""
        pairs = ("--kernel-size", *self.kernel_size, "--stride", *self.stride)
        words = (*pairs, "--padding", *self.padding, *["--ceil-mode"] * self.ceil_mode)
        return [str(word) for word in words]

    def least_size(self) -> np.ndarray:
        return np.maximum(np.subtract(self.kernel_size, np.multiply(self.padding, 2)), 1)

    def output_size(self, size: tuple[int, ...]) -> tuple[int, ...]:
        stride, started = np.array(self.stride), np.add(size, self.padding)
        room = started + self.padding - np.array(self.kernel_size)
        places = room // stride + 1
        if self.ceil_mode:  # A last window may hang over, if it starts before the padding does.
            places += (room % stride > 0) & (places * stride < started)
        return tuple(places.tolist())


def random_images(
    name: str, channels: int, window: Window, index: int, generator: np.random.Generator
) -> np.ndarray:
    spare = SPARE_SIZES[index] if index < len(SPARE_SIZES) else generator.integers(40, size=2)
    # A variance of very few values can be nearly zero, and magnifies rounding.
    size = np.add(spare, (2, 3) if name == "batchnorm2d" else window.least_size())
    values = generator.normal(size=(1 + index % 3, channels or 1 + index % 5, *size))
    if name == "maxpool2d":  # In turn: any values, tied maxima, and negative maxima.
        return (values, values.round(), -1 - np.abs(values))[index // 2 % 3]
    return values + generator.normal(size=(channels, 1, 1))
