"""What the command-line tools share: argument types and one-line errors."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn


class InputError(ValueError):
    """A fault in the user's files or flags. The message names the file and the cause."""


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn a library's failure to read `path` into an InputError that names the file."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each format's library has exception types of its own.
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: cannot be read as {kind} ({cause})") from error


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def run(main: Callable[[], int | None]) -> NoReturn:
    """Exit with main's status. Bad input is one line on stderr and status 2."""
    try:
        sys.exit(main())
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
