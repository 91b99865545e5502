"""Works out which variables of a stage have a value from outside the file, before and after an apply."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from runpod_iac._stack.model import Origin, Stack, Var
from runpod_iac._stack.read.overlay import is_required
from runpod_iac._stack.var_values import is_same
from runpod_iac._state.document import Revision, State
from runpod_iac._state.given import Given
from runpod_iac._structs import evolve


def recorded(state: State, stack: Stack) -> dict[str, Given]:
    """Return every given value in the state. For an older format they are worked out from the history."""
    if state.given is not None:
        return state.given
    # Many imports may have pushed the last apply out of the history. Each of them carried its variables on.
    history = [each for each in state.history if not each.is_import]
    history = history or [each for each in state.history[-1:] if state.history[0].number > 1]
    entries = {name: _from_history(history, name, stack) for last in history[-1:] for name in last.vars}
    return {
        name: given
        for name, given in entries.items()
        if given and (name not in stack.variables or still_applies(given, stack.variables[name]))
    }


def in_force(state: State, stack: Stack) -> dict[str, Given]:
    """Return the recorded values, except those that an edit of the file has ended."""
    variables = stack.variables
    return {
        name: given
        for name, given in recorded(state, stack).items()
        if name in variables and still_applies(given, variables[name])
    }


def undeclared(state: State, stack: Stack) -> dict[str, Given]:
    """Return the recorded values whose variables have since been renamed or removed in the file."""
    return {name: given for name, given in recorded(state, stack).items() if name not in stack.variables}


def added(state: State, stack: Stack) -> list[str]:
    """Return the variables that are new since the last whole apply and have their defaults. Each may be a rename."""
    whole = [each for each in state.history if not (each.is_partial or each.back_to or each.is_import)]
    known = whole[-1].vars if whole else {}
    return [name for name, var in stack.variables.items() if name not in known and var.origin == Origin.FILE]


def unconfirmed(state: State, stack: Stack) -> dict[str, Any]:
    """Return the values given to a killed or incomplete apply that this run would replace without being told to.

    Such a value may be live. It is never remembered or promoted, because its apply did not succeed.
    """
    attempts = [*state.attempts, *filter(None, [state.running])]
    entries = {
        name: given
        for attempt in attempts
        if attempt.status in ("killed", "incomplete")
        for name, given in (attempt.given or {}).items()
    }
    confirmed = recorded(state, stack) if entries else {}
    return {
        name: given.value
        for name, given in entries.items()
        if (var := stack.variables.get(name))
        and var.origin in (Origin.FILE, Origin.REMEMBERED)
        and not is_same(given.value, var.value)
        and not (name in confirmed and is_same(given.value, confirmed[name].value))
    }


def still_applies(given: Given, var: Var) -> bool:
    """Whether a recorded value still applies, given what the file says about its variable now."""
    if given.partial_value is not None:
        return True
    if given.overridden_defaults:
        return any(map(var.has_default, given.overridden_defaults))
    # A default that is built from other variables may have had another value when the value was given.
    return not is_same(given.value, var.written)


def conflicts(given: Given, var: Var) -> bool:
    """Whether the default was edited after a value was given, so that it is unclear which of them is wanted."""
    if given.overridden_defaults or given.default is None or is_required(var.written) or var.restates_default:
        return False
    return not var.has_default(given.default)


def _from_history(history: Sequence[Revision], name: str, stack: Stack) -> Given | None:
    last, var = history[-1], stack.variables.get(name)
    value, since = last.vars[name], _since(history, name)
    if name in last.given_vars and ((var and name not in stack.remember) or name in history[since].given_vars):
        defaults = [each.vars.get(name) for each in history if name not in each.given_vars and not each.back_to]
        is_comparable = defaults and not (var and "${" in json.dumps(var.written))
        return Given(value, defaults[-1] if is_comparable else None)
    if since and history[since].back_to and name in history[since - 1].vars and is_value(last, name):
        return Given(value, overridden_defaults=[history[since - 1].vars[name]])
    return None


def _since(history: Sequence[Revision], name: str) -> int:
    """The index of the revision from which the variable has had its last value."""
    index = len(history) - 1
    while index and is_same(history[index - 1].vars.get(name), history[-1].vars[name]):
        index -= 1
    return index


def first_with_value(history: Sequence[Revision], name: str) -> Revision:
    """Return the revision that gave the variable the value that it has in the last one."""
    return history[_since(history, name)]


def was_given(state: State, revision: Revision, name: str, stack: Stack) -> bool:
    """Whether a user gave the value. `given_vars` alone cannot tell, since it also lists remembered defaults."""
    if name not in revision.given_vars or name not in stack.remember:
        return name in revision.given_vars
    history = [each for each in state.history if each.number <= revision.number]
    return name in first_with_value(history, name).given_vars


def is_value(revision: Revision, name: str) -> bool:
    """Whether the revision has a real value. An unresolved default, such as a secret, is recorded as written."""
    if name not in revision.vars:
        return False
    value = revision.vars[name]
    return name in revision.given_vars or not (is_required(value) or "${" in json.dumps(value))


def after_apply(state: State, stack: Stack, *, is_partial: bool) -> dict[str, Given]:
    """Return what `State.given` becomes when this stack has been applied."""
    before = in_force(state, stack)
    after = before | undeclared(state, stack) if is_partial else {}
    for name, var in stack.variables.items():
        if var.origin == Origin.FILE:
            continue
        earlier = after.pop(name, None) or before.get(name)
        if var.origin == Origin.REMEMBERED and earlier:
            if is_partial or not var.restates_default:
                default = var.default if earlier.default is None else earlier.default
                after[name] = earlier if is_partial else evolve(earlier, default=default, partial_value=None)
        elif not var.restates_default:
            recalled = (stack.snapshot.recalled or {}).get(name)
            overridden_defaults = [var.default] if recalled and recalled.is_default else []
            after[name] = Given(var.value, var.default, overridden_defaults, is_promoted=var.origin == Origin.PROMOTED)
        elif is_partial and earlier and name not in stack.remember:
            others = [
                each
                for each in (earlier.value, earlier.partial_value)
                if not (each is None or is_same(each, var.value))
            ]
            after |= {name: Given(var.value, var.default, [var.default], partial_value=others[0])} if others else {}
    return after


def differ(before: Given | None, after: Given | None) -> bool:
    if not (before and after):
        return before is not after
    is_default_new = before.default is not None and not is_same(before.default, after.default)
    is_other_kind = bool(before.overridden_defaults) != bool(after.overridden_defaults)
    is_same_value = is_same(before.value, after.value) and is_same(before.partial_value, after.partial_value)
    return is_default_new or is_other_kind or not is_same_value


def rolled_back_from(state: State) -> dict[str, list[tuple[Any, int]]]:
    """For each variable, the values that a rollback has taken back, each with the number of that rollback.

    A value no longer counts once the stage has been given it again.
    """
    found: dict[str, list[tuple[Any, int]]] = defaultdict(list)
    for revision in (each for each in state.history if not each.is_import):
        if revision.back_to:
            undone = [each.vars for each in state.history if revision.back_to < each.number < revision.number]
            # An apply that failed and was not undone made no revision, though its values were live.
            failed = (each for each in state.attempts if each.status == "incomplete")
            undone += [each.vars for each in failed if revision.back_to <= each.after < revision.number]
            for vars in undone:
                for name, value in vars.items():
                    found[name].append((value, revision.number))
        for name in found.keys() & revision.vars.keys():
            found[name] = [each for each in found[name] if not is_same(each[0], revision.vars[name])]
    return found
