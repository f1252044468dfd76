"""Time onecu with and without skipping, on clouds that make skipping harder than 3D MNIST does.

Weights for six channels are timed on the meshes alone, with their normals.
The exit status is 1 if skipping changes a result. Times are only reported.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import trimesh

from bench.program import Program, add_input_flags, saved_weights
from bench.table import markdown
from harness.program import find_program
from reference.architecture import inputs
from reference.clouds import Cloud, read_clouds, write_clouds
from reference.command import InputError, positive, reading, run
from reference.weights import read_pointnet

MESH_POINTS = 20_000
NOISE_POINTS = 8_500  # About the smallest clouds that are sorted.
OUTLIER_RADII = 20  # Much further, and trained weights overflow fp16.
# Points so close that their activations differ only by roundings, so that nothing can be ruled out.
SPECK_CENTRE, SPECK_SIZE = 0.3, 1e-3


def without_repeats(points: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(points).view(f"V{points[0].nbytes}").ravel()
    return points[np.unique(rows, return_index=True)[1]]


def with_outlier(points: np.ndarray) -> np.ndarray:
    centre = points.mean(axis=0)
    radius = np.linalg.norm(points - centre, axis=1).max()
    return np.vstack([points, centre + np.array([OUTLIER_RADII * radius, 0, 0])])


def mesh_samples(paths: list[Path], count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Points and normals. Each is of the next mesh, in the unit sphere, and turned at random."""
    pools = []
    for path in paths:
        with reading(path, "a mesh"):
            mesh = trimesh.load_mesh(path)
            points, faces = trimesh.sample.sample_surface(mesh, 10 * MESH_POINTS, seed=0)[:2]
        points -= points.mean(axis=0)
        points /= np.linalg.norm(points, axis=1).max()
        pools.append(np.stack([points, mesh.face_normals[faces]], axis=1))
    for index in range(count):
        first = rng.integers(9 * MESH_POINTS)
        turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        sample = pools[index % len(pools)][first : first + MESH_POINTS]
        yield (sample.reshape(-1, 3) @ turn).reshape(-1, 6)


def cases(
    clouds: list[np.ndarray], meshes: list[Path], with_normals: bool
) -> Iterator[tuple[str, Iterator[np.ndarray]]]:
    rng = np.random.default_rng(0)
    if with_normals:
        yield "Meshes with normals", mesh_samples(meshes, len(clouds), rng)
        return
    yield "No repeats, shuffled", (c[rng.permutation(len(c))] for c in map(without_repeats, clouds))
    if meshes:
        yield "Samples of meshes", (c[:, :3] for c in mesh_samples(meshes, len(clouds), rng))
    yield "One far outlier each", map(with_outlier, clouds)
    yield "Uniform noise", (rng.uniform(-1, 1, (NOISE_POINTS, 3)) for _ in clouds)
    yield "Specks", (SPECK_CENTRE + SPECK_SIZE * without_repeats(c) for c in clouds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.skipping", description=__doc__)
    add_input_flags(parser)
    add = parser.add_argument
    add("--meshes", type=Path, nargs="+", default=[], help="PLY, OFF or OBJ files to sample")
    add("--count", type=positive, help="use only the file's first COUNT clouds")
    args = parser.parse_args()
    with_normals = inputs(read_pointnet(args.weights), "feat.conv1") == 6
    if with_normals and not args.meshes:
        raise InputError(f"{args.weights}: takes normals, so it needs --meshes")
    program = Program(find_program())
    if program.info()["device"] != "cuda":
        raise InputError(f"{program.path}: has no usable GPU; see its `info` command")
    clouds = [
        c.points[:, :3].astype(np.float32) for c in islice(read_clouds(args.data), args.count)
    ]
    rows, changed = [], []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "clouds.h5")
        flags = ["--weights", str(saved_weights(args.weights, folder)), "--data", str(data)]
        for name, points in cases(clouds, args.meshes, with_normals):
            write_clouds(data, (Cloud(str(i), p.astype(np.float32)) for i, p in enumerate(points)))
            skipped, dense = (
                program.measure(name, flags + extra, 5, Path(folder)) for extra in ([], ["--dense"])
            )
            assert skipped.graded_ms and dense.graded_ms
            if not np.array_equal(skipped.logp, dense.logp):
                changed.append(name)
            rows.append(
                {
                    "Clouds": name,
                    "Resident ms": f"{skipped.resident_ms:.1f}",
                    "Resident, dense": f"{dense.resident_ms:.1f}",
                    "Graded ms": f"{skipped.graded_ms:.1f}",
                    "Graded, dense": f"{dense.graded_ms:.1f}",
                    "Graded ratio": f"{dense.graded_ms / skipped.graded_ms:.2f}",
                }
            )
    print(f"{program.machine()}; {len(clouds):,} clouds; medians of 5\n\n{markdown(rows)}")
    for name in changed:
        print(f"FAILED {name}: skipping changes the log-probabilities", file=sys.stderr)
    return 1 if changed else 0


if __name__ == "__main__":
    run(main)
