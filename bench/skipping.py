"""Time onecu with and without skipping, on clouds that make skipping harder than 3D MNIST does.

Weights for six channels are timed on the meshes alone, with their normals.
The exit status is 1 if skipping changes a result. Times are only reported.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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

REPEATS = 5
MESH_POINTS = 20_000
NOISE_POINTS = 8_500  # About the smallest clouds that are sorted.
OUTLIER_RADII = 20  # Much further, and trained weights overflow fp16.
# Points so close that their activations differ only by roundings, so that nothing can be ruled out.
SPECK_CENTRE, SPECK_SIZE = 0.3, 1e-3


def without_repeats(points: np.ndarray) -> np.ndarray:
    rows = points[np.lexsort(points.T)]
    return np.compress(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)), rows, axis=0)


def with_outlier(points: np.ndarray) -> np.ndarray:
    centre = points.mean(axis=0)
    radius = np.linalg.norm(points - centre, axis=1).max()
    return np.vstack([points, centre + np.array([OUTLIER_RADII * radius, 0, 0])])


def mesh_samples(paths: list[Path], count: int) -> Iterator[np.ndarray]:
    """Points and normals. Each is of the next mesh, in the unit sphere, and turned at random."""
    pools, rng = [], np.random.default_rng(0)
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
    """Each kind's name and clouds. The kinds may be drawn in different threads."""
    if with_normals:
        yield "Meshes with normals", mesh_samples(meshes, len(clouds))
        return
    with ThreadPoolExecutor() as pool:
        distinct = list(pool.map(without_repeats, clouds))
    order, noise = np.random.default_rng(0), np.random.default_rng(1)
    yield "No repeats, shuffled", (c[order.permutation(len(c))] for c in distinct)
    if meshes:
        yield "Samples of meshes", (c[:, :3] for c in mesh_samples(meshes, len(clouds)))
    yield "One far outlier each", map(with_outlier, clouds)
    yield "Uniform noise", (noise.uniform(-1, 1, (NOISE_POINTS, 3)) for _ in clouds)
    yield "Specks", (SPECK_CENTRE + SPECK_SIZE * c for c in distinct)


def changes_a_result(program: Program, flags: list[str], predictions: Path) -> bool:
    skipped, dense = (program.log_probabilities(flags + f, predictions) for f in ([], ["--dense"]))
    return not np.array_equal(skipped, dense)


def timed_row(program: Program, name: str, flags: list[str]) -> dict[str, str]:
    skipped, dense = (program.timing(flags + extra, REPEATS) for extra in ([], ["--dense"]))
    return {
        "Clouds": name,
        "Resident ms": f"{skipped['resident_ms']:.1f}",
        "Resident, dense": f"{dense['resident_ms']:.1f}",
        "Graded ms": f"{skipped['graded_ms']:.1f}",
        "Graded, dense": f"{dense['graded_ms']:.1f}",
        "Graded ratio": f"{dense['graded_ms'] / skipped['graded_ms']:.2f}",
    }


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
    with tempfile.TemporaryDirectory() as folder:
        weights = saved_weights(args.weights, folder)

        def write_and_check(case: tuple[str, Iterator[np.ndarray]]) -> tuple[str, list[str], bool]:
            name, points = case
            data = Path(folder, f"{name}.h5")
            write_clouds(data, (Cloud(str(i), p.astype(np.float32)) for i, p in enumerate(points)))
            flags = ["--weights", str(weights), "--data", str(data)]
            return name, flags, changes_a_result(program, flags, data.with_suffix(".csv"))

        # Only the timed runs need the machine to themselves.
        with ThreadPoolExecutor() as pool:
            checked = list(pool.map(write_and_check, cases(clouds, args.meshes, with_normals)))
        rows = [timed_row(program, name, flags) for name, flags, _ in checked]
    print(f"{program.machine()}; {len(clouds):,} clouds; medians of {REPEATS}\n\n{markdown(rows)}")
    changed = [name for name, _, differs in checked if differs]
    for name in changed:
        print(f"FAILED {name}: skipping changes the log-probabilities", file=sys.stderr)
    return 1 if changed else 0


if __name__ == "__main__":
    run(main)
