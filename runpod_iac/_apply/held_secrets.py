"""Remembering which version of each secret an object's containers have read. Runpod does not report that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from attrs import evolve

from runpod_iac._apply.deployment import Deployment
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.base import Kind, Live
from runpod_iac._kinds.boots import boot_mark, is_on
from runpod_iac._kinds.capabilities import disturbance_of, provided_by, wanted_by
from runpod_iac._live.account import Account
from runpod_iac._plan.model import Planned
from runpod_iac._plan.tokens import replaced_tokens, required_providers, stale_after
from runpod_iac._state.document import Held, State

OUTDATED = ""
"""In place of a version: the secret has been overwritten since."""


class Version(NamedTuple):
    """A secret as it is now."""

    secret: Live
    stamp: str
    """When its value was last set, as Runpod words it."""


def versions_in(account: Account) -> dict[str, Version]:
    """By token."""
    providers = required_providers()
    return _versions((kind, live) for kind in providers for live in account.objects.get(kind.name, {}).values())


def _versions(objects: Iterable[tuple[Kind, Live]]) -> dict[str, Version]:
    return {
        token: Version(live, str(live.values.get(spec.path) or "unknown"))
        for kind, live in objects
        for spec in kind.fields
        if spec.secret and live.is_understood
        for token in provided_by(kind, live.values)
    }


def held_now(kind: Kind, live: Live, tokens: Iterable[str], versions: Mapping[str, Version]) -> Held | None:
    """For an object whose containers have just been started."""
    stamps = {token: versions[token].stamp for token in tokens if token in versions}
    return Held(boot_mark(kind, live), stamps) if stamps else None


def record_held_secrets(deployment: Deployment, state: State) -> None:
    """After an apply: what it started has today's secrets, and the other users of one that it overwrote do not."""
    resources, providers = deployment.plan.resources, required_providers()
    written = [(each.kind, live) for at, each in resources.items() if (live := deployment.live[at]) and each.write]
    versions = versions_in(deployment.context.account) | _versions(each for each in written if each[0] in providers)
    replaced = replaced_tokens(resources.values())
    for address, record in state.resources.items():
        kind, planned = kind_of(address), resources.get(address)
        if not (planned and (live := deployment.live[address]) and live.id == record.id and is_on(kind, live.values)):
            continue
        held = record.held
        if _was_started(planned):
            held = held_now(kind, live, wanted_by(kind, planned.result | deployment.values[address]), versions)
        if outdated := stale_after(planned, replaced, resources):
            mark = boot_mark(kind, live)
            earlier = held.secrets if held and held.boot == mark else {}
            held = Held(mark, earlier | dict.fromkeys(outdated, OUTDATED))
        if held != record.held:
            state.resources[address] = evolve(record, held=held)


def _was_started(planned: Planned) -> bool:
    if not planned.write:
        return False
    was_on = not planned.creates and planned.live and is_on(planned.kind, planned.live.values)
    return not was_on or disturbance_of(planned.kind) in planned.write.effects
