"""Creates and removes a task's pod, and records it in the state. The lock is held only while saving."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._apply.deleting import delete_own
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.steps.task import TaskStep
from runpod_iac._apply.transaction import Step, Transaction
from runpod_iac._deploy.code import attach, storage
from runpod_iac._deploy.pins import attach as pins
from runpod_iac._deploy.planning import read_context
from runpod_iac._deploy.session import Session, edit_if_free
from runpod_iac._deploy.variables import last_applied
from runpod_iac._errors import RpctlError, StackError, StoppedError
from runpod_iac._kinds.field_types.values import DesiredValues, Values
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._plan.planner import plan_task
from runpod_iac._plan.selection import closure
from runpod_iac._stack.loader import Needs
from runpod_iac._stack.model import UNKNOWN, Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger
from runpod_iac._structs import evolve
from runpod_iac._workloads.lookup import known_address


def load_task(session: Session, typed: str) -> tuple[Stack, Address]:
    """Load the stack, requiring only the secrets and variables of the task that `typed` names and of its template."""
    stack = session.load(Needs(secrets=False, vars=False))
    address = known_address(typed, stack, State.blank(stack.name, stack.stage), ("task",))
    stack = session.load(Needs(secrets=False, vars=False, task=address))
    task = stack.tasks[address]
    borrowed = [at for at in task.needs if at in stack.resources and "existing" in stack.resources[at].unresolved_paths]
    if task.unresolved_paths or borrowed:
        try:
            session.load(Needs(task=address))
        except StackError as error:
            own = [problem for problem in error.problems if problem.address in (address, task.template, *borrowed)]
            raise StackError(own or error.problems) from None
    return stack, address


class TaskPod:
    """The pod of one run of a task. It is planned and created under the lock, and removed without it."""

    def __init__(self, session: Session, api: Api, stack: Stack, ledger: Ledger, address: Address) -> None:
        last_applied.check_task(session, stack, ledger.state, address)
        task = stack.tasks[address]
        needed = closure(task.needs, {at: resource.needs for at, resource in stack.resources.items()})
        resources = [task, *(resource for at, resource in stack.resources.items() if at in needed)]
        self._context = attach.from_disk(
            session, api, ledger.store, read_context(api, stack, ledger, resources), address
        )
        self._context = pins.from_registries(session, ledger, self._context, address)
        if WEIGHTS.path in task.values:
            from runpod_iac._deploy.weights.attach import from_lock

            self._context = from_lock(session, self._context, address)
        self._plan = plan_task(self._context, address)
        self._planned, self.notes = self._plan.task, self._plan.notes
        if unknown := [path for path, value in self._planned.values.items() if value is UNKNOWN]:
            message = f"{address}: {', '.join(unknown)} refers to something that is not deployed."
            raise RpctlError(message, f"Run {advice.quoted('apply')} first.")
        self.address, self.kind, self.options = address, task.kind, task.options
        self.values: Values = self._planned.values
        """The pod's values as the stack declares them, without the wrapper."""
        self.catalog = self._context.account.catalog
        self.other_runs = [entry.record.id for entry in self._context.state.tasks if entry.address == address]
        self.duplicates: list[Live] = []
        """Extra pods that a repeated create made, and that have not been deleted yet."""
        self._api = api
        self._ledger = ledger
        self._session = session
        self._listener = session.listener
        self._step: TaskStep | None = None

    @property
    def live(self) -> Live | None:
        """The pod as Runpod created it, or None until that is known."""
        return self._step.write.after if self._step else None

    @property
    def may_exist(self) -> bool:
        """Whether a create got no answer and no pod was found for it."""
        return bool(self._step and self._step.write.in_doubt)

    def create(self, api: Api, values: Values) -> Live:
        """Create the pod from `values`, which are `self.values` with the wrapper around the command.

        If this raises, `live` and `may_exist` tell whether a pod was left.
        """
        if WEIGHTS.path in self.values:
            from runpod_iac._deploy.weights.pruning import prepare_task

            self._context = prepare_task(self._session, api, self._ledger, self._context, self._plan)
        planned = evolve(self._planned, values=DesiredValues(values))
        journal = Journal(self._context, self._context.state, self._ledger, api.clock)
        transaction = Transaction(api, journal, self._listener)
        step = self._step = TaskStep(transaction, journal, planned)
        transaction.run_in_turn(*self._uploads(transaction, journal), step)
        if not step.write.may_have_happened:
            transaction.undo()
        step.commit()
        if transaction.errors:
            raise transaction.errors[0]
        if not self.live:
            raise StoppedError
        return self.live

    def _uploads(self, transaction: Transaction, journal: Journal) -> Iterator[Step]:
        for upload in self._plan.uploads:
            from runpod_iac._apply.steps.upload import UploadStep

            assert self._context.shipping
            live = {upload.volume: self._plan.deployed[upload.volume].live}
            yield UploadStep(transaction, journal, self._context.shipping.volumes, upload, live, lambda: False)

    def delete_duplicates(self) -> None:
        """Delete extra pods, which would run the command again. A later run finds any that are missed here."""
        self.duplicates += self._step.duplicates() if self._step else []
        with suppress(RpctlError):
            while self.duplicates:
                delete_own(self._api, self.address, self.duplicates[-1], self._listener)
                self.duplicates.pop()

    def remove(self, on_gone: Callable[[], None]) -> None:
        live = self.live
        assert live
        delete_own(self._api, self.address, live, self._listener)
        on_gone()
        # If another run holds the lock, that run or the next one drops the deleted pod from the state.
        edit_if_free(self._ledger.store, self._context.stack, partial(self._forget, live.id))

    def _forget(self, id: str, state: State) -> None:
        state.drop({id})
        if self._context.shipping and state.uploads and not state.is_unfinished:
            needed = storage.needed_by_history(state)
            state.uploads = storage.remove_files(self._session, self._api, state, needed, {id})
