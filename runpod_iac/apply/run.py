"""One apply, from the write-ahead to the clean-up."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

from attrs import evolve, frozen

from runpod_iac._errors import LockLostError, RpctlError, StateError
from runpod_iac.api.client import Api
from runpod_iac.apply.cleanup import Cleanup
from runpod_iac.apply.doing import Doing
from runpod_iac.apply.events import Event, Failure, Leftover, Listener, Outcome
from runpod_iac.apply.journal import Journal
from runpod_iac.apply.scheduler import run_graph
from runpod_iac.apply.settling import twin_record
from runpod_iac.apply.steps import Stage, step_graph
from runpod_iac.apply.undoing import Undoing, as_it_stands, leftover
from runpod_iac.apply.writes import Write
from runpod_iac.plan import records
from runpod_iac.plan.model import Plan, Removal
from runpod_iac.plan.planner import output_values
from runpod_iac.state.document import Entry, Intent, Record, State
from runpod_iac.state.ledger import Ledger

DEFAULT_PARALLELISM = 16


@frozen
class Manner:
    parallelism: int = DEFAULT_PARALLELISM
    rollback: bool = True
    skip_checks: bool = False


class Abandoned(BaseException):
    """Raised in the main thread to end a run at once, leaving the next one to settle it."""


class Run:
    def __init__(self, plan: Plan, api: Api, ledger: Ledger, manner: Manner, listener: Listener) -> None:
        self.halt = threading.Event()
        """Set it to interrupt the run, which then rolls back."""
        self._plan = plan
        self._ledger = ledger
        self._manner = manner
        self._listener = listener
        self._is_over = False
        self._api = api.stopped_by(self.halt).guarded_by(self._ensure_allowed)
        self._journal = Journal(plan, ledger, api.clock)
        self._doing = Doing(plan, self._api, self._journal, listener, skip_checks=manner.skip_checks)

    def _ensure_allowed(self) -> None:
        if self._is_over:
            raise LockLostError("the run has ended")
        self._ledger.store.ensure_held()

    def run(self, before_commit: Callable[[State], None]) -> Outcome:
        """Raises only while nothing has been sent."""
        if not self._plan.changes and not self._ledger.state.is_unfinished:
            return Outcome("unchanged", outputs=self._ledger.state.outputs)
        try:
            self._journal.write_ahead(self._plan.targets.values())
            needs = step_graph(self._plan)
            waiters = {step for step in needs if step.stage == Stage.VERIFY}
            run_graph(needs, self._doing.work(needs), self._manner.parallelism, waiters, self.halt)
            if self._doing.lost_lock:
                return self._as_it_stands(self._doing.failures)
            twins = self._twins()
            if not self.halt.is_set():
                return self._commit(twins, before_commit)
            failures = self._doing.failures or [Failure("", "Interrupted.")]
            if not self._manner.rollback:
                return self._end(self._journal.state, twins, failures, self._standing())
            self._listener(Event("note", message="Rolling back."))
            undoing = Undoing(self._plan, self._api, self._journal, self._doing, self._listener)
            undoing.run(needs, self._manner.parallelism)
            return self._end(undoing.state(), self._undo_twins(twins), failures, undoing.leftovers)
        except Abandoned:
            return self._as_it_stands([Failure("", "Stopped at once. What is listed may be partly undone or deleted.")])
        finally:
            self._is_over = True

    def _writes(self) -> list[Write]:
        return [write for writes in list(self._doing.writes.values()) for write in writes if write.may_have_happened]

    def _standing(self) -> list[Leftover]:
        return [leftover(self._plan, write, as_it_stands(write)) for write in self._writes()]

    def _as_it_stands(self, failures: list[Failure]) -> Outcome:
        """The store still holds this run's intents, from which the next run goes on."""
        return Outcome("incomplete", failures=failures, leftovers=self._standing())

    def _resent(self) -> list[Write]:
        creates = (write for write in self._writes() if write.action == "create" and write.after)
        return [write for write in creates if self._journal.intent(write.address).resent]

    def _twins(self) -> list[Removal]:
        """Second objects, from creates that this run sent twice. One that shows only later is found by a later run."""
        twins = []
        for write in self._resent():
            with suppress(RpctlError):
                for live in self._doing.creator.unclaimed(write, self._api.clock.now()):
                    self._journal.known_ids.add(live.id)
                    twins.append(Removal(write.address, twin_record(self._journal.intent(write.address), live), live))
        return twins

    def _undo_twins(self, twins: list[Removal]) -> list[Removal]:
        disposable = [twin for twin in twins if not twin.kind.survives_rollback]
        cleanup = Cleanup(self._plan, disposable, self._api.stopped_by(None), self._listener)
        cleanup.run(self._manner.parallelism)
        return [twin for twin in twins if twin.record.id not in cleanup.deleted]

    def _with_loose_ends(self, state: State, twins: list[Removal]) -> State:
        in_doubt = {write.address for write in self._writes() if write.in_doubt}
        watched = {write.address for write in self._resent()} - {twin.address for twin in twins}
        retired = [*state.retired, *(Entry(twin.address, twin.record) for twin in twins)]
        return evolve(state, retired=retired, pending=self._journal.unsettled(sorted(in_doubt), sorted(watched)))

    def _end(self, state: State, twins: list[Removal], failures: list[Failure], left: list[Leftover]) -> Outcome:
        left = [*left, *Cleanup(self._plan, twins, self._api, self._listener).leftovers()]
        try:
            self._journal.save(self._with_loose_ends(state, twins))
        except StateError as error:
            unsaved = Failure("", error.message, error.remedy)
            failures = failures if any(error.message in each.message for each in failures) else [*failures, unsaved]
        return Outcome("incomplete" if left else "rolled-back", failures=failures, leftovers=left)

    def _commit(self, twins: list[Removal], before_commit: Callable[[State], None]) -> Outcome:
        plan, removals = self._plan, [*self._plan.removals, *twins]
        state = self._with_loose_ends(self._renewed(), twins)
        deletes = [
            Intent("delete", removal.address, Record(removal.record.id, removal.record.name)) for removal in removals
        ]
        try:
            before_commit(state)
            self._journal.save(evolve(state, pending=[*state.pending, *deletes]))
        except StateError as error:
            if not self._writes():
                raise
            return self._as_it_stands([Failure("", f"Deployed, but not recorded. {error.message}", error.remedy)])
        cleanup = Cleanup(plan, removals, self._api, self._listener)
        if removals:
            cleanup.run(self._manner.parallelism)
            state.resources = {at: record for at, record in state.resources.items() if record.id not in cleanup.deleted}
            state.retired, state.tasks = (
                [entry for entry in entries if entry.record.id not in cleanup.deleted]
                for entries in (state.retired, state.tasks)
            )
            try:
                self._journal.save(state)
            except StateError as error:
                cleanup.lost_lock |= isinstance(error, LockLostError)
                cleanup.failures.append(Failure("", error.message, error.remedy))
        if not (left := cleanup.leftovers()) and not cleanup.failures:
            return Outcome("applied", plan.summary(done=True), outputs=state.outputs)
        failures = cleanup.failures or [Failure("", "Interrupted.")]
        return Outcome("incomplete" if cleanup.lost_lock else "cleanup-incomplete", "", failures, left, state.outputs)

    def _renewed(self) -> State:
        plan, doing, state = self._plan, self._doing, self._journal.state
        for address, target in plan.targets.items():
            if target.is_managed and (live := doing.live[address]):
                record = state.resources[address]
                if not target.creates:
                    record = records.renewed(record, target, doing.values[address], live, plan.hasher)
                is_waived = not (target.kind.is_awaited or "check" in target.resource.options)
                state.resources[address] = evolve(record, restore={}, unverified=record.unverified and not is_waived)
        if plan.options.destroy:
            state.outputs = state.outputs if plan.options.targets or plan.options.excludes else {}
        else:
            state.outputs = output_values(plan.stack, doing.lookup)
            state.memo = plan.hasher.memo()
        return state
