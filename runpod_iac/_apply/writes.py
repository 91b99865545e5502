"""A write that took effect or may have, and comparing what Runpod showed before and after it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from attrs import define, field

from runpod_iac._api.errors import UnclearError
from runpod_iac._clock import Clock
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import Kind, Live
from runpod_iac._kinds.fields import Field
from runpod_iac._kinds.starting import Starts
from runpod_iac._kinds.values import Values

LAG = 10.0
"""For how many seconds a write that has happened may not show."""


@define
class Write:
    action: Literal["create", "update", "delete"]
    address: str
    kind: Kind
    before: Live | None = None
    after: Live | None = None
    wanted: Values = field(factory=dict, repr=False)
    """For an update, the fields that were sent."""
    in_doubt: bool = False
    shows_by: float = 0
    """When a request that got no clear answer will have shown its effect, if it had one."""
    is_undone: bool = False

    @property
    def id(self) -> str | None:
        live = self.after or self.before
        return live.id if live else None

    @property
    def may_have_happened(self) -> bool:
        return self.after is not None or self.in_doubt

    @contextmanager
    def sending(self, clock: Clock) -> Iterator[None]:
        """It is in doubt from the start, and only a clear refusal or `took_effect` lifts that."""
        was_in_doubt, self.in_doubt = self.in_doubt, True
        try:
            yield
        except UnclearError:
            self.shows_by = clock.now() + LAG
            raise
        except RpctlError:
            self.in_doubt = was_in_doubt
            raise

    def took_effect(self, after: Live | None) -> None:
        self.after, self.in_doubt = after, False


def has_moved(spec: Field, earlier: Any, later: Any) -> bool:
    """Between two readings of a field."""
    if not spec.readable:
        return bool(earlier and later and earlier != later)
    if spec.path == "env":
        return bool(earlier != later)
    return not (spec.type.alike(earlier, later) or spec.type.alike(later, earlier))


def moved(kind: Kind, earlier: Live, later: Live, paths: Iterable[str]) -> list[str]:
    """Of the fields that someone could write, those that differ."""
    return [
        path
        for path in paths
        if not (spec := kind.field(path)).volatile
        and not spec.replaces
        and has_moved(spec, earlier.values.get(path), later.values.get(path))
    ]


def not_stuck(kind: Kind, wanted: Values, before: Live | None, after: Live) -> list[str]:
    """The fields that still hold their old value, or none. Any other difference is a respelling."""
    paths = []
    for path, value in wanted.items():
        spec, now = kind.field(path), after.values.get(path)
        if not spec.readable or spec.volatile or spec.type.alike(value, now):
            continue
        is_old = before is not None and not has_moved(spec, before.values.get(path), now)
        # Where an object runs may only show once it has been placed.
        is_empty = now == kind.default(path, after.values) and not (spec.replaces and isinstance(kind, Starts))
        if is_old or is_empty:
            paths.append(path)
    return paths


def damaged(kind: Kind, sent: Collection[str], desired: Values, before: Live, after: Live) -> list[str]:
    """The fields that moved though they were not sent, leaving out what Runpod fills in by itself."""
    paths = []
    for path in moved(kind, before, after, kind.paths(before.values)):
        spec, now = kind.field(path), after.values.get(path)
        is_filled_in = spec.only_while_declared and path not in before.values
        is_renewed = now is not None and spec.is_platform_key(path)
        is_as_desired = path in desired and spec.type.same(desired[path], now)
        if path not in sent and not (is_filled_in or is_as_desired or (is_renewed and path not in desired)):
            paths.append(path)
    return paths
