"""The life of one write to Runpod, and the log of all writes of a run.

    PLANNED --send--> SENT --seen--> DONE --undone--> UNDONE
       ^   <-refused--  |              ^
       |            no answer          |
       |                v              |
       +--ruled out-- IN_DOUBT --seen--+

A write is in doubt from the moment at which it is sent. Only an answer or a reading of the object ends the doubt.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Literal

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._api.errors import UnclearError
from runpod_iac._clock import Clock
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._structs import HiddenFields

MAX_LAG_SECONDS = 10.0
"""For how many seconds a write that has happened may not show."""


class WriteStatus(Enum):
    """The status of a write. Only `next_status` changes it."""

    PLANNED = auto()
    SENT = auto()
    IN_DOUBT = auto()
    DONE = auto()
    UNDONE = auto()


class WriteEvent(Enum):
    """What a run has just done or learnt about a write."""

    SEND = auto()
    REFUSED = auto()
    NO_ANSWER = auto()
    SEEN = auto()
    RULED_OUT = auto()
    UNDONE = auto()


def next_status(status: WriteStatus, event: WriteEvent) -> WriteStatus:
    """Every legal transition. Any other transition is a bug."""
    match status, event:
        case WriteStatus.PLANNED, WriteEvent.SEND:
            return WriteStatus.SENT
        case WriteStatus.SENT, WriteEvent.REFUSED:
            return WriteStatus.PLANNED
        case WriteStatus.SENT, WriteEvent.NO_ANSWER:
            return WriteStatus.IN_DOUBT
        case WriteStatus.IN_DOUBT, WriteEvent.SEND | WriteEvent.REFUSED | WriteEvent.NO_ANSWER:
            # The result of a second request says nothing about the first.
            return WriteStatus.IN_DOUBT
        case WriteStatus.SENT | WriteStatus.IN_DOUBT, WriteEvent.RULED_OUT:
            return WriteStatus.PLANNED
        case WriteStatus.PLANNED | WriteStatus.SENT | WriteStatus.IN_DOUBT | WriteStatus.DONE, WriteEvent.SEEN:
            # Even a refused request can have had an effect, and a later reading can replace an earlier one.
            return WriteStatus.DONE
        case WriteStatus.DONE, WriteEvent.UNDONE:
            return WriteStatus.UNDONE
    raise AssertionError(f"a write that is {status.name} cannot take {event.name}")


Action = Literal["create", "update", "delete", "restart"]


class NotUndone(Struct, frozen=True):
    """What a rollback could not put back."""

    message: str
    paths: Collection[str]


class Write(HiddenFields, Struct, eq=False):
    """One create, update, delete or restart, however often it is sent. Only its `WriteLog` changes it."""

    action: Action
    address: Address
    step: Hashable
    status: WriteStatus = WriteStatus.PLANNED
    before: Live | None = None
    after: Live | None = None
    sent: Values = {}
    """For an update, the fields that were sent."""
    visible_by: float = 0
    """The time by which a request with no clear answer will show its effect, if it had one."""
    left: NotUndone | None = None

    @property
    def kind(self) -> Kind:
        return kind_of(self.address)

    @property
    def id(self) -> str | None:
        live = self.after or self.before
        return live.id if live else None

    @property
    def in_doubt(self) -> bool:
        return self.status in (WriteStatus.SENT, WriteStatus.IN_DOUBT)

    @property
    def may_have_happened(self) -> bool:
        """Whether the write has happened or may have happened, and has not been undone."""
        return self.in_doubt or self.status == WriteStatus.DONE


class WriteLog:
    """All writes of a run. One lock guards every change, so any thread can ask what may have happened."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._by_step: dict[Hashable, list[Write]] = defaultdict(list)

    def begin(self, step: Hashable, action: Action, address: Address, before: Live | None = None) -> Write:
        """Pass no step for a write that undoes another.

        Such a write follows the same rules, but is never undone or reported.
        """
        write = Write(action, address, step, before=before)
        if step is not None:
            with self._lock:
                self._by_step[step].append(write)
        return write

    def advance(self, write: Write, event: WriteEvent, live: Live | None = None) -> None:
        with self._lock:
            write.status = next_status(write.status, event)
            if event == WriteEvent.SEEN:
                write.after = live
            elif event == WriteEvent.NO_ANSWER:
                write.visible_by = self._clock.now() + MAX_LAG_SECONDS

    @contextmanager
    def sending(self, write: Write, before: Live | None = None, values: Values | None = None) -> Iterator[None]:
        """Wrap one request in this. An exception that is not an RpctlError leaves the write in doubt."""
        with self._lock:
            write.before, write.sent = before or write.before, values or {}
        self.advance(write, WriteEvent.SEND)
        try:
            yield
        except UnclearError:
            self.advance(write, WriteEvent.NO_ANSWER)
            raise
        except RpctlError:
            self.advance(write, WriteEvent.REFUSED)
            raise

    def leave(self, write: Write, message: str, paths: Collection[str] | None = None) -> None:
        """Note that a rollback could not undo the write, either as a whole or in these fields."""
        with self._lock:
            write.left = NotUndone(message, list(write.sent) if paths is None else paths)

    def of_step(self, step: Hashable) -> list[Write]:
        with self._lock:
            return list(self._by_step.get(step, ()))

    def all(self) -> list[Write]:
        with self._lock:
            return [write for writes in self._by_step.values() for write in writes]
