"""What each object has cost in a period, in cents that add up: from Runpod's bill, or else from today's prices."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from datetime import date
from typing import NamedTuple, TypeVar

from runpod_iac._api.billing import DAY, HOUR, Charge, Period, day_of, read_charges, read_total
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._kinds.base import Kind
from runpod_iac._kinds.billing import BILLED, created_at, started_at
from runpod_iac._operate.spending.inventory import MONTH_HOURS, Inventory, is_withheld
from runpod_iac._workers import Workers

K = TypeVar("K", bound=Hashable)

PUBLIC_MODELS, NOT_ITEMISED = "public-models", "not-itemised"


class Line(NamedTuple):
    """What a charge is for: an object of a kind, or one of the two names above."""

    what: str
    id: str | None = None


class Bill(NamedTuple):
    """Cents. The lines and the days have the same sum."""

    lines: dict[Line, int]
    days: dict[date, int]
    is_estimate: bool
    notes: list[str]


def in_cents(amounts: Mapping[K, float], total: int) -> dict[K, int]:
    """Rounded so that they add up to `total`: the spare cents go to those that rounding down cost the most."""
    exact = {key: round(amount * 100, 6) for key, amount in amounts.items()}
    cents = {key: math.floor(amount) for key, amount in exact.items()}
    each, spare = divmod(total - sum(cents.values()), len(cents) or 1)
    neediest = sorted(cents, key=lambda key: cents[key] - exact[key])
    return {key: cents[key] + each + (rank < spare) for rank, key in enumerate(neediest)}


def _cents(amount: float) -> int:
    return math.floor(round(amount * 100, 6) + 0.5)


def read_bill(api: Api, period: Period, inventory: Inventory) -> Bill:
    by_kind: dict[Kind, list[Charge]] = {}
    refusals: dict[str, ApiError] = {}
    with Workers(len(BILLED)) as pool:
        asked = {kind: pool.submit(read_charges, api, at.path, at.id_key, period) for kind, at in BILLED.items()}
        for kind, answer in asked.items():
            try:
                by_kind[kind] = answer.result()
            except ApiError as error:
                refusals[f"{kind.name}s"] = _unless_withheld(error)
    if not by_kind:
        reason = next(iter(refusals.values())).message
        note = (
            f"Couldn't read the bill ({reason}). These are estimates from today's prices, which leave out what was "
            "deleted and what workers cost on demand. For the bill, give the API key the scope billing:read."
        )
        return _summed(_estimates(inventory, period, api.clock.now()), period)._replace(is_estimate=True, notes=[note])
    # It is read last, so that a charge that is posted meanwhile is in the total and not only in a part.
    try:
        total = read_total(api, period)
    except ApiError as error:
        refusals["the whole account"] = _unless_withheld(error)
        total = None
    notes = [f"Couldn't read the bill for {what} ({error.message})." for what, error in refusals.items()]
    if not (total and total.charges):
        notes += [] if total else ["The total is the sum of the parts that were read."]
        return _summed(by_kind, period)._replace(notes=notes)
    lines = _by_line(by_kind) | ({Line(PUBLIC_MODELS): total.public_models} if total.public_models else {})
    whole = math.fsum(charge.amount for charge in total.charges)
    if abs(rest := whole - math.fsum(lines.values())) >= 0.005:
        lines[Line(NOT_ITEMISED)] = lines.get(Line(NOT_ITEMISED), 0) + rest
    return Bill(in_cents(lines, _cents(whole)), _by_day(total.charges, period, _cents(whole)), False, notes)


def _unless_withheld(error: ApiError) -> ApiError:
    """An outage must not pass for a small bill."""
    if not is_withheld(error):
        raise ApiError(f"Couldn't read the bill: {error.message}", error.remedy, error.status) from None
    return error


def _summed(by_kind: Mapping[Kind, list[Charge]], period: Period) -> Bill:
    charges = [charge for each in by_kind.values() for charge in each]
    total = _cents(math.fsum(charge.amount for charge in charges))
    return Bill(in_cents(_by_line(by_kind), total), _by_day(charges, period, total), False, [])


def _by_line(by_kind: Mapping[Kind, list[Charge]]) -> dict[Line, float]:
    lines: dict[Line, float] = defaultdict(float)
    for kind, charges in by_kind.items():
        for charge in charges:
            lines[Line(kind.name, charge.id) if charge.id else Line(NOT_ITEMISED)] += charge.amount
    return lines


def _by_day(charges: list[Charge], period: Period, total: int) -> dict[date, int]:
    """Runpod leaves out a day with no charge."""
    days: dict[date, float] = defaultdict(float)
    for charge in charges:
        days[charge.day] += charge.amount
    return dict(sorted((dict.fromkeys(period.days, 0) | in_cents(days, total)).items()))


def _estimates(inventory: Inventory, period: Period, now: float) -> dict[Kind, list[Charge]]:
    """As if each object had been what it is now since it was created, and a pod had run since its last start."""
    by_kind: dict[Kind, list[Charge]] = defaultdict(list)
    for id, each in inventory.objects.items():
        born = max(created_at(each.live) or (each.owner and each.owner.record.created) or 0, period.start)
        rates = [(each.cost.monthly_storage / MONTH_HOURS, born)]
        rates += [(each.cost.hourly_min, max(started_at(each.live) or 0, born))]
        for day in range(int(min(born, now) // DAY) * DAY, int(now) + 1, DAY):
            amount = sum(hourly * max(min(day + DAY, now) - max(day, since), 0) / HOUR for hourly, since in rates)
            by_kind[each.kind].append(Charge(id, day_of(day), amount))
    return by_kind
