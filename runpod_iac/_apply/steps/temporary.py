"""What canaries and the pods of tasks share: an object that exists for one step, and is removed whatever happens."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from runpod_iac._address import Address
from runpod_iac._apply.cleanup import Cleanup
from runpod_iac._apply.creating import Creator
from runpod_iac._apply.deleting import own_permit, read_new
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.leftovers import describe_write
from runpod_iac._apply.lost_creates import duplicate_record
from runpod_iac._apply.transaction import Step, Transaction
from runpod_iac._apply.writes import MAX_LAG_SECONDS, WriteEvent, WriteStatus
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.deletes.gate import Candidate, Permit
from runpod_iac._state.document import Intent, Record


class TemporaryStep(Step):
    """Creates an object, uses it, and deletes it.

    The run deletes whatever `hand_over` returns, with or without a rollback. After a crash, the next run finds the
    object from the intent. It is never a resource's object, so it is in none of the deployment's maps.
    """

    mostly_waits = True

    def __init__(
        self, transaction: Transaction, journal: Journal, creator: Creator, address: Address, held_at: Address
    ) -> None:
        """Events name `address`, and the state names the object under `held_at`."""
        super().__init__(transaction, address)
        self.journal = journal
        self.write = transaction.log.begin(self, "create", held_at)
        self.uninterruptible_api = transaction.api.stopped_by(None)
        self._creator = creator
        self.shows_by = 0.0
        self._duplicates: list[Permit] = []

    def intent_for(self, name: str, needs: Iterable[Address]) -> Intent:
        """The name must have a random suffix, which is all that a recovery knows the object by."""
        now = round(self.transaction.api.clock.now())
        record = Record("", name, {}, sorted(needs), protect=False, created=now, canary=True)
        return Intent("create", self.write.address, record)

    def create(self, values: Values) -> Live:
        try:
            live = self._creator.create(self.write, values)
        finally:
            self.shows_by = self.transaction.api.clock.now() + MAX_LAG_SECONDS
        # The wait may be long, so the store must know the id in case the run is killed.
        self.journal.flush(may_lag=True)
        return live

    def remove(self, *objects: Live) -> None:
        """Delete these and any duplicates now, because the next steps need their quota and their share of the cap.

        If that fails, the end of the run tries again.
        """
        self._duplicates += [own_permit(each) for each in self._creator.duplicates(self.write)]
        cleanup = Cleanup([*map(self._permit, objects), *self._duplicates], self.transaction.api, self.transaction.tell)
        cleanup.run(1)
        self._duplicates = [each for each in self._duplicates if each.candidate.id not in cleanup.deleted]
        if self.write.id in cleanup.deleted:
            self.transaction.log.advance(self.write, WriteEvent.UNDONE)

    def _permit(self, live: Live) -> Permit:
        record = duplicate_record(self.journal.intent(self.write), live)
        return own_permit(Candidate(self.write.address, record, live, is_current=False))

    def hand_over(self) -> list[Permit]:
        """Permits for the objects that remain after all steps have ended. The caller must then delete them."""
        write, api, log = self.write, self.uninterruptible_api, self.transaction.log
        if write.in_doubt:
            with suppress(RpctlError):
                self._creator.look(api, write, until=write.visible_by)
        if write.in_doubt:
            log.leave(write, describe_write(write))
        if write.status != WriteStatus.DONE or not write.after:
            return self._duplicates
        read_new(api, write.kind, write.after.id, self.shows_by - api.clock.now())
        log.advance(write, WriteEvent.UNDONE)
        return [self._permit(write.after), *self._duplicates]
