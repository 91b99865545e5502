"""The state during an apply.

Until the run ends, the store holds the state from before it plus an intent for every planned write. That is true at
any moment of doing or undoing, so it is written once, however large the stack, and only touched to add what settling
could not work out: an id about to be waited on, or that a create is being sent again.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable

from attrs import evolve

from runpod_iac._apply.lost_creates import as_answered, likeness, twin_watch
from runpod_iac._apply.writes import Write
from runpod_iac._clock import Clock
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.names import with_fresh_suffix
from runpod_iac._plan import records
from runpod_iac._plan.model import Plan, Target
from runpod_iac._state.document import Entry, Intent, Record, State
from runpod_iac._state.ledger import Ledger

# Saves of ids are this far apart for each resource, so their number does not grow with the stack.
_SECONDS_PER_RESOURCE = 0.002


class Journal:
    def __init__(self, plan: Plan, ledger: Ledger, clock: Clock) -> None:
        self.state = plan.prepared.copy()
        """As it would be saved if the run ended now."""
        self.known_ids = {entry.record.id for entry in self.state.entries()}
        self._plan = plan
        self._ledger = ledger
        self._clock = clock
        self._intents: dict[str, Intent] = {}
        self._lock = threading.Lock()
        self._saving = threading.Lock()
        self._edits = self._saved_edits = 0
        self._saved_at = 0.0

    def write_ahead(self, targets: Iterable[Target]) -> None:
        for target in targets:
            if target.creates or target.updates:
                self._intents[target.address] = self._intent_for(target)
        for removal in self._plan.quota.drained:
            self._intents[removal.record.id] = Intent("update", removal.address, evolve(removal.record, fields={}))
        if self._intents:
            self._save_intents()

    def _intent_for(self, target: Target) -> Intent:
        kind, needs = target.kind, sorted(target.resource.needs)
        paths = target.values if target.creates else target.updates
        fields = records.expected(target, target.values, paths, self._plan.hasher)
        if target.record and not target.creates:
            record = Record(target.record.id, target.record.name, fields, needs, unverified=target.verifies)
            return Intent("update", target.address, record)
        name = kind.name_of(target.known) or ""
        name = with_fresh_suffix(name) if target.needs_suffix else name
        fields = {path: pair for path, pair in fields.items() if any(pair) or kind.field(path).only_while_declared}
        record = Record("", name, fields, needs, target.protect, round(self._clock.now()), target.verifies)
        prior_ids = [live.id for live in self._plan.account.named(kind, name)]
        return Intent("create", target.address, record, prior_ids, likeness(target))

    def intent(self, address: str) -> Intent:
        return self._intents[address]

    def _amend(self, intent: Intent) -> None:
        with self._lock:
            self._intents[intent.address] = intent
            self._edits += 1

    def rename(self, address: str, name: str) -> None:
        intent = self._intents[address]
        self._amend(evolve(intent, record=evolve(intent.record, name=name)))

    def claim(self, address: str, live: Live) -> None:
        self.known_ids.add(live.id)
        intent = self._intents[address]
        self._amend(evolve(intent, record=evolve(intent.record, id=live.id), likeness=as_answered(intent, live)))

    def announce_resend(self, address: str) -> None:
        if not self._intents[address].resent:
            self._amend(evolve(self._intents[address], resent=True))
            self.flush()

    def flush(self) -> None:
        """Make every edit so far durable. Threads that ask together share one write."""
        wanted = self._edits
        with self._saving:
            if self._saved_edits < wanted:
                self._clock.sleep(self._saved_at + len(self._plan.targets) * _SECONDS_PER_RESOURCE - self._clock.now())
                self._save_intents()

    def _save_intents(self) -> None:
        with self._lock:
            edits, intents = self._edits, list(self._intents.values())
        self.save(evolve(self._plan.prepared, pending=[*self._plan.prepared.pending, *intents]))
        self._saved_edits, self._saved_at = edits, self._clock.now()

    def record(self, address: str, record: Record | None) -> None:
        """What the address now stands for. An object that this displaces awaits deletion."""
        with self._lock:
            old = self.state.resources.pop(address, None)
            if record:
                self.state.resources[address] = record
                self.state.retired += [Entry(address, old)] if old and old.id != record.id else []

    def unsettled(self, in_doubt: Iterable[Write], watched: Collection[str]) -> list[Intent]:
        """The intents that outlive the run."""
        doubts = {(write.action, write.address) for write in in_doubt}
        return [
            *self._plan.prepared.pending,
            *(intent for intent in self._intents.values() if (intent.action, intent.address) in doubts),
            *(twin_watch(self._intents[address], [self._intents[address].record.id]) for address in sorted(watched)),
        ]

    def save(self, state: State) -> None:
        stack, account = self._plan.stack, self._plan.account.id or state.account
        self._ledger.save(evolve(state, stack=stack.name, file=stack.path.stem, account=account))
