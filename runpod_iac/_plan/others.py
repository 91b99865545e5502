"""The questions that a plan may ask about other states, and about objects that its stage does not manage."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from runpod_iac._address import Address
from runpod_iac._kinds.schema.kind import Kind, Live


class Owner(NamedTuple):
    """Another state that holds an object: that of another stage, or of a neighbouring stack."""

    stage: str
    stack: str | None = None
    """None for a stage of the same stack."""
    address: Address | None = None
    """The address at which that state holds the object, if it is known."""
    file: str | None = None
    """The path of the other stack's file from the current folder, if that is in this checkout."""
    is_presumed: bool = False
    """True if the object was handed to that stack, and that stack's state cannot be seen from here."""
    own_place: str = ""
    """The `state` with which a `[remote]` in the other stack's file would reach the stack that is being planned."""

    def __str__(self) -> str:
        if not self.stack:
            return f"the stage {self.stage}"
        return f'the stack "{self.stack}"' + (f" (stage {self.stage})" if self.stage else "")


class Others(Protocol):
    """The other states and objects. They are read only when a plan first asks about them."""

    def owner_of(self, id: str) -> Owner | None:
        """The other state that holds this object."""

    def nearby_owner_of(self, id: str) -> Owner | None:
        """Like `owner_of`, but it reads no `[remote]` and notes no failure, since every update asks this."""

    def borrowers_of(self, id: str) -> Sequence[Owner]:
        """The other states that name this object as `existing`."""

    def unseen(self) -> Sequence[str]:
        """The `[remote]` tables whose states cannot be read. Any object may belong to one of them."""

    def objects(self, kinds: Iterable[Kind]) -> Iterable[tuple[Kind, Live]]:
        """Every object of these kinds on the account that the API key may list."""
