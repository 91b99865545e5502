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
from runpod_iac._state.stores.holder import describe_holder, locked_error, lost_error, this_process
from runpod_iac._state.stores.s3.bucket import Bucket, Stored

DEFAULT_SECONDS = 30
_TRUSTED_SHARE = 2 / 3
_RENEWALS_PER_LENGTH = 6
_POLLS_PER_LENGTH = 30


class PendingWrite(NamedTuple):
    """A write to the guarded object that was announced in the lease, and may or may not have landed."""

    data: bytes
    replaces: str | None


class _Terms(NamedTuple):
    token: str = ""
    seconds: float = DEFAULT_SECONDS
    released: bool = False
    pending: PendingWrite | None = None


class Lease:
    """One holding of the lock at `key`, which guards the object at the key `guards`, from `acquire` to `release`."""

    def __init__(self, bucket: Bucket, key: str, guards: str, person: Person, seconds: float, clock: Clock) -> None:
        self.pending: PendingWrite | None = None
        self._bucket = bucket
        self._key = key
        self._guarded_key = guards
        self._guards = bucket.url(guards)
        self._person = person
        self._seconds = seconds
        self._clock = clock
        self._token = os.urandom(16).hex()
        self._versions = itertools.count()
        self._holder: dict[str, object] = {}
        self._etag: str | None = None
        self._renewed_at = (0.0, 0.0)
        self._lost_because = ""
        self._is_state_gone = False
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
            # Taken before the read, so that a stall in between cannot make a lease look older than it is.
            store_now = store_time + int(time.monotonic() - probed_at)
            current = self._bucket.get(self._key)
            terms = _terms(current)
            if current is None or terms.released or store_now - current.modified > terms.seconds:
                if self._take(current, terms.pending):
                    threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
                    return
                current = self._bucket.get(self._key)
            holder = describe_holder(current.data if current else b"")
            remaining = deadline - self._clock.now()
            if timeout <= 0 or remaining <= 0:
                expiry = f"If that run has died, the lock frees itself about {terms.seconds:g} seconds later."
                raise locked_error(self._guards, holder, expiry)
            if attempt == 0:
                on_wait(holder)
            self._clock.sleep(min(remaining, self._seconds / _POLLS_PER_LENGTH * random.uniform(0.5, 1.5)))

    def ensure_held(self) -> None:
        # The monotonic clock stands still during a suspend, and the wall clock can be set back: believe the later.
        silence = max(now - then for now, then in zip(self._now(), self._renewed_at, strict=True))
        if not self._lost_because and silence > self._seconds * _TRUSTED_SHARE:
            self._lost_because = f"no renewal for {silence:.0f} s (the store was out of reach, or this run paused)"
        if self._lost_because:
            raise lost_error(self._guards, self._lost_because, is_state_gone=self._is_state_gone)

    def forfeit(self, reason: str) -> None:
        """Make `ensure_held` raise from now on."""
        self._lost_because = self._lost_because or reason

    def forfeit_to_a_change(self, reason: str) -> None:
        """The same, after someone else has changed the bucket. They may have deleted the state."""
        with suppress(StateError):
            if not self._lost_because and self._bucket.get(self._guarded_key) is None:
                self._is_state_gone, reason = True, "it was deleted"
        self.forfeit(reason)

    def renew(self) -> None:
        """Extend the lease and publish `pending`. Success proves that nobody has taken over."""
        with self._rewriting:
            self.ensure_held()
            sent_at = self._now()
            if self._rewrite(released=False):
                self._renewed_at = sent_at
            self.ensure_held()

    def release(self) -> None:
        """Never raises: a lease that cannot be released expires. Not a DELETE, as MinIO ignores conditions there."""
        self._released.set()
        self.forfeit("it was released")
        with self._rewriting, suppress(StateError):
            if self._etag is not None:
                self._rewrite(released=True)

    def _now(self) -> tuple[float, float]:
        return time.monotonic(), self._clock.now()

    def _probe(self) -> tuple[float, float]:
        return self._bucket.probe(f"{self._key}.probe-"), time.monotonic()

    def _take(self, current: Stored | None, inherited: PendingWrite | None) -> bool:
        self.pending = inherited
        self._holder = this_process(self._person, self._clock.now())
        self._renewed_at = self._now()
        self._etag = self._bucket.swap(self._key, self._record(released=False), current.etag if current else None)
        return self._etag is not None

    def _keep_renewing(self) -> None:
        pause = interval = self._seconds / _RENEWALS_PER_LENGTH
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
            if current is None or _terms(current).token != self._token:
                self._etag = None
                if current:
                    self.forfeit(f"{describe_holder(current.data)} took it over")
                else:
                    self.forfeit_to_a_change("its object was deleted")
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


def _terms(stored: Stored | None) -> _Terms:
    """What a lease object says. A damaged one counts as held, and expires like any other."""
    try:
        record = json.loads(stored.data if stored else b"")
        pending = record["pending"] and PendingWrite(
            zlib.decompress(base64.b64decode(record["pending"]["data"])), record["pending"]["replaces"]
        )
        return _Terms(record["token"], float(record["seconds"]), record["released"] is True, pending or None)
    except (ValueError, KeyError, TypeError, zlib.error):
        return _Terms()
