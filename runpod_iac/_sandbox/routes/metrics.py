"""/v2/serverless/ID/metrics/requests"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import httpx

from runpod_iac._sandbox import job_life, meters
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, Route, invalid, reply, timestamp
from runpod_iac._sandbox.routes.billing import query_time
from runpod_iac._sandbox.routes.endpoints import ENDPOINTS

_INTERVALS = {"1m": 60, "5m": 300, "15m": 900, "30m": 1800, "1h": 3600, "6h": 21600, "12h": 43200, "1d": 86400}
_KEPT = 90 * 86400


class _Request(NamedTuple):
    ended: float
    failed: bool = False
    seconds: float = 0
    delay: float = 0


def _finished(call: Call, endpoint: Row) -> Iterator[_Request]:
    for job in call.account.labelled("jobs", endpoint["id"]):
        if (status := job_life.status(call, job)) in ("COMPLETED", "FAILED"):
            starts, ends = job["run"]["starts"], job["run"]["ends"]
            yield _Request(ends, status == "FAILED", ends - starts, starts - job["created"])
    for minute in call.account.labelled(meters.SERVED, endpoint["id"]):
        yield from [_Request(minute["at"])] * minute["count"]


def _statistics(seconds: list[float]) -> Json:
    times = sorted(round(each * 1000) for each in seconds)
    shares = {f"p{share}": times[len(times) * share // 100] for share in (70, 90, 95, 98)}
    return {"min": times[0], "max": times[-1], "total": sum(times), **shares}


def _record(time: float, requests: list[_Request]) -> Json:
    failed = sum(each.failed for each in requests)
    return {
        "time": timestamp(time, "seconds"),
        "requests": len(requests),
        "completed": len(requests) - failed,
        "failed": failed,
        "retries": 0,
        "executionTimeMs": _statistics([each.seconds for each in requests]),
        "delayTimeMs": _statistics([each.delay for each in requests]),
    }


def _requests(call: Call) -> httpx.Response:
    endpoint, interval = ENDPOINTS.addressed(call), call.query("interval") or "1h"
    if not (step := _INTERVALS.get(interval)):
        raise invalid(f"interval: want one of {', '.join(_INTERVALS)}")
    end = min(query_time(call, "endTime") or call.now, call.now)
    start = query_time(call, "startTime") or (end - 86400) // step * step
    if not call.now - _KEPT <= start < end:
        raise Refusal(400, "startTime must be before endTime, and within the last 90 days")
    buckets: dict[float, list[_Request]] = defaultdict(list)
    for request in _finished(call, endpoint):
        if start <= request.ended < end:
            buckets[request.ended // step * step].append(request)
    first, limit = call.query_integer("cursor", 0, 1, len(buckets)), call.query_integer("limit", 1000, 1, 1000)
    has_more = first + limit < len(buckets)
    return reply(
        {
            "startTime": timestamp(start, "seconds"),
            "endTime": timestamp(end, "seconds"),
            "interval": interval,
            "records": [_record(time, buckets[time]) for time in sorted(buckets)[first : first + limit]],
            "pagination": {"nextCursor": str(first + limit) if has_more else None, "hasNextPage": has_more},
        }
    )


ROUTES = [Route("GET", "/v2/serverless/{id}/metrics/requests", "serverless", _requests)]
