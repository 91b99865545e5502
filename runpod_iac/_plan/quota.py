"""The account's worker quota: whether a plan fits, and what must be freed first for it to."""

from __future__ import annotations

from attrs import evolve

from runpod_iac._errors import Problem
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.capabilities import quota_taken
from runpod_iac._plan.model import Plan, QuotaOrder, Target


def _held(target: Target) -> int:
    """The workers that it gives up before it takes any."""
    gives_up = target.live and (not target.creates or target.deletes_first)
    return quota_taken(target.kind, target.live.values) if target.live and gives_up else 0


def plan_quota(plan: Plan, problems: list[Problem]) -> None:
    changing = [target for target in plan.targets.values() if target.creates or target.updates]
    growth = {target.address: quota_taken(target.kind, target.result) - _held(target) for target in changing}
    needers = [address for address, more in growth.items() if more > 0]
    if not needers:
        return
    lowered = [address for address, more in growth.items() if more < 0 and not plan.targets[address].creates]
    quota = plan.account.worker_quota
    if quota is None:
        plan.quota = QuotaOrder(needers, lowered)
        for removal in plan.removals:
            if quota_taken(removal.kind, removal.live.values):
                advice = "If the quota proves too small for old and new together, first apply `workers.max = 0` to it."
                plan.notes.add(f"It holds its workers until the end. {advice}", removal.address)
        return
    used = sum(
        quota_taken(KINDS[name], live.values) for name, found in plan.account.objects.items() for live in found.values()
    )
    added = sum(growth[address] for address in needers)
    peak = used + added
    if peak <= quota:
        return
    plan.quota = QuotaOrder(needers, lowered)
    peak += sum(growth[address] for address in lowered)
    sizes = [(quota_taken(removal.kind, removal.live.values), removal) for removal in plan.removals]
    for size, removal in sorted(sizes, key=lambda pair: -pair[0]):
        if peak > quota and size and not removal.is_replaced:
            plan.quota.drained.append(removal)
            peak -= size
    for address, more in growth.items():
        if peak > quota and more < 0 and plan.targets[address].deletes_first:
            plan.quota.freers.append(address)
            peak += more
    if peak <= quota:
        _announce_draining(plan)
        return
    replaced = {removal.address: size for size, removal in sizes if removal.is_replaced and size}
    freed = used + added - peak
    message = (
        f"the worker quota is too small: {peak} needed and {quota} allowed "
        f"({used} in use + {added} added{f' - {freed} freed' if freed else ''}, summing `workers.max` over the account)"
    )
    if peak - sum(replaced.values()) <= quota:
        remedy = f"Old and new run side by side in a replacement. Set `delete_first = true` on {', '.join(replaced)}."
    else:
        remedy = f"Lower `workers.max` by {peak - quota} in all, or have Runpod raise the quota."
    problems.append(plan.targets[max(needers, key=growth.__getitem__)].resource.problem("workers.max", message, remedy))


def _announce_draining(plan: Plan) -> None:
    drained = {removal.record.id for removal in plan.quota.drained}
    reason = "it is first scaled to zero, to free worker quota"
    plan.changes = [evolve(c, reasons=[*c.reasons, reason]) if c.id in drained else c for c in plan.changes]
    for removal in plan.quota.drained:
        plan.notes.add(
            "It stops serving before the rest is deployed: it is scaled to zero to free quota.", removal.address
        )
