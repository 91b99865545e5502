"""How one revision differs from another, by address and field. It reads only the history, and shows no secret."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._deploy.code import attach
from runpod_iac._deploy.history.revisions import Contents, Item, Revisions
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import RunsImage
from runpod_iac._kinds.shared.runs_code import RunsCode
from runpod_iac._plan.changes import Action, Change
from runpod_iac._plan.operations import Cause, FieldChange, FileChanges
from runpod_iac._redaction import MASK
from runpod_iac._redaction.shapes import without_secrets
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._stack.stored.flat import FlatResource, renamed, renamed_outputs, same_meaning
from runpod_iac._stack.stored.values import secrets_in, to_stored
from runpod_iac._state.document import MAX_REVISIONS, Changed, Revision
from runpod_iac._structs import evolve

_SETTINGS = ("existing", "protect", "ignore", "unset", "prune_env", "delete_first")
_SHORT_DIGEST = 12
_NOTHING = FlatResource()


class Comparison(NamedTuple):
    """What changed from one revision to another."""

    before: Revision | None
    """None for the oldest revision that is kept."""
    after: Revision
    vars: list[FieldChange]
    changes: list[Change]


class History:
    """The revisions of a stage, to look at. It needs no key and none of the stack's secrets."""

    def __init__(self, session: Session) -> None:
        ledger = session.ledger(session.load(NAMES_ONLY))
        self._store, self._list = ledger.store, ledger.state.history
        self._revisions = Revisions(session, ledger)

    def of(self, number: int) -> Comparison:
        """What a revision changed: how it differs from the one before, and the drift that it overwrote."""
        after = self._find(number)
        before = next((each for each in self._list if each.number == number - 1), None)
        resources = self._revisions.read(after).resources
        if not before and number > 1:
            return Comparison(None, after, [], [_with_repairs(None, each, resources) for each in after.changes])
        changes = {change.address: change for change in self._changes(before, after)}
        for each in after.changes:
            if each.drifted or each.address not in changes:
                changes[each.address] = _with_repairs(changes.get(each.address), each, resources)
        return Comparison(before, after, _variables(before, after), list(changes.values()))

    def between(self, one: int, other: int) -> Comparison:
        """How two revisions differ. They may be given in either order."""
        before, after = self._find(one), self._find(other)
        return Comparison(before, after, _variables(before, after), list(self._changes(before, after)))

    def _find(self, number: int) -> Revision:
        for revision in self._list:
            if revision.number == number:
                return revision
        raise RpctlError(
            f"There is no revision {number}.", f"{advice.quoted('history')} lists the last {MAX_REVISIONS} revisions."
        )

    def _changes(self, before: Revision | None, after: Revision) -> Iterator[Change]:
        old, new = self._revisions.read(before) if before else Contents({}), self._revisions.read(after)
        moves = self._moves(before, after) if before else {}
        former = {moves.get(at, at): at for at in sorted(old.resources, key=lambda at: at in moves)}
        rotated = {source for source, now in new.secrets.items() if old.secrets.get(source, now) != now}
        for address, item in sorted(new.resources.items()):
            was = old.resources[former[address]] if address in former else None
            fields = list(self._fields(address, renamed(was.table, moves) if was else _NOTHING, item.table, rotated))
            reasons = [f"moved from {former[address]}"] if was and former[address] != address else []
            if not was:
                is_taken = item.table.existing or (item.id and item.created is None) or address in after.adopted
                yield Change(address, Action.ADOPT if is_taken else Action.CREATE, item.id, fields=fields)
            elif was.id and item.id and was.id != item.id:
                yield Change(address, Action.REPLACE, item.id, [*reasons, f"in place of {was.id}"], fields=fields)
            elif fields or reasons:
                yield Change(address, Action.UPDATE if fields else Action.MOVE, item.id, reasons, fields=fields)
        staying = {former.get(address) for address in new.resources}
        for address, item in sorted(old.resources.items()):
            if address not in staying and item.table.existing:
                yield Change(address, Action.RECORD, item.id, ["no longer used"])
            elif address not in staying:
                yield Change(address, Action.DELETE, item.id)
        outputs = renamed_outputs(old.outputs, moves)
        for name in sorted(outputs.keys() | new.outputs.keys()):
            if (was_output := outputs.get(name)) != (now := new.outputs.get(name)):
                yield Change(f"output.{name}", Action.RECORD, fields=[_shown("value", was_output, now)])

    def _moves(self, before: Revision, after: Revision) -> dict[Address, Address]:
        """For each resource of one revision that has another address in the other, that address."""
        if before.number > after.number:
            return {new: old for old, new in self._moves(after, before).items()}
        old, new = self._revisions.read(before).resources, self._revisions.read(after).resources
        at_id = {(at.kind, item.id): at for at, item in new.items() if item.id and not item.table.existing}
        moves = {}
        for address, item in old.items():
            now = self._revisions.address_now(address, before, until=after)
            # The id tells even where no move was recorded, as when an object was forgotten and imported again.
            now = now if item.table.existing else at_id.get((address.kind, item.id or ""), now)
            if now != address:
                moves[address] = now
        return moves

    def _fields(
        self, address: Address, old: FlatResource, new: FlatResource, rotated: set[str]
    ) -> Iterator[FieldChange]:
        kind, before, after = kind_of(address), _values(address, old), _values(address, new)
        code_path = kind.code_field.path if isinstance(kind, RunsCode) else None
        for path in sorted(before.keys() | after.keys()):
            was, now = before.get(path), after.get(path)
            if path == code_path and (old.code and old.code.digest) != (new.code and new.code.digest):
                change = _shown(path, _with_digest(was, old), _with_digest(now, new))
                yield evolve(change, files=self._files(old, new))
            elif secrets_in(now) & rotated or not _is_same(address, path, was, now):
                yield _shown(path, was, now)

    def _files(self, old: FlatResource, new: FlatResource) -> FileChanges | None:
        """The files that differ between two bundles, or None if either bundle is no longer kept."""
        from runpod_iac._plan.code import compare

        before, after = (
            attach.unpacked(self._store.read_bundle(each.code.digest), each.code.digest) if each.code else None
            for each in (old, new)
        )
        return compare(before, after) if after and (before or not old.code) else None


