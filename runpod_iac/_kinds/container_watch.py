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
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.container_starts import (
    OLD_RUNTIME_SECONDS,
    StartLog,
    predates_start,
    read_starts,
    start_asked_at,
    uptime_of,
)
from runpod_iac._kinds.starting import Health, Turns

_STEADY_UPTIME = (12, 35, 60)
"""The uptime at which a container is ready, by how often it was restarted. One restart more is a loop."""
_STEADY_LOG = 25
"""How long a log must show no new start, where it is the only sign. Runpod restarts about every 17 seconds."""
_LOG_EVERY, _LOG_EVERY_WHILE_PULLING = 4, 15
_WRITE_TO_WAIT = 2
"""The seconds that usually lie between the write that restarts a container and the start of the wait."""
_RECENT_RESTART = 120

_PULLING = "pulling its image"
_NOT_STARTING = "trying to start its container"
_RESTARTING = "restarting"
_SETTLING = "running, and watched for restarts"


class ContainerWatch:
    """Follows one pod, from the first reading in which its status is RUNNING."""

    def __init__(self, api: Api, turns: Turns, label: str, restarted: Live | None) -> None:
        self._api = api
        self._turns = turns
        self._label = label
        self._restarted = restarted
        self._began = api.clock.now()

        self._uptime: float | None = None
        """In the reading before."""
        self._positive_uptime = 0.0
        self._present_since: float | None = None
        """Since when every reading has had a runtime."""
        self._has_had_container = False
        self._is_old_gone = False
        self._is_rising = False
        self._uptime_restarts = 0

        self._log: StartLog | None = None
        self._log_since: float | None = None
        self._log_read_at = self._log_grew_at = self._began

    def doing(self, live: Live, *, is_last: bool) -> str | None:
        uptime = uptime_of(live)
        may_be_old = self._note_uptime(live, uptime)
        trusted = 0 if may_be_old else uptime or 0
        if trusted >= _STEADY_UPTIME[-1]:
            return None
        if self._is_log_due(uptime, trusted, is_last=is_last):
            self._read_log(live)
        if self._restarts >= len(_STEADY_UPTIME):
            raise self._loop_error()
        if trusted >= _STEADY_UPTIME[self._restarts]:
            return None
        if is_last and self._restarts:
            if self._restarts == 1 and trusted >= _STEADY_UPTIME[0]:
                return None
            raise self._loop_error()
        if trusted > 0 and self._is_rising and not is_last:
            return _RESTARTING if self._restarts else _SETTLING
        if trusted > 0 and is_last:
            return None
        if self._log and self._log.starts:
            return self._by_log(self._log, uptime, is_last=is_last)
        return self._without_signs(uptime, may_be_old=may_be_old, is_last=is_last)

    @property
    def _restarts(self) -> int:
        return max(self._uptime_restarts, self._log.starts - 1 if self._log else 0)

    def _note_uptime(self, live: Live, uptime: float | None) -> bool:
        """Count the restarts that this reading shows. True if its runtime may be that of the container before."""
        now, before, self._uptime = self._api.clock.now(), self._uptime, uptime
        if uptime is None:
            self._present_since, self._is_rising = None, False
            return False
        # Zeros are skipped, because a working container can read zero between two right readings.
        has_fallen = 0 < uptime < self._positive_uptime
        has_come_back = before is None and self._has_had_container and uptime <= self._positive_uptime
        if has_fallen or has_come_back:
            # The first new container is the one that was asked for.
            self._uptime_restarts += self._is_old_gone
            self._is_old_gone = True
        if has_fallen or self._present_since is None:
            self._present_since = now
        self._is_rising = uptime > 0 and uptime != self._positive_uptime
        self._positive_uptime = uptime if uptime > 0 else self._positive_uptime
        self._has_had_container = True
        self._is_old_gone = self._is_old_gone or not self._may_be_old(live, uptime, now)
        return not self._is_old_gone

    def _may_be_old(self, live: Live, uptime: float, now: float) -> bool:
        waited = now - self._began
        if self._restarted and uptime <= 0:
            return waited < OLD_RUNTIME_SECONDS
        if 0 < uptime <= waited + _WRITE_TO_WAIT:
            return False
        return bool(self._restarted) or predates_start(live, now)

    def _has_new_start_time(self, live: Live) -> bool:
        return not self._restarted or start_asked_at(live) != start_asked_at(self._restarted)

    def _is_log_due(self, uptime: float | None, trusted: float, *, is_last: bool) -> bool:
        if trusted >= _STEADY_UPTIME[min(self._restarts, len(_STEADY_UPTIME) - 1)] or (trusted > 0 and is_last):
            # One look at the log catches a restart that fell between two readings.
            return self._turns.take_if_free()
        if trusted > 0 and self._is_rising:
            return False
        is_pulling = uptime is None and not (self._has_had_container or (self._log and self._log.starts))
        every = _LOG_EVERY_WHILE_PULLING if is_pulling else _LOG_EVERY
        if is_due := is_last or self._api.clock.now() - self._log_read_at >= every:
            self._turns.take()
        return is_due

    def _read_log(self, live: Live) -> None:
        if self._log_since is None and self._has_new_start_time(live):
            self._log_since = start_asked_at(live)
        since = self._log_since or (self._began - _WRITE_TO_WAIT if self._restarted else None)
        log = read_starts(self._api, live.id, since)
        self._log_read_at = self._api.clock.now()
        if log and log.starts != (self._log.starts if self._log else 0):
            self._log_grew_at = self._log_read_at
        self._log = log or self._log

    def _by_log(self, log: StartLog, uptime: float | None, *, is_last: bool) -> str | None:
        """The verdict when the uptime says nothing, and the log shows a start."""
        if log.has_failed:
            return _NOT_STARTING
        needed = max(_STEADY_LOG, _STEADY_UPTIME[self._restarts])
        if self._log_read_at - self._log_grew_at >= needed or (is_last and uptime is not None):
            return None
        return _RESTARTING if self._restarts else _NOT_STARTING if uptime is None else _SETTLING

    def _without_signs(self, uptime: float | None, *, may_be_old: bool, is_last: bool) -> str | None:
        """The verdict when neither the uptime nor the log shows that the new container has started."""
        log = self._log or StartLog()
        if log.has_failed or (uptime or 0) < 0:
            return _NOT_STARTING
        if self._present_since is None or (may_be_old and log.is_pulling):
            return _RESTARTING if self._restarts else _PULLING
        needed = OLD_RUNTIME_SECONDS if may_be_old else max(_STEADY_LOG, _STEADY_UPTIME[self._restarts])
        if self._api.clock.now() - self._present_since < needed and not is_last:
            return _RESTARTING if self._restarts else _SETTLING
        self._api.say(f"{self._label} has a container, but neither its uptime nor its log shows whether it stays up.")
        return None

    def _loop_error(self) -> RpctlError:
        return RpctlError(
            f"its container keeps restarting (at least {self._restarts + 1} starts)",
            "Runpod starts a pod's command again whenever it ends, and bills for it. "
            "Fix what ends it, or make it a [task] if it should run once.",
        )


def container_health(api: Api, live: Live) -> Health:
    """From one reading by id of a RUNNING pod, and from its log unless its container has been up for long."""
    now, uptime = api.clock.now(), uptime_of(live)
    may_be_old = predates_start(live, now)
    if uptime and uptime >= _STEADY_UPTIME[-1] and not may_be_old:
        return Health("running")
    log = read_starts(api, live.id, start_asked_at(live)) or StartLog()
    since_start = now - log.last_start if log.last_start else math.inf
    restarts_allowed = 1 if uptime and uptime >= _STEADY_UPTIME[0] else 0
    if log.has_failed or (log.starts - 1 > restarts_allowed and since_start < _RECENT_RESTART):
        return Health("error", "restarting")
    if (uptime is None and not log.starts) or (may_be_old and log.is_pulling):
        return Health("starting", "pulling")
    is_starting = (uptime is None or uptime < 0) and (not log.starts or since_start < _STEADY_LOG)
    return Health("starting" if is_starting else "running")
