"""A new value as TOML, in the style of the one that it replaces. All text here has `\\n` line ends."""

from __future__ import annotations

from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array

from runpod_iac._kinds.field_types.scalars import Decimal
from runpod_iac._stack.read.files import parse_toml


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


def key_text(keys: tuple[str, ...]) -> str:
    return ".".join(tomlkit.key(key).as_string() if key.isprintable() else _basic(key) for key in keys)


def spelt(value: Any, old: str = "") -> str:
    """`old` is the text of the value that was there."""
    if isinstance(value, str):
        return _string(str(value), old)
    if isinstance(value, dict):
        pairs = ", ".join(f"{key_text((key,))} = {spelt(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return (old.startswith("[") and _edited_list(value, old)) or f"[{', '.join(map(spelt, value))}]"
    return value.text if isinstance(value, Decimal) else tomlkit.item(value).as_string()


def _basic(text: str) -> str:
    return '"' + "".join(map(_escaped, text)) + '"'


def _escaped(character: str) -> str:
    """tomlkit writes `\\e`, which TOML 1.0 lacks, and does not escape invisible characters such as U+202E."""
    if character.isprintable() or character in "\t\n\r":
        return tomlkit.string(character).as_string()[1:-1]
    return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"


def _string(text: str, old: str) -> str:
    is_literal = old.startswith("'") or (not old.startswith('"') and ('"' in text or "\\" in text))
    is_long = old.startswith(('"""', "'''")) or "\n" in text.strip("\n")
    # The line end after the opening quotes is not part of the value.
    lead = "\n" if is_long and (old[3:4] == "\n" or not old.startswith(('"""', "'''"))) else ""
    if (is_literal or is_long) and text.replace("\n", "").replace("\t", "").isprintable():
        with suppress(TOMLKitError, ValueError):
            typed = tomlkit.string(text, literal=is_literal, multiline=is_long).as_string()
            for candidate in (typed[:3] + lead + typed[3:], typed):
                if value_of(candidate) == text:
                    return candidate
    return _basic(text)


def _edited_list(items: list[Any], old: str) -> str | None:
    """The items that stay keep their lines, their quotes and their comments."""
    with suppress(TOMLKitError, ValueError):
        array, before = tomlkit.value(old), value_of(old)
        assert isinstance(array, Array)
        quote = array[0].as_string()[:1] if before and isinstance(before[0], str) else ""
        steps = SequenceMatcher(None, list(map(spelt, before)), list(map(spelt, items)), autojunk=False).get_opcodes()
        for tag, start, end, first, last in reversed(steps):
            if tag == "equal":
                continue
            new = [tomlkit.value(spelt(item, quote)) for item in items[first:last]]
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
