"""What counts as a change, field by field.

A field changes only if its desired and live values differ, and one of them has moved since the last apply. So a
value that Runpod stores in another spelling is never a change: both still match the hashes in the record.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from runpod_iac._kinds.field_types.values import DesiredValues, DisplayNames, LiveValues, Values
from runpod_iac._kinds.schema.capabilities import UpdateRules
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Cause, FieldChange
from runpod_iac._plan.records import is_unmanaged, was_fixed_unseen
from runpod_iac._redaction import may_be_secret
from runpod_iac._stack.model import UNKNOWN, Deferred, Resource, covers, render
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import Hasher, is_fingerprint


def differences(
    resource: Resource, desired: DesiredValues, live: LiveValues, record: Record, hasher: Hasher
) -> dict[str, Cause]:
    kind, plain_paths = resource.kind, resource.kind.plain_paths
    causes: dict[str, Cause] = {}
    paths = kind.paths(desired, record.fields, live if resource.prune_env else {})
    for path, wanted, now in zip(paths, map(desired.get, paths), map(live.get, paths), strict=True):
        if (wanted is now or (type(wanted) is type(now) and wanted == now)) and path in plain_paths:
            continue
        if path not in desired and path not in live and path not in record.fields:
            continue
        if path not in record.restore and _is_ignored(resource, path, desired, live):
            continue
        if record.unmanaged and is_unmanaged(resource, record, path):
            continue
        spec, hashes = kind.field(path), record.fields.get(path)
        if wanted is None and spec.only_while_declared and not (hashes and spec.clearable):
            if now is not None and _is_pruned(resource, spec, path):
                causes[path] = Cause.DRIFT
        elif cause := _cause(spec, wanted, now, hashes, hasher):
            if cause == Cause.DRIFT and is_rounded_again(spec, wanted, now, record, hasher):
                continue
            # A value that a restart lowered is not drift, and neither is a field that was never managed.
            causes[path] = Cause.EDIT if path in record.restore or path in record.unmanaged else cause
    return causes


def is_rounded_again(spec: Field, desired: Any, live: Any, record: Record, hasher: Hasher) -> bool:
    """Whether the last apply overwrote this same value as drift. If it is back, Runpod must be rounding the field."""
    return spec.is_rounding(desired, live) and record.repaired.get(spec.path) == hasher.live(spec, live, slow=False)


def _is_ignored(resource: Resource, path: str, desired: DesiredValues, live: LiveValues) -> bool:
    if not resource.ignore:
        return False
    source = resource.kind.follows(path, desired, live) if isinstance(resource.kind, UpdateRules) else None
    return covers(resource.ignore, path) or (source is not None and covers(resource.ignore, source))


def _is_pruned(resource: Resource, spec: Field, path: str) -> bool:
    return resource.prune_env and spec.keys is not None and not spec.is_platform_key(path)


def _cause(spec: Field, desired: Any, live: Any, hashes: Hashes | None, hasher: Hasher) -> Cause | None:
    if desired is UNKNOWN:
        return Cause.EDIT
    if spec.readable and spec.type.same(desired, live):
        # A new order of preference is an edit when the stack makes it, and noise when Runpod does.
        reordered = desired is not None and live is not None and spec.type.reordered(desired, live)
        # Runpod may hold another value that it does not show yet, and only a write takes that back.
        is_pending = spec.shows_after_restart and hashes is not None and hashes.applied != hashes.live
        is_edited = (reordered or is_pending) and hashes and hasher.applied_has_moved(spec, desired, hashes)
        return Cause.EDIT if is_edited else None
    if was_fixed_unseen(spec, hashes):
        return None
    if hashes is None and spec.only_while_declared:
        return Cause.EDIT
    edited = hasher.applied_has_moved(spec, desired, hashes or Hashes())
    drifted = has_drifted(spec, live, hashes, hasher)
    return Cause.BOTH if edited and drifted else Cause.EDIT if edited else Cause.DRIFT if drifted else None


def has_drifted(spec: Field, live: Any, hashes: Hashes | None, hasher: Hasher) -> bool:
    """Whether someone else has changed the field since the last apply."""
    if not spec.readable and not (hashes and live):
        return False
    if spec.shows_after_restart and hashes and not hasher.applied_has_moved(spec, live, hashes):
        return False
    return hasher.live_has_moved(spec, live, hashes or Hashes())


def caught_up_paths(planned: Planned, hasher: Hasher) -> Iterator[str]:
    """For a resource with no change, the fields that were edited to match what is already live."""
    if not (planned.record and planned.live):
        return
    fields = planned.record.fields
    for path in planned.kind.paths(planned.values, fields):
        spec, value, live = planned.kind.field(path), planned.values.get(path), planned.live.values.get(path)
        if not spec.readable or value is UNKNOWN or covers(planned.resource.ignore, path):
            continue
        if value is None and spec.only_while_declared:
            if path in fields and spec.type.same(None, live):
                yield path
        elif spec.type.same(value, live) and hasher.applied_has_moved(spec, value, fields.get(path, Hashes())):
            yield path


def carried_over(resource: Resource, desired: DesiredValues, live: LiveValues, record: Record) -> Values:
    """The values that a replacement must copy from the old object, such as a credential that an import left out."""
    carried = {}
    for path, value in live.items():
        spec = resource.kind.field(path)
        if spec.link or spec.replaces or not spec.readable:
            continue
        if is_unmanaged(resource, record, path) and value != spec.default:
            carried[path] = value
        elif path not in desired and not spec.chosen:
            flag = spec.keys.injected_by.get(spec.key_in(path)) if spec.keys else None
            is_injected = flag and (desired.get(flag) or flag in record.fields)
            is_undeclared = spec.keys and path not in record.fields and not _is_pruned(resource, spec, path)
            if covers(resource.ignore, path) or (is_undeclared and not is_injected):
                carried[path] = value
    return carried


def field_changes(
    planned: Planned, causes: Mapping[str, Cause], names: DisplayNames, hasher: Hasher
) -> Iterator[FieldChange]:
    kind, live = planned.kind, planned.live
    for path, cause in causes.items():
        spec, desired = kind.field(path), planned.values.get(path)
        before = live.values.get(path) if live and spec.readable else None
        if spec.shows_after_restart and isinstance(before, bool) and before == desired:
            before = not before  # What was written last, which Runpod does not show yet.
        hashes = (planned.record.fields.get(path) if planned.record else None) or Hashes()
        was_secret = is_fingerprint(hashes.applied)
        secret = path in planned.resource.secret_paths or (was_secret and desired is None)
        hidden = secret or was_secret
        if spec.keys and before is not None and not hidden:
            # Anyone may have put a credential there, so only a value that the stack gave is shown.
            hidden = not hashes.applied or hasher.applied_has_moved(spec, before, hashes)
        had_value = before is not None or (not spec.readable and bool(hashes.applied))
        shown = None if hidden or before is None else spec.type.show(before, names)
        if shown is not None and (not hashes.applied or hasher.applied_has_moved(spec, before, hashes)):
            masked = spec.type.hide_credentials(shown)
            is_free_text = spec.type.is_text and not (spec.required or spec.link or spec.path == NAME.path)
            hidden = is_free_text and masked == shown and may_be_secret(path, shown)
            shown = None if hidden else masked
        yield FieldChange(
            path,
            before=shown,
            after=None if secret or desired is None else _after(planned, path, live, names),
            cause=cause,
            secret=secret,
            before_hidden=had_value and (hidden or not spec.readable),
            after_hidden=secret and desired is not None,
            replaces=live is not None and kind.replaces(path, planned.values, live.values),
            write_only=not spec.readable,
        )


def _after(planned: Planned, path: str, live: Live | None, names: DisplayNames) -> Any:
    spec, value, declared = planned.kind.field(path), planned.values[path], planned.resource.values.get(path)
    if value is not UNKNOWN:
        return spec.type.show(value, names)
    if spec.link and isinstance(declared, Deferred):
        keys = spec.type.parse(render(declared.raw, lambda ref: ref.address.link))
        before = live.values.get(path) if live else None
        # The same key can stand for a new object, and showing "r" -> "r" would tell the user nothing.
        if before is None or not spec.type.same(keys, spec.type.show(before, names)):
            return keys
    return UNKNOWN.value
