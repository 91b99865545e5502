"""Answers a plan's questions about earlier revisions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Struct

from runpod_iac._address import Address
from runpod_iac._deploy.history.revisions import Contents, Item, Revisions
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import DesiredValues, LiveValues
from runpod_iac._kinds.schema.capabilities import TakesTemplate
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._live.account import Account
from runpod_iac._plan.history import SecretAge
from runpod_iac._stack.model import Deferred, Ref, Resource, Stack, covers
from runpod_iac._stack.resources.graph import refs_in
from runpod_iac._stack.stored.flat import flatten
from runpod_iac._state.document import Revision, State
from runpod_iac._state.hashes import Hasher


class RevisionHistory(Struct, frozen=True):
    """A revision that cannot be read counts as missing."""

    _revisions: Revisions
    _history: list[Revision]
    _hasher: Hasher

    def age_of(self, source: str, fingerprint: str) -> SecretAge:
        deployed = (contents.secrets[source] for _, contents in self._newest_first() if source in contents.secrets)
        if next(deployed, None) == fingerprint:
            return SecretAge.CURRENT
        return SecretAge.EARLIER if fingerprint in deployed else SecretAge.NEW

    def is_unedited(self, stack: Stack, state: State, account: Account, address: Address, path: str) -> bool:
        if _may_have_been_written_since(state, address, path):
            return False
        for revision, contents in self._newest_first():
            if not _Comparison(stack, account, contents, self._hasher.fingerprint).has_same_field(address, path):
                return False
            # A partial apply may have deployed an edit to another resource, and left this one for later.
            if not revision.is_partial or any(change.address == address for change in revision.changes):
                return True
        return False

    def _newest_first(self) -> Iterator[tuple[Revision, Contents]]:
        for revision in reversed(self._history):
            with suppress(RpctlError):
                yield revision, self._revisions.read(revision)


def _may_have_been_written_since(state: State, address: Address, path: str) -> bool:
    """An apply that failed or was killed may have deployed an edit that no revision records."""
    last = state.history[-1].number if state.history else 0
    attempts = (attempt for attempt in state.attempts if attempt.after == last and attempt.status != "rolled-back")
    return any(change.address == address and path in change.fields for each in attempts for change in each.changes)


class _Comparison(Struct, frozen=True):
    """Compares today's stack with one revision."""

    _stack: Stack
    _account: Account
    _contents: Contents
    _fingerprint: Callable[[str], str]

    def has_same_field(self, address: Address, path: str) -> bool:
        resource, item = self._stack.resources[address], self._contents.resources.get(address)
        if not (item and (table := flatten(self._stack, resource))) or covers(tuple(item.table.ignore), path):
            return False
        if path not in table.fields and _is_from_template(resource, item, path):
            assert isinstance(resource.kind, TakesTemplate)
            inherits_the_same = table.unset == item.table.unset and bool(table.pin) == bool(item.table.pin)
            return inherits_the_same and self._has_same_template(resource, item, resource.kind.template_field.path)
        if table.fields.get(path) != item.table.fields.get(path):
            return False
        for source in resource.secret_paths.get(path, ()):
            text = self._stack.secrets.get(source)
            if text is None or self._fingerprint(text) != self._contents.secrets.get(source):
                return False
        value = resource.values.get(path)
        return all(map(self._has_same_target, refs_in(value.raw) if isinstance(value, Deferred) else ()))

    def _has_same_template(self, resource: Resource, item: Item, path: str) -> bool:
        table = flatten(self._stack, resource)
        assert table and resource.template
        is_same_link = table.fields.get(path) == item.table.fields.get(path)
        return is_same_link and self._has_same_target(Ref(resource.template, "id"))

    def _has_same_target(self, ref: Ref) -> bool:
        """Whether the stack still asks for the same object. An edit that is made in place does not change that."""
        target, item = self._stack.resources[ref.address], self._contents.resources.get(ref.address)
        if not (item and (table := flatten(self._stack, target))):
            return False
        if target.existing or item.table.existing:
            ids = [live.id for live in self._account.look_up(target.kind, target.existing or "")]
            return item.id in ids if item.id else table.existing == item.table.existing
        # Only the presence of a field, and not its value, decides whether an edit of it needs a new object.
        now, before = DesiredValues(dict.fromkeys(table.fields)), LiveValues(dict.fromkeys(item.table.fields))
        deciding = (
            path
            for path in now.keys() | before.keys()
            if target.kind.replaces(path, now, before) or path == NAME.path == ref.attribute
        )
        return all(self.has_same_field(ref.address, path) for path in deciding)


def _is_from_template(resource: Resource, item: Item, path: str) -> bool:
    """Whether an `existing` template supplied the field in that revision, or nothing did."""
    if not resource.template:
        return False
    if item.borrowed is None:
        # An older revision does not say which of its fields it copied from the template. Only the image can be one.
        return path not in item.table.fields or resource.kind.field(path).required
    return path not in item.table.fields or path in item.borrowed
