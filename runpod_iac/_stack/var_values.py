"""Converts between the text that `--var` gives and the typed values of the file, and compares the two."""

from __future__ import annotations

from typing import Any

from runpod_iac._kinds.field_types.scalars import Decimal
from runpod_iac._stack.read.files import parse_if_collection


def shaped_like(default: Any, text: str) -> Any:
    """Parse the text as a list or a table if the default is one."""
    value = parse_if_collection(text) if isinstance(default, list | dict) else text
    if isinstance(default, list) and isinstance(value, str):
        return [item.strip() for item in text.split(",") if item.strip()]
    return value


def is_same(one: Any, other: Any) -> bool:
    """Whether two values mean the same, although either may be the text that --var gave."""
    if isinstance(one, str) != isinstance(other, str):
        one, other = (shaped_like(other, one), other) if isinstance(one, str) else (one, shaped_like(one, other))
    return bool(_as_texts(one) == _as_texts(other))


def _as_texts(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_texts(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_texts(item) for item in value]
    return None if value is None else as_typed(value)


def as_typed(value: Any) -> str:
    """Return the text with which --var gives this value."""
    if isinstance(value, dict | list):
        from runpod_iac._toml.writing import to_toml

        return to_toml(value)
    if isinstance(value, bool):
        return str(value).lower()
    return value.text if isinstance(value, Decimal) else str(value)


def plain(value: Any) -> Any:
    """TOML data as ordinary JSON, for showing."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Decimal):
        return value.text
    return value if isinstance(value, str | int) else str(value)
