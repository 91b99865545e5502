"""Creating an object, and deleting it again."""

from __future__ import annotations

from runpod_iac._apply.comparing import changed_fields, lost_fields
from runpod_iac._apply.deleting import delete, read_new
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.leftovers import describe_write
from runpod_iac._apply.lost_creates import create_intent
from runpod_iac._apply.steps.base import ApplyStep
from runpod_iac._apply.updating import MovedError
from runpod_iac._apply.writes import MAX_LAG_SECONDS, Write, WriteEvent
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import Storage, TemplateKind
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan import records
from runpod_iac._plan.deletes import gate
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Create
from runpod_iac._state.document import Intent
from runpod_iac._structs import evolve


class CreateStep(ApplyStep):
    """Creates an object. The undo deletes the object, unless it is storage or something may still use it."""

    action = verb = "create"

    def __init__(self, deployment: Deployment, planned: Planned, operation: Create) -> None:
        super().__init__(deployment, planned.address)
        self._planned = planned
        self._carried = dict(operation.carried)

    def intent(self) -> Intent:
        return create_intent(self._planned, self.deployment.context, self.api.clock.now())

    def do(self) -> str:
        kind, values, write = self._planned.kind, self.deployment.desired(self._planned), self.begin("create")
        sent = {path: v for path, v in values.items() if not (kind.field(path).after_create or path in self._carried)}
        try:
            live = self.deployment.creator.create(write, values | self._carried)
            if not live.is_understood or lost_fields(kind, sent, None, live) or kind.is_partial(live):
                # The answer to a write can leave out fields that a read shows.
                live = kind.get(self.uninterruptible_api, live.id) or live
                self.log.advance(write, WriteEvent.SEEN, live)
        finally:
            if write.after:
                self._record(write, write.after, values, sent)
        if lost := lost_fields(kind, sent, None, live):
            raise RpctlError(f"Runpod accepted it, but {', '.join(lost)} did not stick", "Report this to Runpod.")
        self.deployment.note_normalised(self._planned, sent, live)
        return live.id

    def _record(self, write: Write, live: Live, values: Values, sent: Values) -> None:
        planned, kind = self._planned, self._planned.kind
        blank = evolve(self.journal.intent(write).record, fields={}, created=round(self.api.clock.now()))
        record = records.renewed(
            blank, planned, values, live, self.hasher, set(kind.paths(values)) - set(self._carried)
        )
        # Fields that did not stick or are not set yet get the hashes of their desired values, so the next plan shows
        # them.
        outstanding = [*lost_fields(kind, sent, None, live), *(values.keys() - sent.keys() - self._carried.keys())]
        expected = records.expected(planned, values, outstanding, self.hasher)
        fields = record.fields | {path: hashes for path, hashes in expected.items() if any(hashes)}
        self.deployment.live[self.address] = live
        self.journal.record(self.address, evolve(record, fields=fields))

    def undo_write(self, write: Write) -> None:
        kind, deployment = write.kind, self.deployment
        if not (
            live := write.after or deployment.creator.look(self.uninterruptible_api, write, until=write.visible_by)
        ):
            return self.log.leave(write, describe_write(write))
        candidate = gate.made_by_this_run(self.address, live, protect=isinstance(kind, Storage))
        user = None if isinstance(kind, TemplateKind) else deployment.still_used.get(self.address)
        decision = gate.decide(candidate, gate.Claims(), used_by=user)
        if isinstance(decision, gate.Refusal):
            if decision.reason == gate.Reason.PROTECTED:
                return self.log.leave(write, "was created, and stays for the next apply: a rollback never deletes data")
            deployment.keep_dependencies(self.address)
            return self.log.leave(write, f"was created, and stays because {user} may still use it")
        now = self._read_new(live)
        if now and live.values and (paths := changed_fields(kind, live, now, sorted(self.guarded_paths(write)))):
            raise MovedError(f"{', '.join(paths)} was changed by another deploy")
        return delete(self.uninterruptible_api, decision, self.transaction.tell)

    def _read_new(self, live: Live) -> Live | None:
        record = self.journal.state.resources.get(self.address)
        age = self.api.clock.now() - record.created if record and record.created else 0
        return read_new(self.uninterruptible_api, self._planned.kind, live.id, MAX_LAG_SECONDS - age)
