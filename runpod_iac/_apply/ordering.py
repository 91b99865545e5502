"""The steps of a plan, and the order that they must keep."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto
from graphlib import TopologicalSorter
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.steps.canary import CanaryStep
from runpod_iac._apply.steps.create import CreateStep
from runpod_iac._apply.steps.delete import DeleteFirstStep
from runpod_iac._apply.steps.roll import CheckRollStep, RollStep
from runpod_iac._apply.steps.update import DrainStep, LowerStep, UpdateStep
from runpod_iac._apply.steps.verify import VerifyStep
from runpod_iac._apply.transaction import Order, Step
from runpod_iac._kinds.schema.kind import Effect
from runpod_iac._plan.model import Plan
from runpod_iac._plan.operations import (
    Canary,
    Create,
    Delete,
    DeleteReason,
    Fill,
    Roll,
    RunTask,
    Update,
    Upload,
    Verify,
)


class Phase(Enum):
    """The parts of a resource's deployment that other steps can wait for."""

    DRAIN = auto()
    """A drain's node is named by id, since one address can have several objects that are being deleted."""
    LOWER = auto()
    DELETE_FIRST = auto()
    UPLOAD = auto()
    """An upload's node is named by the volume and the file, since several resources can share one bundle."""
    FILL = auto()
    """A fill's node is named by the number of its pod, which several resources can share."""
    RUN = auto()
    CANARY = auto()
    WRITE = auto()
    ROLL = auto()
    CHECK_ROLL = auto()
    VERIFY = auto()
    WATCH = auto()
    """A watch's node is named by the first of its endpoints, and needs the releases of them all."""
    BARRIER = auto()


class Node(NamedTuple):
    """A point in the order of an apply. Some nodes have no step."""

    phase: Phase
    name: str


_Needs = dict[Hashable, list[Hashable]]
_QUOTA_IS_FREE = Node(Phase.BARRIER, "quota")
_CANARIES_HAVE_PASSED = Node(Phase.BARRIER, "canaries")
_REVERSIBLE_IS_DONE = Node(Phase.BARRIER, "reversible")


def steps_of(deployment: Deployment, order: Order) -> dict[Hashable, Step]:
    resources = deployment.plan.resources
    steps: dict[Hashable, Step] = {}
    for operation in deployment.plan.operations:
        match operation:
            case Create(address):
                steps[Node(Phase.WRITE, address)] = CreateStep(deployment, resources[address], operation)
            case Update(address):
                steps[Node(Phase.WRITE, address)] = UpdateStep(deployment, resources[address], operation)
                if Node(Phase.LOWER, address) in order:
                    steps[Node(Phase.LOWER, address)] = LowerStep(deployment, resources[address])
            case Upload() if _upload_node(operation) not in steps:
                steps[_upload_node(operation)] = _upload_step(deployment, operation)
            case RunTask(address):
                from runpod_iac._apply.steps.dependency import DependencyStep

                steps[_run_node(operation)] = DependencyStep(deployment, operation)
            case Fill() if _run_node(operation) not in steps:
                from runpod_iac._apply.steps.weights import fill_step

                steps[_run_node(operation)] = fill_step(deployment, operation.pod)
            case Canary(address, is_skipped=False):
                steps[Node(Phase.CANARY, address)] = CanaryStep(deployment, resources[address])
            case Verify(address):
                steps[Node(Phase.VERIFY, address)] = VerifyStep(deployment, resources[address])
            case Roll(address, by_release=False):
                steps[Node(Phase.ROLL, address)] = RollStep(deployment, resources[address])
                if resources[address].verifies:
                    steps[Node(Phase.CHECK_ROLL, address)] = CheckRollStep(deployment, resources[address])
            case Delete(why=DeleteReason.REPLACED_FIRST):
                steps[Node(Phase.DELETE_FIRST, operation.address)] = DeleteFirstStep(deployment, operation)
            case Delete(is_drained=True):
                steps[Node(Phase.DRAIN, operation.id)] = DrainStep(deployment, operation)
    for node, releases in order.items():
        if isinstance(node, Node) and node.phase == Phase.WATCH:
            from runpod_iac._apply.steps.watch import WatchStep

            addresses = dict.fromkeys(Address(each.name) for each in releases if isinstance(each, Node))
            steps[node] = WatchStep(deployment, list(addresses))
    return steps


