"""The questions that a plan may ask about earlier revisions of its stage."""

from __future__ import annotations

from enum import Enum, auto
from typing import Protocol

from runpod_iac._address import Address
from runpod_iac._live.account import Account
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State


class SecretAge(Enum):
    """How today's value of an environment variable or secret file compares with the values that were deployed."""

    CURRENT = auto()
    """The last revision deployed this value."""
    EARLIER = auto()
    """An earlier revision deployed this value, and the last revision has another."""
    NEW = auto()
    """No revision that can be read has this value."""


class History(Protocol):
    """Revisions are read only when a plan asks, which most plans never do."""

    def is_unedited(self, stack: Stack, state: State, account: Account, address: Address, path: str) -> bool:
        """Whether the stack says the same about this field, and the objects that it names, as when it was deployed."""

    def age_of(self, source: str, fingerprint: str) -> SecretAge:
        """`source` is `env.X` or `file:PATH`, and `fingerprint` is that of its value today."""
