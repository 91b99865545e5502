"""The errors and markers for a reference that has no value."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from msgspec import Struct

from runpod_iac._errors import Problem
from runpod_iac._kinds.field_types.scalars import BadValueError
from runpod_iac._stack import limits


class Absent(Enum):
    """A marker for a value that is not there."""

    OMITTED = auto()
    """`${env.X:-}` with X unset: the key is left out."""
    REQUIRED = auto()
    """A variable with no default that was not set."""


NOT_READ = "${remote}"
"""The `Missing.variable` of another stack's output that this command does not read."""


class Missing(Struct, frozen=True):
    """A secret or a variable that has no value. This is an error only for a command that needs it."""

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
    """The mistake is in the value of a variable or a module's output. It is reported there, and not at each use."""

    def __init__(self, place: Problem, error: BadValueError) -> None:
        super().__init__(error.message, error.remedy)
        self.place = place


def too_large() -> BadValueError:
    return BadValueError(
        f"it expands past the limit of {limits.VALUE_SIZE:,} characters",
        "Runpod takes no larger request. Put large data in the image or on a volume.",
    )
