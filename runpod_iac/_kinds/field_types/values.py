"""The types of fields: how each is written in a stack, compared, and sent to Runpod.

Desired and live values share one canonical form, in which None stands for absent and for everything empty.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NewType

from msgspec import Struct

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.scalars import (
    MAX_NUMBER,
    BadValueError,
    as_number,
    as_text,
    describe,
    tidy,
    typed,
    wire_number,
)
from runpod_iac._wording import show_duration

if TYPE_CHECKING:
    from runpod_iac._kinds.field_types.scalars import Finding

Values = dict[str, Any]
"""Canonical values by field path, such as `workers.min` or `env.DEBUG`."""

DeclaredValues = NewType("DeclaredValues", Values)
"""The values in a resource's table. A value that refers to another resource is still `Deferred`."""

DesiredValues = NewType("DesiredValues", Values)
"""The values that an object should have, with the catalog and references resolved.

Some may be `UNKNOWN` until the apply.
"""

LiveValues = NewType("LiveValues", Values)
"""The values that Runpod reported."""

REFERENCE_SCHEMA = {"type": "string", "pattern": r"\$\{[^}]+\}"}


class DisplayNames(Struct, frozen=True):
    """The catalog and the resource keys, which are needed to show a value as a stack would write it."""

    catalog: Catalog
    keys: Mapping[str, str] = {}
    """The key in the stack of each known id."""


class ValueType:
    """How the values of a field are parsed, read, sent, shown and compared."""

    label = "text"
    is_text = False
    """Whether any text is valid, so that the sandbox can be given a substitute for a secret."""
    takes_references = True
    """False if the value must be known at plan time, and so cannot refer to another resource."""
    has_named_parts = False
    """Whether it is a table, or a list of tables, whose keys can each be parsed alone to locate a mistake."""

    def parse(self, raw: Any) -> Any:
        """Return the canonical form of a value in a stack file."""
        raise NotImplementedError

    def schema(self) -> Json:
        return {"type": "string"}

    def remarks(self, path: str, value: Any, is_secret: bool) -> Iterable[Finding]:
        """Return the problems with a parsed value that are reported only when a plan writes it.

        A rule belongs here, and not in `Kind.refuse_writing`, if it depends on whether the value is a secret.
        """
        return ()

    def stand_in(self, secret: str, disguise: Callable[[str], str]) -> str:
        """Return the text that the sandbox gets in place of a secret in a value of this type."""
        return disguise(secret)

    def from_wire(self, value: Any) -> Any:
        """Return the canonical form of a value that Runpod reported. A wrong type raises TypeError or ValueError."""
        return typed(value, str)

    def to_wire(self, value: Any) -> Any:
        return value

    def show(self, value: Any, names: DisplayNames) -> Any:
        """Return the value as a stack would write it."""
        return value

    def hide_credentials(self, shown: Any) -> Any:
        """Remove credentials from a shown value that was set outside rpctl."""
        return shown

    def live_form(self, value: Any) -> Any:
        """Return the form that is compared and hashed. It leaves out differences that have no meaning."""
        return value

    def applied_form(self, value: Any) -> Any:
        """Return the form that is hashed to detect an edit to the stack."""
        return self.live_form(value)

    def same(self, desired: Any, live: Any) -> bool:
        if desired is None or live is None:
            return desired is live
        if type(desired) in (str, int) and desired == live and type(live) is type(desired):
            return True
        return bool(self.live_form(desired) == self.live_form(live))

    def alike(self, desired: Any, live: Any) -> bool:
        """Whether the values are the same, or differ only in a way that Runpod may have normalised."""
        if self.same(desired, live):
            return True
        loose = [value if value is None else self.loose_form(value) for value in (desired, live)]
        return bool(loose[0] == loose[1])

    def reordered(self, desired: Any, live: Any) -> bool:
        """Whether two values that are the same differ in a preference, such as an order. Only an edit sends it."""
        return False

    def loose_form(self, value: Any) -> Any:
        """Return the value with every normalisation applied that Runpod might do."""
        form = self.live_form(value)
        return form.strip().casefold() if isinstance(form, str) else form


class Text(ValueType):
    """A string, which must match `pattern` if there is one."""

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
    """True or false."""

    label = "boolean"

    def parse(self, raw: Any) -> bool:
        word = as_text(raw).strip().lower() if isinstance(raw, bool | str) else ""
        if word not in ("true", "false"):
            raise BadValueError(f"expected true or false, not {describe(raw)}", "Write `true` or `false`.")
        return word == "true"

    def schema(self) -> Json:
        return {"anyOf": [{"type": "boolean"}, REFERENCE_SCHEMA]}

    def from_wire(self, value: Any) -> Any:
        return bool(value) if value in (0, 1) else typed(value, bool)


class Integer(ValueType):
    """A whole number within bounds."""

    label = "integer"
    expected = "a whole number"
    remedy = "Write it in digits, such as {}."

    def __init__(self, minimum: int = 0, maximum: int = 1_000_000) -> None:
        self.minimum = minimum
        self.maximum = maximum

    def parse(self, raw: Any) -> int:
        number = as_number(raw)
        if not isinstance(number, int):
            raise BadValueError(f"expected {self.expected}, not {describe(raw)}", self.remedy.format(self.minimum + 1))
        if not self.minimum <= number <= self.maximum:
            bound = f"{self.minimum} or more" if number < self.minimum else f"{self.maximum} or less"
            raise BadValueError(f"{describe(raw)} is out of range", f"Use {bound}.")
        return number

    def schema(self) -> Json:
        return {"anyOf": [{"type": "integer", "minimum": self.minimum, "maximum": self.maximum}, REFERENCE_SCHEMA]}

    def from_wire(self, value: Any) -> Any:
        return wire_number(value)


