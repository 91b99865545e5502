"""Finding the edits for as much of the drift as can be pulled, with an empty plan as the proof."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._commands.pull.trial import Objection, Placed, Tables, Trial, declared
from runpod_iac._commands.pull.wanted import UNSAYABLE, CannotPullError, Drift, Left, Wanted, causes_of
from runpod_iac._errors import Problem, StackError
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.planner import make_plan
from runpod_iac._plan.resources import ResourcePlanner
from runpod_iac._stack.model import Stack


def planned_in(context: Context) -> dict[Address, Planned]:
    """Unlike a whole plan this refuses nothing. Drift is often the very reason why a plan is refused."""
    return ResourcePlanner(context, context.stack.resources, Remarks()).plan_all()


def refusals_of(context: Context) -> list[Problem]:
    try:
        make_plan(context)
    except StackError as error:
        return error.problems
    return []


class Solution(NamedTuple):
    """What can be pulled and how, and what cannot."""

    wanted: list[Wanted]
    placed: Placed
    left: list[Left]


class Solver:
    """Leaves out whatever the loader or the planner objects to. Each round leaves out more, so it ends."""

    def __init__(
        self,
        trial: Trial,
        drift: Drift,
        context: Context,
        planned: Mapping[Address, Planned],
        completed: Callable[[Stack], Stack],
    ) -> None:
        """`completed` gives a loaded stack what a plan adds to it, such as its code."""
        self._trial = trial
        self._drift = drift
        self._context = context
        self._planned = planned
        self._completed = completed

    def context_with(self, stack: Stack) -> Context:
        return evolve(self._context, stack=self._completed(stack))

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
            placed = self._trial.place(wanted)
            if placed.objections or not wanted:
                return Solution(wanted, placed, [])
            objections, more = self.check(wanted, placed.stack)
            if objections or not more:
                return Solution(wanted, placed._replace(objections=objections), [])
            wanted = [*wanted, *more]

    def check(self, wanted: Sequence[Wanted], stack: Stack) -> tuple[list[Objection], list[Wanted]]:
        """What is wrong with the edited stack, and the fields that it must say as well for its plan to be empty."""
        if stack.problems:
            return [_objection(problem, stack, "the stack would not be valid") for problem in stack.problems], []
        context = self.context_with(stack)
        objections, more, pulled = [], [], {(each.address, each.path) for each in wanted}
        addresses = {each.address for each in wanted}
        for address, path in self._differences(planned_in(context), pulled):
            # A value that only followed from another, as data centres follow from volumes, may have to be said now.
            if address in addresses and (address, path) not in pulled:
                try:
                    more.append(self._drift.wanted(self._planned[address], path))
                except CannotPullError:
                    objections.append(Objection(address, frozenset(), f"the next plan would change `{path}`"))
            else:
                reason = UNSAYABLE if address in addresses else f"the next plan would change {address}"
                objections.append(Objection(address, frozenset([path]), reason))
        if not (objections or more) and (refusals := refusals_of(context)):
            new = (each for each in refusals if (each.address, each.message) not in self._refusals)
            objections = [_objection(each, stack, "the next plan would be refused") for each in new]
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
    def _refusals(self) -> set[tuple[str, str]]:
        return {(each.address, each.message) for each in refusals_of(self._context)}

    def _near(self, objection: Objection, tables: Tables) -> list[Wanted]:
        """The values of the resource that is objected to, and of what it is made from or refers to."""
        address = Address.parse(objection.address)
        if not (address and (resource := self._trial.before.get(address))):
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


def _objection(problem: Problem, stack: Stack, lead: str) -> Objection:
    resource = declared(stack).get(address) if (address := Address.parse(problem.address)) else None
    paths = frozenset(resource.unsure_paths if resource else ())
    return Objection(problem.address, paths, f"{lead}: {problem.message}")
