"""Showing a resource's checks, and telling whether they were added, changed or removed since the last apply."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._api.answers import Json
from runpod_iac._kinds.schema.capabilities import Checked, watch_of
from runpod_iac._redaction import MASK, looks_like_credential
from runpod_iac._stack.expand.syntax import nodes_in
from runpod_iac._stack.model import Deferred, Resource
from runpod_iac._state.document import Record
from runpod_iac._state.hashes import UNSURE, plain_hash
from runpod_iac._structs import HiddenFields, evolve


class Edit(StrEnum):
    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"


class Runs(StrEnum):
    """When a resource's checks run."""

    NOW = "now"
    SKIPPED = "skipped"
    WHEN_RUNNING = "when-running"
    """The plan leaves nothing running that could answer."""
    NEXT_RELEASE = "next-release"
    NEVER = "never"


class PlannedWatch(Struct, frozen=True):
    """The watch of one resource, if the plan runs it or it was edited."""

    rule: Json | None
    """It has `time` in seconds, and `max_failed`. None if the watch was removed."""
    runs: Runs
    edit: Edit | None


class PlannedChecks(HiddenFields, Struct, frozen=True):
    """The checks and the watch of one resource, if the plan runs them or they were edited."""

    address: Address
    checks: Sequence[Json]
    """These are safe to show. A value is None if a secret or another resource may supply it."""
    runs: Runs
    edit: Edit | None
    watch: PlannedWatch | None = None

    @property
    def is_shown(self) -> bool:
        """Whether there is something to say about the checks, and not only about the watch."""
        return bool(self.edit) or self.runs not in (Runs.NEXT_RELEASE, Runs.NEVER)

    @property
    def is_edited(self) -> bool:
        return bool(self.edit or (self.watch and self.watch.edit))

    @property
    def is_watched(self) -> bool:
        return self.watch is not None and self.watch.runs == Runs.NOW


def with_check(record: Record, resource: Resource) -> Record:
    """The record with the hashes of the checks and the watch that the resource has now."""
    if not isinstance(resource.kind, Checked):
        return record
    check, watch = checks_hash(resource, resource.kind), watch_hash(resource)
    return record if (check, watch) == (record.check, record.watch) else evolve(record, check=check, watch=watch)


def watch_hash(resource: Resource) -> str:
    return plain_hash(rule) if (rule := watch_of(resource.kind, resource.options)) else ""


def edit_between(before: str | None, now: str) -> Edit | None:
    if before is None or before == now:
        return None
    if not (before and now):
        return Edit.ADDED if now else Edit.REMOVED
    return None if before == UNSURE else Edit.CHANGED


def checks_hash(resource: Resource, kind: Checked) -> str:
    """Only what may be shown is hashed, because a secret must never get a fast hash."""
    return plain_hash(checks) if (checks := shown_checks(resource, kind)) else ""


def shown_checks(resource: Resource, kind: Checked) -> list[Json]:
    path = kind.check_field.path
    checks = resource.options.get(path) or []
    if not (isinstance(checks, Deferred) or path in resource.secret_paths):
        return [_without_credentials("", check) for check in checks]
    parsed = checks.sample if isinstance(checks, Deferred) else checks
    written = resource.expanded.get(path)
    tables = [table for table in (written if isinstance(written, list) else [written]) if table]
    if len(tables) != len(parsed) or not all(isinstance(table, dict) for table in tables):
        return [dict.fromkeys(check) for check in parsed]
    return [
        {key: _without_credentials(key, value) if _is_literal(table.get(key)) else None for key, value in check.items()}
        for check, table in zip(parsed, tables, strict=True)
    ]


def _is_literal(written: Any) -> bool:
    return next(nodes_in([written]), None) is None


def _without_credentials(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_credentials(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_credentials(name, item) for item in value]
    return MASK if isinstance(value, str) and looks_like_credential(name, value) else value
