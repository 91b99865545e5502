"""What each object has cost in a period, from Runpod's bill or else estimated from today's prices."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from datetime import date
from typing import NamedTuple, TypeVar

from runpod_iac._api.billing import DAY, HOUR, Charge, Period, day_of, read_charges, read_public_models, read_total
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._commands.cost.billed_kinds import BILLED
from runpod_iac._commands.cost.inventory import MONTH_HOURS, Inventory, is_forbidden
from runpod_iac._kinds.health.boots import created_at, started_at
from runpod_iac._threads import ThreadPool

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

PUBLIC_MODELS, NOT_ITEMISED = "public-models", "not-itemised"


class Line(NamedTuple):
    """What a charge is for: an object of a kind, or one of the two names above."""

    what: str
    id: str | None = None


class Bill(NamedTuple):
    """The amounts in cents. The lines and the days have the same sum."""

    lines: dict[Line, int]
    days: dict[date, int]
    is_estimate: bool
    notes: list[str]


def in_cents(amounts: Mapping[K, float], total: int) -> dict[K, int]:
    """Round dollars to cents that add up to `total`. The spare cents go to the amounts with the largest remainders."""
    exact = {key: round(amount * 100, 6) for key, amount in amounts.items()}
    cents = {key: math.floor(amount) for key, amount in exact.items()}
    each, spare = divmod(total - sum(cents.values()), len(cents) or 1)
    by_remainder = sorted(cents, key=lambda key: cents[key] - exact[key])
    return {key: cents[key] + each + (rank < spare) for rank, key in enumerate(by_remainder)}


def _cents(amount: float) -> int:
    return math.floor(round(amount * 100, 6) + 0.5)


def read_bill(api: Api, period: Period, inventory: Inventory) -> Bill:
    refusals: dict[str, ApiError] = {}

    def unless_forbidden(what: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except ApiError as error:
            # Any other failure stops the report, because a missing part would look like a small bill.
            if not is_forbidden(error):
                raise ApiError(f"Couldn't read the bill: {error.message}", error.remedy, error.status) from None
            refusals[what] = error
            return None

    with ThreadPool(len(BILLED)) as pool:
        asked = {kind.name: pool.submit(read_charges, api, at.path, at.id_key, period) for kind, at in BILLED.items()}
        answers = {name: unless_forbidden(f"{name}s", answer.result) for name, answer in asked.items()}
    parts = {name: charges for name, charges in answers.items() if charges is not None}
    # The total is read last, so that it includes every charge that the parts include.
    total = unless_forbidden("the whole account", lambda: read_total(api, period))
    if not (parts or total):
        return _estimated(inventory, period, api.clock.now(), refusals["the whole account"])
    if not total:
        parts[PUBLIC_MODELS] = unless_forbidden("public models", lambda: read_public_models(api, period)) or []
    charges = total.charges if total and total.charges else [each for part in parts.values() for each in part]
    lines = _by_line(parts) | ({Line(PUBLIC_MODELS): total.public_models} if total and total.public_models else {})
    notes = [f"Couldn't read the bill for {what} ({error.message})." for what, error in refusals.items()]
    notes += [] if total else ["The total is the sum of the parts that were read."]
    if any(charge.is_longer for part in (charges, *parts.values()) for charge in part):
        notes.append("Runpod summed several days at once. Each sum is shown on its first day, which may be earlier.")
    return _balanced(lines, charges, period)._replace(notes=notes)


def _balanced(lines: dict[Line, float], charges: list[Charge], period: Period) -> Bill:
    """The charges give the total and the days. If the lines add up to less, the difference becomes a line too."""
    whole = math.fsum(charge.amount for charge in charges)
    if abs(rest := whole - math.fsum(lines.values())) >= 0.005:
        lines = lines | {Line(NOT_ITEMISED): lines.get(Line(NOT_ITEMISED), 0) + rest}
    return Bill(in_cents(lines, _cents(whole)), _by_day(charges, period, _cents(whole)), False, [])


def _by_line(parts: Mapping[str, list[Charge]]) -> dict[Line, float]:
    lines: dict[Line, float] = defaultdict(float)
    for what, charges in parts.items():
        for charge in (charge for charge in charges if charge.id or charge.amount):
            is_itemised = charge.id or what == PUBLIC_MODELS
            lines[Line(what, charge.id or None) if is_itemised else Line(NOT_ITEMISED)] += charge.amount
    return lines


def _by_day(charges: list[Charge], period: Period, total: int) -> dict[date, int]:
    """Runpod leaves out a day with no charge."""
    days: dict[date, float] = defaultdict(float)
    for charge in charges:
        days[charge.day] += charge.amount
    return dict(sorted((dict.fromkeys(period.days, 0) | in_cents(days, total)).items()))


def _estimated(inventory: Inventory, period: Period, now: float, refusal: ApiError) -> Bill:
    """Estimate the bill as if no object had changed since it was created, and each pod had run since its last start."""
    parts: dict[str, list[Charge]] = defaultdict(list)
    for id, each in inventory.objects.items():
        created = max(created_at(each.live) or (each.owner and each.owner.record.created) or 0, period.start)
        rates = [(each.cost.monthly_storage / MONTH_HOURS, created)]
        rates += [(each.cost.hourly_min, max(started_at(each.live) or 0, created))]
        for day in range(int(min(created, now) // DAY) * DAY, int(now) + 1, DAY):
            amount = sum(hourly * max(min(day + DAY, now) - max(day, since), 0) / HOUR for hourly, since in rates)
            parts[each.kind.name].append(Charge(id, day_of(day), amount))
    note = (
        f"Couldn't read the bill ({refusal.message}). These are estimates from today's prices, which leave out what "
        "was deleted and what workers cost on demand."
    )
    note += " For the bill, give the API key the scope billing:read." if refusal.status == 403 else ""
    bill = _balanced(_by_line(parts), [charge for part in parts.values() for charge in part], period)
    return bill._replace(is_estimate=True, notes=[note])
