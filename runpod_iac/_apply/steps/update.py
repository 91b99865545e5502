"""Changing fields of an object, and putting back the values that they had."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from runpod_iac import _advice as advice
from runpod_iac._apply.comparing import changed_fields, lost_fields
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.leftovers import describe_write
from runpod_iac._apply.steps.base import ApplyStep
from runpod_iac._apply.updating import MovedError, Updater
from runpod_iac._apply.writes import Write, WriteEvent
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.names import with_fresh_suffix
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.health.starting import Starts, is_broken
from runpod_iac._kinds.schema.capabilities import UpdateRules, UsesQuota, effects_of, is_reversible
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Effect, Live
from runpod_iac._plan import records
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Cause, Delete, Update
from runpod_iac._state.document import Intent, Record
from runpod_iac._structs import evolve


class SettingStep(ApplyStep):
    """A step that sets fields. The undo sends the values that were live before."""

    action = verb = "update"

    def set_fields(self, planned: Planned, wanted: Values) -> str:
        deployment, kind, values = self.deployment, planned.kind, self.deployment.values[self.address]
        # Nothing is sent if a field no longer holds what the plan showed, or what this run has just created.
        seen = deployment.live[self.address] if planned.creates else planned.live
        assert seen
        # The exception is a link to something that this run has deleted first, since Runpod clears that.
        links, resources = planned.resource.links.items(), deployment.plan.resources
        cleared_links = {path for path, linked in links if any(resources[at].deletes_first for at in linked)}
        for paths in kind.requests(wanted, values) if isinstance(kind, UpdateRules) else [wanted]:
            write, setting = self.begin("update"), {path: wanted[path] for path in paths}
            try:
                updater = Updater(self.api, self.log, write, values)
                just_read = deployment.reads.read(self.api, kind, seen)
                deployment.live[self.address] = updater.set(setting, seen, set(paths) - cleared_links, just_read)
            finally:
                deployment.reads.ended(write)
                if write.after:
                    self._record(planned, write, write.after)
            if write.after:
                deployment.note_normalised(planned, write.sent, write.after)
        return seen.id

    def _record(self, planned: Planned, write: Write, live: Live) -> None:
        record, values = self.journal.state.resources[self.address], self.deployment.values[self.address]
        stored = write.sent.keys() - lost_fields(planned.kind, write.sent, write.before, live)
        record = records.renewed(record, planned, values, live, self.hasher, stored)
        before = write.before.values if write.before else {}
        repaired = {path: digest for path, digest in record.repaired.items() if path not in stored}
        for change in planned.write.fields if planned.write else ():
            if (
                (spec := planned.kind.field(change.path)).rounded
                and change.cause == Cause.DRIFT
                and change.path in stored
            ):
                repaired[change.path] = self.hasher.live(spec, before.get(change.path), slow=False)
        unverified = record.unverified or planned.verifies
        self.journal.record(self.address, evolve(record, repaired=repaired, unverified=unverified))

    def undo_write(self, write: Write) -> None:
        kind, before = write.kind, write.before
        assert before
        if not (after := write.after or self._look(write, before)):
            return
        written = dict.fromkeys([*write.sent, *changed_fields(kind, before, after, kind.paths(before.values))])
        irreversible = [path for path in written if not is_reversible(kind.field(path), before.values.get(path))]
        now = after
        if wanted := {path: before.values.get(path) for path in written if path not in irreversible}:
            now = self._put_back(before, wanted, after, sorted({*self.guarded_paths(write), *wanted}))
        irreversible = [
            p for p in irreversible if not kind.field(p).readable or after.values.get(p) != before.values.get(p)
        ]
        if irreversible:
            self.log.leave(write, f"keeps its new {', '.join(irreversible)}, which cannot be undone", irreversible)
        elif (
            isinstance(kind, Starts) and not kind.is_down(before) and (trouble := self._start_again(kind, before, now))
        ):
            self.log.leave(write, f"has its old settings back, but {trouble}", ())
        elif is_broken(kind, now) and not is_broken(kind, before):
            self.log.leave(write, "has its old settings back, but is in ERROR", ())
        elif Effect.RESTARTS_POD in effects_of(kind, write.sent, after.values, before.values):
            self.log.leave(write, "has its old settings back, but was restarted, which wiped its container disk", ())

    def _put_back(self, before: Live, wanted: Values, seen: Live, guarded: Collection[str]) -> Live:
        undo = self.log.begin(None, "update", self.address)
        return Updater(self.uninterruptible_api, self.log, undo, before.values).set(wanted, seen, guarded)

    def _start_again(self, kind: Starts, before: Live, now: Live) -> str | None:
        """Start an object that a failed release left stopped. Returns what is wrong if it does not start."""
        if not kind.is_down(now):
            return None
        with suppress(RpctlError):
            running = {spec.path: before.values.get(spec.path) for spec in kind.sent_fields if spec.volatile}
            if running and not kind.is_down(now := self._put_back(before, running, now, ())):
                return None
        if kind.is_broken(now):
            return f"is in ERROR; {advice.quoted('restart', self.address)} starts it again"
        return "is stopped; to start it, set `running = true` and apply"

    def _look(self, write: Write, before: Live) -> Live | None:
        """Read the object after an update that is in doubt. None if the update does not show."""
        now = Updater(self.uninterruptible_api, self.log, write, {}).watch(write.visible_by - self.api.clock.now())
        if write.after:
            return write.after
        if paths := changed_fields(write.kind, before, now, write.sent):
            raise MovedError(f"{', '.join(paths)} was changed by another deploy, or by a write that got no answer")
        specs = {path: write.kind.field(path) for path in write.sent}
        if any(spec.shows_after_restart or not (spec.readable or path in now.values) for path, spec in specs.items()):
            self.log.leave(write, describe_write(write))
        else:
            self.log.advance(write, WriteEvent.RULED_OUT)
        return None


class UpdateStep(SettingStep):
    """Sends the fields that the plan showed as changed, and no others."""

    def __init__(self, deployment: Deployment, planned: Planned, operation: Update) -> None:
        super().__init__(deployment, planned.address)
        self._planned = planned
        self._operation = operation

    def intent(self) -> Intent:
        planned, record = self._planned, self._planned.record
        assert record
        fields = records.expected(planned, planned.values, planned.updates, self.hasher)
        needs = sorted(planned.resource.needs)
        return Intent(
            "update", self.address, Record(record.id, record.name, fields, needs, unverified=planned.verifies)
        )

    def do(self) -> str:
        values = self.deployment.desired(self._planned)
        wanted = {path: values.get(path) for path in self._operation.paths}
        if self._operation.needs_suffix:
            wanted[NAME.path] = with_fresh_suffix(values[NAME.path])
        return self.set_fields(self._planned, wanted)


class LowerStep(SettingStep):
    """Gives up worker quota ahead of the rest of an update."""

    verb = "scale down"

    def __init__(self, deployment: Deployment, planned: Planned) -> None:
        super().__init__(deployment, planned.address)
        self._planned = planned

    def do(self) -> str:
        planned, kind = self._planned, self._planned.kind
        assert isinstance(kind, UsesQuota)
        paths = sorted(kind.scaled_to_zero.keys() & planned.updates)
        return self.set_fields(planned, {path: planned.values[path] for path in paths})


class DrainStep(SettingStep):
    """Scales an object to zero ahead of its delete, because its worker quota is needed before the commit."""

    verb = "scale down"

    def __init__(self, deployment: Deployment, operation: Delete) -> None:
        super().__init__(deployment, operation.address)
        self._candidate = operation.candidate

    def intent(self) -> Intent:
        return Intent("update", self.address, evolve(self._candidate.record, fields={}))

    def do(self) -> str:
        kind = self._candidate.kind
        assert isinstance(kind, UsesQuota)
        zero = dict(kind.scaled_to_zero)
        return Updater(self.api, self.log, self.begin("update"), {}).set(zero, self._candidate.live, zero).id
