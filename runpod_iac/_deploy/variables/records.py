"""Recording in the state which values a stage runs with, after an apply, a rollback or a hand-over."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from attrs import evolve

from runpod_iac._address import Address
from runpod_iac._deploy.history.revisions import Revisions
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.variables.effects import Variants
from runpod_iac._plan import given
from runpod_iac._plan.context import Context
from runpod_iac._plan.notes import Remarks
from runpod_iac._plan.selection import select
from runpod_iac._plan.variables import given_after
from runpod_iac._stack.expand.var_values import is_same, shaped_like
from runpod_iac._stack.model import Stack
from runpod_iac._stack.read.files import structured
from runpod_iac._stack.stored.snapshot import plain
from runpod_iac._state.document import Revision, State
from runpod_iac._state.given import Given


def record_variables(
    session: Session, revisions: Revisions, context: Context, state: State, back_to: int | None
) -> Stack:
    """Set `state.given` after a run that succeeded. Returns the stack with the variables for its revision."""
    stack = context.stack
    if revision := next((each for each in context.state.history if each.number == back_to), None):
        vars, state.given = _WayBack(session, revisions, context, state, revision).variables()
        outside = {name for name in revision.given_vars if name in vars and is_same(vars[name], revision.vars[name])}
    else:
        state.given = given_after(context)
        vars, outside = dict(stack.vars), stack.snapshot.outside
    vars |= {name: each.value for name, each in state.given.items()}
    outside |= {name for name, each in state.given.items() if not each.instead_of}
    snapshot = evolve(stack.snapshot, vars={name: vars[name] for name in outside}, recalled={})
    return evolve(stack, vars=vars, snapshot=snapshot)


class _WayBack:
    """Takes each variable back as far as a rollback took the resources that use it."""

    def __init__(
        self, session: Session, revisions: Revisions, context: Context, after: State, revision: Revision
    ) -> None:
        self._today, self._state, self._revision = context.today, context.state, revision
        self._before = given.in_force(context.state, context.today)
        self._last = context.state.last_apply or revision
        self._variants = Variants(session, context.today, _running_with(context.state, context.today))
        self._is_targeted = bool(context.options.targets)

        def now_at(addresses: Collection[Address]) -> set[Address]:
            return {revisions.address_now(address, revision) for address in addresses}

        in_revision = revisions.read(revision).resources.keys()
        self._went_back = now_at(in_revision & (select(context, Remarks()) - context.kept))
        self._left_out = now_at(in_revision) - self._went_back
        self._stayed = after.resources.keys() - self._went_back

    def variables(self) -> tuple[dict[str, Any], dict[str, Given]]:
        """The value of every variable, and those of them that the file would not give."""
        vars, entries = dict(self._revision.vars), {}
        for name in self._today.variables:
            entry, has_moved = self._entry(name)
            # One that holds off a default is kept even if this checkout has another, as the checkout may be stale.
            if entry and (entry.instead_of or given.holds(entry, self._today.variables[name])):
                entries[name] = entry
            if entry:
                vars[name] = entry.value
            elif not has_moved and name in self._last.vars:
                vars[name] = self._last.vars[name]
        return vars, entries

    def _entry(self, name: str) -> tuple[Given | None, bool]:
        """What to record for one variable, and whether it went back."""
        var, before, then = self._today.variables[name], self._before.get(name), self._revision.vars.get(name)
        now = before.value if before else self._last.vars.get(name)
        if then is None or now is None or (is_same(then, now) and not (before and before.rest is not None)):
            return before, False
        if not given.is_value(self._revision, name):
            return None, True
        now = before.rest if before and is_same(then, now) else now
        removed = self._variants.declared({name: now}).keys() - self._variants.declared({name: then}).keys()
        # The rollback kept what was added since, and the next apply must not delete it.
        if (kept := removed & self._stayed) and (then := _with_added(then, now, var.written, kept)) is None:
            return before, False
        affected = self._variants.effects({name: now}, {name: then}).keys()
        is_left_out = not affected.isdisjoint(self._left_out)
        if affected.isdisjoint(self._went_back) and (is_left_out or self._is_targeted):
            return before, False
        rest = now if is_left_out else None
        if given.was_given(self._state, self._revision, name, self._today) and not var.has_default(then):
            return Given(then, var.default, is_promoted=bool(before and before.is_promoted), rest=rest), True
        # These are the file's values that would bring the release forward again. Any other is a new edit.
        forward = [*before.instead_of, before.default] if before else [now]
        forward += [now] if before and var.has_default(now) else []
        forward = [each for each in forward if each is not None and not is_same(each, then)]
        return (Given(then, var.default, forward or [now], rest=rest) if forward or is_left_out else None), True


def _running_with(state: State, stack: Stack) -> dict[str, Any]:
    """The values of the last apply, whatever the file's defaults are by now."""
    last = state.last_apply
    applied = {name: last.vars[name] for name in stack.variables if last and given.is_value(last, name)}
    return applied | {name: each.value for name, each in given.in_force(state, stack).items()}


def _with_added(then: Any, now: Any, default: Any, kept: Collection[Address]) -> Any:
    """The earlier list or table, with the entries for which these instances were added. None for a single value."""
    old, new = (
        plain(structured(shaped_like(default, each))) if isinstance(each, str) else each for each in (then, now)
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
    values, running = _running_with(source, here), _running_with(target, there)
    ours, theirs = Variants(session, here, values), Variants(session, there, running)
    for name, var in there.variables.items():
        own = running.get(name)
        if name in values and (name in carried or name in entries) and not is_same(own, values[name]):
            entry = carried.get(name, Given(values[name], instead_of=[var.default]))
            entry = evolve(entry, default=var.default, instead_of=[var.default] if entry.instead_of else [])
            if own is not None and not target.is_empty:
                if ours.effects({}, {name: own}).keys().isdisjoint(moving):
                    continue
                if not theirs.effects({}, {name: entry.value}).keys().isdisjoint(target.resources):
                    entry = evolve(entries.get(name, Given(own, var.default, [var.default])), rest=entry.value)
            entries.pop(name, None)
            if entry.rest is not None or not var.has_default(entry.value):
                entries[name] = entry
    target.given = entries
