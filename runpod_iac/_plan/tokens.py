"""Objects that are named by a token, as a secret is by its placeholder: dangling tokens, and stale values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.capabilities import HasLogs, Provider, attributes_of, disturbance_of, provided_by, wanted_by
from runpod_iac._kinds.fields import NAME
from runpod_iac._live.account import Account
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.selection import closure
from runpod_iac._stack.model import Resource, samples

_MOST_NAMED = 3


def required_providers() -> list[Provider]:
    """The kinds whose tokens must stand for an object."""
    return [kind for kind in KINDS.values() if isinstance(kind, Provider) and kind.token_prefix]


def providers_named_by(resources: Iterable[Resource]) -> list[Provider]:
    tokens = {token for resource in resources for token in wanted_by(resource.kind, samples(resource.values))}
    return [kind for kind in required_providers() if any(token.startswith(kind.token_prefix) for token in tokens)]


def refuse_dangling(
    account: Account, everything: Collection[Planned], users: Iterable[Planned], deleted: set[str], remarks: Remarks
) -> None:
    users = list(users)
    for kind in required_providers():
        if kind.name not in account.objects:
            continue
        staying = [live for live in account.objects[kind.name].values() if live.id not in deleted]
        available = {token for live in staying for token in kind.provides(live.values or {NAME.path: live.name})}
        available.update(token for p in everything if p.kind is kind and p.creates for token in kind.provides(p.known))
        for user in users:
            _refuse_dangling(kind, available, user, remarks)


def _refuse_dangling(kind: Provider, available: set[str], user: Planned, remarks: Remarks) -> None:
    prefix, values = kind.token_prefix, samples(user.resource.values) | user.known
    if not (dangling := {token for token in wanted_by(user.kind, values) if token.startswith(prefix)} - available):
        return
    names = [token.removeprefix(prefix) for token in available]
    declare = f'Declare a [{kind.name}.KEY] and use "${{{kind.name}.KEY.{attributes_of(kind)[0]}}}".'
    for path, value in values.items():
        for token in dangling.intersection(wanted_by(user.kind, {path: value})):
            name = token.removeprefix(prefix)
            message = f'`{path}` names the {kind.name} "{name}", which the account would not have'
            remarks.refuse(user.resource, path, message, did_you_mean(name, names, declare))


def replaced_tokens(everything: Iterable[Planned]) -> dict[str, Address]:
    """The tokens whose value a plan overwrites or makes anew, each with the address of what provides it."""
    providers = required_providers()
    return {
        token: each.address
        for each in everything
        if each.kind in providers and (each.creates or any(each.kind.field(path).secret for path in each.updates))
        for token in provided_by(each.kind, each.result)
    }


def stale_after(each: Planned, replaced: Mapping[str, Address], everything: Mapping[Address, Planned]) -> list[str]:
    """Of the replaced tokens, those whose old value it will go on holding. A container reads them when it starts."""
    if not (replaced and isinstance(each.kind, HasLogs)) or each.creates:
        return []
    tokens = sorted(replaced.keys() & wanted_by(each.kind, each.resource.values | each.known | each.result))
    if not (tokens and each.write and disturbance_of(each.kind) in each.write.effects):
        return tokens
    # Only what depends on a secret is sure to be written after it. An env key that the stack does not declare is not.
    earlier = closure([each.address], {address: other.resource.needs for address, other in everything.items()})
    return [token for token in tokens if replaced[token] not in earlier]


def note_rotations(everything: Collection[Planned], remarks: Remarks) -> None:
    by_address = {each.address: each for each in everything}
    for provider in everything:
        if not (provider.updates and (replaced := replaced_tokens([provider]))):
            continue
        holders = [each for each in everything if _stays_on(each) and stale_after(each, replaced, by_address)]
        own = [each.address for each in holders if disturbance_of(each.kind) and not each.resource.existing]
        if own:
            command = advice.command("restart", *(own if len(own) <= _MOST_NAMED else ["--stale"]))
            text = f"{', '.join(own)} will hold the old value until restarted. After the apply, run: {command}"
            remarks.notes.add(text, provider.address)
        if others := [each.address for each in holders if each.address not in own]:
            text = f"{', '.join(others)} will hold the old value, and rpctl cannot restart that."
            remarks.notes.add(text, provider.address)


def _stays_on(each: Planned) -> bool:
    """What is stopped or paused holds nothing, and reads its secrets when it starts."""
    from runpod_iac._kinds.boots import is_on

    return bool(each.live) and is_on(each.kind, each.result)
