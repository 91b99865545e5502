"""The catalog, as tables."""

from __future__ import annotations

from collections.abc import Iterator

from runpod_iac._api.client import Json
from runpod_iac._terminal.terminal import table


def catalog_lines(offers: dict[str, list[Json]]) -> Iterator[str]:
    for number, (part, items) in enumerate(offers.items()):
        header, row = _TABLES[part]
        yield from [""] * bool(number)
        yield from table(header, map(row, items))


def _prices(item: Json, *markets: str, places: int = 2) -> list[str | None]:
    return [f"{price:.{places}f}" if (price := item["prices"].get(market)) else None for market in markets]


def _gpu(gpu: Json) -> list[object]:
    secure = gpu["stock"]["pod"] if "secure" in gpu["prices"] else None
    stock = [level and level.lower() for level in (secure, gpu["community_stock"], gpu["stock"]["serverless"])]
    return [gpu["name"], gpu["pool"], gpu["memory"], *_prices(gpu, "secure", "community", "serverless"), *stock]


def _cpu(cpu: Json) -> list[object]:
    vcpus, prices = "{min}-{max}".format(**cpu["vcpus"]), _prices(cpu, "secure", "serverless", places=3)
    return [cpu["id"], vcpus, cpu["memory_per_vcpu"], *prices, cpu["stock"] and cpu["stock"].lower()]


def _data_center(place: Json) -> list[object]:
    region = place["region"].replace("_", " ").title()
    return [
        place["id"],
        region,
        ", ".join(place["volume_types"]) or None,
        "yes" if place["global_networking"] else "no",
    ]


_MARKETS = ("SECURE", "COMMUNITY", "WORKER")
_TABLES = {
    "gpus": (("GPU", "POOL", "GB", *(f"{market} {fact}" for fact in ("$/H", "STOCK") for market in _MARKETS)), _gpu),
    "cpus": (("CPU", "VCPUS", "GB PER VCPU", "POD $/VCPU-H", "WORKER $/VCPU-H", "POD STOCK"), _cpu),
    "data_centers": (("DATA CENTRE", "REGION", "VOLUMES", "GLOBAL NETWORKING"), _data_center),
}
