"""/v2/serverless"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from typing import Any

from runpod_iac._sandbox import containers, fleet, hardware, images, mounts
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, invalid, new_id, timestamp
from runpod_iac._sandbox.collection import Collection
from runpod_iac._sandbox.shapes import array, choice, integer, matching, nullable, number, record, text

_BY_DELAY = record({"type": choice("QUEUE_DELAY"), "queueDelay": number(0.5)}, "type", "queueDelay")
_BY_COUNT = record({"type": choice("REQUEST_COUNT"), "requestCount": integer(1)}, "type", "requestCount")


def _scaling(value: Any, place: str) -> Iterator[str]:
    by_count = isinstance(value, dict) and value.get("type") == "REQUEST_COUNT"
    return (_BY_COUNT if by_count else _BY_DELAY)(value, place)


_GPU = {
    "pools": array(text(), fewest=1),
    "excludedTypes": array(text(1), unique=True),
    "count": integer(1),
    "allowedCudaVersions": hardware.CUDA_LIST,
    "minCudaVersion": hardware.CUDA_VERSION,
}
_WORKERS = {
    "min": integer(0),
    "max": integer(0),
    "idleTimeout": integer(1, 3600),
    "initTimeout": nullable(integer(60, 14400)),
}
_REPLACED_WHOLE = {
    "name": text(1),
    "scaling": _scaling,
    "timeout": integer(0, 2**31 - 1),
    "flashboot": choice("OFF", "FLASHBOOT", "PRIORITY_FLASHBOOT"),
    "dataCenterIds": array(text()),
}
_FIELDS = {
    **containers.FIELDS,
    **_REPLACED_WHOLE,
    "templateId": text(1),
    "cpu": array(hardware.CPU, fewest=1, unique=True),
    "workers": record(_WORKERS),
    "networkVolumes": array(text()),
    "mounts": mounts.ON_ENDPOINT,
}
_CREATE = record(
    {**_FIELDS, "type": choice("QUEUE", "LOAD_BALANCER"), "gpu": record(_GPU, "pools")}, "name", "type", "scaling"
)
_UPDATE = record({**_FIELDS, "gpu": record({**_GPU, "minCudaVersion": matching(r"(\d+\.\d+)?")})})

_DEFAULTS: Json = {
    **containers.BLANK,
    "gpu": None,
    "workers": {"min": 0, "max": 3, "idleTimeout": 10, "initTimeout": None},
    "timeout": 0,  # Documented as 300000, but this is what Runpod shows.
    "flashboot": "OFF",
    "dataCenterIds": [],
    "mounts": mounts.NONE,
    "version": 1,
}
_ROLLING = (*containers.BLANK, "gpu", "cpu", "dataCenterIds", "mounts")
_RELEASES_KEPT = 20
_MAX_VALUE_KEPT_LENGTH = 500
_JOB_PATHS = {
    "run": "run",
    "runSync": "runsync",
    "status": "status/{job_id}",
    "stream": "stream/{job_id}",
    "cancel": "cancel/{job_id}",
    "retry": "retry/{job_id}",
    "purgeQueue": "purge-queue",
    "health": "health",
}


def _claim_name(call: Call, name: str, endpoint_id: str) -> None:
    """Reserve a name. It stays taken even after the endpoint is deleted."""
    claim = call.account.get("endpoint-names", name)
    if claim is None:
        call.account.put("endpoint-names", {"id": name, "owner": endpoint_id})
    elif claim["owner"] != endpoint_id:
        raise Refusal(
            400,
            "endpoint template names must be unique. "
            "check that you do not already have an endpoint with a similar template.",
        )


def _has_idle_timeout(doc: Json) -> bool:
    return (doc["type"], doc["scaling"]["type"]) != ("QUEUE", "REQUEST_COUNT")


def _edited_gpu(call: Call, old: Json, sent: Json) -> Json:
    if "excludedTypes" in sent and "pools" not in sent:
        raise invalid("$.gpu: property 'pools' is required when 'excludedTypes' is present")
    gpu = old | sent
    gpu["minCudaVersion"] = gpu["minCudaVersion"] or None
    hardware.refuse_cuda_conflict(gpu)
    if "pools" in sent:
        if unknown := set(sent["pools"]) - {card["pool"] for card in call.catalog.gpus}:
            raise Refusal(400, f"unknown GPU pool '{min(unknown)}'")
        members = {card["id"] for card in call.catalog.gpus if card["pool"] in sent["pools"]}
        gpu["excludedTypes"] = [card.strip() for card in sent.get("excludedTypes", [])]
        if strangers := set(gpu["excludedTypes"]) - members:
            raise Refusal(400, f"the excluded type '{min(strangers)}' is not in the chosen pools")
        if members <= set(gpu["excludedTypes"]):
            raise Refusal(400, "gpu.excludedTypes leaves no GPU type")
    return {key: value for key, value in gpu.items() if value or key != "excludedTypes"}


def _check_scaling(call: Call, row: Row, doc: Json, body: Json) -> None:
    if doc["type"] == "LOAD_BALANCER" and doc["scaling"]["type"] != "REQUEST_COUNT":
        raise invalid("$.scaling.type: a load balancer scales by REQUEST_COUNT")
    if "idleTimeout" in body.get("workers", {}) and not _has_idle_timeout(doc):
        raise Refusal(422, "workers.idleTimeout does not apply to a queue that scales by request count")
    if doc["workers"]["min"] > doc["workers"]["max"]:
        raise Refusal(400, "workers.min must not exceed workers.max")
    quota, growth = call.settings.worker_quota, doc["workers"]["max"] - row["quota"]
    if quota is not None and growth > 0 and call.account.quota_used + growth > quota:
        raise Refusal(400, f"Max workers across all endpoints must not exceed your workers quota ({quota})")


def _edited(call: Call, row: Row, body: Json, template: Json) -> Row:
    old = row["doc"]
    doc = containers.replaced(old, containers.edited(call, old, containers.without_null_registry(body), template))
    doc |= {key: body[key] for key in _REPLACED_WHOLE if key in body}
    doc["workers"] = old["workers"] | body.get("workers", {})
    doc["mounts"] = mounts.for_endpoint(call, old["mounts"], body)
    if "gpu" in body:
        doc["gpu"] = _edited_gpu(call, old["gpu"], body["gpu"])
    if "cpu" in body:
        doc["cpu"] = [hardware.sized_cpu(call, cpu) for cpu in body["cpu"]]
    if doc.get("cpu") and doc["mounts"]["global"]:
        raise Refusal(400, "a CPU endpoint cannot mount a global volume")
    hardware.data_centers(call, body.get("dataCenterIds", []))
    if body.keys() & {"image", "registry", "templateId"} and images.lacks_delegation(call, doc):
        raise Refusal(400, "a private ECR image needs a registry credential or an ECR delegation")
    _check_scaling(call, row, doc, body)
    labels = [*mounts.volume_ids(doc["mounts"]), *filter(None, [doc["registry"]])]
    return row | {"doc": doc, "quota": doc["workers"]["max"], "labels": labels}


def _released(call: Call, row: Row, diff: list[Json]) -> Row:
    release = {"id": new_id(), "version": row["doc"]["version"], "createdAt": timestamp(call.now), "diff": diff}
    return fleet.after_edit(call, row | {"releases": [release, *row["releases"]][:_RELEASES_KEPT]}, rolled=True)


def _create(call: Call) -> Row:
    body = call.body(_CREATE)
    if body.get("workers", {}).get("max") == 0 and not (call.settings.creates_paused or call.from_console):
        raise Refusal(500, "internal server error")
    doc = _DEFAULTS | {"type": body["type"]}
    row = call.new_row(doc=doc, quota=0, fleet=[], releases=[], origin=call.origin)
    _claim_name(call, body["name"], row["id"])  # First, because a failed create uses the name up too.
    hardware.require_one_family(body)
    template = containers.named_template(call, body, serverless=True)
    if "gpu" in body:
        names_cuda = body["gpu"].get("allowedCudaVersions") or "minCudaVersion" in body["gpu"]
        inherited = [] if names_cuda else template.get("allowedCudaVersions", [])
        floor = None if names_cuda or inherited else "12.0"
        doc["gpu"] = {"count": 1, "allowedCudaVersions": inherited, "minCudaVersion": floor}
    row = _edited(call, row, body, template)
    if call.from_console and template:
        row["linked_template"] = body["templateId"]  # The API copies a template, and the console links to it.
    env = {"RUNPOD_API_KEY": f"rpa_sandbox{secrets.token_hex(12)}"} | row["doc"]["env"]
    return _released(call, row | {"doc": row["doc"] | {"env": env}}, [])


def _rename_linked_template(call: Call, endpoint: Row) -> None:
    if template := call.account.get("templates", endpoint.get("linked_template", "")):
        name = f"{endpoint['doc']['name']}-template"
        labels = [f"name:{name}", *template["labels"][1:]]
        call.account.put("templates", template | {"doc": template["doc"] | {"name": name}, "labels": labels})


def _difference(field: str, old: Any, new: Any) -> Json:
    if field == "env":  # Twenty releases that each kept two bundles of code would make every write slow.
        old, new = ({name: value[:_MAX_VALUE_KEPT_LENGTH] for name, value in env.items()} for env in (old, new))
    return {"field": field, "old": old, "new": new}


def _update(call: Call, row: Row) -> Row:
    body, old = call.body(_UPDATE), row["doc"]
    if ("cpu" if old["gpu"] else "gpu") in body:
        raise Refusal(400, "an endpoint cannot switch between GPU and CPU")
    row = _edited(call, row, body, containers.named_template(call, body, serverless=True))
    new = row["doc"]
    _claim_name(call, new["name"], row["id"])
    if new["name"] != old["name"]:
        _rename_linked_template(call, row)
    if new["workers"]["max"] != old["workers"]["max"]:
        row["paused_with_standby"] = new["workers"]["max"] == 0 and old["workers"]["max"] > 1
    if new["workers"]["max"] and not old["workers"]["max"]:
        row["resumed"] = call.now
    diff = [_difference(key, old[key], new[key]) for key in _ROLLING if old.get(key) != new.get(key)]
    if not diff:
        return fleet.after_edit(call, row, rolled=False)
    return _released(call, row | {"doc": new | {"version": old["version"] + 1}}, diff)


def _before_delete(call: Call, row: Row) -> None:
    for job in call.account.labelled("jobs", row["id"]):
        call.account.delete("jobs", job["id"])


def _request_urls(call: Call, row: Row) -> Json:
    origin = row["origin"] if call.from_console else call.origin
    if row["doc"]["type"] == "QUEUE":
        return {key: f"{origin}/jobs/{row['id']}/{path}" for key, path in _JOB_PATHS.items()}
    base = f"{origin}/lb/{row['id']}"
    return {"base": base, "health": f"{base}/{row['doc']['env'].get('HEALTH_CHECK_PATH', 'ping').lstrip('/')}"}


def _view(call: Call, row: Row) -> Json:
    doc = row["doc"]
    return {
        "id": row["id"],
        **doc,
        "workers": {
            key: value for key, value in doc["workers"].items() if key != "idleTimeout" or _has_idle_timeout(doc)
        },
        "networkVolumes": [mount["volumeId"] for mount in doc["mounts"]["network"]],
        "requestUrls": _request_urls(call, row),
        "userId": call.settings.account_id,
        "createdAt": timestamp(row["created"]),
    }


ENDPOINTS = Collection(
    table="serverless",
    list_key="endpoints",
    noun="endpoint",
    scope="serverless",
    create=_create,
    update=_update,
    before_delete=_before_delete,
    view=_view,
)
