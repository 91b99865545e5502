"""The table for one object, while it is being worked out."""

from __future__ import annotations

from typing import Any

from attrs import define, field

from runpod_iac._engine.importing.inventory import Found
from runpod_iac._kinds.container import ENV


@define
class Draft:
    found: Found
    key: str
    handle: str
    """What `existing` would say."""
    fields: dict[str, Any] = field(factory=dict, repr=False)
    """By path, spelt as in a stack."""
    ignored: dict[str, str] = field(factory=dict)
    """By path, the reason."""
    kept_env: dict[str, list[str]] = field(factory=dict)
    """The env keys that stay on Runpod alone, by the reason."""
    unreported: list[str] = field(factory=list)
    existing: str | None = None
    """Why it is only used and not managed, if it is."""

    @property
    def address(self) -> str:
        return f"{self.found.kind.name}.{self.key}"

    def leave_out(self, path: str, reason: str) -> None:
        self.fields.pop(path, None)
        if path.startswith(ENV):
            # A key that is not declared is left alone without being ignored.
            self.kept_env.setdefault(reason, []).append(path.removeprefix(ENV))
        else:
            self.ignored[path] = reason
