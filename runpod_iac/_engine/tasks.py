"""A task's pod in the state: written ahead, recorded, and forgotten. The lock is held only while the state is."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from attrs import evolve

from runpod_iac._api.client import Api
from runpod_iac._apply.creating import Creator
from runpod_iac._apply.deleting import delete
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.writes import Write
from runpod_iac._engine.planning import survey
from runpod_iac._engine.session import Session
from runpod_iac._errors import RpctlError, StackError, StateError
from runpod_iac._events import Listener
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.values import Values
from runpod_iac._plan.planner import plan_task
from runpod_iac._plan.selection import closure
from runpod_iac._stack.loader import Needs
from runpod_iac._stack.model import UNKNOWN, Stack
from runpod_iac._state.document import Entry
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.store import Store

_PATIENCE_TO_FORGET = 2.0


def load_task(session: Session, address: str) -> Stack:
    """The stack, which needs no secret or variable but those of this task and its template."""
    stack = session.load(Needs(secrets=False, vars=False, task=address))
    task = stack.tasks[address]
    if task.unsure_paths:
        try:
            session.load(Needs(task=address))
        except StackError as error:
            own = [problem for problem in error.problems if problem.address in (address, task.template)]
            raise StackError(own or error.problems) from None
    return stack


class TaskPod:
    """Made, and then created, under the lock. Until `create`, `target.values` may be edited."""

    def __init__(self, api: Api, stack: Stack, ledger: Ledger, address: str, listener: Listener) -> None:
        task = stack.tasks[address]
        needed = closure(task.needs, {at: resource.needs for at, resource in stack.resources.items()})
        resources = [task, *(resource for at, resource in stack.resources.items() if at in needed)]
        self.plan, self.target = plan_task(stack, *survey(api, stack, ledger, resources), address)
        if unknown := [path for path, value in self.target.values.items() if value is UNKNOWN]:
            message = f"{address}: {', '.join(unknown)} refers to something that is not deployed."
            raise RpctlError(message, "Run `rpctl apply` first.")
        self.address, self.kind = task.address, task.kind
        self.values: Values = self.target.values
        """What the stack asks of the pod."""
        self.options = self.target.resource.options
        self.notes = self.plan.notes.lines()
        self.catalog = self.plan.account.catalog
        self.write = Write("create", address, task.kind)
        self.duplicates: list[Live] = []
        """Second pods that have not been deleted, from a create that was sent twice."""
        self._api = api
        self._store: Store = ledger.store
        self._listener = listener
        self._journal = Journal(self.plan, ledger, api.clock)
        self._was_resent = False

    @property
    def live(self) -> Live | None:
        """The pod as it was created, once that is known."""
        return self.write.after

    @property
    def may_exist(self) -> bool:
        """Whether a create got no answer and no pod was found for it."""
        return self.write.in_doubt

    def create(self, api: Api, values: Values) -> Live:
        """`values` are `self.values` with the wrapper around the command. See `live` and `may_exist` if it raises."""
        self.target.values = values
        if sources := (secret_paths := self.target.resource.secret_paths).get("entrypoint"):
            secret_paths.setdefault("command", sources)
        journal, write = self._journal, self.write
        journal.write_ahead([self.target])
        try:
            creator = Creator(api.guarded_by(self._store.ensure_held), journal)
            return creator.create(write, self.target.values)
        finally:
            intent = journal.intent(write.address)
            self._was_resent = intent.resent
            if write.after:
                record = evolve(intent.record, id=write.after.id, name=write.after.name or intent.record.name)
                journal.state.tasks.append(Entry(write.address, record))
            in_doubt = [write] if write.in_doubt else []
            watched = [write.address] if write.after and intent.resent else []
            journal.save(evolve(journal.state, pending=journal.unsettled(in_doubt, watched)))

    def delete_duplicates(self) -> None:
        """A twin would run the command a second time. One that escapes this is found by the state's watch."""
        if not (self._was_resent and self.write.after):
            return
        with suppress(RpctlError):
            creator = Creator(self._api, self._journal)
            self.duplicates = creator.unclaimed(self.write, self._api.clock.now())
            while self.duplicates:
                self._delete(self.duplicates[-1].id)
                self._journal.known_ids.add(self.duplicates.pop().id)

    def _delete(self, id: str) -> None:
        delete(self._api, self.write.address, id, None, self._listener)

    def remove(self, on_gone: Callable[[], None]) -> None:
        assert self.write.after
        id, stack = self.write.after.id, self.plan.stack
        self._delete(id)
        on_gone()
        # If another run has the lock, it or the next one drops a task that is gone.
        with suppress(StateError), self._store.lock(_PATIENCE_TO_FORGET, lambda holder: None):
            ledger = Ledger(self._store, stack.name, stack.stage)
            if len(others := [entry for entry in ledger.state.tasks if entry.record.id != id]) < len(
                ledger.state.tasks
            ):
                ledger.save(evolve(ledger.state, tasks=others))
