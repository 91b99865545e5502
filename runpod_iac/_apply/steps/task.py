"""Creating the pod of a task. It has no undo here, because the task's run removes the pod whatever happens."""

from __future__ import annotations

from contextlib import suppress

from runpod_iac._apply.creating import Creator
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.transaction import Step, Transaction
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.names import with_fresh_suffix
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.model import Planned
from runpod_iac._state.document import Entry, Intent, Record
from runpod_iac._structs import evolve


class TaskStep(Step):
    """Creates the pod of a task. The intent is saved before the request is sent."""

    verb = "create"

    def __init__(self, transaction: Transaction, journal: Journal, planned: Planned) -> None:
        super().__init__(transaction, planned.address)
        self.write = transaction.log.begin(self, "create", planned.address)
        self._journal = journal
        self._planned = planned
        self._creator = Creator(transaction, journal)

    def intent(self) -> Intent:
        """The random suffix is enough to find the pod by. A hash would let a reader test guesses at a run's input."""
        task, now = self._planned, round(self.transaction.api.clock.now())
        name = with_fresh_suffix(task.kind.name_of(task.known) or "")
        record = Record("", name, {}, sorted(task.resource.needs), task.protect, created=now)
        return Intent("create", self.address, record)

    def do(self) -> str:
        return self._creator.create(self.write, self._planned.values).id

    def commit(self) -> None:
        """Replace the intent in the state with the result of the create."""
        journal, write = self._journal, self.write
        if write.in_doubt:
            # An interrupt may have cut the search short, and a pod that is not found cannot be removed.
            with suppress(RpctlError):
                self._creator.look(self.transaction.api.stopped_by(None), write, until=write.visible_by)
        if write.after:
            record = journal.intent(write).record
            journal.state.tasks.append(Entry(self.address, evolve(record, name=write.after.name or record.name)))
        watched = [write] if self._creator.was_sent_twice(write) else []
        journal.save(evolve(journal.state, pending=journal.unfinished([write] if write.in_doubt else [], watched)))

    def duplicates(self) -> list[Live]:
        """The duplicate pods that have appeared since the last call."""
        return [candidate.live for candidate in self._creator.duplicates(self.write)]
