"""The types of fields: how each is typed in a stack, compared, and spelt on the wire.

Desired and live values share one canonical form, in which None stands for absent and for everything empty.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NewType, TypeVar

from attrs import field, frozen

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._errors import RpctlError, did_you_mean
from runpod_iac._redaction import looks_like_credential

Values = dict[str, Any]
"""Canonical values by field path, such as `workers.min` or `env.DEBUG`."""

DeclaredValues = NewType("DeclaredValues", Values)
"""What a resource's table says. A value that refers to another resource is still `Deferred`."""

DesiredValues = NewType("DesiredValues", Values)
"""What an object should have, with the catalog and references resolved. A value may be `UNKNOWN` until the apply."""

LiveValues = NewType("LiveValues", Values)
"""What Runpod reported."""

REFERENCE_SCHEMA = {"type": "string", "pattern": r"\$\{[^}]+\}"}
_LONGEST_QUOTE = 80
_T = TypeVar("_T")


class BadValueError(RpctlError):
    """A value that its field cannot take."""


@frozen
class Decimal:
    """A TOML float, kept as it was typed so that `0.90` stays `0.90`."""

    text: str

    def __float__(self) -> float:
        return float(self.text)


@frozen
class Names:
    """What is needed to spell a value as a stack would."""

    catalog: Catalog
    keys: Mapping[str, str] = field(factory=dict)
    """The key in the stack of each known id."""


def describe(raw: Any) -> str:
    if isinstance(raw, bool | int | Decimal | str):
        text = as_text(raw)
        if looks_like_credential("", text[: 4 * _LONGEST_QUOTE]):
            return "what may be a secret"
        text = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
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
    """A part of an answer from Runpod, or None if it is empty. A part of another type raises TypeError."""
    if isinstance(value, expected) and isinstance(value, bool) == (expected is bool):
        return None if value in ("", [], {}) else value
    if value in (None, "", [], {}):
        return None
    raise TypeError(f"expected {expected.__name__}, not {type(value).__name__}")


def tidy(number: float) -> float:
    return int(number) if number == int(number) else number


class ValueType:
    label = "text"
    is_text = False
    """Whether any text is valid, so that the sandbox can be given a stand-in for a secret."""
    takes_references = True
    """False if the plan must know the value, so that it cannot wait for another resource."""
    has_named_parts = False
    """Whether it is a table, or a list of tables, whose keys can each be parsed alone to locate a mistake."""

    def parse(self, raw: Any) -> Any:
        """The canonical form of what a stack says."""
        raise NotImplementedError

    def schema(self) -> Json:
        return {"type": "string"}

    def stand_in(self, secret: str, disguise: Callable[[str], str]) -> str:
        """What the sandbox is given in place of a secret in a value of this type."""
        return disguise(secret)

    def from_wire(self, value: Any) -> Any:
        return None if value in (None, "", [], {}) else value

    def to_wire(self, value: Any) -> Any:
        return value

    def show(self, value: Any, names: Names) -> Any:
        """The value as a stack would spell it."""
        return value

    def live_form(self, value: Any) -> Any:
        """What is compared and hashed of a value, with whatever has no meaning taken out."""
        return value

    def applied_form(self, value: Any) -> Any:
        """What is hashed to tell whether the stack has moved."""
        return self.live_form(value)

    def same(self, desired: Any, live: Any) -> bool:
        if desired is None or live is None:
            return desired is live
        return bool(self.live_form(desired) == self.live_form(live))

    def alike(self, desired: Any, live: Any) -> bool:
        """The same, or only respelt."""
        loose = [value if value is None else self.loose_form(value) for value in (desired, live)]
        return self.same(desired, live) or bool(loose[0] == loose[1])

    def reordered(self, desired: Any, live: Any) -> bool:
        """Whether two values that are the same differ in an order of preference."""
        return False

    def loose_form(self, value: Any) -> Any:
        """What is left of a value under any respelling that Runpod might make."""
        form = self.live_form(value)
        return form.strip().casefold() if isinstance(form, str) else form


class Text(ValueType):
    def __init__(self, pattern: str = "", example: str = "", *, trim: bool = True) -> None:
        self.pattern = pattern
        self.example = example
        self.trim = trim
        self.is_text = not pattern

    def parse(self, raw: Any) -> Any:
        text = as_text(raw).strip() if self.trim else as_text(raw)
        if text and self.pattern and not re.fullmatch(self.pattern, text):
            raise BadValueError(f"{describe(raw)} is not valid here", f'Write it like "{self.example}".')
        return text or None

    def to_wire(self, value: Any) -> Any:
        return value or ""


class Flag(ValueType):
    label = "boolean"

    def parse(self, raw: Any) -> bool:
        word = as_text(raw).strip().lower() if isinstance(raw, bool | str) else ""
        if word not in ("true", "false"):
            raise BadValueError(f"expected true or false, not {describe(raw)}", "Write `true` or `false`.")
        return word == "true"

    def schema(self) -> Json:
        return {"anyOf": [{"type": "boolean"}, REFERENCE_SCHEMA]}


class Integer(ValueType):
    label = "integer"
    expected = "a whole number"
    remedy = "Write it in digits, such as {}."

    def __init__(self, least: int = 0, most: int = 1_000_000) -> None:
        self.least = least
        self.most = most

    def parse(self, raw: Any) -> int:
        number = as_number(raw)
        if not isinstance(number, int):
            raise BadValueError(f"expected {self.expected}, not {describe(raw)}", self.remedy.format(self.least + 1))
        if not self.least <= number <= self.most:
            bound = f"{self.least} or more" if number < self.least else f"{self.most} or less"
            raise BadValueError(f"{describe(raw)} is out of range", f"Use {bound}.")
        return number

    def schema(self) -> Json:
        return {"anyOf": [{"type": "integer", "minimum": self.least, "maximum": self.most}, REFERENCE_SCHEMA]}

    def from_wire(self, value: Any) -> Any:
        return tidy(value) if isinstance(value, float) else super().from_wire(value)


