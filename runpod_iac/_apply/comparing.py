"""Comparing what Runpod showed before a write with what it shows after."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.capabilities import UsesQuota
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.schema.kind import Kind, Live


def has_moved(spec: Field, earlier: Any, later: Any) -> bool:
    """Between two readings of a field."""
    if not spec.readable:
        return bool(earlier and later and earlier != later)
    if spec.keys:
        return bool(earlier != later)
    return not (spec.type.alike(earlier, later) or spec.type.alike(later, earlier))


def moved(kind: Kind, earlier: Live, later: Live, paths: Iterable[str]) -> list[str]:
    """Of these fields, those that someone must have written between the two readings."""
    return [
        path
        for path in paths
        if not ((spec := kind.field(path)).volatile or spec.replaces or spec.shows_after_restart)
        and has_moved(spec, earlier.values.get(path), later.values.get(path))
        and not spec.is_rounding(earlier.values.get(path), later.values.get(path))
    ]


def not_stuck(kind: Kind, sent: Values, before: Live | None, after: Live) -> list[str]:
    """The fields that still hold their old value, or none. Any other difference is Runpod's way to store the value."""
    paths = []
    for path, value in sent.items():
        spec, now = kind.field(path), after.values.get(path)
        is_unseen = not spec.readable or spec.volatile or spec.shows_after_restart
        if is_unseen or spec.type.alike(value, now):
            continue
        is_old = before is not None and not has_moved(spec, before.values.get(path), now)
        # Where an object runs may only show once it has been placed.
        is_empty = now == kind.default(path, after.values) and not (spec.replaces and isinstance(kind, Starts))
        # Getting workers after asking for none is never just Runpod's way to store a number.
        is_not_paused = isinstance(kind, UsesQuota) and path == kind.quota_path and value == 0
        if is_old or is_empty or is_not_paused:
            paths.append(path)
    return paths


def damaged(kind: Kind, sent: Collection[str], desired: Values, before: Live, after: Live) -> list[str]:
    """The fields that moved although they were not sent, leaving out what Runpod fills in by itself."""
    paths = []
    for path in moved(kind, before, after, kind.paths(before.values)):
        spec, now = kind.field(path), after.values.get(path)
        is_filled_in = spec.only_while_declared and path not in before.values
        is_renewed = now is not None and spec.is_platform_key(path) and path not in desired
        is_as_desired = path in desired and spec.type.same(desired[path], now)
        if path not in sent and not (is_filled_in or is_as_desired or is_renewed):
            paths.append(path)
    return paths
