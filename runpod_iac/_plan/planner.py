"""Making a plan. Every problem that can be known before the first write is found here, all in one pass."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._errors import StateError
from runpod_iac._kinds.schema.capabilities import TemplateKind, wants_canary
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._plan import variables
from runpod_iac._plan.context import Context
from runpod_iac._plan.cost import change_costs, enforce_cap, enforce_cap_on_task, plan_costs
from runpod_iac._plan.deletes.destroy import adopt_by_name
from runpod_iac._plan.deletes.refusals import copied_folder_remedy
from runpod_iac._plan.deletes.removals import Removals
from runpod_iac._plan.diff import caught_up_paths
from runpod_iac._plan.model import Plan, Planned, Runs, TaskPlan
from runpod_iac._plan.notes import Remarks, warnings_about
from runpod_iac._plan.operations import Delete, Fill, Operation, RunTask, SetOutput, starting_state
from runpod_iac._plan.ownership import refuse_updates_of_shared
from runpod_iac._plan.policy import policy_problems
from runpod_iac._plan.quota import plan_quota
from runpod_iac._plan.resolving import Resolver
from runpod_iac._plan.resources import ResourcePlanner
from runpod_iac._plan.secrets import tokens
from runpod_iac._plan.secrets.earlier_values import refuse_earlier_secrets
from runpod_iac._plan.secrets.rotations import note_rotations, with_rolls
from runpod_iac._plan.selection import closure, select
from runpod_iac._plan.verification import planned_checks
from runpod_iac._stack.model import UNKNOWN, Lookup, Stack, render
from runpod_iac._stack.resources.graph import refs_in
from runpod_iac._stack.var_values import plain
from runpod_iac._state.document import Entry, State
from runpod_iac._structs import evolve


def make_plan(context: Context) -> Plan:
    options, remarks = context.options, Remarks()
    if not options.destroy:
        refuse_other_stack(context)
    selected = select(context, remarks) - context.kept
    planner = ResourcePlanner(context, () if options.destroy else selected, remarks, leaves_costly_drift=True)
    planned = {} if options.destroy else planner.plan_all()
    operations = planner.operations + list(adopt_by_name(context, remarks) if options.destroy else ())
    if context.shipping:
        from runpod_iac._plan.code import CodePlanner

        operations = CodePlanner(context, planned, remarks).with_code(operations)

    state = starting_state(context.state, operations)
    removals = Removals(context, state, planned, planner.writes.why_replaced, remarks)
    removals.plan(selected, lambda: planner.writes.claims)
    deletes = [operation for operation in removals.operations if isinstance(operation, Delete)]

    operations = with_rolls(context, state, planned, operations, {delete.id for delete in deletes})

    managed = [each for each in planned.values() if each.is_managed]
    runs = Runs({}, context.state.completed, ())
    if (context.stack.needed_tasks and not options.destroy) or _has_weights(context, managed):
        from runpod_iac._plan.runs import plan_runs

        runs = plan_runs(context, planner.resolver, selected, [*operations, *removals.operations], remarks)
        operations += runs.operations
    in_use = [*managed, *runs.tasks.values()]
    tokens.refuse_dangling(context.account, planned.values(), in_use, {delete.id for delete in deletes}, remarks)
    refuse_updates_of_shared(context, managed, remarks)
    refuse_earlier_secrets(context, managed, remarks)
    quota, drained = plan_quota(context.account, planned, deletes, remarks)
    if any(each.write and wants_canary(each.kind, each.resource.options) for each in managed):
        from runpod_iac._plan.canaries import plan_canaries

        pods = [each for each in runs.operations if isinstance(each, RunTask | Fill)]
        operations += plan_canaries(context, planned, deletes, pods, remarks)
    costs = plan_costs(context, state, planned, deletes)
    enforce_cap(context, costs.after, remarks, writes=any(each.write for each in managed))
    remarks.problems += policy_problems(context, in_use)
    variables.refuse_unasked(context, selected, [*operations, *removals.operations], remarks)
    remarks.raise_problems()

    operations += [
        evolve(operation, is_drained=True) if isinstance(operation, Delete) and operation.id in drained else operation
        for operation in removals.operations
    ]
    # Every apply renews the outputs, so they are shown as a change only when the plan has no other change.
    if not (operations or options.destroy or options.is_partial):
        operations += _output_changes(context, planned, planner.resolver.lookup)
    note_rotations(context, planned, {delete.id for delete in deletes}, remarks)
    _note_strays(state, remarks)
    for task in context.state.completed if context.is_rollback else ():
        remarks.notes.add("A rollback runs no task, so what it last wrote stays as it is.", task)
    if operations and not (options.destroy or context.is_rollback):
        variables.note_variables(context, remarks)
    return Plan(
        context.stack.name,
        context.stack.stage,
        options,
        tuple(operations),
        planned,
        quota,
        costs,
        tuple(removals.kept),
        _all_notes(context, remarks, [each for each in in_use if each.write]),
        has_state=bool(context.state.serial),
        change_costs=change_costs(context.account.catalog, planned, operations),
        checks={
            each.address: each
            for each in planned_checks(
                planned.values(), skip_checks=context.skip_checks, skip_watches=context.skips_watches
            )
        },
        tasks=runs.tasks,
        completed=runs.completed,
        has_strays=bool(state.strays),
    )


def _has_weights(context: Context, managed: Collection[Planned]) -> bool:
    return bool(context.state.weights) or any(WEIGHTS.path in each.values for each in managed)


def with_caught_up(plan: Plan, context: Context) -> Plan:
    """Find out whether the stack was edited to match what is live.

    This is a separate step because it hashes every field, and only an apply needs the answer.
    """
    if plan.operations:
        return plan
    plan = evolve(plan, has_new_vars=variables.has_values_to_record(context))
    has_caught_up = context.has_new_pins or any(_has_caught_up(each, context) for each in plan.resources.values())
    # An object that was handed over is claimed by the first apply that declares it, even one with nothing to send.
    claims = any(each.is_managed and each.record and each.record.is_unclaimed for each in plan.resources.values())
    return evolve(plan, has_caught_up=has_caught_up or claims)


def _has_caught_up(planned: Planned, context: Context) -> bool:
    return planned.is_managed and any(caught_up_paths(planned, context.hasher))


def plan_resources(context: Context, selected: Collection[Address]) -> list[Operation]:
    """The operations on the selected resources alone, with no problems or notes. An import and a rollback use this."""
    planner = ResourcePlanner(context, selected, Remarks())
    planner.plan_all()
    return planner.operations


def plan_task(context: Context, address: Address) -> TaskPlan:
    """Plan one run of a task against what is deployed now."""
    from runpod_iac._plan.runs import fills_for, uploads_for
    from runpod_iac._plan.tasks import to_run

    refuse_other_stack(context)
    stack, remarks = context.stack, Remarks()
    resolver, task = Resolver(context, remarks), stack.tasks[address]
    needed = closure(task.needs, {at: resource.needs for at, resource in stack.resources.items()})
    for at, resource in stack.resources.items():
        if at in needed:
            deployed = resolver.planned[at] = resolver.as_deployed(resource)
            is_own_need = at in task.needs - task.needs_of_tasks
            if is_own_need and not (deployed.live or resource.existing or isinstance(resource.kind, TemplateKind)):
                remarks.refuse(
                    task, "", f"it needs {at}, which is not deployed", f"Run {advice.quoted('apply')} first."
                )
    planned = to_run(resolver.resolve(task), remarks)
    tokens.refuse_dangling(context.account, (), [planned], set(), remarks)
    remarks.problems += policy_problems(context, [planned])
    enforce_cap_on_task(context, planned, remarks)
    uploads = uploads_for(context, planned, resolver.planned, remarks)
    fills = fills_for(context, planned, resolver.planned, remarks)
    remarks.raise_problems()
    return TaskPlan(planned, uploads, resolver.planned, _all_notes(context, remarks, [planned]), fills)


def refuse_other_stack(context: Context) -> None:
    """Even a plan that deletes nothing is refused.

    Its apply would rename the state, and the next apply could delete.
    """
    if context.other_stack is not None:
        raise StateError(
            f'The state belongs to the stack "{context.other_stack}", and holds nothing that "{context.today.name}" '
            "declares. Nothing was changed.",
            copied_folder_remedy(context.other_stack),
        )


def output_values(stack: Stack, lookup: Lookup, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """An output that cannot be worked out now keeps its earlier value."""
    outputs = {name: render(raw, lookup) for name, raw in stack.outputs.items()}
    known = {name: plain(value) for name, value in outputs.items() if value is not UNKNOWN}
    return {name: value for name, value in earlier.items() if name in outputs} | known


def _output_changes(context: Context, planned: Mapping[Address, Planned], lookup: Lookup) -> Iterator[Operation]:
    earlier = context.state.outputs
    outputs = output_values(context.stack, lookup, earlier)
    for name in sorted(outputs.keys() | earlier.keys()):
        if outputs.get(name) == earlier.get(name):
            continue
        # An output is no change either if it only follows a resource that was edited to match what is live.
        refs = refs_in(context.stack.outputs[name]) if name in earlier and name in outputs else ()
        if not any(_has_caught_up(planned[ref.address], context) for ref in refs):
            yield SetOutput(name, is_removed=name not in outputs)


def _note_strays(state: State, remarks: Remarks) -> None:
    for stray in state.strays:
        remarks.notes.add(stray_note(stray), stray.address)


def stray_note(stray: Entry) -> str:
    return (
        f'"{stray.record.name}" ({stray.record.id}) is still on Runpod, and may be billed, but the state has gone back '
        f"to a time before it was created, as after a git revert. To manage it again, run "
        f"{advice.quoted('import', stray.address, stray.record.id)}. Otherwise delete it in the console."
    )


def _all_notes(context: Context, remarks: Remarks, written: Collection[Planned]) -> tuple[str, ...]:
    warnings = warnings_about(context.stack, [each.address for each in written])
    origins: list[str] = []
    if not (context.options.destroy or context.is_rollback):
        origins += variables.origins(context)
    return tuple(dict.fromkeys([*origins, *context.account.notes, *warnings, *remarks.notes.lines()]))
