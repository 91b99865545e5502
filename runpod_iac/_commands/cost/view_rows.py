"""The words and the table of a cost report, for a terminal and for Markdown alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._api.billing import DAY
from runpod_iac._commands.cost.bill import NOT_ITEMISED, PUBLIC_MODELS
from runpod_iac._commands.cost.report import Item, Report
from runpod_iac._commands.cost.waste import Waste
from runpod_iac._terminal.terminal import dollars

_MAX_FINDINGS = 30
_MAX_GROUPS = 15
_MAX_ROWS = 12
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
    """Each stage with its resources, most expensive first. What does not fit is summed, so the rows still add up."""
    groups = _grouped((f"{item.stack}, stage {item.stage}", item) for item in report.items if item.stage)
    shown, rest = _split_at(groups, _MAX_GROUPS)
    for label, items in shown:
        yield from _group(label, items)
    if rest:
        yield _summed(f"{len(groups) - len(shown)} more stages", rest)._replace(is_heading=True)
    ownerless = [item for item in report.items if item.id and not item.stage]
    for label, items in _grouped((_UNTRACED if item.deleted else "Owner unknown", item) for item in ownerless):
        yield from _group(label, items)
    for item in (item for item in report.items if not item.id):
        yield Row(_NO_OBJECT[item.kind], "", "", item.cents, "", is_heading=True)
    yield Row("Total", "", "", report.cents, "", is_heading=True)


def _grouped(keyed: Iterable[tuple[str, Item]]) -> list[tuple[str, list[Item]]]:
    groups: dict[str, list[Item]] = defaultdict(list)
    for key, item in keyed:
        groups[key].append(item)
    return sorted(groups.items(), key=lambda group: -sum(item.cents for item in group[1]))


def _split_at(groups: list[tuple[str, list[Item]]], limit: int) -> tuple[list[tuple[str, list[Item]]], list[Item]]:
    """Split into the groups to show and the items to sum. A summary line always stands for at least two groups."""
    if len(groups) <= limit + 1:
        return groups, []
    return groups[:limit], [item for _, items in groups[limit:] for item in items]


def _group(label: str, items: list[Item]) -> Iterator[Row]:
    yield _summed(label, items)._replace(is_heading=True)
    # The deleted objects of one address, such as the runs of a task, share a row.
    alike = _grouped((str(item.address if item.deleted and item.address else item.id), item) for item in items)
    shown, rest = _split_at(alike, _MAX_ROWS)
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


class Section(NamedTuple):
    """A list of findings."""

    headline: str
    findings: list[Waste]
    footnotes: str


def sections(report: Report) -> Iterator[Section]:
    """Objects with no known owner get their own section, since someone else may need them."""
    owned = [each for each in report.waste if each.stage]
    unowned = [each for each in report.waste if not each.stage]
    if owned:
        yield _section("Looks wasted", owned, _footnotes(owned))
    else:
        yield Section("Nothing with a known owner looks wasted." if unowned else "Nothing looks wasted.", [], "")
    if unowned:
        footnote = (
            "To see whose another stack's objects are, name that stack under [remote]. If one is yours and no stack "
            f"manages it, {advice.quoted('import', 'KIND.KEY', 'ID')} takes it over."
        )
        yield _section("Owner unknown", unowned, [footnote])


def _section(title: str, findings: list[Waste], footnotes: Iterable[str]) -> Section:
    costs = [each.monthly_cost for each in findings]
    headline = f"{title}: {'at least' if None in costs else 'about'} {dollars(sum(filter(None, costs)))} a month."
    more = [f"{count} more are listed by --json."] if (count := len(findings) - _MAX_FINDINGS) > 0 else []
    return Section(headline, findings[:_MAX_FINDINGS], " ".join([*more, *footnotes]))


def waste_price(waste: Waste) -> str:
    return "Price unknown" if waste.monthly_cost is None else f"{dollars(waste.monthly_cost)} a month"


def waste_sentences(waste: Waste, quoted: Callable[[str], str] = str) -> str:
    """Describe a finding. `quoted` is applied to all text that comes from a user or from Runpod."""
    stage = f"stage {quoted(waste.stage or '')} of {quoted(waste.stack or '')}"
    if not waste.id:
        subject = f"The {stage}"
    elif waste.address:
        subject = f"{quoted(waste.address)} ({quoted(waste.id)}) in the {stage}"
    else:
        subject = f'The {waste.kind} "{quoted(waste.name or "")}" ({quoted(waste.id)})'
    return f"{subject} {waste.message}. {waste.remedy}".strip()


def _footnotes(findings: list[Waste]) -> Iterator[str]:
    if any(each.command for each in findings):
        yield "Each `destroy` shows its plan and asks first."
    if any(each.address and each.command for each in findings):
        yield "Remove a deleted resource from its stack too, or the next apply creates it again."
