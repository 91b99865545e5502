"""/v2/billing: the meters, summed by object and bucket of time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import httpx

from runpod_iac._sandbox import meters
from runpod_iac._sandbox.account import Json
from runpod_iac._sandbox.call import Call, Refusal, Route, invalid, reply, timestamp

_POSTED_EVERY = 300
_DEFAULT_SECONDS = 30 * 86400
_MAX_BUCKETS = 1000
_SPANS = {"hour": timedelta(hours=1), "day": timedelta(1), "week": timedelta(7), "month": timedelta(31)}
_SPANS["year"] = timedelta(366)


class _Family(NamedTuple):
    """The objects that one route bills. The table's name is also the route's path."""

    table: str
    noun: str
    """The noun in keys such as `podId` and `uniquePodCount`."""
    prefix: str
    """The prefix of its amounts in the account's total, as in `podGpuAmount`."""
    parts: tuple[str, ...]


_FAMILIES = (
    _Family("pods", "pod", "pod", ("gpu", "cpu", "disk")),
    _Family("serverless", "serverless", "serverless", ("gpu", "cpu", "disk", "fee")),
    _Family("network-volumes", "networkVolume", "storage", ("standard", "highPerformance")),
    _Family("clusters", "cluster", "cluster", ("gpu", "disk", "networking")),
)


class _Window(NamedTuple):
    start: float
    end: float
    size: str

    def as_json(self) -> Json:
        return {"startTime": timestamp(self.start, "seconds"), "endTime": timestamp(self.end, "seconds")}


def _capital(word: str) -> str:
    return word[0].upper() + word[1:]


def _bucket_of(moment: float, size: str) -> _Window:
    def floor(time: datetime) -> datetime:
        time = time.replace(minute=0, second=0, microsecond=0, hour=time.hour if size == "hour" else 0)
        if size == "week":
            return time - timedelta(time.weekday())
        return time.replace(day=1, month=1) if size == "year" else time.replace(day=1) if size == "month" else time

    start = floor(datetime.fromtimestamp(moment, UTC))
    return _Window(start.timestamp(), floor(start + _SPANS[size]).timestamp(), size)


def query_time(call: Call, name: str) -> float | None:
    if not (text := call.query(name)):
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if not (time and time.tzinfo and 1971 <= time.year < 9000):
        raise invalid(f"{name}: want an RFC 3339 time")
    return time.timestamp()


def _window(call: Call) -> _Window:
    size, start, end = call.query("bucketSize") or "day", query_time(call, "startTime"), query_time(call, "endTime")
    if size not in _SPANS:
        raise invalid(f"bucketSize: want one of {', '.join(_SPANS)}")
    # The OpenAPI document allows a start without an end, or the reverse, but the live service does not.
    if (start is None) != (end is None):
        raise Refusal(400, "startTime and endTime must be provided together")
    count = call.query_integer("lastN", 0, 1, _MAX_BUCKETS)
    if start and end and (count or start >= end):
        raise Refusal(
            400, "lastN cannot be combined with a time range" if count else "startTime must be before endTime"
        )
    last = _bucket_of(end - 0.001 if end else call.now, size)
    first = last if count else _bucket_of(start or call.now - _DEFAULT_SECONDS, size)
    for _ in range(count - 1):
        first = _bucket_of(max(first.start - 1, 0), size)
    return _Window(first.start, last.end, size)


def _amounts(call: Call, family: _Family, window: _Window) -> dict[tuple[_Window, str], dict[str, float]]:
    """Sum the charges by bucket and id, and then by part. Empty buckets and the newest charges are left out."""
    lag = call.settings.billing_lag
    posted = (call.now - lag) // _POSTED_EVERY * _POSTED_EVERY if lag else call.now
    found: dict[tuple[_Window, str], dict[str, float]] = defaultdict(lambda: dict.fromkeys(family.parts, 0.0))
    for id, charge in meters.charges(call, family.table):
        start, end = max(charge.start, window.start), min(charge.end, window.end, posted)
        while start < end:
            bucket = _bucket_of(start, window.size)
            found[bucket, id][charge.part] += charge.hourly * (min(end, bucket.end) - start) / 3600
            start = bucket.end
    return dict(sorted(found.items()))


def _answer(window: _Window, keys: Iterable[str], records: list[Json], query: Json, more: Json) -> httpx.Response:
    totals = {key: sum(record[key] for record in records) for key in ("totalAmount", *keys)}
    query = window.as_json() | {"bucketSize": window.size} | query
    return reply(
        {"records": records, "metadata": {"query": query, "recordCount": len(records), "totals": totals} | more}
    )


def _by_object(family: _Family, call: Call) -> httpx.Response:
    window, id_key = _window(call), f"{family.noun}Id"
    only = call.query(id_key)
    records = [
        bucket.as_json()
        | {id_key: id, "totalAmount": sum(parts.values())}
        | {f"{part}Amount": amount for part, amount in parts.items()}
        for (bucket, id), parts in _amounts(call, family, window).items()
        if only in ("", id)
    ]
    count = {f"unique{_capital(family.noun)}Count": len({record[id_key] for record in records})}
    return _answer(window, (f"{part}Amount" for part in family.parts), records, {id_key: only} if only else {}, count)


def _whole_account(call: Call) -> httpx.Response:
    window = _window(call)
    keys = ["endpointAmount", *(f"{each.prefix}{_capital(part)}Amount" for each in _FAMILIES for part in each.parts)]
    buckets: dict[_Window, dict[str, float]] = defaultdict(lambda: dict.fromkeys(keys, 0.0))
    for family in _FAMILIES:
        for (bucket, _), parts in _amounts(call, family, window).items():
            for part, amount in parts.items():
                buckets[bucket][f"{family.prefix}{_capital(part)}Amount"] += amount
    records = [at.as_json() | {"totalAmount": sum(parts.values())} | parts for at, parts in sorted(buckets.items())]
    return _answer(window, keys, records, {}, {})


def _public_models(call: Call) -> httpx.Response:
    """Despite its path, this is not about the account's endpoints. The sandbox has no public models to call."""
    return _answer(_window(call), (), [], {}, {})


ROUTES = [
    Route("GET", "/v2/billing", "billing", _whole_account),
    Route("GET", "/v2/billing/endpoints", "billing", _public_models),
    *(Route("GET", f"/v2/billing/{each.table}", "billing", partial(_by_object, each)) for each in _FAMILIES),
]
