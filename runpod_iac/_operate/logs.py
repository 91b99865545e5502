"""The logs of a workload, whose containers come and go."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import NamedTuple, Self

from runpod_iac._api.client import Api, item_path
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import workers
from runpod_iac._api.logs import MOST_LINES, LogLine, pod_logs, worker_logs
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._operate.tailing import Tail

_SECONDS_BETWEEN_LOOKS = 3.0
_SECONDS_PER_WORKLOAD = 1.5


class Workload(NamedTuple):
    address: str
    id: str


class Origin(NamedTuple):
    workload: Workload
    container: str
    """The id of a worker or of a cluster's member; empty for a pod."""


class Logged(NamedTuple):
    origin: Origin
    line: LogLine


def _origins(api: Api, workload: Workload) -> dict[str, Origin]:
    """By the path of its log, each container that the workload has now."""
    kind, id = kind_of(workload.address), workload.id
    if kind.name == "endpoint":
        return {worker_logs(id, each["id"]): Origin(workload, each["id"]) for each in workers(api, id)}
    if kind.name == "cluster":
        members = api.listing(item_path(kind.collection, id) + "/pods", "pods")
        return {pod_logs(each["id"]): Origin(workload, each["id"]) for each in members}
    return {pod_logs(id): Origin(workload, "")}


def _in_order(api: Api, origins: Mapping[str, Origin], lines: Mapping[str, list[LogLine]]) -> list[Logged]:
    logs = [
        [Logged(origins[path], line._replace(text=api.redact(line.text))) for line in each]
        for path, each in lines.items()
    ]
    return list(heapq.merge(*logs, key=lambda logged: logged.line.time))


def recent(api: Api, workload: Workload, count: int) -> list[Logged]:
    if not (origins := _origins(api, workload)):
        api.say(f"{workload.address} has no workers now, and Runpod lists no past ones. --follow waits for the next.")
        return []
    with closing(Tail(api)) as tail:
        tail.add(origins, count)
        lines = tail.drain(origins)
    errors = {path: feed.error for path, feed in tail.feeds.items() if feed.error}
    for path, error in errors.items():
        message = f"Couldn't read all of the log of {origins[path].container or workload.address}: {error.message}"
        if len(errors) == len(origins) and not any(lines.values()):
            raise RpctlError(message, error.remedy or "It may not have started yet; --follow waits for it.")
        api.say(message)
    return _in_order(api, origins, lines)


class Follower:
    def __init__(self, api: Api, workloads: Iterable[Workload], backfill: int) -> None:
        self.workloads = list(workloads)
        """One that is deleted leaves this list."""
        self._api = api
        self._tail = Tail(api)
        self._backfill = backfill
        self._origins: dict[str, Origin] = {}
        self._next_look = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._tail.close()

    def follow(self, workloads: Iterable[Workload]) -> None:
        self.workloads, self._next_look = list(workloads), 0

    def poll(self, longest: float = 1.0) -> list[Logged]:
        last_words = self._look() if self._api.clock.now() >= self._next_look else {}
        return _in_order(self._api, self._origins, last_words | self._tail.poll(longest))

    def _look(self) -> dict[str, list[LogLine]]:
        is_first, current = not self._next_look and not self._origins, dict[str, Origin]()
        for workload in self.workloads.copy():
            found = self._containers(workload)
            if found is None:
                self._api.say(f"{workload.address} ({workload.id}) has been deleted.")
                self.workloads.remove(workload)
            elif is_first and not found:
                self._api.say(f"{workload.address} has no workers now. Its logs follow once one starts.")
            current |= found or {}
        self._origins |= current
        self._tail.add(current, self._backfill)
        # Whatever starts from now on is shown from its first line.
        self._backfill = MOST_LINES
        pause = max(_SECONDS_BETWEEN_LOOKS, _SECONDS_PER_WORKLOAD * len(self.workloads))
        self._next_look = self._api.clock.now() + pause
        return self._tail.remove(self._tail.feeds.keys() - current.keys())

    def _containers(self, workload: Workload) -> dict[str, Origin] | None:
        feeds = {path: feed for path, feed in self._tail.feeds.items() if self._origins[path].workload == workload}
        try:
            is_suspect = any(feed.error and feed.error.status == 404 for feed in feeds.values())
            if is_suspect and not kind_of(workload.address).get(self._api, workload.id):
                return None
            return _origins(self._api, workload)
        except UnclearError:
            return {path: self._origins[path] for path in feeds}
        except ApiError as error:
            if error.status == 404:
                return None
            raise
