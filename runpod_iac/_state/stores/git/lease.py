"""A lock for machines that share only a git remote: a file in the same commit as the state.

Every push replaces the commit that its sender last saw, or fails. A takeover is such a push, so a holder that has been
replaced can write nothing, however late its push arrives.

Git has no clock, and no two machines' clocks are compared. A newcomer takes over only a commit that it has itself seen
unchanged for a whole lease. The holder counts from when it *sent* that commit, and stops trusting it sooner.
"""

from __future__ import annotations

import json
import os
import random
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from runpod_iac._clock import Clock
from runpod_iac._errors import StateError
from runpod_iac._git import DEFAULT_TIMEOUT
from runpod_iac._state.person import Person
from runpod_iac._state.stores.git.layout import LOCK_FILE, StageRefs, is_only_a_lock, lock_file_of, read_stage
from runpod_iac._state.stores.git.refusals import UNHIDE_REMEDY
from runpod_iac._state.stores.git.remote import Commit, Remote, RemoteError, Update
from runpod_iac._state.stores.holder import (
    MAX_LEASE_SECONDS,
    MIN_LEASE_SECONDS,
    describe_holder,
    locked_error,
    this_process,
)
from runpod_iac._state.stores.lease_status import LeaseStatus, Moment

DEFAULT_SECONDS = 60
"""GitHub recommends at most six pushes a minute to a repository. With this lease, renewals use three of them."""
_RENEWALS_PER_LEASE = 3
_TRUSTED_FRACTION = 5 / 6
_POLLS_PER_LEASE = 20
_POLL_SECONDS = (0.25, 3.0)
# With the default lease, a renewal that hangs for this long still leaves time for another attempt.
_RENEWAL_SECONDS = 10.0

Changes = Mapping[str, bytes | None]
"""New contents by path. None removes the file."""


class _LockRecord(NamedTuple):
    token: str = ""
    seconds: float = DEFAULT_SECONDS
    released: bool = False


