"""Creating an object exactly once, though Runpod has no idempotency keys."""

from __future__ import annotations

import threading
from collections import defaultdict

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.lost_creates import candidates
from runpod_iac._apply.polling import rounds
from runpod_iac._apply.writes import LAG, Write
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.capabilities import NeedsStock, is_name_taken
from runpod_iac._kinds.names import with_fresh_suffix
from runpod_iac._kinds.values import Values
from runpod_iac._live.listings import SharedListings

_SENDS = 2
_NAMES = 3
_MOST_LISTED = 12


class Creator:
    def __init__(self, api: Api, journal: Journal) -> None:
        self._api = api
        self._patient = api.stopped_by(None)
        self._journal = journal
        self._listings = SharedListings()
        self._lock = threading.Lock()
        self._by_name: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def create(self, write: Write, values: Values) -> Live:
        kind = write.kind
        with self._lock:
            turn = self._by_name[kind.name, kind.name_key(self._journal.intent(write.address).record.name)]
        # Two creates of one name take turns, so that neither mistakes the other's object for its own.
        with turn:
            if not isinstance(kind, NeedsStock):
                return self._send(write, kind.body(values, set(values), None))
            tried = []
            for label, body in kind.create_bodies(values):
                try:
                    return self._send(write, body)
                except ApiError as error:
                    if not kind.is_out_of_stock(error):
                        raise
                    tried.append((label, error))
        raise kind.all_refused(tried)

    def _send(self, write: Write, body: Json) -> Live:
        kind, unclear, names = write.kind, 0, 1
        while True:
            if write.in_doubt:
                # An interrupted run sends nothing more, so it must not say that it did.
                self._api.sleep(0)
                self._journal.announce_resend(write.address)
            name = self._journal.intent(write.address).record.name
            try:
                with write.sending(self._api.clock):
                    raw = kind.create(self._api, body | {"name": name} if "name" in body else body)
                    if not (raw and raw.get("id")):
                        raise UnclearError("Runpod's answer names no object")
                # Whatever happens next, the rollback knows what to delete.
                self._found(write, Live(str(raw["id"]), {}, raw))
                return self._found(write, kind.observe(raw))
            except UnclearError as error:
                unclear += 1
                self._api.say(f"No clear answer to creating {write.address}; looking for it on Runpod.")
                if live := self.look(write, LAG):
                    return live
                if unclear == _SENDS or (isinstance(kind, NeedsStock) and kind.is_out_of_stock(error)):
                    raise
            except ApiError as error:
                # The earlier request may be what this one has run into.
                if write.in_doubt and (live := self.look(write, LAG)):
                    return live
                if not is_name_taken(kind, error) or names == _NAMES or self._is_held(write, name):
                    raise
                self._journal.rename(write.address, with_fresh_suffix(name))
                names += 1

    def _is_held(self, write: Write, name: str) -> bool:
        """Whether someone else has just made an object of this name, which a suffix would duplicate."""
        listing = self._listings.since(self._api, write.kind, self._api.clock.now())
        return any(live.name == name and live.id not in self._journal.known_ids for live in listing.values())

    def _found(self, write: Write, live: Live) -> Live:
        write.took_effect(live)
        self._journal.claim(write.address, live)
        return live

    def look(self, write: Write, seconds: float) -> Live | None:
        """Raises if the last listing failed, since only a whole one shows that the object is not there."""
        for since, is_last in rounds(self._patient, seconds):
            try:
                found = self.unclaimed(write, since)
            except UnclearError:
                if is_last:
                    raise
                continue
            if len(found) > 1 and not self._journal.intent(write.address).resent:
                ids = ", ".join(live.id for live in found)
                raise RpctlError(f"its answer was lost, and several new objects look like it: {ids}")
            if found:
                return self._found(write, found[0])
        return None

    def unclaimed(self, write: Write, since: float) -> list[Live]:
        listing = self._listings.since(self._patient, write.kind, since)
        return candidates(self._journal.intent(write.address), listing.values(), self._journal.known_ids)
