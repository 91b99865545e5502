"""Refusing to start afresh in a place from which `state migrate` has taken the state, while its objects still exist.

A clone that has missed the move would otherwise deploy a second copy, or adopt the objects into a second state.
"""

from __future__ import annotations

from contextlib import suppress

from runpod_iac import _advice as advice
from runpod_iac._deploy.neighbours import states_beside
from runpod_iac._errors import StateError
from runpod_iac._kinds import kind_of
from runpod_iac._live.account import Account
from runpod_iac._state.state_file import parse_state
from runpod_iac._state.stores.store import Store


def refuse_if_moved(store: Store, account: Account) -> None:
    if ids := _surviving_ids(store, account):
        # `state rename` leaves a tombstone too. If a neighbour holds all the objects, the stack was renamed, and
        # another stack may take the old name.
        neighbours = states_beside(store).neighbours
        if not all(any(other.holding(id) for other in neighbours) for id in ids):
            raise StateError(
                f"The state was moved away from {store.location}, and what it held still exists. A new state here "
                "would deploy everything a second time.",
                "Pull the stack file that names the new place. To bring the state back, run "
                f"{advice.quoted('state migrate', '--from', 'PLACE')}.",
            )


def _surviving_ids(store: Store, account: Account) -> list[str]:
    with suppress(StateError):
        if data := store.read_retired():
            entries = parse_state(data, store).entries()
            return [entry.record.id for entry in entries if account.find(kind_of(entry.address), entry.record.id)]
    return []