class Lease:
    """Holds the lock at `ref` once, from `acquire` to `release`. The remote must stay open for that time."""

    def __init__(
        self,
        remote: Remote,
        ref: str,
        location: str,
        labels: Mapping[str, object],
        person: Person,
        seconds: float,
        clock: Clock,
    ) -> None:
        self.editing = threading.RLock()
        """Held while the files change or are pushed."""
        self.previous: dict[str, object] = {}
        """What the lock file said before this run took the lock."""
        self._person = person
        self._last_read = StageRefs(None, {})
        self._destroyed_before: set[str] = set()
        self._remote = remote
        self._ref = ref
        self._location = location
        self._seconds = seconds
        self._clock = clock
        self._token = os.urandom(16).hex()
        self._record: dict[str, object] = {**labels, "token": self._token, "seconds": seconds}
        self._tip: Commit | None = None
        self._staged: dict[str, bytes | None] = {}
        self._extra_ref_updates: dict[str, Update] = {}
        self._may_hold = False
        self._pushed_at: deque[float] = deque(maxlen=16)
        self._status = LeaseStatus(
            location, seconds * _TRUSTED_FRACTION, lambda: Moment(clock.monotonic(), clock.now())
        )
        self._released = threading.Event()

    @property
    def files(self) -> dict[str, bytes]:
        """The files as they will be after the next push."""
        with self.editing:
            return _changed(self._tip, self._staged)

    @property
    def pushes_in_the_last_minute(self) -> int:
        return sum(self._clock.monotonic() - then < 60 for then in list(self._pushed_at))

    def count_push(self) -> None:
        self._pushed_at.append(self._clock.monotonic())

    def acquire(self, timeout: float, on_wait: Callable[[str], None], *, watch: bool = True) -> None:
        """With `watch`, a held lock is watched for a whole lease, even if `timeout` is shorter."""
        began, is_announced = None, False
        seen, seen_since = "", 0.0
        while True:
            tip = self._read()
            # The time is taken after the read, so that a stall cannot make a commit look older than it is.
            now, lock = self._clock.monotonic(), _lock_record(tip)
            began = now if began is None else began
            if tip and tip.id != seen:
                seen, seen_since = tip.id, now
            if tip is None or lock.released or now >= seen_since + lock.seconds:
                if self._take(tip):
                    return
                continue
            holder = describe_holder(tip.files[LOCK_FILE])
            remaining = began + max(timeout, lock.seconds if watch else 0) - now
            if remaining <= 0:
                expiry = f"If that run has died, the next one takes over after watching it for {lock.seconds:g} s."
                raise locked_error(self._location, holder, expiry)
            if not is_announced:
                on_wait(f"{holder}, which is taken over if it shows no life for {lock.seconds:g} s")
                is_announced = True
            pause = min(max(lock.seconds / _POLLS_PER_LEASE, _POLL_SECONDS[0]), _POLL_SECONDS[1])
            self._clock.sleep(min(remaining, seen_since + lock.seconds - now, pause * random.uniform(0.5, 1.5)))

    def ensure_held(self) -> None:
        if self._status.is_overdue():
            self._renew_late()
        self._status.raise_if_lost()

    def stage(self, changes: Changes, *extra_updates: Update) -> None:
        """Queue changes, and updates of other refs, for the next push."""
        with self.editing:
            self.ensure_held()
            self._staged |= changes
            self._extra_ref_updates |= {each.ref: each for each in extra_updates}

    def push(self, changes: Changes) -> None:
        """Push these changes and all staged ones. Success proves that nobody has taken over, and renews the lease."""
        with self.editing:
            self.ensure_held()
            if not self._push(changes):
                self.ensure_held()

    def release(self) -> None:
        """Release the lock. This never raises, because the next run takes over a lease that could not be released."""
        self._released.set()
        with self.editing:
            self._status.lose("it was released")
            if self._may_hold:
                with suppress(StateError):
                    self._push({}, released=True)

    def _take(self, tip: Commit | None) -> bool:
        self._tip, self._may_hold, self.previous = tip, True, lock_file_of(tip)
        self._record |= this_process(self._person, self._clock.now())
        try:
            if not self._push({}):
                self._status.reset()
                return False
        except RemoteError as error:
            # A remote that has refused the lock would refuse its release too.
            self._may_hold = error.is_transient
            if error.is_stale and (tip is None or self._remote.checkout.may_push_elsewhere):
                raise self._invisible_push_error() from None
            raise
        if (tip is None or self._remote.checkout.may_push_elsewhere) and not self._is_visible():
            raise self._invisible_push_error()
        self._restore_destroyed()
        threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
        return True

    def _is_visible(self) -> bool:
        """Whether a fetch shows our lock.

        If not, every later run would think that there is no state. Several attempts give a replica time to catch up.
        """
        return any(_lock_record(self._read()).token == self._token for _ in self._remote.attempts())

    def _restore_destroyed(self) -> None:
        """A stage that is deployed again after a destroy continues from its last state and history."""
        destroyed = self._last_read.destroyed
        self._destroyed_before = set(destroyed)
        if destroyed and self._tip and is_only_a_lock(self._tip.files):
            files = {path: data for path, data in destroyed[max(destroyed)].files.items() if path != LOCK_FILE}
            self.stage(files, *(Update(ref, commit.id, "") for ref, commit in destroyed.items()))

    def _invisible_push_error(self) -> StateError:
        if not self._remote.checkout.may_push_elsewhere:
            return StateError(
                f"The git remote {self._remote.name} hides {self._ref} when it is fetched.", UNHIDE_REMEDY
            )
        return StateError(
            f"What is pushed to the git remote {self._remote.name} does not show when it is fetched.",
            'Its `pushurl` may name another repository. Use a remote with one repository: state = "git:REMOTE".',
        )

    def _keep_renewing(self) -> None:
        """Every push renews the lease, so a separate renewal is needed only when there has been no push for a while."""
        interval = self._seconds / _RENEWALS_PER_LEASE
        # The pause has a minimum, or slow or failing renewals would keep the run's own writes waiting.
        while not self._released.wait(max(interval / 4, interval - self._status.age())):
            with self.editing:
                if self._status.is_lost or self._released.is_set():
                    return
                if self._status.age() >= interval:
                    with suppress(StateError):
                        self._push({}, seconds=DEFAULT_TIMEOUT if self._staged else _RENEWAL_SECONDS)

    def _renew_late(self) -> None:
        """A run that was paused may go on if nobody has taken over, which only a push can prove."""
        with self.editing:
            if self._status.is_overdue():
                with suppress(StateError):
                    self._push({}, seconds=_RENEWAL_SECONDS)
            self._status.lose_if_overdue("remote")

    def _push(self, changes: Changes, *, released: bool = False, seconds: float = DEFAULT_TIMEOUT) -> bool:
        """Push the next commit. Returns False if another run has moved the ref."""
        sent: dict[str, Moment] = {}
        for is_last in self._remote.attempts():
            # Only the first attempt updates other refs or drops the parent commits. A remote that allows only
            # fast-forwards refuses that, and must still save the state and release the lock.
            extra_updates, self._extra_ref_updates = self._extra_ref_updates.values(), {}
            drops_parents = released and not sent
            commit = self._commit(changes, released, None if drops_parents else self._tip)
            sent[commit.id] = self._status.now()
            self.count_push()
            update = Update(self._ref, self._tip.id if self._tip else "", commit.id)
            try:
                self._remote.push(update, *extra_updates, seconds=seconds)
                break
            except RemoteError as error:
                found = self._read_after(error, seconds)
                if found and found.id in sent:
                    commit = found
                    break
                if (found.id if found else "") != update.old:
                    if _lock_record(found).token != self._token:
                        return self._lose_to(found)
                    self._tip = found  # An earlier push of ours landed, though it seemed to fail.
                elif not (error.is_transient or extra_updates or drops_parents):
                    raise
                if is_last:
                    raise
        self._tip, self._staged, self._status.renewed_at = commit, {}, sent[commit.id]
        return True

    def _commit(self, changes: Changes, released: bool, parent: Commit | None) -> Commit:
        """With a parent, a push carries only what has changed.

        Without one, the remote can discard the older commits.
        """
        # The nonce makes every commit new, so a ref never returns to an id that a late push expects.
        record = json.dumps(self._record | {"released": released, "nonce": os.urandom(8).hex()}, indent=1) + "\n"
        files = _changed(self._tip, {**self._staged, **changes, LOCK_FILE: record.encode()})
        return self._remote.commit(files, "The state of an rpctl stage\n", parent)

    def _lose_to(self, tip: Commit | None) -> bool:
        self._may_hold = False
        if tip:
            self._status.lose(f"{describe_holder(tip.files[LOCK_FILE])} took it over")
        elif self._last_read.destroyed.keys() - self._destroyed_before:
            self._status.lose("another run took it over, and left the stage destroyed")
        else:
            self._status.lose("its ref was deleted", is_state_gone=True)
        return False

    def _read(self, seconds: float = DEFAULT_TIMEOUT) -> Commit | None:
        self._last_read = read_stage(self._remote, self._ref, seconds)
        return self._last_read.tip

    def _read_after(self, error: RemoteError, seconds: float) -> Commit | None:
        try:
            return self._read(seconds)
        except RemoteError:
            raise error from None


def _lock_record(tip: Commit | None) -> _LockRecord:
    """Read the lock file. A damaged lock counts as held, and is taken over like any other."""
    record = lock_file_of(tip)
    if isinstance(seconds := record.get("seconds"), int | float) and MIN_LEASE_SECONDS <= seconds <= MAX_LEASE_SECONDS:
        return _LockRecord(str(record.get("token")), seconds, record.get("released") is True)
    return _LockRecord()


def _changed(commit: Commit | None, changes: Changes) -> dict[str, bytes]:
    return {path: data for path, data in {**(commit.files if commit else {}), **changes}.items() if data is not None}
