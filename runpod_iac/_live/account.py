"""The account as Runpod reports it: one listing per kind in use, all read at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any, TypeVar

from attrs import define, field

from runpod_iac._api.catalog import Catalog, read_cpus, read_data_centers, read_gpus
from runpod_iac._api.client import POD_URL, Api
from runpod_iac._api.errors import ApiError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import Kind, Live, dig
from runpod_iac._kinds.capabilities import UsesCatalog, UsesQuota, product_of

T = TypeVar("T")

_NOT_OFFERED = (403, 404, 405)
_AT_ONCE = 16


@define
class Account:
    id: str | None = None
    objects: dict[str, dict[str, Live]] = field(factory=dict)
    """By kind and id."""
    catalog: Catalog = field(factory=Catalog)
    worker_quota: float | None = None
    """Infinite if there is none, and None if it could not be read."""
    pod_url: str = POD_URL
    notes: list[str] = field(factory=list)
    _by_name: dict[str, dict[str, list[Live]]] = field(factory=dict, init=False)

    def find(self, kind: Kind, id: str) -> Live | None:
        return self.objects.get(kind.name, {}).get(id)

    def named(self, kind: Kind, name: str) -> list[Live]:
        if kind.name not in self._by_name:
            self._by_name[kind.name] = defaultdict(list)
            for live in self.objects.get(kind.name, {}).values():
                self._by_name[kind.name][kind.name_key(live.name)].append(live)
        return self._by_name[kind.name].get(kind.name_key(name), [])

    def look_up(self, kind: Kind, id_or_name: str) -> list[Live]:
        """An exact name wins over one that matches only with its suffix stripped."""
        if live := self.find(kind, id_or_name):
            return [live]
        named = self.named(kind, id_or_name)
        return [live for live in named if live.name == id_or_name] or named

    def add(self, kind: Kind, found: Iterable[Live]) -> None:
        self.objects.setdefault(kind.name, {}).update((live.id, live) for live in found)
        self._by_name.pop(kind.name, None)


def read_account(
    api: Api, ids: Mapping[Kind, Collection[str]], *, if_allowed: Collection[Kind] = (), with_catalog: bool = True
) -> Account:
    """Read the kinds in `ids`. An id that a listing lacks is asked for by itself before it counts as gone."""
    account = Account(pod_url=api.pod_url)
    stop = Event()
    api = api.stopped_by(stop)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            identity = pool.submit(api.get, "/v2/account")
            listings = {kind: pool.submit(kind.list, api) for kind in dict.fromkeys([*ids, *if_allowed])}
            extras = _Extras(api, pool.submit, ids if with_catalog else ())
            _collect(account, listings, ids)
            unlisted = [(kind, id) for kind in ids for id in ids[kind] if kind.has_get and not account.find(kind, id)]
            for (kind, _), live in zip(
                unlisted, pool.map(lambda item: item[0].get(api, item[1]), unlisted), strict=True
            ):
                account.add(kind, [live] if live else [])
            account.id = _if_offered(account, identity, "the account's id", "the state is not tied to it", {}).get("id")
            extras.collect(account)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return account


def _collect(account: Account, listings: Mapping[Kind, Future[list[Live]]], needed: Collection[Kind]) -> None:
    failures: dict[str, ApiError] = {}
    for kind, listing in listings.items():
        try:
            account.add(kind, listing.result())
        except ApiError as error:
            if error.status == 401:
                raise
            if kind not in needed and error.status in _NOT_OFFERED:
                account.notes.append(f"Couldn't list each {kind.name} ({error.message}), so those were passed over.")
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
        if not any(what in note for note in account.notes):
            account.notes.append(f"Couldn't read {what} ({error.message}), so {consequence}.")
        return otherwise


class _Extras:
    """The catalog and the limits, which a key may be denied without stopping the plan."""

    def __init__(self, api: Api, submit: Callable[..., Future[Any]], kinds: Collection[Kind]) -> None:
        products = {product_of(kind) for kind in kinds if product_of(kind)}
        self._catalog = (
            {"data_centers": submit(read_data_centers, api)} if any(isinstance(k, UsesCatalog) for k in kinds) else {}
        )
        if products:
            self._catalog |= {"gpus": submit(read_gpus, api, products), "cpus": submit(read_cpus, api)}
        self._limits = submit(api.get, "/v2/account/limits") if any(isinstance(k, UsesQuota) for k in kinds) else None

    def collect(self, account: Account) -> None:
        read = partial(_if_offered, account, what="the catalog", consequence="hardware and cost were not checked")
        parts: dict[str, Any] = {part: read(future, otherwise=None) for part, future in self._catalog.items()}
        account.catalog = Catalog(**{part: found for part, found in parts.items() if found})
        consequence = "the worker quota was not checked"
        if self._limits and (limits := _if_offered(account, self._limits, "the account's limits", consequence, None)):
            quota = dig(limits, "serverlessWorkers.limit")
            account.worker_quota = float("inf") if quota is None else quota
