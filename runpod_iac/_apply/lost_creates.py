"""Recognising the object of a create whose answer never came."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from attrs import evolve

from runpod_iac._kinds import kind_of
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.capabilities import takes_suffix
from runpod_iac._kinds.container import ENV
from runpod_iac._plan.model import Target
from runpod_iac._state.document import Intent, Record
from runpod_iac._state.hashes import plain_hash


def likeness(target: Target) -> dict[str, str]:
    return {
        path: plain_hash(spec.type.loose_form(value))
        for path, value in target.known.items()
        if (spec := target.kind.field(path)).identifies and path not in target.resource.secret_paths
    }


def as_answered(intent: Intent, live: Live) -> dict[str, str]:
    """A twin is spelt as Runpod spelt this object, which need not be as it was sent."""
    kind = kind_of(intent.address)
    return {
        path: digest
        if (value := live.values.get(path)) is None
        else plain_hash(kind.field(path).type.loose_form(value))
        for path, digest in intent.likeness.items()
    }


def candidates(intent: Intent, objects: Iterable[Live], known_ids: Collection[str]) -> list[Live]:
    """The objects that are new, bear the intent's name and have its settings."""
    kind = kind_of(intent.address)
    name = kind.name_key(intent.record.name)
    new = [
        live
        for live in objects
        if kind.name_key(live.name) == name and live.id not in intent.prior_ids and live.id not in known_ids
    ]
    # A suffix is random, so a name that has one is proof enough.
    named_by_us = [live for live in new if takes_suffix(kind) and live.name == intent.record.name != name]
    return named_by_us + [live for live in new if live not in named_by_us and _is_like(intent, live)]


def twin_watch(intent: Intent, accounted_for: Iterable[str]) -> Intent:
    """What is accounted for never becomes a twin, even once the state has forgotten it."""
    prior_ids = sorted({*intent.prior_ids, *accounted_for})
    return evolve(intent, action="twin", record=evolve(intent.record, id="", fields={}), prior_ids=prior_ids)


def twin_record(intent: Intent, live: Live) -> Record:
    return Record(live.id, live.name, {}, intent.record.dependencies, protect=False, created=intent.record.created)


def _is_like(intent: Intent, live: Live) -> bool:
    kind = kind_of(intent.address)
    return all(
        not path.startswith(ENV)
        if (value := live.values.get(path)) is None
        else plain_hash(kind.field(path).type.loose_form(value)) == digest
        for path, digest in intent.likeness.items()
    )
