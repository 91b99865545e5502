"""Keeps a local note of the values that were pulled since the last revision.

Until an apply records it, a pulled value looks like the user's own edit, which a pull never replaces. The note tells
the two apart, so that a field can be pulled again. If the note is lost, a pull only skips more fields.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress

from runpod_iac._address import Address
from runpod_iac._deploy.session import Session, sandbox_folder
from runpod_iac._files import write_atomically
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._stack.model import UNKNOWN

Fields = set[tuple[Address, str]]


class PulledNote:
    """The note of one stage. It holds a hash of each pulled value, and no pulled value is a secret."""

    def __init__(self, session: Session, context: Context) -> None:
        folder = sandbox_folder(session.path)
        self._folder = (folder if session.settings.sandbox else folder.parent) / "pulled"
        self._path = self._folder / f"{session.path.stem}.{context.stack.stage}"
        self._hasher = context.hasher
        self._revision = [[each.number, each.time] for each in context.state.history[-1:]]

    def fields_in(self, planned: Mapping[Address, Planned]) -> Fields:
        """Return the fields that still have the value that a pull wrote."""
        try:
            hashes = set(self._path.read_text(encoding="ascii", errors="replace").split())
        except OSError:
            return set()
        return {
            (address, path)
            for address, each in planned.items()
            if each.live and each.record
            for path in each.kind.paths(each.values, each.record.fields, each.live.values)
            if self._hash(each, path) in hashes
        }

    def save(self, planned: Mapping[Address, Planned], fields: Fields) -> None:
        hashes = sorted(filter(None, (self._hash(planned[address], path) for address, path in fields)))
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n")
            write_atomically(self._path, "".join(f"{digest}\n" for digest in hashes).encode())

    def _hash(self, planned: Planned, path: str) -> str | None:
        value = planned.values.get(path)
        if not planned.live or value is UNKNOWN or planned.resource.secret_paths.get(path):
            return None
        value_hash = self._hasher.applied(planned.kind.field(path), value, slow=False)
        return hashlib.sha256(json.dumps([self._revision, planned.live.id, path, value_hash]).encode()).hexdigest()[:24]
