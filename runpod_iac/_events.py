"""What an apply reports while it runs, and when it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from attrs import field, frozen

Status = Literal["applied", "unchanged", "rolled-back", "incomplete", "cleanup-incomplete"]
_EXIT_CODES = {"applied": 0, "unchanged": 0, "rolled-back": 3, "incomplete": 4, "cleanup-incomplete": 5}


@frozen
class Event:
    type: Literal["started", "waiting", "done", "failed", "note"]
    address: str = ""
    action: str = ""
    """`create`, `update`, `delete`, `upload`, `verify`, `canary`, `delete-canary`, `run`, `fill`, `prune`,
    `delete-pod` or `undo`.
    """
    message: str = ""
    id: str | None = None


Listener = Callable[[Event], None]


@frozen
class Failure:
    address: str
    message: str
    remedy: str = ""
    logs: list[str] = field(factory=list)


@frozen
class Leftover:
    """An object that a run left neither in its old condition nor in the desired one."""

    address: str
    id: str | None
    message: str
    hourly_cost: float = 0
    monthly_cost: float = 0


@frozen
class Outcome:
    status: Status
    summary: str = ""
    failures: list[Failure] = field(factory=list)
    leftovers: list[Leftover] = field(factory=list)
    outputs: dict[str, Any] = field(factory=dict)

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]

    @property
    def ok(self) -> bool:
        return self.exit_code == 0
