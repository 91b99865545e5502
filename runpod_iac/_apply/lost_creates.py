"""Recognising the object of a create whose answer never came."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from runpod_iac._kinds import kind_of
from runpod_iac._kinds.field_types.names import as_sent, with_fresh_suffix
from runpod_iac._kinds.schema.capabilities import takes_suffix
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan import records
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Create
from runpod_iac._plan.secrets.earlier_values import latest_record, superseded
from runpod_iac._state.document import Intent, Record
from runpod_iac._state.hashes import plain_hash
from runpod_iac._structs import evolve


def create_intent(planned: Planned, context: Context, now: float) -> Intent:
    """Everything that a later run needs in order to find the object and record it."""
    kind, resource = planned.kind, planned.resource
    assert isinstance(planned.write, Create)
    name = kind.name_of(planned.known) or ""
    name = with_fresh_suffix(name) if planned.write.needs_suffix else name
    carried = planned.write.carried
    fields = records.expected(planned, planned.values, planned.values.keys() - carried.keys(), context.hasher)
    record = Record(
        "",
        name,
        {path: pair for path, pair in fields.items() if any(pair) or kind.field(path).only_while_declared},
        sorted(resource.needs),
        planned.protect,
        created=round(now),
        unverified=planned.verifies,
        unmanaged=[path for path in planned.record.unmanaged if path in carried] if planned.record else [],
        fallbacks=sorted(resource.fallback_paths),
        member=context.member_of(kind),
        earlier_secrets=superseded(old, fields) if (old := latest_record(context, planned)) else {},
    )
    likeness = {
        path: plain_hash(spec.type.loose_form(value))
        for path, value in planned.known.items()
        if (spec := kind.field(path)).identifies and path not in resource.secret_paths
    }
    return Intent("create", planned.address, record, [live.id for live in context.account.named(kind, name)], likeness)


def likeness_as_stored(intent: Intent, live: Live) -> dict[str, str]:
    """The hashes by which to recognise a duplicate.

    They use the values that Runpod stored, which may differ from those sent.
    """
    if not intent.resent:
        return intent.likeness
    kind = kind_of(intent.address)
    return {path: _loose_hash(kind, path, live) or digest for path, digest in intent.likeness.items()}


def candidates(intent: Intent, objects: Iterable[Live], known_ids: Collection[str]) -> list[Live]:
    """The objects that are new, and have exactly the name and the settings that were sent."""
    kind = kind_of(intent.address)
    exact = as_sent if takes_suffix(kind) else kind.name_key
    names = {exact(name) for name in [intent.record.name, *intent.earlier_names]}
    new = [o for o in objects if exact(o.name) in names and o.id not in intent.prior_ids and o.id not in known_ids]
    # A suffix is random, so a name that has one is proof enough.
    return [live for live in new if exact(live.name) != kind.name_key(live.name) or _is_like(intent, live)]


def duplicate_watch(intent: Intent, accounted_for: Iterable[str]) -> Intent:
    """An intent to watch for duplicates.

    The `accounted_for` ids never count as one, even after they leave the state.
    """
    prior_ids = sorted({*intent.prior_ids, *accounted_for})
    return evolve(intent, action="watch", record=evolve(intent.record, id="", fields={}), prior_ids=prior_ids)


def duplicate_record(intent: Intent, live: Live) -> Record:
    made = intent.record
    return Record(live.id, live.name, {}, made.dependencies, protect=False, created=made.created, canary=made.canary)


def _is_like(intent: Intent, live: Live) -> bool:
    """A listing may leave out a field, so a missing field matches. A missing key of a table such as `env` does not."""
    kind = kind_of(intent.address)
    return live.is_understood and all(
        found == digest if (found := _loose_hash(kind, path, live)) else not kind.is_key(path)
        for path, digest in intent.likeness.items()
    )


def _loose_hash(kind: Kind, path: str, live: Live) -> str | None:
    value = live.values.get(path)
    return None if value is None else plain_hash(kind.field(path).type.loose_form(value))
