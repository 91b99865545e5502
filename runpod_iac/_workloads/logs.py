"""Reads the logs of a workload, whose containers can start and stop at any time."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import NamedTuple, Self

from runpod_iac._address import Address
from runpod_iac._api.client import Api, item_path
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import MAX_LINES, masked, pod_logs, worker_logs
from runpod_iac._api.tailing import Tail
from runpod_iac._api.workers import list_workers
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of

_POLL_SECONDS = 3.0
_SECONDS_PER_WORKLOAD = 1.5
_MAX_CHARACTERS = 32 << 20
"""How many characters of earlier lines are held, so that they can be put in order."""


class Workload(NamedTuple):
    """A deployed resource that runs containers."""

    address: Address
    id: str
    sieve: Callable[[Iterable[LogLine]], Iterable[LogLine]] = list
    """Gets each line once, in order and before it is masked, and returns the lines to show."""


class Origin(NamedTuple):
    """The container that a log belongs to."""

    workload: Workload
    container: str
    """The id of a worker or of a cluster's member; empty for a pod."""
    is_standby: bool = False
    """Whether it is a worker that runs no container. Such a worker's log is usually empty."""


class Logged(NamedTuple):
    """A line, cleaned and masked, and where it came from."""

    origin: Origin
    line: LogLine


def _origins(api: Api, workload: Workload) -> dict[str, Origin]:
    """Return each container that the workload has now, keyed by the API path of its log."""
    kind, id = kind_of(workload.address), workload.id
    if kind.name == "endpoint":
        # A standby worker that never started has no log.
        listed = [w for w in list_workers(api, id) if w.started_at or w.state not in ("stopped", "throttled")]
        return {worker_logs(id, w.id): Origin(workload, w.id, not w.has_container) for w in listed}
    if kind.name == "cluster":
        members = api.listing(item_path(kind.collection, id) + "/pods", "pods")
        ids = [str(each["id"]) for each in members if isinstance(each, dict) and each.get("id")]
        return {pod_logs(member): Origin(workload, member) for member in ids}
    return {pod_logs(id): Origin(workload, "")}


def _by_time(lines: Iterable[LogLine]) -> list[tuple[float, LogLine]]:
    """Sort lines by time, since host and container lines arrive separately. A line with no time keeps its place."""
    timed, moment = [], 0.0
    for line in lines:
        moment = line.moment or moment
        timed.append((moment, line))
    return sorted(timed, key=lambda pair: pair[0])


def _in_order(
    api: Api, origins: Mapping[str, Origin], lines: Mapping[str, Iterable[LogLine]], limit: int = 0
) -> list[Logged]:
    """Merge the logs by time. If `limit` is not zero, only that many lines are kept from the end of each log."""
    sifted = {path: origins[path].workload.sieve(lines[path]) for path in lines}
    timed = [(at, path, line) for path in lines for at, line in _by_time(sifted[path])[-limit:]]
    return [Logged(origins[path], masked(api, line)) for _, path, line in sorted(timed, key=lambda each: each[0])]


def _collect(api: Api, batches: Iterable[tuple[str, list[LogLine]]]) -> dict[str, deque[LogLine]]:
    """Collect the newest lines of each log, up to the memory limit."""
    kept: dict[str, deque[LogLine]] = defaultdict(deque)
    size, is_cut = 0, False
    for path, batch in batches:
        lines = kept[path]
        lines += batch
        size += sum(len(line.text) for line in batch)
        while lines and (size > _MAX_CHARACTERS or len(lines) > 2 * MAX_LINES):
            is_cut |= size > _MAX_CHARACTERS
            size -= len(lines.popleft().text)
    if is_cut:
        api.say(f"The log is over {_MAX_CHARACTERS >> 20} MiB, so its oldest lines are left out.")
    return kept


def recent(api: Api, workload: Workload, count: int) -> list[Logged]:
    """Return the last `count` lines of each container."""
    if not (origins := _origins(api, workload)):
        api.say(f"{workload.address} has no workers now, and Runpod lists no past ones. --follow waits for the next.")
        return []
    if not count:
        return []
    standby = {path for path, origin in origins.items() if origin.is_standby}
    with closing(Tail(api)) as tail:
        tail.add(origins, count)
        lines = _collect(api, tail.drain(origins, likely_empty=standby))
    _raise_any_refusal(tail)
    errors = {path: feed.error for path, feed in tail.feeds.items() if feed.error}
    errors = {path: error for path, error in errors.items() if not (path in standby and error.status == 404)}
    for path, error in errors.items():
        message = f"Couldn't read all of the log of {origins[path].container or workload.address}: {error.message}"
        if len(errors) == len(origins) and not lines:
            raise RpctlError(message, error.remedy or "It may not have started yet; --follow waits for it.")
        api.say(message)
    if not (lines or errors):
        api.say(f"Runpod sent no lines for {workload.address}, so its log is empty so far. --follow waits for one.")
    return _in_order(api, origins, lines, count)


def _raise_any_refusal(tail: Tail) -> None:
    for feed in tail.feeds.values():
        if refusal := feed.refusal:
            raise refusal


class Follower:
    """Follows the logs of several workloads, and picks up each new container."""

    def __init__(self, api: Api, workloads: Iterable[Workload], backfill: int) -> None:
        self.workloads = list(workloads)
        """A workload is removed from this list when it is deleted."""
        self._api = api
        self._tail = Tail(api)
        self._backfill = backfill
        self._origins: dict[str, Origin] = {}
        self._next_refresh = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._tail.close()

    def follow(self, workloads: Iterable[Workload]) -> None:
        self.workloads, self._next_refresh = list(workloads), 0

    def poll(self, longest: float = 1.0) -> list[Logged]:
        if self._api.clock.now() >= self._next_refresh and (last_lines := self._refresh()):
            return _in_order(self._api, self._origins, last_lines)
        _raise_any_refusal(self._tail)
        return _in_order(self._api, self._origins, self._tail.poll(longest))

    def _refresh(self) -> Mapping[str, Iterable[LogLine]]:
        """Update the set of containers, and return the last lines of the containers that have gone."""
        is_first, current = not self._next_refresh and not self._origins, dict[str, Origin]()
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
        # A container that starts from now on is shown from its first line.
        self._backfill = MAX_LINES
        pause = max(_POLL_SECONDS, _SECONDS_PER_WORKLOAD * len(self.workloads))
        self._next_refresh = self._api.clock.now() + pause
        return _collect(self._api, self._tail.remove(self._tail.feeds.keys() - current.keys()))

    def _containers(self, workload: Workload) -> dict[str, Origin] | None:
        """Return the workload's containers, or None if the workload has been deleted."""
        known = {path: self._origins[path] for path in self._tail.feeds if self._origins[path].workload == workload}
        try:
            found = _origins(self._api, workload)
            # A pod's log stays open after the pod is deleted, so the pod itself must be read.
            is_pod = pod_logs(workload.id) in known
            return None if is_pod and not kind_of(workload.address).get(self._api, workload.id) else found
        except ApiError as error:
            if isinstance(error, UnclearError) or error.status == 429:
                return known
            if error.status == 404:
                return None
            raise
