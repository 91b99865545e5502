"""What the account is charged, and the requests that its load balancers have served.

Each billed object has a meter, with the charges from its last change onwards, so no timer is needed. The next change
moves the charges that have passed to `charges`, where they outlive the object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from runpod_iac._sandbox import fleet, pod_life, tasks
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, new_id

SERVED = "served-requests"
_METERS, _CHARGES = "meters", "charges"
_NEVER = 1e12
"""A time in the far future. JSON cannot hold infinity."""
# Runpod's month of storage has 30 days. The prices are USD for a GB and a month.
_MONTH_HOURS = 720
_DISK, _STOPPED_DISK = 0.10, 0.20
_FIRST_TB, _FURTHER, _HIGH_PERFORMANCE = 0.07, 0.05, 0.14


class Charge(NamedTuple):
    """One part of an object's price, over a stretch of time."""

    part: str
    hourly: float
    start: float
    end: float = _NEVER


def _pod(call: Call, pod: Row, start: float) -> Iterator[Charge]:
    doc, gone = pod["doc"], tasks.removal_time(call, pod) or _NEVER
    kept = (doc["mounts"].get("persistent") or {}).get("size", 0)
    stops = min(max(pod_life.billed_until(pod), start), gone)
    yield Charge("gpu" if "gpu" in doc else "cpu", doc["cost"], start, stops)
    yield Charge("disk", (doc["disk"] + kept) * _DISK / _MONTH_HOURS, start, stops)
    yield Charge("disk", kept * _STOPPED_DISK / _MONTH_HOURS, stops, gone)


def _cluster(call: Call, cluster: Row, start: float) -> Iterator[Charge]:
    members = call.account.labelled("cluster-pods", cluster["id"])
    for charge in _pod(call, members[0], start):
        yield charge._replace(hourly=charge.hourly * len(members))


def _worker_price(call: Call, doc: Json) -> float:
    if gpu := doc["gpu"]:
        prices = (card["price"]["serverless"] for card in call.catalog.gpus if card["pool"] == gpu["pools"][0])
        return float(next(prices, 0) * gpu["count"])
    cpu = doc["cpu"][0]
    prices = (each["price"]["serverlessPerVcpu"] for each in call.catalog.cpus if each["id"] == cpu["id"])
    return float(next(prices, 0) * cpu["vcpuCount"])


def _endpoint(call: Call, endpoint: Row, start: float) -> Iterator[Charge]:
    """Always-on workers bill without end. Any other bills from its start until its idle timeout has passed."""
    doc = endpoint["doc"]
    prices = {"gpu" if doc["gpu"] else "cpu": _worker_price(call, doc), "disk": doc["disk"] * _DISK / _MONTH_HOURS}
    for part, hourly in prices.items():
        yield Charge(part, hourly * doc["workers"]["min"], start)
        for worker in fleet.alive(call, endpoint):
            if worker["retires"] is not None:
                idle_at = max(worker["ready"], worker["busy_until"]) + doc["workers"]["idleTimeout"]
                yield Charge(part, hourly, start, min(idle_at, worker["retires"]))


def _volume(call: Call, volume: Row, start: float) -> Iterator[Charge]:
    size = volume["doc"]["size"]
    if volume["doc"]["type"] == "HIGH_PERFORMANCE":
        yield Charge("highPerformance", size * _HIGH_PERFORMANCE / _MONTH_HOURS, start)
    else:
        yield Charge("standard", (min(size, 1000) * _FIRST_TB + max(size - 1000, 0) * _FURTHER) / _MONTH_HOURS, start)


_TARIFFS: dict[str, Callable[[Call, Row, float], Iterator[Charge]]] = {
    "pods": _pod,
    "clusters": _cluster,
    "serverless": _endpoint,
    "network-volumes": _volume,
}


def update(call: Call) -> None:
    """Update the meters of the objects that a request changed."""
    for table, id in dict.fromkeys((table, id) for table, id, _ in call.account.changes if table in _TARIFFS):
        _restart(call, table, id)
    if call.request.url.path.startswith("/lb/") and call.account.get("serverless", id := call.path.get("id", "")):
        minute = int(call.now // 60) * 60
        row = call.account.get(SERVED, f"{id} {minute}") or {"id": f"{id} {minute}", "labels": [id], "count": 0}
        call.account.put(SERVED, row | {"at": minute, "count": row["count"] + 1})


def _restart(call: Call, table: str, id: str) -> None:
    account = call.account
    meter, row = account.get(_METERS, id), account.get(table, id)
    running = [Charge(*each) for each in meter["charges"]] if meter else []
    if passed := [each._replace(end=min(each.end, call.now)) for each in running if each.start < call.now]:
        account.put(_CHARGES, {"id": new_id(), "object": id, "labels": [table], "charges": passed})
    if row:
        coming = _TARIFFS[table](call, row, call.now if meter else row["created"])
        charges = [each for each in coming if each.hourly and each.start < each.end]
        account.put(_METERS, {"id": id, "object": id, "labels": [table], "charges": charges})
    elif meter:
        account.delete(_METERS, id)


def charges(call: Call, table: str) -> Iterator[tuple[str, Charge]]:
    """Every charge of this table's objects, deleted ones too, with the object's id. Some lie in the future."""
    # An account that an earlier release stored has objects with no meter.
    for row in [row for row in call.account.newest_first(table) if not call.account.get(_METERS, row["id"])]:
        _restart(call, table, row["id"])
    for row in [*call.account.labelled(_CHARGES, table), *call.account.labelled(_METERS, table)]:
        yield from ((row["object"], Charge(*each)) for each in row["charges"])
