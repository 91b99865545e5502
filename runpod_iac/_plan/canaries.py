"""Planning canaries: which releases get one, what must be made before it, and how many can run at once."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._kinds.schema.capabilities import (
    HasCanary,
    Storage,
    TemplateKind,
    checks_of,
    estimated_cost,
    provided_by,
    wanted_by,
    wants_canary,
)
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.context import Context
from runpod_iac._plan.cost import cost_now, exceeds_cap, refuse_cost, total
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Canary, Delete, Fill, RunTask
from runpod_iac._plan.quota import growth_of, quota_used
from runpod_iac._plan.selection import closure
from runpod_iac._stack.model import Deferred, samples
from runpod_iac._stack.resources.graph import refs_in
from runpod_iac._wording import listed

_SKIP = "--skip-checks deploys without a canary."


def plan_canaries(
    context: Context,
    planned: Mapping[Address, Planned],
    deletes: Sequence[Delete],
    runs: Sequence[RunTask | Fill],
    remarks: Remarks,
) -> list[Canary]:
    """`planned` must be in dependency order."""
    if not any(map(_disturbs_workers, planned.values())):
        return []
    released = [each for each in planned.values() if _is_released(each)]
    order = _Order(planned, {need for each in released for need in _needs_of_runs(each, runs)})
    first = {each.address: order.made_before(each) for each in released}
    made_first = {address for addresses in first.values() for address in addresses}
    # A new object that another resource's canary needs is checked before that canary, so it needs no canary itself.
    with_canary = [each for each in released if each.address not in made_first]
    if context.skip_checks:
        return [Canary(each.address, is_skipped=True) for each in with_canary]
    for each in with_canary:
        _check(each, order, first[each.address], _needs_of_runs(each, runs), remarks)
    if not with_canary:
        return []
    new = [planned[address] for address in made_first]
    room = min(
        _max_by_quota(context, with_canary, new, deletes, remarks),
        _max_by_cost(context, with_canary, new, deletes, remarks),
    )
    return [
        Canary(
            each.address, first[each.address], follows=with_canary[number - room].address if number >= room else None
        )
        for number, each in enumerate(with_canary)
    ]


def _needs_of_runs(planned: Planned, runs: Sequence[RunTask | Fill]) -> set[Address]:
    """What the tasks and fills that come before this resource's canary need."""
    return {need for run in runs if planned.address in run.users for need in run.needs}


def _rolls_workers(planned: Planned) -> bool:
    return planned.write is not None and Effect.ROLLS_WORKERS in planned.write.effects


def _disturbs_workers(planned: Planned) -> bool:
    """A replacement that does not delete first disturbs nothing, since it is checked while the old object serves."""
    return _rolls_workers(planned) or (planned.deletes_first and isinstance(planned.kind, HasCanary))


def _is_released(planned: Planned) -> bool:
    return wants_canary(planned.kind, planned.resource.options) and (planned.creates or _rolls_workers(planned))


class _Order:
    """Decides which writes may come before the canaries.

    Those are the writes that cannot affect anything that serves.
    """

    def __init__(self, planned: Mapping[Address, Planned], needed_by_runs: Collection[Address]) -> None:
        self.planned = planned
        self._growing = {at for at in needed_by_runs if planned[at].updates and isinstance(planned[at].kind, Storage)}
        """A volume grows before the task or the weights that need the room. That disturbs nothing that serves."""
        self.blocked_by: dict[Address, Address] = {}
        """For each resource that must wait for the canaries, the resource whose write is the reason, which may be
        itself.
        """
        self._needs = {address: each.resource.needs for address, each in planned.items()}
        for address, each in planned.items():
            if self._must_wait(each) and address not in self._growing:
                self.blocked_by[address] = address
            elif waiting := sorted(self._needs[address] & self.blocked_by.keys()):
                self.blocked_by[address] = self.blocked_by[waiting[0]]

    @staticmethod
    def _must_wait(planned: Planned) -> bool:
        if not planned.write:
            return False
        return Effect.ONE_WAY in planned.write.effects or not (
            planned.creates or isinstance(planned.kind, TemplateKind)
        )

    def made_before(self, planned: Planned) -> tuple[Address, ...]:
        """The new objects that the resource needs, and everything that must be written before them."""
        needs = closure(planned.resource.needs, self._needs)
        new = [at for at in needs - self.blocked_by.keys() if self.planned[at].creates or at in self._growing]
        return tuple(sorted(address for address in closure(new, self._needs) if self.planned[address].write))

    def used_by(self, planned: Planned) -> Iterator[Planned]:
        """The resources that its values or checks refer to. A `depends_on` or a template alone does not count."""
        resource = planned.resource
        values = [*resource.values.values(), checks_of(planned.kind, resource.options)]
        deferred = (value for value in values if isinstance(value, Deferred))
        referred_to = {ref.address for value in deferred for ref in refs_in(value.raw)}
        wanted = set(wanted_by(planned.kind, planned.known))
        for need in (self.planned[address] for address in sorted(resource.needs)):
            if need.address in referred_to or not wanted.isdisjoint(provided_by(need.kind, need.known)):
                yield need


