"""One apply, from the write-ahead to the clean-up."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

from attrs import evolve, frozen

from runpod_iac._api.client import Api
from runpod_iac._apply.cleanup import Cleanup
from runpod_iac._apply.executor import Doing
from runpod_iac._apply.failures import explain
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.leftovers import as_it_stands, leftover
from runpod_iac._apply.lost_creates import twin_record
from runpod_iac._apply.rollback import Undoing
from runpod_iac._apply.scheduler import run_graph
from runpod_iac._apply.steps import Stage, Step, step_graph
from runpod_iac._apply.writes import Write
from runpod_iac._errors import Abandoned, LockLostError, RpctlError, StateError
from runpod_iac._events import Event, Failure, Leftover, Listener, Outcome, Status
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.capabilities import Storage
from runpod_iac._kinds.starting import Starts
from runpod_iac._plan import records
from runpod_iac._plan.model import Plan, Removal
from runpod_iac._plan.planner import output_values
from runpod_iac._stack.graph import refs_in
from runpod_iac._state.document import Entry, Intent, Record, State
from runpod_iac._state.ledger import Ledger

_INTERRUPTED = Failure("", "Interrupted.")


@frozen
class RunOptions:
    parallelism: int
    rollback: bool = True
    skip_checks: bool = False


def _releases(state: State) -> dict[str, tuple[str, str]]:
    """What going back to a revision could put right, which a new or grown volume is not."""
    records = ((at, record) for at, record in state.resources.items() if not isinstance(kind_of(at), Storage))
    return {address: (record.id, record.config_hash) for address, record in records}


class Run:
    def __init__(self, plan: Plan, api: Api, ledger: Ledger, manner: RunOptions, listener: Listener) -> None:
        self.halt = threading.Event()
        """Set it to interrupt the run, which then rolls back."""
        self._plan = plan
        self._ledger = ledger
        self._stored = ledger.state
        self._manner = manner
        self._listener = listener
        self._is_over = False
        self._api = api.stopped_by(self.halt).guarded_by(self._ensure_allowed)
        self._journal = Journal(plan, ledger, api.clock)
        self._doing = Doing(plan, self._api, self._journal, self._tell, skip_checks=manner.skip_checks)

    def _ensure_allowed(self) -> None:
        if self._is_over:
            raise LockLostError("the run has ended")
        self._ledger.store.ensure_held()

    def _tell(self, event: Event) -> None:
        """A listener that fails must not end a run halfway, and the threads of an abandoned run say no more."""
        if not self._is_over:
            with suppress(Exception):
                self._listener(event)

    def run(self, before_commit: Callable[[State], None]) -> Outcome:
        """Raises only while nothing has been sent."""
        if not self._plan.changes and not self._ledger.state.is_unfinished:
            return Outcome("unchanged", outputs=self._ledger.state.outputs)
        try:
            return self._run(before_commit)
        except Abandoned:
            self._is_over = True
            return self._as_it_stands([*self._doing.failures, Failure("", "Stopped at once.")])
        except Exception as error:
            if not self._writes():
                raise
            return self._as_it_stands([*self._doing.failures, Failure("", *explain(error, self._api))])
        finally:
            self._is_over = True

    def _run(self, before_commit: Callable[[State], None]) -> Outcome:
        needs = step_graph(self._plan)
        waiters = {step for step in needs if step.stage == Stage.VERIFY}
        self._journal.write_ahead(self._plan.targets.values())
        run_graph(needs, self._doing.work(needs), self._manner.parallelism, waiters, self.halt)
        if self._doing.lost_lock:
            return self._as_it_stands(self._doing.failures)
        twins = self._twins()
        return self._give_up(needs, twins) if self.halt.is_set() else self._commit(twins, before_commit)

    def _give_up(self, needs: dict[Step, list[Step]], twins: list[Removal]) -> Outcome:
        failures = self._doing.failures or [_INTERRUPTED]
        if not self._manner.rollback:
            return self._end(self._journal.state, twins, failures, self._standing())
        self._tell(Event("note", message="Rolling back."))
        # Twins go first, as they may hold something else that this run has made. More may show meanwhile.
        twins = self._undo_twins(twins)
        undoing = Undoing(self._plan, self._api, self._journal, self._doing, self._tell)
        undoing.run(needs, self._manner.parallelism)
        twins += self._undo_twins(self._twins())
        return self._end(undoing.state(), twins, failures, undoing.leftovers)

    def _writes(self) -> list[Write]:
        return [write for writes in list(self._doing.writes.values()) for write in writes if write.may_have_happened]

    def _standing(self) -> list[Leftover]:
        writes = self._writes()
        created = {write.address for write in writes if write.action == "create"}
        return [
            leftover(self._plan, write, as_it_stands(write))
            for write in writes
            if not write.is_undone and not (write.action == "update" and write.address in created)
        ]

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
        disposable = [twin for twin in twins if not isinstance(twin.kind, Storage)]
        cleanup = Cleanup(self._plan, disposable, self._api.stopped_by(None), self._tell)
        cleanup.run(self._manner.parallelism)
        return [twin for twin in twins if twin.record.id not in cleanup.deleted]

    def _with_loose_ends(self, state: State, twins: list[Removal]) -> State:
        in_doubt = [write for write in self._writes() if write.in_doubt]
        watched = {write.address for write in self._resent()} - {twin.address for twin in twins}
        retired = [*state.retired, *(Entry(twin.address, twin.record) for twin in twins)]
        return evolve(state, retired=retired, pending=self._journal.unsettled(in_doubt, watched))

    def _end(self, state: State, twins: list[Removal], failures: list[Failure], left: list[Leftover]) -> Outcome:
        left, lost_lock = [*left, *Cleanup(self._plan, twins, self._api, self._tell).leftovers()], False
        try:
            is_past = state.past_history or _releases(state) != _releases(self._stored)
            self._journal.save(evolve(self._with_loose_ends(state, twins), past_history=is_past))
        except StateError as error:
            lost_lock = isinstance(error, LockLostError)
            if not any(error.message in failure.message for failure in failures):
                failures = [*failures, Failure("", error.message, error.remedy)]
        return Outcome("incomplete" if left or lost_lock else "rolled-back", failures=failures, leftovers=left)

    def _commit(self, twins: list[Removal], before_commit: Callable[[State], None]) -> Outcome:
        plan, removals = self._plan, [*self._plan.removals, *twins]
        state = self._with_loose_ends(self._renewed(), twins)
        # Only now is leave to delete final: a run that ends before this leaves the old object protected.
        cleared = {removal.record.id: evolve(removal.record, protect=False) for removal in removals}
        state.retired = [Entry(old.address, cleared.get(old.record.id, old.record)) for old in state.retired]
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
        cleanup = Cleanup(plan, removals, self._api, self._tell)
        if removals:
            self._clean_up(cleanup, state)
        if not (left := cleanup.leftovers()) and not cleanup.failures:
            return Outcome("applied", plan.summary(done=True), outputs=state.outputs)
        status: Status = "incomplete" if cleanup.lost_lock else "cleanup-incomplete"
        return Outcome(status, "", cleanup.failures or [_INTERRUPTED], left, state.outputs)

    def _clean_up(self, cleanup: Cleanup, state: State) -> None:
        try:
            cleanup.run(self._manner.parallelism)
            state.resources = {at: record for at, record in state.resources.items() if record.id not in cleanup.deleted}
            state.retired, state.tasks = (
                [entry for entry in entries if entry.record.id not in cleanup.deleted]
                for entries in (state.retired, state.tasks)
            )
            self._journal.save(state)
        except StateError as error:
            cleanup.lost_lock |= isinstance(error, LockLostError)
            cleanup.failures.append(Failure("", error.message, error.remedy))
        except Abandoned:
            cleanup.failures.append(Failure("", "Stopped at once. A delete that was under way may have gone through."))

    def _renewed(self) -> State:
        plan, doing, state = self._plan, self._doing, self._journal.state
        for address, target in plan.targets.items():
            if target.is_managed and (live := doing.live[address]):
                record = state.resources[address]
                # A write renews its own record.
                if not (target.creates or any(w.after for w in doing.writes.get(Step(Stage.WRITE, address), ()))):
                    record = records.renewed(record, target, doing.values[address], live, plan.hasher)
                is_waived = not (isinstance(target.kind, Starts) or "check" in target.resource.options)
                state.resources[address] = evolve(record, restore={}, unverified=record.unverified and not is_waived)
        if plan.options.destroy:
            going = {removal.address for removal in plan.removals}
            declared = plan.stack.outputs if plan.options.targets or plan.options.excludes else {}
            kept = (name for name, raw in declared.items() if going.isdisjoint(ref.address for ref in refs_in(raw)))
            state.outputs = {name: state.outputs[name] for name in kept if name in state.outputs}
        else:
            state.outputs = output_values(plan.stack, doing.lookup, state.outputs)
            state.memo = plan.hasher.memo()
        return state
