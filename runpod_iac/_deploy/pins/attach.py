"""Gives a loaded stack the digests of its pinned images."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from runpod_iac._address import Address
from runpod_iac._deploy.session import Session
from runpod_iac._kinds.field_types.images import Pin
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.context import Context
from runpod_iac._stack.model import Resource, Stack
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve


def from_registries(session: Session, ledger: Ledger, context: Context, task: Address | None = None) -> Context:
    """Return the context with today's digests for the selected resources, or for `task` if it is given."""
    stack = context.stack
    if not (resources := _pinned([stack.tasks[task]] if task else stack.applied.values())):
        return context
    from runpod_iac._deploy.pins.sources import for_plan, for_task

    chosen = for_task(session, context, resources[0]) if task else for_plan(session, ledger, context, resources)
    stack = evolve(with_pins(stack, chosen.pins), warnings=[*stack.warnings, *chosen.notes])
    return evolve(context, stack=stack, has_new_pins=chosen.are_new)


def as_imported(session: Session, context: Context, found: Mapping[Address, Live]) -> Mapping[Address, Pin]:
    """For an import, return the pins that these objects are deployed with."""
    if not (resources := _pinned(context.stack.resources[address] for address in found)):
        return {}
    from runpod_iac._deploy.pins.sources import for_import

    return for_import(session, context, resources, found)


def with_pins(stack: Stack, pins: Mapping[Address, Pin]) -> Stack:
    def pinned(resources: Mapping[Address, Resource]) -> dict[Address, Resource]:
        return {at: evolve(each, pin=pins[at]) if at in pins else each for at, each in resources.items()}

    return evolve(stack, resources=pinned(stack.resources), tasks=pinned(stack.tasks)) if pins else stack


def _pinned(resources: Iterable[Resource]) -> list[Resource]:
    return [each for each in resources if each.is_pinned and not each.is_existing]
