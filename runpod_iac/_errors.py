"""The errors that reach a user. Each says where, what, and what to do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class RpctlError(Exception):
    """The root of every error that rpctl raises on purpose."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}" if self.remedy else self.message


class Problem(NamedTuple):
    """One thing that is wrong with a stack."""

    message: str
    remedy: str = ""
    address: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        headline = ": ".join(part for part in (place, self.address, self.message) if part)
        return f"{headline}\n  {self.remedy}" if self.remedy else headline


class StackError(RpctlError):
    """The stack cannot be applied as it is. Nothing was written."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        # Callers may serialise these, so an address is plain text here and not an `Address`.
        plain = (problem._replace(address=str(problem.address)) for problem in problems)
        self.problems = sorted(dict.fromkeys(plain), key=lambda problem: (problem.file, problem.line))
        super().__init__("\n".join(map(str, self.problems)))


class StateError(RpctlError):
    """The state could not be read or written, or is not this stack's."""


class LockedError(StateError):
    """Another run holds the state's lock."""


class LockLostError(StateError):
    """This run no longer holds the lock, so it must send nothing more."""


class StoppedError(RpctlError):
    """A wait was cut short, because the run was interrupted or has failed elsewhere."""

    def __init__(self) -> None:
        super().__init__("interrupted")


class Abandoned(BaseException):
    """Raised in the main thread by a second Ctrl-C. It ends a run at once, and the next run recovers its work."""


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word.casefold()[:200], by_folded, n=1)
    return f"Did you mean `{by_folded[close[0]]}`?" if close else otherwise
