"""The table for one object, while it is being worked out."""

from __future__ import annotations

from typing import Any

from attrs import define, field

from runpod_iac._address import Address
from runpod_iac._drafts.inventory import Found

NOT_EXPRESSIBLE = "a stack cannot say what Runpod has there"


@define
class Draft:
    """The table that an import will write for one object, and what it had to leave out."""

    found: Found
    key: str
    handle: str
    """What `existing` would say."""
    fields: dict[str, Any] = field(factory=dict, repr=False)
    """By path, written as in a stack."""
    ignored: dict[str, str] = field(factory=dict)
    """By path, the reason."""
    kept_env: dict[str, list[str]] = field(factory=dict)
    """The env keys that stay on Runpod alone, by the reason."""
    unreported: list[str] = field(factory=list)
    existing: str | None = None
    """Why it is only used and not managed, if it is."""

    @property
    def address(self) -> Address:
        return Address.of(self.found.kind.name, self.key)

    def leave_out(self, path: str, reason: str) -> None:
        self.fields.pop(path, None)
        if self.found.kind.is_key(path):
            # A key that is not declared is left alone without being ignored.
            self.kept_env.setdefault(reason, []).append(self.found.kind.field(path).key_in(path))
        else:
            self.ignored[path] = reason
