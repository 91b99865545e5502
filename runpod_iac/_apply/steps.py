"""The steps of a plan, and the order that they must keep."""

from __future__ import annotations

from enum import Enum, auto
from graphlib import TopologicalSorter
from typing import NamedTuple

from runpod_iac._plan.model import Plan


class Stage(Enum):
    DRAIN = auto()
    """Scale to zero something that is leaving. Its step is named by id."""
    LOWER = auto()
    """Give up worker quota ahead of the rest of an update."""
    DELETE_FIRST = auto()
    WRITE = auto()
    VERIFY = auto()
    GATE = auto()


class Step(NamedTuple):
    stage: Stage
    name: str


_QUOTA_IS_FREE = Step(Stage.GATE, "quota")
_REVERSIBLE_IS_DONE = Step(Stage.GATE, "reversible")


def step_graph(plan: Plan) -> dict[Step, list[Step]]:
    """Every resource has its steps, also with nothing to do, so that order carries through it."""
    needs: dict[Step, list[Step]] = {}
    one_way, follows_change = set(), set()
    for address, target in plan.targets.items():
        write = Step(Stage.WRITE, address)
        needs[write] = [Step(Stage.VERIFY, need) for need in sorted(target.resource.needs)]
        needs[Step(Stage.VERIFY, address)] = [write]
        for need in target.resource.needs:
            if need in follows_change or plan.targets[need].creates or plan.targets[need].updates:
                follows_change.add(address)
        if target.deletes_first:
            delete = Step(Stage.DELETE_FIRST, address)
            needs[delete] = []
            needs[write].append(delete)
            one_way.add(delete)
            for need in target.resource.needs:
                if plan.targets[need].deletes_first:
                    needs[Step(Stage.DELETE_FIRST, need)].append(delete)
        elif target.is_one_way:
            one_way.add(write)

    freeing = [Step(Stage.DRAIN, removal.record.id) for removal in plan.quota.drained]
    for address in plan.quota.freers:
        if plan.targets[address].deletes_first:
            freeing.append(Step(Stage.DELETE_FIRST, address))
        elif address in follows_change:
            # The whole update may have to wait for the very step that needs the quota.
            freeing.append(Step(Stage.LOWER, address))
            needs[Step(Stage.WRITE, address)].append(freeing[-1])
        else:
            freeing.append(Step(Stage.WRITE, address))
    needs[_QUOTA_IS_FREE] = freeing
    for step in freeing:
        needs.setdefault(step, [])
    for address in plan.quota.needers:
        needs[Step(Stage.WRITE, address)].append(_QUOTA_IS_FREE)

    if one_way:
        late = set(one_way)
        for step in TopologicalSorter(needs).static_order():
            if not late.isdisjoint(needs[step]):
                late.add(step)
        needs[_REVERSIBLE_IS_DONE] = [step for step in needs if step not in late]
        for step in one_way:
            needs[step].append(_REVERSIBLE_IS_DONE)
    return needs
