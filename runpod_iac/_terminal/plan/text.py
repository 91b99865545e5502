"""A plan, for a person at a terminal."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from runpod_iac import _advice as advice
from runpod_iac._plan.checks import Edit, PlannedChecks, PlannedWatch, Runs
from runpod_iac._plan.model import Costs, Plan
from runpod_iac._plan.operations import Cause
from runpod_iac._stack.model import DEFAULT_STAGE
from runpod_iac._terminal.layout import note_lines, screen_of, width_for
from runpod_iac._terminal.terminal import dollars, line, paint
from runpod_iac._wording import listed

PULL_OFFER = "To keep what was changed outside rpctl, run:"
COST_NOTE = "At catalog prices, on the dearest hardware allowed."


def title(plan: Plan) -> str:
    return plan.stack_name + ("" if plan.stage == DEFAULT_STAGE else f", stage {plan.stage}")


def plan_lines(plan: Plan) -> Iterator[str]:
    if plan.changes or plan.checks or plan.left_alone:
        # A plan with nothing to show does not pay for this import.
        from runpod_iac._terminal.plan.blocks import group_lines, groups_of, left_alone_lines

        width, is_screen = width_for(sys.stdout), screen_of(sys.stdout) is not None
        for group in groups_of(plan):
            yield from (*group_lines(group, width, breaks_values=is_screen), "")
        for left in plan.left_alone:
            yield from (*left_alone_lines(left), "")
    if notes := [*plan.kept, *plan.notes]:
        yield from note_lines(notes, sys.stdout)
        yield ""
    checks = [summary] if (summary := check_summary(plan)) else []
    offer = [f"{PULL_OFFER} {advice.command('pull')}", ""] if offers_pull(plan) else []
    if not plan.changes:
        yield from (*offer, *checks)
        yield paint(_nothing_to_do(plan), "yellow" if plan.has_strays or plan.left_alone else "green")
        return
    if rows := cost_rows(plan.costs):
        yield line("Cost. ", paint(COST_NOTE, dim=True))
        yield from (f"  {label:<31}{before:>9} -> {after:<9} {difference}" for label, before, after, difference in rows)
        yield ""
    if not plan.costs.after.priced:
        yield from ("Cost leaves out what the catalog gave no price for.", "")
    yield from (*offer, *checks)
    yield paint(f"Plan for {title(plan)}: {plan.summary()}. {_left_alone_summary(plan)}".rstrip(), bold=True)


def _left_alone_summary(plan: Plan) -> str:
    addresses = [left.address for left in plan.left_alone]
    return f"Drift is left alone in {listed(addresses)}." if addresses else ""


def offers_pull(plan: Plan) -> bool:
    """Whether a field that can be read back has drifted."""
    fields = [field for change in plan.changes if not change.vanished for field in change.fields]
    fields += [field for left in plan.left_alone for field in left.fields]
    return any(field.cause != Cause.EDIT and not field.write_only for field in fields)


def _nothing_to_do(plan: Plan) -> str:
    options = plan.options
    if plan.has_strays:
        verb = "destroy" if options.destroy else "apply"
        return f"Nothing to {verb}, but the state has lost track of what is named above."
    if plan.left_alone:
        return f"Nothing to apply. {_left_alone_summary(plan)}"
    if plan.checks:
        return "No changes on Runpod. An apply only records the checks."
    if options.is_partial:
        result = "Nothing to destroy" if options.destroy else "No changes"
        return f"{result} in what was selected. The rest was not compared."
    if not options.destroy:
        return f"No changes. {title(plan)} is up to date."
    if plan.has_state or options.adopt:
        return "Nothing to destroy."
    return "Nothing to destroy: this stage has no state. If the state is lost, --adopt finds the resources by name."


def cost_rows(costs: Costs) -> list[tuple[str, str, str, str]]:
    labels = ("per hour at workers.min", "per hour at workers.max", "storage per month (an estimate)")
    return [
        (label, dollars(before), dollars(after), ("-" if after < before else "+") + dollars(abs(after - before)))
        for label, before, after in zip(labels, costs.before, costs.after, strict=False)
    ]


def check_summary(plan: Plan) -> str:
    """Summarise the plan's checks, watches and canaries, or return empty text if there are none."""
    watches = [each.watch for each in plan.checks.values() if each.watch]
    summary = _counted("Checks", list(plan.checks.values())) + _counted("Watches", watches)
    if canaries := plan.canaries:
        outcome = "skipped" if canaries[0].is_skipped else "must pass before anything that serves is written"
        summary += f" Canaries: {len(canaries)} {outcome}."
    return summary.strip()


def _counted(label: str, gates: Sequence[PlannedChecks | PlannedWatch]) -> str:
    runs, edits = Counter(each.runs for each in gates), Counter(each.edit for each in gates)
    words = {Runs.NOW: "must pass", Runs.SKIPPED: "skipped", Runs.WHEN_RUNNING: "cannot run yet"}
    parts = [f"{runs[when]} {word}" for when, word in words.items() if runs[when]]
    parts += [f"{edits[edit]} {edit}" for edit in Edit if edits[edit]]
    return f" {label}: {', '.join(parts)}." if parts else ""
