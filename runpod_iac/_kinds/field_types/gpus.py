"""The types of the fields that name GPUs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from runpod_iac._api.catalog import Catalog, Gpu
from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.scalars import BadValueError, Finding, describe, typed
from runpod_iac._kinds.field_types.values import DisplayNames, ListOf, Text, ValueType
from runpod_iac._structs import evolve

ANY = "any"
_MINUS = "-\u2013\u2212"
_POOL_ID = re.compile(r"[a-z]+_\d+(_[a-z]+)*", re.ASCII | re.IGNORECASE)
_TYPE_ID = re.compile(r"(NVIDIA|AMD|Tesla) .+")
_TEXTS = ListOf(Text())


class Gpus(Struct, frozen=True):
    """The GPU names in a stack and the ids that they resolve to. In a live value, `asked` is empty."""

    asked: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    """Pools on an endpoint, types elsewhere; in order of preference."""
    excluded: tuple[str, ...] = ()
    """The types within `ids` that must not be used."""
    unknown: tuple[str, ...] = ()
    """The names that the catalog does not have, or that cannot be read without it."""
    forbidden: tuple[str, ...] = ()
    """The types that the stack rules out with a minus."""

    @property
    def wanted(self) -> list[str]:
        return [name for name in self.asked if name[0] not in _MINUS]

    @property
    def unwanted(self) -> list[str]:
        """The names that have a minus, without it."""
        return [name.lstrip(_MINUS + " ") or name for name in self.asked if name[0] in _MINUS]


def mistakes(gpus: Gpus | None) -> Iterator[Finding]:
    if gpus and gpus.unwanted and not gpus.wanted:
        yield Finding("gpu", "`gpu` only says what to leave out", 'Add a pool to leave it out of, or "any".')
    elif gpus and gpus.forbidden and not (gpus.ids or gpus.unknown):
        yield Finding("gpu", "`gpu` leaves out every card that it asks for", "Remove a minus, or add a GPU.")


def _look_up_unwanted(value: Gpus, catalog: Catalog) -> tuple[tuple[str, ...], list[str]]:
    """The ids of the types that a minus rules out, and the names that are not known."""
    ids: set[str] = set()
    unknown = []
    for name in value.unwanted:
        if pool := catalog.pool(name):
            ids.update(gpu.id for gpu in catalog.pools[pool])
        elif gpu := catalog.gpu(name):
            ids.add(gpu.id)
        elif not catalog.gpus and _TYPE_ID.fullmatch(name):
            ids.add(name)
        else:
            unknown.append(name)
    return tuple(sorted(ids)), unknown


class GpuNames(ValueType):
    """Pools and types in order of preference. A minus before a name leaves it out, as in Runpod's `gpuIds`."""

    label = "text or list"
    takes_references = False

    def parse(self, raw: Any) -> Gpus | None:
        if not all(isinstance(name, str) for name in (raw if isinstance(raw, list) else [raw])):
            raise BadValueError(
                f"expected GPU names, not {describe(raw)}", 'Write "L40S" or ["RTX 4090", "ADA_48_PRO"].'
            )
        names = ListOf(Text(), commas=True).parse(raw)
        return Gpus(tuple(names)) if names else None

    def schema(self) -> Json:
        return ListOf(Text()).schema()

    def applied_form(self, value: Gpus) -> Any:
        # The names are hashed, and not the resolved ids, so that a new card in the catalog does not count as an edit.
        wanted = [name.casefold() for name in value.wanted]
        return [*wanted, sorted({name.casefold() for name in value.unwanted})] if value.unwanted else wanted

    def live_form(self, value: Gpus) -> Any:
        return [sorted(value.ids), sorted(value.excluded), sorted(value.unknown)]

    def show(self, value: Gpus, names: DisplayNames) -> Any:
        shown = list(value.asked) or self._live_names(value, names.catalog)
        return shown[0] if len(shown) == 1 else shown

    def _live_names(self, value: Gpus, catalog: Catalog) -> list[str]:
        return [catalog.short_name(id) for id in value.ids]

    def cards(self, value: Gpus, catalog: Catalog) -> list[Gpu]:
        """Return the GPU types that the workload may run on."""
        return [gpu for id in value.ids if (gpu := catalog.gpu(id))]


