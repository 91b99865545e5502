"""Creating an object exactly once, although Runpod has no idempotency keys."""

from __future__ import annotations

import threading
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext, suppress

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.lost_creates import candidates, duplicate_record
from runpod_iac._apply.transaction import Transaction
from runpod_iac._apply.writes import MAX_LAG_SECONDS, Write, WriteEvent
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.names import with_fresh_suffix
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._kinds.schema.capabilities import NeedsStock, is_name_taken
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.listings import SharedListings
from runpod_iac._plan.deletes.gate import Candidate
from runpod_iac._polling import Poller

_MAX_SENDS = 2
_MAX_NAMES = 3


class Creator:
    """Sends the creates of one run. After an unclear answer it looks for the object before it sends again."""

    def __init__(self, transaction: Transaction, journal: Journal) -> None:
        self._api = transaction.api
        self._log = transaction.log
        self._journal = journal
        self._listings = SharedListings()
        self._lock = threading.Lock()
        self._by_name: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        self._slots: dict[str, threading.Semaphore] = {}

    def create(self, write: Write, values: Values) -> Live:
        kind = write.kind
        with self._lock:
            turn = self._by_name[kind.name, kind.name_key(self._journal.intent(write).record.name)]
        # Two creates of one name take turns, so that neither mistakes the other's object for its own.
        with turn:
            if not isinstance(kind, NeedsStock):
                paths = {path for path in values if not kind.field(path).after_create}
                return self._send(write, kind.body(values, paths, None))
            refusals = []
            for label, body in kind.create_bodies(values):
                try:
                    return self._send(write, body)
                except ApiError as error:
                    if not kind.is_out_of_stock(error):
                        raise
                    refusals.append((label, error))
            raise kind.all_refused(refusals)

    def _send(self, write: Write, body: Json) -> Live:
        kind, unclear, names = write.kind, 0, 1
        while True:
            try:
                return self._send_once(write, body)
            except UnclearError as error:
                unclear += 1
                self._api.say(f"No clear answer to creating {write.address}; looking for it on Runpod.")
                if live := self.look(self._api, write, until=self._api.clock.now() + MAX_LAG_SECONDS):
                    return live
                if unclear == _MAX_SENDS or (isinstance(kind, NeedsStock) and kind.is_out_of_stock(error)):
                    raise
            except ApiError as error:
                # The error may mean that the earlier request succeeded.
                if write.in_doubt and (
                    live := self.look(self._api, write, until=self._api.clock.now() + MAX_LAG_SECONDS)
                ):
                    return live
                name = self._journal.intent(write).record.name
                if not is_name_taken(kind, error) or names == _MAX_NAMES or self._is_held(kind, name):
                    raise
                self._journal.rename(write, with_fresh_suffix(name))
                names += 1

    def _send_once(self, write: Write, body: Json) -> Live:
        kind = write.kind
        if write.in_doubt:
            # This raises if the run was interrupted. Nothing more is sent then, so no resend may be recorded.
            self._api.sleep(0)
            self._journal.announce_resend(write)
        named = body | {NAME.wire: self._journal.intent(write).record.name} if NAME.wire in body else body
        with self._slot(kind), self._log.sending(write):
            raw = kind.create(self._api, named)
            if not (raw and raw.get("id")):
                raise UnclearError("Runpod's answer names no object")
        return self._found(write, kind.observe(raw))

    def _slot(self, kind: Kind) -> AbstractContextManager[object]:
        if not (isinstance(kind, NeedsStock) and kind.creates_at_once):
            return nullcontext()
        with self._lock:
            return self._slots.setdefault(kind.collection, threading.Semaphore(kind.creates_at_once))

    def _is_held(self, kind: Kind, name: str) -> bool:
        """Whether someone else has just created an object with this name. Retrying with a suffix would duplicate it."""
        listing = self._listings.since(self._api, kind, self._api.clock.now())
        return any(live.name == name and live.id not in self._journal.known_ids for live in listing.values())

    def _found(self, write: Write, live: Live) -> Live:
        self._log.advance(write, WriteEvent.SEEN, live)
        self._journal.claim(write, live)
        return live

    def look(self, api: Api, write: Write, until: float) -> Live | None:
        """Look for the object of a create that is in doubt.

        This raises if the last listing failed, since only a complete listing shows that the object is not there.
        """
        since = api.clock.now()
        for is_last in Poller(api, until - since):
            try:
                found = self.unclaimed(api, write, max(since, until) if is_last else since)
            except UnclearError:
                if is_last:
                    raise
                found = []
            if len(found) > 1 and not self._journal.intent(write).resent:
                ids = ", ".join(live.id for live in found)
                raise RpctlError(f"its answer was lost, and several new objects look like it: {ids}")
            if found:
                return self._found(write, found[0])
            since = api.clock.now()
        return None

    def unclaimed(self, api: Api, write: Write, since: float) -> list[Live]:
        listing = self._listings.since(api, write.kind, since)
        return candidates(self._journal.intent(write), listing.values(), self._journal.known_ids)

    def was_sent_twice(self, write: Write) -> bool:
        return write.action == "create" and write.after is not None and self._journal.intent(write).resent

    def duplicates(self, write: Write) -> list[Candidate]:
        """The extra objects from a create that was sent twice. A later run finds any that show up later."""
        found = []
        if self.was_sent_twice(write):
            with suppress(RpctlError):
                found = self.unclaimed(self._api.stopped_by(None), write, self._api.clock.now())
        self._journal.known_ids.update(live.id for live in found)
        return [
            Candidate(write.address, duplicate_record(self._journal.intent(write), live), live, is_current=False)
            for live in found
        ]
