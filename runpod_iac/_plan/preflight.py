"""Finding, before a write is sent, the reasons why it would fail and the notes that a user needs about it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.capabilities import Checked, UpdateRules, UsesCatalog
from runpod_iac._kinds.schema.kind import Kind, Live, ResourceContext
from runpod_iac._plan.model import Planned
from runpod_iac._plan.operations import Cause, Update
from runpod_iac._stack.model import covers, samples


def catalog_findings(planned: Planned, around: ResourceContext) -> Iterator[Finding]:
    changed = _changed(planned)
    if changed and isinstance(planned.kind, UsesCatalog):
        yield from planned.kind.preflight(planned.known, changed, around)


def writing_findings(planned: Planned, *, skip_checks: bool = False) -> Iterator[Finding]:
    """The findings that matter only when a field is written, or when a check would run."""
    resource, kind = planned.resource, planned.kind
    written = {*_changed(planned), *(resource.options if planned.verifies or planned.creates else ())}
    if skip_checks and isinstance(kind, Checked):
        written.discard(kind.check_field.path)
    if written:
        values = planned.known
        if unknown := {path: resource.values[path] for path in planned.values.keys() - values.keys()}:
            # A value that refers to another resource is validated with placeholders for the references.
            values = kind.interpret(samples(unknown) | values) | values
        values = values | samples(resource.options)
        for finding in [*kind.refuse_writing(values), *resource.write_findings]:
            if not written.isdisjoint([finding.path, *finding.involves]):
                yield finding


def _changed(planned: Planned) -> list[str]:
    return list(planned.values) if planned.creates else planned.updates


def update_refusals(planned: Planned, live: Live) -> Iterator[Finding]:
    kind = planned.kind
    for path in planned.updates:
        wanted, now = planned.values.get(path), live.values.get(path)
        if kind.field(path).grows_only and isinstance(wanted, int) and now and wanted < now:
            message = f"`{path}` cannot shrink: it has {now} GB and the stack asks for {wanted}"
            yield Finding(path, message, f"Set it to {now} or more, or declare a new one and copy the data.")
    if planned.updates and isinstance(kind, UpdateRules):
        yield from kind.refusals(planned.updates, planned.values, live.values)


def notes_on(planned: Planned, live: Live) -> Iterator[str | None]:
    """The notes on an object that is kept, whether or not it is updated."""
    kind, record, updates = planned.kind, planned.record, planned.updates
    assert record
    if isinstance(planned.write, Update) and isinstance(kind, UpdateRules):
        for change in planned.write.fields:
            path = change.path
            yield kind.explain(path, planned.values.get(path), live.values.get(path), change.cause != Cause.EDIT)
        yield kind.foreign_warning(updates, live) if record.created is None else None
    for path in sorted(record.fields.keys() - planned.values.keys()):
        if not kind.field(path).clearable and not covers(planned.resource.ignore, path):
            yield f"{path} cannot be cleared, so it is left as it is."
    if any(map(kind.is_key, updates)) and (keys := undeclared_keys(kind, live, {*planned.values, *updates})):
        yield f"Env keys that the stack does not declare are kept: {', '.join(keys)}."
    if isinstance(kind, Starts):
        yield kind.remark(live, planned.values)


def undeclared_keys(kind: Kind, live: Live, declared: Collection[str]) -> list[str]:
    """The env keys that somebody else has set, without those that Runpod sets itself."""
    paths = (path for path in live.values if path not in declared and kind.is_key(path))
    return sorted(kind.field(path).key_in(path) for path in paths if not kind.field(path).is_platform_key(path))
