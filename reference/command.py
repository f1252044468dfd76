"""What the command-line tools share: argument types and one-line errors."""

import argparse
import sys
from collections.abc import Callable
from typing import NoReturn

from onecu_files.errors import InputError, reading

__all__ = ["InputError", "positive", "reading", "run"]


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
