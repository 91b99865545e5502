"""/v2/catalog"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from copy import deepcopy

import httpx

from runpod_iac._sandbox import hardware
from runpod_iac._sandbox.account import Json
from runpod_iac._sandbox.call import Call, Refusal, Route, invalid, reply
from runpod_iac._sandbox.catalog import CUDA_VERSIONS

_GPU_LISTS: deque[tuple[object, bytes]] = deque(maxlen=8)


def _wants_availability(call: Call, *products: str) -> bool:
    include, asked = call.query_list("include"), call.query_list("product")
    if include not in ([], ["AVAILABILITY"]) or not set(asked) <= set(products):
        raise invalid(f"want include=AVAILABILITY, and product among {', '.join(products)}")
    if bool(include) != bool(asked):
        raise Refusal(400, "include=AVAILABILITY and product go together")
    return bool(include)


def _level(entry: Json, available: bool) -> Json:
    return {"id": entry["id"], "name": entry["name"], "availability": "HIGH" if available else "NONE"}


def _stock(call: Call, entry: Json, offered: bool = True, cloud: str = "SECURE") -> Json:
    places = [
        _level(place, offered and hardware.in_stock(call, entry["id"], place["id"], cloud))
        for place in call.catalog.data_centers
    ]
    anywhere = any(place["availability"] != "NONE" for place in places)
    # Community machines are in no data centre.
    return entry | _level(entry, anywhere) | ({"dataCenters": places} if anywhere and cloud == "SECURE" else {})


def _gpus(call: Call) -> list[Json]:
    if not _wants_availability(call, "POD", "SERVERLESS", "CLUSTER"):
        return call.catalog.gpus
    count, cloud = call.query_integer("count", 1, 1, 1024), (call.query("cloud") or "SECURE").lower()
    needs_pool = call.query_list("product") == ["SERVERLESS"]
    shown = []
    for card in call.catalog.gpus:
        offered = count <= card["maxCount"].get(cloud, 0) and bool(card["pool"] or not needs_pool)
        stock = _stock(call, card, offered, cloud.upper())
        cuda = [{"version": version, "available": stock["availability"] != "NONE"} for version in CUDA_VERSIONS]
        shown.append(stock | {"cudaVersions": cuda if card["manufacturer"] == "NVIDIA" else []})
    return shown


def _list_gpus(call: Call) -> httpx.Response:
    """Nearly every command asks for this large answer, so the last few are kept."""
    inputs = (call.request.url.query, call.settings.out_of_stock, call.catalog.gpus, call.catalog.data_centers)
    content = next((content for known, content in list(_GPU_LISTS) if known == inputs), None)
    if content is None:
        content = reply({"gpus": _gpus(call)}).content
        _GPU_LISTS.append((deepcopy(inputs), content))
    return httpx.Response(200, content=content, headers={"Content-Type": "application/json"})


def _cpus(call: Call) -> list[Json]:
    if not _wants_availability(call, "POD", "SERVERLESS"):
        return call.catalog.cpus
    return [_stock(call, flavour) for flavour in call.catalog.cpus]


def _data_centers(call: Call) -> list[Json]:
    shown = [dict(place) for place in call.catalog.data_centers]
    for family, entries in (("gpu", call.catalog.gpus), ("cpu", call.catalog.cpus)):
        if f"{family.upper()}_AVAILABILITY" in call.query_list("include"):
            for place in shown:
                levels = [_level(entry, hardware.in_stock(call, entry["id"], place["id"])) for entry in entries]
                place[f"{family}Availability"] = levels
    return shown


def _routes(
    list_key: str,
    noun: str,
    entries: Callable[[Call], list[Json]],
    listing: Callable[[Call], httpx.Response] | None = None,
) -> list[Route]:
    def one(call: Call) -> httpx.Response:
        return reply(hardware.look_up(entries(call), call.path["id"], noun, status=404))

    path = f"/v2/catalog/{list_key.lower()}"
    return [
        Route("GET", path, "catalog", listing or (lambda call: reply({list_key: entries(call)}))),
        Route("GET", f"{path}/{{id}}", "catalog", one),
    ]


ROUTES = [
    *_routes("gpus", "GPU type", _gpus, _list_gpus),
    *_routes("cpus", "CPU flavor", _cpus),
    *_routes("dataCenters", "data center", _data_centers),
]
