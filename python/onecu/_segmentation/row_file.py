"""Arrays that stay on disk."""

import errno
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np


class RowFile:
    """Rows of one type in a file. Threads may read and write different rows at once.

    The file is not mapped, because mapped pages count as the process's memory.
    """

    def __init__(self, file: IO[bytes], dtype: np.dtype, name: object, offset: int = 0) -> None:
        self.file, self.dtype, self.name, self.offset = file, dtype, str(name), offset

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.gather([start], [stop - start])

    def gather(self, starts: list[int], lengths: list[int]) -> np.ndarray:
        """Several runs of rows, joined."""
        rows, size = np.empty(sum(lengths), self.dtype), self.dtype.itemsize
        rest = rows.reshape(-1).view(np.uint8).data
        for start, length in zip(starts, lengths, strict=True):
            run, rest = rest[: length * size], rest[length * size :]
            if run and os.preadv(self.file.fileno(), [run], self.offset + start * size) < len(run):
                raise OSError(errno.EIO, "became shorter while it was read", self.name)
        return rows

    def write(self, start: int, rows: np.ndarray) -> None:
        rest, position = rows.view(np.uint8).data, self.offset + start * self.dtype.itemsize
        try:
            while rest:
                written = os.pwrite(self.file.fileno(), rest, position)
                rest, position = rest[written:], position + written
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from error

    def scatter(self, starts: list[int], lengths: list[int], rows: np.ndarray) -> None:
        """The reverse of `gather`."""
        for start, length in zip(starts, lengths, strict=True):
            self.write(start, rows[:length])
            rows = rows[length:]


def _nearest(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if place.is_dir())


def require_writable(path: Path) -> None:
    """Refuses an output that could not be created, before the work that leads up to it."""
    if any(parent.is_file() for parent in path.parents):
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(path))
    if not os.access(_nearest(path), os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))


class Scratch(ExitStack):
    """Temporary files, which have no names and so vanish however the process ends.

    They lie in `folder`, or the nearest folder above it that exists.
    """

    def __init__(self, folder: Path | None) -> None:
        super().__init__()
        self.folder = _nearest(folder or Path(tempfile.gettempdir()))

    def rows(self, dtype: np.dtype) -> RowFile:
        name = f"temporary files in {self.folder} (--scratch moves them)"
        try:
            file = self.enter_context(tempfile.TemporaryFile(dir=self.folder))  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, name) from error
        return RowFile(file, dtype, name)
