"""The table for one object, while an import works it out."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._drafts.inventory import AccountObject
from runpod_iac._structs import HiddenFields

NOT_EXPRESSIBLE = "a stack cannot say what Runpod has there"


class Draft(HiddenFields, Struct):
    """The table that an import will write for one object, and what it had to leave out."""

    found: AccountObject
    key: str
    name_or_id: str
    """The name or id that identifies the object in `existing`."""
    fields: dict[str, Any] = {}
    """The values by path, in the form that a stack file has."""
    ignored: dict[str, str] = {}
    """For each path under `ignore`, the reason."""
    kept_env: dict[str, list[str]] = {}
    """The env keys that stay on Runpod only, grouped by the reason."""
    unreported: list[str] = []
    why_existing: str | None = None
    """If the object is only used and not managed, the reason."""

    @property
    def address(self) -> Address:
        return Address.of(self.found.kind.name, self.key)

    def leave_out(self, path: str, reason: str) -> None:
        self.fields.pop(path, None)
        if self.found.kind.is_key(path):
            # A plan leaves an undeclared key alone, so the key needs no `ignore`.
            self.kept_env.setdefault(reason, []).append(self.found.kind.field(path).key_in(path))
        else:
            self.ignored[path] = reason
