"""A batch as its caller sees it: inputs go in, and results come out."""

from __future__ import annotations

import contextvars
import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

from runpod_iac._api.client import Api
from runpod_iac._commands.invoke.batch.dispatcher import Dispatcher
from runpod_iac._commands.invoke.batch.model import Item, Result, ResultStore, Submission
from runpod_iac._commands.invoke.batch.scratch import Scratch
from runpod_iac._workloads.lookup import Deployed

Source = Iterator[Item | Submission | Result | None]
"""Gives an input, a job of an earlier run, the error of an input that cannot be sent, or None for nothing just now."""

_TICK = 0.05
_MIN_RESULTS_AHEAD = 2000


class Batch:
    """Leaving its `with` block cancels the jobs that are left.

    The source is read on the caller's thread, since a program's generator may be tied to that thread.
    """

    def __init__(
        self, api: Api, endpoint: Deployed, source: Source, result_store: ResultStore, say: Callable[[str], None]
    ) -> None:
        self._dispatcher = Dispatcher(api, endpoint, result_store, say)
        self._window, self.outcomes = self._dispatcher.window, self._dispatcher.outcomes
        self._source, self._result_store = source, result_store
        self._source_error: Exception | None = None
        self._caller = threading.current_thread()
        # It is no daemon, so a program that exits in the middle of a batch still cancels its jobs.
        run = partial(contextvars.copy_context().run, self._dispatcher.run, self._is_abandoned)
        self._thread = threading.Thread(target=run, name="rpctl batch", daemon=False)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._dispatcher.stop()
        # The garbage collector may close an iterator on any thread.
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _is_abandoned(self) -> bool:
        return not threading.main_thread().is_alive() and (self._caller.daemon or not self._caller.is_alive())

    def ticks(self) -> Iterator[None]:
        """Run to the end, and yield many times a second."""
        while not self._dispatcher.is_over:
            self._wait(is_busy=self._read_ahead())
            yield
        self._raise_errors()

    def in_order(self, shelf: Shelf) -> Iterator[Result | None]:
        """Yield each result in its turn, and None many times a second while the next one is awaited."""
        while True:
            is_over = self._dispatcher.is_over
            # Work gets only so far ahead of the caller, who may stop at any result, and pays for every one.
            has_room = shelf.count < max(_MIN_RESULTS_AHEAD, 2 * self._window.capacity)
            is_busy = has_room and not is_over and self._read_ahead()
            if result := shelf.take():
                yield result
            elif is_over:
                self._raise_errors()
                return
            else:
                self._wait(is_busy=is_busy)
                yield None

    def _read_ahead(self) -> bool:
        """Read inputs for a moment, and return whether there is room for more."""
        window, until = self._window, time.monotonic() + _TICK
        self._caller = threading.current_thread()
        while not window.has_all_inputs and window.has_room:
            was_idle = not window.has_waiting
            try:
                given = next(self._source)
            except Exception as error:
                # The inputs before a bad one still get their results.
                self._source_error = None if isinstance(error, StopIteration) else error
                given, window.has_all_inputs = None, True
            if isinstance(given, Item):
                window.add(given)
            elif isinstance(given, Submission):
                window.inherited.append(given)
            elif given:
                self._result_store.save([given])
            if was_idle or window.has_all_inputs or not window.has_room:
                self._dispatcher.wake.set()
            if given is None or time.monotonic() > until:
                return given is not None
        return False

    def _wait(self, *, is_busy: bool) -> None:
        if not is_busy:
            self._dispatcher.has_news.wait(_TICK)
            self._dispatcher.has_news.clear()

    def _raise_errors(self) -> None:
        if error := self._dispatcher.error or self._source_error:
            raise error


class Shelf(ResultStore):
    """Holds results on disk until it is their turn."""

    def __init__(self) -> None:
        self._scratch = Scratch("create table results (number integer primary key, line text)")
        self._lock = threading.Lock()
        self._next = self.count = 0

    def save(self, results: Sequence[Result]) -> None:
        with self._lock:
            rows = ((result.number, json.dumps(result.as_json())) for result in results)
            self._scratch.write("insert into results values (?, ?)", rows)
            self.count += len(results)

    def take(self) -> Result | None:
        with self._lock:
            line = self.count and self._scratch.value("select line from results where number = ?", self._next)
            if not line:
                return None
            self._scratch.write("delete from results where number = ?", [(self._next,)])
            self._next, self.count = self._next + 1, self.count - 1
        return Result.of(json.loads(line))

    def close(self) -> None:
        self._scratch.close()
