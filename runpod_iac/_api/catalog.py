"""What Runpod offers right now: GPUs, CPUs and data centres, with prices and stock."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError

COMMUNITY = "community"
_LEVELS = ("NONE", "LOW", "MEDIUM", "HIGH")
_MAX_NUMBER = 10**9


class Stock(Struct, frozen=True):
    """How much of a GPU type is free in one cloud. It is a hint, and never a reservation."""

    level: str | None
    """`NONE`, `LOW`, `MEDIUM` or `HIGH`, or None if Runpod did not say."""
    by_data_center: dict[str, str]


_UNKNOWN_STOCK = Stock(None, {})


class Gpu(NamedTuple):
    """A GPU type."""

    id: str
    name: str
    pool: str | None
    manufacturer: str
    memory: int
    prices: dict[str, float]
    """USD per GPU-hour, by `secure`, `community` or `serverless`, wherever it is on offer."""
    max_count: dict[str, int]
    stock: str | None
    """The stock in the secure cloud, which serverless workers use too."""
    stock_by_data_center: dict[str, str]
    community_stock: Stock = _UNKNOWN_STOCK

    def stock_in(self, market: str) -> Stock:
        return self.community_stock if market == COMMUNITY else Stock(self.stock, self.stock_by_data_center)


class Cpu(Struct, frozen=True):
    """A CPU flavour."""

    id: str
    name: str
    min_vcpus: int
    max_vcpus: int
    ram_per_vcpu: float
    prices: dict[str, float]
    """USD per vCPU-hour, by `secure` or `serverless`."""
    stock: str | None


class DataCenter(Struct, frozen=True):
    """A data centre, and what it offers besides compute."""

    id: str
    name: str
    region: str
    volume_types: list[str]
    global_network: bool


def _fold(name: str) -> str:
    return re.sub(r"\b(nvidia|geforce|amd)\b|[\s_-]", "", name.casefold())


class Catalog(Struct):
    """The hardware and the data centres that a plan checks against. A part is empty if the key may not read it."""

    gpus: list[Gpu] = []
    cpus: dict[str, Cpu] = {}
    data_centers: dict[str, DataCenter] = {}
    pools: dict[str, list[Gpu]] = {}
    _by_name: dict[str, Gpu] = {}
    _pool_ids: dict[str, str] = {}

    def __post_init__(self) -> None:
        for gpu in self.gpus:
            if gpu.pool:
                self.pools.setdefault(gpu.pool, []).append(gpu)
                self._pool_ids.setdefault(gpu.pool.casefold(), gpu.pool)
        self._by_name = {_fold(gpu.name): gpu for gpu in self.gpus} | {_fold(gpu.id): gpu for gpu in self.gpus}

    def gpu(self, name: str) -> Gpu | None:
        """Find a GPU by its id or short name, in any letter case."""
        return self._by_name.get(_fold(name))

    def pool(self, name: str) -> str | None:
        return self._pool_ids.get(name.casefold())

    def short_name(self, id: str) -> str:
        gpu = self.gpu(id)
        return gpu.name if gpu and self.gpu(gpu.name) is gpu and not self.pool(gpu.name) else id

    def gpu_names(self) -> Iterable[str]:
        return [*self.pools, *(gpu.name for gpu in self.gpus), *(gpu.id for gpu in self.gpus)]


def read_gpus(api: Api, products: Collection[str], markets: Collection[str] = ()) -> list[Gpu]:
    """Runpod reports the secure cloud's stock unless it is asked for another, so `community` costs a second read."""
    gpus = [_gpu(raw) for raw in _with_stock(api, "gpus", products)]
    if COMMUNITY not in markets:
        return gpus
    try:
        page = api.get("/v2/catalog/gpus", _stock_query(["POD"]) | {"cloud": "COMMUNITY"})
    except ApiError:
        return gpus
    stocks = {raw["id"]: _stock(raw) for raw in _entries(page.get("gpus"))}
    return [gpu._replace(community_stock=stocks.get(gpu.id, _UNKNOWN_STOCK)) for gpu in gpus]


def read_cpus(api: Api, products: Collection[str] = ()) -> dict[str, Cpu]:
    return {raw["id"].lower(): _cpu(raw) for raw in _with_stock(api, "cpus", products)}


