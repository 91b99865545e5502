"""Loads and plans the drafted tables, and drops the fields that the loader or the planner objects to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from runpod_iac._address import Address
from runpod_iac._drafts import toml_text
from runpod_iac._drafts.draft import NOT_EXPRESSIBLE, Draft
from runpod_iac._drafts.inventory import AccountObject, Inventory
from runpod_iac._drafts.stack_file import StackFile
from runpod_iac._drafts.trial import Trial
from runpod_iac._errors import StackError
from runpod_iac._kinds.schema.fields import NAME
from runpod_iac._plan.changes import changes_of
from runpod_iac._plan.context import Binding, Context
from runpod_iac._plan.operations import Adopt
from runpod_iac._plan.planner import plan_resources
from runpod_iac._plan.selection import closure
from runpod_iac._stack.model import Deferred, Resource, Stack, samples
from runpod_iac._state.document import Hashes, Record
from runpod_iac._state.hashes import UNSURE
from runpod_iac._structs import evolve


class CorrectedTables(NamedTuple):
    """The new tables, the stack that has them, and the records for its state."""

    tables: str
    stack: Stack
    records: dict[Address, Record]
    assumed: dict[Address, Sequence[str]]
    """The fields that Runpod does not report, and that were taken to match."""


def correct_drafts(
    file: StackFile,
    inventory: Inventory,
    drafts: list[Draft],
    declared: dict[Address, AccountObject],
    complete: Callable[[Stack], Stack] = lambda stack: stack,
) -> CorrectedTables:
    """Plan the drafts, and leave out what would show as a change. Each round leaves out more, so the loop ends."""
    trial = Trial(file.inputs, file.stack, inventory.context, complete)
    while True:
        tables = toml_text.tables(drafts, inventory.stack.stage)
        context = trial.context_for(trial.load(file.document_with(tables)))
        stack = context.stack
        managed = [draft for draft in drafts if not draft.why_existing]
        refused = {problem.address for problem in stack.problems}
        if invalid := [draft for draft in managed if draft.address in refused]:
            for draft in invalid:
                _drop_invalid_fields(draft, stack.resources[draft.address])
            continue
        if stack.problems:
            raise StackError(file.stack.problems or stack.problems)
        bound = declared | {draft.address: draft.found for draft in managed}
        records, assumed = _adopt(context, {address: Binding(found.live.id) for address, found in bound.items()})
        if not _drop_fields_that_still_differ(managed, context, records):
            return CorrectedTables(tables, stack, records, assumed)


def _drop_invalid_fields(draft: Draft, resource: Resource) -> None:
    kind = resource.kind
    paths = resource.unresolved_paths or {finding.path for finding in kind.validate(samples(resource.values))}
    missing = {spec.path for spec in kind.sent_fields if spec.required and spec.path not in resource.values}
    if optional := sorted(path for path in paths if path in draft.fields and not kind.field(path).required):
        for path in optional:
            draft.leave_out(path, NOT_EXPRESSIBLE)
    elif not paths and not missing and NAME.path in draft.fields:
        draft.leave_out(NAME.path, "another table has this name, apart from a suffix")
    else:
        draft.why_existing = (
            f"a stack cannot say what Runpod has as its {', '.join(sorted(paths | missing)) or 'hardware'}"
        )


def _subset(stack: Stack, addresses: Iterable[Address]) -> Stack:
    """Return the stack with only these resources and what they need. The secrets of others may not be set."""
    needed = closure(addresses, {address: resource.needs for address, resource in stack.resources.items()})
    resources = {address: resource for address, resource in stack.resources.items() if address in needed}
    return evolve(stack, resources=resources, warnings=[])


def _adopt(
    context: Context, bindings: dict[Address, Binding]
) -> tuple[dict[Address, Record], dict[Address, Sequence[str]]]:
    """Plan the adoption of the bound objects. Returns their records, and the fields that were assumed to match."""
    stack, state = context.stack, context.state.copy()
    state.resources = {address: record for address, record in state.resources.items() if address not in bindings}
    context = evolve(context, stack=_subset(stack, bindings), state=state, bindings=bindings)
    adoptions = [each for each in plan_resources(context, context.stack.resources) if isinstance(each, Adopt)]
    records = {each.address: each.record for each in adoptions}
    for address, record in records.items():
        # Also assume a match for a reference to something that is not deployed yet, or it would force a replacement.
        resource = stack.resources[address]
        unseen = {
            path: Hashes(UNSURE, UNSURE)
            for path, value in resource.values.items()
            if isinstance(value, Deferred) and (spec := resource.kind.field(path)).replaces and not spec.readable
        }
        records[address] = evolve(record, fields=unseen | record.fields)
    return records, {each.address: each.assumed for each in adoptions if each.assumed}


def _drop_fields_that_still_differ(drafts: list[Draft], context: Context, records: dict[Address, Record]) -> bool:
    """Plan as if the import were recorded. Returns whether that plan had any change."""
    by_address = {draft.address: draft for draft in drafts}
    state = evolve(context.state.copy(), resources=context.state.resources | records)
    context = evolve(context, stack=_subset(context.stack, by_address), state=state)
    changes = list(changes_of(plan_resources(context, by_address)))
    for change in changes:
        draft = by_address[Address(change.address)]
        paths = [field.path for field in change.fields if field.path not in draft.ignored]
        for path in paths:
            if draft.found.kind.is_key(path) and path in draft.fields:
                draft.leave_out(path, NOT_EXPRESSIBLE)
            else:
                draft.ignored[path] = "rpctl cannot write exactly what Runpod has there"
        if not paths:
            draft.why_existing = "no table would match it"
    return bool(changes)
