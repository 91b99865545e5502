"""Rolling the workers of an endpoint after one of its secrets has been written, and checking the new ones."""

from __future__ import annotations

from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.held_secrets import with_roll_due
from runpod_iac._apply.leftovers import describe_write
from runpod_iac._apply.rolling import roll
from runpod_iac._apply.steps.base import ApplyStep
from runpod_iac._apply.steps.verify import VerifyStep
from runpod_iac._plan.model import Planned
from runpod_iac._plan.secrets.rotations import replaced_tokens, tokens_held
from runpod_iac._state.document import Intent, Record


class RollStep(ApplyStep):
    """Makes a new release. It is never undone, because the secret keeps its new value too."""

    action = "update"
    verb = "roll"

    def __init__(self, deployment: Deployment, planned: Planned) -> None:
        super().__init__(deployment, planned.address)
        self._planned = planned
        # A roll sets no field, so it is kept apart from the writes that renew a record.
        self._write = deployment.rolls[self.address] = self.log.begin(self, "restart", self.address)

    def intent(self) -> Intent | None:
        """Only a new secret needs an intent.

        After a kill, an overwritten secret is written again, which plans a new roll.
        """
        planned, resources = self._planned, self.deployment.plan.resources
        assert planned.roll and planned.record and planned.live
        new = replaced_tokens(resources[secret] for secret in planned.roll.secrets if resources[secret].creates)
        if planned.roll.secrets and not new:
            return None
        held = with_roll_due(planned.kind, planned.live, planned.record.held, tokens_held(planned, new))
        record = Record(planned.record.id, planned.record.name, held=held, unverified=planned.verifies)
        return Intent("update", self.address, record)

    def do(self) -> str:
        assert self._planned.live
        live = self.deployment.live[self.address] = roll(self.api, self.log, self._write, self._planned.live.id)
        return live.id

    def undo(self) -> None:
        if self._write.may_have_happened:
            self.log.leave(
                self._write, f"{describe_write(self._write)}, so that its workers read their secrets anew", ()
            )


class CheckRollStep(VerifyStep):
    """Runs the checks on the workers that have read the new value."""

    def do(self) -> str:
        live = self.deployment.live[self.address]
        assert live
        self._check(live, has_rolled=True)
        return live.id