def _run_node(run: RunTask | Fill) -> Node:
    return Node(Phase.FILL, str(run.pod)) if isinstance(run, Fill) else Node(Phase.RUN, run.address)


def _upload_node(upload: Upload) -> Node:
    return Node(Phase.UPLOAD, f"{upload.volume}/{upload.key}")


def _upload_step(deployment: Deployment, upload: Upload) -> Step:
    from runpod_iac._apply.steps.upload import UploadStep

    shipping = deployment.context.shipping
    assert shipping
    users = [each for each in deployment.plan.uploads if _upload_node(each) == _upload_node(upload)]

    def is_in_use() -> bool:
        return any(each.is_repair or any(write.left for write in deployment.writes[each.address]) for each in users)

    return UploadStep(deployment.transaction, deployment.journal, shipping.volumes, upload, deployment.live, is_in_use)


def order_of(plan: Plan) -> Order:
    """Every resource gets its nodes even if it has nothing to do, so that the order passes through it."""
    needs: _Needs = {}
    one_way = []
    for address, planned in plan.resources.items():
        write = Node(Phase.WRITE, address)
        needs[write] = [Node(Phase.VERIFY, need) for need in sorted(planned.resource.needs)]
        needs[Node(Phase.VERIFY, address)] = [write]
        if planned.deletes_first:
            delete = Node(Phase.DELETE_FIRST, address)
            needs[delete] = []
            needs[write].append(delete)
            one_way.append(delete)
            # An object is deleted before the objects that it uses.
            for need in planned.resource.needs:
                if plan.resources[need].deletes_first:
                    needs[Node(Phase.DELETE_FIRST, need)].append(delete)
        elif planned.write and Effect.ONE_WAY in planned.write.effects:
            one_way.append(write)
    _prepare_first(plan, needs)
    _roll_after_secrets(plan, needs)
    _free_quota_first(plan, needs)
    _try_canaries_first(plan, needs)
    _watch_together(plan, one_way, needs)
    _do_one_way_steps_last(one_way, needs)
    return needs


def _prepare_first(plan: Plan, needs: _Needs) -> None:
    """Uploads, fills and tasks come after what they need, and before the writes and the tasks that use them."""
    preparations = [(_upload_node(each), [each.volume], [each.address]) for each in plan.uploads]
    preparations += [(_run_node(each), sorted(each.needs), sorted(each.users)) for each in plan.runs]
    for node, needed, _ in preparations:
        needs[node] = [Node(Phase.VERIFY, need) for need in needed]
    for node, _, users in preparations:
        for user in (Node(Phase.WRITE if address in plan.resources else Phase.RUN, address) for address in users):
            # A task that need not run has no node. Whatever depends on it is among the users too.
            if user in needs:
                needs[user].append(node)


def _preparations_of(node: Hashable, needs: _Needs) -> list[Node]:
    phases = (Phase.UPLOAD, Phase.FILL, Phase.RUN)
    return [need for need in needs[node] if isinstance(need, Node) and need.phase in phases]


def _roll_after_secrets(plan: Plan, needs: _Needs) -> None:
    for roll in (each.roll for each in plan.resources.values() if each.roll):
        write, rolling, check, verify = (
            Node(phase, roll.address) for phase in (Phase.WRITE, Phase.ROLL, Phase.CHECK_ROLL, Phase.VERIFY)
        )
        secrets = [Node(Phase.VERIFY, secret) for secret in roll.secrets]
        needs[check] = [rolling]
        if roll.can_wait:
            needs[write] += secrets
            needs[rolling] = [write]
            needs[verify].append(check)
        else:
            needs[rolling] = [verify, *secrets]


