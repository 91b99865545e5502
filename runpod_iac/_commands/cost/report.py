"""Everything that `rpctl cost` shows. It only reads."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from datetime import date

from msgspec import Struct

from runpod_iac._api.billing import DAY, HOUR, Period
from runpod_iac._api.times import parse_time
from runpod_iac._commands.cost.bill import NOT_ITEMISED, Bill, Line, read_bill
from runpod_iac._commands.cost.inventory import BilledObject, Inventory
from runpod_iac._commands.cost.owners import Owner, former_owners
from runpod_iac._commands.cost.stages import Stages
from runpod_iac._commands.cost.waste import Waste, WasteFinder
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._kinds.field_types.values import parse_duration

_MAX_DAYS = 5 * 366
_MAX_HOURLY_DAYS = 3
_MAX_NAMED = 5


class Item(Struct, frozen=True):
    """One line of the bill."""

    id: str | None
    """None for a charge that is for no object."""
    kind: str
    name: str | None
    stack: str | None
    stage: str | None
    address: str | None
    deleted: bool | None
    """None if the API key may not list objects of this kind."""
    cents: int
    monthly_cost: float | None
    """What it costs from now on if it gets no work. None if it is gone, or a price is not known."""


class Report(Struct, frozen=True):
    period: Period
    is_estimate: bool
    items: list[Item]
    days: dict[date, int]
    """The cents spent on each day."""
    monthly_cost: float
    """The monthly cost of everything on the account now, including what is not on the bill yet."""
    waste: list[Waste]
    notes: list[str]

    @property
    def cents(self) -> int:
        return sum(self.days.values())


def period_since(text: str, now: float) -> Period:
    """Whole days in UTC, or whole hours for a short period."""
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", text)
    try:
        start = parse_time(text) if is_date else now - parse_duration(text)
    except (BadValueError, OverflowError):
        start = None
    remedy = 'Give a duration such as "30d" or "12h", or a date such as "2026-06-01".'
    if start is None:
        raise RpctlError(f'--since: "{text}" is neither a duration nor a date.', remedy)
    if not now - _MAX_DAYS * DAY <= start < now:
        raise RpctlError("--since must be in the past, and at most five years ago.", remedy)
    return Period.covering(start, now, HOUR if now - start < _MAX_HOURLY_DAYS * DAY and not is_date else DAY)


def read_report(session: Session, since: str) -> Report:
    stages = Stages(session)
    api = session.api(stages.stack)
    period = period_since(since, api.clock.now())
    inventory = Inventory(api, stages)
    bill = read_bill(api, period, inventory)
    gone = {line.id for line in bill.lines if line.id} - inventory.objects.keys() - inventory.holders.keys()
    # Revisions are dated by this machine's clock, and the sandbox's can be ahead of it.
    began = period.start - max(api.clock.now() - time.time(), 0)
    owners = former_owners(stages.found, gone, began) | inventory.holders
    items = [_item(line, cents, inventory, owners.get(line.id or "")) for line, cents in bill.lines.items()]
    items.sort(key=lambda item: (-item.cents, item.address or "", item.id or ""))
    finder = WasteFinder(api, stages, inventory, period)
    waste = finder.find()
    monthly = round(sum(each.monthly or 0 for each in inventory.objects.values()), 2)
    notes = [*bill.notes, *_notes(stages, inventory, bill, items), *inventory.notes, *finder.notes.lines()]
    return Report(period, bill.is_estimate, items, bill.days, monthly, waste, notes)


def _item(line: Line, cents: int, inventory: Inventory, owner: Owner | None) -> Item:
    found = inventory.objects.get(line.id or "")
    was_listed = line.id and line.what not in {kind.name for kind in inventory.unlisted}
    return Item(
        id=line.id,
        kind=line.what,
        name=(found and found.live.name) or (owner and owner.record.name) or None,
        stack=owner.stage.state.stack if owner else None,
        stage=owner.stage.name if owner else None,
        address=owner.address if owner else None,
        deleted=not found if was_listed else None,
        cents=cents,
        monthly_cost=found.monthly if found else None,
    )


def _notes(stages: Stages, inventory: Inventory, bill: Bill, items: list[Item]) -> Iterator[str]:
    if not bill.is_estimate:
        billed = {line.id for line in bill.lines}
        new = [each for id, each in inventory.objects.items() if each.monthly and id not in billed]
        missing = f" Not on it yet: {_most_expensive(new)}." if new else ""
        yield f"Runpod's bill lags by an hour or more, so the latest amounts are low.{missing}"
    if Line(NOT_ITEMISED) in bill.lines:
        yield '"Not itemised" is the difference between Runpod\'s total and the charges that it lists by object.'
    if any(item.deleted and not item.stage for item in items):
        yield (
            "The bill has only the id of a deleted object. One that no state remembers may have been someone else's, "
            "or may have been deleted by the first release of rpctl, which kept no ids."
        )
    if not stages.stack:
        yield "There is no stack file here, so the owner of what a stack manages is unknown. Point to yours with -f."
    for reason in stages.unread:
        yield f"{reason} The owner of what it holds is unknown."
    if stages.lacks_a_known_state:
        yield "While a state cannot be read, what has no known owner is only listed on the bill."


def _most_expensive(objects: list[BilledObject]) -> str:
    objects = sorted(objects, key=lambda each: -(each.monthly or 0))
    named = ", ".join(f"{each.label} at ${each.monthly:,.2f} a month" for each in objects[:_MAX_NAMED])
    return f"{named}, and {more} more" if (more := len(objects) - _MAX_NAMED) > 0 else named
