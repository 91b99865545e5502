"""/v2/network-volumes and /v2/global-volumes"""

from __future__ import annotations

import math

from runpod_iac._sandbox import hardware
from runpod_iac._sandbox.account import Row
from runpod_iac._sandbox.call import Call, Refusal, invalid, timestamp
from runpod_iac._sandbox.collection import Collection
from runpod_iac._sandbox.shapes import choice, integer, record, text

_MUTABLE = {"name": text(1), "size": integer(10, 4096)}
_FIELDS = {**_MUTABLE, "dataCenter": text(1), "type": choice("STANDARD", "HIGH_PERFORMANCE")}


def _is_mounted(call: Call, volume: Row) -> bool:
    return any(call.account.has_label(table, volume["id"]) for table in ("pods", "cluster-pods", "serverless"))


def _create_network(call: Call) -> Row:
    body = call.body(record(_FIELDS, "name", "size", "dataCenter"))
    offered = hardware.look_up(call.catalog.data_centers, body["dataCenter"], "data center")["networkVolumeTypes"]
    if not offered:
        raise Refusal(400, f"{body['dataCenter']} does not offer network volumes")
    if body.setdefault("type", offered[0]) not in offered:
        raise Refusal(400, f"{body['dataCenter']} does not offer {body['type']} network volumes")
    return call.new_row(doc=body)


def _update_network(call: Call, volume: Row) -> Row:
    doc = volume["doc"] | call.body(record(_MUTABLE, allow_empty=False))
    if doc["size"] < volume["doc"]["size"]:
        raise Refusal(400, "a network volume can only grow")
    return volume | {"doc": doc}


def _before_delete_network(call: Call, volume: Row) -> None:
    if _is_mounted(call, volume):
        raise Refusal(400, "You must remove this network volume from all pods before deleting it.")
    old_enough = volume["created"] + call.settings.volume_min_age
    if call.now < old_enough:
        retry_at = timestamp(math.ceil(old_enough), "seconds")
        raise Refusal(409, f"the network volume was created too recently to be deleted; retry after {retry_at}")


def _global_name(call: Call) -> str:
    name: str = call.body(record({"name": text(1, 191)}, "name"))["name"].strip()
    if not name:
        raise invalid("$.name: must not be blank")
    return name


def _create_global(call: Call) -> Row:
    doc = {"name": _global_name(call), "createdAt": timestamp(call.now), "createdByUserId": call.settings.account_id}
    return call.new_row(doc=doc)


def _update_global(call: Call, volume: Row) -> Row:
    return volume | {"doc": volume["doc"] | {"name": _global_name(call)}}


def _before_delete_global(call: Call, volume: Row) -> None:
    if _is_mounted(call, volume):
        raise Refusal(409, "the global volume is in use by a pod or an endpoint")


NETWORK_VOLUMES = Collection(
    table="network-volumes",
    list_key="networkVolumes",
    noun="network volume",
    scope="volumes",
    create=_create_network,
    update=_update_network,
    before_delete=_before_delete_network,
)
GLOBAL_VOLUMES = Collection(
    table="global-volumes",
    list_key="globalVolumes",
    noun="global volume",
    scope="volumes",
    create=_create_global,
    update=_update_global,
    before_delete=_before_delete_global,
)
