"""The types of the fields that name GPUs, CPUs, CUDA versions and data centres."""

from __future__ import annotations

import re
from typing import Any

from attrs import evolve, frozen

from runpod_iac._api.catalog import Catalog, Gpu
from runpod_iac._api.client import Json
from runpod_iac._kinds.values import BadValueError, ListOf, Names, Text, ValueType, as_text, describe

ANY = "any"
_POOL_ID = re.compile(r"[a-z]+_\d+(_[a-z]+)*", re.IGNORECASE)
_TYPE_ID = re.compile(r"(NVIDIA|AMD|Tesla) .+")


@frozen
class Gpus:
    """What a stack asked for and what that comes to, or, with nothing asked, what Runpod reported."""

    asked: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    """Pools on an endpoint, types elsewhere; in order of preference."""
    excluded: tuple[str, ...] = ()
    """The types among them that are not to be used."""
    unknown: tuple[str, ...] = ()
    """The names that the catalog does not have, or that cannot be read without it."""


class GpuNames(ValueType):
    label = "text or list"
    takes_references = False

    def parse(self, raw: Any) -> Gpus | None:
        if not all(isinstance(name, str) for name in (raw if isinstance(raw, list) else [raw])):
            raise BadValueError(
                f"expected GPU names, not {describe(raw)}", 'Write "L40S" or ["RTX 4090", "ADA_48_PRO"].'
            )
        names = ListOf(Text()).parse(raw)
        return Gpus(tuple(names)) if names else None

    def schema(self) -> Json:
        return ListOf(Text()).schema()

    def applied_form(self, value: Gpus) -> Any:
        # The names and not what they come to: a card that joins the catalog is no edit.
        return [name.casefold() for name in value.asked]

    def live_form(self, value: Gpus) -> Any:
        return [sorted(value.ids), sorted(value.excluded), sorted(value.unknown)]

    def show(self, value: Gpus, names: Names) -> Any:
        shown = list(value.asked) or self._live_names(value, names.catalog)
        return shown[0] if len(shown) == 1 else shown

    def _live_names(self, value: Gpus, catalog: Catalog) -> list[str]:
        return [catalog.short_name(id) for id in value.ids]

    def cards(self, value: Gpus, catalog: Catalog) -> list[Gpu]:
        """The GPU types that it may run on."""
        return [gpu for id in value.ids if (gpu := catalog.gpu(id))]


class GpuPools(GpuNames):
    """On an endpoint a type becomes its pool, minus the pool's other types."""

    def resolve(self, value: Gpus, catalog: Catalog, count: int) -> Gpus:
        pools: dict[str, set[str]] = {}
        unknown = []
        for name in value.asked:
            if name.casefold() == ANY and catalog.pools:
                for pool, cards in sorted(catalog.pools.items(), key=lambda item: _price(item[1][0], "serverless")):
                    if _any_takes(cards[0]) and any(fits(gpu, count, "secure") for gpu in cards):
                        pools[pool] = set()
            elif named := catalog.pool(name) if catalog.gpus else _POOL_ID.fullmatch(name) and name.upper():
                pools[named] = set()
            elif (gpu := catalog.gpu(name)) and gpu.pool:
                pools.setdefault(gpu.pool, {other.id for other in catalog.pools[gpu.pool]}).discard(gpu.id)
            else:
                unknown.append(name)
        excluded = sorted(id for ids in pools.values() for id in ids)
        return evolve(value, ids=tuple(pools), excluded=tuple(excluded), unknown=tuple(unknown))

    def from_wire(self, value: Any) -> Gpus | None:
        if not (value and value.get("pools")):
            return None
        excluded = sorted({id.strip() for id in value.get("excludedTypes") or []})
        return Gpus(ids=tuple(dict.fromkeys(value["pools"])), excluded=tuple(excluded))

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
        unknown = []
        for name in value.asked:
            if name.casefold() == ANY and catalog.gpus:
                cards = [gpu for gpu in catalog.gpus if _any_takes(gpu) and gpu.prices.get(market)]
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
        unfit = (
            id for id in ids if (gpu := catalog.gpu(id)) and not (market in gpu.prices and fits(gpu, count, market))
        )
        return evolve(value, ids=tuple(dict.fromkeys(ids)), excluded=tuple(unfit), unknown=tuple(unknown))

    def from_wire(self, value: Any) -> Gpus | None:
        return Gpus(ids=(value,)) if value else None

    def same(self, desired: Gpus | None, live: Gpus | None) -> bool:
        if desired is None or live is None:
            return desired is live
        return ANY in self.applied_form(desired) or live.ids[0] in (*desired.ids, *desired.asked)


def _price(gpu: Gpu, market: str) -> tuple[float, str]:
    return gpu.prices.get(market) or float("inf"), gpu.pool or ""


def _any_takes(gpu: Gpu) -> bool:
    # An image built for CUDA does not run on AMD's cards.
    return gpu.manufacturer != "AMD"


