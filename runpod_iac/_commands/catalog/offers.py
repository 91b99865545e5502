"""Reads the data for `rpctl catalog`. Stock differs by product and by cloud, so it takes several requests."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._api.catalog import COMMUNITY, read_cpus, read_data_centers, read_gpus
from runpod_iac._api.client import Api, Json


def read_offers(api: Api, parts: Iterable[str]) -> dict[str, list[Json]]:
    return {part: {"gpus": _gpus, "cpus": _cpus, "data_centers": _data_centers}[part](api) for part in parts}


def _gpus(api: Api) -> list[Json]:
    serverless = {gpu.id: gpu.stock for gpu in read_gpus(api, ["SERVERLESS"])}
    return [
        {
            "id": gpu.id,
            "name": gpu.name,
            "pool": gpu.pool,
            "memory": gpu.memory,
            "prices": gpu.prices,
            "stock": {"pod": gpu.stock, "serverless": serverless.get(gpu.id) if gpu.pool else None},
            "community_stock": gpu.community_stock.level if COMMUNITY in gpu.prices else None,
            "data_centers": gpu.stock_by_data_center,
        }
        for gpu in sorted(read_gpus(api, ["POD"], [COMMUNITY]), key=lambda gpu: (gpu.memory, gpu.pool or "", gpu.name))
    ]


def _cpus(api: Api) -> list[Json]:
    return [
        {
            "id": cpu.id,
            "name": cpu.name,
            "vcpus": {"min": cpu.min_vcpus, "max": cpu.max_vcpus},
            "memory_per_vcpu": cpu.ram_per_vcpu,
            "prices": cpu.prices,
            "stock": cpu.stock,
        }
        for cpu in read_cpus(api, ["POD"]).values()
    ]


def _data_centers(api: Api) -> list[Json]:
    return [
        {
            "id": place.id,
            "name": place.name,
            "region": place.region,
            "volume_types": [tier.lower().replace("_", "-") for tier in place.volume_types],
            "global_networking": place.global_network,
        }
        for _, place in sorted(read_data_centers(api).items())
    ]
