"""The ways in which a reference can turn out to have no value."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, NamedTuple

from runpod_iac._errors import Problem
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack import limits


class Absent(Enum):
    """Stands in place of a value that is not there."""

    OMITTED = auto()
    """`${env.X:-}` with X unset: the key is left out."""
    REQUIRED = auto()
    """A variable with no default that was not set."""


NOT_READ = "${remote}"
"""Stands as the variable of a `Missing` output of another stack, which this command does not read."""


class Missing(NamedTuple):
    """A secret or a variable that has no value. Some commands can do without."""

    message: str
    remedy: str
    is_secret: bool
    variable: str = ""


class UnsetError(BadValueError):
    """The value needs secrets or variables that are not set."""

    def __init__(self, missing: list[Missing], partial: Any = None) -> None:
        super().__init__(missing[0].message, missing[0].remedy)
        self.missing = missing
        self.partial = partial
        """The expanded value, with empty text for each variable that is missing."""
        self.is_secret = any(each.is_secret for each in missing)


class VariableError(BadValueError):
    """The fault is in the value of a variable or of a module's output, not where that is used."""

    def __init__(self, place: Problem, error: BadValueError) -> None:
        super().__init__(error.message, error.remedy)
        self.place = place


def too_large() -> BadValueError:
    return BadValueError(
        f"it expands past the limit of {limits.VALUE_SIZE:,} characters",
        "Runpod takes no larger request. Put large data in the image or on a volume.",
    )
