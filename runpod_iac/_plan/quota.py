"""The account's worker quota: whether a plan fits, and what must be freed first so that it does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from runpod_iac._address import Address
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.capabilities import UsesQuota, quota_taken
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._live.account import Account
from runpod_iac._plan.model import Planned, QuotaOrder
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Delete, DeleteReason


def plan_quota(
    account: Account, planned: Mapping[Address, Planned], deletes: Sequence[Delete], remarks: Remarks
) -> tuple[QuotaOrder, set[str]]:
    """The order of the writes, and the ids of the leaving objects that must first be scaled to zero."""
    growth = {address: growth_of(each) for address, each in planned.items() if each.write}
    if not (needing_quota := [address for address, more in growth.items() if more > 0]):
        return QuotaOrder(), set()
    freeing_quota = [address for address, more in growth.items() if more < 0 and not planned[address].creates]
    late = [
        delete
        for delete in deletes
        if delete.why != DeleteReason.REPLACED_FIRST and not delete.is_canary and _workers_of(delete)
    ]
    if (quota := account.worker_quota) is None:
        for delete in late:
            advice = f"first apply `{_quota_path(delete.candidate.kind)} = 0` to it"
            note = (
                f"It holds its workers until the end. If the quota proves too small for old and new together, {advice}."
            )
            remarks.notes.add(note, delete.address)
        return QuotaOrder(needing_quota, freeing_quota), set()

    used = quota_used(account, deletes)
    added = sum(growth[address] for address in needing_quota)
    if used + added <= quota:
        return QuotaOrder(), set()
    # Each way of making room is more disruptive than the last, so it is used only if it is still needed.
    peak, drained = used + added + sum(growth[address] for address in freeing_quota), []
    for delete in sorted(late, key=_workers_of, reverse=True):
        if peak > quota and delete.why != DeleteReason.REPLACED:
            drained.append(delete)
            peak -= _workers_of(delete)
    for address, more in growth.items():
        if peak > quota and more < 0 and planned[address].deletes_first:
            freeing_quota.append(address)
            peak += more

    if peak > quota:
        replaced = {delete.address: _workers_of(delete) for delete in late if delete.why == DeleteReason.REPLACED}
        _refuse(planned[max(needing_quota, key=growth.__getitem__)], quota, used, added, peak, replaced, remarks)
    for delete in drained:
        note = "It stops serving before the rest is deployed: it is scaled to zero to free quota."
        remarks.notes.add(note, delete.address)
    return QuotaOrder(needing_quota, freeing_quota), {delete.id for delete in drained}


def quota_used(account: Account, deletes: Sequence[Delete]) -> int:
    """The quota in use when the first write is sent. Canaries that an earlier run left are deleted by then."""
    objects = ((KINDS[name], live) for name, kept in account.objects.items() for live in kept.values())
    return sum(quota_taken(kind, live.values) for kind, live in objects) - sum(
        _workers_of(d) for d in deletes if d.is_canary
    )


def growth_of(planned: Planned) -> int:
    """How many more workers the write needs than it gives up beforehand."""
    gives_up = planned.live.values if planned.live and (not planned.creates or planned.deletes_first) else {}
    return quota_taken(planned.kind, planned.result) - quota_taken(planned.kind, gives_up)


def _workers_of(delete: Delete) -> int:
    return quota_taken(delete.candidate.kind, delete.candidate.live.values)


def _quota_path(kind: Kind) -> str:
    assert isinstance(kind, UsesQuota)
    return kind.quota_path


def _refuse(
    largest: Planned, quota: float, used: int, added: int, peak: int, replaced: dict[Address, int], remarks: Remarks
) -> None:
    path, freed = _quota_path(largest.kind), used + added - peak
    message = (
        f"the worker quota is too small: {peak} needed and {quota} allowed "
        f"({used} in use + {added} added{f' - {freed} freed' if freed else ''}, summing `{path}` over the account)"
    )
    if peak - sum(replaced.values()) <= quota:
        remedy = f"Old and new run side by side in a replacement. Set `delete_first = true` on {', '.join(replaced)}."
    else:
        remedy = f"Lower `{path}` by {peak - quota} in all, or have Runpod raise the quota."
    remarks.refuse(largest.resource, path, message, remedy)
