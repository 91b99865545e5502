"""Which variables of a stage have a value that is not the file's, before a plan and after it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from attrs import evolve

from runpod_iac._stack.expand.var_values import is_same
from runpod_iac._stack.model import Origin, Stack, Var
from runpod_iac._stack.read.overlay import is_required
from runpod_iac._state.document import Revision, State
from runpod_iac._state.given import Given


def recorded(state: State, stack: Stack) -> dict[str, Given]:
    """All that the state has. An older format has only the history, from which it is worked out."""
    if state.given is not None:
        return state.given
    # Many imports may have pushed the last apply out of the history. Each of them carried its variables on.
    history = [each for each in state.history if not each.is_import]
    history = history or [each for each in state.history[-1:] if state.history[0].number > 1]
    found = {name: _from_history(history, name, stack) for name in stack.variables} if history else {}
    return {name: given for name, given in found.items() if given and holds(given, stack.variables[name])}


def in_force(state: State, stack: Stack) -> dict[str, Given]:
    """Without those that an edit of the file has ended."""
    variables = stack.variables
    return {
        name: given
        for name, given in recorded(state, stack).items()
        if name in variables and holds(given, variables[name])
    }


def holds(given: Given, var: Var) -> bool:
    if given.rest is not None:
        return True
    if given.instead_of:
        return any(map(var.has_default, given.instead_of))
    # A default that is built from other variables may have come to something else when the value was given.
    return not is_same(given.value, var.written)


def conflicts(given: Given, var: Var) -> bool:
    """Whether the default has been edited since a value was given in its place, so that both want to be used."""
    if given.instead_of or given.default is None or is_required(var.written) or var.restates_default:
        return False
    return not var.has_default(given.default)


def _from_history(history: Sequence[Revision], name: str, stack: Stack) -> Given | None:
    last = history[-1]
    if name not in last.vars:
        return None
    value, since = last.vars[name], _since(history, name)
    if name in last.given_vars and (name not in stack.remember or name in history[since].given_vars):
        defaults = [each.vars.get(name) for each in history if name not in each.given_vars and not each.back_to]
        is_comparable = defaults and "${" not in json.dumps(stack.variables[name].written)
        return Given(value, defaults[-1] if is_comparable else None)
    if since and history[since].back_to and name in history[since - 1].vars and is_value(last, name):
        return Given(value, instead_of=[history[since - 1].vars[name]])
    return None


def _since(history: Sequence[Revision], name: str) -> int:
    """The index of the revision from which the variable has had its last value."""
    index = len(history) - 1
    while index and is_same(history[index - 1].vars.get(name), history[-1].vars[name]):
        index -= 1
    return index


def was_given(state: State, revision: Revision, name: str, stack: Stack) -> bool:
    """Whether someone gave the value. A revision also lists a default that it only took over from the one before."""
    if name not in revision.given_vars or name not in stack.remember:
        return name in revision.given_vars
    history = [each for each in state.history if each.number <= revision.number]
    return name in history[_since(history, name)].given_vars


def is_value(revision: Revision, name: str) -> bool:
    """A default that was not resolved, such as a secret, is recorded as the file spelt it."""
    if name not in revision.vars:
        return False
    value = revision.vars[name]
    return name in revision.given_vars or not (is_required(value) or "${" in json.dumps(value))


def after_apply(state: State, stack: Stack, *, is_partial: bool) -> dict[str, Given]:
    before = in_force(state, stack)
    after = dict(before) if is_partial else {}
    for name, var in stack.variables.items():
        if var.origin == Origin.FILE:
            continue
        earlier = after.pop(name, None) or before.get(name)
        if var.origin == Origin.REMEMBERED and earlier:
            if is_partial or not var.restates_default:
                default = var.default if earlier.default is None else earlier.default
                after[name] = earlier if is_partial else evolve(earlier, default=default, rest=None)
        elif not var.restates_default:
            recalled = (stack.snapshot.recalled or {}).get(name)
            instead_of = [var.default] if recalled and recalled.is_default else []
            after[name] = Given(var.value, var.default, instead_of, is_promoted=var.origin == Origin.PROMOTED)
        elif is_partial and earlier and name not in stack.remember:
            others = [each for each in (earlier.value, earlier.rest) if not (each is None or is_same(each, var.value))]
            after |= {name: Given(var.value, var.default, [var.default], rest=others[0])} if others else {}
    return after


def differ(before: Given | None, after: Given | None) -> bool:
    if not (before and after):
        return before is not after
    is_default_new = before.default is not None and not is_same(before.default, after.default)
    is_other_kind = bool(before.instead_of) != bool(after.instead_of)
    is_as_before = is_same(before.value, after.value) and is_same(before.rest, after.rest)
    return is_default_new or is_other_kind or not is_as_before


def rolled_back_from(state: State) -> dict[str, list[tuple[Any, int]]]:
    """For each variable, the values that a rollback has taken back, each with the number of that rollback.

    A value counts no more once the stage has been given it again.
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
