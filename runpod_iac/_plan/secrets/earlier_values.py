"""The values that a credential had before. A shell that still exports one of them must not undo the rotation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from runpod_iac import _advice as advice
from runpod_iac._kinds.field_types.env import is_typed_credential
from runpod_iac._plan.context import Context
from runpod_iac._plan.history import SecretAge
from runpod_iac._plan.model import Planned
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Cause
from runpod_iac._plan.selection import is_named
from runpod_iac._redaction import passwords
from runpod_iac._state.document import Hashes, Record, State
from runpod_iac._state.hashes import is_fingerprint

_MAX_KEPT = 50


def superseded(record: Record, written: Mapping[str, Hashes]) -> dict[str, list[str]]:
    """The record's `earlier_secrets` after the `written` fields have been given these hashes."""
    earlier = dict(record.earlier_secrets)
    for path, hashes in written.items():
        old = record.fields.get(path, Hashes()).applied
        if old != hashes.applied and is_fingerprint(hashes.applied):
            digests = dict.fromkeys([*earlier.pop(path, ()), old])
            if kept := [digest for digest in digests if is_fingerprint(digest) and digest != hashes.applied]:
                earlier[path] = kept[-_MAX_KEPT:]
    return earlier


def latest_record(context: Context, planned: Planned) -> Record | None:
    """The resource's record, even if someone has deleted the object that it describes."""
    address = context.recorded_at(planned.resource)
    return planned.record or (context.state.resources[address] if address else None)


def refuse_earlier_secrets(context: Context, managed: Iterable[Planned], remarks: Remarks) -> None:
    if context.is_rollback:
        return
    found = [(each, paths) for each in managed if each.write and (paths := list(_paths_going_back(context, each)))]
    command = advice.quoted("apply", *(word for each, _ in found for word in ("--target", each.address)))
    for planned, paths in found:
        other_edits = _other_edits(planned, paths)
        if is_named(context, planned.address) and not other_edits:
            continue
        first = f"first take back the edit of {', '.join(other_edits)}, and " if other_edits else ""
        for path in paths:
            sources = ", ".join(f"${{{source}}}" for source in sorted(planned.resource.secret_paths[path]))
            remarks.refuse(
                planned.resource,
                path,
                f"`{path}` would go back to a value that it had before, which undoes a rotation",
                f"Give {sources} the current value. To go back on purpose, {first}run {command}.",
            )


def _other_edits(planned: Planned, going_back: list[str]) -> list[str]:
    """The edits that may be the real reason why `--target` names a resource that is not itself a secret."""
    assert planned.write
    if not planned.live or any(planned.kind.field(path).secret for path in going_back):
        return []
    return [each.path for each in planned.write.fields if each.cause != Cause.DRIFT and each.path not in going_back]


def _paths_going_back(context: Context, planned: Planned) -> Iterator[str]:
    if not (planned.write and (record := latest_record(context, planned))):
        return
    for path in (change.path for change in planned.write.fields if change.secret):
        if path in record.fields and (sources := _credential_sources(context, planned, path)):
            has_changed = _has_changed(context, planned, path, record.fields[path])
            if has_changed and _is_earlier_value(context, planned, record, path, sources):
                yield path


def _credential_sources(context: Context, planned: Planned, path: str) -> dict[str, str]:
    """The text of each source of a field that is a credential. A setting such as LOG_LEVEL may go back and forth."""
    spec, value = planned.kind.field(path), planned.known.get(path)
    sources = planned.resource.secret_paths.get(path, ())
    use = passwords.Use(path, value, sources, spec.secret)
    texts = {source: context.stack.secrets[source] for source in sources if source in context.stack.secrets}
    key = spec.key_in(path) if spec.keys else ""
    return {
        source: text
        for source, text in texts.items()
        if spec.secret or passwords.is_credential(source, text, use) or is_typed_credential(key, text)
    }


def _has_changed(context: Context, planned: Planned, path: str, hashes: Hashes) -> bool:
    """Whether today's value differs from the one with these hashes. A value that is not known yet may differ."""
    spec, known = planned.kind.field(path), planned.known
    return path not in known or context.hasher.applied_has_moved(spec, known[path], hashes)


def _is_earlier_value(context: Context, planned: Planned, record: Record, path: str, sources: dict[str, str]) -> bool:
    """The history knows each source by itself. The record knows whole values, also those of runs that failed."""
    ages = set()
    if context.history and record.fields[path].applied:
        ages = {context.history().age_of(source, context.hasher.fingerprint(text)) for source, text in sources.items()}
    if SecretAge.EARLIER in ages:
        return True
    is_whole_value = str(planned.known.get(path)).strip() in {text.strip() for text in sources.values()}
    if ages == {SecretAge.CURRENT} and not is_whole_value and _history_is_complete(context.state):
        # Only the text around the credential is going back, such as an option of a command.
        return False
    earlier = record.earlier_secrets.get(path, ())
    return any(not _has_changed(context, planned, path, Hashes(digest)) for digest in earlier)


def _history_is_complete(state: State) -> bool:
    """False if a run that failed or was killed may have written something since the last revision."""
    last = state.history[-1].number
    return not (state.past_history or any(each.after == last and each.status == "killed" for each in state.attempts))