def fits(gpu: Gpu, count: int, market: str) -> bool:
    return count <= gpu.max_count.get("secure" if market == "serverless" else market, count) or count == 1


class CpuSize(ValueType):
    """`FLAVOR-VCPUS`. Memory follows from the two, so where it is typed it is only checked."""

    label = "CPU sizes"

    def parse(self, raw: Any) -> str:
        size = re.fullmatch(r"([a-z]\w*)-(\d{1,5})(-\d{1,6})?", as_text(raw).strip().lower())
        if not size or (vcpus := int(size[2])) < 2 or vcpus & (vcpus - 1):
            raise BadValueError(
                f"{describe(raw)} is not a CPU size",
                'Write FLAVOR-VCPUS, such as "cpu5c-4", where VCPUS is 2, 4, 8 and so on.',
            )
        return f"{size[1]}-{vcpus}{size[3] or ''}"

    def from_wire(self, value: Any) -> Any:
        return f"{value['id'].lower()}-{value.get('vcpuCount')}" if value and value.get("id") else None

    def to_wire(self, value: str) -> Json:
        flavor, vcpus, *_ = value.split("-")
        return {"id": flavor, "vcpuCount": int(vcpus)}


class CpuSizes(ListOf):
    def __init__(self) -> None:
        super().__init__(CpuSize(), ordered=True)
        self.label = "text or list"

    def applied_form(self, value: Any) -> list[str]:
        return list(dict.fromkeys("-".join(size.split("-")[:2]) for size in value))

    def live_form(self, value: Any) -> Any:
        return sorted(self.applied_form(value))

    def reordered(self, desired: Any, live: Any) -> bool:
        return self.applied_form(desired) != list(live)

    def to_wire(self, value: Any) -> Any:
        return super().to_wire(self.applied_form(value))

    def show(self, value: Any, names: Names) -> Any:
        return value[0] if len(value) == 1 else value


class CpuChoice(CpuSizes):
    """A pod runs on one of the sizes."""

    def from_wire(self, value: Any) -> Any:
        return super().from_wire([value])

    def same(self, desired: Any, live: Any) -> bool:
        return desired is live if desired is None or live is None else live[0] in self.applied_form(desired)

    def reordered(self, desired: Any, live: Any) -> bool:
        return False


class DataCenterId(Text):
    def __init__(self, label: str = "data centres") -> None:
        super().__init__(r"[A-Za-z][\w-]*", "EU-RO-1")
        self.label = label

    def parse(self, raw: Any) -> Any:
        return self.from_wire(super().parse(raw))

    def from_wire(self, value: Any) -> Any:
        return value.upper() if value else None


class Implied(list[str]):
    """Data centres that follow from a workload's volumes and were not declared."""


class DataCenters(ListOf):
    def __init__(self) -> None:
        super().__init__(DataCenterId())

    def same(self, desired: Any, live: Any) -> bool:
        return (isinstance(desired, Implied) and live is None) or super().same(desired, live)


class DataCenterChoice(DataCenters):
    """A pod is in one of the data centres, or has not been placed yet."""

    def from_wire(self, value: Any) -> Any:
        return super().from_wire([value])

    def same(self, desired: Any, live: Any) -> bool:
        return desired is None or live is None or live[0] in desired


CUDA_VERSIONS = ListOf(Text(r"\d+\.\d+", "12.4"))
CUDA_VERSIONS.label = "list of versions"


class Cuda(ValueType):
    """A floor, kept as `>=12.4`, or a set of versions."""

    label = '">=X.Y" or list'

    def parse(self, raw: Any) -> Any:
        if isinstance(raw, str) and (floor := re.fullmatch(r"\s*>=\s*(\d+\.\d+)\s*", raw)):
            return f">={floor[1]}"
        try:
            return CUDA_VERSIONS.parse(raw)
        except BadValueError as error:
            raise BadValueError(error.message, 'Write ">=12.4" or ["12.4", "12.8"].') from None

    def schema(self) -> Json:
        return CUDA_VERSIONS.schema()

    def from_wire(self, value: Any) -> Any:
        floor = (value or {}).get("minCudaVersion")
        return CUDA_VERSIONS.from_wire((value or {}).get("allowedCudaVersions")) or (f">={floor}" if floor else None)

    def to_wire(self, value: Any) -> Json:
        """Both keys, because setting one does not clear the other."""
        is_floor = isinstance(value, str)
        return {"minCudaVersion": value[2:] if is_floor else "", "allowedCudaVersions": [] if is_floor else value or []}

    def live_form(self, value: Any) -> Any:
        return value if isinstance(value, str) else sorted(value)

    def same(self, desired: Any, live: Any) -> bool:
        # Runpod reports this floor when it was given no constraint.
        return (desired is None and live == ">=12.0") or super().same(desired, live)
