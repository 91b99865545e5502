"""A lock for machines that share only a bucket: an object that its holder keeps rewriting.

No two clocks are ever compared. Others judge a lease's age by the store's clock alone. The holder counts by its own
from when it *sent* its last renewal, and gives up after two thirds of the length, well before anyone may take over.
"""

from __future__ import annotations

import base64
import itertools
import json
import os
import random
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from runpod_iac._clock import Clock
from runpod_iac._errors import LockLostError, StateError
from runpod_iac._state.person import Person
from runpod_iac._state.stores.holder import describe_holder, locked_error, this_process
from runpod_iac._state.stores.lease_status import LeaseStatus, Moment
from runpod_iac._state.stores.s3.bucket import Bucket, Stored

DEFAULT_SECONDS = 30
_TRUSTED_FRACTION = 2 / 3
_RENEWALS_PER_LEASE = 6
_POLLS_PER_LEASE = 30


class PendingWrite(NamedTuple):
    """A write to the guarded object that was announced in the lease, and may or may not have landed."""

    data: bytes
    replaces: str | None


class _LockRecord(NamedTuple):
    token: str = ""
    seconds: float = DEFAULT_SECONDS
    released: bool = False
    pending: PendingWrite | None = None


class Lease:
    """Holds the lock at `key` once, from `acquire` to `release`. `state_key` is the key of the state that it guards."""

    def __init__(self, bucket: Bucket, key: str, state_key: str, person: Person, seconds: float, clock: Clock) -> None:
        self.pending: PendingWrite | None = None
        self._bucket = bucket
        self._key = key
        self._state_key = state_key
        self._location = bucket.url(state_key)
        self._person = person
        self._seconds = seconds
        self._clock = clock
        self._token = os.urandom(16).hex()
        self._versions = itertools.count()
        self._holder: dict[str, object] = {}
        self._etag: str | None = None
        self._status = LeaseStatus(
            self._location, seconds * _TRUSTED_FRACTION, lambda: Moment(time.monotonic(), clock.now())
        )
        self._rewriting = threading.Lock()
        self._released = threading.Event()

    @property
    def released(self) -> bool:
        return self._released.is_set()

    def acquire(self, timeout: float, on_wait: Callable[[str], None]) -> None:
        deadline = self._clock.now() + timeout
        store_time, probed_at = self._probe()
        for attempt in itertools.count():
            if time.monotonic() - probed_at > self._seconds:
                store_time, probed_at = self._probe()
            # The time is taken before the read, so that a stall in between cannot make a lease look older than it is.
            store_now = store_time + int(time.monotonic() - probed_at)
            current = self._bucket.get(self._key)
            lock = _lock_record(current)
            if current is None or lock.released or store_now - current.modified > lock.seconds:
                if self._take(current, lock.pending):
                    threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
                    return
                current = self._bucket.get(self._key)
            holder = describe_holder(current.data if current else b"")
            remaining = deadline - self._clock.now()
            if timeout <= 0 or remaining <= 0:
                expiry = f"If that run has died, the lock frees itself about {lock.seconds:g} seconds later."
                raise locked_error(self._location, holder, expiry)
            if attempt == 0:
                on_wait(holder)
            self._clock.sleep(min(remaining, self._seconds / _POLLS_PER_LEASE * random.uniform(0.5, 1.5)))

    def ensure_held(self) -> None:
        self._status.lose_if_overdue("store")
        self._status.raise_if_lost()

    def lose_to_change(self, reason: str) -> None:
        """Give up the lease because someone else has changed the bucket. They may have deleted the state."""
        with suppress(StateError):
            if not self._status.is_lost and self._bucket.get(self._state_key) is None:
                self._status.lose("it was deleted", is_state_gone=True)
        self._status.lose(reason)

    def renew(self) -> None:
        """Extend the lease and publish `pending`. Success proves that nobody has taken over."""
        with self._rewriting:
            self.ensure_held()
            sent_at = self._status.now()
            if self._rewrite(released=False):
                self._status.renewed_at = sent_at
            self.ensure_held()

    def release(self) -> None:
        """Release the lock.

        This never raises, because a lease that cannot be released expires. The object is rewritten and not deleted,
        because MinIO ignores the conditions of a DELETE.
        """
        self._released.set()
        self._status.lose("it was released")
        with self._rewriting, suppress(StateError):
            if self._etag is not None:
                self._rewrite(released=True)

    def _probe(self) -> tuple[float, float]:
        return self._bucket.probe(f"{self._key}.probe-"), time.monotonic()

    def _take(self, current: Stored | None, inherited: PendingWrite | None) -> bool:
        self.pending = inherited
        self._holder = this_process(self._person, self._clock.now())
        self._status.renewed_at = self._status.now()
        self._etag = self._bucket.swap(self._key, self._record(released=False), current.etag if current else None)
        return self._etag is not None

    def _keep_renewing(self) -> None:
        pause = interval = self._seconds / _RENEWALS_PER_LEASE
        while not self._released.wait(pause):
            try:
                self.renew()
                pause = interval
            except LockLostError:
                return
            except StateError:
                pause = interval / 5

    def _rewrite(self, released: bool) -> bool:
        for _ in range(3):
            if etag := self._bucket.swap(self._key, self._record(released), self._etag):
                self._etag = etag
                return True
            current = self._bucket.get(self._key)
            if current is None or _lock_record(current).token != self._token:
                self._etag = None
                if current:
                    self._status.lose(f"{describe_holder(current.data)} took it over")
                else:
                    self.lose_to_change("its object was deleted")
                return False
            self._etag = current.etag  # An earlier renewal of ours landed, though it seemed to fail.
        raise StateError(f"Cannot renew {self._bucket.url(self._key)}: the store keeps refusing.", "Try again later.")

    def _record(self, released: bool) -> bytes:
        pending = self.pending
        record = {
            **self._holder,
            "token": self._token,
            "version": next(self._versions),  # An ETag is a hash of the content, and every rewrite must change it.
            "seconds": self._seconds,
            "released": released,
            "pending": pending
            and {"replaces": pending.replaces, "data": base64.b64encode(zlib.compress(pending.data)).decode()},
        }
        return json.dumps(record).encode()


def _lock_record(stored: Stored | None) -> _LockRecord:
    """Read a lease object. A damaged one counts as held, and expires like any other."""
    try:
        record = json.loads(stored.data if stored else b"")
        pending = record["pending"] and PendingWrite(
            zlib.decompress(base64.b64decode(record["pending"]["data"])), record["pending"]["replaces"]
        )
        return _LockRecord(record["token"], float(record["seconds"]), record["released"] is True, pending or None)
    except (ValueError, KeyError, TypeError, zlib.error):
        return _LockRecord()
