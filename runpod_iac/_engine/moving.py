"""`state mv`: giving resources other addresses, or handing them to another stage. Runpod is not asked."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import ExitStack

from attrs import evolve

from runpod_iac import _advice as advice
from runpod_iac._address import MODULE, Address
from runpod_iac._engine.history import latest
from runpod_iac._engine.revisions import Revisions
from runpod_iac._engine.session import Session
from runpod_iac._engine.states import matching
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.fields import NAME
from runpod_iac._kinds.names import without_suffix
from runpod_iac._plan.operations import follow_moves
from runpod_iac._stack.loader import NAMES_ONLY, load
from runpod_iac._stack.model import DEFAULT_STAGE, Stack, samples
from runpod_iac._state.document import Entry, Record, State
from runpod_iac._state.ledger import Ledger
from runpod_iac._state.store import copy_bundles
from runpod_iac._state.transfer import transfer


def rename(session: Session, old: str, new: str) -> list[tuple[Address, Address, str]]:
    """Returns the old address, the new one and the id of each resource."""
    with session.locked(session.load(NAMES_ONLY)) as ledger:
        state = ledger.state.copy()
        _refuse_unfinished(state)
        moves = {address: _renamed(address, old, new) for address in matching(state, [old], state.resources)}
        _refuse_clashes(state, moves, new)
        moved = [(former, address, state.resources[former].id) for former, address in moves.items()]
        state.resources = {
            moves.get(at, at): evolve(record, moved_back_from=None) if at in moves else record
            for at, record in state.resources.items()
        }
        state.retired = [Entry(moves.get(entry.address, entry.address), entry.record) for entry in state.retired]
        state.pending = [evolve(intent, address=moves.get(intent.address, intent.address)) for intent in state.pending]
        follow_moves(state, moves)
        for last in state.history[-1:]:
            earlier = {former: moves.get(address, address) for former, address in last.later_moves.items()}
            first_time = {
                former: address for former, address in moves.items() if former not in last.later_moves.values()
            }
            state.history[-1] = evolve(last, later_moves=first_time | earlier)
        ledger.save(state)
    return moved


def _renamed(address: Address, old: str, new: str) -> Address:
    text = new
    if "*" in new:
        before, star, after = old.partition("*")
        if not star or re.search(r"[*?]", before + after) or new.count("*") > 1:
            raise RpctlError(f"`{old}` and `{new}` do not fit together.", "Use one `*` in each, and no `?`.")
        forms = (form for each in (address, *address.calls) for form in (each, each.table))
        matched = next((form for form in forms if form.startswith(before) and form.endswith(after)), address.table)
        text = new.replace("*", matched[len(before) : len(matched) - len(after)])
    if not (renamed := Address.parse(text)):
        raise RpctlError(f"`{text}` is not an address.", "Write KIND.KEY, such as endpoint.api.")
    if renamed.kind == MODULE and (call := next((each for each in address.calls if each.matches([old])), None)):
        return Address(_in_place_of(call, renamed, old) + address[len(call) :])
    if renamed.kind != address.kind:
        raise RpctlError(f"{address} cannot become {renamed}: an object keeps its kind.", f"Write {address.kind}.KEY.")
    return _in_place_of(address, renamed, old)


def _in_place_of(address: Address, renamed: Address, old: str) -> Address:
    """Renaming a table with `count` or `for_each` keeps each instance's index or name."""
    is_whole_table = address.instance is not None and renamed.instance is None and not old.endswith("]")
    return renamed.with_instance(address.instance) if is_whole_table else renamed


def _refuse_clashes(state: State, moves: Mapping[Address, Address], new: str) -> None:
    if len(set(moves.values())) < len(moves):
        raise RpctlError(f"Several resources would become `{new}`.", "Name one, or put a `*` in both addresses.")
    for former, address in moves.items():
        if address == former or (address in state.resources and address not in moves):
            remedy = f"Choose another address, or first forget that one with {advice.quoted('state rm', address)}."
            raise RpctlError(f"{address} is in the state already, as {state.resources[address].id}.", remedy)


