"""Which of the weights that a stage holds on volumes are still needed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._state.document import MAX_REVISIONS, HeldWeights

Place = tuple[str, str]
"""The id of a volume, and the id of a set of weights."""


def places_of(values: Values) -> Iterator[Place]:
    """Where a container with these values, desired or live, may look for its weights."""
    if (weights := values.get(WEIGHTS.path)) and weights.id:
        # An endpoint has a list of volumes and a pod has a table, and both yield ids.
        yield from ((volume, weights.id) for volume in values.get("volumes") or ())


def with_users(
    held: Iterable[HeldWeights], places: Collection[Place], revision: int, context: Context
) -> list[HeldWeights]:
    """Note that this revision runs the weights in `places`, and drop the tasks that have no weights any more."""
    stack = context.today

    def has_weights(task: Address) -> bool:
        declared = stack.tasks.get(task)
        return WEIGHTS.path in declared.expanded if declared else stack.is_unresolved(task)

    return [
        evolve(
            each, revision=revision if each.place in places else each.revision, tasks=[*filter(has_weights, each.tasks)]
        )
        for each in held
    ]


def with_task(held: Iterable[HeldWeights], task: Address, places: Collection[Place]) -> list[HeldWeights]:
    """Note that the task now runs with the weights in `places`, and with no others."""
    return [
        evolve(each, tasks=sorted({*each.tasks, task} if each.place in places else {*each.tasks} - {task}))
        for each in held
    ]


def unneeded(held: Iterable[HeldWeights], oldest_revision: int) -> list[HeldWeights]:
    return [each for each in held if not each.tasks and each.revision < max(oldest_revision, 1)]


def abandoned(context: Context, wanted: Collection[Place]) -> list[HeldWeights]:
    """What no revision, task or container needs even before this plan, such as the weights of a failed release."""
    state, listed = context.state, (live for kind in context.account.objects.values() for live in kind.values())
    if not (found := unneeded(state.weights, state.history[0].number if state.history else 0)):
        return []
    used = {*wanted, *(place for live in listed for place in places_of(live.values))}
    return [each for each in found if each.place not in used]


def left_by_destroy(held: Iterable[HeldWeights], own_volumes: Collection[str]) -> list[HeldWeights]:
    """A destroyed stage keeps nothing on someone else's volume. A rollback would fetch it again."""
    return [each for each in held if each.volume not in own_volumes]


def about_to_go(context: Context, planned: Mapping[Address, Planned], used: Collection[Place]) -> list[HeldWeights]:
    """What the apply will remove after its commit, as far as the plan can tell. `used` is what it asks for."""
    state, options = context.state, context.options
    if options.destroy and not options.is_partial:
        return left_by_destroy(state.weights, {record.id for record in state.resources.values()})
    places = set(used)
    for address, record in state.resources.items():
        if (live := context.live(address, record)) and not (address in planned and planned[address].write):
            places.update(places_of(live.values))
    number = state.last_number + 1
    kept = [*(each.number for each in state.history), number][-MAX_REVISIONS:]
    return unneeded(with_users(state.weights, places, number, context), kept[0])
