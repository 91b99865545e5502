"""Writes a new value in the style of the value that it replaces. All text here has `\\n` line ends."""

from __future__ import annotations

from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array

from runpod_iac._kinds.field_types.scalars import Decimal
from runpod_iac._stack.read.files import parse_toml
from runpod_iac._toml.writing import basic_string, prefers_literal, to_toml


def value_of(text: str) -> Any:
    return parse_toml(f"value = {text}")["value"]


def is_same(one: Any, other: Any) -> bool:
    """Unlike `==`, this tells 1 from true."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, float):
        return is_same(Decimal(repr(one)), other)
    if isinstance(other, float):
        return is_same(other, one)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def to_toml_like(value: Any, old: str = "") -> str:
    """Write the value in the style of `old`, which is the text of the value that it replaces."""
    if isinstance(value, str):
        return _string(str(value), old)
    if isinstance(value, list) and old.startswith("["):
        return _edited_list(value, old) or to_toml(value)
    return to_toml(value)


def _string(text: str, old: str) -> str:
    """Keep the old string's kind of quotes if they can hold the new text."""
    is_literal = old.startswith("'") or (not old.startswith('"') and prefers_literal(text))
    is_long = old.startswith(('"""', "'''")) or "\n" in text.strip("\n")
    # The line end after the opening quotes is not part of the value.
    lead = "\n" if is_long and (old[3:4] == "\n" or not old.startswith(('"""', "'''"))) else ""
    if (is_literal or is_long) and text.replace("\n", "").replace("\t", "").isprintable():
        with suppress(TOMLKitError, ValueError):
            typed = tomlkit.string(text, literal=is_literal, multiline=is_long).as_string()
            for candidate in (typed[:3] + lead + typed[3:], typed):
                if value_of(candidate) == text:
                    return candidate
    return basic_string(text)


def _edited_list(items: list[Any], old: str) -> str | None:
    """The items that stay keep their lines, their quotes and their comments."""
    with suppress(TOMLKitError, ValueError):
        array, before = tomlkit.value(old), value_of(old)
        assert isinstance(array, Array)
        quote = array[0].as_string()[:1] if before and isinstance(before[0], str) else ""
        steps = SequenceMatcher(
            None, list(map(to_toml, before)), list(map(to_toml, items)), autojunk=False
        ).get_opcodes()
        for tag, start, end, first, last in reversed(steps):
            if tag == "equal":
                continue
            new = [tomlkit.value(to_toml_like(item, quote)) for item in items[first:last]]
            for offset, item in enumerate(new):
                if start + offset < end:
                    array[start + offset] = item
                else:
                    array.insert(start + offset, item)
            for index in reversed(range(start + len(new), end)):
                del array[index]
        if is_same(value_of(array.as_string()), items):
            return array.as_string()
    return None
