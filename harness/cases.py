"""The inputs: one folder per case, with input.npy and, for a model, offsets.npy.

An image layer's case also has output.grad.npy, which starts the backward pass, and a part model's
has categories.npy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.images import IMAGE_LAYERS, Window, random_images
from harness.settings import MAX_POINTS
from harness.subject import Subject
from reference.command import InputError, reading

# Sizes on and beside the edges of warps and tiles. Later cases draw theirs at random.
CLOUD_SIZES = (
    (128,),
    (1,),
    (10, 11),
    (129,),
    (32, 32, 32),
    (127, 1, 65),
    (257,),
    (63, 64, 2),
    (3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2),
    (513, 31),
)
# Large enough for pruning to leave work out. The others end on and beside the edges of tiles.
LARGE_CLOUD_SIZES = (12_001, 2048, 1023)
LENGTHS = (128, 1, 33, 129, 32, 127, 257, 2, 65, 1025)
TRAINING_CLOUDS = 15
PRESET_TRAINING_SIZES = (70, 33, 129, 20)  # Some are fewer than a level's centres.
LEADING_SHAPES = ((4,), (1,), (3, 17), (2, 3, 5), (33,), (2, 64), (1, 1, 1), (129,), (5, 1), (7,))


@dataclass(frozen=True)
class Case:
    folder: Path
    input: np.ndarray
    offsets: np.ndarray  # [clouds + 1]
    gradient: np.ndarray | None = None  # At the output.
    categories: np.ndarray | None = None

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def clouds(self) -> list[np.ndarray]:
        return np.split(self.input, self.offsets[1:-1])


def write_cases(folder: Path, subject: Subject, count: int, seed: int, points: int | None) -> None:
    for index in range(count):
        generator = np.random.default_rng([seed, index])
        case = folder / str(index)
        case.mkdir()
        if subject.target == "model":
            sizes = _cloud_sizes(index, points, generator)
            values = np.concatenate([_cloud(subject, size, generator) for size in sizes])
            _write_layout(case, subject, sizes, generator)
        elif subject.name in IMAGE_LAYERS:
            window = subject.window or Window()
            values = random_images(subject.name, subject.channels, window, index, generator)
            gradient = generator.normal(size=subject.output_shape(values.shape))
            np.save(case / "output.grad.npy", np.float32(gradient))
        else:
            values = _tensor(subject, index, points, generator)
        np.save(case / "input.npy", values.astype(np.float32))


def large_case(folder: Path, subject: Subject, seed: int) -> Case:
    """Writes a model's case of large clouds into the new `folder`."""
    generator = np.random.default_rng(seed)
    clouds = [_cloud(subject, size, generator) for size in LARGE_CLOUD_SIZES]
    folder.mkdir()
    _write_layout(folder, subject, LARGE_CLOUD_SIZES, generator)
    np.save(folder / "input.npy", np.concatenate(clouds).astype(np.float32))
    return read_case(folder, subject)


def training_batch(
    subject: Subject, index: int, points: int | None, generator: np.random.Generator
) -> list[np.ndarray]:
    """Enough clouds for a steady variance. Unless `points` is given, one has repeated points.

    A preset's module takes clouds of one size.
    """
    count = TRAINING_CLOUDS + index % 3
    if points or subject.preset:
        sizes = [points or PRESET_TRAINING_SIZES[index % len(PRESET_TRAINING_SIZES)]] * count
    else:
        sizes = [*generator.integers(2, 16, count - 2).tolist(), 1, LENGTHS[index % 6] + 2]
    clouds = [_cloud(subject, size, generator).astype(np.float32) for size in sizes]
    if not points:
        repeated = np.concatenate([clouds[0], clouds[0][::2]])
        clouds[0] = repeated[-sizes[0] :] if subject.preset else repeated
    return clouds


def case_folders(folder: Path) -> list[Path]:
    """In the order of their numbers."""
    found = [file.parent for file in folder.glob("*/input.npy")]
    return sorted(found, key=lambda case: (len(case.name), case.name))


