"""Commands that rpctl advises. They carry the options in force, so that a pasted one reaches the same stage."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextvars import ContextVar

Option = tuple[str, ...]
"""A flag, and its value if it takes one."""

_in_force: ContextVar[Sequence[Option]] = ContextVar("options_in_force", default=())


def set_options(options: Sequence[Option]) -> None:
    """They hold in this thread, and in any thread that runs in a copy of its context."""
    _in_force.set(tuple(options))


def command(name: str, *arguments: str) -> str:
    """The command line for `name`, such as "state rm". A flag among the arguments wins over the one in force."""
    options = [word for option in _in_force.get() if option[0] not in arguments for word in option]
    return shlex.join(["rpctl", *name.split(), *arguments, *options])


def quoted(name: str, *arguments: str) -> str:
    """The same in backticks, for the middle of a sentence."""
    return f"`{command(name, *arguments)}`"
