"""Collecting what is wrong with a stack, so that one mistake is reported once."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from runpod_iac._address import Address
from runpod_iac._errors import Problem, RpctlError
from runpod_iac._kinds.values import BadValueError
from runpod_iac._stack import limits
from runpod_iac._stack.faults import Missing, UnsetError, VariableError
from runpod_iac._stack.lines import KeyPath
from runpod_iac._stack.sources import Sources

IsNeeded = Callable[[str, Missing], bool]
"""Whether the command needs this secret or variable for this address."""


class TooManyProblemsError(RpctlError):
    """So many problems were found that loading stops."""


class Report:
    """The problems and warnings of one load."""

    def __init__(self, sources: Sources, is_needed: IsNeeded) -> None:
        self.addresses: set[str] = set()
        """Every address with a problem, including those for which another address stands."""
        self._sources = sources
        self._is_needed = is_needed
        self._problems: dict[Hashable, Problem] = {}
        self._warnings: dict[Hashable, Problem] = {}

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems.values())

    @property
    def warnings(self) -> list[Problem]:
        return list(self._warnings.values())

    def add(self, problem: Problem, cause: Hashable = None) -> None:
        """Of the problems with one `cause`, the first stands for all."""
        self.addresses.add(problem.address)
        _keep(self._problems, problem, cause)
        if len(self._problems) >= limits.PROBLEMS:
            raise TooManyProblemsError(f"stopped looking after {limits.PROBLEMS} problems", "Fix these first.")

    def add_at(self, path: KeyPath, message: str, remedy: str) -> None:
        self.add(self._sources.problem(path, message, remedy))

    def warn(self, problem: Problem) -> None:
        if len(self._warnings) < limits.PROBLEMS:
            _keep(self._warnings, problem, None)

    def refuse(self, error: BadValueError, place: Problem) -> None:
        """`place` says where the value is, and has the words that start the message."""
        if isinstance(error, UnsetError):
            for missing in error.missing:
                if self._is_needed(place.address, missing):
                    self.add(place._replace(message=place.message + missing.message, remedy=missing.remedy), missing)
        elif isinstance(error, VariableError):
            self.add(self._sources.problem(("vars", error.name), error.message, error.remedy, f"var.{error.name}"))
        else:
            self.add(place._replace(message=place.message + error.message, remedy=error.remedy))


def _keep(kept: dict[Hashable, Problem], problem: Problem, cause: Hashable) -> None:
    # A line that reaches many resources, through a template, `extends` or `count`, is still one mistake.
    cause = cause or (problem._replace(address="") if problem.line else problem)
    first = kept.setdefault(cause, problem)
    one, other = Address.parse(first.address), Address.parse(problem.address)
    if one and other and one != other and one.table == other.table:
        kept[cause] = first._replace(address=one.table)
