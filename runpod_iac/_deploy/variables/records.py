"""Records in the state which values a stage runs with, after an apply, a rollback or a hand-over."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from runpod_iac._address import Address
from runpod_iac._deploy.history.revisions import Revisions
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.variables.effects import Variants
from runpod_iac._plan import given
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.selection import select
from runpod_iac._plan.variables import given_after
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._stack.model import Effects, Origin, Stack, covers
from runpod_iac._stack.read.files import parse_if_collection
from runpod_iac._stack.var_values import is_same, plain, shaped_like
from runpod_iac._state.document import Attempt, Revision, State
from runpod_iac._state.given import Given
from runpod_iac._structs import evolve


def record_variables(
    session: Session, revisions: Revisions, context: Context, state: State, back_to: int | None
) -> Stack:
    """Set `state.given` after a run that succeeded. Returns the stack with the variables for its revision."""
    stack = context.stack
    if revision := next((each for each in context.state.history if each.number == back_to), None):
        vars, state.given = _RolledBackVariables(session, revisions, context, state, revision).variables()
        outside = {name for name in revision.given_vars if name in vars and is_same(vars[name], revision.vars[name])}
    else:
        state.given = given_after(context)
        vars, outside = dict(stack.vars), stack.snapshot.outside
    _confirm_attempts(context, state)
    vars |= {name: each.value for name, each in state.given.items()}
    outside |= {name for name, each in state.given.items() if not each.overridden_defaults}
    snapshot = evolve(stack.snapshot, vars={name: vars[name] for name in outside}, recalled={})
    return evolve(stack, vars=vars, snapshot=snapshot)


def _confirm_attempts(context: Context, state: State) -> None:
    """Forget the values of unfinished applies. A partial run forgets only the variables that it was given."""
    given_now = {name for name, var in context.stack.variables.items() if var.origin in (Origin.GIVEN, Origin.PROMOTED)}
    is_whole = not context.options.is_partial

    def settled(attempt: Attempt) -> Attempt:
        still_open = {name: each for name, each in (attempt.given or {}).items() if not (is_whole or name in given_now)}
        return evolve(attempt, given=still_open or None)

    state.attempts = [settled(attempt) for attempt in state.attempts]


class _RolledBackVariables:
    """Takes each variable back as far as a rollback took the resources that use it."""

    def __init__(
        self, session: Session, revisions: Revisions, context: Context, after: State, revision: Revision
    ) -> None:
        self._today, self._state, self._revision = context.today, context.state, revision
        self._before = given.in_force(context.state, context.today)
        self._last = context.state.last_apply or revision
        self._variants = Variants(
            session.inputs(NAMES_ONLY), context.today, _deployed_values(context.state, context.today)
        )
        self._is_targeted = bool(context.options.targets)

        def now_at(addresses: Collection[Address]) -> set[Address]:
            return {revisions.address_now(address, revision) for address in addresses}

        in_revision = revisions.read(revision).resources.keys()
        self._went_back = now_at(in_revision & (select(context, Remarks()) - context.kept))
        self._left_out = now_at(in_revision) - self._went_back
        self._left_alone = {
            revisions.address_now(at, revision): tuple(paths) for at, paths in context.left_alone.items()
        }
        self._stayed = after.resources.keys() - self._went_back

    def variables(self) -> tuple[dict[str, Any], dict[str, Given]]:
        """Return the value of every variable, and the new `State.given`."""
        vars = dict(self._revision.vars)
        undeclared = given.undeclared(self._state, self._today).items()
        entries = {name: entry for name, entry in undeclared if is_same(entry.value, vars.get(name))}
        for name in self._today.variables:
            entry, went_back = self._entry(name)
            # An entry that overrides a default is kept whatever this checkout says, since it may be out of date.
            if entry and (entry.overridden_defaults or given.still_applies(entry, self._today.variables[name])):
                entries[name] = entry
            if entry:
                vars[name] = entry.value
            elif not went_back and name in self._last.vars:
                vars[name] = self._last.vars[name]
        return vars, entries

    def _entry(self, name: str) -> tuple[Given | None, bool]:
        """Return the entry to record for one variable, and whether the variable went back."""
        var, before, then = self._today.variables[name], self._before.get(name), self._revision.vars.get(name)
        now = before.value if before else self._last.vars.get(name)
        if then is None or now is None or (is_same(then, now) and not (before and before.partial_value is not None)):
            return before, False
        if not given.is_value(self._revision, name):
            return None, True
        now = before.partial_value if before and is_same(then, now) else now
        removed = self._variants.declared({name: now}).keys() - self._variants.declared({name: then}).keys()
        # The rollback kept what was added since, and the next apply must not delete it.
        if (kept := removed & self._stayed) and (then := _with_added(then, now, var.written, kept)) is None:
            return before, False
        went_back, is_left_out = self._reach(self._variants.effects({name: now}, {name: then}))
        if not went_back and (is_left_out or self._is_targeted):
            return before, False
        rest = now if is_left_out else None
        if given.was_given(self._state, self._revision, name, self._today) and not var.has_default(then):
            return Given(then, var.default, is_promoted=bool(before and before.is_promoted), partial_value=rest), True
        # These are the file's values that would bring the release forward again. Any other is a new edit.
        forward = [*before.overridden_defaults, before.default] if before else [now]
        forward += [now] if before and var.has_default(now) else []
        forward = [each for each in forward if each is not None and not is_same(each, then)]
        return (
            Given(then, var.default, forward or [now], partial_value=rest) if forward or is_left_out else None
        ), True

    def _reach(self, effects: Effects) -> tuple[bool, bool]:
        """Return whether any of these fields went back, and whether any was left as it was, as a login can be."""
        went_back = is_left_out = False
        for address, paths in effects.items():
            left_alone = {path for path in paths if covers(self._left_alone.get(address, ()), path)}
            went_back |= address in self._went_back and (not paths or left_alone != paths)
            is_left_out |= address in self._left_out or bool(left_alone)
        return went_back, is_left_out


def _deployed_values(state: State, stack: Stack) -> dict[str, Any]:
    """Return the values of the last apply, whatever the file's defaults are by now."""
    last = state.last_apply
    applied = {name: last.vars[name] for name in stack.variables if last and given.is_value(last, name)}
    return applied | {name: each.value for name, each in given.in_force(state, stack).items()}