def hand_over(session: Session, patterns: list[str], stage: str) -> list[tuple[Address, Address, str]]:
    """The other stage is saved first. After a crash in between both hold the object, so neither deletes it."""
    here = session.load(NAMES_ONLY)
    there = load(evolve(session.inputs(NAMES_ONLY), stage=stage))
    if there.stage == here.stage:
        raise RpctlError(f"The stage {stage} is the one in force.", "Name the stage that holds it now with --stage.")
    with ExitStack() as locks:
        # Two hand-overs in opposite directions take the locks in the same order.
        ledgers = {
            s.stage: locks.enter_context(session.locked(s)) for s in sorted([here, there], key=lambda s: s.stage)
        }
        source, target = ledgers[here.stage].state.copy(), ledgers[there.stage].state.copy()
        _refuse_unfinished(source)
        _refuse_unfinished(target)
        moving = {address: source.resources[address] for address in matching(source, patterns, source.resources)}
        _refuse_to_take(source, target, moving)
        if target.is_empty:
            target.file = source.file
        transfer(source, target, list(moving))
        _copy_code(session, ledgers[here.stage], ledgers[there.stage], {record.id for record in moving.values()})
        ledgers[there.stage].save(target)
        ledgers[here.stage].save(source)
    for address, record in moving.items():
        if warning := _what_the_next_apply_does(there, address, record):
            session.say(warning)
    if warning := _what_is_made_again(here, moving):
        session.say(warning)
    return [(address, address, record.id) for address, record in moving.items()]


def _what_is_made_again(here: Stack, moving: Mapping[Address, Record]) -> str | None:
    is_default = here.stage == DEFAULT_STAGE
    declared = [address for address in moving if address in here.resources and not here.resources[address].is_existing]
    if not declared or (is_default and here.requires_stage):
        return None
    retire = " If the whole stage is no longer used, set require_stage = true under [stack]." if is_default else ""
    return (
        f"The stage {here.stage} still declares {', '.join(declared)}, so an apply there would make a copy. To prevent "
        f"that, set enabled = false under [stage.{here.stage}.{declared[0].table}].{retire}"
    )


def _what_the_next_apply_does(there: Stack, address: Address, record: Record) -> str | None:
    """Each stage gives its own names, and some kinds can be renamed only by replacing them."""
    moved_to = (each for each in there.resources.values() if address in each.former_addresses)
    if not (resource := there.resources.get(address) or next(moved_to, None)):
        return f"The stage {there.stage} does not declare {address}. Add its table, or its next apply plans a delete."
    if resource.is_existing:
        return (
            f"In the stage {there.stage}, {resource.address} is `existing`, so its next apply forgets it. To manage it "
            f'there, write unset = ["existing"] and its fields under [stage.{there.stage}.{resource.address.table}].'
        )
    kind = resource.kind
    name = kind.name_of(samples(resource.values))
    if NAME.path not in kind.by_path or not name or kind.name_key(name) == kind.name_key(record.name):
        return None
    if resource.has_default_name and kind.field(NAME.path).replaces:
        # A plan keeps a default name that Runpod cannot change.
        return None
    verb = "replaces" if kind.field(NAME.path).replaces else "renames"
    old_name = json.dumps(without_suffix(record.name), ensure_ascii=False)
    return (
        f'The stage {there.stage} calls {address} "{name}", so its next apply {verb} it. To keep it as it is, set '
        f"name = {old_name} under [stage.{there.stage}.{resource.address.table}]."
    )


def _copy_code(session: Session, source: Ledger, target: Ledger, ids: set[str]) -> None:
    """With the bundles that these objects run, the other stage's plan can say which files it changes."""
    if any(revision.bundles for revision in source.state.history[-1:]):
        contents = latest(Revisions(session, source), source.state)
        items = (item for item in contents.resources.values() if item.id in ids) if contents else ()
        copy_bundles(source.store, target.store, {item.table.code.digest for item in items if item.table.code})


def _refuse_to_take(source: State, target: State, moving: Mapping[Address, Record]) -> None:
    held = {entry.record.id: entry.address for entry in target.entries()}
    for address, record in moving.items():
        other = target.resources.get(address)
        if other and other.id != record.id:
            forget = advice.quoted("state mv", address, f"{address.kind}.KEY", "--stage", target.stage)
            raise RpctlError(
                f"The stage {target.stage} has its own {address} ({other.id}).", f"First move that aside with {forget}."
            )
        if held.get(record.id, address) != address:
            remedy = f"Forget it here with {advice.quoted('state rm', address)}."
            raise RpctlError(f"The stage {target.stage} holds {record.id} already, as {held[record.id]}.", remedy)


def _refuse_unfinished(state: State) -> None:
    if state.is_unfinished:
        remedy = f"Finish it first with {advice.quoted('apply', '--stage', state.stage)}."
        raise RpctlError(f"A run in the stage {state.stage} did not finish, so its state may be out of date.", remedy)
