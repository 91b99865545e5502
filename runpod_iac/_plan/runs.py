"""Planning the pods that an apply runs for a while: the tasks that are due, and those that fill volumes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from runpod_iac._address import Address
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._plan.budgets import Budgets
from runpod_iac._plan.context import Context
from runpod_iac._plan.cost import CHEAPER_TASK
from runpod_iac._plan.model import Planned, Runs
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Delete, Fill, Operation, Upload
from runpod_iac._plan.resolving import Resolver
from runpod_iac._plan.tasks import TaskPlanner
from runpod_iac._structs import evolve


def plan_runs(
    context: Context,
    resolver: Resolver,
    selected: Collection[Address],
    others: Sequence[Operation],
    remarks: Remarks,
) -> Runs:
    """`resolver` has planned the resources, and `others` are the operations on them, with the deletes."""
    planned, deletes = resolver.planned, [each for each in others if isinstance(each, Delete)]
    budgets, planner = Budgets(context, planned, deletes, remarks), TaskPlanner(context, resolver, remarks)
    operations: list[Operation] = []
    for run in planner.plan(() if context.options.destroy else selected):
        budget = budgets.before([run.address])
        budgets.enforce(run.address, run.cost, budget, CHEAPER_TASK, run.address)
        operations += [evolve(run, budget=budget), *uploads_for(context, planner.tasks[run.address], planned, remarks)]
    users = [*(each for each in planned.values() if each.is_managed), *planner.tasks.values()]
    if context.state.weights or any(WEIGHTS.path in each.values for each in users):
        from runpod_iac._plan.weights.fills import FillPlanner

        fill_planner = FillPlanner(context, users, planned, remarks)
        operations += fill_planner.fills(budgets)
        if not remarks.problems:
            fill_planner.note_removals({each.id for each in deletes}, commits=bool(operations or others))
    return Runs(planner.tasks, planner.completed, operations)


def uploads_for(context: Context, task: Planned, planned: Mapping[Address, Planned], remarks: Remarks) -> list[Upload]:
    if not context.shipping or remarks.problems:
        return []
    from runpod_iac._plan.code import CodePlanner

    return CodePlanner(context, planned, remarks).uploads(task)


def fills_for(context: Context, task: Planned, planned: Mapping[Address, Planned], remarks: Remarks) -> list[Fill]:
    """For one run of a task outside an apply."""
    if WEIGHTS.path not in task.values or remarks.problems:
        return []
    from runpod_iac._plan.weights.fills import FillPlanner

    return FillPlanner(context, [task], planned, remarks).fills(Budgets(context, planned, (), remarks))
