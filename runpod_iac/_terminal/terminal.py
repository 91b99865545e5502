"""Printing. Results go to stdout, and progress and errors to stderr.

Text is first cleaned, so that it cannot take over the terminal, and then masked, so that it shows no secret.
"""

from __future__ import annotations

import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TextIO

import typer

from runpod_iac._errors import RpctlError, StackError
from runpod_iac._redaction import Redactor
from runpod_iac._redaction.masker import Masker
from runpod_iac._terminal import streams

_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_printing = threading.RLock()
_masker: Masker | None = None


class Styled(str):
    """Text that is already safe to print, and may hold colour."""

    __slots__ = ()


def printable(text: str) -> str:
    """One line, with each control character shown as an escape."""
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


def use_masker(masker: Masker) -> None:
    """Set the masker for all output. Call this at the start of a command."""
    global _masker
    _masker = masker
    lost.forget()


def redactor() -> Redactor:
    """Return a redactor for all the secrets that this command has met so far."""
    return _masker.redactor if _masker else Redactor()


def masked(text: str) -> str:
    """Mask secrets. Printing does this anyway, so call it only on text that is about to be shortened or measured."""
    return _masker.text(text) if _masker else text


def as_shown(lines: Iterable[str], stream: TextIO) -> str:
    """Return the lines cleaned for this stream, but not yet masked."""
    text = "".join(printable(each) + "\n" for each in lines)
    return text if has_colour(stream) else uncoloured(text)


def _write(stream: TextIO, data: str | bytes) -> None:
    with _printing:
        try:
            if isinstance(data, bytes):
                stream.buffer.write(data)
            elif isinstance(stream, streams.Stream):
                stream.write_as_is(data)
            else:
                stream.write(data)
            stream.flush()
        except OSError as error:
            # A closed pipe or terminal must not stop an apply halfway, nor fail again at exit.
            with suppress(OSError, ValueError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if stream is sys.stdout:
                lost.record(error)


class _Lost:
    """Is true once stdout can no longer be written, so that a command such as `logs --follow` can end."""

    _error: OSError | None = None

    @property
    def error(self) -> OSError | None:
        return self._error or streams.error_of(sys.stdout)

    def record(self, error: OSError) -> None:
        self._error = error

    def forget(self) -> None:
        self._error = None

    def __bool__(self) -> bool:
        return self.error is not None


lost = _Lost()


def out(*lines: str) -> None:
    _write(sys.stdout, masked(as_shown(lines, sys.stdout)))


def err(*lines: str) -> None:
    _write(sys.stderr, masked(as_shown(lines, sys.stderr)))


def out_json(data: Any, *, indent: int | None = 2) -> None:
    """Print JSON. It is masked value by value, so that it stays valid."""
    _write(sys.stdout, json.dumps(_masker.value(data) if _masker else data, indent=indent) + "\n")


def out_result(data: str | bytes) -> None:
    """Write data without masking it. Only `Results` may call this, because it masks data by its own rules."""
    _write(sys.stdout, data)


def prompt(question: str) -> None:
    """Show a question on stderr, and leave the cursor after it."""
    _write(sys.stderr, masked(printable(question)))
    streams.catch_up()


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

    cells = [list(header), *(["-" if cell is None else masked(printable(str(cell))) for cell in row] for row in rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(header))]
    padded = [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    ]
    return [paint(padded[0].rstrip(), bold=True), *(row.rstrip() for row in padded[1:])]


def dollars(amount: float) -> str:
    return f"${amount:,.2f}"
