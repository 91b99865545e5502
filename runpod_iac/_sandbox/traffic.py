"""Jobs that other callers send to each queue endpoint, at the steady rate of the setting `traffic`.

They are played whenever a request names the endpoint, up to that moment, so no timer is needed. Since they arrive
evenly, the queue is one number: the moment at which its oldest job arrives.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from runpod_iac._sandbox import fleet, images, processes
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call
from runpod_iac._structs import evolve

_QUEUES, _TAKEN = "traffic-queues", "traffic-jobs"
_PLAYED_BACK = 3600
"""After a long pause, only this much is played."""
_FLAKY_EVERY = 3
_FOREVER = 365 * 86400


class Taken(NamedTuple):
    """A job that a worker has taken. Its end may lie in the future."""

    sent: float
    starts: float
    ends: float
    failed: bool


def catch_up(call: Call) -> None:
    endpoint_id = call.path.get("id", "")
    queue = call.account.get(_QUEUES, endpoint_id)
    if not (call.settings.traffic or queue) or not (endpoint := call.account.get("serverless", endpoint_id)):
        return
    doc = endpoint["doc"]
    released = datetime.fromisoformat(endpoint["releases"][0]["createdAt"]).timestamp()
    queue = queue or {"id": endpoint_id, "oldest": released, "until": released, "taken": 0, "free": {}}
    # Real code could make nothing of a made-up input.
    if (
        call.settings.traffic
        and doc["type"] == "QUEUE"
        and doc["workers"]["max"]
        and not processes.runs_code(call, doc)
    ):
        queue = _played(call, endpoint, queue)
    else:
        queue = queue | {"oldest": call.now}
    call.account.put(_QUEUES, queue | {"until": call.now})


def _played(call: Call, endpoint: Row, queue: Row) -> Row:
    since, gap = max(queue["until"], call.now - _PLAYED_BACK), 60 / call.settings.traffic
    oldest, count, free = max(queue["oldest"], call.now - _PLAYED_BACK), queue["taken"], dict(queue["free"])
    workers = [dict(each) for each in fleet.alive(evolve(call, now=since), endpoint)]
    by_minute: dict[int, list[Taken]] = defaultdict(list)
    while (moment := max(oldest, since)) <= call.now:
        starts, worker = _next_turn(workers, free, moment)
        latest = [each for each in workers if not fleet.is_stale(endpoint, each) and _serves_at(each, moment)]
        if (not latest or starts > moment) and len(latest) < min(endpoint["doc"]["workers"]["max"], fleet.MAX_WORKERS):
            workers.append(fleet.on_demand(evolve(call, now=moment), endpoint["doc"]))
            continue
        if not worker or starts > call.now:
            break
        seconds, failed = _outcome(call, endpoint, worker["image"], count)
        by_minute[int((starts + seconds) // 60)].append(Taken(oldest, starts, starts + seconds, failed))
        free[worker["id"]] = starts + seconds
        worker |= fleet.busy_until(endpoint, worker, starts + seconds)
        oldest, count = oldest + gap, count + 1
    for minute, jobs in by_minute.items():
        id = f"{endpoint['id']} {minute}"
        row = call.account.get(_TAKEN, id) or {"id": id, "labels": [endpoint["id"]], "minute": minute, "jobs": []}
        call.account.put(_TAKEN, row | {"jobs": [*row["jobs"], *jobs]})
    played = {each["id"]: each for each in workers}
    if (updated := list(({each["id"]: each for each in endpoint["fleet"]} | played).values())) != endpoint["fleet"]:
        call.account.put("serverless", endpoint | {"fleet": updated})
    return queue | {"oldest": oldest, "taken": count, "free": {id: at for id, at in free.items() if id in played}}


def _serves_at(worker: Json, moment: float) -> bool:
    return worker["retires"] is None or moment < worker["retires"]


def _next_turn(workers: list[Json], free: dict[str, float], moment: float) -> tuple[float, Json | None]:
    """The worker that can first take a job, and when. Of those that are free, it is the one that has waited longest."""
    able = (each for each in workers if not (images.crashes(each["image"]) or images.says(each["image"], "idles")))
    turns = ((max(each["ready"], free.get(each["id"], 0)), each) for each in able)
    in_time = [(at, each) for at, each in turns if _serves_at(each, max(at, moment))]
    at, worker = min(in_time, key=lambda turn: turn[0], default=(math.inf, None))
    return max(at, moment), worker


def _outcome(call: Call, endpoint: Row, image: str, number: int) -> tuple[float, bool]:
    """How long a job runs, and whether it fails."""
    allowed = endpoint["doc"]["timeout"] / 1000 or _FOREVER
    needed = math.inf if images.says(image, "hangs") else call.settings.traffic_job_time
    if images.is_broken(image) or (images.says(image, "flaky") and number % _FLAKY_EVERY == 0):
        return min(needed, 0.1), True
    return min(needed, allowed), needed > allowed


def taken(call: Call, endpoint_id: str, since: float = 0) -> Iterator[Taken]:
    """The jobs that workers have taken, except those that ended in a minute before `since`."""
    for row in call.account.labelled(_TAKEN, endpoint_id):
        if row["minute"] >= since // 60:
            yield from map(Taken._make, row["jobs"])


def untaken(call: Call, endpoint_id: str, moment: float) -> int:
    """The number of jobs that had been sent by this moment, and that still wait."""
    queue = call.account.get(_QUEUES, endpoint_id)
    if not (queue and call.settings.traffic) or moment <= queue["oldest"]:
        return 0
    return math.ceil(float(moment - queue["oldest"]) * call.settings.traffic / 60)
