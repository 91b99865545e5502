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
    """Whether a field has changed between two readings."""
    if not spec.readable:
        return bool(earlier and later and earlier != later)
    if spec.keys:
        return bool(earlier != later)
    return not (spec.type.alike(earlier, later) or spec.type.alike(later, earlier))


def changed_fields(kind: Kind, earlier: Live, later: Live, paths: Iterable[str]) -> list[str]:
    """The fields among `paths` that someone must have written between the two readings."""
    return [
        path
        for path in paths
        if not ((spec := kind.field(path)).volatile or spec.replaces or spec.shows_after_restart)
        and has_moved(spec, earlier.values.get(path), later.values.get(path))
        and not spec.is_rounding(earlier.values.get(path), later.values.get(path))
    ]


def lost_fields(kind: Kind, sent: Values, before: Live | None, after: Live) -> list[str]:
    """The sent fields that still hold their old value, or no value.

    Any other difference is how Runpod stores the value.
    """
    paths = []
    for path, value in sent.items():
        spec, now = kind.field(path), after.values.get(path)
        is_unseen = not spec.readable or spec.volatile or spec.shows_after_restart
        if is_unseen or spec.type.alike(value, now):
            continue
        is_old = before is not None and not has_moved(spec, before.values.get(path), now)
        # The place where an object runs may show only after it has been scheduled.
        is_empty = now == kind.default(path, after.values) and not (spec.replaces and isinstance(kind, Starts))
        # If zero workers were asked for, any other number means that the write failed.
        is_not_paused = isinstance(kind, UsesQuota) and path == kind.quota_path and value == 0
        if is_old or is_empty or is_not_paused:
            paths.append(path)
    return paths


def damaged_fields(kind: Kind, sent: Collection[str], desired: Values, before: Live, after: Live) -> list[str]:
    """The fields that changed although they were not sent, except those that Runpod fills in by itself."""
    paths = []
    for path in changed_fields(kind, before, after, kind.paths(before.values)):
        spec, now = kind.field(path), after.values.get(path)
        is_filled_in = spec.only_while_declared and path not in before.values
        is_renewed = now is not None and spec.is_platform_key(path) and path not in desired
        is_as_desired = path in desired and spec.type.same(desired[path], now)
        if path not in sent and not (is_filled_in or is_as_desired or is_renewed):
            paths.append(path)
    return paths
