"""Gives a loaded stack the commits of its weights: from the lock file, a saved plan, a revision or a live object."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from runpod_iac._address import Address
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.weights.locking import Pinner
from runpod_iac._errors import Problem, StackError, StateError
from runpod_iac._kinds.field_types.values import DeclaredValues
from runpod_iac._kinds.field_types.weights import Weights
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.resolving import find_existing
from runpod_iac._plan.selection import select
from runpod_iac._stack.model import Resource, Stack, covers
from runpod_iac._stack.stored.values import to_stored
from runpod_iac._structs import evolve


def with_weights(resources: Iterable[Resource]) -> list[Resource]:
    return [each for each in resources if each.values.get(WEIGHTS.path)]


def from_lock(session: Session, context: Context, task: Address | None = None) -> Context:
    """Pin the selected resources and the tasks that they depend on, or only `task` if it is given."""
    stack = context.stack
    wanted = {task} if task else select(context, Remarks())
    if not (resources := with_weights(each for at, each in (stack.resources | stack.tasks).items() if at in wanted)):
        return context
    linked = (stack.resources[each.template] for each in resources if each.template)
    found = {each.address: find_existing(context, each, Remarks()) for each in linked if each.existing}
    pinner = Pinner(session)
    pins = pinner.pin(stack, resources, {address: live.values for address, live in found.items() if live})
    if stack.promoted_from and not task and (problems := list(_rolled_back(session, context, pins))):
        raise StackError(problems)
    stack = evolve(with_pins(stack, pins), warnings=[*stack.warnings, *map(Problem, pinner.notes)])
    return evolve(context, stack=stack)


def _rolled_back(session: Session, context: Context, pins: Mapping[Address, Weights]) -> Iterator[Problem]:
    """--vars-from takes weights from the lock file, which may still have those that this stage rolled back from."""
    from runpod_iac._deploy.history.revisions import Revisions
    from runpod_iac._deploy.variables import rolled_back

    stack = context.stack
    revisions = Revisions(session, session.ledger(stack))
    undone = rolled_back.rolled_back_digests(revisions, context, lambda table: _text(table.fields.get(WEIGHTS.path)))
    given = set(stack.snapshot.vars.values())
    for address in pins.keys() & stack.resources.keys():
        resource, weights = stack.resources[address], pins[address]
        # A user who names the model or its revision with --var asks for that release.
        names = (name for each in weights.repositories for name in (each.repo, each.revision))
        if covers(resource.ignore, WEIGHTS.path) or not given.isdisjoint(names):
            continue
        if (context.recorded_at(resource), _text(to_stored(weights.as_written()))) in undone:
            message = f"--vars-from {stack.promoted_from} would deploy the weights that this stage has rolled back from"
            yield resource.problem(WEIGHTS.path, message, rolled_back.remedy(stack.promoted_from))


def _text(stored: object) -> str | None:
    return json.dumps(stored, sort_keys=True) if stored else None


def pins_of(stack: Stack) -> dict[Address, Weights]:
    resources = with_weights(stack.applied.values())
    return {each.address: weights for each in resources if (weights := each.values[WEIGHTS.path]).is_pinned}


def with_pins(stack: Stack, pins: Mapping[Address, Weights]) -> Stack:
    """Each resource keeps its own place for them, which may have been edited since they were pinned."""

    def pinned(resources: Mapping[Address, Resource]) -> dict[Address, Resource]:
        changed = {}
        for each in (each for each in with_weights(resources.values()) if each.address in pins):
            weights = evolve(each.values[WEIGHTS.path], repositories=pins[each.address].repositories)
            changed[each.address] = evolve(each, values=DeclaredValues(each.values | {WEIGHTS.path: weights}))
        return {**resources, **changed}

    return evolve(stack, resources=pinned(stack.resources), tasks=pinned(stack.tasks))


def from_saved(stack: Stack, texts: Mapping[Address, str], remedy: str) -> Stack:
    try:
        return with_pins(stack, {address: Weights.from_text(text) for address, text in texts.items()})
    except ValueError:
        raise StateError("The saved plan is damaged: its weights cannot be read.", remedy) from None


def as_imported(stack: Stack, found: Mapping[Address, Live]) -> dict[Address, Weights]:
    """What is live counts as applied, so the next plan shows another commit in the lock file as an edit."""
    pins = {}
    for resource in with_weights(stack.resources[address] for address in found):
        wanted, live = resource.values[WEIGHTS.path], found[resource.address].values.get(WEIGHTS.path)
        commits = {each.repo: each.commit for each in live.repositories} if isinstance(live, Weights) else {}
        repositories = (evolve(each, commit=each.commit or commits.get(each.repo, "")) for each in wanted.repositories)
        if WEIGHTS.type.same(weights := evolve(wanted, repositories=tuple(repositories)), live):
            pins[resource.address] = weights
    return pins


def for_rollback(context: Context) -> Context:
    """A revision holds the commits, and the state knows their sizes as long as a volume has them."""
    stack, known = context.stack, {}
    for held in context.state.weights:
        with suppress(ValueError):
            stored = Weights.from_text(held.text)
            known[stored.repositories] = stored
    pins = {}
    for resource in with_weights(stack.resources.values()):
        weights: Weights = resource.values[WEIGHTS.path]
        pins[resource.address] = known.get(weights.repositories, weights)
        if not weights.is_pinned:
            # An import records a table and pins nothing.
            resource.ignore += (WEIGHTS.path,)
            message = "That revision did not record the commits of its weights, so they stay as they are."
            stack.warnings.append(Problem(message, address=str(resource.address)))
    return evolve(context, stack=with_pins(stack, pins))
