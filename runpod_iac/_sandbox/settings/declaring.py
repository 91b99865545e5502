"""How a setting says which values its file may give it."""

from __future__ import annotations

from typing import Any, NamedTuple

import attrs

from runpod_iac._sandbox.shapes import Shape, number


class Expected(NamedTuple):
    shape: Shape
    words: str
    """What to tell a user who gave something else."""
    takes_false: bool = False
    """TOML has no null, so `false` stands for None."""


SECONDS = Expected(number(0, 365 * 86400), "a number of seconds, up to a year")


def setting(default: Any, expected: Expected, *, repr: bool = True) -> Any:
    return attrs.field(default=default, repr=repr, metadata={Expected: expected})
