"""Writes keys and values as TOML, the way a person would type them.

tomlkit takes long to import, so code that every plan loads must import this module inside a function.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import tomlkit


@runtime_checkable
class _NumberWithText(Protocol):
    """A number that remembers how it was typed, such as the loader's `Decimal`."""

    @property
    def text(self) -> str: ...

    def __float__(self) -> float: ...


def to_toml(value: object) -> str:
    """Return the value as one line of TOML. Raises TypeError for a value that TOML cannot hold."""
    if isinstance(value, str):
        can_be_literal = "'" not in value and value.isprintable()
        return f"'{value}'" if prefers_literal(value) and can_be_literal else basic_string(value)
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{dotted_key(key)} = {to_toml(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(to_toml, value))}]"
    return value.text if isinstance(value, _NumberWithText) else str(tomlkit.item(value).as_string())


def dotted_key(*keys: str) -> str:
    """Join the keys with dots, and quote those that need it."""
    if not all(isinstance(key, str) for key in keys):
        raise TypeError("a TOML key must be text")
    return ".".join(tomlkit.key(key).as_string() if key.isprintable() else basic_string(key) for key in keys)


def assignment(key: str, value: object, width: int = 0) -> str:
    """Return `key = value`. If that line is longer than `width`, a list gets one line for each item."""
    line = f"{dotted_key(key)} = {to_toml(value)}"
    if len(line) > width and isinstance(value, list | tuple) and value:
        return "\n".join([f"{dotted_key(key)} = [", *(f"    {to_toml(item)}," for item in value), "]"])
    return line


def prefers_literal(text: str) -> bool:
    """Single quotes are easier to read wherever double quotes would need backslashes."""
    return '"' in text or "\\" in text


def basic_string(text: str) -> str:
    """Return the text in double quotes."""
    if text.isprintable():
        return tomlkit.string(text).as_string()
    return '"' + "".join(map(_escape, text)) + '"'


def _escape(character: str) -> str:
    """tomlkit writes `\\e`, which TOML 1.0 lacks, and does not escape invisible characters such as U+202E."""
    # TOML has no escape for half of a surrogate pair. It is left as it is, for the caller to refuse or replace.
    if character.isprintable() or character in "\t\n\r" or "\ud800" <= character <= "\udfff":
        return tomlkit.string(character).as_string()[1:-1]
    return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"
