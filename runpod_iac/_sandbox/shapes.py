"""Small validators for JSON values. A message never quotes a value, which might be a secret."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Shape = Callable[[Any, str], Iterator[str]]
"""Takes a value and its place (`$.gpu.count`), and yields what is wrong."""


def _satisfying(test: Callable[[Any], object], wanted: str) -> Shape:
    def check(value: Any, place: str) -> Iterator[str]:
        if not test(value):
            yield f"{place}: want {wanted}"

    return check


def _span(low: float, high: float) -> str:
    return f"at least {low}" if high == math.inf else f"{low} to {high}"


anything = _satisfying(lambda value: True, "anything")
boolean = _satisfying(lambda value: isinstance(value, bool), "boolean")


def text(shortest: int = 0, longest: float = math.inf) -> Shape:
    wanted = "string" if (shortest, longest) == (0, math.inf) else f"string of length {_span(shortest, longest)}"
    return _satisfying(lambda value: isinstance(value, str) and shortest <= len(value) <= longest, wanted)


def matching(pattern: str) -> Shape:
    return _satisfying(lambda value: isinstance(value, str) and re.fullmatch(pattern, value), f"pattern '{pattern}'")


def choice(*options: str) -> Shape:
    return _satisfying(lambda value: value in options, f"one of {', '.join(options)}")


def integer(low: int, high: float = math.inf) -> Shape:
    return _satisfying(lambda value: type(value) is int and low <= value <= high, f"integer, {_span(low, high)}")


def number(low: float, high: float = math.inf) -> Shape:
    return _satisfying(
        lambda value: type(value) in (int, float) and low <= value <= high, f"number, {_span(low, high)}"
    )


def nullable(shape: Shape) -> Shape:
    return lambda value, place: iter(()) if value is None else shape(value, place)


def array(item: Shape, fewest: int = 0, most: float = math.inf, unique: bool = False) -> Shape:
    def check(value: Any, place: str) -> Iterator[str]:
        if not isinstance(value, list):
            yield f"{place}: want array"
            return
        if not fewest <= len(value) <= most:
            yield f"{place}: want {_span(fewest, most)} items"
        if unique and any(entry in value[:index] for index, entry in enumerate(value)):
            yield f"{place}: want unique items"
        for index, entry in enumerate(value):
            yield from item(entry, f"{place}[{index}]")

    return check


def mapping(item: Shape) -> Shape:
    def check(value: Any, place: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield f"{place}: want object"
            return
        for key, entry in value.items():
            yield from item(entry, f"{place}.{key}")

    return check


def record(fields: Mapping[str, Shape], *required: str, allow_empty: bool = True) -> Shape:
    """An object with these fields and no others."""

    def check(value: Any, place: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield f"{place}: want object"
            return
        if not value and not allow_empty:
            yield f"{place}: want at least 1 property"
        yield from (f"{place}: missing property '{key}'" for key in required if key not in value)
        for key, entry in value.items():
            if key in fields:
                yield from fields[key](entry, f"{place}.{key}")
            else:
                yield f"{place}: additional properties '{key}' not allowed"

    return check
