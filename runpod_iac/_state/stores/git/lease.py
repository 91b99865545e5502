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
from runpod_iac._state.stores.git.layout import LOCK_FILE, StageRefs, is_only_a_lock, read_stage, record_of
from runpod_iac._state.stores.git.refusals import UNHIDE
from runpod_iac._state.stores.git.remote import Commit, Remote, RemoteError, Update
from runpod_iac._state.stores.holder import LONGEST, SHORTEST, describe_holder, locked_error, lost_error, this_process

DEFAULT_SECONDS = 60
"""GitHub recommends at most six pushes a minute to a repository. At this length, renewals take three of them."""
_RENEWALS_PER_LENGTH = 3
_TRUSTED_SHARE = 5 / 6
_POLLS_PER_LENGTH = 20
_POLL_SECONDS = (0.25, 3.0)
# Short enough that, at the default length, a renewal that hangs leaves time for another.
_RENEWAL_SECONDS = 10.0

Changes = Mapping[str, bytes | None]
"""New contents by path. None removes the file."""


class _Terms(NamedTuple):
    token: str = ""
    seconds: float = DEFAULT_SECONDS
    released: bool = False


class Lease:
    """One holding of the lock at `ref`, from `acquire` to `release`. The remote must be open for that long."""

    def __init__(
        self,
        remote: Remote,
        ref: str,
        guards: str,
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
        self._is_state_gone = False
        self._remote = remote
        self._ref = ref
        self._guards = guards
        self._seconds = seconds
        self._clock = clock
        self._token = os.urandom(16).hex()
        self._record: dict[str, object] = {**labels, "token": self._token, "seconds": seconds}
        self._tip: Commit | None = None
        self._staged: dict[str, bytes | None] = {}
        self._riders: dict[str, Update] = {}
        self._may_hold = False
        self._renewed_at = (0.0, 0.0)
        self._pushed_at: deque[float] = deque(maxlen=16)
        self._lost_because = ""
        self._released = threading.Event()

    @property
    def files(self) -> dict[str, bytes]:
        """As they will be after the next push."""
        with self.editing:
            return _changed(self._tip, self._staged)

    @property
    def pushes_in_the_last_minute(self) -> int:
        return sum(self._clock.monotonic() - then < 60 for then in list(self._pushed_at))

    def count_push(self) -> None:
        self._pushed_at.append(self._clock.monotonic())

    def acquire(self, timeout: float, on_wait: Callable[[str], None], *, watch: bool = True) -> None:
        """With `watch`, a lock that is held is watched for one lease, even if `timeout` is shorter."""
        began, is_announced = None, False
        seen, seen_since = "", 0.0
        while True:
            tip = self._read()
            # Taken after the read, so that a stall cannot make a commit look older than it is.
            now, terms = self._clock.monotonic(), _terms(tip)
            began = now if began is None else began
            if tip and tip.id != seen:
                seen, seen_since = tip.id, now
            if tip is None or terms.released or now >= seen_since + terms.seconds:
                if self._take(tip):
                    return
                continue
            holder = describe_holder(tip.files[LOCK_FILE])
            remaining = began + max(timeout, terms.seconds if watch else 0) - now
            if remaining <= 0:
                expiry = f"If that run has died, the next one takes over after watching it for {terms.seconds:g} s."
                raise locked_error(self._guards, holder, expiry)
            if not is_announced:
                on_wait(f"{holder}, which is taken over if it shows no life for {terms.seconds:g} s")
                is_announced = True
            pause = min(max(terms.seconds / _POLLS_PER_LENGTH, _POLL_SECONDS[0]), _POLL_SECONDS[1])
            self._clock.sleep(min(remaining, seen_since + terms.seconds - now, pause * random.uniform(0.5, 1.5)))

    def ensure_held(self) -> None:
        if not self._lost_because and self._is_overdue():
            self._renew_late()
        if self._lost_because:
            raise lost_error(self._guards, self._lost_because, is_state_gone=self._is_state_gone)

    def stage(self, changes: Changes, *riders: Update) -> None:
        """Leave changes, and updates of other refs, to the next push."""
        with self.editing:
            self.ensure_held()
            self._staged |= changes
            self._riders |= {rider.ref: rider for rider in riders}

    def push(self, changes: Changes) -> None:
        """Push these and all that is staged. Success proves that nobody has taken over, and renews the lease."""
        with self.editing:
            self.ensure_held()
            if not self._push(changes):
                self.ensure_held()

    def release(self) -> None:
        """Never raises: a lease that cannot be released is taken over."""
        self._released.set()
        with self.editing:
            self._lost_because = self._lost_because or "it was released"
            if self._may_hold:
                with suppress(StateError):
                    self._push({}, released=True)

    def _take(self, tip: Commit | None) -> bool:
        self._tip, self._may_hold, self.previous = tip, True, record_of(tip)
        self._record |= this_process(self._person, self._clock.now())
        try:
            if not self._push({}):
                self._lost_because, self._is_state_gone = "", False
                return False
        except RemoteError as error:
            # A remote that has refused the lock would refuse its release too.
            self._may_hold = error.may_pass
            if error.is_stale and (tip is None or self._remote.checkout.may_push_elsewhere):
                raise self._pushes_do_not_show() from None
            raise
        if (tip is None or self._remote.checkout.may_push_elsewhere) and not self._is_visible():
            raise self._pushes_do_not_show()
        self._bring_back_destroyed()
        threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
        return True

    def _is_visible(self) -> bool:
        """A state that no fetch shows would be taken for none by every later run. A replica gets time to catch up."""
        return any(_terms(self._read()).token == self._token for _ in self._remote.attempts())

    def _bring_back_destroyed(self) -> None:
        """A stage that was destroyed goes on from its last state and history."""
        destroyed = self._last_read.destroyed
        self._destroyed_before = set(destroyed)
        if destroyed and self._tip and is_only_a_lock(self._tip.files):
            files = {path: data for path, data in destroyed[max(destroyed)].files.items() if path != LOCK_FILE}
            self.stage(files, *(Update(ref, commit.id, "") for ref, commit in destroyed.items()))

    def _pushes_do_not_show(self) -> StateError:
        if not self._remote.checkout.may_push_elsewhere:
            return StateError(f"The git remote {self._remote.name} hides {self._ref} when it is fetched.", UNHIDE)
        return StateError(
            f"What is pushed to the git remote {self._remote.name} does not show when it is fetched.",
            'Its `pushurl` may name another repository. Use a remote with one repository: state = "git:REMOTE".',
        )

    def _keep_renewing(self) -> None:
        """Any push is a renewal, so one of its own is needed only after a silence."""
        interval = self._seconds / _RENEWALS_PER_LENGTH
        # There is always a pause, or renewals that are slow or fail would keep the run's own writes waiting.
        while not self._released.wait(max(interval / 4, interval - self._silence())):
            with self.editing:
                if self._lost_because or self._released.is_set():
                    return
                if self._silence() >= interval:
                    with suppress(StateError):
                        self._push({}, seconds=DEFAULT_TIMEOUT if self._staged else _RENEWAL_SECONDS)

    def _renew_late(self) -> None:
        """A run that was paused may go on if nobody has taken over, which only a push can prove."""
        with self.editing:
            silence = self._silence()
            if not self._lost_because and self._is_overdue():
                with suppress(StateError):
                    self._push({}, seconds=_RENEWAL_SECONDS)
            if not self._lost_because and self._is_overdue():
                self._lost_because = f"no renewal for {silence:.0f} s (the remote was out of reach, or this run paused)"

    def _push(self, changes: Changes, *, released: bool = False, seconds: float = DEFAULT_TIMEOUT) -> bool:
        """False if someone else has moved the ref."""
        sent: dict[str, tuple[float, float]] = {}
        for is_last in self._remote.attempts():
            # Tidying up gets one attempt, so a remote that allows only fast-forwards still saves and frees the state.
            riders, self._riders = self._riders.values(), {}
            drops_log = released and not sent
            commit = self._commit(changes, released, None if drops_log else self._tip)
            sent[commit.id] = self._now()
            self.count_push()
            update = Update(self._ref, self._tip.id if self._tip else "", commit.id)
            try:
                self._remote.push(update, *riders, seconds=seconds)
                break
            except RemoteError as error:
                found = self._read_after(error, seconds)
                if found and found.id in sent:
                    commit = found
                    break
                if (found.id if found else "") != update.old:
                    if _terms(found).token != self._token:
                        return self._lose_to(found)
                    self._tip = found  # An earlier push of ours landed, though it seemed to fail.
                elif not (error.may_pass or riders or drops_log):
                    raise
                if is_last:
                    raise
        self._tip, self._staged, self._renewed_at = commit, {}, sent[commit.id]
        return True

    def _commit(self, changes: Changes, released: bool, parent: Commit | None) -> Commit:
        """With a parent, a push carries only what has changed. With none, the remote can drop the older commits."""
        # The nonce makes every commit new, so a ref never returns to an id that a late push expects.
        record = json.dumps(self._record | {"released": released, "nonce": os.urandom(8).hex()}, indent=1) + "\n"
        files = _changed(self._tip, {**self._staged, **changes, LOCK_FILE: record.encode()})
        return self._remote.commit(files, "The state of an rpctl stage\n", parent)

    def _lose_to(self, tip: Commit | None) -> bool:
        self._may_hold = False
        if self._lost_because:
            return False
        if tip:
            self._lost_because = f"{describe_holder(tip.files[LOCK_FILE])} took it over"
        elif self._last_read.destroyed.keys() - self._destroyed_before:
            self._lost_because = "another run took it over, and left the stage destroyed"
        else:
            self._is_state_gone, self._lost_because = True, "its ref was deleted"
        return False

    def _read(self, seconds: float = DEFAULT_TIMEOUT) -> Commit | None:
        self._last_read = read_stage(self._remote, self._ref, seconds)
        return self._last_read.tip

    def _read_after(self, error: RemoteError, seconds: float) -> Commit | None:
        try:
            return self._read(seconds)
        except RemoteError:
            raise error from None

    def _now(self) -> tuple[float, float]:
        return self._clock.monotonic(), self._clock.now()

    def _silence(self) -> float:
        # The monotonic clock stands still during a suspend, and the wall clock can be set back: believe the later.
        return max(now - then for now, then in zip(self._now(), self._renewed_at, strict=True))

    def _is_overdue(self) -> bool:
        return self._silence() > self._seconds * _TRUSTED_SHARE


def _terms(tip: Commit | None) -> _Terms:
    """A damaged lock counts as held, and is taken over like any other."""
    record = record_of(tip)
    if isinstance(seconds := record.get("seconds"), int | float) and SHORTEST <= seconds <= LONGEST:
        return _Terms(str(record.get("token")), seconds, record.get("released") is True)
    return _Terms()


def _changed(commit: Commit | None, changes: Changes) -> dict[str, bytes]:
    return {path: data for path, data in {**(commit.files if commit else {}), **changes}.items() if data is not None}
