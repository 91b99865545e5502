"""Fits text to a terminal."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TextIO

from runpod_iac._terminal.terminal import is_terminal, line, masked, paint, printable, uncoloured

_LOG_WIDTH = 120
_WORD = re.compile(r"(?<=: )rpctl .*|(?:`[^`]*+`|[^ ])++")
_USUAL_SIZE = (80, 24)


class Screen(NamedTuple):
    columns: int
    lines: int


def screen_of(stream: TextIO) -> Screen | None:
    """Return the terminal's size, or None for a file or a pipe. COLUMNS and LINES override the reported size."""
    if not is_terminal(stream):
        return None
    columns, lines = 0, 0
    with suppress(OSError, ValueError):
        columns, lines = os.get_terminal_size(stream.fileno())
    return Screen(
        _from_environment("COLUMNS") or columns or _USUAL_SIZE[0], _from_environment("LINES") or lines or _USUAL_SIZE[1]
    )


def width_for(stream: TextIO) -> int:
    """Return the width at which to wrap lists. It is fixed for a file or a pipe, so that logs can be compared."""
    return screen.columns if (screen := screen_of(stream)) else _LOG_WIDTH


def _from_environment(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() and len(value) < 6 else 0


def width_of(text: str) -> int:
    """How many columns of a terminal the text takes."""
    plain = uncoloured(printable(text))
    if plain.isascii():
        return len(plain)
    from rich.cells import cell_len

    return cell_len(plain)


def padded(text: str, width: int) -> str:
    return line(text, " " * (width - width_of(text)))


def comma_separated_lines(items: Iterable[str], width: int, first: str, indent: str) -> Iterator[str]:
    """Join items with commas on as few lines as possible. An item is never split, so a long one overflows."""
    parts, used = [first], width_of(first)
    for item in items:
        size = width_of(item)
        if len(parts) > 1 and used + len(", ") + size + len(",") > width:
            yield line(*parts, ",")
            parts, used = [indent], len(indent)
        elif len(parts) > 1:
            parts.append(", ")
            used += len(", ")
        parts.append(item)
        used += size
    if len(parts) > 1:
        yield line(*parts)


def wrapped(text: str, stream: TextIO, label: str = "") -> list[str]:
    """Wrap text between words if the stream is a terminal. An advised command stays whole, so it can be copied."""
    if not (screen := screen_of(stream)):
        return [line(label, text)]
    lines, used = [[label]], width_of(label)
    # The text is masked before it is split, because a secret may contain a space.
    for number, word in enumerate(_WORD.findall(masked(printable(text)))):
        size = width_of(word)
        if number and used + 1 + size > screen.columns:
            lines.append(["  ", word])
            used = 2 + size
        else:
            lines[-1].append(f" {word}" if number else word)
            used += size + bool(number)
    return [line(*parts) for parts in lines]


def note_lines(notes: Iterable[str], stream: TextIO) -> Iterator[str]:
    return (text for note in notes for text in wrapped(note, stream, paint("Note: ", "cyan")))


def height_of(lines: Iterable[str], width: int) -> int:
    """How many rows the lines take once the terminal has wrapped the long ones."""
    return sum(max(1, -(-width_of(each) // width)) for each in lines)
