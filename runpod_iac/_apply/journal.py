"""The state during a run.

Until the run ends, the store holds the state from before it plus an intent for every planned write. That is true at
any moment of doing or undoing, so it is written once, however large the stack. It is saved again only to add what a
recovery could not work out: an id that is about to be waited on, a new name, or that a create is being sent twice.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from runpod_iac._address import Address
from runpod_iac._apply.lost_creates import duplicate_watch, likeness_as_stored
from runpod_iac._apply.writes import Write
from runpod_iac._clock import Clock
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._plan.context import Context
from runpod_iac._state.document import Attempt, Entry, HeldWeights, Intent, Record, State, TaskHashes, Uploaded
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.origin import origin_of
from runpod_iac._state.salts import hashed_id
from runpod_iac._structs import evolve

# Saves are this far apart for each resource, so that their total cost does not grow with the square of the stack.
_SECONDS_PER_RESOURCE = 0.002


class Journal:
    """Guarantees that the store knows of every write before it is sent."""

    def __init__(self, context: Context, start: State, ledger: Ledger, clock: Clock) -> None:
        self.start = start
        """The state from which the run began."""
        self.state = start.copy()
        """The state as it would be saved if the run ended now."""
        self.known_ids = {entry.record.id for entry in start.entries()}
        self.running: Attempt | None = None
        """What the history will say of this run if it is killed."""
        self.ledger = ledger
        self._context = context
        self._clock = clock
        self._intents: dict[Hashable, Intent] = {}
        self._uploads = {each.place: each for each in start.uploads}
        self._completed = dict(start.completed)
        self._weights = list(start.weights)
        """Like the uploads, these two describe what is on volumes, which no rollback puts back."""
        self._lock = threading.Lock()
        self._saving = threading.Lock()
        self._edits = self._saved_edits = self._durable_edits = 0
        self._saved_at = 0.0

    def write_ahead(self, intents: Mapping[Hashable, Intent]) -> None:
        """Save the intent of every step, before any write is sent."""
        self._intents.update(intents)
        if intents:
            self._save_intents()

    def intent(self, write: Write) -> Intent:
        return self._intents[write.step]

    def is_canary(self, write: Write) -> bool:
        """Whether the object is temporary. A canary is written under the address of the resource that it copies."""
        return write.step in self._intents and self.intent(write).record.canary

    def _amend(self, write: Write, intent: Intent) -> None:
        with self._lock:
            self._intents[write.step] = intent
            self._edits += 1

    def rename(self, write: Write, name: str) -> None:
        """Save the new name before it is sent, because a recovery looks only for names that the state has."""
        intent = self.intent(write)
        earlier = [*intent.earlier_names, *([intent.record.name] if write.in_doubt else [])]
        self._amend(write, evolve(intent, record=evolve(intent.record, name=name), earlier_names=earlier))
        self.flush()

    def claim(self, write: Write, live: Live) -> None:
        self.known_ids.add(live.id)
        intent = self.intent(write)
        self._amend(
            write, evolve(intent, record=evolve(intent.record, id=live.id), likeness=likeness_as_stored(intent, live))
        )

    def announce_resend(self, write: Write) -> None:
        if not self.intent(write).resent:
            self._amend(write, evolve(self.intent(write), resent=True))
            self.flush()

    def announce_upload(self, upload: Uploaded) -> None:
        """An upload is saved just before it is sent, because its volume may not exist when the run starts."""
        with self._lock:
            self._uploads[upload.place] = upload
            self._edits += 1
        self.flush()

    def forget_upload(self, upload: Uploaded) -> None:
        with self._lock:
            self._uploads.pop(upload.place, None)

    def set_completed(self, task: Address, hashes: TaskHashes | None, *, is_urgent: bool = True) -> None:
        """An urgent edit is durable when this returns. Any other waits for the next save."""
        with self._lock:
            if self._completed.get(task) == hashes:
                return
            self._completed.pop(task, None)
            self._completed |= {} if hashes is None else {task: hashes}
            self._edits += 1
        if is_urgent:
            self.flush()

    @property
    def weights(self) -> list[HeldWeights]:
        return self._weights

    def edit_weights(self, edit: Callable[[list[HeldWeights]], list[HeldWeights]]) -> None:
        """The edit is saved by the next `flush` or `save`."""
        with self._lock:
            earlier, self._weights = self._weights, edit(self._weights)
            self._edits += earlier != self._weights

    def flush(self, *, may_lag: bool = False) -> None:
        """Make every edit so far durable. Threads that ask together share one save.

        `may_lag` is for an id, which a recovery can also find by name. A store may then save it a little later.
        """
        wanted = self._edits
        with self._saving:
            if (self._saved_edits if may_lag else self._durable_edits) < wanted:
                gap = len(self._context.stack.resources) * _SECONDS_PER_RESOURCE
                self._clock.sleep(self._saved_at + gap - self._clock.now())
                self._save_intents(may_lag)

    def _save_intents(self, may_lag: bool = False) -> None:
        with self._lock:
            edits, intents = self._edits, list(self._intents.values())
        self.save(evolve(self.start, pending=[*self.start.pending, *intents], running=self.running), may_lag=may_lag)
        self._durable_edits = self._durable_edits if may_lag else edits
        self._saved_edits, self._saved_at = edits, self._clock.now()

    def record(self, address: Address, record: Record | None) -> None:
        """Set the record of an address. An object that the record replaces is marked for deletion."""
        with self._lock:
            old = self.state.resources.pop(address, None)
            if record:
                self.state.resources[address] = record
                self.state.retired += [Entry(address, old)] if old and old.id != record.id else []

    def unfinished(self, in_doubt: Iterable[Write], sent_twice: Collection[Write]) -> list[Intent]:
        """The intents that must stay in the state after the run."""
        doubts = {(write.action, write.address, self.is_canary(write)) for write in in_doubt}
        return [
            *self.start.pending,
            *(each for each in self._intents.values() if (each.action, each.address, each.record.canary) in doubts),
            *(duplicate_watch(self.intent(write), [self.intent(write).record.id]) for write in sent_twice),
        ]

    def save(self, state: State, *, may_lag: bool = False) -> None:
        with self._lock:
            uploads = list(self._uploads.values())
            state = evolve(state, uploads=uploads, completed=dict(self._completed), weights=self._weights)
        self.ledger.save(stamped(state, self._context), may_lag=may_lag)


def stamped(state: State, context: Context) -> State:
    """The state with the stack and the account that are writing it."""
    stack, account = context.stack, context.account
    return evolve(
        state,
        # Another stack's state keeps its name. That name stops this stack from deleting the other's objects.
        stack=stack.name if context.other_stack is None else state.stack,
        file=stack.path.stem,
        origin=origin_of(stack.path, state.origin) if context.other_stack is None else state.origin,
        account=hashed_id(account.id) or state.account,
        organization=state.organization if account.organization is None else hashed_id(account.organization),
    )