def _with_added(then: Any, now: Any, default: Any, kept: Collection[Address]) -> Any:
    """Return the earlier list or table plus the entries of the `kept` instances, or None if there are none."""
    old, new = (
        plain(parse_if_collection(shaped_like(default, each))) if isinstance(each, str) else each
        for each in (then, now)
    )
    names = " ".join(kept)
    if isinstance(old, dict) and isinstance(new, dict):
        added = {key: item for key, item in new.items() if key not in old and f"[{key}]" in names}
        return old | added if added else None
    if isinstance(old, list) and isinstance(new, list):
        merged = [item for item in new if item in old or f"[{item}]" in names]
        return merged + [item for item in old if item not in new] if any(item not in old for item in merged) else None
    return None


def carry_variables(
    session: Session, here: Stack, source: State, there: Stack, target: State, moving: Collection[Address]
) -> None:
    """Give `target` the values that the moving resources run with. Call it before they are added to that state."""
    entries, carried = dict(given.recorded(target, there)), given.in_force(source, here)
    values, running = _deployed_values(source, here), _deployed_values(target, there)
    ours, theirs = (
        Variants(session.inputs(NAMES_ONLY), here, values),
        Variants(session.inputs(NAMES_ONLY), there, running),
    )
    for name, var in there.variables.items():
        own = running.get(name)
        if name in values and (name in carried or name in entries) and not is_same(own, values[name]):
            entry = carried.get(name, Given(values[name], overridden_defaults=[var.default]))
            entry = evolve(
                entry, default=var.default, overridden_defaults=[var.default] if entry.overridden_defaults else []
            )
            if own is not None and not target.is_empty:
                if ours.effects({}, {name: own}).keys().isdisjoint(moving):
                    continue
                if not theirs.effects({}, {name: entry.value}).keys().isdisjoint(target.resources):
                    entry = evolve(entries.get(name, Given(own, var.default, [var.default])), partial_value=entry.value)
            entries.pop(name, None)
            if entry.partial_value is not None or not var.has_default(entry.value):
                entries[name] = entry
    target.given = entries
