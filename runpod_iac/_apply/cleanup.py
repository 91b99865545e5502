"""Deleting what is obsolete, after the commit. A failure here undoes nothing."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from graphlib import CycleError, TopologicalSorter

from runpod_iac._api.client import Api
from runpod_iac._apply.deleting import delete
from runpod_iac._apply.failures import explain
from runpod_iac._apply.leftovers import priced
from runpod_iac._apply.scheduler import run_graph
from runpod_iac._errors import LockLostError, StoppedError
from runpod_iac._events import Event, Failure, Leftover, Listener
from runpod_iac._plan.model import Plan, Removal


class Cleanup:
    def __init__(self, plan: Plan, removals: list[Removal], api: Api, listener: Listener) -> None:
        self.deleted: set[str] = set()
        self.failures: list[Failure] = []
        self.lost_lock = False
        self._plan = plan
        self._removals = {removal.record.id: removal for removal in removals}
        self._api = api
        self._listener = listener
        self._users = _users(removals)

    def run(self, parallelism: int) -> None:
        work = {id: partial(self._delete, removal) for id, removal in self._removals.items()}
        run_graph(self._users, work, parallelism, halt=self._api.stop)

    def _delete(self, removal: Removal) -> None:
        address, id = removal.address, removal.record.id
        if self.lost_lock or not self.deleted.issuperset(self._users[id]):
            return
        self._listener(Event("started", address, "delete", id=id))
        try:
            delete(self._api, address, id, removal.record.created, self._listener)
        except Exception as error:
            message, remedy = explain(error, self._api)
            self._listener(Event("failed", address, "delete", message, id))
            self.lost_lock |= isinstance(error, LockLostError)
            if not isinstance(error, StoppedError):
                self.failures.append(Failure(address, f"Couldn't delete {address} ({id}): {message}", remedy))
        else:
            self.deleted.add(id)
            self._listener(Event("done", address, "delete", id=id))

    def leftovers(self) -> list[Leftover]:
        left = []
        for id, removal in self._removals.items():
            if id not in self.deleted:
                users = [self._removals[user].address for user in self._users[id] if user not in self.deleted]
                message = f"is not deleted, because {users[0]} still uses it" if users else "is not deleted"
                left.append(priced(self._plan, removal.address, id, message, removal.live.values))
        return left


def _users(removals: list[Removal]) -> dict[str, list[str]]:
    """By id, what must be deleted before each."""
    at = defaultdict(list)
    users: dict[str, list[str]] = {removal.record.id: [] for removal in removals}
    for removal in removals:
        at[removal.address].append(removal.record.id)
    for removal in removals:
        for id in (id for address in removal.record.dependencies for id in at.get(address, ())):
            users[id].append(removal.record.id)
    while True:
        try:
            TopologicalSorter(users).prepare()
            return users
        except CycleError as error:
            # Objects from different revisions of a stack can each have needed the other's address.
            first, second = error.args[1][:2]
            users[second].remove(first)
