"""One apply, from the write-ahead to the clean-up."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any, Protocol

from msgspec import Struct

from runpod_iac._api.client import Api
from runpod_iac._apply.cleanup import Cleanup
from runpod_iac._apply.commit import record_volume_contents, state_after_success
from runpod_iac._apply.deleting import own_permit
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.held_secrets import with_rolls_due
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.leftovers import INTERRUPTED, describe_write, explain, leftover, temporary_leftover
from runpod_iac._apply.ordering import order_of, steps_of
from runpod_iac._apply.steps.temporary import TemporaryStep
from runpod_iac._apply.transaction import Transaction
from runpod_iac._apply.undo import state_after_undo
from runpod_iac._apply.writes import Write, WriteStatus
from runpod_iac._errors import Abandoned, LockLostError, StateError
from runpod_iac._events import Event, Failure, Leftover, Listener, Outcome, Status
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Storage
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes.gate import Permit
from runpod_iac._plan.model import Plan
from runpod_iac._plan.operations import Adopt, DeleteReason, Move, follow_moves, starting_state
from runpod_iac._state.document import Attempt, Entry, Intent, Record, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve


class RunOptions(Struct, frozen=True):
    """How a plan is carried out. None of this changes what the plan does."""

    parallelism: int
    rollback: bool = True


class HistoryWriter(Protocol):
    """Adds to the history of a state that is about to be saved."""

    def if_killed(self, state: State) -> Attempt: ...

    def succeeded(self, state: State) -> None: ...

    def failed(self, state: State, outcome: Outcome) -> None: ...


class Run:
    """Carries out a plan under the lock.

    When it ends, the account is as the plan asks, or as it was, or the outcome lists every difference. In each case
    the state knows every object that the run has created or may have created.
    """

    def __init__(
        self, plan: Plan, context: Context, api: Api, ledger: Ledger, options: RunOptions, listener: Listener
    ) -> None:
        self.halt = threading.Event()
        """Set it to interrupt the run, which then rolls back."""
        start = starting_state(context.state, plan.operations)
        follow_moves(start, plan.moves)
        start.completed = dict(plan.completed)
        _mark_provisional(start, plan, True)
        self._plan = plan
        self._catalog = context.account.catalog
        self._stored = ledger.state
        self._options = options
        self._journal = Journal(context, start, ledger, api.clock)
        self._transaction = Transaction(api.stopped_by(self.halt), self._journal, listener, options.parallelism)
        self._deployment = Deployment(plan, context, self._transaction, self._journal)
        self._canaries: dict[str, Permit] = {}
        """By id, the canaries and the pods of tasks that are on the account, and that no step looks after."""
        self._deleted_canaries: set[str] = set()

    def run(self, history: HistoryWriter) -> Outcome:
        """Raises only while nothing has been sent."""
        transaction = self._transaction
        plan = self._plan
        if not (plan.changes or plan.has_caught_up or plan.has_new_vars or self._stored.is_unfinished):
            return Outcome("unchanged", outputs=self._stored.outputs)
        try:
            self._journal.running = history.if_killed(self._journal.start) if plan.changes else None
            order = order_of(self._plan)
            steps = steps_of(self._deployment, order)
            self._delete_canaries([each.permit for each in self._plan.deletes if each.is_canary], transaction.api)
            self._deployment.undeleted = {permit.candidate.address: id for id, permit in self._canaries.items()}
            transaction.run(steps, order)
            if transaction.lost_lock:
                return self._end_unsaved()
            for step in (step for step in steps.values() if isinstance(step, TemporaryStep)):
                self._canaries |= {permit.candidate.id: permit for permit in step.hand_over()}
            duplicates = self._duplicates()
            return self._give_up(duplicates, history) if self.halt.is_set() else self._commit(duplicates, history)
        except Abandoned:
            transaction.end()
            return self._end_unsaved(Failure("", "Stopped at once."))
        except Exception as error:
            if not self._has_sent():
                raise
            return self._end_unsaved(Failure("", *explain(error, transaction.api)))
        finally:
            transaction.end()

    def _has_sent(self) -> bool:
        return any(write.status != WriteStatus.PLANNED for write in self._transaction.log.all())

    def _writes_not_undone(self) -> list[Leftover]:
        writes = self._transaction.log.all()
        created = {write.id for write in writes if write.action == "create"}
        return [
            self._leftover(write, describe_write(write))
            for write in writes
            if write.may_have_happened and not (write.action == "update" and write.id in created)
        ]

    def _leftover(self, write: Write, message: str) -> Leftover:
        if self._journal.is_canary(write):
            return temporary_leftover(self._plan, write)
        return leftover(self._plan, self._catalog, write, message)

    def _undeleted(self, permits: Iterable[Permit]) -> list[Leftover]:
        return Cleanup(permits, self._transaction.api, self._transaction.tell).leftovers(self._catalog)

    def _end_unsaved(self, *failures: Failure) -> Outcome:
        """End without saving. The store still has this run's intents, and the next run continues from them."""
        left = [*self._writes_not_undone(), *self._undeleted(self._canaries.values())]
        return Outcome("incomplete", failures=[*self._transaction.failures, *failures], leftovers=left)

    def _delete_canaries(self, permits: list[Permit], api: Api) -> None:
        """A canary that cannot be deleted does not stop the run. It is tried again at the end, and then listed."""
        self._canaries |= {permit.candidate.id: permit for permit in permits}
        if self._canaries:
            cleanup = Cleanup(self._canaries.values(), api, self._transaction.tell)
            cleanup.run(self._options.parallelism)
            self._deleted_canaries |= cleanup.deleted
            self._canaries = {id: permit for id, permit in self._canaries.items() if id not in cleanup.deleted}

    def _duplicates(self) -> list[Permit]:
        creator, writes = self._deployment.creator, self._transaction.log.all()
        return [own_permit(duplicate) for write in writes for duplicate in creator.duplicates(write)]

    def _with_unfinished_work(self, state: State, duplicates: list[Permit]) -> State:
        writes, found = self._transaction.log.all(), [permit.candidate for permit in duplicates]
        # A create that was sent twice may still produce a duplicate, unless one has been found already.
        accounted_for = {(duplicate.address, duplicate.record.canary) for duplicate in found}
        sent_twice = filter(self._deployment.creator.was_sent_twice, writes)
        watched = [
            write for write in sent_twice if (write.address, self._journal.is_canary(write)) not in accounted_for
        ]
        canaries = [permit.candidate for permit in self._canaries.values()]
        handled = {*self._deleted_canaries, *self._canaries}
        retired = [old for old in state.retired if old.record.id not in handled]
        return evolve(
            state,
            tasks=[task for task in state.tasks if task.record.id not in handled],
            retired=[*retired, *(Entry(each.address, each.record) for each in [*found, *canaries])],
            pending=self._journal.unfinished([write for write in writes if write.in_doubt], watched),
        )

    # After a failure

    def _give_up(self, duplicates: list[Permit], history: HistoryWriter) -> Outcome:
        # Canaries are deleted even with --no-rollback.
        canaries = [permit for permit in duplicates if permit.candidate.record.canary]
        duplicates = [permit for permit in duplicates if permit not in canaries]
        self._delete_canaries(canaries, self._transaction.api.stopped_by(None))
        if not self._options.rollback:
            return self._end(self._journal.state, duplicates, self._writes_not_undone(), history)
        self._transaction.tell(Event("note", message="Rolling back."))
        # Duplicates are deleted first, as they may use another new object. More may appear during the undo.
        duplicates = self._delete_duplicates(duplicates)
        self._transaction.undo()
        duplicates += self._delete_duplicates(self._duplicates())
        writes = self._transaction.log.all()
        left = [self._leftover(write, write.left.message) for write in writes if write.left]
        return self._end(state_after_undo(self._deployment), duplicates, list(dict.fromkeys(left)), history)

    def _delete_duplicates(self, duplicates: list[Permit]) -> list[Permit]:
        """Return the duplicates that were not deleted."""
        disposable = [permit for permit in duplicates if not isinstance(permit.candidate.kind, Storage)]
        cleanup = Cleanup(disposable, self._transaction.api.stopped_by(None), self._transaction.tell)
        cleanup.run(self._options.parallelism)
        return [permit for permit in duplicates if permit.candidate.id not in cleanup.deleted]

    def _end(self, state: State, duplicates: list[Permit], left: list[Leftover], history: HistoryWriter) -> Outcome:
        left = [*left, *self._undeleted([*duplicates, *self._canaries.values()])]
        failures = self._transaction.failures or [INTERRUPTED]
        outcome = Outcome("incomplete" if left else "rolled-back", failures=failures, leftovers=left)
        state = self._with_unfinished_work(with_rolls_due(self._deployment, state), duplicates)
        state.past_history |= _releases(state) != _releases(self._stored)
        history.failed(state, outcome)
        try:
            self._journal.save(state)
        except StateError as error:
            if not any(isinstance(earlier, StateError) for earlier in self._transaction.errors):
                outcome = evolve(outcome, failures=[*failures, Failure("", error.message, error.remedy)])
            return evolve(outcome, status="incomplete") if isinstance(error, LockLostError) else outcome
        return outcome

    # After success

    def _commit(self, duplicates: list[Permit], history: HistoryWriter) -> Outcome:
        plan = self._plan
        late = [
            delete.permit
            for delete in plan.deletes
            if delete.why != DeleteReason.REPLACED_FIRST and not delete.is_canary
        ]
        permits = [*late, *duplicates, *self._canaries.values()]
        going = {permit.candidate.id: permit.candidate for permit in permits}
        state = self._with_unfinished_work(state_after_success(self._deployment), duplicates)
        _mark_provisional(state, plan, False)
        # Protection is dropped only now, so that a run that fails earlier leaves the old object protected.
        state.retired = [
            Entry(old.address, evolve(old.record, protect=False)) if old.record.id in going else old
            for old in state.retired
        ]
        deletes = [Intent("delete", each.address, Record(each.id, each.record.name)) for each in going.values()]
        try:
            history.succeeded(state)
            record_volume_contents(self._deployment, state)
            self._journal.save(evolve(state, pending=[*state.pending, *deletes]))
        except StateError as error:
            if not self._has_sent():
                raise
            return self._end_unsaved(Failure("", f"Deployed, but not recorded. {error.message}", error.remedy))
        cleanup = Cleanup(permits, self._transaction.api, self._transaction.tell)
        if permits:
            self._clean_up(cleanup, state)
        if (left := cleanup.leftovers(self._catalog)) or cleanup.failures:
            status: Status = "incomplete" if cleanup.lost_lock else "cleanup-incomplete"
            return Outcome(status, "", cleanup.failures or [INTERRUPTED], left, state.outputs)
        if plan.changes or self._stored.is_unfinished:
            return Outcome("applied", plan.summary(done=True), outputs=state.outputs)
        return Outcome("unchanged", outputs=state.outputs)

    def _clean_up(self, cleanup: Cleanup, state: State) -> None:
        try:
            cleanup.run(self._options.parallelism)
            state.drop(cleanup.deleted)
            self._journal.save(state)
        except StateError as error:
            cleanup.lost_lock |= isinstance(error, LockLostError)
            cleanup.failures.append(Failure("", error.message, error.remedy))
        except Abandoned:
            cleanup.failures.append(Failure("", "Stopped at once. A delete that was under way may have gone through."))


def _mark_provisional(state: State, plan: Plan, is_provisional: bool) -> None:
    """Until the run commits, reverting the stack file must not delete what the run has moved or adopted."""
    for operation in plan.operations:
        if isinstance(operation, Move) and not operation.is_going_back:
            marks: dict[str, Any] = {"moved_back_from": operation.former if is_provisional else None}
        elif isinstance(operation, Adopt) and not plan.options.destroy:
            marks = {"is_unclaimed": is_provisional}
        else:
            continue
        if record := state.resources.get(operation.address):
            state.resources[operation.address] = evolve(record, **marks)


def _releases(state: State) -> dict[str, tuple[str, str]]:
    """The id and settings of each object except storage, since a rollback never changes storage."""
    records = ((at, record) for at, record in state.resources.items() if not isinstance(kind_of(at), Storage))
    return {address: (record.id, record.config_hash) for address, record in records}
