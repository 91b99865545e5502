"""What the state remembers of a resource."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from runpod_iac._kinds.field_types.names import as_sent
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.model import Planned
from runpod_iac._plan.secrets.earlier_values import superseded
from runpod_iac._redaction import masker
from runpod_iac._stack.model import UNKNOWN, Resource, covers
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import UNSURE, Hasher
from runpod_iac._structs import evolve


def expected(planned: Planned, values: Values, paths: Collection[str], hasher: Hasher) -> dict[str, Hashes]:
    """The hashes that these fields will have if Runpod takes them exactly as they are sent."""
    fields = {}
    for path in paths:
        spec, value = planned.kind.field(path), values.get(path)
        if value is UNKNOWN:
            fields[path] = Hashes(UNSURE, UNSURE)
        else:
            live = value if spec.readable else None
            fields[path] = hasher.pair(spec, value, live, path in planned.resource.secret_paths)
    return fields


def was_fixed_unseen(spec: Field, hashes: Hashes | None) -> bool:
    """Whether a run was killed after a create, before it hashed a field that can be neither read nor changed."""
    return hashes is not None and hashes.applied == UNSURE and spec.replaces and not spec.readable


def is_unmanaged(resource: Resource, record: Record, path: str) -> bool:
    """Whether the field was added to the kind after the record was written, and the stack does not declare it."""
    return path in record.unmanaged and (path not in resource.values or path in resource.defaulted)


def renewed(
    record: Record, planned: Planned, values: Values, live: Live, hasher: Hasher, sent: Collection[str] = ()
) -> Record:
    """The record after a write or a commit.

    Only fields that were sent, or that equal the desired value, get new hashes. So a write never hides other drift.
    """
    resource, kind = planned.resource, planned.kind
    fields, up_to_date = dict(record.fields), set()
    for path in kind.paths(values, record.fields):
        spec, desired, now = kind.field(path), values.get(path), live.values.get(path)
        if desired is UNKNOWN or (path not in sent and covers(resource.ignore, path)):
            continue
        if path in sent or (spec.readable and spec.type.same(desired, now)) or was_fixed_unseen(spec, fields.get(path)):
            up_to_date.add(path)
        if desired is None and spec.only_while_declared:
            # A field that cannot be read back stays in the record, because nothing else could tell its value later.
            if path in up_to_date or (spec.readable and not spec.clearable):
                fields.pop(path, None)
        elif path in up_to_date and desired is None and now is None:
            fields.pop(path, None)
        elif path in up_to_date:
            fields[path] = hasher.pair(spec, desired, desired if spec.volatile else now, path in resource.secret_paths)
            if fields[path] == Hashes() and not spec.only_while_declared:
                del fields[path]
    return evolve(
        record,
        # A name that the stack did not give may hold a secret that someone pasted into the console.
        name=live.name if NAME.path in up_to_date else masker.current().text(live.name),
        fields=fields,
        earlier_secrets=superseded(record, fields),
        dependencies=sorted(resource.needs),
        protect=planned.protect,
        is_unclaimed=False,
        sources=_sources(record, resource, up_to_date),
        unmanaged=[path for path in record.unmanaged if path not in up_to_date],
        fallbacks=sorted((set(record.fallbacks) - up_to_date) | (resource.fallback_paths & up_to_date)),
    )


def _sources(record: Record, resource: Resource, up_to_date: Collection[str]) -> dict[str, list[str]]:
    kept = {path: sources for path, sources in record.sources.items() if path not in up_to_date}
    return kept | {path: sorted(each) for path, each in resource.secret_paths.items() if each and path in up_to_date}


def adopted(planned: Planned, live: Live, created: int | None, hasher: Hasher) -> tuple[Record, list[str]]:
    """The record of an object that is taken over, and the fields that had to be assumed to match.

    Nothing was sent, so no difference can be put down to Runpod's spelling. Whatever differs is an update.
    """
    matching, assumed = [], []
    for path in planned.kind.paths(planned.values):
        spec, desired, now = planned.kind.field(path), planned.values.get(path), live.values.get(path)
        if desired is UNKNOWN:
            continue
        if not spec.readable and spec.replaces:
            matching.append(path)
            assumed += [path] if desired not in (None, spec.default) else []
        elif spec.readable and _is_runpods_addition(spec, desired, now):
            matching.append(path)
    record = renewed(Record(live.id, live.name, created=created), planned, planned.values, live, hasher, matching)
    return record, assumed


def _is_runpods_addition(spec: Field, desired: Any, live: Any) -> bool:
    """Whether the live value differs only by a default that Runpod filled in, or a suffix that it added to a name."""
    if spec.path == NAME.path and desired and live:
        return spec.type.same(desired, as_sent(live))
    return desired is None and spec.type.alike(None, live)


def record_changes(planned: Planned, record: Record, caught_up: Collection[str] = ()) -> list[str]:
    """One sentence for each way in which the record would change although nothing is sent.

    Changes that follow from the `caught_up` fields are left out. Those fields were edited to match what is live, which
    an apply records without showing it as a change.
    """
    resource, kind = planned.resource, planned.kind
    reasons = []
    if record.protect != planned.protect:
        reasons.append("it becomes protected" if planned.protect else "it is not protected")
    if set(record.dependencies) != resource.needs and not caught_up:
        reasons.append(f"it now depends on {', '.join(sorted(resource.needs)) or 'nothing'}")
    for path in sorted({*record.fields}.symmetric_difference(planned.values).difference(caught_up)):
        spec = kind.field(path)
        if spec.only_while_declared and spec.readable and not covers(resource.ignore, path):
            reasons.append(f"{path} is {'now' if path in planned.values else 'no longer'} managed")
    return reasons
