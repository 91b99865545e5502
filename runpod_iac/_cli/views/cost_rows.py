"""The words and the table of a cost report, for a terminal and for Markdown alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._api.billing import DAY
from runpod_iac._cli.terminal import dollars
from runpod_iac._operate.spending.bill import NOT_ITEMISED, PUBLIC_MODELS
from runpod_iac._operate.spending.report import Item, Report
from runpod_iac._operate.spending.waste import Waste

MOST_FINDINGS = 30
_MOST_GROUPS = 15
_MOST_ROWS = 12
_UNTRACED = "Deleted, owner unknown"
_NO_OBJECT = {PUBLIC_MODELS: "Runpod's public models", NOT_ITEMISED: "Not itemised"}


class Row(NamedTuple):
    label: str
    id: str
    status: str
    cents: int
    monthly: str
    is_heading: bool = False


def money(cents: int) -> str:
    return "-" * (cents < 0) + dollars(abs(cents) / 100)


def headline(report: Report) -> str:
    start = datetime.fromtimestamp(report.period.start, UTC)
    since = f"{start:%Y-%m-%d}" if report.period.step == DAY else f"{start:%Y-%m-%d %H:%M}"
    verb = "Estimated, not billed: about" if report.is_estimate else "Spent"
    return f"{verb} {money(report.cents)} since {since} (UTC)."


def outlook(report: Report) -> str:
    return f"As it is now, the account costs about {dollars(report.monthly_cost)} a month before any request."


def header(report: Report) -> tuple[str, ...]:
    return "Resource", "ID", "Status", "Estimate" if report.is_estimate else "Spent", "A month"


def rows(report: Report) -> Iterator[Row]:
    """Each stage with its resources, dearest first. What does not fit is summed, so the rows still add up."""
    groups = _grouped((f"{item.stack}, stage {item.stage}", item) for item in report.items if item.stage)
    shown, rest = _first(groups, _MOST_GROUPS)
    for label, items in shown:
        yield from _group(label, items)
    if rest:
        yield _summed(f"{len(groups) - len(shown)} more stages", rest)._replace(is_heading=True)
    ownerless = [item for item in report.items if item.id and not item.stage]
    for label, items in _grouped((_UNTRACED if item.deleted else "Unmanaged", item) for item in ownerless):
        yield from _group(label, items)
    for item in (item for item in report.items if not item.id):
        yield Row(_NO_OBJECT[item.kind], "", "", item.cents, "", is_heading=True)
    yield Row("Total", "", "", report.cents, "", is_heading=True)


def _grouped(keyed: Iterable[tuple[str, Item]]) -> list[tuple[str, list[Item]]]:
    groups: dict[str, list[Item]] = defaultdict(list)
    for key, item in keyed:
        groups[key].append(item)
    return sorted(groups.items(), key=lambda group: -sum(item.cents for item in group[1]))


def _first(groups: list[tuple[str, list[Item]]], most: int) -> tuple[list[tuple[str, list[Item]]], list[Item]]:
    """A line that sums the rest must stand for at least two."""
    if len(groups) <= most + 1:
        return groups, []
    return groups[:most], [item for _, items in groups[most:] for item in items]


def _group(label: str, items: list[Item]) -> Iterator[Row]:
    yield _summed(label, items)._replace(is_heading=True)
    # The deleted objects of one address, such as the runs of a task, share a row.
    alike = _grouped((str(item.address if item.deleted and item.address else item.id), item) for item in items)
    shown, rest = _first(alike, _MOST_ROWS)
    for _, (first, *others) in shown:
        row = _summed(first.address or f"{first.kind} {first.name or ''}".strip(), [first, *others])
        status = {True: "deleted", False: "", None: "unknown"}[first.deleted]
        yield row._replace(id=f"{len(others) + 1} objects" if others else first.id or "", status=status)
    if rest:
        yield _summed(f"{len(rest)} more", rest)


def _summed(label: str, items: list[Item]) -> Row:
    costs = [item.monthly_cost for item in items if not item.deleted]
    monthly = "" if not costs else "?" if None in costs else dollars(sum(filter(None, costs)))
    return Row(label, "", "", sum(item.cents for item in items), monthly)


def waste_headline(report: Report) -> str:
    if not report.waste:
        return "Nothing looks wasted."
    has_unknown = any(each.monthly_cost is None for each in report.waste)
    return f"Looks wasted: {'at least' if has_unknown else 'about'} {dollars(report.monthly_waste)} a month."


def waste_price(waste: Waste) -> str:
    return "Price unknown" if waste.monthly_cost is None else f"{dollars(waste.monthly_cost)} a month"


def waste_sentences(waste: Waste, quoted: Callable[[str], str] = str) -> str:
    """`quoted` gets whatever a user or Runpod wrote."""
    stage = f"stage {quoted(waste.stage or '')} of {quoted(waste.stack or '')}"
    if not waste.id:
        subject = f"The {stage}"
    elif waste.address:
        subject = f"{quoted(waste.address)} ({quoted(waste.id)}) in the {stage}"
    else:
        subject = f'The unmanaged {waste.kind} "{quoted(waste.name or "")}" ({quoted(waste.id)})'
    return f"{subject} {waste.message}. {waste.remedy}".strip()


def waste_footnotes(report: Report) -> Iterator[str]:
    if (more := len(report.waste) - MOST_FINDINGS) > 0:
        yield f"{more} more are listed by --json."
    if any(each.stage and each.command for each in report.waste):
        yield "Each `destroy` shows its plan and asks first."
    if any(each.address for each in report.waste):
        yield "Remove a deleted resource from its stack too, or the next apply creates it again."
    if any(each.command and not each.stage for each in report.waste):
        yield (
            "Each `curl` deletes at once, data included, and needs this account's key in RUNPOD_API_KEY. What is "
            "unmanaged here may belong to a colleague or to another stack. "
            f"To keep one, take it over with {advice.quoted('import', 'KIND.KEY', 'ID')}."
        )