def read_case(folder: Path, subject: Subject) -> Case:
    file = folder / "input.npy"
    with reading(file, "a NumPy array"):
        values = np.load(file)
    dimensions = {"op": (2, 3, 4), "conv1d": (3,), "batchnorm1d": (2, 3)}
    dimensions |= dict.fromkeys(IMAGE_LAYERS, (4,))
    allowed = dimensions.get(subject.target) or dimensions.get(subject.name, (2,))
    if (
        values.dtype != np.float32
        or values.ndim not in allowed
        or not values.size
        or subject.channels not in (0, values.shape[1])
    ):
        raise InputError(
            f"{file}: {values.dtype} {list(values.shape)} is no input for {subject}; "
            "use --mode regenerate"
        )
    offsets, file = np.array([0, len(values)]), folder / "offsets.npy"
    if file.exists():
        with reading(file, "offsets"):
            offsets = np.load(file).astype(np.int64, casting="safe")
            rising = offsets.ndim == 1 and np.all(np.diff(offsets) > 0)
            if not rising or offsets[0] != 0 or offsets[-1] != len(values):
                raise InputError(f"{file}: offsets must rise from 0 to {len(values)}")
    gradient = _read_gradient(folder, subject, values)
    return Case(folder, values, offsets, gradient, _read_categories(folder, subject, offsets))


def _write_layout(
    case: Path, subject: Subject, sizes: Sequence[int], generator: np.random.Generator
) -> None:
    np.save(case / "offsets.npy", np.cumsum([0, *sizes], dtype=np.int64))
    if subject.categories:
        np.save(case / "categories.npy", generator.integers(subject.categories, size=len(sizes)))


def _read_categories(folder: Path, subject: Subject, offsets: np.ndarray) -> np.ndarray | None:
    if not subject.categories:
        return None
    file = folder / "categories.npy"
    if file.exists():
        with reading(file, "a NumPy array"):
            categories: np.ndarray = np.load(file)
        fits = categories.dtype == np.int64 and categories.shape == (len(offsets) - 1,)
        if fits and np.isin(categories, range(subject.categories)).all():
            return categories
    raise InputError(f"{file}: does not hold a category for each cloud; use --mode regenerate")


def _read_gradient(folder: Path, subject: Subject, values: np.ndarray) -> np.ndarray | None:
    shape, file = subject.output_shape(values.shape), folder / "output.grad.npy"
    if shape is None:
        return None
    with reading(file, "a NumPy array"):
        gradient: np.ndarray = np.load(file)
    if gradient.dtype != np.float32 or gradient.shape != shape:
        raise InputError(f"{file}: is not float32 {list(shape)}; use --mode regenerate")
    return gradient


def _cloud_sizes(index: int, points: int | None, generator: np.random.Generator) -> list[int]:
    if points:
        return [points] * min(1 + index % 3, MAX_POINTS // points)
    if index < len(CLOUD_SIZES):
        return list(CLOUD_SIZES[index])
    return [int(size) for size in generator.integers(1, 200, 1 + index % 3)]


def _cloud(subject: Subject, size: int, generator: np.random.Generator) -> np.ndarray:
    """Points in a box that is off centre, so that padding with zeros changes the maxima."""
    shape = (size, subject.channels)
    if subject.name == "stnkd":  # Its input comes out of a ReLU.
        return generator.normal(size=shape).clip(min=0)
    sides = generator.uniform(0.2, 1.0, subject.channels)
    return (generator.random(shape) - generator.random(subject.channels)) * sides


def _tensor(
    subject: Subject, index: int, points: int | None, generator: np.random.Generator
) -> np.ndarray:
    length = points or (LENGTHS[index] if index < len(LENGTHS) else int(generator.integers(1, 300)))
    if subject.target == "op":
        values = generator.normal(size=(*LEADING_SHAPES[index % len(LEADING_SHAPES)], length))
        # In turn: any values, tied maxima, and negative maxima.
        return (values, values.round(), -1 - np.abs(values))[index % 3]
    if subject.name == "linear" or (subject.name == "batchnorm1d" and index % 2):
        return generator.normal(size=(length, subject.channels))
    return generator.normal(size=(1 + index % 3, subject.channels, length))
