"""One contender's measurements, their check against the expected answers, and the table."""

from dataclasses import dataclass

import numpy as np

TOLERANCES = {"fp16": 1e-3, "fp32": 1e-5}  # Of the log-probabilities' relative L2 error.
CLOUDS_PER_CHANGED_CLASS = 1000
MAX_DEVICE_BYTES = 1 << 30


@dataclass(frozen=True)
class Row:
    name: str
    precision: str
    logp: np.ndarray
    resident_ms: float  # The points are on the device already.
    graded_ms: float | None = None  # From host memory to the accuracy.
    peak_bytes: int | None = None  # Of GPU memory, without the resident points.

    def error(self, expected: np.ndarray) -> float:
        return float(np.linalg.norm(self.logp - expected) / np.linalg.norm(expected))

    def same_classes(self, expected: np.ndarray) -> int:
        return int((self.logp.argmax(axis=1) == expected.argmax(axis=1)).sum())

    def faults(self, expected: np.ndarray) -> list[str]:
        """The promises that a row of onecu's breaks."""
        faults = []
        if not self.error(expected) <= TOLERANCES[self.precision]:
            faults.append(f"the relative L2 error is over {TOLERANCES[self.precision]:g}")
        changed = len(expected) - self.same_classes(expected)
        if changed > len(expected) // CLOUDS_PER_CHANGED_CLASS:
            faults.append(f"{changed} of {len(expected)} classes differ")
        if (self.peak_bytes or 0) > MAX_DEVICE_BYTES:
            faults.append(f"it holds over {MAX_DEVICE_BYTES >> 20} MiB of GPU memory")
        return [f"{self.name}: {fault}" for fault in faults]

    def cells(self, expected: np.ndarray) -> dict[str, str]:
        return {
            "Contender": self.name,
            "Precision": self.precision,
            "Resident ms": f"{self.resident_ms:.1f}",
            "Graded ms": "" if self.graded_ms is None else f"{self.graded_ms:.1f}",
            "Relative L2": f"{self.error(expected):.1e}",
            "Same class": str(self.same_classes(expected)),
            "GPU MiB": "" if self.peak_bytes is None else f"{self.peak_bytes / 2**20:.0f}",
        }


def markdown(rows: list[dict[str, str]]) -> str:
    """The first column is text and the others are figures. Empty columns are left out."""
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    body = [[row[title] for title in titles] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(titles, *body, strict=True))
    rule = ["-" * first, *(":".rjust(width, "-") for width in widths)]
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, figures, widths)])} |"
        for name, *figures in [titles, rule, *body]
    )
