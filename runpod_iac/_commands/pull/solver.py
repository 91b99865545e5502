"""Finds the edits for as much of the drift as can be pulled, and checks that they give an empty plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._commands.pull.placement import Objection, Placement, Placer, ValueIndex, declared
from runpod_iac._commands.pull.wanted import CannotPullError, Drift, Skipped, WantedValue, causes_of
from runpod_iac._drafts.draft import NOT_EXPRESSIBLE
from runpod_iac._drafts.trial import Trial, plan_leniently
from runpod_iac._errors import Problem, StackError
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.planner import make_plan
from runpod_iac._plan.policy import policy_problems
from runpod_iac._stack.model import Stack
from runpod_iac._structs import evolve

_Refusals = dict[tuple[str, str], list[Problem]]


class Solution(NamedTuple):
    """The values that can be pulled, the edits for them, and the changes that are skipped."""

    wanted: list[WantedValue]
    placed: Placement
    skipped: list[Skipped]


class Solver:
    """Skips the values that the loader or the planner objects to. Each round skips more, so the search ends."""

    def __init__(self, trial: Trial, placer: Placer, drift: Drift, planned: Mapping[Address, Planned]) -> None:
        """`planned` is the plan of the unedited stack."""
        self._trial = trial
        self._placer = placer
        self._drift = drift
        self._planned = planned

    def solve(self, wanted: list[WantedValue]) -> Solution:
        skipped: list[Skipped] = []
        while True:
            solution = self._attempt(wanted)
            if not solution.placed.objections:
                return solution._replace(skipped=skipped)
            dropped: dict[WantedValue, str] = {}
            tables = ValueIndex(wanted)
            for objection in solution.placed.objections:
                if dropped.keys().isdisjoint(related := self._related_values(objection, tables) or wanted):
                    dropped |= dict.fromkeys(self._values_to_blame(objection, related), objection.reason)
            skipped += [Skipped(each.address, each.path, reason) for each, reason in dropped.items()]
            wanted = [each for each in wanted if each not in dropped]

    def _attempt(self, wanted: list[WantedValue]) -> Solution:
        while True:
            placed = self._placer.place(wanted)
            if placed.objections or not wanted:
                return Solution(wanted, placed, [])
            objections, more = self.check(wanted, placed.stack)
            if objections or not more:
                return Solution(wanted, placed._replace(objections=objections), [])
            wanted = [*wanted, *more]

    def check(self, wanted: Sequence[WantedValue], stack: Stack) -> tuple[list[Objection], list[WantedValue]]:
        """Return what is wrong with the edited stack, and the other fields that it must set to get an empty plan."""
        if stack.problems:
            return [_objection([problem], stack, "the stack would not be valid") for problem in stack.problems], []
        context = self._trial.context_for(stack)
        planned = plan_leniently(context)
        objections, more, pulled = [], [], {(each.address, each.path) for each in wanted}
        addresses = {each.address for each in wanted}
        for address, path in self._new_differences(planned, pulled):
            # A derived value, such as the data centres that follow from volumes, may now have to be written out.
            if address in addresses and (address, path) not in pulled:
                try:
                    more.append(self._drift.wanted(self._planned[address], path))
                except CannotPullError:
                    objections.append(Objection(address, frozenset(), f"the next plan would change `{path}`"))
            else:
                reason = NOT_EXPRESSIBLE if address in addresses else f"the next plan would change {address}"
                objections.append(Objection(address, frozenset([path]), reason))
        if not (objections or more):
            objections = [
                _objection(problems, stack, "the next plan would be refused")
                for group, problems in _refusals(context, planned).items()
                if len(problems) > len(self._refusals_before.get(group, ()))
            ]
        return objections, more

    def _new_differences(
        self, after: Mapping[Address, Planned], pulled: set[tuple[Address, str]]
    ) -> Iterator[tuple[Address, str]]:
        """Yield the fields that differ from Runpod after the edit, and were either pulled or equal before."""
        for address, planned in after.items():
            before = causes_of(self._planned[address]) if address in self._planned else {}
            yield from (
                (address, path) for path in causes_of(planned) if path not in before or (address, path) in pulled
            )

    @cached_property
    def _refusals_before(self) -> _Refusals:
        return _refusals(self._trial.context, self._planned)

    def _related_values(self, objection: Objection, tables: ValueIndex) -> list[WantedValue]:
        """Return the wanted values of the resource in the objection, and of those that it inherits from or uses."""
        address = Address.parse(objection.address)
        if not (address and (resource := self._placer.before.get(address))):
            return []
        needed = (each for need in sorted(resource.needs) for each in tables.of(need))
        return list(dict.fromkeys([*needed, *tables.inherited_by(resource), *tables.of(address)]))

    def _values_to_blame(self, objection: Objection, related: list[WantedValue]) -> list[WantedValue]:
        """Return the fewest values that can be blamed for the objection, and at least one."""
        named = [each for each in related if each.path in objection.paths]
        if named or len(related) == 1:
            return [each for each in named if each.address == objection.address] or named or related
        # Some values are only valid together, so try leaving one out before adding them one by one.
        for suspect in related:
            if not self._attempt([each for each in related if each is not suspect]).placed.objections:
                return [suspect]
        accepted: list[WantedValue] = []
        for each in related:
            accepted += [] if self._attempt([*accepted, each]).placed.objections else [each]
        return [each for each in related if each not in accepted] or related


def _refusals(context: Context, planned: Mapping[Address, Planned]) -> _Refusals:
    """Return the reasons for which a whole plan would be refused, in groups.

    A plan may be refused before the pull too, so an edit is blamed only if it makes a group larger. Breaches of the
    policy have groups of their own. Otherwise one could hide behind a refusal that the pull has just removed.
    """
    groups: _Refusals = defaultdict(list)
    for address, each in planned.items():
        if each.is_managed:
            groups["policy", address] += policy_problems(context, [each])
    try:
        make_plan(evolve(context, stack=evolve(context.stack, policy={})))
    except StackError as error:
        for problem in error.problems:
            # The planner names the table, and not the instance, when several instances have the same problem.
            parsed = Address.parse(problem.address)
            groups["plan", parsed.declaration if parsed else ""].append(problem)
    return groups


def _objection(problems: Sequence[Problem], stack: Stack, consequence: str) -> Objection:
    """The problems are all about one table."""
    address = Address.parse(problems[0].address)
    resource = declared(stack).get(address) if address else None
    paths = frozenset(resource.unresolved_paths if resource else ())
    return Objection(problems[0].address, paths, f"{consequence}: {'; '.join(each.message for each in problems)}")
