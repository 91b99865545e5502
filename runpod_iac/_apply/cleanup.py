"""Deleting what is obsolete, after the commit. A failure here undoes nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from graphlib import CycleError, TopologicalSorter

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api
from runpod_iac._apply.deleting import delete
from runpod_iac._apply.leftovers import explain, only_temporary, priced
from runpod_iac._apply.scheduler import run_graph
from runpod_iac._errors import LockLostError, StoppedError
from runpod_iac._events import Event, Failure, Leftover, Listener
from runpod_iac._kinds.schema.capabilities import Transient
from runpod_iac._plan.deletes.gate import Candidate, Permit


class Cleanup:
    """Deletes each object after the objects that use it.

    If one cannot be deleted, the objects that it uses stay too.
    """

    def __init__(self, permits: Iterable[Permit], api: Api, listener: Listener) -> None:
        self.deleted: set[str] = set()
        self.failures: list[Failure] = []
        self.lost_lock = False
        self._permits = {permit.candidate.id: permit for permit in permits}
        self._api = api
        self._listener = listener
        self._users = _users([permit.candidate for permit in self._permits.values()])

    def run(self, parallelism: int) -> None:
        work = {id: partial(self._delete, permit) for id, permit in self._permits.items()}
        run_graph(self._users, work, parallelism, halt=self._api.stop)

    def _delete(self, permit: Permit) -> None:
        address, id = str(permit.candidate.address), permit.candidate.id
        action, what = "delete", address
        if permit.candidate.record.canary:
            noun = "pod" if isinstance(permit.candidate.kind, Transient) else "canary"
            action, what = f"delete-{noun}", f"the {noun} of {address}"
        if self.lost_lock or not self.deleted.issuperset(self._users[id]):
            return
        self._listener(Event("started", address, action, id=id))
        try:
            delete(self._api, permit, self._listener)
        except Exception as error:
            message, remedy = explain(error, self._api)
            self._listener(Event("failed", address, action, message, id))
            self.lost_lock |= isinstance(error, LockLostError)
            if not isinstance(error, StoppedError):
                self.failures.append(Failure(address, f"Couldn't delete {what} ({id}): {message}", remedy))
        else:
            self.deleted.add(id)
            self._listener(Event("done", address, action, id=id))

    def leftovers(self, catalog: Catalog) -> list[Leftover]:
        left = []
        for id, permit in self._permits.items():
            if id not in self.deleted:
                users = [self._permits[user].candidate.address for user in self._users[id] if user not in self.deleted]
                message = f"is not deleted, because {users[0]} still uses it" if users else "is not deleted"
                if permit.candidate.record.canary:
                    message = f"{only_temporary(permit.candidate.address)} {message}"
                left.append(priced(catalog, permit.candidate.address, id, message, permit.candidate.live.values))
        return left


def _users(candidates: list[Candidate]) -> dict[str, list[str]]:
    """For each id, the ids of the objects that must be deleted first."""
    at = defaultdict(list)
    users: dict[str, list[str]] = {candidate.id: [] for candidate in candidates}
    # Nothing uses a canary, although it shares its address with a resource that may be used.
    for candidate in (each for each in candidates if not each.record.canary):
        at[candidate.address].append(candidate.id)
    for candidate in candidates:
        for id in (id for address in candidate.record.dependencies for id in at.get(address, ())):
            users[id].append(candidate.id)
    while True:
        try:
            TopologicalSorter(users).prepare()
            return users
        except CycleError as error:
            # Objects from different revisions of a stack can depend on each other's address. Break the cycle.
            first, second = error.args[1][:2]
            users[second].remove(first)
