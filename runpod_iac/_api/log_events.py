"""Reading log lines from server-sent events, in bounded memory whatever the stream holds.

The libraries for this format keep an event whole, however large it grows.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import NamedTuple

from runpod_iac._api.times import parse_time

MAX_EVENT_BYTES = 1 << 20
"""The limit in bytes. The rest of a larger event is dropped, and its line ends in CUT."""
CUT = " [cut: the line is over 1 MiB]"

_MAX_LABEL_LENGTH = 200
_MAX_ESCAPE_LENGTH = len(r"\u0000")
_LINE_END = re.compile(rb"\r\n|\n|\r")
_LINE_EVENTS = (b"", b"message", b"log")
_START_OF_TEXT = re.compile(r'"line"\s*+:\s*+(?=")')
_JSON = json.JSONDecoder(strict=False)


class LogLine(NamedTuple):
    """A line as Runpod sent it. It may hold secrets and control characters."""

    id: str
    time: str
    source: str
    text: str

    @property
    def moment(self) -> float | None:
        """Its time in seconds since the epoch, if it has a valid one."""
        return parse_time(self.time)


class EventReader:
    """Takes the bytes of one stream, in chunks of any size."""

    def __init__(self) -> None:
        self._row = bytearray()
        self._data = bytearray()
        self._type = b""
        self._id = ""
        self._follows_return = False

    def feed(self, chunk: bytes) -> list[LogLine]:
        """The lines that this chunk completes."""
        if not chunk:
            return []
        *complete, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._follows_return else chunk)
        self._follows_return = chunk.endswith(b"\r")
        lines = []
        for piece in complete:
            _extend(self._row, piece)
            if self._row:
                self._read_field()
            elif line := self._end_event():
                lines.append(line)
        _extend(self._row, rest)
        return lines

    def _read_field(self) -> None:
        name, _, value = bytes(self._row).removeprefix(b"\xef\xbb\xbf").partition(b":")
        value = value.removeprefix(b" ")
        self._row.clear()
        if name == b"data":
            _extend(self._data, value + b"\n")
        elif name == b"event":
            self._type = value
        elif name == b"id":
            self._id = _label(value.decode(errors="replace"))

    def _end_event(self) -> LogLine | None:
        data, is_line = self._data[:-1], self._type in _LINE_EVENTS
        self._data, self._type = bytearray(), b""
        if not (data and is_line):
            return None
        if len(data) > MAX_EVENT_BYTES:
            return LogLine(self._id, "", "", _start_of(data[:MAX_EVENT_BYTES].decode(errors="replace")) + CUT)
        return _line(self._id, data.decode(errors="replace"))


def _extend(buffer: bytearray, more: bytes) -> None:
    # The extra bytes leave room for a field's name, and show that the limit was passed.
    buffer += more[: MAX_EVENT_BYTES + _MAX_LABEL_LENGTH - len(buffer)]


def _label(value: object) -> str:
    """Clean an id, a time or a source. Ids and times are sent back to Runpod, so only plain text is kept."""
    is_plain = isinstance(value, str) and len(value) <= _MAX_LABEL_LENGTH and value.isascii() and value.isprintable()
    return str(value).strip() if is_plain else ""


def _line(id: str, data: str) -> LogLine:
    with suppress(ValueError, RecursionError):
        payload = _JSON.decode(data)
        if isinstance(payload, dict) and "line" in payload:
            text = "" if payload["line"] is None else payload["line"]
            text = text if isinstance(text, str) else json.dumps(text, ensure_ascii=False)
            return LogLine(id, _label(payload.get("ts")), _label(payload.get("source")), text)
    return LogLine(id, "", "", data)


def _start_of(data: str) -> str:
    """Return the line's text from JSON that was cut short, perhaps in the middle of an escape."""
    if found := _START_OF_TEXT.search(data):
        for spare in range(_MAX_ESCAPE_LENGTH + 1):
            with suppress(ValueError):
                return str(_JSON.raw_decode(data[found.end() : len(data) - spare] + '"')[0])
    return data
