"""The values that a credential had before. A shell that still exports one must not undo the rotation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from runpod_iac import _advice as advice
from runpod_iac._kinds.field_types.env import is_typed_credential
from runpod_iac._plan.selection import is_named
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import is_fingerprint

if TYPE_CHECKING:
    from runpod_iac._plan.context import Context
    from runpod_iac._plan.model import Planned
    from runpod_iac._plan.notes import Remarks

_MOST_KEPT = 50


def superseded(record: Record, written: Mapping[str, Hashes]) -> dict[str, list[str]]:
    """The record's `earlier_secrets` once these fields have these hashes."""
    earlier = dict(record.earlier_secrets)
    for path, hashes in written.items():
        old = record.fields.get(path, Hashes()).applied
        if old != hashes.applied and is_fingerprint(hashes.applied):
            digests = dict.fromkeys([*earlier.pop(path, ()), old])
            if kept := [digest for digest in digests if is_fingerprint(digest) and digest != hashes.applied]:
                earlier[path] = kept[-_MOST_KEPT:]
    return earlier


def latest_record(context: Context, planned: Planned) -> Record | None:
    """Its record, or that of its last object if somebody has deleted that."""
    address = context.recorded_at(planned.resource)
    return planned.record or (context.state.resources[address] if address else None)


def refuse_earlier_secrets(context: Context, managed: Iterable[Planned], remarks: Remarks) -> None:
    if context.is_rollback:
        return
    found = [(each, path) for each in managed if each.write for path in _going_back(context, each)]
    if all(is_named(context, each.address) for each, _ in found):
        return
    targets = [word for address in dict.fromkeys(each.address for each, _ in found) for word in ("--target", address)]
    for each, path in found:
        if not is_named(context, each.address):
            sources = ", ".join(f"${{{source}}}" for source in sorted(each.resource.secret_paths[path]))
            remarks.refuse(
                each.resource,
                path,
                f"`{path}` would go back to a value that it had before, which undoes a rotation",
                f"Give {sources} the current value. To go back on purpose, run {advice.quoted('apply', *targets)}.",
            )


def _going_back(context: Context, planned: Planned) -> Iterator[str]:
    if not (planned.write and (record := latest_record(context, planned))):
        return
    for change in planned.write.fields:
        path, value = change.path, planned.values.get(change.path)
        if not (change.secret and isinstance(value, str) and path in record.earlier_secrets):
            continue
        spec, has_moved = planned.kind.field(path), context.hasher.applied_has_moved
        # A setting such as LOG_LEVEL can come from the environment too, and may go back and forth.
        is_credential = spec.secret or is_typed_credential(spec.key_in(path) if spec.keys else "", value)
        is_new = is_credential and has_moved(spec, value, record.fields.get(path, Hashes()))
        if is_new and not all(has_moved(spec, value, Hashes(digest)) for digest in record.earlier_secrets[path]):
            yield path
