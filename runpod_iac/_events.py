"""What an apply reports while it runs, and when it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

Status = Literal["applied", "unchanged", "rolled-back", "incomplete", "cleanup-incomplete"]
_EXIT_CODES = {"applied": 0, "unchanged": 0, "rolled-back": 3, "incomplete": 4, "cleanup-incomplete": 5}


class Event(Struct, frozen=True):
    type: Literal["started", "waiting", "done", "failed", "note"]
    address: str = ""
    action: str = ""
    """`create`, `update`, `delete`, `upload`, `verify`, `canary`, `delete-canary`, `run`, `fill`, `prune`,
    `delete-pod` or `undo`.
    """
    message: str = ""
    id: str | None = None


Listener = Callable[[Event], None]


class Failure(Struct, frozen=True):
    address: str
    message: str
    remedy: str = ""
    logs: list[str] = []


class Leftover(Struct, frozen=True):
    """An object that a run left neither in its old condition nor in the desired one."""

    address: str
    id: str | None
    message: str
    hourly_cost: float = 0
    monthly_cost: float = 0


class Outcome(Struct, frozen=True):
    status: Status
    summary: str = ""
    failures: list[Failure] = []
    leftovers: list[Leftover] = []
    outputs: dict[str, Any] = {}

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]

    @property
    def ok(self) -> bool:
        return self.exit_code == 0
