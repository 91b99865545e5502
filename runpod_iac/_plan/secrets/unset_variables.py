"""Keeping a value that came from the environment when its variable is no longer set."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DesiredValues
from runpod_iac._plan.model import Planned
from runpod_iac._redaction import masker
from runpod_iac._stack.expand.syntax import EnvRef, Expression, nodes_in
from runpod_iac._stack.model import Resource
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import is_fingerprint
from runpod_iac._structs import evolve


def paths_losing_their_value(resource: Resource, changed: Collection[str], record: Record) -> list[str]:
    """The `changed` fields whose value came from the environment and would now be replaced by a fallback."""
    return [
        path
        for path in changed
        if path in resource.fallback_paths
        and is_fingerprint(record.fields.get(path, Hashes()).applied)
        and _has_lost_a_source(resource, path, record)
    ]


def _has_lost_a_source(resource: Resource, path: str, record: Record) -> bool:
    if _has_literal(resource, path) or path not in record.sources:
        return path not in record.fallbacks
    lost = set(record.sources[path]) - resource.secret_paths.get(path, set())
    optional = _optional_beside_text(resource, path)
    return bool(lost & optional if optional else lost)


def _optional_beside_text(resource: Resource, path: str) -> set[str]:
    """The source of each `${env.X:-}` that is only a part of the field's value."""
    expanded = resource.expanded.get(path)
    if isinstance(expanded, Expression) and expanded.is_optional:
        return set()
    return {f"env.{node.name}" for node in nodes_in(expanded) if isinstance(node, EnvRef) and node.fallback == ()}


def dropped_edit(planned: Planned, path: str) -> Finding | None:
    """Refuse an edit of the text around an unset variable.

    A value is kept or written whole, so the edit would be lost.
    """
    assert planned.live
    desired, live = planned.values.get(path), planned.live.values.get(path)
    if not (_optional_beside_text(planned.resource, path) and planned.kind.field(path).readable and desired and live):
        return None
    if _has_literal(planned.resource, path) or not isinstance(desired, str | list | tuple):
        return None
    remaining = iter("".join(map(str, live)))
    if all(character in remaining for character in "".join(map(str, desired))):
        # The desired value is just the live value with a part left out, so nothing else was edited.
        return None
    message = f"`{path}` has changed, and part of it came from an environment variable that is not set now"
    return Finding(path, message, "Set the variable. To do without it, take it out of the stack file.")


def unset_findings(planned: Planned, written: Collection[str], *, is_replaced: bool) -> Iterator[Finding]:
    """A note for each value that is kept, or a refusal where the write cannot keep it."""
    kind = planned.kind
    for path in planned.unset:
        has_literal = _has_literal(planned.resource, path)
        message = f"`{path}` came from the environment, and its variable is not set now"
        otherwise = "To write the literal after all, set the variable to it."
        remedy = f"Set the variable. {otherwise if has_literal else 'To do without it, take it out of the stack file.'}"
        if kind.field(path).readable:
            is_lost = is_replaced and has_literal
        else:
            # Fields that cannot be read back may have to be sent together.
            is_lost = is_replaced or any(not kind.field(other).readable for other in written)
        if is_lost:
            yield Finding(path, f"{message}, so the fallback would overwrite it", remedy)
        else:
            fate = "The fallback does not overwrite it" if has_literal else "It keeps its value"
            yield Finding(path, f"{message}. {fate}", remedy, is_warning=True)


def _has_literal(resource: Resource, path: str) -> bool:
    return any(isinstance(node, EnvRef) and node.fallback for node in nodes_in(resource.expanded.get(path)))


def with_live_values(planned: Planned) -> Planned:
    """Give a replacement the values that are kept.

    They are marked as the stack's secrets, so the stack still owns them.
    """
    assert planned.live and planned.record
    resource, live = planned.resource, planned.live.values
    kept = {path: live[path] for path in planned.unset if path in live}
    # Runpod may quote the request in an error.
    masker.current().learn(value for value in kept.values() if isinstance(value, str))
    resource = evolve(
        resource,
        ignore=tuple(path for path in resource.ignore if path not in kept),
        fallback_paths=resource.fallback_paths - kept.keys(),
        secret_paths=resource.secret_paths | {path: set(planned.record.sources.get(path, ())) for path in kept},
    )
    return evolve(planned, resource=resource, values=DesiredValues(planned.values | kept))
