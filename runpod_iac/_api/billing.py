"""Runpod's billing routes, and its count of an endpoint's requests."""

from __future__ import annotations

from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import TRY_AGAIN, ApiError, TooLargeError
from runpod_iac._api.times import parse_time, timestamp

HOUR, DAY = 3600, 86400
METRICS_DAYS = 89
"""Runpod keeps 90 days, and refuses a window that starts earlier by its own clock."""

_TOTAL = "/v2/billing"
_PUBLIC_MODELS = "/v2/billing/endpoints"
_MAX_AMOUNT = 1e12


class Period(NamedTuple):
    """Whole buckets of the bill, in seconds since the epoch. Runpod widens any other range to them."""

    start: int
    end: int
    step: int

    @classmethod
    def covering(cls, start: float, now: float, step: int) -> Period:
        return cls(int(start // step) * step, int(now // step + 1) * step, step)

    @property
    def days(self) -> list[date]:
        return [day_of(day * DAY) for day in range(self.start // DAY, (self.end - 1) // DAY + 1)]


class Charge(NamedTuple):
    """The USD charged for one object on one day in UTC."""

    id: str
    day: date
    amount: float
    is_longer: bool = False
    """Runpod summed more than a day, and `day` is the first of them."""


class Total(NamedTuple):
    """The account's whole bill."""

    charges: list[Charge]
    public_models: float
    """The part that is for calls to Runpod's own models. Runpod calls them endpoints."""


def day_of(moment: float) -> date:
    return datetime.fromtimestamp(moment, UTC).date()


def read_charges(api: Api, path: str, id_key: str, period: Period) -> list[Charge]:
    """A charge that names no object has an empty id."""
    return [_charge(path, record, str(record.get(id_key) or "")) for record in _records(api, path, period)]


def read_total(api: Api, period: Period) -> Total:
    records = _records(api, _TOTAL, period)
    public_models = sum(_number(_TOTAL, record.get("endpointAmount") or 0) for record in records)
    return Total([_charge(_TOTAL, record, "") for record in records], public_models)


def read_public_models(api: Api, period: Period) -> list[Charge]:
    """Read the charges for public models. The total includes them, so this is needed only if it cannot be read."""
    return [_charge(_PUBLIC_MODELS, record, "") for record in _records(api, _PUBLIC_MODELS, period)]


def count_requests(api: Api, endpoint_path: str, start: float, end: float) -> float:
    path = f"{endpoint_path}/metrics/requests"
    query = {"startTime": timestamp(start), "endTime": timestamp(end), "interval": "1d"}
    return sum(_number(path, record.get("requests")) for record in _every_page(api, path, query))


def _records(api: Api, path: str, period: Period) -> list[Json]:
    """These routes take no page size, so an answer that is too large is asked for in halves."""
    start, end, step = period
    # Runpod refuses a start without an end, although its document allows that.
    query = {"startTime": timestamp(start), "endTime": timestamp(end), "bucketSize": "day" if step == DAY else "hour"}
    try:
        return _every_page(api, path, query)
    except ApiError as error:
        if not (error.status == 413 or isinstance(error, TooLargeError)) or end - start == step:
            raise
    middle = start + (end - start) // step // 2 * step
    return _records(api, path, Period(start, middle, step)) + _records(api, path, Period(middle, end, step))


def _every_page(api: Api, path: str, query: dict[str, str]) -> list[Json]:
    """Read all records. The bill has no pages today, but a first page must never be taken for the whole bill."""
    records = api.listing(path, "records", query)
    if not all(isinstance(record, dict) for record in records):
        raise _unreadable(path)
    return records


def _charge(path: str, record: Json, id: str) -> Charge:
    if (start := parse_time(record.get("startTime"))) is None:
        raise _unreadable(path)
    is_longer = (parse_time(record.get("endTime")) or start) - start >= 2 * DAY
    return Charge(id, day_of(start), _number(path, record.get("totalAmount")), is_longer)


def _number(path: str, value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < _MAX_AMOUNT:
        raise _unreadable(path)
    return float(value)


def _unreadable(path: str) -> ApiError:
    return ApiError(f"Runpod's answer to GET {path} is in a form that this rpctl cannot read", TRY_AGAIN)
