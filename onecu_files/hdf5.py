"""Reading HDF5 without trusting the sizes that a file declares."""

from typing import Any

MAX_COMPRESSION = 2000  # gzip reaches about 1,000.
SMALL_BYTES = 1 << 20


def require_stored(dataset: Any, max_values: int) -> None:
    """A dataset that was created and never written takes no room, and reads as zeros."""
    name = dataset.name.lstrip("/")
    if dataset.size > max_values:
        raise ValueError(f"{name} has more than {max_values} values")
    if dataset.nbytes > SMALL_BYTES and not dataset.is_virtual:
        stored = dataset.id.get_storage_size()
        if dataset.nbytes > MAX_COMPRESSION * stored:
            raise ValueError(f"{name} declares {list(dataset.shape)} but stores {stored} bytes")


def text_attribute(item: Any, name: str) -> str | None:
    value = item.attrs.get(name)
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return value if isinstance(value, str) else None
