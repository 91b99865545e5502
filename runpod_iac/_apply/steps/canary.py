"""Trying a release on a temporary copy, which is removed whatever happens."""

from __future__ import annotations

from runpod_iac._apply.deleting import read_new
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.steps.temporary import TemporaryStep
from runpod_iac._apply.writes import MAX_LAG_SECONDS
from runpod_iac._errors import LockLostError, RpctlError, StateError, StoppedError
from runpod_iac._events import Event
from runpod_iac._kinds.field_types.names import canary_name
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import HasCanary, HasLogs, checks_of
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Live, not_understood
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Create
from runpod_iac._state.document import Intent


class CanaryStep(TemporaryStep):
    """Creates a canary, runs the checks on it, and deletes it."""

    action = "canary"
    verb = "release"

    def __init__(self, deployment: Deployment, planned: Planned) -> None:
        address = planned.address
        super().__init__(deployment.transaction, deployment.journal, deployment.creator, address, address)
        assert isinstance(planned.kind, HasCanary)
        self._deployment = deployment
        self._planned = planned
        self._kind = planned.kind

    def intent(self) -> Intent:
        planned = self._planned
        name = canary_name(self._kind.name_of(planned.result) or planned.address.key)
        return self.intent_for(name, planned.resource.needs)

    def do(self) -> str:
        with self._deployment.turns.for_canary():
            return self._try()

    def _try(self) -> str:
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
        self.remove(live)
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
        api = self.transaction.api
        values = self._kind.as_canary(self._values()) | {NAME.path: self.journal.intent(self.write).record.name}
        try:
            live = self.create(values)
        except (StoppedError, StateError):
            raise
        except RpctlError as error:
            raise RpctlError(f"its canary could not be created: {error.message}", error.remedy) from None
        if not live.is_understood or self._kind.is_partial(live):
            live = read_new(api, self._kind, live.id, MAX_LAG_SECONDS) or live
        if not live.is_understood:
            raise not_understood(self._kind, live)
        return live

    def logs(self) -> list[str]:
        if not (self.write.after and isinstance(self._kind, HasLogs)):
            return []
        return list(self._kind.last_logs(self.uninterruptible_api, self.write.after.id))
