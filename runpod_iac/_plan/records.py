"""What the state remembers of a resource."""

from __future__ import annotations

from collections.abc import Collection

from attrs import evolve

from runpod_iac._kinds.base import Live
from runpod_iac._kinds.container import ENV
from runpod_iac._kinds.fields import Field
from runpod_iac._kinds.values import Values
from runpod_iac._plan.model import Target
from runpod_iac._stack.model import UNKNOWN, covers
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import UNSURE, Hasher


def expected(target: Target, values: Values, paths: Collection[str], hasher: Hasher) -> dict[str, Hashes]:
    """The hashes that these fields will have if Runpod takes them exactly as they are sent."""
    fields = {}
    for path in paths:
        spec, value = target.kind.field(path), values.get(path)
        if value is UNKNOWN:
            fields[path] = Hashes(UNSURE, UNSURE)
        else:
            live = value if spec.readable else None
            fields[path] = hasher.pair(spec, value, live, path in target.resource.secret_paths)
    return fields


def was_fixed_unseen(spec: Field, hashes: Hashes | None) -> bool:
    """A run was killed after a create, before it could hash a field that can be neither read nor changed."""
    return hashes is not None and hashes.applied == UNSURE and spec.replaces and not spec.readable


def renewed(
    record: Record, target: Target, values: Values, live: Live, hasher: Hasher, sent: Collection[str] = ()
) -> Record:
    """Only fields that were sent or that equal desired are renewed, so a write never absorbs drift."""
    resource, kind = target.resource, target.kind
    fields = dict(record.fields)
    for path in kind.paths(values, record.fields):
        spec, desired, now = kind.field(path), values.get(path), live.values.get(path)
        if desired is UNKNOWN or (path not in sent and covers(resource.ignore, path)):
            continue
        is_settled = path in sent or (spec.readable and spec.type.same(desired, now))
        is_settled |= was_fixed_unseen(spec, fields.get(path))
        if desired is None and spec.only_while_declared:
            # What cannot be read back is remembered, since nothing else could tell it again.
            if is_settled or (spec.readable and not spec.clearable):
                fields.pop(path, None)
        elif is_settled:
            fields[path] = hasher.pair(spec, desired, desired if spec.volatile else now, path in resource.secret_paths)
            if fields[path] == Hashes() and not spec.only_while_declared:
                del fields[path]
    return evolve(record, name=live.name, fields=fields, dependencies=sorted(resource.needs), protect=target.protect)


def adopted(target: Target, live: Live, hasher: Hasher) -> tuple[Record, list[str]]:
    """The record of an object that is taken over, and the fields that had to be taken to match."""
    matching, assumed = [], []
    for path in target.kind.paths(target.values):
        spec, desired = target.kind.field(path), target.values.get(path)
        if desired is UNKNOWN:
            continue
        if not spec.readable and spec.replaces:
            matching.append(path)
            assumed += [path] if desired not in (None, spec.default) else []
        elif spec.readable and not path.startswith(ENV) and spec.type.alike(desired, live.values.get(path)):
            matching.append(path)
    return renewed(Record(live.id, live.name), target, target.values, live, hasher, matching), assumed


def bookkeeping(target: Target, record: Record) -> list[str]:
    """In words, how what the state remembers would change with nothing sent."""
    resource, kind = target.resource, target.kind
    reasons = []
    if record.protect != target.protect:
        reasons.append("it becomes protected" if target.protect else "it is not protected")
    if set(record.dependencies) != resource.needs:
        reasons.append(f"it now depends on {', '.join(sorted(resource.needs)) or 'nothing'}")
    for path in sorted(record.fields.keys() ^ target.values.keys()):
        spec = kind.field(path)
        if spec.only_while_declared and spec.readable and not covers(resource.ignore, path):
            reasons.append(f"{path} is {'now' if path in target.values else 'no longer'} managed")
    return reasons
