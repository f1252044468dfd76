"""Numbers in lines of text, with errors that give the file's own line numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, count, repeat
from pathlib import Path

import numpy as np


def read_text(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if text.count("\0", 0, 256) > len(text[:256]) // 8:
        raise ValueError("it is not UTF-8 text; save it as UTF-8")
    return text


def bad_cell(line: int, column: int, cell: str) -> ValueError:
    cause = f'"{cell[:40]}" is not a finite number' if cell else "the value is missing"
    return ValueError(f"line {line}, column {column + 1}: {cause}")


@dataclass(frozen=True)
class Lines:
    """Some lines of a file, and the number that each has there."""

    texts: list[str]
    numbers: list[int]

    @staticmethod
    def of(text: str, first: int = 1, blank: str = " \t\r\f\0\x1a") -> "Lines":
        """The lines that hold more than `blank` characters. The first has the number `first`."""
        texts = text.split("\n")
        kept = list(map(str.strip, texts, repeat(blank)))
        stripped = map(str.strip, compress(texts, kept), repeat(" \r\0\x1a"))
        return Lines(list(stripped), list(compress(count(first), kept)))

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, part: slice) -> "Lines":
        return Lines(self.texts[part], self.numbers[part])

    def only(self, indices: Sequence[int]) -> "Lines":
        return Lines([self.texts[i] for i in indices], [self.numbers[i] for i in indices])

    def widths(self) -> set[int]:
        """The counts of words that its lines have."""
        return set(map(len, map(str.split, self.texts)))

    def values(self, width: int) -> np.ndarray:
        """float64 [lines, width]: the first numbers of each line, between white space."""
        if not self.texts:
            return np.empty((0, width))
        try:
            return np.loadtxt(self.texts, usecols=range(width), comments=None, ndmin=2)
        except ValueError:
            for number, text in zip(self.numbers, self.texts, strict=True):
                for column, cell in enumerate([*text.split(), ""][:width]):
                    try:
                        float(cell)
                    except ValueError:
                        raise bad_cell(number, column, cell) from None
            raise


def _float32_keeps_digits(values: np.ndarray) -> bool:
    """Whether each value is a printed float32, or too near one for the cloud's shape to change."""
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) == 0:
        return True
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = values.astype(np.float32).astype(np.float64)
        doubtful = np.abs(values - rounded) > 1e-6 * min(np.ptp(values, axis=0).max(), 1)
        values, rounded = values[doubtful], rounded[doubtful]
        for digits in range(6, 18):
            scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values))))
            doubtful = ~np.isclose(np.round(rounded * scale) / scale, values, rtol=1e-14, atol=0)
            values, rounded = values[doubtful], rounded[doubtful]
    return len(values) == 0


def as_declared(values: np.ndarray, types: dict[str, np.dtype]) -> dict[str, np.ndarray]:
    """Named columns of parsed text, in float32 where the header says so and no digit is lost.

    Programs write survey coordinates in full under a header that says `float`.
    """
    names = list(types)
    axes = [i for i, name in enumerate(names) if name.lower() in ("x", "y", "z")]
    fields = {name: values[:, i] for i, name in enumerate(names)}
    for group in (axes, *([i] for i in range(len(names)) if i not in axes)):
        narrow = all(np.can_cast(types[names[i]], np.float32) for i in group)
        if group and narrow and _float32_keeps_digits(values[:, group]):
            fields |= {names[i]: values[:, i].astype(np.float32) for i in group}
    return fields
