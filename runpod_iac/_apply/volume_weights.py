"""Filling and pruning volumes outside an apply's own transaction: before a task's run, and after a commit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from runpod_iac._api.client import Api
from runpod_iac._apply.cleanup import Cleanup
from runpod_iac._apply.creating import Creator
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.leftovers import describe_write, only_temporary
from runpod_iac._apply.steps.temporary import TemporaryStep
from runpod_iac._apply.steps.weights import FillStep, PruneStep
from runpod_iac._apply.transaction import Transaction
from runpod_iac._events import Failure, Leftover, Listener
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import TaskPlan
from runpod_iac._plan.operations import Fill
from runpod_iac._plan.weights.fills import cost_of_pod, cpu_sizes, hub_settings
from runpod_iac._plan.weights.held import places_of, with_task
from runpod_iac._state.document import Entry, HeldWeights, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve


class Ending(NamedTuple):
    """How some steps ended, and which of their pods may still be billed."""

    failures: Sequence[Failure] = ()
    leftovers: Sequence[Leftover] = ()
    failed_deletes: Sequence[Failure] = ()


class VolumeWork:
    """Runs pods one after the other under the lock, and saves the state before and after them."""

    def __init__(self, api: Api, ledger: Ledger, context: Context, state: State, listener: Listener) -> None:
        self._context = context
        self._journal = Journal(context, state, ledger, api.clock)
        self._transaction = Transaction(api, self._journal, listener)
        self._creator = Creator(self._transaction, self._journal)

    def fill_for(self, plan: TaskPlan) -> Ending:
        """Give a task its weights, and note that it no longer needs those that it ran with before."""
        task, journal = plan.task, self._journal

        def inputs(fill: Fill) -> tuple[Live | None, Values]:
            return plan.deployed[fill.volume].live, hub_settings(task)

        steps = [
            FillStep(self._transaction, journal, self._creator, [each], partial(inputs, each)) for each in plan.fills
        ]
        places = set(places_of(task.values))
        return self._run(steps, lambda held: with_task(held, task.address, places))

    def prune(self, going: Iterable[HeldWeights], gone: Collection[str], hourly_cost: float) -> Ending:
        """Remove `going`, and forget what was on the volumes in `gone`. `hourly_cost` is what the stage costs now."""
        catalog, cap = self._context.account.catalog, self._context.stack.max_hourly_cost
        cpu = cpu_sizes(catalog, budget := None if cap is None else round(cap - hourly_cost, 4))
        by_volume: dict[str, list[HeldWeights]] = defaultdict(list)
        for each in (each for each in going if each.volume not in gone):
            by_volume[each.volume].append(each)
        is_too_dear = bool(by_volume) and budget is not None and cost_of_pod(cpu, catalog).hourly_max > budget
        steps = [PruneStep(self._transaction, self._journal, self._creator, each, cpu) for each in by_volume.values()]
        if is_too_dear:
            return Ending([Failure("", "`max_hourly_cost` has no room for the CPU pod that would remove them.")])
        self._journal.edit_weights(lambda held: [each for each in held if each.volume not in gone])
        return self._run(steps)

    def _run(
        self, steps: Sequence[TemporaryStep], on_success: Callable[[list[HeldWeights]], list[HeldWeights]] = list
    ) -> Ending:
        transaction, journal = self._transaction, self._journal
        try:
            transaction.run_in_turn(*steps)
            if not transaction.halt.is_set():
                journal.edit_weights(on_success)
            permits = [permit for step in steps for permit in step.hand_over()]
            cleanup = Cleanup(permits, transaction.api.stopped_by(None), transaction.tell)
            cleanup.run(1)
            left = [each.candidate for each in permits if each.candidate.id not in cleanup.deleted]
            in_doubt = [step.write for step in steps if step.write.in_doubt]
            sent_twice = [step.write for step in steps if self._creator.was_sent_twice(step.write)]
            retired = [*journal.start.retired, *(Entry(each.address, each.record) for each in left)]
            journal.save(evolve(journal.start, retired=retired, pending=journal.unfinished(in_doubt, sent_twice)))
        finally:
            transaction.end()
        unsure = [
            Leftover(str(write.address), None, f"{only_temporary(write.address)} {describe_write(write)}")
            for write in in_doubt
        ]
        catalog = self._context.account.catalog
        return Ending(transaction.failures, [*cleanup.leftovers(catalog), *unsure], cleanup.failures)
