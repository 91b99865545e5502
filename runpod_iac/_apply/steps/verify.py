"""Waiting for an object to run, running its checks, and setting what a create could not."""

from __future__ import annotations

from runpod_iac import _advice as advice
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.steps.update import SettingStep
from runpod_iac._errors import LockLostError, RpctlError, StoppedError
from runpod_iac._events import Event
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.capabilities import Checked, HasLogs, checks_of, watch_of
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan import records
from runpod_iac._plan.model import Planned
from runpod_iac._structs import evolve


def remedy_after(planned: Planned, error: RpctlError, *, has_rolled: bool) -> str:
    """What to do after a failed check or watch. It depends on whether undoing this run takes the release back."""
    if has_rolled and planned.roll and (secrets := planned.roll.secrets) and not planned.roll.by_release:
        back = advice.quoted("apply", *(word for secret in secrets for word in ("--target", secret)))
        return (
            f"Runpod cannot undo the write of {', '.join(secrets)}. Correct the value and apply again, "
            f"or set the earlier value and run {back}."
        )
    if planned.write or planned.roll:
        return error.remedy
    back = advice.quoted("rollback")
    return f"An earlier run deployed this release, so it stays live. {back} goes back to the one before."


class VerifyStep(SettingStep):
    """Waits until an object runs, and runs its checks. If it fails, the run is rolled back."""

    action = "verify"
    mostly_waits = True

    def __init__(self, deployment: Deployment, planned: Planned) -> None:
        super().__init__(deployment, planned.address)
        self.verb = "verify" if checks_of(planned.kind, planned.resource.options) else "start"
        self._planned = planned
        if self.verb == "start" and not isinstance(planned.kind, Starts):
            # Only a watch follows, so this step must not call the release ready.
            self.action = ""

    def do(self) -> str:
        planned, kind = self._planned, self._planned.kind
        # The wait may be long, so the store must know the id in case the run is killed.
        self.journal.flush(may_lag=True)
        values = self.deployment.values[self.address]
        later = {path: value for path, value in values.items() if planned.creates and kind.field(path).after_create}
        awaited = {path: value for path, value in (planned.result | values).items() if path not in later}
        live = self._wait(awaited, planned.live if self._was_restarted() else None)
        is_checked = self._check(live)
        if later := {path: value for path, value in later.items() if value != live.values.get(path)}:
            self.set_fields(planned, later)
            live = self._wait(values, None)
        self._record_verified(values, live, is_checked)
        return live.id

    def undo(self) -> None:
        """This step writes only to a new object, and the undo of the create deletes that object."""

    def logs(self) -> list[str]:
        kind, live = self._planned.kind, self.deployment.live[self.address]
        return list(kind.last_logs(self.uninterruptible_api, live.id)) if live and isinstance(kind, HasLogs) else []

    def _was_restarted(self) -> bool:
        specs = map(self._planned.kind.field, self._planned.updates)
        return any(spec.disturbs or spec.volatile for spec in specs)

    def _wait(self, values: Values, restarted: Live | None) -> Live:
        kind, live = self._planned.kind, self.deployment.live[self.address]
        assert live
        if isinstance(kind, Starts):
            live = self.deployment.readiness.wait(self.api, str(self.address), kind, live, values, restarted)
        self.deployment.live[self.address] = live
        return live

    def _check(self, live: Live, *, has_rolled: bool = False) -> bool:
        """Run the checks. Returns False if they cannot run yet, or if the release has a watch still to pass."""
        planned, kind, address = self._planned, self._planned.kind, str(self.address)
        if self.deployment.context.skip_checks or not isinstance(kind, Checked):
            return True
        checks = checks_of(kind, self.deployment.bound(planned.resource.options))
        awaits_watch = bool(watch_of(kind, planned.resource.options)) and not self.deployment.context.skips_watches
        if (checks or awaits_watch) and not kind.can_check(live.values):
            message = f"Nothing is running, so its {'check' if checks else 'watch'} waits for a later apply."
            self.transaction.tell(Event("note", address, message=message))
            return False
        if not checks:
            return not awaits_watch
        self.transaction.tell(Event("waiting", address, "verify", "checking", live.id))
        before = None if planned.creates else planned.live
        try:
            kind.check(self.api, live, before, checks, len(self.deployment.reads.checked))
        except (StoppedError, LockLostError):
            raise
        except RpctlError as error:
            remedy = remedy_after(planned, error, has_rolled=has_rolled)
            raise RpctlError(f"its check failed: {error.message}", remedy) from None
        return not awaits_watch

    def _record_verified(self, values: Values, live: Live, is_checked: bool) -> None:
        planned = self._planned
        # Runpod may normalise or round a value only once the object has been placed.
        written = planned.kind.paths() if planned.creates else planned.updates
        normalised = [
            path
            for path in written
            if (spec := planned.kind.field(path)).readable
            and (spec.rounded or (planned.creates and spec.type.alike(values.get(path), live.values.get(path))))
        ]
        record = self.journal.state.resources[self.address]
        record = records.renewed(record, planned, values, live, self.hasher, normalised)
        self.journal.record(self.address, evolve(record, unverified=not is_checked))
