"""/v2/templates"""

from __future__ import annotations

from runpod_iac._sandbox import containers, hardware, mounts
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal
from runpod_iac._sandbox.collection import Collection, refuse_duplicate_name
from runpod_iac._sandbox.shapes import boolean, choice, record, text

_OWN_FIELDS = {
    "name": text(1),
    "serverless": boolean,
    "public": boolean,
    "category": choice("NVIDIA", "AMD", "CPU"),
    "startSsh": boolean,
    "startJupyter": boolean,
    "allowedCudaVersions": hardware.CUDA_LIST,
}
_FIELDS = {**containers.FIELDS, **_OWN_FIELDS, "mounts": record({"persistent": mounts.PERSISTENT})}
_DEFAULTS: Json = {
    **containers.BLANK,
    "serverless": False,
    "public": False,
    "category": "NVIDIA",
    "startSsh": True,
    "startJupyter": True,
    "allowedCudaVersions": [],
    "mounts": {},
}


def _edited(call: Call, row: Row, body: Json) -> Row:
    doc = containers.replaced(row["doc"], containers.edited(call, row["doc"], containers.without_null_registry(body)))
    doc |= {key: body[key] for key in _OWN_FIELDS if key in body}
    doc["mounts"] = body.get("mounts") or doc["mounts"]
    label = f"name:{doc['name']}"
    refuse_duplicate_name(call, "templates", label, Refusal(400, "template name must be unique"), row["id"])
    return row | {"doc": doc, "labels": [label, *filter(None, [doc["registry"]])]}


def _create(call: Call) -> Row:
    return _edited(call, call.new_row(doc=_DEFAULTS), call.body(record(_FIELDS, "name", "image")))


def _update(call: Call, row: Row) -> Row:
    return _edited(call, row, call.body(record(_FIELDS)))


def _before_delete(call: Call, row: Row) -> None:
    # Pods and endpoints only copy a template; a cluster keeps a link.
    if call.account.has_label("clusters", row["id"]):
        raise Refusal(400, "the template is in use by a cluster")


TEMPLATES = Collection(
    table="templates",
    list_key="templates",
    noun="template",
    scope="templates",
    create=_create,
    update=_update,
    before_delete=_before_delete,
)
