"""Finding the edits for as much of the drift as can be pulled, with an empty plan as the proof."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._commands.pull.placement import Objection, Placed, Placer, Tables, declared
from runpod_iac._commands.pull.wanted import CannotPullError, Drift, Left, Wanted, causes_of
from runpod_iac._drafts.draft import NOT_EXPRESSIBLE
from runpod_iac._drafts.trial import Trial, plan_leniently
from runpod_iac._errors import Problem, StackError
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.planner import make_plan
from runpod_iac._plan.policy import policy_problems
from runpod_iac._stack.model import Stack

_Refusals = dict[tuple[str, str], list[Problem]]


class Solution(NamedTuple):
    """What can be pulled and how, and what cannot."""

    wanted: list[Wanted]
    placed: Placed
    left: list[Left]


class Solver:
    """Leaves out whatever the loader or the planner objects to. Each round leaves out more, so it ends."""

    def __init__(self, trial: Trial, placer: Placer, drift: Drift, planned: Mapping[Address, Planned]) -> None:
        """`planned` is the plan of the unedited stack."""
        self._trial = trial
        self._placer = placer
        self._drift = drift
        self._planned = planned

    def solve(self, wanted: list[Wanted]) -> Solution:
        left: list[Left] = []
        while True:
            solution = self._attempt(wanted)
            if not solution.placed.objections:
                return solution._replace(left=left)
            dropped: dict[Wanted, str] = {}
            tables = Tables(wanted)
            for objection in solution.placed.objections:
                if dropped.keys().isdisjoint(near := self._near(objection, tables) or wanted):
                    dropped |= dict.fromkeys(self._culprits(objection, near), objection.reason)
            left += [Left(each.address, each.path, reason) for each, reason in dropped.items()]
            wanted = [each for each in wanted if each not in dropped]

    def _attempt(self, wanted: list[Wanted]) -> Solution:
        while True:
            placed = self._placer.place(wanted)
            if placed.objections or not wanted:
                return Solution(wanted, placed, [])
            objections, more = self.check(wanted, placed.stack)
            if objections or not more:
                return Solution(wanted, placed._replace(objections=objections), [])
            wanted = [*wanted, *more]

    def check(self, wanted: Sequence[Wanted], stack: Stack) -> tuple[list[Objection], list[Wanted]]:
        """What is wrong with the edited stack, and the fields that it must say as well for its plan to be empty."""
        if stack.problems:
            return [_objection([problem], stack, "the stack would not be valid") for problem in stack.problems], []
        context = self._trial.context_for(stack)
        planned = plan_leniently(context)
        objections, more, pulled = [], [], {(each.address, each.path) for each in wanted}
        addresses = {each.address for each in wanted}
        for address, path in self._differences(planned, pulled):
            # A value that only followed from another, as data centres follow from volumes, may have to be said now.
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

    def _differences(
        self, after: Mapping[Address, Planned], pulled: set[tuple[Address, str]]
    ) -> Iterator[tuple[Address, str]]:
        for address, planned in after.items():
            before = causes_of(self._planned[address]) if address in self._planned else {}
            yield from (
                (address, path) for path in causes_of(planned) if path not in before or (address, path) in pulled
            )

    @cached_property
    def _refusals_before(self) -> _Refusals:
        return _refusals(self._trial.context, self._planned)

    def _near(self, objection: Objection, tables: Tables) -> list[Wanted]:
        """The values of the resource that is objected to, and of what it is made from or refers to."""
        address = Address.parse(objection.address)
        if not (address and (resource := self._placer.before.get(address))):
            return []
        needed = (each for need in sorted(resource.needs) for each in tables.of(need))
        return list(dict.fromkeys([*needed, *tables.above(resource), *tables.of(address)]))

    def _culprits(self, objection: Objection, near: list[Wanted]) -> list[Wanted]:
        """As few values as can be found to be to blame, and at least one."""
        named = [each for each in near if each.path in objection.paths]
        if named or len(near) == 1:
            return [each for each in named if each.address == objection.address] or named or near
        # Some values are only valid together, so leaving one out is tried before adding them one by one.
        for suspect in near:
            if not self._attempt([each for each in near if each is not suspect]).placed.objections:
                return [suspect]
        fine: list[Wanted] = []
        for each in near:
            fine += [] if self._attempt([*fine, each]).placed.objections else [each]
        return [each for each in near if each not in fine] or near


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
    paths = frozenset(resource.unsure_paths if resource else ())
    return Objection(problems[0].address, paths, f"{consequence}: {'; '.join(each.message for each in problems)}")
