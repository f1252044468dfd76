"""Turn MNIST IDX files into a 3D MNIST file, point for point as the course has it."""

import argparse
from collections.abc import Iterator

import numpy as np

from reference.clouds import Cloud, write_clouds
from reference.command import InputError, positive, run
from reference.idx import read_digits

DEPTH = 6.0  # An inked pixel becomes a 1 x 1 x DEPTH box.
# The data set was turned by a quarter in floating point, where this cosine is 6e-17, not 0.
COS_QUARTER_TURN = np.cos(np.pi / 2)


def _box_surface() -> tuple[np.ndarray, np.ndarray]:
    """A box's samples as [(row, column, depth), 650], and their outward directions."""
    across, along = np.linspace(-0.5, 0.5, 5), np.linspace(-DEPTH / 2, DEPTH / 2, 30)
    samples, directions = [], []
    for axis, sign in ((2, 1), (2, -1), (0, -1), (0, 1), (1, -1), (1, 1)):
        ticks = [across, across, along]
        ticks[axis] = ticks[axis][[-1 if sign > 0 else 0]]
        depth, row, column = np.meshgrid(ticks[2], ticks[0], ticks[1], indexing="ij")
        samples.append(np.stack([row.ravel(), column.ravel(), depth.ravel()]))
        directions.append(np.zeros((3, row.size), int))
        directions[-1][axis] = sign
    return np.hstack(samples), np.hstack(directions)


BOX_SAMPLES, BOX_DIRECTIONS = _box_surface()
BOX_NORMALS = np.column_stack([BOX_DIRECTIONS[2], BOX_DIRECTIONS[1], -BOX_DIRECTIONS[0]]) * 1.0


def _visible_samples(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inked pixels' rows and columns, and which samples of each box no neighbour covers."""
    ink = np.pad(image != 0, 1)
    rows, columns = np.nonzero(ink)
    covered = ink[rows[:, None] + BOX_DIRECTIONS[0], columns[:, None] + BOX_DIRECTIONS[1]]
    return rows, columns, ~covered | (BOX_DIRECTIONS[2] != 0)


def digit_points(image: np.ndarray) -> np.ndarray:
    """float64 [points, 3]: the surface of the extruded digit, centred, its longest side 1."""
    rows, columns, visible = _visible_samples(image)
    centres = np.stack([rows, columns, np.zeros_like(rows)])
    axes = [(centres[i, :, None] + BOX_SAMPLES[i])[visible] for i in range(3)]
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
