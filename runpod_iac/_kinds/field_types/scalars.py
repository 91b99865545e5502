"""Reading single strings and numbers, from a stack file or from Runpod's answers."""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from runpod_iac._errors import RpctlError
from runpod_iac._redaction import looks_like_credential

MAX_NUMBER = 10**15
_MAX_QUOTE_LENGTH = 80
_T = TypeVar("_T")
_EMPTY: tuple[object, ...] = ("", [], {})


class BadValueError(RpctlError):
    """A value that its field cannot take."""


class Decimal(Struct, frozen=True):
    """A TOML float, kept as it was typed so that `0.90` stays `0.90`."""

    text: str

    def __float__(self) -> float:
        return float(self.text)


def describe(raw: Any) -> str:
    if isinstance(raw, bool | int | Decimal | str):
        text = as_text(raw)
        if looks_like_credential("", text[: 4 * _MAX_QUOTE_LENGTH]):
            return "what may be a secret"
        text = text if len(text) <= _MAX_QUOTE_LENGTH else text[:_MAX_QUOTE_LENGTH] + "..."
        return json.dumps(text, ensure_ascii=False) if isinstance(raw, str) else text
    return "a table" if isinstance(raw, dict) else "a list" if isinstance(raw, list) else "a date or time"


def as_text(raw: Any) -> str:
    if isinstance(raw, bool):
        return "true" if raw else "false"
    if isinstance(raw, Decimal):
        return raw.text
    if isinstance(raw, str | int):
        return str(raw)
    raise BadValueError(f"expected text, not {describe(raw)}", "Write it as a string, in quotes.")


def as_number(raw: Any) -> float | None:
    try:
        number = float(raw) if isinstance(raw, int | Decimal | str) and not isinstance(raw, bool) else math.nan
    except (ValueError, OverflowError):
        return None
    return tidy(number) if math.isfinite(number) else None


def typed(value: Any, expected: type[_T]) -> _T | None:
    """Return a value from Runpod's answer, or None if it is empty. Raises TypeError if it has another type."""
    if value is None:
        return None
    if isinstance(value, expected) and isinstance(value, bool) == (expected is bool):
        return None if value in _EMPTY else value
    if not value:
        return None
    raise TypeError(f"expected {expected.__name__}, not {type(value).__name__}")


def wire_number(value: Any) -> float | None:
    """Return a number from Runpod's answer, or None if it is empty. Raises TypeError or ValueError otherwise."""
    if value in (None, "", [], {}):
        return None
    if isinstance(value, bool) or not abs(number := float(value)) < MAX_NUMBER:
        raise ValueError("expected a number of an ordinary size")
    return tidy(number)


def tidy(number: float) -> float:
    return int(number) if number == int(number) else number


class Finding(NamedTuple):
    """Something that is wrong with the field at `path`, or with the whole resource if that is empty."""

    path: str
    message: str
    remedy: str = ""
    is_warning: bool = False
    involves: tuple[str, ...] = ()
    """The other fields that the rule looked at. While any of their values is unknown, the finding is dropped."""
