"""Remembering which version of each secret an object's containers have read. Runpod does not report that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._apply.deployment import Deployment
from runpod_iac._kinds.health.boots import boot_mark, is_on
from runpod_iac._kinds.schema.capabilities import disturbance_of, provided_by, wanted_by
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account
from runpod_iac._plan.model import Planned
from runpod_iac._plan.secrets.rotations import ROLL_IS_DUE, is_rollable, replaced_tokens, stale_after, tokens_held
from runpod_iac._plan.secrets.tokens import required_providers
from runpod_iac._state.document import Held, Record, State
from runpod_iac._structs import evolve

OUTDATED = ""
"""Stored instead of a version if the secret was overwritten after the containers read it."""


class Version(NamedTuple):
    """A secret as it is now."""

    secret: Live
    stamp: str
    """When the value was last set, in Runpod's own format."""


def versions_in(account: Account) -> dict[str, Version]:
    """The current version of each secret, by its token."""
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
    """The secrets held by an object whose containers have just started."""
    stamps = {token: versions[token].stamp for token in tokens if token in versions}
    return Held(boot_mark(kind, live), stamps) if stamps else None


def with_roll_due(kind: Kind, live: Live, held: Held | None, tokens: Iterable[str]) -> Held:
    return _marked(kind, live, held, dict.fromkeys(tokens, ROLL_IS_DUE))


def _marked(kind: Kind, live: Live, held: Held | None, marks: dict[str, str]) -> Held:
    boot = boot_mark(kind, live)
    return Held(boot, (held.secrets if held and held.boot == boot else {}) | marks)


def record_held_secrets(deployment: Deployment, state: State) -> None:
    """Record that the objects which the apply started hold today's secrets, and that other users of an overwritten one
    do not.
    """
    resources, versions = deployment.plan.resources, _versions_after(deployment)
    replaced = replaced_tokens(resources.values())
    for address, record, planned, live in _running(deployment, state):
        kind, held = planned.kind, record.held
        if planned.roll or _was_started(planned):
            held = held_now(kind, live, wanted_by(kind, planned.result | deployment.values[planned.address]), versions)
        if outdated := stale_after(planned, replaced, resources):
            held = _marked(kind, live, held, dict.fromkeys(outdated, ROLL_IS_DUE if is_rollable(planned) else OUTDATED))
        # A roll has passed its checks by now.
        state.resources[address] = evolve(record, held=held, unverified=record.unverified and not planned.roll)


def with_rolls_due(deployment: Deployment, state: State) -> State:
    """Record the rolls that a failed apply left undone.

    A secret keeps its new value, so the next apply must do them.
    """
    state, versions = state.copy(), _versions_after(deployment)
    written = replaced_tokens(each for each in deployment.plan.resources.values() if _has_new_value(deployment, each))
    for address, record, planned, live in _running(deployment, state):
        kind, tokens = planned.kind, tokens_held(planned, written)
        roll = deployment.rolls.get(planned.address)
        if roll and roll.after:
            held = held_now(kind, live, wanted_by(kind, live.values), versions)
        elif tokens and is_rollable(planned) and not _was_released_after(deployment, planned):
            held = with_roll_due(kind, live, record.held, tokens)
        else:
            continue
        is_unchecked = planned.verifies and not deployment.context.skip_checks
        state.resources[address] = evolve(record, held=held, unverified=record.unverified or is_unchecked)
    return state


def _running(deployment: Deployment, state: State) -> Iterator[tuple[Address, Record, Planned, Live]]:
    """Records are matched by id, because the state may still hold an object under its address from before a move."""
    addresses = {record.id: address for address, record in state.resources.items()}
    for planned in deployment.plan.resources.values():
        live = deployment.live[planned.address]
        if live and (address := addresses.get(live.id)) and is_on(planned.kind, live.values):
            yield address, state.resources[address], planned, live


def _versions_after(deployment: Deployment) -> dict[str, Version]:
    providers = required_providers()
    written = (each for each in deployment.plan.resources.values() if each.write and each.kind in providers)
    objects = [(each.kind, live) for each in written if (live := deployment.live[each.address])]
    return versions_in(deployment.context.account) | _versions(objects)


def _has_new_value(deployment: Deployment, planned: Planned) -> bool:
    writes = (write for write in deployment.writes.get(planned.address, ()) if write.after and write.may_have_happened)
    return any(planned.creates or any(write.kind.field(path).secret for path in write.sent) for write in writes)


def _was_released_after(deployment: Deployment, planned: Planned) -> bool:
    """Whether the endpoint got new workers after the secrets were written.

    That holds even if the release was undone.
    """
    writes = (write for write in deployment.writes.get(planned.address, ()) if write.after)
    was_released = any(write.kind.field(path).disturbs for write in writes for path in write.sent)
    return was_released and planned.roll is not None and planned.roll.by_release


def _was_started(planned: Planned) -> bool:
    if not planned.write:
        return False
    was_on = not planned.creates and planned.live and is_on(planned.kind, planned.live.values)
    return not was_on or disturbance_of(planned.kind) in planned.write.effects
