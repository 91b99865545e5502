"""Separates what a task's command printed from the wrapper's reports, and puts a function's result together."""

from __future__ import annotations

import base64
import json
import re
import zlib
from contextlib import suppress
from typing import Any

from runpod_iac._api.log_events import LogLine
from runpod_iac._apply.tasks.wrapper import Report, ReportType, report_in

_PIECE = re.compile(r"([0-9]{5}) ([0-9]{5}) ([A-Za-z0-9+/=]++)\s*+")
_PIECES_IN_A_LOG = 2000


class Output:
    """Takes the container's lines of one run, in order."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.exit_code: int | None = None
        self.result = Result()
        self._blank: LogLine | None = None

    def take(self, line: LogLine) -> tuple[list[LogLine], Report | None]:
        """Return the lines to show now, and the report that this line holds."""
        report = report_in(line.text, self.token)
        type = report.type if report else None
        # The script prints a line break before the exit code. That blank line is not the command's output.
        printed = [self._blank] if self._blank and type is not ReportType.EXIT else []
        self._blank = None if line.text else line
        if (text := report.before if report else line.text) and type is not ReportType.STAYS:
            printed.append(line._replace(text=text))
        if report:
            self.result.add(report.piece)
            self.exit_code = self.exit_code if report.exit_code is None else report.exit_code
        return printed, report


class Result:
    """What a function returned. It comes as numbered pieces of compressed JSON, and may come more than once."""

    def __init__(self) -> None:
        self.value: Any = None
        self._is_decoded = False
        self._pieces: dict[int, str] = {}
        self._count = 0

    @property
    def is_too_large_for_a_log(self) -> bool:
        return self._count > _PIECES_IN_A_LOG

    @property
    def has_begun(self) -> bool:
        return bool(self._pieces)

    def add(self, piece: str) -> None:
        if not (found := _PIECE.fullmatch(piece)):
            return
        number, self._count, text = int(found[1]), int(found[2]), found[3]
        # A log may have cut a line short.
        self._pieces[number] = max(text, self._pieces.get(number, ""), key=len)

    def is_whole(self) -> bool:
        """Once this is true, `value` is the result. zlib's checksum shows any damage."""
        if not self._is_decoded and self._pieces:
            with suppress(KeyError, ValueError, RecursionError, zlib.error):
                text = "".join(self._pieces[number] for number in range(self._count))
                self.value = json.loads(zlib.decompress(base64.b64decode(text)))
                self._is_decoded = True
        return self._is_decoded
