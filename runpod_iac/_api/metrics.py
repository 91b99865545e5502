"""The numbers of a queue endpoint: its finished jobs by the minute, and what its queue holds now. Both lag."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.errors import TRY_AGAIN, ApiError, UnclearError
from runpod_iac._api.times import parse_time, timestamp

MINUTE = 60
READ_SECONDS = 20
"""Numbers are read again and again, so one slow answer is not worth waiting for."""
_CLOCK_TOLERANCE = 30
_CLOCK_ERROR = 2
"""How far `Metrics.now` may be ahead. Runpod refuses a window that starts in its future."""


class Minute(NamedTuple):
    """The jobs that finished in one minute of Runpod's clock. It does not say which release ran them."""

    start: float
    done: int
    failed: int
    shortest: float | None
    """The seconds that the quickest job ran, if Runpod says."""
    longest: float
    longest_wait: float
    worked: float
    """The seconds that all of its jobs ran together."""


class Tally(NamedTuple):
    done: int = 0
    failed: int = 0

    @classmethod
    def of(cls, minutes: Iterable[Minute]) -> Tally:
        minutes = list(minutes)
        return cls(sum(each.done for each in minutes), sum(each.failed for each in minutes))

    @classmethod
    def of_latest(cls, minutes: Iterable[Minute], jobs: int) -> Tally:
        """Count back from the last minute, until there are this many jobs."""
        done = failed = 0
        for minute in sorted(minutes, key=lambda minute: -minute.start):
            if done + failed < jobs:
                done, failed = done + minute.done, failed + minute.failed
        return cls(done, failed)

    def beyond(self, other: Tally) -> Tally:
        return Tally(max(self.done - other.done, 0), max(self.failed - other.failed, 0))

    @property
    def total(self) -> int:
        return self.done + self.failed

    @property
    def failed_share(self) -> float:
        return self.failed / (self.total or 1)


class QueueHealth(NamedTuple):
    waiting: int
    running: int
    finished: Tally
    """Runpod does not say since when it counts these, so only a rise means anything."""


class Metrics:
    """Reads finished jobs. Each answer tells the time on Runpod's clock, from which this machine's may be far off."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._runpod_is_ahead = 0.0
        self._cuts_minutes = False
        self.requests = 0

    def now(self) -> float:
        """The time on Runpod's clock as of the latest answer. It errs on the late side."""
        return self._api.clock.now() + self._runpod_is_ahead

    def recent(self, endpoint_id: str, seconds: float) -> list[Minute]:
        """The minutes of the last `seconds` in which jobs finished."""
        path, believed = _path(endpoint_id), self._runpod_is_ahead
        try:
            minutes = self._since(path, (self.now() - seconds) // MINUTE * MINUTE)
            if abs(self._runpod_is_ahead - believed) <= _CLOCK_TOLERANCE:
                return minutes
        except ApiError as error:
            if error.status not in (400, 422):
                raise
            # The start may lie in Runpod's future, or too far in its past. A question with no times is always valid.
            self._page(path, {"interval": "1d"})
        return self._since(path, (self.now() - seconds) // MINUTE * MINUTE)

    def after(self, endpoint_id: str, moment: float) -> list[Minute]:
        """Only jobs that surely finished after this moment, so the first minute may be a part of one.

        Runpod does not say what it makes of a window that starts within a minute. So that minute is left out, unless
        a later start has been seen to give fewer of its jobs.
        """
        path, start = _path(endpoint_id), math.ceil(moment)
        if (last_second := math.floor(self.now() - _CLOCK_ERROR)) <= start:
            return []
        minutes = self._since(path, start)
        cut = Tally.of(each for each in minutes if each.start < start)
        if cut.total and not self._cuts_minutes:
            later = self._since(path, min(last_second, start // MINUTE * MINUTE + MINUTE - 1))
            self._cuts_minutes = Tally.of(each for each in later if each.start < start).total < cut.total
        return [each for each in minutes if each.start >= start or self._cuts_minutes]

    def _since(self, path: str, start: float) -> list[Minute]:
        query = {"startTime": timestamp(start), "interval": "1m"}
        page = self._page(path, query)
        paging = page.get("pagination") or {}
        is_whole = isinstance(page.get("records"), list) and isinstance(paging, dict) and not paging.get("nextCursor")
        return [_minute(each) for each in (page["records"] if is_whole else self._api.listing(path, "records", query))]

    def _page(self, path: str, query: dict[str, str]) -> Json:
        asked_at = self._api.clock.now()
        self.requests += 1
        page = self._api.get(path, query, timeout=READ_SECONDS)
        if (end := parse_time(page.get("endTime"))) is None:
            raise _unreadable("metrics")
        # The window ends at the moment of the answer, which may be rounded down to a second.
        self._runpod_is_ahead = end + 1 - asked_at
        return page


def queue_health(api: Api, url: str) -> QueueHealth:
    """This asks the job API, so it costs none of the management API's quota."""
    jobs = api.get(url, timeout=READ_SECONDS).get("jobs")
    waiting, running, done, failed = _counts(jobs, "health", "inQueue", "inProgress", "completed", "failed")
    return QueueHealth(waiting, running, Tally(done, failed))


def _path(endpoint_id: str) -> str:
    return f"{item_path('/v2/serverless', endpoint_id)}/metrics/requests"


def _minute(record: Any) -> Minute:
    done, failed = _counts(record, "metrics", "completed", "failed")
    if (start := parse_time(record.get("time"))) is None:
        raise _unreadable("metrics")
    ran, waited = record.get("executionTimeMs"), record.get("delayTimeMs")
    longest, longest_wait, worked = _seconds(ran, "max"), _seconds(waited, "max"), _seconds(ran, "total")
    return Minute(start, done, failed, _seconds(ran, "min"), longest or 0, longest_wait or 0, worked or 0)


def _counts(table: Any, route: str, *keys: str) -> list[int]:
    """A missing count is never taken for zero, because that would make a failing endpoint look sound."""
    counts = [table.get(key) if isinstance(table, dict) else None for key in keys]
    if len(valid := [int(each) for each in counts if each is not None and _is_amount(each)]) < len(keys):
        raise _unreadable(route)
    return valid


def _seconds(statistics: Any, key: str) -> float | None:
    return statistics[key] / 1000 if isinstance(statistics, dict) and _is_amount(statistics.get(key)) else None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e15


def _unreadable(route: str) -> UnclearError:
    return UnclearError(f"Runpod reports the endpoint's {route} in a form that this rpctl cannot read", TRY_AGAIN)
