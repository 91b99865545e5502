"""What lies outside the stage that is being planned, as a plan may ask about it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from runpod_iac._kinds.base import Kind, Live


class Owner(NamedTuple):
    """Another state that holds an object."""

    stage: str
    stack: str | None = None
    """None for a stage of the same stack."""

    def __str__(self) -> str:
        return f'the stack "{self.stack}" (stage {self.stage})' if self.stack else f"the stage {self.stage}"


class Others(Protocol):
    """It is read when a plan first asks, which most plans never do."""

    def owner_of(self, id: str) -> Owner | None:
        """The other state that holds this object."""

    def objects(self, kinds: Iterable[Kind]) -> Iterable[tuple[Kind, Live]]:
        """Every object of these kinds on the account that the API key may list."""
