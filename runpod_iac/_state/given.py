"""What a state remembers of the variables that were given from outside the stack file."""

from __future__ import annotations

from typing import Any

from attrs import frozen


@frozen
class Given:
    """The value that an apply was given for one variable."""

    value: Any
