"""The billed objects that are on the account now: whose each is, what it costs, and what uses it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from runpod_iac._api.catalog import Catalog, read_cpus, read_gpus
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, BlockedError
from runpod_iac._commands.cost.billed_kinds import BILLED
from runpod_iac._commands.cost.owners import Owner, holders
from runpod_iac._commands.cost.stages import Stage, Stages
from runpod_iac._kinds.schema.capabilities import Cost, Inspectable, product_of
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._live.account import Account
from runpod_iac._plan import others
from runpod_iac._plan.deletes.usage import linked_ids
from runpod_iac._threads import ThreadPool
from runpod_iac._workloads.costs import cost_as

MONTH_HOURS = 730
MAX_SINGLE_READS = 50
"""The limit for each look-up that needs one request per object. Runpod allows 180 requests a minute."""


def is_forbidden(error: ApiError) -> bool:
    """Whether the key may not read this, or Runpod does not offer it. Asking again would not help."""
    return error.status in (403, 404, 405, 501) and not isinstance(error, BlockedError)


class BilledObject(NamedTuple):
    """An object on the account."""

    kind: Kind
    live: Live
    owner: Owner | None
    cost: Cost

    @property
    def label(self) -> str:
        """The label includes the id, because different stages have the same addresses."""
        return f"{self.owner.address if self.owner else self.kind.name} ({self.live.id})"

    @property
    def monthly(self) -> float | None:
        """What it costs if it stays as it is and gets no work. None if a price is not known."""
        is_known = self.cost.priced and self.live.is_understood
        return round(self.cost.hourly_min * MONTH_HOURS + self.cost.monthly_storage, 2) if is_known else None


class Inventory:
    """Lists each billed kind once. A kind that the API key may not list is left out, with a note."""

    def __init__(self, api: Api, stages: Stages) -> None:
        self.notes: list[str] = []
        self.unlisted: set[Kind] = set()
        self._api = api
        self._stages = stages
        self._inspected: dict[str, set[str]] = {}
        self._account = account = Account()
        with ThreadPool(len(BILLED)) as pool:
            for kind, listing in {kind: pool.submit(kind.list, api) for kind in BILLED}.items():
                try:
                    account.add(kind, listing.result())
                except ApiError as error:
                    self._note_or_raise(error, f"list the account's {kind.name}s", "they were not checked for waste")
                    self.unlisted.add(kind)
        catalog = self._read_catalog({product_of(kind) for kind in BILLED if account.objects.get(kind.name)} - {""})
        self.holders = holders(stages.found, account)
        self.objects = {
            id: BilledObject(kind, live, self.holders.get(id), cost_as(kind, live, catalog))
            for kind in BILLED
            for id, live in account.objects.get(kind.name, {}).items()
        }

    def _note_or_raise(self, error: ApiError, attempt: str, consequence: str) -> None:
        if not is_forbidden(error):
            raise ApiError(f"Couldn't {attempt}: {error.message}", error.remedy, error.status) from None
        self.notes.append(f"Couldn't {attempt} ({error.message}), so {consequence}.")

    def _read_catalog(self, products: set[str]) -> Catalog:
        try:
            return Catalog(gpus=read_gpus(self._api, products), cpus=read_cpus(self._api)) if products else Catalog()
        except ApiError as error:
            self._note_or_raise(error, "read the catalog", "some prices are unknown")
            return Catalog()

    @cached_property
    def borrowed(self) -> set[str]:
        """The ids of what a stack names as `existing`."""
        resources = (each for stack in self._stages.stacks() for each in stack.resources.values())
        named = (self._account.look_up(each.kind, each.existing) for each in resources if each.existing)
        # A neighbour's stack file may be elsewhere, but its state records what it borrows.
        states = (stage.state for stage in self._stages.found)
        return {live.id for found in named for live in found}.union(*((s.borrowed or {}).values() for s in states))

    def other_owner(self, id: str, stage: Stage) -> others.Owner | None:
        """Another state that holds what this stage holds, as the delete gate would be told."""
        for other in self._holding[id]:
            if other is not stage:
                return others.Owner(other.name, other.state.stack)
        recipient = stage.state.handed_over.get(id)
        is_unseen = recipient and not any(other.state.stack == recipient for other in self._stages.found)
        return others.Owner("", recipient, is_presumed=True) if is_unseen else None

    @cached_property
    def _holding(self) -> dict[str, list[Stage]]:
        found = defaultdict(list)
        for stage in self._stages.found:
            for entry in stage.state.entries():
                found[entry.record.id].append(stage)
        return found

    def is_used_outside(self, id: str, stage: Stage) -> bool:
        """Whether something outside this stage borrows the object or links to it. True if that cannot be told."""
        found = self.objects.get(id)
        if id in self.borrowed or not found:
            return id in self.borrowed
        if not (using := _kinds_that_use(found.kind)):
            return False
        outside = (each for each in self.objects.values() if not (each.owner and each.owner.stage is stage))
        used = self._linked_by([each for each in outside if each.kind in using], {id})
        return bool(using & self.unlisted) or used is None or id in used

    def in_use(self, kind: Kind) -> set[str] | None:
        """The ids in use, which include every used object of this kind. None if that cannot be told."""
        using = _kinds_that_use(kind)
        if using & self.unlisted:
            return None
        ids = set(self._account.objects[kind.name])
        used = {*self._used_by_tasks(), *self.borrowed}
        linked = self._linked_by([each for each in self.objects.values() if each.kind in using], ids - used)
        return None if linked is None else used | linked

    def _linked_by(self, users: list[BilledObject], ids: set[str]) -> set[str] | None:
        """The ids that the users link to, which include every used one of `ids`. None if that cannot be told."""
        used = {id for user in users for id in _linked(user, ids)}
        # The listing of these kinds omits their links, so each object must be read separately.
        to_inspect = (
            [] if ids <= used else [(each.kind, each.live) for each in users if isinstance(each.kind, Inspectable)]
        )
        if len(to_inspect) > MAX_SINGLE_READS:
            return None
        try:
            for kind, live in to_inspect:
                if live.id not in self._inspected:
                    self._inspected[live.id] = set(linked_ids(kind, kind.inspect(self._api, live)))
        except ApiError:
            return None
        return used.union(*(self._inspected[live.id] for _, live in to_inspect))

    def _used_by_tasks(self) -> Iterator[str]:
        """A task mounts its volumes only while it runs."""
        for stage in self._stages.found:
            held = stage.state.resources
            for task in stage.stack.tasks.values() if held and stage.stack else ():
                yield from (held[address].id for address in task.needs if address in held)


def _kinds_that_use(kind: Kind) -> set[Kind]:
    return {each for each in BILLED if any(spec.link == kind.name for spec in each.sent_fields)}


def _linked(found: BilledObject, ids: Collection[str]) -> Iterator[str]:
    """For an object that cannot be read field by field, any mention counts as a use."""
    if found.live.is_understood:
        return linked_ids(found.kind, found.live.values)
    text = json.dumps(found.live.raw)
    return (id for id in ids if id in text)