def read_data_centers(api: Api) -> dict[str, DataCenter]:
    try:
        listed = api.listing("/v2/catalog/datacenters", "dataCenters")
    except ApiError as error:
        if error.status or isinstance(error, UnclearError):
            raise
        # Runpod answered, but not with a list.
        return {}
    return {raw["id"].upper(): _data_center(raw) for raw in _entries(listed)}


def _stock_query(products: Collection[str]) -> dict[str, str]:
    return {"include": "AVAILABILITY", "product": ",".join(sorted(products))}


def _with_stock(api: Api, part: str, products: Collection[str]) -> list[Json]:
    """Stock is only a hint, so the list is read without it if Runpod refuses the question."""
    try:
        page = api.get(f"/v2/catalog/{part}", _stock_query(products) if products else None)
    except ApiError as error:
        if error.status not in (400, 422):
            raise
        page = api.get(f"/v2/catalog/{part}")
    return _entries(page.get(part))


def _gpu(raw: Json) -> Gpu:
    stock, prices = _stock(raw), _numbers(raw.get("price"))
    return Gpu(
        id=raw["id"],
        name=_text(raw.get("name")) or raw["id"],
        pool=_text(raw.get("pool")) or None,
        manufacturer=_text(raw.get("manufacturer")),
        memory=int(_number(raw.get("memory")) or 0),
        prices={market: prices.get(market, 0) for market in _markets(raw)},
        max_count={market: int(count) for market, count in _numbers(raw.get("maxCount")).items()},
        stock=stock.level,
        stock_by_data_center=stock.by_data_center,
    )


def _markets(raw: Json) -> list[str]:
    """Runpod gives a price also for a cloud that does not have the card, so the cloud's flag decides."""
    priced = [market for market, price in _table(raw.get("price")).items() if price is not None]
    flagged = [cloud for cloud in ("secure", COMMUNITY) if raw.get(cloud) is True]
    return [market for market in dict.fromkeys([*priced, *flagged]) if raw.get(market) is not False]


def _stock(raw: Json) -> Stock:
    places = {place["id"]: _text(place.get("availability")) for place in _entries(raw.get("dataCenters"))}
    # The overall level can read NONE while one of the data centres has stock, so the best level counts.
    levels = [level for level in (raw.get("availability"), *places.values()) if level in _LEVELS]
    return Stock(max(levels, key=_LEVELS.index, default=None), places)


def _cpu(raw: Json) -> Cpu:
    vcpus = _numbers(raw.get("vcpu"))
    return Cpu(
        id=raw["id"],
        name=_text(raw.get("name")) or raw["id"],
        min_vcpus=int(vcpus.get("min") or 2),
        max_vcpus=int(vcpus.get("max") or 4096),
        ram_per_vcpu=_number(raw.get("ramGbPerVcpu")) or 0,
        prices={market.removesuffix("PerVcpu"): price for market, price in _numbers(raw.get("price")).items()},
        stock=_stock(raw).level,
    )


def _data_center(raw: Json) -> DataCenter:
    types = raw.get("networkVolumeTypes") or []
    are_types_readable = isinstance(types, list) and all(isinstance(each, str) for each in types)
    # A value that cannot be read counts as offered, so that the plan goes on and Runpod decides.
    return DataCenter(
        id=raw["id"],
        name=_text(raw.get("name")) or raw["id"],
        region=_text(raw.get("region")),
        volume_types=types if are_types_readable else ["STANDARD", "HIGH_PERFORMANCE"],
        global_network=raw.get("globalNetwork") is not False,
    )


# The catalog only advises a plan, so a field of the wrong type reads as missing and is never an error.


def _entries(value: Any) -> list[Json]:
    listed = value if isinstance(value, list) else []
    return [raw for raw in listed if isinstance(raw, dict) and _text(raw.get("id"))]


def _table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _number(value: Any) -> float | None:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", value):
        return float(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number and 0 <= value < _MAX_NUMBER else None


def _numbers(value: Any) -> dict[str, float]:
    return {key: number for key, each in _table(value).items() if (number := _number(each)) is not None}
