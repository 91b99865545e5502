"""What a state remembers of the variables whose value is not the stack file's."""

from __future__ import annotations

from typing import Any

from runpod_iac._structs import Stored


class Given(Stored, frozen=True):
    """The value that a stage runs with for one variable, in place of the file's."""

    value: Any
    default: Any = None
    """The file's value at the time, by which a later edit is noticed. None if that is not known."""
    overridden_defaults: list[Any] = []
    """The defaults that this value overrides. It is set only for a default of another stage or an earlier revision.

    Such a value applies only while the file has one of these values, so that an edit of the file takes effect.
    """
    is_promoted: bool = False
    """Whether the value came from another stage, with --vars-from."""
    partial_value: Any = None
    """Another value that part of the stage still runs with, for example after a partial rollback."""
