"""Checks a request for hardware against the catalog, and finds it a place."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._sandbox.account import Json
from runpod_iac._sandbox.call import Call, Refusal
from runpod_iac._sandbox.shapes import array, integer, matching, record, text

CUDA_VERSION = matching(r"\d{1,9}\.\d{1,9}")
CUDA_LIST = array(CUDA_VERSION)
CPU = record({"id": text(1), "vcpuCount": integer(2)}, "id", "vcpuCount")


def look_up(entries: Iterable[Json], entry_id: str, noun: str, status: int = 400) -> Json:
    for entry in entries:
        if entry["id"] == entry_id:
            return entry
    raise Refusal(status, f"unknown {noun} '{entry_id}'")


def data_centers(call: Call, ids: Iterable[str]) -> list[Json]:
    return [look_up(call.catalog.data_centers, place, "data center") for place in ids]


def in_stock(call: Call, hardware_id: str, place: str, cloud: str = "SECURE") -> bool:
    return {hardware_id, f"{hardware_id}@{place}", f"{hardware_id}@{cloud}"}.isdisjoint(call.settings.out_of_stock)


def require_one_family(body: Json) -> None:
    if ("gpu" in body) == ("cpu" in body):
        raise Refusal(400, "exactly one of gpu and cpu is required")


def refuse_cuda_conflict(gpu: Json) -> None:
    if gpu.get("allowedCudaVersions") and gpu.get("minCudaVersion"):
        raise Refusal(400, "gpu.allowedCudaVersions and gpu.minCudaVersion cannot both be set")


def sized_cpu(call: Call, cpu: Json) -> Json:
    flavour, count = look_up(call.catalog.cpus, cpu["id"], "CPU flavor"), cpu["vcpuCount"]
    low, high = flavour["vcpu"]["min"], flavour["vcpu"]["max"]
    if count.bit_count() != 1 or not low <= count <= high:
        raise Refusal(400, f"vcpuCount for {cpu['id']} must be a power of two from {low} to {high}")
    return {**cpu, "memory": int(count * flavour["ramGbPerVcpu"])}


def check_cpu_disk(cpu: Json, disk: int) -> None:
    most = cpu["vcpuCount"] * (15 if cpu["id"].startswith("cpu5") else 10)
    if disk > most:
        raise Refusal(400, f"Container Disk must be less than or equal to {most}")


def place(
    call: Call, hardware_id: str, wanted: list[str], home: str | None, global_network: bool, cloud: str = "SECURE"
) -> str | None:
    """The first acceptable data centre that has stock. `home` is the data centre where the workload's volumes are."""
    candidates = data_centers(call, wanted) or call.catalog.data_centers
    if home:
        candidates = [candidate for candidate in candidates if candidate["id"] == home]
        if not candidates:
            raise Refusal(400, f"the network volume is in {home}, which is not among dataCenterIds")
    if global_network:
        candidates = [candidate for candidate in candidates if candidate["globalNetwork"]]
        if not candidates:
            raise Refusal(400, "global networking is not offered in the requested data centers")
    return next((each["id"] for each in candidates if in_stock(call, hardware_id, each["id"], cloud)), None)
