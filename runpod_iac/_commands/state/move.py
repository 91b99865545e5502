"""`state mv`: giving resources other addresses in their state. Runpod is not asked."""

from __future__ import annotations

import re
from collections.abc import Mapping

from runpod_iac import _advice as advice
from runpod_iac._address import MODULE, Address
from runpod_iac._commands.state.records import matching
from runpod_iac._deploy.guards.stack_file import refuse_other_file
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._plan.operations import follow_moves
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import Entry, Record, State
from runpod_iac._structs import evolve


def rename(session: Session, old: str, new: str) -> list[tuple[Address, Address, str | None]]:
    """Returns the old address, the new one and the id of each resource. A task that has run has no id."""
    with session.locked(stack := session.load(NAMES_ONLY)) as ledger:
        refuse_other_file(stack, ledger)
        state = ledger.state.copy()
        refuse_unfinished(state)
        held = [*state.resources, *state.completed]
        moves = {address: _renamed(address, old, new) for address in matching(state, [old], held)}
        _refuse_clashes(state, moves, new)
        ids = {address: record.id for address, record in state.resources.items()}
        moved = [(former, address, ids.get(former)) for former, address in moves.items()]
        staying = {task: hashes for task, hashes in state.completed.items() if task not in moves}
        state.completed = staying | {moves[task]: hashes for task, hashes in state.completed.items() if task in moves}
        state.weights = [evolve(each, tasks=[moves.get(at, at) for at in each.tasks]) for each in state.weights]
        state.resources = {
            moves.get(at, at): _with_former_address(stack, at, record) if at in moves else record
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


def _with_former_address(stack: Stack, former: Address, record: Record) -> Record:
    """Record the old address, so that a file that still uses it moves the object back and does not delete it."""
    is_second_move = record.moved_back_from in stack.resources and former not in stack.resources
    return record if is_second_move else evolve(record, moved_back_from=former)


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
        return Address(_keeping_instance(call, renamed, old) + address[len(call) :])
    if renamed.kind != address.kind:
        raise RpctlError(f"{address} cannot become {renamed}: an object keeps its kind.", f"Write {address.kind}.KEY.")
    return _keeping_instance(address, renamed, old)


def _keeping_instance(address: Address, renamed: Address, old: str) -> Address:
    """Renaming a table with `count` or `for_each` keeps each instance's index or name."""
    is_whole_table = address.instance is not None and renamed.instance is None and not old.endswith("]")
    return renamed.with_instance(address.instance) if is_whole_table else renamed


def _refuse_clashes(state: State, moves: Mapping[Address, Address], new: str) -> None:
    if len(set(moves.values())) < len(moves):
        raise RpctlError(f"Several resources would become `{new}`.", "Name one, or put a `*` in both addresses.")
    for former, address in moves.items():
        if address == former and address in state.completed:
            raise RpctlError(f"{address} has that address already.", "Choose another.")
        if address == former or (address in state.resources and address not in moves):
            remedy = f"Choose another address, or first forget that one with {advice.quoted('state rm', address)}."
            raise RpctlError(f"{address} is in the state already, as {state.resources[address].id}.", remedy)


def refuse_unfinished(state: State, other_stack: str | None = None) -> None:
    if not state.is_unfinished:
        return
    where, remedy = "", f"Finish it first with {advice.quoted('apply', '--stage', state.stage)}."
    if other_stack:
        where, remedy = f' of the stack "{other_stack}"', "Finish it first, with an apply of that stack."
    raise RpctlError(
        f"A run in the stage {state.stage}{where} did not finish, so its state may be out of date.", remedy
    )
