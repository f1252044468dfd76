"""Chooses a cloud's channels among a file's columns, and says what it had to guess."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onecu._formats.scan import COLOURS, NAME_THE_COLUMNS, NORMALS, XYZ, ReadOptions, Scan
from onecu._formats.titles import axis_of, find_axes, meaning, plain
from onecu._native import Error


class Cloud(NamedTuple):
    points: np.ndarray
    fields: tuple[str, ...] | None  # None if a channel has no name.
    notes: list[str]


class _Chooser:
    def __init__(self, scan: Scan, name: object) -> None:
        self.titles, self.in_order, self.name = scan.titles, scan.in_order, name
        self.meanings = [meaning(title) for title in scan.titles]
        self.named_axes = find_axes(scan.titles)
        self.guessed = False

    def refuse(self, cause: str) -> Error:
        return Error(f"{self.name}: {cause}")

    def describe(self, columns: Sequence[int]) -> str:
        return ", ".join(self.titles[i] or f"column {i + 1}" for i in columns)

    def contents(self) -> str:
        if not any(self.titles):
            return f"its {len(self.titles)} columns have no names, so {NAME_THE_COLUMNS}"
        titles = [title for title in self.titles if title]
        return f"choose with --fields among {', '.join(titles[:40])}" + ", ..." * (len(titles) > 40)

    def axes(self) -> list[int]:
        if self.named_axes:
            self.guessed |= [plain(self.titles[i]) for i in self.named_axes] != list(XYZ)
            return self.named_axes
        if self.in_order is None:
            raise self.refuse(f"has no fields x, y and z; {self.contents()}")
        if len(self.in_order) < 3:
            raise self.refuse(f"3 channels are needed, and it has {len(self.in_order)}")
        for axis, column in zip(XYZ, self.in_order, strict=False):
            named = [i for i, title in enumerate(self.titles) if plain(title) == axis]
            if named not in ([], [column]):
                raise self.refuse(
                    f"the header has {len(named)} columns named {axis}, and does not name x, y "
                    f"and z once each; {NAME_THE_COLUMNS}"
                )
        first = tuple(self.meanings[i] for i in self.in_order[:3])
        if first in (COLOURS, NORMALS) or plain(self.titles[self.in_order[0]]) == "intensity":
            raise self.refuse(f"no column is named x, y or z; {self.contents()}")
        self.guessed |= any(self.titles)
        return self.in_order[:3]

    def following(self, axes: list[int]) -> list[int]:
        return [i for i in self.in_order or () if i > max(axes)]

    def find(self, field: str) -> int | None:
        for spell in (str, plain, meaning):
            found = [i for i, title in enumerate(self.titles) if spell(title) == spell(field)]
            if len(found) == 1 and self.titles[found[0]]:
                return found[0]
            if len(found) > 1 and meaning(field) not in XYZ:
                raise self.refuse(f"{len(found)} columns could be {field}: {self.describe(found)}")
        return None

    def by_name(self, fields: Sequence[str]) -> list[int]:
        columns = [self.find(field) for field in fields]
        for channel, field in enumerate(fields):
            if self.named_axes and field in XYZ and columns[channel] in self.named_axes:
                columns[channel] = self.named_axes[XYZ.index(field)]  # Points_1 may be x or y.
            is_coordinate = channel < 3 or meaning(field) in XYZ
            if columns[channel] is None and is_coordinate and (k := axis_of(field)) is not None:
                columns[channel] = self.axes()[k]
        missing = [field for field, column in zip(fields, columns, strict=True) if column is None]
        # Unnamed columns stand for the missing fields only if there is one for each.
        spare = [i for i in self.in_order or () if i not in columns]
        if missing and (len(spare) != len(missing) or any(self.titles[i] for i in spare)):
            raise self.refuse(f"has no field {', '.join(missing)}; {self.contents()}")
        self.guessed |= bool(missing)
        return [spare.pop(0) if column is None else column for column in columns]

    def by_count(self, channels: int) -> list[int]:
        axes = self.axes()
        usual = {3: (), 4: ("intensity",), 6: NORMALS}.get(channels)
        if usual is not None and set(usual) <= set(self.meanings):
            self.guessed |= channels == 4
            return axes + [i for field in usual if (i := self.find(field)) is not None]
        extra = self.following(axes)[: channels - 3]
        taken = {self.meanings[i] for i in extra}
        splits_a_triple = any(
            set(triple) <= set(self.meanings) and 0 < len(taken & set(triple)) < 3
            for triple in (NORMALS, COLOURS)
        )
        if len(extra) < channels - 3 or splits_a_triple:
            if len(self.titles) < channels or not any(self.titles):
                count = len(self.in_order or self.titles)
                raise self.refuse(f"{channels} channels are needed, and it has {count}")
            raise self.refuse(f"{channels} channels are needed; {self.contents()}")
        self.guessed |= any(self.titles)
        return axes + extra


def choose_columns(scan: Scan, options: ReadOptions, name: object) -> tuple[list[int], list[str]]:
    """The column of each channel, and a note if any was guessed. It reads no points."""
    chooser = _Chooser(scan, name)
    by_name = bool(options.fields)
    columns = chooser.by_name(options.fields) if by_name else chooser.by_count(options.channels)
    notes = []
    from_wider = len(scan.titles) > len(columns) and not all(scan.titles[i] for i in columns)
    if chooser.guessed or from_wider:
        roles = ", ".join(options.fields or XYZ)
        roles = roles if by_name or len(columns) == 3 else f"the {len(columns)} channels"
        flag = "--fields" if all(scan.titles[i] for i in columns) else "--columns"
        notes.append(f"took {chooser.describe(columns)} as {roles}; {flag} chooses otherwise")
    return columns, notes


def choose(scan: Scan, options: ReadOptions, name: object) -> Cloud:
    """The points, as float32 only where that loses nothing. `name` names the cloud in errors."""
    columns, guesses = choose_columns(scan, options, name)
    points = scan.read(columns)
    notes = scan.notes + guesses
    if len(points) == 0:
        raise Error(f"{name}: has no points")
    points = np.require(points, np.result_type(points, np.float32), ["C", "W", "E"])
    if not (finite := np.isfinite(points).all(axis=1)).all():
        raise Error(f"{name}: point {finite.argmin()} has a NaN or infinite value")
    others = [meaning(scan.titles[i]) for i in columns[3:]]
    return Cloud(points, options.fields or ((*XYZ, *others) if all(others) else None), notes)