class GpuPools(GpuNames):
    """On an endpoint a type becomes its pool, minus the pool's other types."""

    def resolve(self, value: Gpus, catalog: Catalog, count: int) -> Gpus:
        pools: dict[str, set[str]] = {}
        forbidden, unknown = _look_up_unwanted(value, catalog)
        for name in value.wanted:
            if name.casefold() == ANY and catalog.pools:
                for pool, cards in sorted(catalog.pools.items(), key=lambda item: _price(item[1][0], "serverless")):
                    if _counts_as_any(cards[0]) and any(fits(gpu, count, "secure") for gpu in cards):
                        pools[pool] = set()
            elif named := catalog.pool(name) if catalog.gpus else _POOL_ID.fullmatch(name) and name.upper():
                pools[named] = set()
            elif (gpu := catalog.gpu(name)) and gpu.pool:
                pools.setdefault(gpu.pool, {other.id for other in catalog.pools[gpu.pool]}).discard(gpu.id)
            else:
                unknown.append(name)
        # Runpod refuses an exclusion that is in none of the pools, and a pool with no type left is of no use.
        for pool in pools.keys() & catalog.pools:
            types = {gpu.id for gpu in catalog.pools[pool]}
            pools[pool] |= types.intersection(forbidden)
            if pools[pool] == types:
                del pools[pool]
        excluded = sorted(id for ids in pools.values() for id in ids) if catalog.gpus else forbidden
        return evolve(value, ids=tuple(pools), excluded=tuple(excluded), unknown=tuple(unknown), forbidden=forbidden)

    def from_wire(self, value: Any) -> Gpus | None:
        gpu = typed(value, dict) or {}
        if not (pools := _TEXTS.from_wire(gpu.get("pools"))):
            return None
        excluded = sorted({id.strip() for id in _TEXTS.from_wire(gpu.get("excludedTypes")) or []})
        return Gpus(ids=tuple(pools), excluded=tuple(excluded))

    def reordered(self, desired: Gpus, live: Gpus) -> bool:
        return desired.ids != live.ids

    def _live_names(self, value: Gpus, catalog: Catalog) -> list[str]:
        names = []
        for pool in value.ids:
            cards = catalog.pools.get(pool, [])
            kept = [catalog.short_name(gpu.id) for gpu in cards if gpu.id not in value.excluded]
            names += kept if 0 < len(kept) < len(cards) else [pool]
        return names

    def cards(self, value: Gpus, catalog: Catalog) -> list[Gpu]:
        return [gpu for pool in value.ids for gpu in catalog.pools.get(pool, []) if gpu.id not in value.excluded]


class GpuTypes(GpuNames):
    """On a pod a pool becomes its types, and running on any of them is no drift."""

    def resolve(self, value: Gpus, catalog: Catalog, market: str, count: int) -> Gpus:
        ids: list[str] = []
        forbidden, unknown = _look_up_unwanted(value, catalog)
        for name in value.wanted:
            if name.casefold() == ANY and catalog.gpus:
                cards = [gpu for gpu in catalog.gpus if _counts_as_any(gpu) and gpu.prices.get(market)]
            elif pool := catalog.pool(name):
                cards = catalog.pools[pool]
            else:
                cards = [gpu] if (gpu := catalog.gpu(name)) else []
            ids += [
                gpu.id
                for gpu in sorted(cards, key=lambda gpu: (gpu.stock_in(market).level == "NONE", _price(gpu, market)))
            ]
            if not catalog.gpus and _TYPE_ID.fullmatch(name):
                ids.append(name)
            elif not cards:
                unknown.append(name)
        ids = [id for id in ids if id not in forbidden]
        unfit = (
            id for id in ids if (gpu := catalog.gpu(id)) and not (market in gpu.prices and fits(gpu, count, market))
        )
        return evolve(
            value, ids=tuple(dict.fromkeys(ids)), excluded=tuple(unfit), unknown=tuple(unknown), forbidden=forbidden
        )

    def from_wire(self, value: Any) -> Gpus | None:
        return Gpus(ids=(value,)) if typed(value, str) else None

    def same(self, desired: Gpus | None, live: Gpus | None) -> bool:
        if desired is None or live is None:
            return desired is live
        if live.ids[0] in desired.forbidden:
            return False
        return ANY in self.applied_form(desired) or live.ids[0] in (*desired.ids, *desired.asked)


def _price(gpu: Gpu, market: str) -> tuple[float, str]:
    return gpu.prices.get(market) or float("inf"), gpu.pool or ""


def _counts_as_any(gpu: Gpu) -> bool:
    # An image built for CUDA does not run on AMD's cards.
    return gpu.manufacturer != "AMD"


def fits(gpu: Gpu, count: int, market: str) -> bool:
    return count <= gpu.max_count.get("secure" if market == "serverless" else market, count) or count == 1
