"""An endpoint's numbers: /v2/serverless/ID/metrics, and the job API's `health`. All of them lag."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import httpx

from runpod_iac._sandbox import fleet, job_life, meters, traffic
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, Route, invalid, reply, timestamp
from runpod_iac._sandbox.routes import workers
from runpod_iac._sandbox.routes.billing import query_time
from runpod_iac._sandbox.routes.endpoints import ENDPOINTS
from runpod_iac._sandbox.traffic import Taken
from runpod_iac._structs import evolve

_INTERVALS = {"1m": 60, "5m": 300, "15m": 900, "30m": 1800, "1h": 3600, "6h": 21600, "12h": 43200, "1d": 86400}
_KEPT = 90 * 86400
_STATUSES = ("running", "idle", "initializing", "throttled", "unhealthy")


class _Window(NamedTuple):
    start: float
    end: float
    interval: str

    @property
    def step(self) -> int:
        return _INTERVALS[self.interval]

    def bucket(self, moment: float) -> float:
        return moment // self.step * self.step


_Series = Callable[[Call, Row, _Window], dict[float, Json]]
"""Returns the records of a window, by the start of their bucket."""


def _window(call: Call) -> tuple[_Window, int]:
    """The window that a request asks for, and its first record. A cursor keeps the window of the first page."""
    start, end, interval = query_time(call, "startTime"), query_time(call, "endTime"), call.query("interval")
    if interval and interval not in _INTERVALS:
        raise invalid(f"interval: want one of {', '.join(_INTERVALS)}")
    if cursor := call.query("cursor"):
        try:
            first, kept_start, kept_end, kept_interval = cursor.split("_")
            window, place = _Window(float(kept_start), float(kept_end), kept_interval), int(first)
        except ValueError:
            raise invalid("cursor: malformed") from None
        given = _Window(start or window.start, min(end or window.end, window.end), interval or window.interval)
        if given != window or kept_interval not in _INTERVALS or not call.now - 2 * _KEPT < window.start < window.end:
            raise invalid("cursor: it was issued for another window")
        return window, max(place, 0)
    end, step = min(end or call.now, call.now), _INTERVALS[interval or "1h"]
    start = start or (end - 86400) // step * step
    if not call.now - _KEPT <= start < end:
        raise Refusal(400, "startTime must be before endTime, and within the last 90 days")
    return _Window(start, end, interval or "1h"), 0


def _page(series: _Series, call: Call) -> httpx.Response:
    endpoint, (window, first) = ENDPOINTS.addressed(call), _window(call)
    shown = series(call, endpoint, window._replace(end=min(window.end, call.now - call.settings.metrics_lag)))
    after = first + call.query_integer("limit", 1000, 1, 1000)
    cursor = "_".join(map(str, (after, *window))) if after < len(shown) else None
    return reply(
        {
            "startTime": timestamp(window.start, "seconds"),
            "endTime": timestamp(window.end, "seconds"),
            "interval": window.interval,
            "records": [{"time": timestamp(time, "seconds"), **shown[time]} for time in sorted(shown)[first:after]],
            "pagination": {"nextCursor": cursor, "hasNextPage": cursor is not None},
        }
    )


def _statistics(seconds: list[float]) -> Json:
    times = sorted(round(each * 1000) for each in seconds)
    shares = {f"p{share}": times[len(times) * share // 100] for share in (70, 90, 95, 98)}
    return {"min": times[0], "max": times[-1], "total": sum(times), **shares}


def _finished(call: Call, endpoint: Row, since: float) -> Iterator[Taken]:
    for job in call.account.labelled("jobs", endpoint["id"]):
        if (status := job_life.status(call, job)) in ("COMPLETED", "FAILED"):
            yield Taken(job["created"], job["run"]["starts"], job["run"]["ends"], status == "FAILED")
    for minute in call.account.labelled(meters.SERVED, endpoint["id"]):
        yield from [Taken(minute["at"], minute["at"], minute["at"], False)] * minute["count"]
    yield from traffic.taken(call, endpoint["id"], since)


def _requests(call: Call, endpoint: Row, window: _Window) -> dict[float, Json]:
    buckets: dict[float, list[Taken]] = defaultdict(list)
    for job in _finished(call, endpoint, window.start):
        if window.start <= job.ends < window.end:
            buckets[window.bucket(job.ends)].append(job)
    return {
        time: {
            "requests": len(jobs),
            "completed": sum(not job.failed for job in jobs),
            "failed": sum(job.failed for job in jobs),
            "retries": 0,
            "executionTimeMs": _statistics([job.ends - job.starts for job in jobs]),
            "delayTimeMs": _statistics([job.starts - job.sent for job in jobs]),
        }
        for time, jobs in buckets.items()
    }


def _cold_starts(call: Call, endpoint: Row, window: _Window) -> dict[float, Json]:
    """Runpod leaves out the time before the container starts, which here is the first half."""
    buckets: dict[float, list[float]] = defaultdict(list)
    for worker in endpoint["fleet"]:
        if window.start <= worker["ready"] < window.end:
            buckets[window.bucket(worker["ready"])].append((worker["ready"] - worker["started"]) / 2)
    return {time: {"count": len(each), "durationMs": _statistics(each)} for time, each in buckets.items()}


def _worker_counts(call: Call, endpoint: Row, window: _Window) -> dict[float, Json]:
    """Each bucket has its last snapshot, as far as the workers that are still remembered show it."""
    records, time = {}, window.bucket(max(window.start, endpoint["created"]))
    jobs = list(_finished(call, endpoint, window.start))
    while time < window.end:
        then = evolve(call, now=min(time + window.step, window.end))
        started = [worker for worker in fleet.alive(then, endpoint) if worker["started"] <= then.now]
        # A worker remembers only its last job, so the jobs themselves tell how many workers were busy.
        if counts := Counter(fleet.status(then, endpoint, worker | {"busy_until": 0}).lower() for worker in started):
            busy = min(counts["idle"], sum(job.starts <= then.now < job.ends for job in jobs))
            counts.update(idle=-busy, running=busy)
            records[time] = {status: counts[status] for status in _STATUSES}
        time += window.step
    return records


def _health(call: Call) -> httpx.Response:
    endpoint = ENDPOINTS.addressed(call)
    if endpoint["doc"]["type"] != "QUEUE":
        raise Refusal(404, "a load balancer has no queue")
    then = evolve(call, now=call.now - call.settings.health_lag)
    counts = Counter({"IN_QUEUE": traffic.untaken(call, endpoint["id"], then.now)})
    for job in call.account.labelled("jobs", endpoint["id"]):
        if job["created"] <= then.now:
            was_cancelled = (job["cancelled"] or math.inf) <= then.now
            counts[job_life.status(then, job if was_cancelled else job | {"cancelled": None})] += 1
    for each in traffic.taken(call, endpoint["id"]):
        if each.sent <= then.now:
            ended = "FAILED" if each.failed else "COMPLETED"
            counts[ended if each.ends <= then.now else "IN_PROGRESS" if each.starts <= then.now else "IN_QUEUE"] += 1
    jobs = {
        "completed": counts["COMPLETED"],
        "failed": counts["FAILED"] + counts["TIMED_OUT"],
        "inProgress": counts["IN_PROGRESS"],
        "inQueue": counts["IN_QUEUE"],
        "retried": 0,
    }
    return reply({"jobs": jobs, "workers": workers.summary(call, endpoint)})


_SERIES: dict[str, _Series] = {"requests": _requests, "cold-starts": _cold_starts, "workers": _worker_counts}
ROUTES = [
    *(
        Route("GET", f"/v2/serverless/{{id}}/metrics/{name}", "serverless", partial(_page, series))
        for name, series in _SERIES.items()
    ),
    Route("GET", "/jobs/{id}/health", "", _health),
]
