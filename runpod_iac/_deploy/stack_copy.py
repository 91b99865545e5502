"""A stack as it was loaded, with fingerprints in place of its secrets. A saved plan holds one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from runpod_iac._errors import StateError
from runpod_iac._stack.model import Resource, Snapshot, Stack
from runpod_iac._stack.stored import snapshot
from runpod_iac._state.hashes import Hasher
from runpod_iac._structs import Stored


class StackCopy(Stored, frozen=True):
    """A loaded stack as plain data. A revision of version 1 is in this format too."""

    stack: dict[str, Any]
    secrets: dict[str, str]
    """The fingerprint of each secret, by its source."""
    imported: list[str] = []
    """In a revision of version 1, the addresses that an import took over."""

    @classmethod
    def of(cls, stack: Stack, hasher: Hasher) -> StackCopy:
        return cls(snapshot.to_json(stack.snapshot), fingerprints(stack, stack.applied.values(), hasher))

    def as_snapshot(self, what: str) -> Snapshot:
        try:
            return snapshot.from_json(self.stack)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError):
            raise StateError(f"{what} is damaged: it holds no stack.", "Plan from the stack file instead.") from None


def fingerprints(stack: Stack, resources: Iterable[Resource], hasher: Hasher) -> dict[str, str]:
    """The fingerprint of each secret that these resources use, by source."""
    used = _sources(resources)
    return {source: hasher.fingerprint(text) for source, text in stack.secrets.items() if source in used}


def changed_secrets(stack: Stack, earlier: Mapping[str, str], hasher: Hasher) -> list[str]:
    """The sources of the secrets whose fingerprint is not the earlier one."""
    now = fingerprints(stack, stack.applied.values(), hasher)
    return sorted(source for source in _sources(stack.applied.values()) if now.get(source) != earlier.get(source))


def _sources(resources: Iterable[Resource]) -> set[str]:
    return {source for resource in resources for sources in resource.secret_paths.values() for source in sources}
