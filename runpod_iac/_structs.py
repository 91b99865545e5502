"""What rpctl adds to msgspec's structs, in which it keeps its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct, to_builtins

if TYPE_CHECKING:
    # The two functions are called alike, and mypy checks the names and types of the fields only for this one.
    from dataclasses import replace as evolve
else:
    from msgspec.structs import replace as evolve

__all__ = ["HiddenFields", "PartlyCompared", "Stored", "as_json", "evolve"]


class HiddenFields:
    """For a struct that may hold a secret. Its repr shows none of its fields."""

    # On Python 3.13, msgspec crashes on a base class that has no `__slots__`.
    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class PartlyCompared:
    """For a struct whose fields in `not_compared` count for neither equality nor the hash."""

    __slots__ = ()
    __struct_fields__: ClassVar[tuple[str, ...]]
    not_compared: ClassVar[tuple[str, ...]]

    def _compared(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self.__struct_fields__ if name not in self.not_compared)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())


class Stored(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A part of a stored format. Defaults are not written, and an unknown key is an error, so that none is lost."""


def as_json(struct: Struct) -> dict[str, Any]:
    """Return a struct as a dict, and likewise every struct in it. An address becomes its text."""
    fields: dict[str, Any] = to_builtins(struct, enc_hook=str.__str__)
    return fields
