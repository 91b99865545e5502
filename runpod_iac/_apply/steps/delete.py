"""Deleting an object before its replacement is created. Nothing can undo that."""

from __future__ import annotations

from runpod_iac._apply.deleting import delete
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.steps.base import ApplyStep
from runpod_iac._apply.writes import Write, WriteEvent
from runpod_iac._plan.operations import Delete


class DeleteFirstStep(ApplyStep):
    """Deletes an object for `delete_first`. Its undo can only find out whether the object is gone, and report that."""

    action = verb = "delete"

    def __init__(self, deployment: Deployment, operation: Delete) -> None:
        super().__init__(deployment, operation.address)
        self._operation = operation

    def do(self) -> str:
        live = self._operation.candidate.live
        write = self.begin("delete", live)
        delete(self.api, self._operation.permit, self.transaction.tell, around_each=lambda: self.log.sending(write))
        self.log.advance(write, WriteEvent.SEEN, live)
        self.journal.record(self.address, None)
        return live.id

    def undo_write(self, write: Write) -> None:
        if write.in_doubt and write.kind.get(self.uninterruptible_api, self._operation.id):
            self.log.advance(write, WriteEvent.RULED_OUT)
        else:
            self.log.advance(write, WriteEvent.SEEN, write.before)
            self.log.leave(write, "was deleted first, which cannot be undone")