class Size(Integer):
    """Whole gigabytes."""

    label = "GB"
    expected = "a size in whole GB"
    remedy = 'Write it like 100 or "100GB".'

    def parse(self, raw: Any) -> int:
        size = re.fullmatch(r"([\d.]++)\s*+([kmgt])(i?)b?", raw.strip().lower()) if isinstance(raw, str) else None
        if size and (size[2], size[3]) != ("g", "") and (amount := as_number(size[1])):
            # Tools disagree on whether these units count in 1,000s or 1,024s. A wrong guess is costly, because a volume
            # can never shrink.
            gigabytes = amount * (1024 if size[3] else 1000) ** ("kmgt".index(size[2]) - 2)
            message = f"{describe(raw)} is not in GB, the only unit that Runpod takes"
            guess = f"; that is about {math.ceil(gigabytes)}" if gigabytes < MAX_NUMBER else ""
            raise BadValueError(message + guess, self.remedy)
        return super().parse(size[1] if size else raw)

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


class Duration(ValueType):
    """A length of time. Its canonical form is in seconds."""

    label = "duration"

    def __init__(self, minimum: float = 0, maximum: float = math.inf, *, wire_unit: str = "s") -> None:
        self.minimum = minimum
        self.maximum = maximum
        self.per_second = round(1 / _UNITS[wire_unit])

    def parse(self, raw: Any) -> float:
        seconds = parse_duration(raw)
        if not self.minimum <= seconds <= self.maximum:
            bound = (
                f"{show_duration(self.minimum)} or more"
                if seconds < self.minimum
                else f"{show_duration(self.maximum)} or less"
            )
            raise BadValueError(f"{describe(raw)} is out of range", f"Use {bound}.")
        if self.per_second == 1 and not isinstance(seconds, int):
            raise BadValueError(f"{describe(raw)} is not a whole number of seconds", "Round it to whole seconds.")
        return seconds

    def schema(self) -> Json:
        return {"anyOf": [{"type": "string", "pattern": f"^({_AMOUNT})+$"}, REFERENCE_SCHEMA]}

    def from_wire(self, value: Any) -> Any:
        return None if (number := wire_number(value)) is None else tidy(number / self.per_second)

    def to_wire(self, value: Any) -> Any:
        return None if value is None else round(value * self.per_second)

    def show(self, value: Any, names: DisplayNames) -> str:
        return show_duration(value)


class Choice(ValueType):
    """One of a few words. `on_wire` gives Runpod's word for each."""

    def __init__(self, on_wire: Mapping[Any, str]) -> None:
        self.on_wire = on_wire
        self.label = " or ".join(map(json.dumps, on_wire))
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
        word = _word(value if value is True else typed(value, str) or "")
        return self._by_word.get(word, word or None)

    def to_wire(self, value: Any) -> Any:
        return self.on_wire.get(value) or (value and value.upper().replace("-", "_"))


def _word(raw: Any) -> str:
    return re.sub("[_ ]", "-", as_text(raw).strip().lower())


class ListOf(ValueType):
    """A list whose order is ignored unless `ordered` is set. A single item may be written without the list.

    With `commas`, a comma-separated string is accepted too, as in Runpod's older APIs and its CLI.
    """

    def __init__(self, item: ValueType, *, ordered: bool = False, commas: bool = False) -> None:
        self.commas = commas
        self.item = item
        self.ordered = ordered
        self.label = f"list of {item.label}"

    def parse(self, raw: Any) -> Any:
        listed = raw if isinstance(raw, list) else [raw]
        items = (self.item.parse(item) for each in listed for item in self._split(each))
        return list(dict.fromkeys(item for item in items if item is not None)) or None

    def _split(self, raw: Any) -> list[Any]:
        if self.commas and isinstance(raw, str) and "," in raw:
            return [item.strip() for item in raw.split(",") if item.strip()]
        return [raw]

    def schema(self) -> Json:
        return {"anyOf": [{"type": "array", "items": self.item.schema()}, self.item.schema()]}

    def from_wire(self, value: Any) -> Any:
        if not value:
            return None
        items = map(self.item.from_wire, typed(value, list) or [])
        return list(dict.fromkeys(item for item in items if item is not None)) or None

    def to_wire(self, value: Any) -> Any:
        return [self.item.to_wire(item) for item in value or []]

    def show(self, value: Any, names: DisplayNames) -> Any:
        return [self.item.show(item, names) for item in value]

    def live_form(self, value: Any) -> Any:
        return sorted(value)

    def applied_form(self, value: Any) -> Any:
        return list(value) if self.ordered else sorted(value)

    def reordered(self, desired: Any, live: Any) -> bool:
        return self.ordered and desired != live


class Link(Text):
    """A link to another resource. A stack file gives that resource's key, and all other code sees its id."""

    label = "key"

    def to_wire(self, value: Any) -> Any:
        return value

    def show(self, value: Any, names: DisplayNames) -> Any:
        return names.keys.get(value, value)
