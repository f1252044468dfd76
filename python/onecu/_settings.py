"""A preset's settings, from Python's values to the text that weights remember."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from onecu._native import Error

Settings: TypeAlias = Mapping[str, Any]


def _text(value: Any, separators: str = ",/") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) or not isinstance(value, Iterable) or not separators:
        return str(value)
    return separators[0].join(_text(member, separators[1:]) for member in value)


def settings_text(settings: Settings | None) -> dict[str, str]:
    """[[0.1, 0.2], [0.4, 0.8]] becomes "0.1/0.2,0.4/0.8", and True becomes "yes"."""
    return {str(name): _text(value) for name, value in (settings or {}).items()}


def parse_settings(words: Iterable[str] | None) -> dict[str, str]:
    """From a command line's NAME=VALUE."""
    settings = {}
    for word in words or ():
        name, equals, settings[name] = word.partition("=")
        if not equals:
            raise Error(f"--set takes NAME=VALUE, such as radii=0.2,0.4, not {word}")
    return settings
