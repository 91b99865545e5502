"""What a destroy does about objects that have the stack's names and are not in its state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from runpod_iac import _advice as advice
from runpod_iac._address import MODULE
from runpod_iac._errors import Problem
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.kind import Kind
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Adopt, Forget, Operation
from runpod_iac._plan.ownership import Ownership
from runpod_iac._plan.selection import select
from runpod_iac._stack.model import DEFAULT_STAGE, samples
from runpod_iac._state.document import Record
from runpod_iac._wording import listed

_NOT_LOOKED_FOR = "It was not looked for: its name needs a variable or a secret that is not set."


def adopt_by_name(context: Context, remarks: Remarks) -> Iterator[Operation]:
    """With `--adopt`, take over the objects that have the stack's names, so that the destroy deletes them.

    A destroy needs only each resource's name and its dependencies.
    """
    if not context.options.adopt:
        _refuse_if_objects_remain(context, remarks)
        return
    remarks.problems += context.stack.problems
    ownership = Ownership(context, context.state, remarks)
    for address, resource in context.stack.resources.items():
        kind, values, record = resource.kind, samples(resource.values), context.state.resources.get(address)
        if resource.existing or context.live(address, record):
            continue
        if not kind.name_of(values):
            remarks.notes.add(_NOT_LOOKED_FOR, address)
            continue
        namesakes = ownership.namesakes(kind, values)
        if namesakes and (live := ownership.adopt(resource, namesakes)):
            yield from [Forget(address, record.id)] if record else []
            yield Adopt(address, Record(live.id, live.name, {}, sorted(resource.needs), resource.protect))


def _refuse_if_objects_remain(context: Context, remarks: Remarks) -> None:
    """With an empty state, as in a fresh clone, a destroy must not report success while the objects go on billing."""
    state, options = context.state, context.options
    if state.entries():
        return
    # The user meant to keep the objects that were forgotten or handed over.
    released = {former.id for former in state.former}
    ownership, selected, found = Ownership(context, state, remarks), select(context, Remarks()), []
    for address, resource in context.stack.resources.items():
        if resource.is_existing or address not in selected:
            continue
        values = samples(resource.values)
        if not (resource.kind.name_of(values) or state.serial):
            remarks.notes.add(_NOT_LOOKED_FOR, address)
        ids = (live.id for live in ownership.namesakes(resource.kind, values))
        found += [f"{address} ({id})" for id in ids if id not in released and not context.others.owner_of(id)]
    if not (state.serial or options.is_partial) and (instances := list(_undeclared_instances(context))):
        message = (
            f"the stage {state.stage} has no state, but Runpod has objects that are named like instances of this "
            f"stack's tables: {listed(instances)}. Nothing was deleted"
        )
        remedy = (
            "If their state is on another machine or in another place, destroy them from there. Otherwise run "
            f"{advice.quoted('destroy', '--adopt')} with the --var that declared them."
        )
        remarks.problems.append(Problem(message, remedy, file=context.stack.path.name))
    if found:
        flags = {"--target": options.targets, "--exclude": options.excludes, "--allow-delete": options.allow_delete}
        given = [word for flag, patterns in flags.items() for pattern in patterns for word in (flag, pattern)]
        message = (
            f"the state of the stage {state.stage} holds nothing, but Runpod has objects with this stack's names: "
            f"{listed(found)}. Nothing was deleted"
        )
        remedy = (
            "If their state is on another machine or in another place, destroy them from there. To find them by name "
            f"and delete them, run {advice.quoted('destroy', '--adopt', *given)}."
        )
        remarks.problems.append(Problem(message, remedy, file=context.stack.path.name))


def _undeclared_instances(context: Context) -> Iterator[str]:
    """The objects that a `for_each` or a `count` may have declared under other values of its variable."""
    stack, prefixes = context.stack, _instance_name_prefixes(context)
    declared = {(each.kind, each.kind.name_of(samples(each.values))) for each in stack.resources.values()}
    for kind, live in context.others.objects(prefixes):
        name = kind.name_key(live.name)
        is_match = name.startswith(tuple(prefixes[kind])) and (kind, name) not in declared
        if is_match and not context.others.owner_of(live.id):
            yield f'the {kind.name} "{live.name}" ({live.id})'


def _instance_name_prefixes(context: Context) -> dict[Kind, list[str]]:
    """By kind, how the names start of the instances whose number a variable decides."""
    stack, prefixes = context.stack, defaultdict(list)
    stage = [] if stack.stage == DEFAULT_STAGE else [stack.stage]
    for section in (*KINDS, MODULE):
        for key, table in stack.snapshot.document.get(section, {}).items():
            if isinstance(table, dict) and any("${" in str(table.get(each)) for each in ("for_each", "count")):
                words = [str(table["name"]), *stage] if "name" in table else [stack.name, *stage, key]
                for kind in KINDS.values() if section == MODULE else [KINDS[section]]:
                    prefixes[kind].append("-".join([*words, ""]))
    return prefixes