def _free_quota_first(plan: Plan, needs: _Needs) -> None:
    freeing = [Node(Phase.DRAIN, delete.id) for delete in plan.deletes if delete.is_drained]
    follows_a_write = _following_a_write(plan) if plan.quota.freeing_quota else set()
    for address in plan.quota.freeing_quota:
        if plan.resources[address].deletes_first:
            freeing.append(Node(Phase.DELETE_FIRST, address))
        elif address in follows_a_write:
            # The whole update may depend on the step that needs the quota, so only the lowering goes ahead.
            freeing.append(Node(Phase.LOWER, address))
            needs[Node(Phase.WRITE, address)].append(freeing[-1])
        else:
            freeing.append(Node(Phase.WRITE, address))
    needs[_QUOTA_IS_FREE] = list(freeing)
    for node in freeing:
        needs.setdefault(node, [])
    for address in plan.quota.needing_quota:
        needs[Node(Phase.WRITE, address)].append(_QUOTA_IS_FREE)


def _following_a_write(plan: Plan) -> set[Address]:
    following: set[Address] = set()
    for address, planned in plan.resources.items():
        if any(need in following or plan.resources[need].write for need in planned.resource.needs):
            following.add(address)
    return following


def _try_canaries_first(plan: Plan, needs: _Needs) -> None:
    """Only what a canary needs is written before all canaries have passed and been deleted."""
    if not (canaries := {each.address: each for each in plan.canaries if not each.is_skipped}):
        return
    first = {address for canary in canaries.values() for address in canary.first}
    for address in first.intersection(plan.quota.needing_quota):
        # The plan has checked that this write fits in the quota before anything is freed.
        needs[Node(Phase.WRITE, address)].remove(_QUOTA_IS_FREE)
    held = [
        Node(Phase.WRITE, address) for address, each in plan.resources.items() if each.write and address not in first
    ]
    destructive = (Phase.DRAIN, Phase.LOWER, Phase.DELETE_FIRST)
    for node in [*held, *(node for node in needs if isinstance(node, Node) and node.phase in destructive)]:
        needs[node].append(_CANARIES_HAVE_PASSED)
    verified_first = {Node(Phase.VERIFY, address) for address in first}
    for address, canary in canaries.items():
        before = [Node(Phase.VERIFY, need) for need in canary.first]
        needs[Node(Phase.CANARY, address)] = [
            *before,
            *([Node(Phase.CANARY, canary.follows)] if canary.follows else []),
        ]
        direct = _preparations_of(Node(Phase.WRITE, address), needs)
        needs[Node(Phase.CANARY, address)] += direct
        for node in [*direct, *(earlier for each in direct for earlier in _preparations_of(each, needs))]:
            # What is not written first exists already. Its update waits for the canaries, so this must not wait for it.
            written_first = [need for need in needs[node] if need in verified_first]
            needs[node] = [*written_first, *_preparations_of(node, needs)]
    needs[_CANARIES_HAVE_PASSED] = [Node(Phase.CANARY, address) for address in canaries]


def _watch_together(plan: Plan, one_way: list[Node], needs: _Needs) -> None:
    """All releases are watched at once, and before any one-way step. Those that need such a step are watched after."""
    if not (watched := [each.address for each in plan.checks.values() if each.is_watched]):
        return
    late, groups = _following(one_way, needs), dict[bool, list[Node]]()
    for address in watched:
        release = [node for phase in (Phase.VERIFY, Phase.CHECK_ROLL) if (node := Node(phase, address)) in needs]
        groups.setdefault(late.isdisjoint(release), []).extend(release)
    needs.update({Node(Phase.WATCH, releases[0].name): [*releases] for releases in groups.values()})


def _following(nodes: list[Node], needs: _Needs) -> set[Hashable]:
    """The nodes, and all that depend on them."""
    following: set[Hashable] = set(nodes)
    for node in TopologicalSorter(needs).static_order():
        if not following.isdisjoint(needs[node]):
            following.add(node)
    return following


def _do_one_way_steps_last(one_way: list[Node], needs: _Needs) -> None:
    """A step that cannot be undone waits for every step that does not depend on such a step."""
    if not one_way:
        return
    late = _following(one_way, needs)
    needs[_REVERSIBLE_IS_DONE] = [node for node in needs if node not in late]
    for node in one_way:
        needs[node].append(_REVERSIBLE_IS_DONE)
