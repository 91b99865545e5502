"""What Runpod offers right now: GPUs, CPUs and data centres, with prices and stock."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from attrs import define, field, frozen

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError


@frozen
class Gpu:
    id: str
    name: str
    pool: str | None
    manufacturer: str
    memory: int
    prices: dict[str, float]
    """USD per GPU-hour, by `secure`, `community` or `serverless`, wherever it is on offer."""
    max_count: dict[str, int]
    stock: str | None
    stock_by_data_center: dict[str, str]


@frozen
class Cpu:
    id: str
    name: str
    min_vcpus: int
    max_vcpus: int
    ram_per_vcpu: float
    prices: dict[str, float]
    """USD per vCPU-hour, by `secure` or `serverless`."""
    stock: str | None


@frozen
class DataCenter:
    id: str
    name: str
    region: str
    volume_types: list[str]
    global_network: bool


def _fold(name: str) -> str:
    return re.sub(r"\b(nvidia|geforce|amd)\b|[\s_-]", "", name.casefold())


@define
class Catalog:
    """A part is empty when the key may not read it."""

    gpus: list[Gpu] = field(factory=list)
    cpus: dict[str, Cpu] = field(factory=dict)
    data_centers: dict[str, DataCenter] = field(factory=dict)
    pools: dict[str, list[Gpu]] = field(init=False, factory=dict)
    _by_name: dict[str, Gpu] = field(init=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        for gpu in self.gpus:
            if gpu.pool:
                self.pools.setdefault(gpu.pool, []).append(gpu)
        self._by_name = {_fold(gpu.name): gpu for gpu in self.gpus} | {_fold(gpu.id): gpu for gpu in self.gpus}

    def gpu(self, name: str) -> Gpu | None:
        """By id or short name, in any letter case."""
        return self._by_name.get(_fold(name))

    def pool(self, name: str) -> str | None:
        return next((pool for pool in self.pools if pool.casefold() == name.casefold()), None)

    def short_name(self, id: str) -> str:
        gpu = self.gpu(id)
        return gpu.name if gpu and self.gpu(gpu.name) is gpu and not self.pool(gpu.name) else id

    def gpu_names(self) -> Iterable[str]:
        return [*self.pools, *(gpu.name for gpu in self.gpus), *(gpu.id for gpu in self.gpus)]


def _with_stock(api: Api, part: str, products: Collection[str]) -> list[Json]:
    """Stock is only a hint, so the list is read without it if Runpod refuses the question."""
    stock = {"include": "AVAILABILITY", "product": ",".join(sorted(products))}
    try:
        page = api.get(f"/v2/catalog/{part}", stock if products else None)
    except ApiError as error:
        if error.status not in (400, 422):
            raise
        page = api.get(f"/v2/catalog/{part}")
    return page.get(part) or []


def read_gpus(api: Api, products: Collection[str]) -> list[Gpu]:
    return [_gpu(raw) for raw in _with_stock(api, "gpus", products)]


def _gpu(raw: Json) -> Gpu:
    return Gpu(
        id=raw["id"],
        name=raw.get("name") or raw["id"],
        pool=raw.get("pool") or None,
        manufacturer=raw.get("manufacturer") or "",
        memory=raw.get("memory") or 0,
        prices={
            market: price
            for market, price in (raw.get("price") or {}).items()
            if isinstance(price, int | float) and raw.get(market, True)
        },
        max_count=raw.get("maxCount") or {},
        stock=raw.get("availability"),
        stock_by_data_center={place["id"]: place.get("availability") for place in raw.get("dataCenters") or []},
    )


def read_cpus(api: Api, products: Collection[str] = ()) -> dict[str, Cpu]:
    return {
        raw["id"].lower(): Cpu(
            id=raw["id"],
            name=raw.get("name") or raw["id"],
            min_vcpus=(raw.get("vcpu") or {}).get("min") or 2,
            max_vcpus=(raw.get("vcpu") or {}).get("max") or 4096,
            ram_per_vcpu=raw.get("ramGbPerVcpu") or 0,
            prices={market.removesuffix("PerVcpu"): price for market, price in (raw.get("price") or {}).items()},
            stock=raw.get("availability"),
        )
        for raw in _with_stock(api, "cpus", products)
    }


def read_data_centers(api: Api) -> dict[str, DataCenter]:
    return {
        raw["id"].upper(): DataCenter(
            id=raw["id"],
            name=raw.get("name") or raw["id"],
            region=raw.get("region") or "",
            volume_types=raw.get("networkVolumeTypes") or [],
            global_network=bool(raw.get("globalNetwork")),
        )
        for raw in api.listing("/v2/catalog/datacenters", "dataCenters")
    }
