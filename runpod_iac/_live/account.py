"""The account as Runpod reports it: one listing per kind in use, all read at once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct, field

from runpod_iac._api.catalog import Catalog, read_cpus, read_data_centers, read_gpus
from runpod_iac._api.client import POD_URL, Api, Json
from runpod_iac._api.errors import ApiError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.schema.capabilities import UsesCatalog, UsesQuota, product_of
from runpod_iac._kinds.schema.kind import Kind, Live, dig
from runpod_iac._live.reads import MAX_PARALLEL_READS, Reads
from runpod_iac._structs import HiddenFields
from runpod_iac._threads import ThreadPool

T = TypeVar("T")

_NOT_OFFERED = (403, 404, 405)
_ACCOUNT = "/v2/account"


class Account(HiddenFields, Struct):
    """What was read of the account. A kind that was not read has no entry in `objects`."""

    id: str | None = None
    """For a member of an organisation, this is the member's own id."""
    organization: str | None = None
    """Empty if the account is in none, and None if that is not known."""
    objects: dict[str, dict[str, Live]] = {}
    """The objects by the name of their kind, and then by id."""
    unlisted: set[str] = set()
    """The ids that no listing showed, and that were asked for one by one."""
    catalog: Catalog = field(default_factory=Catalog)
    worker_quota: float | None = None
    """Infinite if there is none, and None if it could not be read."""
    pod_url: str = POD_URL
    api_key: str = ""
    """The key that it was read with."""
    notes: list[str] = []
    unreadable: set[str] = set()
    """The things that the key may not read and that a note already mentions."""
    bound: dict[tuple[str, str], str] = {}
    """By kind and name, the id that an `existing` was bound to when it was first applied."""
    _by_name: dict[str, dict[str, list[Live]]] = {}

    def find(self, kind: Kind, id: str) -> Live | None:
        return self.objects.get(kind.name, {}).get(id)

    def named(self, kind: Kind, name: str) -> list[Live]:
        if kind.name not in self._by_name:
            self._by_name[kind.name] = defaultdict(list)
            for live in self.objects.get(kind.name, {}).values():
                self._by_name[kind.name][kind.name_key(live.name)].append(live)
        return self._by_name[kind.name].get(kind.name_key(name), [])

    def look_up(self, kind: Kind, id_or_name: str) -> list[Live]:
        """A name that was bound to an object still finds that object, even after it has been renamed."""
        if live := self.find(kind, self.bound.get((kind.name, id_or_name), id_or_name)):
            return [live]
        return self.called(kind, id_or_name)

    def called(self, kind: Kind, name: str) -> list[Live]:
        """An exact name wins over one that matches only with its suffix stripped."""
        named = self.named(kind, name)
        return [live for live in named if live.name == name] or named

    def add(self, kind: Kind, found: Iterable[Live]) -> None:
        self.objects.setdefault(kind.name, {}).update((live.id, live) for live in found)
        self._by_name.pop(kind.name, None)


def start_reading(reads: Reads, kinds: Collection[Kind], markets: Collection[str]) -> None:
    """Send the requests that `read_account` will make for these kinds, and do not wait for the answers."""
    for kind in kinds:
        reads.start(kind.list)
    reads.start(Api.get, _ACCOUNT)
    _Extras(reads, kinds, markets)  # Making it starts its reads.


def read_account(
    api: Api,
    ids: Mapping[Kind, Collection[str]],
    *,
    if_allowed: Collection[Kind] = (),
    markets: Collection[str] = (),
    with_catalog: bool = True,
    with_organization: bool = False,
    started: Reads | None = None,
) -> Account:
    """Read the kinds in `ids`. An id that a listing lacks is asked for by itself before it counts as gone.

    `started` holds requests that `start_reading` has sent already.
    """
    account = Account(pod_url=api.pod_url, api_key=api.key)
    with started or Reads(api) as reads:
        identity = reads.start(Api.get, _ACCOUNT)
        organization = reads.start(read_organization) if with_organization else None
        listings = {kind: reads.start(kind.list) for kind in [*ids, *if_allowed]}
        extras = _Extras(reads, ids if with_catalog else (), markets)
        _collect(account, listings, ids)
        unlisted = [(kind, id) for kind in ids for id in ids[kind] if kind.has_get and not account.find(kind, id)]
        for kind, found in [(kind, reads.start(kind.get, id)) for kind, id in unlisted]:
            account.add(kind, [live] if (live := found.result()) else [])
        account.unlisted = {id for _, id in unlisted}
        account.id = _id_in(_if_offered(account, identity, "the account's id", "the state is not tied to it", {}))
        account.organization = organization.result() if organization else None
        extras.collect(account)
    return account


