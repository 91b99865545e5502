"""The inputs and jobs that a batch holds at one time, and the choice of the next job."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence

from runpod_iac._commands.invoke.batch.model import Item, Submission
from runpod_iac._commands.invoke.batch.packing import Packing

_MIN_WAITING, _MAX_WAITING_BYTES = 256, 16_000_000
_MAX_SUBMISSIONS, _MAX_FLYING_BYTES = 2000, 32_000_000
# A queued job costs polls and a cancel. So the queue holds no more than the workers have lately taken in this time.
_QUEUE_SECONDS, _MIN_QUEUED = 5, 32
_SECONDS_TO_FILL_A_PACK = 0.1


class Window:
    """The caller's thread adds to it. Everything else is done by the dispatcher's thread."""

    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._lock = threading.Lock()
        self._waiting: deque[Item] = deque()
        self._waiting_bytes = self._flying_bytes = self._flying_items = 0
        self._waiting_since = 0.0
        self._queued: set[Submission] = set()
        self._starts: deque[float] = deque()
        self._suspect: Submission | None = None
        self.submissions: dict[Submission, None] = {}
        """In the order in which they were sent."""
        self.inherited: deque[Submission] = deque()
        """Jobs of an earlier run that are not followed yet."""
        self.has_all_inputs = False

    @property
    def capacity(self) -> int:
        """How many inputs are read ahead."""
        packing = self._packing
        return max(packing.full_size * packing.slots if packing.is_possible else 0, _MIN_WAITING)

    @property
    def has_room(self) -> bool:
        is_small = self._waiting_bytes < _MAX_WAITING_BYTES and len(self.inherited) < _MIN_QUEUED
        return is_small and len(self._waiting) < self.capacity

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting or self.inherited)

    @property
    def is_filling(self) -> bool:
        """Whether more inputs may come in a moment, which the next pack should wait for."""
        is_fresh = time.monotonic() < self._waiting_since + _SECONDS_TO_FILL_A_PACK
        return self._packing.is_possible and is_fresh and not self.has_all_inputs and self.has_room

    def add(self, item: Item) -> None:
        with self._lock:
            if not self._waiting:
                self._waiting_since = time.monotonic()
            self._waiting.append(item)
            self._waiting_bytes += len(item.body)

    def put_back(self, items: Sequence[Item]) -> None:
        with self._lock:
            self._waiting.extendleft(reversed(items))
            self._waiting_bytes += sum(len(item.body) for item in items)

    def next_inherited(self) -> Submission | None:
        return self._launch(self.inherited.popleft()) if self.inherited and self._has_room_in_flight else None

    def next_submission(self, now: float) -> Submission | None:
        """Put the next job together, if one should be sent now."""
        if not self._waiting or self.is_filling or self._suspect or (self._waiting[0].is_suspect and self.submissions):
            return None
        is_pack = self._waiting[0].largest_pack > 0 and self._packing.is_on()
        size = self._size_of_next_pack() if is_pack else int(self._may_send_single(now))
        if not size:
            return None
        submission = self._launch(Submission(self._take(size), is_pack))
        self._suspect = submission if submission.items[0].is_suspect else None
        return submission

    def _size_of_next_pack(self) -> int:
        packing = self._packing
        if len(self.submissions) >= packing.slots * (2 if packing.is_measured else 1):
            return 0
        size = min(packing.size(len(self._waiting) + self._flying_items), self._waiting[0].largest_pack)
        # While a job is queued no worker is idle, so a few inputs can as well wait for others.
        is_short = len(self._waiting) < size and self._waiting_bytes < packing.max_bytes
        return 0 if is_short and packing.is_measured and self._queued else size

    def _may_send_single(self, now: float) -> bool:
        """A handler may run any number of jobs at once, so the window follows the pace at which jobs start."""
        while self._starts and self._starts[0] < now - _QUEUE_SECONDS:
            self._starts.popleft()
        least = 0 if self._packing.is_possible else _MIN_QUEUED
        has_room = self._has_room_in_flight and len(self._queued) < max(least, len(self._starts))
        return has_room or len(self.submissions) < 2 * self._packing.slots

    @property
    def _has_room_in_flight(self) -> bool:
        return len(self.submissions) < _MAX_SUBMISSIONS and self._flying_bytes < _MAX_FLYING_BYTES

    def _take(self, most: int) -> list[Item]:
        with self._lock:
            items = [self._waiting.popleft()]
            size = len(items[0].body)
            while self._waiting and len(items) < min(most, (item := self._waiting[0]).largest_pack):
                if size + len(item.body) > self._packing.max_bytes:
                    break
                most, size = min(most, item.largest_pack), size + len(item.body)
                items.append(self._waiting.popleft())
            self._waiting_bytes -= size
        return items

    def _launch(self, submission: Submission) -> Submission:
        self.submissions[submission] = None
        self._queued.add(submission)
        self._flying_bytes += submission.size
        self._flying_items += len(submission.items)
        return submission

    def note_started(self, submission: Submission, now: float) -> None:
        if submission.started_at is None:
            submission.started_at = now
            self._queued.discard(submission)
            if not (submission.is_pack or submission.is_inherited):
                self._starts.append(now)

    def remove(self, submission: Submission) -> None:
        del self.submissions[submission]
        self._queued.discard(submission)
        self._flying_bytes -= submission.size
        self._flying_items -= len(submission.items)
        self._suspect = None if self._suspect is submission else self._suspect
