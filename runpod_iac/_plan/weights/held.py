"""Which of the weights that a stage holds on volumes are still needed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from runpod_iac._address import Address
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.field_types.weights import Weights
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._plan.context import Context, Options
from runpod_iac._plan.model import Planned
from runpod_iac._state.document import MAX_REVISIONS, HeldWeights, State
from runpod_iac._structs import evolve

Place = tuple[str, str]
"""The id of a volume, and the id of a set of weights."""


def places_of(values: Values) -> Iterator[Place]:
    """Where a container with these values, desired or live, may look for its weights."""
    if (weights := values.get(WEIGHTS.path)) and weights.id:
        # An endpoint has a list of volumes and a pod has a table, and both yield ids.
        yield from ((volume, weights.id) for volume in values.get("volumes") or ())


def place_on(volume: Planned, weights: Weights) -> Place | None:
    """None if the volume is yet to be created."""
    return (volume.live.id, weights.id) if volume.live and not volume.creates else None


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
        evolve(each, tasks=sorted({*each.tasks, task}), is_due=False)
        if each.place in places
        else evolve(each, tasks=[other for other in each.tasks if other != task])
        for each in held
    ]


def marked_for_removal(held: Iterable[HeldWeights], state: State, options: Options) -> list[HeldWeights]:
    """Mark what is to be removed after the commit of `state`."""
    held = list(held)
    going = _left_by_destroy(held, state) if _destroys_all(options) else unneeded(held, oldest_revision(state))
    return [evolve(each, is_due=each in going) for each in held]


def oldest_revision(state: State) -> int:
    return state.history[0].number if state.history else 0


def unneeded(held: Iterable[HeldWeights], oldest: int, moving: Collection[Address] = ()) -> list[HeldWeights]:
    """`oldest` is the first revision that is kept, and the tasks in `moving` do not count."""
    return [each for each in held if all(task in moving for task in each.tasks) and each.revision < max(oldest, 1)]


def abandoned(context: Context, wanted: Collection[Place], running: Collection[Address]) -> list[HeldWeights]:
    """What nothing needs even if this plan fails, such as the weights of a failed release.

    A task is never rolled back, so one that is about to run needs only `wanted`, unless an earlier run still has a pod.
    """
    state = context.state
    moving = set(running) - {entry.address for entry in state.tasks}
    return _unused(context, unneeded(state.weights, oldest_revision(state), moving), wanted)


def overdue(context: Context, wanted: Collection[Place]) -> list[HeldWeights]:
    """What an earlier apply could not remove."""
    return _unused(context, [each for each in context.state.weights if each.is_due], wanted)


def _unused(context: Context, held: list[HeldWeights], wanted: Collection[Place]) -> list[HeldWeights]:
    listed = (live for kind in context.account.objects.values() for live in kind.values()) if held else ()
    used = {*wanted, *(place for live in listed for place in places_of(live.values))}
    return [each for each in held if each.place not in used]


def _destroys_all(options: Options) -> bool:
    return options.destroy and not options.is_partial


def _left_by_destroy(held: Iterable[HeldWeights], state: State) -> list[HeldWeights]:
    """A destroyed stage keeps nothing on someone else's volume. A rollback would fetch it again."""
    own = {record.id for record in state.resources.values()}
    return [each for each in held if each.volume not in own]


def about_to_go(context: Context, planned: Mapping[Address, Planned], used: Collection[Place]) -> list[HeldWeights]:
    """What the apply will remove after its commit, as far as the plan can tell. `used` is what it asks for."""
    state = context.state
    if _destroys_all(context.options):
        return _left_by_destroy(state.weights, state)
    places = set(used)
    for address, record in state.resources.items():
        if (live := context.live(address, record)) and not (address in planned and planned[address].write):
            places.update(places_of(live.values))
    number = state.last_number + 1
    kept = [*(each.number for each in state.history), number][-MAX_REVISIONS:]
    return unneeded(with_users(state.weights, places, number, context), kept[0])