def _check(
    planned: Planned, order: _Order, first: Sequence[Address], needed_by_runs: Collection[Address], remarks: Remarks
) -> None:
    kind, resource = planned.kind, planned.resource
    assert isinstance(kind, HasCanary)
    for need in (order.planned[address] for address in sorted(needed_by_runs) if address not in first):
        if need.write and (need.creates or need.write.effects):
            message = f"a task or its weights must come before its canary and after the change of {need.address}"
            alone = advice.quoted("apply", "--target", need.address)
            remedy = f"That change waits for the canary, so first run {alone}. {_SKIP}"
            remarks.refuse(resource, kind.canary_field.path, message, remedy)
    for need in order.used_by(planned):
        if not need.write or need.address in first or need.address in needed_by_runs:
            continue
        alone = advice.quoted("apply", "--target", need.address)
        if need.creates:
            cause = order.blocked_by[need.address]
            why = "the old one is deleted" if cause == need.address else f"{cause} is changed"
            message = f"its canary needs the new {need.address}, which can only be made after {why}"
            remarks.refuse(resource, kind.canary_field.path, message, f"First run {alone}. {_SKIP}")
        elif need.write.effects:
            note = f"Its canary uses {need.address} as it is now, because that is changed only afterwards."
            remarks.notes.add(f"{note} If the release needs that change, first run {alone}.", planned.address)
    if not kind.can_check(planned.result):
        # Only the canary will run this check, so the check has not been validated yet.
        for finding in kind.refuse_writing(kind.as_canary(planned.result) | samples(resource.options)):
            if finding.path == kind.check_field.path:
                remarks.report(resource, finding)


def _max_by_cost(
    context: Context, with_canary: list[Planned], made_first: list[Planned], deletes: Sequence[Delete], remarks: Remarks
) -> int:
    """How many canaries `max_hourly_cost` allows at once. They run beside the stack as it is before the writes."""
    if context.stack.max_hourly_cost is None:
        return len(with_canary)
    catalog = context.account.catalog
    costs = [
        (estimated_cost(each.kind, each.kind.as_canary(each.result), catalog), each.address)
        for each in with_canary
        if isinstance(each.kind, HasCanary)
    ]
    deployed = cost_now(context, context.state.entries(), {delete.id for delete in deletes if delete.is_canary})
    during = total([deployed, *(estimated_cost(each.kind, each.result, catalog) for each in made_first)])
    for count, (cost, address) in enumerate(sorted(costs, key=lambda pair: -pair[0].hourly_max)):
        if exceeds_cap(context, during := total([during, cost])):
            if not count:
                what = f"with the canary of {address} at ${cost.hourly_max:.2f}, the stack"
                remedy = f"Raise the cap, or first apply a lower `workers.max`. {_SKIP}"
                refuse_cost(context, what, during, remedy, remarks)
            return max(count, 1)
    return len(with_canary)


def _max_by_quota(
    context: Context, with_canary: list[Planned], made_first: list[Planned], deletes: Sequence[Delete], remarks: Remarks
) -> int:
    """How many canaries the worker quota allows at once. They run before any write frees or takes quota."""
    addresses, quota = [each.address for each in with_canary], context.account.worker_quota
    if quota is None:
        room, why = 1, "Runpod does not report the worker quota"
    else:
        used = quota_used(context.account, deletes)
        added = sum(max(growth_of(each), 0) for each in made_first)
        room, why = int(min(quota - used - added, len(with_canary))), "the worker quota has room for no more"
        if room < 1:
            kind = with_canary[0].kind
            assert isinstance(kind, HasCanary)
            message = (
                f"the worker quota has no room for its canary: {used + added + 1} needed and {quota} allowed "
                f"({used} in use{f' + {added} made first' if added else ''} + 1 for the canary)"
            )
            remedy = f"First apply a `{kind.quota_path}` that is {1 - room} lower, or have Runpod raise the quota."
            remarks.refuse(with_canary[0].resource, kind.canary_field.path, message, f"{remedy} {_SKIP}")
            return 1
    if room < len(with_canary):
        remarks.notes.add(f"The canaries of {listed(addresses)} run {room} at a time, because {why}.")
    return room
