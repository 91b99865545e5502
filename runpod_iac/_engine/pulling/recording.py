"""Telling the state what was pulled, so that it counts as applied and a later change in the console is drift again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._apply.journal import stamped
from runpod_iac._engine import history
from runpod_iac._engine.provenance import provenance
from runpod_iac._engine.pulling.wanted import Wanted
from runpod_iac._engine.revisions import Contents, Item, Revisions
from runpod_iac._engine.session import Session
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Planned
from runpod_iac._plan.planner import output_values
from runpod_iac._plan.records import renewed
from runpod_iac._plan.resolving import attribute_of
from runpod_iac._stack.flattening import flatten
from runpod_iac._stack.model import Ref, Stack, parts_in
from runpod_iac._state.document import Record, State
from runpod_iac._state.ledger import Ledger

Plans = Mapping[Address, Planned]


def record(
    session: Session,
    ledger: Ledger,
    context: Context,
    wanted: Sequence[Wanted],
    before: Plans,
    after: Plans,
    old_vars: Mapping[str, Any],
) -> None:
    """`context` has the edited stack. Only the pulled fields are recorded, so an edit that is pending stays pending."""
    state, earlier = stamped(context.state.copy(), context), ledger.state.history
    pulled: dict[Address, list[str]] = {}
    for each in wanted:
        pulled.setdefault(each.address, []).append(each.path)
    held_at = {address: context.recorded_at(after[address].resource) or address for address in pulled}
    for address, paths in pulled.items():
        at = held_at[address]
        state.resources[at] = _with_pulled(state.resources[at], paths, before[address], after[address], context)
    for address, planned in after.items():
        # A resource that no longer follows its template or its parent may have other links to say.
        if address not in pulled and address in before and (old := state.resources.get(address)):
            state.resources[address] = _with_needs(old, before[address], planned)
    state.outputs = state.outputs | _outputs(context, after, set(pulled))
    revisions = Revisions(session, ledger)
    if not state.past_history and (contents := history.latest(revisions, state)):
        new_vars = {name: value for name, value in context.stack.vars.items() if value != old_vars.get(name)}
        contents = _contents(contents, context.stack, pulled, held_at, after)
        _add_revision(session, state, context.stack, revisions.write(contents), len(pulled), new_vars)
    ledger.save(state)
    history.prune(ledger, earlier)


def _with_pulled(old: Record, paths: list[str], before: Planned, after: Planned, context: Context) -> Record:
    assert after.live
    new = renewed(old, after, after.values, after.live, context.hasher, paths)
    fields = {path: hashes for path, hashes in old.fields.items() if path not in paths}
    fields |= {path: new.fields[path] for path in paths if path in new.fields}
    return evolve(
        _with_needs(old, before, after),
        name=new.name,
        fields=fields,
        unmanaged=[path for path in old.unmanaged if path not in paths],
        fallbacks=[path for path in old.fallbacks if path not in paths],
        repaired={path: digest for path, digest in old.repaired.items() if path not in paths},
    )


def _with_needs(old: Record, before: Planned, after: Planned) -> Record:
    had, has = before.resource.needs, after.resource.needs
    return old if had == has else evolve(old, dependencies=sorted({*old.dependencies, *(has - had)} - (had - has)))


def _outputs(context: Context, after: Plans, pulled: set[Address]) -> dict[str, object]:
    """Those that tell of a pulled resource, such as its name."""

    def lookup(ref: Ref) -> str | None:
        planned = after[ref.address]
        return attribute_of(planned.kind, planned.live, ref.attribute, context.account.pod_url)

    stack, earlier = context.stack, context.state.outputs
    return {
        name: value
        for name, value in output_values(stack, lookup, earlier).items()
        if name in earlier
        if any(isinstance(part, Ref) and part.address in pulled for part in parts_in(stack.outputs[name]))
    }


def _contents(
    earlier: Contents,
    stack: Stack,
    pulled: Mapping[Address, list[str]],
    held_at: Mapping[Address, Address],
    after: Plans,
) -> Contents:
    """The revision before, with the pulled values and the tables that they link to."""
    resources = dict(earlier.resources)
    for address, paths in pulled.items():
        if (item := resources.get(held_at[address])) and (now := flatten(stack, stack.resources[address])):
            fields = {path: value for path, value in item.table.fields.items() if path not in paths}
            fields |= {path: now.fields[path] for path in paths if path in now.fields}
            table = evolve(item.table, fields=dict(sorted(fields.items())), unset=now.unset)
            resources[held_at[address]] = evolve(item, table=evolve(table, has_default_name=now.has_default_name))
        for need in stack.resources[address].needs - resources.keys():
            if (live := after[need].live) and stack.resources[need].existing:
                borrowed = flatten(stack, stack.resources[need])
                resources |= {need: Item(borrowed, live.id)} if borrowed else {}
    return evolve(earlier, resources=resources)


def _add_revision(
    session: Session, state: State, stack: Stack, config: str, count: int, new_vars: dict[str, Any]
) -> None:
    """So that rolling the next apply back keeps what was pulled."""
    last = state.history[-1]
    new = history.next_revision(provenance(stack, session.environ), stack, state, f"{count} pulled", config)
    # It deployed nothing, so the variables in force are still those of the last apply, unless it changed one.
    new = evolve(new, vars=last.vars | new_vars, given_vars=last.given_vars, bundles=last.bundles)
    state.history = [*state.history, new][-history.KEPT :]
