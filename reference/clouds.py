"""The course's cloud files: one HDF5 group per cloud, with `points` and an attribute `label`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from onecu_files.atomic import replacing_hdf5
from reference.command import InputError, reading


@dataclass(frozen=True)
class Cloud:
    name: str
    points: np.ndarray  # [points, channels]
    label: int | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # Written beside `points`.


def read_clouds(path: Path | str, names: Iterable[str] | None = None) -> Iterator[Cloud]:
    """The named clouds, or all of them in the file's order ("0", "1", "10", ...)."""
    with reading(Path(path), "an HDF5 file of clouds"), h5py.File(path) as file:
        if not len(file):
            raise InputError(f"{path}: holds no clouds")
        for name in file if names is None else names:
            if f"{name}/points" not in file:
                raise InputError(f'{path}: has no group "{name}" with a dataset "points"')
            points, label = file[name]["points"][()], file[name].attrs.get("label")
            if points.ndim != 2 or not len(points) or points.shape[1] < 3:
                raise InputError(
                    f'{path}: cloud "{name}" has shape {list(points.shape)}, '
                    "not [1 or more points, 3 or more channels]"
                )
            if not np.isfinite(points).all():
                raise InputError(f'{path}: cloud "{name}" has a NaN or infinite coordinate')
            yield Cloud(name, points, None if label is None else int(np.asarray(label).item()))


def write_clouds(path: Path | str, clouds: Iterable[Cloud], compress: bool = False) -> None:
    with replacing_hdf5(Path(path)) as (file, require_written):
        for cloud in clouds:
            require_written()
            group = file.create_group(cloud.name)
            for name, value in ({"points": cloud.points} | cloud.extras).items():
                group.create_dataset(name, data=value, compression="gzip" if compress else None)
            if cloud.label is not None:
                group.attrs["label"] = np.int64(cloud.label)
