"""Writing that leaves the old contents alone, and nothing else behind, when it fails."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Makes a failure name the user's path, and not the temporary one."""
    try:
        yield
    except OSError as error:
        if isinstance(error, BrokenPipeError) or not error.errno:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    missing = [place for place in (folder, *folder.parents) if not place.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            yield Path(scratch)
    except BaseException:
        for place in missing:
            with suppress(OSError):
                place.rmdir()
        raise


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield an empty folder within `folder`, for files that the block will then move there."""
    with _writing(folder), _scratch_in(folder) as scratch:
        yield scratch


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or an open descriptor, which a rename must not replace."""
    if str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose contents become those of `path` if the block succeeds.

    A symbolic link, a pipe or a device is written through.
    """
    if is_stream(path):
        with _writing(path), tempfile.TemporaryDirectory() as folder:
            yield Path(folder, path.name)
            with Path(folder, path.name).open("rb") as source, path.open("ab") as stream:
                shutil.copyfileobj(source, stream)
        return
    target = Path(os.path.realpath(path))
    with _writing(path), _scratch_in(target.parent) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(target)


class _DeferringFile(io.FileIO):
    """Keeps a failure to write for later, since HDF5 crashes when it closes a file after one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def replacing_hdf5(path: Path) -> Iterator[tuple[Any, Callable[[], None]]]:
    """As `replacing`, with an open h5py.File, and a check that raises once a write has failed."""
    with replacing(path) as scratch, _DeferringFile(scratch, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file, raw.raise_failure
        finally:
            raw.raise_failure()
