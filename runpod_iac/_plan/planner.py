"""Making a plan. Every problem that can be known before the first write is found here, and reported together."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from runpod_iac._errors import Problem, StackError
from runpod_iac._kinds.capabilities import Copied
from runpod_iac._live.account import Account
from runpod_iac._plan.cost import plan_cost
from runpod_iac._plan.model import Action, Change, Options, Plan, Target
from runpod_iac._plan.ownership import Ownership
from runpod_iac._plan.quota import plan_quota
from runpod_iac._plan.removals import plan_removals
from runpod_iac._plan.resources import ResourcePlanner
from runpod_iac._plan.secrets import check_placeholders, note_rotations
from runpod_iac._plan.selection import closure, select
from runpod_iac._plan.usage import refuse_deleting_mounted
from runpod_iac._stack.model import UNKNOWN, Lookup, Stack, redacted, render, samples
from runpod_iac._stack.snapshot import plain
from runpod_iac._state.document import Record, State
from runpod_iac._state.hashes import Hasher


def make_plan(stack: Stack, state: State, account: Account, hasher: Hasher, options: Options) -> Plan:
    plan, problems = _blank(stack, state, account, hasher, options), list[Problem]()
    selected = select(stack, state, options, problems)
    planner = ResourcePlanner(plan, problems)
    if not options.destroy:
        for resource in stack.resources.values():
            planner.plan(resource, resource.address in selected)
    elif options.adopt:
        _adopt_by_name(plan, problems)
    _follow_moves(plan)
    plan_removals(plan, selected, problems)
    check_placeholders(plan, (target for target in plan.targets.values() if target.is_managed), problems)
    refuse_deleting_mounted(plan, problems)
    plan_quota(plan, problems)
    plan_cost(plan, problems)
    _refuse(stack, problems)
    note_rotations(plan)
    if not options.destroy:
        _plan_outputs(plan, planner)
        _note_variables(plan)
    return plan


def imported_records(
    stack: Stack, state: State, account: Account, hasher: Hasher, bindings: dict[str, str]
) -> tuple[dict[str, Record], list[str]]:
    """The record for each address that is bound to an id, and the notes. The rest of the plan is of no concern."""
    plan = _blank(stack, state, account, hasher, Options(bindings=bindings))
    planner = ResourcePlanner(plan, [])
    for resource in stack.resources.values():
        planner.plan(resource, is_selected=True)
    return {address: plan.prepared.resources[address] for address in bindings}, plan.notes.lines()


def plan_task(stack: Stack, state: State, account: Account, hasher: Hasher, address: str) -> tuple[Plan, Target]:
    """A task, resolved against what is deployed now."""
    plan, problems = _blank(stack, state, account, hasher, Options()), list[Problem]()
    planner, target = ResourcePlanner(plan, problems), Target(stack.tasks[address], creates=True, needs_suffix=True)
    needed = closure(target.resource.needs, {address: item.needs for address, item in stack.resources.items()})
    for resource in stack.resources.values():
        if resource.address in needed:
            planner.plan(resource, is_selected=False)
            is_missing = not plan.targets[resource.address].live and not resource.existing
            if is_missing and resource.address in target.resource.needs and not isinstance(resource.kind, Copied):
                message = f"it needs {resource.address}, which is not deployed"
                problems.append(target.resource.problem("", message, "Run `rpctl apply` first."))
    planner.preflight(target, planner.resolve(target))
    check_placeholders(plan, [target], problems)
    _refuse(stack, problems)
    return plan, target


def _blank(stack: Stack, state: State, account: Account, hasher: Hasher, options: Options) -> Plan:
    plan = Plan(stack, options, account, hasher, settled=state, prepared=state.copy())
    for note in [*account.notes, *(" ".join(str(warning).replace("\n", ".").split()) for warning in stack.warnings)]:
        plan.notes.add(note)
    return plan


def _refuse(stack: Stack, problems: list[Problem]) -> None:
    if problems:
        raise StackError(redacted(problems, stack.redact))


def _adopt_by_name(plan: Plan, problems: list[Problem]) -> None:
    """For a destroy, which needs nothing of a resource but its name and its place in the graph."""
    problems += plan.stack.problems
    ownership = Ownership(plan, problems)
    for address, resource in plan.stack.resources.items():
        record, kind = plan.prepared.resources.get(address), resource.kind
        if resource.existing or (record and plan.account.find(kind, record.id)):
            continue
        target = Target(resource, samples(resource.values))
        if not kind.name_of(target.values):
            plan.notes.add("It was not looked for: its name needs a variable or a secret that is not set.", address)
        elif live := ownership.adopt(target):
            plan.prepared.resources[address] = Record(live.id, live.name, {}, sorted(resource.needs), resource.protect)


def _follow_moves(plan: Plan) -> None:
    """What depended on a former address depends on the new one."""
    moves = plan.moves
    for address, record in plan.prepared.resources.items():
        if moves.keys() & record.dependencies and not ((target := plan.targets.get(address)) and target.is_managed):
            dependencies = sorted(moves.get(need, need) for need in record.dependencies)
            plan.prepared.resources[address] = evolve(record, dependencies=dependencies)


def output_values(stack: Stack, lookup: Lookup, earlier: dict[str, Any]) -> dict[str, Any]:
    """One that cannot be worked out now keeps its earlier value."""
    outputs = {name: render(raw, lookup) for name, raw in stack.outputs.items()}
    known = {name: plain(value) for name, value in outputs.items() if value is not UNKNOWN}
    return {name: value for name, value in earlier.items() if name in outputs} | known


def _plan_outputs(plan: Plan, planner: ResourcePlanner) -> None:
    """Any apply renews the outputs, so they only make a change of their own when nothing else does."""
    if plan.changes or plan.options.targets or plan.options.excludes:
        return
    outputs = output_values(plan.stack, planner.lookup, plan.prepared.outputs)
    for name in sorted(outputs.keys() | plan.prepared.outputs.keys()):
        if outputs.get(name) != plan.prepared.outputs.get(name):
            reason = "the output changes" if name in outputs else "the output is removed"
            plan.changes.append(Change(f"output.{name}", Action.RECORD, reasons=[reason]))


def _note_variables(plan: Plan) -> None:
    for last in [] if plan.stack.is_revision else plan.prepared.history[-1:]:
        for name in last.given_vars:
            now = plan.stack.vars.get(name)
            if name not in plan.stack.snapshot.vars and now is not None and str(now) != last.vars[name]:
                plan.notes.add(
                    f"The last apply set the variable {name} to {last.vars[name]}; it has fallen back to its "
                    f"default, {now}. To keep it, pass --var {name}={last.vars[name]}"
                )
