"""Deciding whether a pod's container has started and stays up.

A pod's status is RUNNING while its image is pulled, and also while Runpod starts an ending command again and again.
Two other signs exist, and either can be missing or wrong:

- The uptime. A container that has been up for some seconds has started, and an uptime that falls is a restart. But
  it can read zero on a working container, and after a restart it is the old container's for a while.
- The system log, which has a line for each start. But it can be silent, and the key may not be allowed to read it.

So a pod fails only when it was seen to restart, or was never seen to start. Where both signs are missing, a pod that
has a container passes, with a note.
"""

from __future__ import annotations

import math

from runpod_iac._api.client import Api
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.health.container_starts import (
    OLD_RUNTIME_SECONDS,
    StartLog,
    predates_start,
    read_starts,
    restart_asked_at,
    start_asked_at,
    uptime_of,
)
from runpod_iac._kinds.health.starting import Health, Turns
from runpod_iac._kinds.schema.kind import Live

_STEADY_UPTIME = (12, 35, 60)
"""The uptime at which a container counts as ready, after 0, 1 and 2 restarts. A third restart is a loop."""
_STEADY_LOG = 32
"""How long the log must show no new start when there is no uptime. Loops of 17 and 30 seconds have been seen."""
_STEADY_RUNTIME = 25
"""How long a container must be reported when there is neither an uptime nor a log."""
_LOG_EVERY, _LOG_EVERY_WHILE_PULLING = 4, 15
_WRITE_TO_WAIT = 2
"""The seconds that usually lie between the write that restarts a container and the start of the wait."""
_RECENT_RESTART = 120

_PULLING = "pulling its image"
_NOT_STARTING = "trying to start its container"
_REPLACING = "replacing its container"
_RESTARTING = "restarting"
_SETTLING = "running, and watched for restarts"


class _Uptimes:
    """Follows a pod's uptime, to tell which container it belongs to and to count restarts."""

    def __init__(self, began: float, *, was_restarted: bool) -> None:
        self._began = began
        self._was_restarted = was_restarted
        self._last_positive = 0.0
        self._has_seen_old = False

        self.latest: float | None = None
        self.present_since: float | None = None
        """Since when every reading has had a runtime."""
        self.negative_at = -math.inf
        """When the uptime was last below zero, which has been seen only in restart loops."""
        self.has_had_container = False
        self.is_new = False
        """Whether the runtime is known to belong to the new container, and not to the previous one."""
        self.is_rising = False
        self.restarts = 0

    @property
    def trusted(self) -> float:
        return (self.latest or 0) if self.is_new else 0

    def note(self, live: Live, now: float) -> bool:
        """Record a reading, and return whether it shows a restart."""
        before, uptime = self.latest, uptime_of(live)
        self.latest = uptime
        if uptime is None:
            self.present_since, self.is_rising = None, False
            return False
        # Zeros are skipped, because a working container can read zero between two right readings.
        has_fallen = 0 < uptime < self._last_positive
        is_another = has_fallen or (before is None and self.has_had_container and uptime <= self._last_positive)
        is_restart = is_another and self.is_new
        self.restarts += is_restart
        self.is_new = self.is_new or is_another or not self._may_be_old(live, uptime, now)
        if has_fallen or self.present_since is None:
            self.present_since = now
        if uptime < 0 and self.is_new:
            self.negative_at = now
        self.is_rising = uptime > 0 and uptime != self._last_positive
        self._last_positive = uptime if uptime > 0 else self._last_positive
        self.has_had_container = True
        return is_restart

    def _may_be_old(self, live: Live, uptime: float, now: float) -> bool:
        waited = now - self._began
        if uptime > waited + _WRITE_TO_WAIT and (self._was_restarted or predates_start(live, now)):
            # The old container's uptime may stop changing. It must not pass for new, however long the wait lasts.
            self._has_seen_old = True
        return self._has_seen_old or (self._was_restarted and uptime <= 0 and waited < OLD_RUNTIME_SECONDS)


