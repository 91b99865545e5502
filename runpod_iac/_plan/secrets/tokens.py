"""Refusing a token, such as the placeholder of a secret, that names no object on the account."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from runpod_iac._errors import did_you_mean
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.capabilities import Provider, attributes_of, wanted_by
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._live.account import Account
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._stack.model import Resource, samples


def required_providers() -> list[Provider]:
    """The kinds whose tokens must name an object that exists."""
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
