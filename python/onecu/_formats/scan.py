"""What every reader is given, and what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from onecu._native import Error

MESH_POINTS = 2048
MAX_MESH_POINTS = 100_000_000
MAX_POINTS = 1_000_000_000
XYZ = ("x", "y", "z")
NORMALS = ("nx", "ny", "nz")
COLOURS = ("red", "green", "blue")
NAME_THE_COLUMNS = "name the columns in order with --columns, such as id x y z"


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_cloud`, which describes them."""

    channels: int = 3
    fields: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    decimal: str | None = None
    mesh_points: int = MESH_POINTS
    seed: int = 0
    keeps_nan: bool = False  # Whether a PCD file's points without a position keep their places.
    checks_rows: bool = False  # Whether uneven rows are refused even though `columns` is given.

    @staticmethod
    def of(
        channels: int | None = None,
        fields: Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        decimal: str | None = None,
        mesh_points: int = MESH_POINTS,
        seed: int = 0,
    ) -> "ReadOptions":
        """Checks a caller's arguments."""
        chosen = split_names(fields)
        if channels is None:
            channels = len(chosen) or 3
        if chosen and len(chosen) != channels:
            raise Error(f"{channels} channels are needed, and {len(chosen)} fields are named")
        if channels < 3 or seed < 0 or not 1 <= mesh_points <= MAX_MESH_POINTS:
            raise Error(
                f"channels or fields must be at least 3, mesh_points 1 to {MAX_MESH_POINTS} "
                "and seed at least 0"
            )
        if decimal not in (None, ".", ","):
            raise Error(f'decimal must be "." or ",", not {decimal!r}')
        return ReadOptions(channels, chosen, split_names(columns), decimal, mesh_points, seed)


def split_names(names: Sequence[str] | None) -> tuple[str, ...]:
    """Takes ["x", "y", "z"], and "x,y,z" too."""
    if names is None or len(names) == 0:
        return ()
    text = names if isinstance(names, str) else ",".join(map(str, names))
    split = tuple(name.strip() for name in text.split(","))
    if not all(split):
        raise Error(f'a name is blank in "{text}"')
    return split


@dataclass
class Scan:
    """A file's points as columns, which are only converted when they are chosen."""

    titles: list[str]  # One for each column; empty where the file gives it no name.
    read: Callable[[Sequence[int]], np.ndarray]  # Gives [points, those columns].
    # The columns that may be taken by position. It is None in a format that names all its fields.
    in_order: list[int] | None = None
    notes: list[str] = field(default_factory=list)  # What the reader guessed or left out.

    @staticmethod
    def of_fields(fields: dict[str, np.ndarray]) -> "Scan":
        return Scan(list(fields), column_reader(list(fields.values())))


def column_reader(columns: list[np.ndarray]) -> Callable[[Sequence[int]], np.ndarray]:
    return lambda chosen: np.stack([columns[i] for i in chosen], axis=1)


def require_count(found: int, declared: int, things: str) -> None:
    if found != declared:
        raise ValueError(f"it has {found} of its {declared} {things}")


def require_point_limit(declared: int) -> None:
    if not 0 <= declared <= MAX_POINTS:
        raise ValueError(f"it declares {declared} points, and the limit is {MAX_POINTS}")


def require_rows_of_points(rows: int, width: int) -> None:
    """Refuses unnamed numbers that are likelier to be [channels, points]."""
    if 0 < rows <= 16 and width > max(9, 3 * rows):
        raise ValueError(
            f"its shape is [{rows}, {width}], and each point must be a row: transpose it, or if "
            f"these are {rows} points, {NAME_THE_COLUMNS}"
        )


def measured(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Drops the points with a NaN coordinate, which marks a direction that gave no return."""
    axes = [np.isnan(values) for name, values in fields.items() if name.lower() in XYZ]
    if not axes or not (missing := np.any(axes, axis=0)).any():
        return fields
    return {name: values[~missing] for name, values in fields.items()}
