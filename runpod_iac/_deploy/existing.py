"""Binding the name in an `existing` to an id, so that a stack never moves to another object that gets the same name."""

from __future__ import annotations

from collections.abc import Iterator

from runpod_iac._deploy.session import Session
from runpod_iac._errors import Problem
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.capabilities import Provider
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._live.account import Account
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Plan
from runpod_iac._stack.expand.syntax import holds_secrets
from runpod_iac._stack.keys import EXISTING
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._state.document import State
from runpod_iac._state.hashes import Hasher
from runpod_iac._state.ledger import Ledger

_USED = "used "
"""Begins the key of an object that is bound to no name. It is listed so that its owner's stack sees it in use."""


def bound_objects(state: State) -> Iterator[tuple[Kind, str]]:
    for key, id in (state.borrowed or {}).items():
        if kind := KINDS.get(key.partition(" ")[0]):
            yield kind, id


def bind(stack: Stack, state: State, account: Account, hasher: Hasher) -> None:
    """Make the account answer each name that was applied before with the object that it stood for then."""
    for resource in _bindable(stack) if state.borrowed else ():
        if resource.existing and (id := (state.borrowed or {}).get(_key(resource, hasher))):
            account.bound[resource.kind.name, resource.existing] = id


def learn_from_history(session: Session, ledger: Ledger, stack: Stack) -> None:
    """A state of an older format has no bindings, but its last revision has the id of each `existing`."""
    if ledger.state.borrowed is not None or not any(_bindable(stack)):
        return
    from runpod_iac._deploy.history.revisions import Revisions, latest

    contents = latest(Revisions(session, ledger), ledger.state)
    ledger.state.borrowed = {
        _key(resource, Hasher("")): item.id
        for resource in _bindable(stack)
        if contents
        and (item := contents.resources.get(resource.address))
        and item.id
        and item.table.existing == resource.existing
        and not _is_secret(resource)
    }


def reassigned_names(context: Context) -> Iterator[Problem]:
    """Only the user knows whether the object or the name was meant, once the two have parted."""
    account = context.account
    for resource in _bindable(context.stack):
        kind, name = resource.kind, resource.existing or ""
        id, called = account.bound.get((kind.name, name)), account.called(kind, name)
        if not id or not called or any(live.id == id for live in called):
            continue
        others, own = ", ".join(live.id for live in called), account.find(kind, id)
        fate = f'is now called "{own.name}"' if own else "is gone"
        keep = f'To keep the one in use, set existing = "{id}". ' if own else ""
        yield resource.problem(
            EXISTING.path,
            f'"{name}" was applied as {id}, which {fate}, and the name now belongs to {others}',
            f'{keep}To move to the other one, set existing = "{called[0].id}".',
        )


def after(plan: Plan, context: Context) -> dict[str, str]:
    """What the state remembers once this plan is applied."""
    if plan.options.destroy:
        return dict(context.state.borrowed or {}) if plan.options.is_partial else {}
    # A rollback leaves the file as it is, so the names in the file stay bound.
    before = (context.state.borrowed or {}) if context.is_rollback else {}
    bound = {key: id for key, id in before.items() if not key.startswith(_USED)} | {
        _key(resource, context.hasher): live.id
        for resource in _bindable(context.stack)
        if (live := plan.resources[resource.address].live) and live.id != resource.existing
    }
    used = {each.live.id for each in plan.resources.values() if each.resource.existing and each.live}
    return bound | {_USED + id: id for id in sorted(used - set(bound.values()))}


def _bindable(stack: Stack) -> Iterator[Resource]:
    """Runpod itself finds a secret by its name when a container starts, so an id would bind nothing."""
    for resource in stack.resources.values():
        if resource.existing and not (isinstance(resource.kind, Provider) and resource.kind.token_prefix):
            yield resource


def _key(resource: Resource, hasher: Hasher) -> str:
    return f"{resource.kind.name} {hasher.digest(resource.existing, slow=_is_secret(resource))}"


def _is_secret(resource: Resource) -> bool:
    return holds_secrets(resource.expanded.get(EXISTING.path))