class ContainerWatch:
    """Follows one pod, from the first reading in which its status is RUNNING."""

    def __init__(self, api: Api, turns: Turns, label: str, restarted: Live | None) -> None:
        self._api = api
        self._turns = turns
        self._label = label
        self._restarted = restarted
        self._began = api.clock.now()
        self._uptimes = _Uptimes(self._began, was_restarted=bool(restarted))
        self._log: StartLog | None = None
        self._log_since: float | None = None
        self._log_read_at = self._log_grew_at = self._began

    def activity(self, live: Live, *, is_last: bool) -> str | None:
        uptimes, now = self._uptimes, self._api.clock.now()
        has_restarted = uptimes.note(live, now)
        if (trusted := uptimes.trusted) >= _STEADY_UPTIME[-1]:
            return None
        if has_restarted and self._restarted and now - self._began < OLD_RUNTIME_SECONDS:
            self._confirm_restarts(live)
        elif self._is_log_due(is_last=is_last):
            self._read_log(live)
        if self._restarts >= len(_STEADY_UPTIME):
            raise self._loop_error()
        if trusted >= _STEADY_UPTIME[self._restarts]:
            return None
        if is_last and self._restarts and (self._restarts > 1 or trusted < _STEADY_UPTIME[0]):
            raise self._loop_error()
        if trusted > 0 and (is_last or uptimes.is_rising):
            return None if is_last else self._watching
        if now - uptimes.negative_at < _STEADY_RUNTIME:
            return _RESTARTING if self._restarts else _NOT_STARTING
        if self._log and self._log.starts:
            return self._activity_from_log(self._log, is_last=is_last)
        return self._activity_without_evidence(is_last=is_last)

    @property
    def _restarts(self) -> int:
        return max(self._uptimes.restarts, self._log.starts - 1 if self._log else 0)

    @property
    def _watching(self) -> str:
        return _RESTARTING if self._restarts else _SETTLING

    def _confirm_restarts(self, live: Live) -> None:
        """Check a restart against the log.

        Just after an update it may be the old container's, whose loop the update fixes.
        """
        self._turns.take()
        self._read_log(live)
        if self._log:
            self._uptimes.restarts = min(self._uptimes.restarts, max(self._log.starts - 1, 0))

    def _has_new_start_time(self, live: Live) -> bool:
        return not self._restarted or start_asked_at(live) != start_asked_at(self._restarted)

    def _is_log_due(self, *, is_last: bool) -> bool:
        """Whether to read the log now. If so, this has already taken a turn for the request."""
        uptimes = self._uptimes
        needed = _STEADY_UPTIME[min(self._restarts, len(_STEADY_UPTIME) - 1)]
        if uptimes.trusted >= needed or (uptimes.trusted > 0 and is_last):
            # One look at the log catches a restart that fell between two readings.
            return self._turns.take_if_free()
        if uptimes.trusted > 0 and uptimes.is_rising:
            return False
        has_started = uptimes.has_had_container or (self._log and self._log.starts)
        every = _LOG_EVERY if has_started else _LOG_EVERY_WHILE_PULLING
        if is_due := is_last or self._api.clock.now() - self._log_read_at >= every:
            self._turns.take()
        return is_due

    def _read_log(self, live: Live) -> None:
        if self._log_since is None and self._has_new_start_time(live):
            # The whole log of a new pod counts, so its machine's clock does not have to agree with Runpod's.
            self._log_since = start_asked_at(live) if self._restarted else restart_asked_at(live)
        since = self._log_since or (self._began - _WRITE_TO_WAIT if self._restarted else None)
        log = read_starts(self._api, live.id, since)
        self._log_read_at = self._api.clock.now()
        if log and log.starts != (self._log.starts if self._log else 0):
            self._log_grew_at = self._log_read_at
        self._log = log or self._log

    def _activity_from_log(self, log: StartLog, *, is_last: bool) -> str | None:
        """Return the pod's activity when the log shows a start and there is no usable uptime."""
        if log.has_failed:
            return _NOT_STARTING
        has_container = self._uptimes.latest is not None
        needed = max(_STEADY_LOG, _STEADY_UPTIME[self._restarts])
        if self._log_read_at - self._log_grew_at >= needed or (is_last and has_container):
            return None
        return self._watching if has_container or self._restarts else _NOT_STARTING

    def _activity_without_evidence(self, *, is_last: bool) -> str | None:
        """Return the pod's activity when neither the uptime nor the log shows that the new container has started."""
        log, uptimes = self._log or StartLog(), self._uptimes
        if log.has_failed or (uptimes.latest or 0) < 0:
            return _NOT_STARTING
        if uptimes.present_since is None or (log.is_pulling and not uptimes.is_new):
            return _RESTARTING if self._restarts else _PULLING
        needed = max(_STEADY_RUNTIME, _STEADY_UPTIME[self._restarts]) if uptimes.is_new else OLD_RUNTIME_SECONDS
        if self._api.clock.now() - uptimes.present_since < needed and not is_last:
            return self._watching if uptimes.is_new else _REPLACING
        self._api.say(f"{self._label} has a container, but neither its uptime nor its log shows whether it stays up.")
        return None

    def _loop_error(self) -> RpctlError:
        return RpctlError(
            f"its container keeps restarting (at least {self._restarts + 1} starts)",
            "Runpod starts a pod's command again whenever it ends, and bills for it. "
            "Fix what ends it, or make it a [task] if it should run once.",
        )


def container_health(api: Api, live: Live) -> Health:
    """Judge a RUNNING pod from one read by id. Its log is read too, unless the container has been up for long."""
    now, uptime = api.clock.now(), uptime_of(live)
    may_be_old = predates_start(live, now)
    if uptime and uptime >= _STEADY_UPTIME[-1] and not may_be_old:
        return Health("running")
    log = read_starts(api, live.id, restart_asked_at(live)) or StartLog()
    since_start = now - log.last_start if log.last_start else math.inf
    is_steady = not may_be_old and (uptime or 0) >= _STEADY_UPTIME[0]
    # The log's times come from another clock, so they are used only when the uptime is zero, which a working container
    # can report.
    is_recent = uptime != 0 or since_start < _RECENT_RESTART or log.starts > len(_STEADY_UPTIME)
    if log.has_failed or (log.starts > (2 if is_steady else 1) and is_recent):
        return Health("error", "restarting")
    if not log.starts and (uptime is None or (may_be_old and log.is_pulling)):
        return Health("starting", "pulling")
    is_early = not log.starts or since_start < _STEADY_LOG
    return Health("starting" if (is_early if uptime is None else uptime < 0) else "running")
