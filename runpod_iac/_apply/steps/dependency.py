"""Running a task that a resource depends on."""

from __future__ import annotations

from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.steps.command import CommandStep
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.schema.capabilities import HasLogs
from runpod_iac._plan.operations import RunTask
from runpod_iac._plan.tasks import hashes_of
from runpod_iac._state.document import Intent


class DependencyStep(CommandStep):
    """Runs a task. The state counts it as completed only from the end of its command until its next start.

    What a task wrote cannot be undone, so a rollback remembers a success, and a retry does not repeat hours of work.
    """

    action = verb = "run"

    def __init__(self, deployment: Deployment, operation: RunTask) -> None:
        address = operation.address
        super().__init__(deployment.transaction, deployment.journal, deployment.creator, address, address)
        self._deployment = deployment
        self._operation = operation
        self._planned = deployment.plan.tasks[address]
        self._earlier = deployment.plan.completed.get(address)

    def intent(self) -> Intent:
        name = self._planned.kind.name_of(self._planned.known) or self.address.key
        return self.intent_for(name, self._operation.needs)

    def do(self) -> str:
        deployment, task = self._deployment, self._planned.resource
        if id := deployment.undeleted.get(self.address):
            raise RpctlError(f"the pod {id} of an earlier apply is still running it", "Apply again to remove that pod.")
        values = deployment.desired(self._planned)
        with deployment.turns.for_pod(self._operation.cost.hourly_max, self._operation.budget):
            if self.journal.weights:
                from runpod_iac._plan.weights.held import places_of, with_task

                places = set(places_of(values))
                self.journal.edit_weights(lambda held: with_task(held, self.address, places))
            self.journal.set_completed(self.address, None)
            try:
                id = self.run(values, task.options.get("timeout"))
            except RpctlError:
                if not self.write.may_have_happened:
                    self.journal.set_completed(self.address, self._earlier, is_urgent=False)
                raise
            self.journal.set_completed(self.address, hashes_of(task, values, deployment.context.hasher))
            self.remove_pod()
        return id

    def remedy(self) -> str:
        return "Its last log lines are above. Whatever it wrote stays, and the next apply runs it again."

    def undo(self) -> None:
        """The task may have worked on a pod or an endpoint, and that work goes when they are put back."""
        resources, writes = self._deployment.plan.resources, self._deployment.writes
        workloads = (need for need in self._operation.needs if isinstance(resources[need].kind, HasLogs))
        has_run = self.write.after is not None
        if has_run and any(write.may_have_happened for need in workloads for write in writes[need]):
            self.journal.set_completed(self.address, None, is_urgent=False)