def _values(address: Address, table: FlatResource) -> dict[str, Any]:
    settings = {key: value for key in _SETTINGS if (value := getattr(table, key)) != getattr(_NOTHING, key)}
    values = table.fields | settings
    if table.pin and isinstance(kind := kind_of(address), RunsImage):
        # A tag that has moved differs only in its digest.
        image = values.get(kind.image_field.path) or table.pin.image
        values[kind.image_field.path] = table.pin.shown(image) or None
    return values


def _is_same(address: Address, path: str, one: Any, other: Any) -> bool:
    kind = kind_of(address)
    if one == other or not (path in kind.by_path or kind.is_key(path)):
        return bool(one == other)
    return same_meaning(address, FlatResource({path: one}), FlatResource({path: other}))


def _with_digest(source: Any, table: FlatResource) -> Any:
    return f"{source} ({table.code.digest[:_SHORT_DIGEST]})" if table.code else source


def _shown(path: str, before: Any, after: Any) -> FieldChange:
    """If either value is a secret, both are hidden: the other is often the same secret, written into the file."""
    old, new = (without_secrets(path.rpartition(".")[2], _plain(each)) for each in (before, after))
    if MASK in (old, new) or secrets_in(before) or secrets_in(after):
        return FieldChange(
            path, None, None, Cause.EDIT, secret=True, before_hidden=before is not None, after_hidden=after is not None
        )
    return FieldChange(path, old, new, Cause.EDIT)


def _plain(stored: Any) -> Any:
    match stored:
        case [None, str() as decimal]:
            return decimal
        case list():
            return [_plain(item) for item in stored]
        case dict():
            return {key: _plain(item) for key, item in stored.items()}
    return stored


def _variables(before: Revision | None, after: Revision) -> list[FieldChange]:
    old, new = before.vars if before else {}, after.vars
    return [
        FieldChange(name, without_secrets(name, old.get(name)), without_secrets(name, new.get(name)), Cause.EDIT)
        for name in sorted(old.keys() | new.keys())
        if name not in old or name not in new or str(old[name]) != str(new[name])
    ]


def _change_of(recorded: Changed) -> Change:
    """The change as the apply listed it, for when its values are not known."""
    reasons = [f"changed {', '.join(recorded.fields)}"] if recorded.fields else []
    return Change(recorded.address, Action(recorded.action), reasons=reasons)


def _with_repairs(change: Change | None, recorded: Changed, resources: Mapping[Address, Item]) -> Change:
    """Add the drift that the apply overwrote. Only its line in the history has that, and not the revision."""
    address = Address.parse(recorded.address)
    if not (address and recorded.drifted and (item := resources.get(address))):
        return change or _change_of(recorded)
    change, values = change or Change(recorded.address, Action(recorded.action), item.id), _values(address, item.table)
    fields = {each.path: each for each in change.fields}
    for path in recorded.drifted:
        is_edited = path in fields and fields[path].cause != Cause.DRIFT
        if path in recorded.overwritten:
            shown = _shown(path, to_stored(recorded.overwritten[path]), values.get(path))
        else:
            shown = fields.get(path) or evolve(_shown(path, None, values.get(path)), before_hidden=True)
        if is_edited and path in recorded.overwritten and (was := fields[path]).before is not None:
            change = evolve(change, reasons=[*change.reasons, f"the revision before had {path} = {was.before}"])
        fields[path] = evolve(shown, cause=Cause.BOTH if is_edited else Cause.DRIFT)
    return evolve(change, fields=list(fields.values()))
