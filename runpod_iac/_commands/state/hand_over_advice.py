"""What the next applies would do after a hand-over, and the edits that prevent it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from runpod_iac._address import MODULE, Address
from runpod_iac._kinds.field_types.names import without_suffix
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._plan.others import Owner
from runpod_iac._stack.model import DEFAULT_STAGE, Resource, Stack, samples
from runpod_iac._stack.read.overlay import matching_stage
from runpod_iac._stack.resources.graph import refs_in
from runpod_iac._state.document import Record
from runpod_iac._toml.writing import dotted_key, to_toml
from runpod_iac._wording import listed


def for_recipient(recipient: Owner, their_stack: Stack | None, moved: Mapping[Address, Record]) -> Iterator[str]:
    """`their_stack` is None if the recipient's file is not in this checkout."""
    who = f"T{str(recipient)[1:]}"
    if not their_stack:
        names = ", ".join(f"{address} with name = {_name(record)}" for address, record in moved.items())
        yield f"{who} keeps what it is given as it is, until its file declares {names}."
        return
    lines = [line for at, record in moved.items() if (line := _next_apply(who, their_stack, at, record))]
    yield from lines
    yield from _warn_about_pattern(their_stack) if any("[stage." in line for line in lines) else ()


def _next_apply(who: str, their_stack: Stack, address: Address, record: Record) -> str | None:
    """Warn if the recipient's next apply would change the object, because each stage gives its objects other names."""
    if not (resource := _resource_at(their_stack, address)):
        return f"{who} does not declare {address}. Add its table: until then, an apply there leaves it as it is."
    table = _stage_table(their_stack, resource.address)
    if resource.is_existing:
        return (
            f"{who} has {resource.address} as `existing`, so its next apply forgets it. To manage it there, write "
            f'unset = ["existing"] and its fields under {table}.'
        )
    kind = resource.kind
    name = kind.name_of(samples(resource.values))
    if NAME.path not in kind.by_path or not name or kind.name_key(name) == kind.name_key(record.name):
        return None
    if resource.has_default_name and kind.field(NAME.path).replaces:
        # A plan keeps a default name that Runpod cannot change.
        return None
    verb = "replaces" if kind.field(NAME.path).replaces else "renames"
    return (
        f'{who} calls {address} "{name}", so its next apply {verb} it. To keep it as it is, set '
        f"name = {_name(record)} under {table}."
    )


def for_giver(stack: Stack, moved: Mapping[Address, Record], *, has_left_the_stack: bool) -> Iterator[str]:
    is_default = stack.stage == DEFAULT_STAGE
    found = ((_resource_at(stack, address), record) for address, record in moved.items())
    declared = {each.address: record for each, record in found if each and not each.is_existing}
    if not declared or (is_default and stack.requires_stage):
        return
    staying = [each for each in (stack.resources | stack.tasks).values() if each.address not in declared]
    # Nothing can refer to a disabled table, so a resource that is still needed becomes `existing` instead.
    needed = {address for each in staying for address in each.needs}
    needed |= {ref.address for raw in stack.outputs.values() for ref in refs_in(raw)}
    edits = [
        f"set {f'existing = {to_toml(record.id)}' if address in needed else 'enabled = false'} under "
        + _stage_table(stack, address)
        for address, record in declared.items()
    ]
    if has_left_the_stack:
        otherwise = " What no stage needs any more can simply be removed from the file."
    else:
        otherwise = " If the whole stage is no longer used, set require_stage = true under [stack]." * is_default
    yield (
        f"The stage {stack.stage} still declares {listed(list(declared))}, so an apply there would make a copy. To "
        f"prevent that, {', and '.join(edits)}.{otherwise}"
    )
    yield from _warn_about_pattern(stack)


def _resource_at(stack: Stack, address: Address) -> Resource | None:
    moved_to = (each for each in stack.resources.values() if address in each.former_addresses)
    return stack.resources.get(address) or next(moved_to, None)


def _stage_table(stack: Stack, address: Address) -> str:
    """The header of the table in which a stage changes this one resource, and no other instance."""
    calls = (part for step in address.module for part in (MODULE, step))
    return _header("stage", stack.stage, *calls, address.kind, address.step)


def _warn_about_pattern(stack: Stack) -> Iterator[str]:
    pattern = matching_stage(stack.stage, dict.fromkeys(stack.stages))
    if pattern not in (None, stack.stage):
        own, shared = _header("stage", stack.stage), _header("stage", str(pattern))
        yield f"A table under {own} takes the place of {shared} for that stage, so first copy what that one says."


def _header(*keys: str) -> str:
    return f"[{dotted_key(*keys)}]"


def _name(record: Record) -> str:
    return to_toml(without_suffix(record.name).replace("${", "$${"))
