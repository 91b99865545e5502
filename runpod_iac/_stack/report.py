"""Collects the problems of a stack, and merges those that come from one mistake."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from runpod_iac._address import Address, prefix_of
from runpod_iac._errors import Problem, RpctlError
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack import limits
from runpod_iac._stack.errors import Missing, UnsetError, VariableError
from runpod_iac._stack.read.sources import KeyPath, Sources

IsNeeded = Callable[[str, Missing], bool]
"""Whether the command needs this secret or variable for this address."""


class TooManyProblemsError(RpctlError):
    """So many problems were found that loading stops."""


class Report:
    """The problems and warnings of one load."""

    def __init__(self, sources: Sources, is_needed: IsNeeded) -> None:
        self.addresses: set[str] = set()
        """Every address with a problem, including those whose problem was merged into another."""
        self._sources = sources
        self._is_needed = is_needed
        self._problems: dict[Hashable, Problem] = {}
        self._warnings: dict[Hashable, Problem] = {}
        self._excused: list[tuple[Problem, Missing]] = []

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems.values())

    @property
    def warnings(self) -> list[Problem]:
        return list(self._warnings.values())

    def add(self, problem: Problem, cause: Hashable = None) -> None:
        """Record a problem. Of several problems with the same `cause`, only the first is kept."""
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
        """Record a bad value. `place` has its location, the start of the message and the end of the remedy."""
        if isinstance(error, UnsetError):
            for missing in error.missing:
                if self._is_needed(place.address, missing):
                    self.add(_located(place, missing.message, missing.remedy), missing)
                else:
                    self._excused.append((place, missing))
        else:
            self.add(_located(error.place if isinstance(error, VariableError) else place, error.message, error.remedy))

    def require(self, is_needed: IsNeeded) -> None:
        """Report the unset secrets and variables that have turned out to be needed after all."""
        for place, missing in self._excused:
            if is_needed(place.address, missing):
                self.add(_located(place, missing.message, missing.remedy), missing)


def _located(place: Problem, message: str, remedy: str) -> Problem:
    return place._replace(message=place.message + message, remedy=f"{remedy} {place.remedy}".strip())


def merge_duplicates(problems: Iterable[Problem]) -> list[Problem]:
    """Keep one problem for a line that affects many resources through a template, `extends`, instances or a module."""
    kept: dict[Hashable, Problem] = {}
    for problem in problems:
        _keep(kept, problem, None)
    return list(kept.values())


def merge_per_table(problems: Iterable[Problem]) -> list[Problem]:
    """Merge a problem that is identical in several instances of a table, and report it for the table.

    A remedy keeps its whole addresses, because it may hold a command.
    """
    kept: dict[Hashable, Problem] = {}
    for problem in problems:
        if problem.line and (address := Address.parse(problem.address)):
            _merge(kept, problem, problem._replace(address=address.declaration))
        else:
            kept.setdefault(problem, problem)
    return list(kept.values())


def as_written(address: Address, module: tuple[str, ...]) -> Address:
    """Return the address as the file of this module writes it.

    A message that uses this form is the same for every call of the module, so it is reported once.
    """
    return Address(address.removeprefix(prefix_of(module)))


def _keep(kept: dict[Hashable, Problem], problem: Problem, cause: Hashable) -> None:
    _merge(kept, problem, cause or ((problem.file, problem.line, problem.message) if problem.line else problem))


def _merge(kept: dict[Hashable, Problem], problem: Problem, cause: Hashable) -> None:
    first = kept.setdefault(cause, problem)
    one, other = Address.parse(first.address), Address.parse(problem.address)
    if one and other and one != other and one.declaration == other.declaration:
        kept[cause] = first._replace(address=one.table if one.table == other.table else one.declaration)
