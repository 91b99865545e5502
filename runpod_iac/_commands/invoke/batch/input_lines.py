"""Reads the inputs of `--each`, which are JSON Lines."""

from __future__ import annotations

import io
import os
import queue
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from runpod_iac._commands.invoke.batch.model import Item, encoded
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.job_input import NotAnObjectError, job_input
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._text import encoding_of

_MAX_LINE = 32 << 20
_ONE_A_LINE = (
    """Put one JSON object on each line, such as {"prompt": "hello"}. For a JSON array, `jq -c '.[]'` does that."""
)
_UNDECODED = re.compile("[\ud800-\udfff]")
_WAIT_FOR_A_LINE = 0.02


class InputLines:
    """The inputs in a file, or in standard input if the path is `-`. Blank lines are no inputs."""

    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else path
        self._file: Any
        with self._explaining():
            if path != "-":
                self._file = Path(path.removeprefix("@")).expanduser().open("rb")
            elif sys.stdin.isatty():
                raise RpctlError("--each - reads the inputs from a pipe, and there is none.", "Give a file instead.")
            else:
                # Python cannot exit while a thread waits in the buffer of `sys.stdin`, so this one is our own.
                self._file = io.BufferedReader(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer))
            self.can_be_reread = self._file.seekable()
            self._start = self._file.tell() if self.can_be_reread else 0

    def is_at(self, path: Path) -> bool:
        with suppress(OSError, ValueError):
            return os.path.samestat(os.fstat(self._file.fileno()), path.stat())
        return False

    def close(self) -> None:
        # A pipe may still have its reader, and closing would wait for that.
        if self.can_be_reread:
            self._file.close()

    def __iter__(self) -> Iterator[Item]:
        indexes = count()
        for number, line in enumerate(self._lines(), 1):
            if text := line.strip().lstrip("\ufeff"):
                yield Item(next(indexes), _parsed(text, f"Line {number} of {self.name}"))

    def as_they_come(self) -> Iterator[Item | None]:
        """Yield None while a pipe has nothing, so that results are printed meanwhile."""
        items: queue.Queue[Item | Exception] = queue.Queue(4)

        def read() -> None:
            try:
                for item in self:
                    items.put(item)
                items.put(StopIteration())
            except Exception as error:
                items.put(error)

        threading.Thread(target=read, daemon=True).start()
        while True:
            try:
                item = items.get(timeout=_WAIT_FOR_A_LINE)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item

    def _lines(self) -> Iterator[str]:
        with self._explaining():
            if self.can_be_reread:
                self._file.seek(self._start)
            text = io.TextIOWrapper(self._file, encoding_of(self._file.peek(4)[:4]), "surrogateescape")
            try:
                yield from iter(lambda: text.readline(_MAX_LINE + 1), "")
            finally:
                with suppress(ValueError):
                    text.detach()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise RpctlError(f"Couldn't read {self.name}: it is not UTF-8 or UTF-16.", "Save it as UTF-8.") from None
        except (OSError, RuntimeError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise RpctlError(f"Couldn't read {self.name}: {reason}.", "Give --each a JSON Lines file, or -.") from None


def _parsed(text: str, what: str) -> bytes:
    if len(text) >= _MAX_LINE:
        raise RpctlError(f"{what} is larger than Runpod takes.", "Put the data in storage, and send its URL.")
    if _UNDECODED.search(text):
        raise RpctlError(f"{what} is not UTF-8 text.", "Save the file as UTF-8.")
    try:
        return encoded(job_input(text, what))
    except RecursionError:
        raise RpctlError(f"{what} is nested too deeply.", _ONE_A_LINE) from None
    except NotAnObjectError as error:
        # The parser saw one line, so its own line number would mislead.
        message = (
            f"{what} is not JSON: {error.syntax.msg} (column {error.syntax.colno})" if error.syntax else error.message
        )
        raise RpctlError(f"{message}.", _ONE_A_LINE) from None
    except BadValueError as error:
        raise RpctlError(f"{error.message}.", error.remedy) from None
