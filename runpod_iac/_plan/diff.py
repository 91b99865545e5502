"""What counts as a change, field by field."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from runpod_iac._kinds.base import Live
from runpod_iac._kinds.capabilities import UpdateRules
from runpod_iac._kinds.container import ENV
from runpod_iac._kinds.fields import Field
from runpod_iac._kinds.values import Names, Values
from runpod_iac._plan.model import Cause, FieldChange, Target
from runpod_iac._plan.records import was_fixed_unseen
from runpod_iac._stack.model import UNKNOWN, Deferred, covers, render
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import Hasher, is_fingerprint


def differences(target: Target, live: Live, record: Record, hasher: Hasher) -> dict[str, Cause]:
    resource, kind = target.resource, target.kind
    causes: dict[str, Cause] = {}
    for path in kind.paths(target.values, record.fields, live.values if resource.prune_env else {}):
        if resource.ignore and path not in record.restore:
            deciding = (
                path,
                (isinstance(kind, UpdateRules) and kind.follows(path, target.values, live.values)) or path,
            )
            if any(covers(resource.ignore, each) for each in deciding):
                continue
        spec, desired, hashes = kind.field(path), target.values.get(path), record.fields.get(path)
        if desired is None and spec.only_while_declared and not (hashes and spec.clearable):
            causes |= {path: Cause.DRIFT} if path in live.values and _is_pruned(target, path) else {}
        elif cause := _cause(spec, desired, live.values.get(path), hashes, hasher):
            # What a restart has lowered and not put back is rpctl's own doing.
            causes[path] = Cause.EDIT if path in record.restore else cause
    return causes


def carried_over(target: Target, live: Live, record: Record) -> Values:
    """What only the old object holds, such as a credential that an import left out of the stack."""
    resource, carried = target.resource, {}
    for path, value in live.values.items():
        spec = target.kind.field(path)
        if path in target.values or spec.link or spec.chosen or spec.replaces or not spec.readable:
            continue
        flag = spec.keys and spec.keys.injected_by.get(spec.key_in(path))
        is_stray = path.startswith(ENV) and path not in record.fields and not _is_pruned(target, path)
        is_injected = flag and (target.values.get(flag) or flag in record.fields)
        if covers(resource.ignore, path) or (is_stray and not is_injected):
            carried[path] = value
    return carried


def _is_pruned(target: Target, path: str) -> bool:
    return target.resource.prune_env and path.startswith(ENV) and not target.kind.field(path).is_platform_key(path)


def _cause(spec: Field, desired: Any, live: Any, hashes: Hashes | None, hasher: Hasher) -> Cause | None:
    if desired is UNKNOWN:
        return Cause.EDIT
    if spec.readable and spec.type.same(desired, live):
        # A new order of preference is an edit when the stack makes it, and noise when Runpod does.
        reordered = desired is not None and live is not None and spec.type.reordered(desired, live)
        return Cause.EDIT if reordered and hashes and hasher.applied_has_moved(spec, desired, hashes) else None
    if was_fixed_unseen(spec, hashes):
        return None
    if hashes is None and spec.only_while_declared:
        return Cause.EDIT
    edited = hasher.applied_has_moved(spec, desired, hashes or Hashes())
    drifted = hasher.live_has_moved(spec, live, hashes or Hashes())
    if not spec.readable and not (hashes and live):
        drifted = False
    return Cause.BOTH if edited and drifted else Cause.EDIT if edited else Cause.DRIFT if drifted else None


def field_changes(target: Target, causes: dict[str, Cause], names: Names, hasher: Hasher) -> Iterator[FieldChange]:
    kind, live = target.kind, target.live.values if target.live else {}
    for path, cause in causes.items():
        spec, desired = kind.field(path), target.values.get(path)
        before = live.get(path) if spec.readable else None
        hashes = (target.record.fields.get(path) if target.record else None) or Hashes()
        was_secret = is_fingerprint(hashes.applied)
        secret = path in target.resource.secret_paths or (was_secret and desired is None)
        hidden = secret or was_secret
        if path.startswith(ENV) and before is not None and not hidden:
            # Anyone may have put a credential there, so only a value that the stack gave is shown.
            hidden = not hashes.applied or hasher.applied_has_moved(spec, before, hashes)
        had_value = before is not None or (not spec.readable and bool(hashes.applied))
        yield FieldChange(
            path,
            before=None if hidden or before is None else spec.type.show(before, names),
            after=None if secret or desired is None else _after(target, path, names),
            cause=cause,
            secret=secret,
            before_hidden=had_value and (hidden or not spec.readable),
            after_hidden=secret and desired is not None,
            replaces=target.live is not None and kind.replaces(path, target.values, live),
            write_only=not spec.readable,
        )


def _after(target: Target, path: str, names: Names) -> Any:
    spec, value, declared = target.kind.field(path), target.values[path], target.resource.values.get(path)
    if value is not UNKNOWN:
        return spec.type.show(value, names)
    if spec.link and isinstance(declared, Deferred):
        keys = spec.type.parse(render(declared.raw, lambda ref: ref.address.partition(".")[2]))
        before = target.live.values.get(path) if target.live else None
        # The same key can stand for a new object, and "r" -> "r" would say nothing.
        if before is None or not spec.type.same(keys, spec.type.show(before, names)):
            return keys
    return UNKNOWN.value
