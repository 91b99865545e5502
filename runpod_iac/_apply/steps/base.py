"""What the steps of an apply have in common."""

from __future__ import annotations

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._apply.deployment import Deployment
from runpod_iac._apply.leftovers import describe_write, explain
from runpod_iac._apply.transaction import Step
from runpod_iac._apply.updating import MovedError
from runpod_iac._apply.writes import Action, Write, WriteEvent, WriteStatus
from runpod_iac._events import Event
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._stack.model import covers


class ApplyStep(Step):
    """A step whose undo reverses each of its writes, or notes in the log exactly what it could not reverse."""

    def __init__(self, deployment: Deployment, address: Address) -> None:
        super().__init__(deployment.transaction, address)
        self.deployment = deployment
        self.journal = deployment.journal
        self.hasher = deployment.context.hasher
        self.log = deployment.transaction.log
        self.api = deployment.transaction.api

    @property
    def uninterruptible_api(self) -> Api:
        """The API for an undo and for reading a write back, since an interrupt must not cut either short."""
        return self.api.stopped_by(None)

    def begin(self, action: Action, before: Live | None = None) -> Write:
        write = self.log.begin(self, action, self.address, before)
        self.deployment.writes[self.address].append(write)
        return write

    def undo_write(self, write: Write) -> None:
        """Raises MovedError if another deploy has changed the object since."""
        raise NotImplementedError

    def undo(self) -> None:
        if not (writes := [write for write in reversed(self.log.of_step(self)) if write.may_have_happened]):
            return
        address = str(self.address)
        self.transaction.tell(Event("started", address, "undo"))
        for write in writes:
            self._try_to_undo(write)
            if write.status == WriteStatus.DONE and not write.left:
                self.log.advance(write, WriteEvent.UNDONE)
        is_left = any(write.left for write in self.deployment.writes[self.address])
        self.transaction.tell(Event("failed" if is_left else "done", address, "undo", id=writes[0].id))

    def _try_to_undo(self, write: Write) -> None:
        deployment = self.deployment
        try:
            if user := deployment.left_alone.get(self.address):
                self.log.leave(
                    write, f"{describe_write(write)}, and is left so because another deploy has changed {user}"
                )
            else:
                self.undo_write(write)
        except MovedError as error:
            self.log.leave(write, f"is left alone: {error.message}")
            deployment.leave_dependencies_alone(self.address)
        except Exception as error:
            self.log.leave(write, f"{describe_write(write)}, and undoing that failed: {explain(error, self.api)[0]}")
            deployment.keep_dependencies(self.address)

    def guarded_paths(self, write: Write) -> set[str]:
        """The fields in which any change since this write must come from somebody else's deploy."""
        kind, planned = write.kind, self.deployment.plan.resources.get(self.address)
        guarded = set(write.sent)
        if planned and not (write.before and planned.live and write.before.id != planned.live.id):
            guarded |= {
                path
                for path in kind.paths(planned.values)
                if not covers(planned.resource.ignore, path)
                and (path in planned.values or not kind.field(path).only_while_declared)
            }
        writes = self.deployment.writes[self.address]
        return guarded - {
            path for ours in writes[writes.index(write) + 1 :] if ours.may_have_happened for path in ours.sent
        }
