"""One-line errors for what other libraries raise."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from onecu._native import Error


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn any failure to read `path` into an Error that names the file."""
    if not path.exists():
        raise Error(f"{path}: does not exist")
    try:
        yield
    except Error:
        raise
    except Exception as error:  # Each format's library has exception types of its own.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise Error(f"{path}: cannot be read as {kind} ({cause})") from error


def import_torch(purpose: str) -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise Error(f"{purpose} needs PyTorch: pip install torch") from error
    return torch
