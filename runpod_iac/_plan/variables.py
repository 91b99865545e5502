"""A plan's notes and refusals about variables: where each value came from, and which must not change."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from runpod_iac._address import Address
from runpod_iac._errors import Problem
from runpod_iac._kinds import kind_of
from runpod_iac._plan import given
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.operations import Cause, Create, Delete, FieldChange, Forget, Operation, RunTask, Update
from runpod_iac._redaction.shapes import without_secrets
from runpod_iac._stack.model import Effects, Origin, Stack, Var
from runpod_iac._stack.read.overlay import is_required
from runpod_iac._stack.var_values import as_typed, is_same
from runpod_iac._state.document import State
from runpod_iac._state.given import Given
from runpod_iac._wording import listed

_MAX_SHOWN_LENGTH = 200


def origins(context: Context) -> Iterator[str]:
    """A note for each remembered variable whose value is not simply what was typed or what the file says."""
    stack, last = context.stack, context.state.last_apply
    recalled = stack.snapshot.recalled or {}
    for name in stack.remember:
        var, source = stack.variables[name], stack.promoted_from
        setting = f"{name} = {_text(var.value)}"
        if var.origin == Origin.PROMOTED:
            was = last.vars.get(name, var.value) if last else var.value
            before = "" if is_same(was, var.value) else f" This stage last applied {_text(was)}."
            yield f"{setting}, from the stage {recalled[name].stage} (its revision {recalled[name].revision}).{before}"
        elif var.origin == Origin.REMEMBERED:
            where = f"revision {number} of this stage" if (number := recalled[name].revision) else "a hand-over"
            differs = not (is_required(var.written) or var.restates_default)
            instead = f" The file's default, {_text(var.written)}, is not used unless you pass it with --var." * differs
            yield f"{setting}, remembered from {where}.{instead}"
        elif source and var.origin == Origin.GIVEN:
            yield f"{setting}, as given, which wins over the stage {source}."
        elif source and not is_required(var.written):
            yield f"{setting}, as the file says for this stage, since the stage {source} was given no value for it."


def has_values_to_record(context: Context) -> bool:
    """Whether an apply that writes nothing still has a value to record, such as one that only a task uses."""
    stack, state = context.stack, context.state
    if context.options.destroy or context.options.is_partial:
        return False
    applied = state.last_apply.vars if state.last_apply else {}
    # Another stage takes a remembered variable from the last revision, even if it is only a default.
    remembered = (name for name in stack.remember if name in applied)
    if any(not is_same(applied[name], stack.vars[name]) for name in remembered):
        return True
    if context.is_rollback:
        return False
    before, after = given.recorded(state, stack), given_after(context)
    if given.unconfirmed(state, stack):
        return True
    return any(given.differ(before.get(name), after.get(name)) for name in before.keys() | after.keys())


def given_after(context: Context) -> dict[str, Given]:
    """What the state remembers as given once this plan is applied."""
    return given.after_apply(context.state, context.stack, is_partial=context.options.is_partial)


def refuse_unasked(
    context: Context, selected: Collection[Address], operations: Collection[Operation], remarks: Remarks
) -> None:
    """Refuse the changes that come from a variable whose new value nobody asked for."""
    stack = context.stack
    if context.options.destroy or context.is_rollback:
        return
    # A delete that the gate refuses has no operation, and its real cause must be named with that refusal.
    removed = (at for at in context.state.resources if at in selected and at not in stack.resources)
    written: dict[Address, set[str] | None] = dict.fromkeys(removed if stack.variable_effects else ())
    for operation in operations if stack.variable_effects else ():
        if isinstance(operation, Update):
            written.setdefault(operation.address, set(operation.paths))
        elif isinstance(operation, Create | Delete | Forget | RunTask):
            written[operation.address] = None
    remarks.problems += problems(stack, context.state, written, selected if context.options.is_partial else None)
    for name, entry in given.undeclared(context.state, stack).items() if stack.variable_effects else ():
        if name in stack.variable_effects:
            remarks.problems += _lost_with_variable(context, name, entry, operations, written)


def problems(
    stack: Stack, state: State, written: Mapping[Address, set[str] | None], only: Collection[Address] | None
) -> Iterator[Problem]:
    """Yield a problem for each variable that would change something without being asked to.

    `written` has the fields that would be set at each address, or None for an object that is created or deleted.
    `only` is what the command covers, if that is not the whole stack.
    """
    if stack.promoted_from:
        yield from rolled_back_promotions(stack, state)
    before = given.in_force(state, stack) if stack.variable_effects else {}
    unconfirmed = given.unconfirmed(state, stack) if stack.variable_effects else {}
    for name in (name for name in stack.variable_effects if name in stack.variables):
        var, earlier, effects = stack.variables[name], before.get(name), stack.variable_effects[name]
        changed = _changed(effects, written)
        if var.is_blank_list and (removed := sorted(effects.keys() & written.keys() & state.resources.keys())):
            message = f"the variable `{name}` was given as empty text, which would delete {listed(removed)}"
            yield Problem(message, f"Check that its shell variable is set. To have none, pass {_flag(name, [])}.")
        elif name in unconfirmed and (deployed := changed & state.resources.keys()):
            yield _left_by_unfinished_apply(name, var, unconfirmed[name], listed(sorted(deployed)))
        elif not earlier or var.is_blank_list:
            continue
        elif var.origin == Origin.REMEMBERED and given.conflicts(earlier, var):
            if only is None or any(address in only for address in effects):
                yield _conflict(name, var)
        elif changed:
            yield _omitted(name, var, earlier, listed(sorted(changed)))


def _changed(effects: Effects, written: Mapping[Address, set[str] | None]) -> set[Address]:
    """Return the resources in which the plan writes a field that depends on the variable."""
    return {at for at, paths in effects.items() if at in written and _overlaps(at, paths, written[at])}


def _overlaps(address: Address, affected: Collection[str], written: set[str] | None) -> bool:
    """No affected paths means that the whole resource is affected."""
    if written is None or not affected:
        return True
    kind = kind_of(address)
    # A local field, such as `requirements`, is not sent itself but changes a field that is.
    is_indirect = any(kind.field(path).local for path in affected) and not written.isdisjoint(_release_paths(address))
    return is_indirect or not written.isdisjoint(affected)


def _release_paths(address: Address) -> Iterator[str]:
    return (spec.path for spec in kind_of(address).sent_fields if spec.decides_release)


def _omitted(name: str, var: Var, earlier: Given, changed: str) -> Problem:
    if earlier.partial_value is not None:
        return Problem(
            f"part of this stage runs with {_text(earlier.value)} for the variable `{name}`, and part with "
            f"{_text(earlier.partial_value)}. Using {_text(var.value)} would change {changed}",
            f"Choose one for all with {_flag(name, earlier.value)} or {_flag(name, earlier.partial_value)}. "
            "To keep both, leave those resources out with --exclude.",
        )
    if earlier.overridden_defaults and not earlier.is_promoted:
        message = f"a rollback took the variable `{name}` back to {_text(earlier.value)}"
        keep = f"To stay back, pass {_flag(name, earlier.value)} or write that value in the file."
    else:
        message = f"the variable `{name}` was given as {_text(earlier.value)} last time, and is not given now"
        keep = f"To keep it, pass {_flag(name, earlier.value)}, or list it in `remember` under [stack]."
    return Problem(
        f"{message}. The file's value, {_text(var.written)}, would change {changed}",
        f"{keep} To follow the file again, apply once with {_flag(name, var.written)}.",
    )


def _left_by_unfinished_apply(name: str, var: Var, value: Any, changed: str) -> Problem:
    current = var.written if var.origin == Origin.FILE else var.value
    return Problem(
        f"an apply that did not finish was given {_text(value)} for the variable `{name}`, which may be live. "
        f"Using {_text(current)} would change {changed}",
        f"To keep it, pass {_flag(name, value)}. To leave it, apply once with {_flag(name, current)}.",
    )


def _lost_with_variable(
    context: Context,
    name: str,
    entry: Given,
    operations: Collection[Operation],
    written: Mapping[Address, set[str] | None],
) -> Iterator[Problem]:
    """Refuse to replace a given value with a default because its variable was renamed or removed."""
    stack, fields = (
        context.stack,
        [(each.address, each.fields) for each in operations if isinstance(each, Update | Create)],
    )

    def falling_back_to(default: Any) -> set[Address]:
        return {at for at, changes in fields if any(_swaps(change, entry.value, default) for change in changes)}

    start = f"the variable `{name}` was given as {_text(entry.value)} last time, and is no longer declared"
    for new_name in given.added(context.state, stack):
        var = stack.variables[new_name]
        changed = falling_back_to(var.value)
        if var.has_default(entry.default):
            changed |= _changed(stack.variable_effects[name], written) & context.state.resources.keys()
        if changed:
            yield Problem(
                f"{start}. The default of `{new_name}`, {_text(var.written)}, would change {listed(sorted(changed))}",
                f"To keep the value, pass {_flag(new_name, entry.value)}. To follow the file, apply once with "
                f"{_flag(new_name, var.written)}.",
            )
            return
    # A new variable that is given now says what the user wants in place of the old one.
    asked_for = (var.value for var in stack.variables.values() if var.origin == Origin.GIVEN)
    if not any(is_same(value, entry.default) for value in asked_for) and (changed := falling_back_to(entry.default)):
        yield Problem(
            f"{start}. Its old default, {_text(entry.default)}, would change {listed(sorted(changed))}",
            f"To keep the value, write {_text(entry.value)} in the file. To change it, apply that first and then "
            "edit the file again.",
        )


def _swaps(change: FieldChange, old: Any, new: Any) -> bool:
    """Whether the only edit of a field is that the text of one value becomes that of another."""
    if change.cause == Cause.DRIFT or any(each is None for each in (change.before, change.after, new)):
        return False
    # The digest of a pinned image changes with its tag.
    before, after = (as_typed(each).partition("@sha256:")[0] for each in (change.before, change.after))
    old_text, new_text = as_typed(old), as_typed(new)
    if not old_text or before == after:
        return False
    places = (match.start() for match in re.finditer(re.escape(old_text), before))
    swapped_once = (before[:at] + new_text + before[at + len(old_text) :] for at in places)
    return after == before.replace(old_text, new_text) or after in swapped_once


def _conflict(name: str, var: Var) -> Problem:
    return Problem(
        f"the default of the variable `{name}` has been edited to {_text(var.written)}, but this stage was given "
        f"{_text(var.value)} and remembers it",
        f"To follow the file, apply once with {_flag(name, var.written)}. To keep the remembered value, apply once "
        f"with {_flag(name, var.value)}.",
    )


def rolled_back_promotions(stack: Stack, state: State) -> Iterator[Problem]:
    undone = given.rolled_back_from(state)
    for name, var in stack.variables.items():
        numbers = [number for value, number in undone.get(name, ()) if is_same(value, var.value)]
        if var.origin == Origin.PROMOTED and numbers:
            yield Problem(
                f"--vars-from {stack.promoted_from} would set the variable `{name}` to {_text(var.value)}, which this "
                f"stage rolled back from in revision {numbers[-1]}",
                f"Release a fix to {stack.promoted_from} first. To deploy it all the same, add "
                f"{_flag(name, var.value)}.",
            )


def note_variables(context: Context, remarks: Remarks) -> None:
    """Add a note for each given value that is omitted now but changes no resource in this command."""
    stack = context.stack
    before = given.in_force(context.state, stack) if stack.variable_effects else {}
    for name in (name for name in stack.variable_effects if name in before):
        var, value = stack.variables[name], before[name].value
        if var.origin == Origin.FILE and not is_same(value, var.value):
            remarks.notes.add(
                f"The last apply set the variable {name} to {_text(value)}, and it is not given now. No resource is "
                f"changed to its default, {_text(var.written)}. To keep using it, pass {_flag(name, value)}, or list "
                "it in `remember` under [stack]."
            )


def _flag(name: str, value: Any) -> str:
    return f"`--var {shlex.quote(f'{name}={_masked(value)}')}`"


def _text(value: Any) -> str:
    text = _masked(value) or '""'
    return text if len(text) <= _MAX_SHOWN_LENGTH else text[:_MAX_SHOWN_LENGTH] + "..."


def _masked(value: Any) -> str:
    """Mask credentials, because an earlier release may have stored one that was given."""
    return as_typed(without_secrets("", value))