def read_more(api: Api, account: Account, kinds: Collection[Kind], consequence: str) -> Account:
    """Read those of `kinds` that `account` lacks. A kind that the key may not list adds a note to `account`."""
    more = Account()
    with ThreadPool(MAX_PARALLEL_READS) as pool:
        listings = {kind: pool.submit(kind.list, api) for kind in kinds if kind.name not in account.objects}
        for kind, listing in listings.items():
            more.add(kind, _if_offered(account, listing, f"the account's {kind.name} resources", consequence, []))
    return more


def _id_in(answer: Json | None) -> str | None:
    id = answer.get("id") if answer else None
    return id if isinstance(id, str) else None


def read_organization(api: Api) -> str | None:
    """The id of the account's organisation. No command depends on it, so a failure gives None and stops nothing."""
    try:
        answer = api.find("/v2/organization")
    except ApiError:
        return None
    return "" if answer is None else _id_in(answer)


def _collect(account: Account, listings: Mapping[Kind, Future[list[Live]]], needed: Collection[Kind]) -> None:
    failures: dict[str, ApiError] = {}
    for kind, listing in listings.items():
        try:
            account.add(kind, listing.result())
        except ApiError as error:
            if error.status == 401:
                raise
            if kind not in needed and error.status in _NOT_OFFERED:
                account.notes.append(f"Couldn't list each {kind.name} ({error.message}), so those were left out.")
            else:
                failures[kind.name] = error
    if failures:
        lines = [f"Couldn't list the account's {name} resources: {error.message}" for name, error in failures.items()]
        remedy = next((error.remedy for error in failures.values() if error.remedy), "")
        raise RpctlError("\n".join(lines), remedy or "This Runpod may not offer the kind. Remove it from the stack.")


def _if_offered(account: Account, future: Future[T], what: str, consequence: str, otherwise: T) -> T:
    try:
        return future.result()
    except ApiError as error:
        if error.status not in _NOT_OFFERED:
            raise ApiError(f"Couldn't read {what}: {error.message}", error.remedy, error.status) from None
        if what not in account.unreadable:
            account.unreadable.add(what)
            account.notes.append(f"Couldn't read {what} ({error.message}), so {consequence}.")
        return otherwise


class _Extras:
    """The catalog and the limits, which a key may be denied without stopping the plan."""

    def __init__(self, reads: Reads, kinds: Collection[Kind], markets: Collection[str]) -> None:
        self._catalog: dict[str, Future[Any]] = {}
        if any(isinstance(kind, UsesCatalog) for kind in kinds):
            self._catalog["data_centers"] = reads.start(read_data_centers)
        if products := frozenset(product_of(kind) for kind in kinds if product_of(kind)):
            self._catalog["gpus"] = reads.start(read_gpus, products, frozenset(markets))
            self._catalog["cpus"] = reads.start(read_cpus)
        uses_quota = any(isinstance(kind, UsesQuota) for kind in kinds)
        self._limits = reads.start(Api.get, "/v2/account/limits") if uses_quota else None

    def collect(self, account: Account) -> None:
        read = partial(_if_offered, account, what="the catalog", consequence="hardware and cost were not checked")
        parts: dict[str, Any] = {part: read(future, otherwise=None) for part, future in self._catalog.items()}
        account.catalog = Catalog(**{part: found for part, found in parts.items() if found})
        consequence = "the worker quota was not checked"
        if self._limits and (limits := _if_offered(account, self._limits, "the account's limits", consequence, {})):
            quota = dig(limits, "serverlessWorkers.limit")
            account.worker_quota = math.inf if quota is None else quota if isinstance(quota, int | float) else None
