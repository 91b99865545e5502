"""Trying a release on a temporary copy, which is removed whatever happens."""

from __future__ import annotations

from contextlib import suppress

from runpod_iac._apply.cleanup import Cleanup
from runpod_iac._apply.deleting import own_permit, read_new
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.leftovers import describe_write
from runpod_iac._apply.lost_creates import duplicate_record
from runpod_iac._apply.transaction import Step
from runpod_iac._apply.writes import MAX_LAG_SECONDS, WriteEvent, WriteStatus
from runpod_iac._errors import LockLostError, RpctlError, StoppedError
from runpod_iac._events import Event
from runpod_iac._kinds.field_types.names import canary_name
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import HasCanary, HasLogs, checks_of
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Live, not_understood
from runpod_iac._plan.deletes.gate import Candidate, Permit
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Create
from runpod_iac._state.document import Intent, Record


class CanaryStep(Step):
    """Creates a canary, runs the checks on it, and deletes it.

    The run deletes whatever `hand_over` returns, with or without a rollback. After a crash, the next run finds the
    canary from the intent. A canary is never its resource's object, so it is in none of the deployment's maps.
    """

    action = "canary"
    verb = "release"
    mostly_waits = True

    def __init__(self, deployment: Deployment, planned: Planned) -> None:
        super().__init__(deployment.transaction, planned.address)
        assert isinstance(planned.kind, HasCanary)
        self._deployment = deployment
        self._planned = planned
        self._kind = planned.kind
        self._log = deployment.transaction.log
        self._write = self._log.begin(self, "create", planned.address)
        self._uninterruptible_api = deployment.transaction.api.stopped_by(None)
        self._shows_by = 0.0
        self._duplicates: list[Permit] = []

    def intent(self) -> Intent:
        planned = self._planned
        name = canary_name(self._kind.name_of(planned.result) or planned.address.key)
        needs, now = sorted(planned.resource.needs), round(self.transaction.api.clock.now())
        return Intent("create", self.address, Record("", name, {}, needs, protect=False, created=now, canary=True))

    def do(self) -> str:
        deployment, api = self._deployment, self.transaction.api
        checks = checks_of(self._kind, deployment.bound(self._planned.resource.options))
        live = self._create()
        self.transaction.tell(Event("waiting", str(self.address), self.action, "checking", live.id))
        try:
            self._kind.check(api, live, None, [self._kind.as_canary_check(check) for check in checks], 1)
        except (StoppedError, LockLostError):
            raise
        except RpctlError as error:
            remedy = f"Nothing that serves was changed. {error.remedy}".strip()
            raise RpctlError(f"its canary failed the check: {error.message}", remedy) from None
        self._remove(live)
        return live.id

    def _values(self) -> Values:
        """Every value that the real object will have after its write, including those that the stack does not own."""
        planned, desired = self._planned, self._deployment.desired(self._planned)
        if isinstance(planned.write, Create):
            return desired | dict(planned.write.carried)
        values = planned.result | {path: desired.get(path) for path in planned.updates}
        # Runpod gives each object its own keys, such as the API key of its workers.
        return {
            path: value
            for path, value in values.items()
            if value is not None and (path in desired or not self._kind.field(path).is_platform_key(path))
        }

    def _create(self) -> Live:
        api, journal = self.transaction.api, self._deployment.journal
        values = self._kind.as_canary(self._values()) | {NAME.path: journal.intent(self._write).record.name}
        try:
            live = self._deployment.creator.create(self._write, values)
        except (StoppedError, LockLostError):
            raise
        except RpctlError as error:
            raise RpctlError(f"its canary could not be created: {error.message}", error.remedy) from None
        finally:
            self._shows_by = api.clock.now() + MAX_LAG_SECONDS
        # The wait may be long, so the store must know the id in case the run is killed.
        journal.flush(may_lag=True)
        if not live.is_understood or self._kind.is_partial(live):
            live = read_new(api, self._kind, live.id, MAX_LAG_SECONDS) or live
        if not live.is_understood:
            raise not_understood(self._kind, live)
        return live

    def _remove(self, live: Live) -> None:
        """Delete the canary now, because the next steps need its quota.

        If that fails, the end of the run tries again.
        """
        self._duplicates = [own_permit(each) for each in self._deployment.creator.duplicates(self._write)]
        cleanup = Cleanup([self._permit(live), *self._duplicates], self.transaction.api, self.transaction.tell)
        cleanup.run(1)
        self._duplicates = [each for each in self._duplicates if each.candidate.id not in cleanup.deleted]
        if live.id in cleanup.deleted:
            self._log.advance(self._write, WriteEvent.UNDONE)

    def _permit(self, live: Live) -> Permit:
        record = duplicate_record(self._deployment.journal.intent(self._write), live)
        return own_permit(Candidate(self.address, record, live, is_current=False))

    def logs(self) -> list[str]:
        live = self._write.after
        return (
            list(self._kind.last_logs(self._uninterruptible_api, live.id))
            if live and isinstance(self._kind, HasLogs)
            else []
        )

    def hand_over(self) -> list[Permit]:
        """Permits for the canaries that remain after all steps have ended. The caller must then delete them."""
        write, api = self._write, self._uninterruptible_api
        if write.in_doubt:
            with suppress(RpctlError):
                self._deployment.creator.look(api, write, until=write.visible_by)
        if write.in_doubt:
            self._log.leave(write, describe_write(write))
        if write.status != WriteStatus.DONE or not write.after:
            return self._duplicates
        read_new(api, self._kind, write.after.id, self._shows_by - api.clock.now())
        self._log.advance(write, WriteEvent.UNDONE)
        return [self._permit(write.after), *self._duplicates]
