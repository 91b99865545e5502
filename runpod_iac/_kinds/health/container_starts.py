"""What Runpod reports about a pod's container: an uptime and a log, but no exit code and no restart count."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from runpod_iac._api.client import Api
from runpod_iac._api.logs import pod_logs, recent_lines
from runpod_iac._api.times import parse_time
from runpod_iac._kinds.schema.kind import Live, dig

OLD_RUNTIME_SECONDS = 40
"""After a restart, Runpod has been seen to report the previous container's runtime for about 30 seconds."""

_CLOCK_TOLERANCE = 3
_LINES_READ = 100
_START = re.compile(r"\s*(re)?start(ing)? container(?!.*: (done|end|finished|success)\s*$)", re.IGNORECASE)
_FAILED_START = re.compile(r"\s*error (starting|creating) container", re.IGNORECASE)
_PULL = re.compile(r"create container|pull|fetching|download|extracting", re.IGNORECASE)


class StartLog(NamedTuple):
    """What the system log says since the pod was last asked to start."""

    starts: int = 0
    last_start: float | None = None
    is_pulling: bool = False
    has_failed: bool = False
    """The last attempt to start the container ended in an error."""


def read_starts(api: Api, pod_id: str, since: float | None) -> StartLog | None:
    """Count the starts since `since`, because the log outlives containers. None if it is empty or cannot be read."""
    log = None
    for line in recent_lines(api, pod_logs(pod_id), "system", _LINES_READ) or []:
        moment = line.moment
        # A line's time may be in whole seconds.
        if since and (moment is None or moment < math.floor(since)):
            continue
        log = log or StartLog()
        if _START.match(line.text):
            log = StartLog(log.starts + 1, moment)
        elif _FAILED_START.match(line.text):
            log = log._replace(has_failed=True)
        elif not log.starts and _PULL.search(line.text):
            log = log._replace(is_pulling=True)
    return log


def uptime_of(live: Live) -> float | None:
    """None while no container is reported. Zero proves nothing: it is seen in restart loops and on working pods."""
    if not isinstance(live.raw.get("runtime"), dict):
        return None
    uptime = dig(live.raw, "runtime.uptime")
    return uptime if isinstance(uptime, int | float) else 0


def start_asked_at(live: Live) -> float | None:
    """When the pod was last asked to start, by Runpod's clock. Its image is pulled after that."""
    return parse_time(live.raw.get("startedAt"))


def restart_asked_at(live: Live) -> float | None:
    """Like `start_asked_at`, but None for a pod's first start, when there is no previous container."""
    asked, created = start_asked_at(live), parse_time(live.raw.get("createdAt"))
    return None if asked is None or created is None or asked - created < 1 else asked


def predates_start(live: Live, now: float) -> bool:
    """Whether the reported container is older than the pod's last start, and so is the previous container."""
    asked = restart_asked_at(live)
    return asked is not None and (uptime_of(live) or 0) > max(now - asked, 0) + _CLOCK_TOLERANCE
