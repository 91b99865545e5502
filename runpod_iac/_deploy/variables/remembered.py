"""Finds the values of remembered variables: in this stage's state, or in the stage that --vars-from names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._deploy.variables.effects import with_effects
from runpod_iac._errors import RpctlError, StackError, StateError
from runpod_iac._plan import given
from runpod_iac._stack.loader import NAMES_ONLY, Inputs, Needs, load
from runpod_iac._stack.model import Origin, Recalled, Stack
from runpod_iac._stack.read.overlay import is_required
from runpod_iac._stack.var_values import is_same
from runpod_iac._state.document import Revision, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.stores.places import LOCAL
from runpod_iac._state.stores.store import Store
from runpod_iac._structs import evolve


class SourceStage(NamedTuple):
    """The stage that --vars-from names, with its last successful apply."""

    stack: Stack
    ledger: Ledger
    revision: Revision


class RememberedVariables(Struct, frozen=True, kw_only=True):
    """Reads remembered values for a session. The fields are the session's methods and settings of the same names."""

    inputs: Callable[[Needs], Inputs]
    store: Callable[[Stack, str | None], Store]
    has_local_state: Callable[[Stack], bool]
    say: Callable[[str], None]
    vars_from: str | None
    state_is_own: bool
    follows_file: bool

    def recall(self, stack: Stack, needs: Needs) -> dict[str, Recalled] | None:
        """Return the values of the remembered variables that were not given, or None if the state is not read."""
        source = None if self.vars_from is None else self.source_stage()
        promoted = dict(self._promoted(stack, source)) if source else {}
        defaults = [
            name
            for name in promoted
            if source and not given.was_given(source.ledger.state, source.revision, name, source.stack)
        ]
        if source and promoted and source.revision.is_partial and not needs.is_offline:
            self.say(
                f"The last apply of {source.stack.stage} covered only part of the stack, "
                "so the rest may never have run with the values that --vars-from takes."
            )
        if not defaults and promoted.keys() >= set(_not_given(stack)):
            return promoted
        if needs.is_offline and not self.has_local_state(stack):
            return promoted or None
        try:
            state = Ledger(self.store(stack, None), stack.name, stack.stage).state
        except StateError:
            # The commands that inspect or repair a state report its damage themselves.
            if needs.resources and not needs.is_offline:
                raise
            return promoted or None
        for name in defaults:
            if source and promoted[name].is_default and _is_stale(name, promoted[name], source, stack, state):
                del promoted[name]
        return self._own_values(stack, state) | promoted

    def source_stage(self) -> SourceStage:
        """Read the stage that --vars-from names, wherever that stage keeps its state."""
        if not (stage := self.vars_from):
            raise RpctlError("--vars-from names no stage.", "Write it like --vars-from staging.")
        try:
            stack = load(evolve(self.inputs(NAMES_ONLY), stage=stage, recall=None))
        except StackError as error:
            problems = (each._replace(message=f"{each.message} (--vars-from)") for each in error.problems)
            raise StackError(problems) from None
        place = (stack.state or LOCAL) if self.state_is_own else None
        ledger = Ledger(self.store(stack, place), stack.name, stage)
        if not (revision := ledger.state.last_apply):
            raise RpctlError(
                f"--vars-from {stage}: {ledger.store.location} records no successful apply of that stage.",
                f"Apply it first. {advice.quoted('state stages')} lists the stages that have something deployed.",
            )
        return SourceStage(stack, ledger, revision)

    def refreshed(self, stack: Stack, state: State) -> Stack:
        """Return the stack with the values that `state` remembers now, and with `variable_effects` filled in.

        A stack is loaded before the lock is taken. If another apply changed a remembered value meanwhile, the stack is
        loaded again, so that this run does not undo that apply.
        """
        if not (stack.variables or given.recorded(state, stack)):
            return stack
        before = stack.snapshot.recalled or {}
        promoted = {name: each for name, each in before.items() if stack.variables[name].origin == Origin.PROMOTED}
        now = self._own_values(stack, state) | promoted
        if before.keys() == now.keys() and all(each.value == before[name].value for name, each in now.items()):
            fresh = evolve(stack, snapshot=evolve(stack.snapshot, recalled=now))
        else:
            fresh = load(evolve(self.inputs(Needs()), stage=stack.stage, recalled=now))
        if (fresh.snapshot.document, fresh.snapshot.vars) != (stack.snapshot.document, stack.snapshot.vars):
            message = "Since the stack was loaded, another apply has changed what it remembers, and it has been edited."
            raise RpctlError(message, "Nothing was changed. Start again.")
        return with_effects(self.inputs(NAMES_ONLY), fresh, state, follows_file=self.follows_file)

    def _promoted(self, stack: Stack, source: SourceStage) -> Iterator[tuple[str, Recalled]]:
        """Yield the source's values that are part of the release. A default that differs by stage is not."""
        recorded, revision = given.recorded(source.ledger.state, source.stack), source.revision
        for name in _not_given(stack):
            var, entry, source_var = stack.variables[name], recorded.get(name), source.stack.variables.get(name)
            if entry and not entry.overridden_defaults:
                yield name, Recalled(entry.value, source.stack.stage, revision.number)
            elif entry or given.is_value(revision, name):
                # A default can also differ by stage through a reference, such as `${stack.stage}`.
                differs_by_stage = var.is_set_by_stage or (
                    source_var and (source_var.is_set_by_stage or not is_same(source_var.default, var.default))
                )
                has_default = not is_required(var.written)
                if not (has_default and (differs_by_stage or self.follows_file)):
                    value = entry.value if entry else revision.vars[name]
                    yield name, Recalled(value, source.stack.stage, revision.number, has_default)

    def _own_values(self, stack: Stack, state: State) -> dict[str, Recalled]:
        last = state.last_apply or next(reversed(state.history), None)
        in_force, values = given.in_force(state, stack), {}
        for name in _not_given(stack):
            has_default = not is_required(stack.variables[name].written)
            if name in in_force and not (has_default and self.follows_file):
                values[name] = Recalled(in_force[name].value, stack.stage, last.number if last else 0)
            elif last and not has_default and given.is_value(last, name):
                # The default has been removed from the file, so the value of the last apply is the only one left.
                values[name] = Recalled(last.vars[name], stack.stage, last.number)
        return values


def _not_given(stack: Stack) -> list[str]:
    return [name for name in stack.remember if name not in stack.snapshot.vars]


def _is_stale(name: str, promoted: Recalled, source: SourceStage, stack: Stack, state: State) -> bool:
    """Whether the source only runs a default that this stage has already moved on from. That is not a release."""
    own, last = given.in_force(state, stack).get(name), state.last_apply
    if not (last and name in last.vars) or (own and (own.is_promoted or own.overridden_defaults)):
        return False
    own_default = own.default if own else last.vars[name]
    if own_default is None:
        return False
    if is_same(promoted.value, own_default):
        return own is not None
    source_history = source.ledger.state.history
    if stack.variables[name].has_default(promoted.value) or name not in source_history[-1].vars:
        return False
    # A source that had this stage's default before its present one is ahead of this stage.
    if any(is_same(each.vars.get(name), own_default) for each in source_history):
        return False
    is_newer = given.first_with_value(state.history, name).time > given.first_with_value(source_history, name).time
    return is_newer or stack.variables[name].has_default(own_default)
