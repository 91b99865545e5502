"""Printing. Results go to stdout, progress and errors to stderr, and no text can take over the terminal."""

from __future__ import annotations

import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO, Any, AnyStr, TextIO

import typer

from runpod_iac._errors import RpctlError, StackError

_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_printing = threading.RLock()


class Styled(str):
    """Text that is already safe to print, and may hold colour."""

    __slots__ = ()


def printable(text: str) -> str:
    """One line, with each control character spelt out."""
    if isinstance(text, Styled):
        return text
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def has_colour(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> Styled:
    return Styled(typer.style(printable(text), fg=colour, bold=bold or None, dim=dim or None))


def line(*parts: str) -> Styled:
    return Styled("".join(map(printable, parts)))


def uncoloured(text: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def _write_lines(stream: TextIO, lines: Iterable[str]) -> None:
    text = "".join(printable(each) + "\n" for each in lines)
    _write(stream, text if has_colour(stream) else uncoloured(text))


def _write(stream: IO[AnyStr], text: AnyStr) -> None:
    with _printing:
        try:
            stream.write(text)
            stream.flush()
        except OSError as error:
            # A closed pipe or terminal must not stop an apply halfway, nor fail again at exit.
            with suppress(OSError, ValueError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            lost.append(error)


lost: list[OSError] = []
"""Why output could not be written, so that a command that only follows something can end."""


def out(*lines: str) -> None:
    _write_lines(sys.stdout, lines)


def err(*lines: str) -> None:
    _write_lines(sys.stderr, lines)


def out_raw(text: str) -> None:
    """Exactly this, for a pipe."""
    _write(sys.stdout, text + "\n")


def out_bytes(data: bytes) -> None:
    _write(sys.stdout.buffer, data)


def out_json(data: Any, *, indent: int | None = 2) -> None:
    out(Styled(json.dumps(data, indent=indent)))


def error(message: str, remedy: str = "") -> None:
    first, *rest = message.split("\n")
    err(line(paint("Error: ", "red", bold=True), first), *(f"  {each}" for each in [*rest, *remedy.splitlines()]))


def report(raised: RpctlError) -> None:
    if not isinstance(raised, StackError):
        error(raised.message, raised.remedy)
        return
    for problem in raised.problems:
        error(str(problem._replace(remedy="")), problem.remedy)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    from rich.cells import cell_len

    cells = [list(header), *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(header))]
    padded = [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    ]
    return [paint(padded[0].rstrip(), bold=True), *(row.rstrip() for row in padded[1:])]


def dollars(amount: float) -> str:
    return f"${amount:,.2f}"
