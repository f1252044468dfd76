"""Turn MNIST IDX files into a 3D MNIST file, point for point as the course has it."""

import argparse
import itertools
from collections.abc import Iterator

import numpy as np

from reference.clouds import Cloud, write_clouds
from reference.command import InputError, positive, run
from reference.idx import read_digits

DEPTH = 6.0  # An inked pixel becomes a 1 x 1 x DEPTH box.
# The data set was turned by a quarter in floating point, where this cosine is 6e-17, not 0.
COS_QUARTER_TURN = np.cos(np.pi / 2)
# The outward direction of each face of a box, as (row, column, depth), in the data set's order.
FACES = np.array([(0, 0, 1), (0, 0, -1), (-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0)])


def _face_samples(direction: np.ndarray) -> np.ndarray:
    """[(row, column, depth), samples]: a grid with 5 ticks across a box and 30 along it."""
    rows, columns, depths = (
        [side * size / 2] if side else np.linspace(-size / 2, size / 2, ticks)
        for side, size, ticks in zip(direction, (1, 1, DEPTH), (5, 5, 30), strict=True)
    )
    return np.array([(r, c, d) for d, r, c in itertools.product(depths, rows, columns)]).T


BOX_SAMPLES = np.hstack([_face_samples(face) for face in FACES])
FACE_SIZES = [_face_samples(face).shape[1] for face in FACES]
BOX_NORMALS = (FACES[:, ::-1] * (1, 1, -1)).repeat(FACE_SIZES, axis=0).astype(float)


def _visible_samples(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inked pixels' rows and columns, and which samples of each box no neighbour covers."""
    ink = np.pad(image != 0, 1)
    rows, columns = np.nonzero(ink)
    covered = ink[rows[:, None] + FACES[:, 0], columns[:, None] + FACES[:, 1]]
    return rows, columns, (~covered | (FACES[:, 2] != 0)).repeat(FACE_SIZES, axis=1)


def digit_points(image: np.ndarray) -> np.ndarray:
    """float64 [points, 3]: the surface of the extruded digit, centred, its longest side 1."""
    rows, columns, visible = _visible_samples(image)
    counts = np.count_nonzero(visible, axis=1)
    axes = [np.broadcast_to(offsets, visible.shape)[visible] for offsets in BOX_SAMPLES]
    axes[0] += rows.repeat(counts)
    axes[1] += columns.repeat(counts)
    longest = max(axes, key=np.ptp)
    low, size = longest.min(), np.ptp(longest)
    scaled = [(axis - low) / size for axis in axes]
    # A running sum rounds as the data set's mean did; NumPy's pairwise sum does not.
    row, column, depth = (axis - axis.cumsum()[-1] / axis.size for axis in scaled)
    return np.column_stack([COS_QUARTER_TURN * row + depth, column, COS_QUARTER_TURN * depth - row])


def digit_normals(image: np.ndarray) -> np.ndarray:
    normals: np.ndarray = BOX_NORMALS[np.nonzero(_visible_samples(image)[2])[1]]
    return normals


def digit_clouds(
    images: np.ndarray, labels: np.ndarray, points_only: bool = True
) -> Iterator[Cloud]:
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        extras = {}
        if not points_only:
            extras = {"img": np.pad(image, 1) / 256, "normals": digit_normals(image)}
        yield Cloud(str(index), digit_points(image), int(label), extras)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reference.mnist3d", description=__doc__)
    parser.add_argument("images", help="an IDX file of images, plain or .gz")
    parser.add_argument("labels", help="an IDX file of labels, plain or .gz")
    parser.add_argument("out", help="the HDF5 file to write")
    parser.add_argument("--count", type=positive, help="convert only the first COUNT digits")
    parser.add_argument("--no-compress", action="store_true", help="larger, but faster to use")
    parser.add_argument("--points-only", action="store_true", help="leave out img and normals")
    args = parser.parse_args()
    images, labels = read_digits(args.images, args.labels)
    if args.count and args.count > len(images):
        raise InputError(
            f"{args.images}: has {len(images)} images, fewer than --count {args.count}"
        )
    clouds = digit_clouds(images[: args.count], labels[: args.count], args.points_only)
    write_clouds(args.out, clouds, compress=not args.no_compress)


if __name__ == "__main__":
    run(main)
