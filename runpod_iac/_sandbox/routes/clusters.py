"""/v2/clusters"""

from __future__ import annotations

from collections import Counter

import httpx

from runpod_iac._sandbox import containers, mounts, pod_life
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, Route, new_id, reply, timestamp
from runpod_iac._sandbox.collection import Collection
from runpod_iac._sandbox.routes.pods import new_pod
from runpod_iac._sandbox.shapes import array, boolean, choice, integer, record, text

_COMPUTE = {"gpuTypeId": text(1), "gpuCountPerPod": integer(1), "podCount": integer(2, 250)}
_FIELDS = {
    **containers.FIELDS,
    "name": text(1),
    "type": choice("APPLICATION", "TRAINING", "SLURM", "RAY"),
    "compute": record(_COMPUTE, *_COMPUTE),
    "templateId": text(1),
    "dataCenterIds": array(text()),
    "mounts": mounts.ON_CLUSTER,
    "startSsh": boolean,
    "startJupyter": boolean,
}


def _create(call: Call) -> Row:
    body = call.body(record(_FIELDS, "name", "type", "compute"))
    template_id, compute = body.get("templateId"), body["compute"]
    if template_id and body.keys() & (containers.FIELDS.keys() - {"registry"}):
        raise Refusal(400, "templateId cannot be combined with container fields")
    gpu = {"id": compute["gpuTypeId"], "count": compute["gpuCountPerPod"]}
    model = new_pod(call, body | {"gpu": gpu}, no_stock="Insufficient resources")
    doc = {key: body[key] for key in ("name", "type", "compute")} | ({"template": template_id} if template_id else {})
    cluster = call.new_row(doc=doc, labels=[template_id] if template_id else [])
    for rank in range(compute["podCount"]):
        membership = {"id": cluster["id"], "rank": rank, "ip": f"10.65.0.{rank + 2}"}
        member = model["doc"] | {"name": f"{body['name']}-pod-{rank}", "cluster": membership, "template": template_id}
        labels = [cluster["id"], *model["labels"]]
        call.account.put("cluster-pods", model | {"id": new_id(), "doc": member, "labels": labels})
    return cluster


def _update(call: Call, cluster: Row) -> Row:
    return cluster | {"doc": cluster["doc"] | call.body(record({"name": text(1)}, allow_empty=False))}


def _members(call: Call, cluster: Row) -> list[Row]:
    return call.account.labelled("cluster-pods", cluster["id"])


def _before_delete(call: Call, cluster: Row) -> None:
    for member in _members(call, cluster):
        call.account.delete("cluster-pods", member["id"])


def _view(call: Call, cluster: Row) -> Json:
    members = _members(call, cluster)
    statuses = [pod_life.status(call, member) for member in members]
    shown = {
        "id": cluster["id"],
        **cluster["doc"],
        "pods": {"total": len(members), "byStatus": dict(Counter(statuses))},
        "createdAt": timestamp(cluster["created"]),
    }
    if statuses[0] == "PROVISIONING":
        return shown
    return shown | {
        "dataCenterId": members[0]["doc"]["dataCenterId"],
        "network": {"cidr": "10.65.0.0/24"},
        "primary": {"podId": members[0]["id"], "status": statuses[0]},
    }


def _pods(call: Call) -> httpx.Response:
    return reply({"pods": [pod_life.list_view(call, member) for member in _members(call, CLUSTERS.addressed(call))]})


CLUSTERS = Collection(
    table="clusters",
    list_key="clusters",
    noun="cluster",
    scope="clusters",
    create=_create,
    update=_update,
    before_delete=_before_delete,
    view=_view,
)
ROUTES = [Route("GET", "/v2/clusters/{id}/pods", "clusters", _pods)]
