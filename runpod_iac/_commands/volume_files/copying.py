"""One run of `cp`: it works through the files in parallel, and keeps count."""

from __future__ import annotations

import errno
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar

from runpod_iac._api.errors import ApiError, NotSentError, UnclearError
from runpod_iac._errors import RpctlError, StoppedError
from runpod_iac._events import Failure
from runpod_iac._threads import ThreadPool

T = TypeVar("T")

# After this many failures of the gateway in a row, the next file would fare no better.
_MAX_FAILURES_IN_A_ROW = 8


def _concerns_every_file(error: RpctlError) -> bool:
    """An outage or a full volume does. A refusal may be about one name, and must never keep the other files back."""
    is_full = isinstance(error, ApiError) and error.status == HTTPStatus.INSUFFICIENT_STORAGE
    return is_full or isinstance(error, UnclearError | NotSentError)


class Copy:
    """One file's failure does not stop the others. It is safe to share between threads."""

    def __init__(self, stop: threading.Event, parallelism: int) -> None:
        self.stop = stop
        self.source = self.destination = ""
        self.files = self.total_bytes = 0
        self.copied = self.copied_bytes = 0
        self.skipped = self.skipped_bytes = 0
        self.sent = self.moved_bytes = 0
        """These show progress, and so count what is not verified yet."""
        self.failures: list[Failure] = []
        self._parallelism = parallelism
        self._failures_in_a_row = 0
        self._lock = threading.Lock()

    @property
    def left(self) -> int:
        """The files that are not known to be at the destination."""
        return self.files - self.copied - self.skipped

    def expect(self, sizes: Sequence[int]) -> None:
        self.files, self.total_bytes = len(sizes), sum(sizes)

    def each(self, items: Sequence[T], work: Callable[[T], object]) -> None:
        """Do the work for each item, and wait until all that has started has ended, also after a stop."""
        waiting = iter(items)

        def take_items() -> None:
            for item in waiting:
                if self.stop.is_set():
                    raise StoppedError
                if self._failures_in_a_row < _MAX_FAILURES_IN_A_ROW:
                    work(item)

        with ThreadPool(self._parallelism) as pool:
            for thread in [pool.submit(take_items) for _ in items[: self._parallelism]]:
                thread.result()

    @contextmanager
    def noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except StoppedError:
            raise
        except RpctlError as error:
            self.fail(path, error.message, error.remedy)
            with self._lock:
                self._failures_in_a_row += _concerns_every_file(error)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = "Make room on this machine's disk." if is_full else "Check the path and its permissions."
            self.fail(path, error.strerror or type(error).__name__, remedy)

    def fail(self, path: str, message: str, remedy: str) -> None:
        self.failures.append(Failure(path, message, remedy))

    def skip(self, size: int) -> None:
        with self._lock:
            self.skipped += 1
            self.skipped_bytes += size

    @contextmanager
    def moving(self, size: int) -> Iterator[Callable[[int], None]]:
        """Yield the function that counts one file's bytes. A file that is sent twice counts once."""
        left = size

        def advance(count: int) -> None:
            nonlocal left
            with self._lock:
                self.moved_bytes += min(count, left)
                left -= min(count, left)

        yield advance
        with self._lock:
            self.sent += 1
            self._failures_in_a_row = 0

    def verified(self, size: int) -> None:
        with self._lock:
            self.copied += 1
            self.copied_bytes += size
