"""Collecting the `Claims` that the delete gate decides by."""

from __future__ import annotations

from collections import defaultdict

from runpod_iac._address import Address
from runpod_iac._plan.context import Context
from runpod_iac._plan.deletes.gate import Claims, Declared
from runpod_iac._stack.model import Stack


def gather_claims(context: Context) -> Claims:
    applied, today = _tables(context, context.stack), _tables(context, context.today)
    if context.is_rollback:
        in_file, in_revision = today, applied
    else:
        # A saved plan is the file that was reviewed. A later edit can add protection to it, and cannot lift any.
        in_file, in_revision = applied | {id: table for id, table in today.items() if table.protect}, {}
    return Claims(
        other_stack=context.other_stack,
        borrowed=_borrowed(context, context.stack) | _borrowed(context, context.today),
        owner_of=context.others.owner_of,
        is_rollback=context.is_rollback,
        is_destroy=context.options.destroy,
        in_file=in_file,
        in_revision=in_revision,
        allow_delete=context.options.allow_delete,
    )


def _tables(context: Context, stack: Stack) -> dict[str, Declared]:
    """For each object of the state, by id, the table of this stack that declares it."""
    retired = defaultdict(list)
    for entry in context.state.retired:
        retired[entry.address].append(entry.record.id)
    # A revision identifies its objects by id, so an equal address in today's state may be another object.
    tables = {} if context.is_rollback and stack is context.stack else _protected_leftovers(context, stack)
    for resource in stack.resources.values():
        # A destroy may lack variables. If `protect` needs one, the value recorded in the state decides.
        if resource.existing or "protect" in resource.unresolved_paths:
            continue
        ids = list(retired.get(resource.address, ()))
        if stack is context.stack and resource.address in context.bindings:
            ids.append(context.bindings[resource.address].id)
        elif address := context.recorded_at(resource):
            ids.append(context.state.resources[address].id)
        tables.update(dict.fromkeys(ids, Declared(resource.address, resource.protect)))
    return tables


def _protected_leftovers(context: Context, stack: Stack) -> dict[str, Declared]:
    """`protect = true` also covers instances that its table no longer declares, as after a lower `count`."""
    tables = [*stack.resources.values(), *stack.disabled.values()]
    protected = {each.address.declaration for each in tables if each.protect and not each.protect_may_differ}
    protected |= stack.protected
    records = context.state.resources.items() if protected else ()
    return {record.id: Declared(address, True) for address, record in records if address.declaration in protected}


def _borrowed(context: Context, stack: Stack) -> dict[str, Address]:
    borrowed: dict[str, Address] = {}
    for address, resource in (stack.disabled | stack.resources).items():
        if resource.existing:
            borrowed |= {live.id: address for live in context.account.look_up(resource.kind, resource.existing)}
        elif "existing" in resource.unresolved_paths and (record := context.state.resources.get(address)):
            # The value needs a variable that is not set. It most likely names what the table used to manage.
            borrowed[record.id] = address
    return borrowed