class Size(Integer):
    label = "GB"
    expected = "a size in whole GB"
    remedy = 'Write it like 100 or "100GB".'

    def parse(self, raw: Any) -> int:
        digits = re.fullmatch(r"\s*([\d.]+)\s*gb\s*", raw, re.IGNORECASE) if isinstance(raw, str) else None
        return super().parse(digits[1] if digits else raw)

    def schema(self) -> Json:
        return {"anyOf": [*super().schema()["anyOf"], {"type": "string", "pattern": r"^\d+ ?[Gg][Bb]$"}]}

    def from_wire(self, value: Any) -> Any:
        return super().from_wire(value) or None


_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?) ?(ms|s|m|h|d) ?"


def parse_duration(raw: Any) -> float:
    text = raw.strip().lower() if isinstance(raw, str) else ""
    if not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise BadValueError(
            f"expected a duration with a unit, not {describe(raw)}",
            'Write it like "90s", "10m" or "2h". Runpod counts some in seconds and some in milliseconds.',
        )
    return tidy(round(sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text)), 3))


def show_duration(seconds: float) -> str:
    milliseconds = round(seconds * 1000)
    for unit in ("h", "m", "s", "ms"):
        if milliseconds and milliseconds % (size := round(_UNITS[unit] * 1000)) == 0:
            return f"{milliseconds // size}{unit}"
    return "0s"


class Duration(ValueType):
    """Canonical in seconds."""

    label = "duration"

    def __init__(self, least: float = 0, most: float = math.inf, *, wire_unit: str = "s") -> None:
        self.least = least
        self.most = most
        self.per_second = round(1 / _UNITS[wire_unit])

    def parse(self, raw: Any) -> float:
        seconds = parse_duration(raw)
        if not self.least <= seconds <= self.most:
            bound = (
                f"{show_duration(self.least)} or more"
                if seconds < self.least
                else f"{show_duration(self.most)} or less"
            )
            raise BadValueError(f"{describe(raw)} is out of range", f"Use {bound}.")
        if self.per_second == 1 and not isinstance(seconds, int):
            raise BadValueError(f"{describe(raw)} is not a whole number of seconds", "Round it to whole seconds.")
        return seconds

    def schema(self) -> Json:
        return {"anyOf": [{"type": "string", "pattern": f"^({_AMOUNT})+$"}, REFERENCE_SCHEMA]}

    def from_wire(self, value: Any) -> Any:
        return tidy(value / self.per_second) if isinstance(value, int | float) else None

    def to_wire(self, value: Any) -> Any:
        return None if value is None else round(value * self.per_second)

    def show(self, value: Any, names: Names) -> str:
        return show_duration(value)


class Choice(ValueType):
    def __init__(self, on_wire: Mapping[Any, str]) -> None:
        self.on_wire = on_wire
        self.label = " or ".join(describe(choice) for choice in on_wire)
        self._by_word = {_word(wire): choice for choice, wire in on_wire.items()}
        self._by_word |= {_word(choice): choice for choice in on_wire}

    @classmethod
    def of(cls, *words: str) -> Choice:
        return cls({word: word.upper().replace("-", "_") for word in words})

    def parse(self, raw: Any) -> Any:
        if (word := _word(raw) if isinstance(raw, bool | str) else "") not in self._by_word:
            raise BadValueError(
                f"expected {self.label}, not {describe(raw)}",
                did_you_mean(word, map(as_text, self.on_wire), "Use one of those."),
            )
        return self._by_word[word]

    def schema(self) -> Json:
        return {"anyOf": [{"enum": list(self.on_wire)}, REFERENCE_SCHEMA]}

    def from_wire(self, value: Any) -> Any:
        return self._by_word.get(_word(value), _word(value)) if value else None

    def to_wire(self, value: Any) -> Any:
        return self.on_wire.get(value) or (value and value.upper().replace("-", "_"))


def _word(raw: Any) -> str:
    return re.sub("[_ ]", "-", as_text(raw).strip().lower())


class ListOf(ValueType):
    """A set, unless `ordered`. One item alone may stand for the list."""

    def __init__(self, item: ValueType, *, ordered: bool = False) -> None:
        self.item = item
        self.ordered = ordered
        self.label = f"list of {item.label}"

    def parse(self, raw: Any) -> Any:
        items = (self.item.parse(item) for item in (raw if isinstance(raw, list) else [raw]))
        return list(dict.fromkeys(item for item in items if item is not None)) or None

    def schema(self) -> Json:
        return {"anyOf": [{"type": "array", "items": self.item.schema()}, self.item.schema()]}

    def from_wire(self, value: Any) -> Any:
        items = (self.item.from_wire(item) for item in value or [])
        return list(dict.fromkeys(item for item in items if item is not None)) or None

    def to_wire(self, value: Any) -> Any:
        return [self.item.to_wire(item) for item in value or []]

    def show(self, value: Any, names: Names) -> Any:
        return [self.item.show(item, names) for item in value]

    def live_form(self, value: Any) -> Any:
        return sorted(value)

    def applied_form(self, value: Any) -> Any:
        return list(value) if self.ordered else sorted(value)

    def reordered(self, desired: Any, live: Any) -> bool:
        return self.ordered and desired != live


class Link(Text):
    """The key of another resource in a stack, and its id everywhere else."""

    label = "key"

    def to_wire(self, value: Any) -> Any:
        return value

    def show(self, value: Any, names: Names) -> Any:
        return names.keys.get(value, value)
