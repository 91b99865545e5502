"""A database in a temporary file, for what must not grow in memory. SQLite removes the file even after a kill."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from runpod_iac._errors import RpctlError


class Scratch:
    """Safe to share between threads."""

    def __init__(self, tables: str) -> None:
        self._lock = threading.RLock()
        with self._using():
            self._database = sqlite3.connect("", check_same_thread=False)
            self._database.executescript(f"pragma journal_mode = off; {tables}")

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._using():
            self._database.executemany(statement, rows)

    def rows(self, query: str, *values: object) -> Iterator[Any]:
        with self._using():
            cursor = self._database.execute(query, values)
        while True:
            with self._using():
                row = cursor.fetchone()
            if row is None:
                return
            yield row

    def value(self, query: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        with self._using():
            return (self._database.execute(query, values).fetchone() or [None])[0]

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.OperationalError as error:
            remedy = "Free some disk space, or set TMPDIR to a folder that has some."
            raise RpctlError(f"Couldn't use a temporary file: {error}.", remedy) from None
