"""The package's errors and notes."""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType, ModuleType

from onecu._native import Error
from onecu_files import errors

_releases: list[Callable[[], None]] = []  # One for each `holding_notes` that is open.


class Note(UserWarning):
    """Says what was guessed or left out, or why the CPU ran. The result may well be right."""


def note(text: str) -> None:
    """Warns, from the line that called the package."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "onecu":
        level, frame = level + 1, frame.f_back
    warnings.warn(text, Note, stacklevel=level)


@contextmanager
def holding_notes(show: Callable[[object], None]) -> Iterator[None]:
    """Shows them at the end, or at `release_notes`. An exception drops them."""
    with warnings.catch_warnings(record=True) as held:

        def release() -> None:
            sys.stdout.flush()
            while held:
                show(held.pop(0).message)

        _releases.append(release)
        try:
            yield
            release()
        finally:
            _releases.pop()


def release_notes() -> None:
    for release in _releases:
        release()


def reading(path: Path, kind: str) -> AbstractContextManager[None]:
    """Turn any failure to read `path` into an Error that names the file."""
    return errors.reading(path, kind, Error)


@contextmanager
def own_errors() -> Iterator[None]:
    """Gives the refusals of onecu_files the package's type of error."""
    try:
        yield
    except errors.InputError as error:
        raise Error(str(error)) from error


def import_optional(package: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise Error(f"{purpose} needs {package}: pip install {package}") from error
