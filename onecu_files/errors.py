"""One-line errors for what other libraries raise."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A fault in the user's files or flags. The message names the file and the cause."""


def as_utf8(text: object) -> str:
    """Spells out the bytes of a file name that are not UTF-8, as in caf\\xe9."""
    return str(text).encode(errors="surrogateescape").decode(errors="backslashreplace")


@contextmanager
def reading(path: Path, kind: str, error_type: type[Exception] = InputError) -> Iterator[None]:
    """Turn any failure to read `path` into an `error_type` that names the file."""
    if not path.exists():
        raise error_type(f"{path}: does not exist")
    try:
        yield
    except error_type:
        raise
    except InputError as error:
        raise error_type(str(error)) from error
    except Exception as error:  # Each format's library has exception types of its own.
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise error_type(f"{path}: cannot be read as {kind} ({cause})") from error
