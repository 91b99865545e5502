"""Storage on pods and clusters (volumes at paths, patched as a delta) and on endpoints (lists, replaced whole)."""

from __future__ import annotations

import itertools
from pathlib import PurePosixPath

from runpod_iac._sandbox.account import Json
from runpod_iac._sandbox.call import Call, Refusal
from runpod_iac._sandbox.shapes import array, boolean, integer, record, text

PERSISTENT = record({"size": integer(10), "path": text(1)}, "size", "path")
_AT_PATH = {"volumeId": text(1), "path": text(1)}
_NETWORK = record(_AT_PATH, "volumeId", "path")
_DELTA = record({**_AT_PATH, "remove": boolean}, "volumeId")
_BY_ID = record({"volumeId": text(1)}, "volumeId")

ON_POD = record(
    {
        "persistent": PERSISTENT,
        "network": array(_NETWORK, most=4),
        "global": array(record(_AT_PATH, "volumeId"), most=1),
    }
)
POD_DELTA = record(
    {
        "persistent": record({"size": integer(10), "path": text(1), "remove": boolean}),
        "network": array(_DELTA, most=8),
        "global": array(_DELTA, most=2),
    }
)
ON_CLUSTER = record({"persistent": PERSISTENT, "network": array(_NETWORK, most=1)})
ON_ENDPOINT = record({"network": array(_BY_ID), "global": array(_BY_ID, most=1)})

NONE: Json = {"network": [], "global": []}
_DEFAULT_GLOBAL_PATH = "/workspace-global"


def volume_ids(mounts: Json) -> list[str]:
    return [mount["volumeId"] for kind in NONE for mount in mounts[kind]]


def _network_homes(call: Call, mounts: Json) -> list[str]:
    """The data centre of each network volume. Every volume must exist, and be listed once."""
    if len(set(volume_ids(mounts))) < len(volume_ids(mounts)):
        raise Refusal(400, "a volume can be mounted only once")
    for mount in mounts["global"]:
        call.find("global-volumes", mount["volumeId"], "global volume")
    volumes = [call.find("network-volumes", mount["volumeId"], "network volume") for mount in mounts["network"]]
    return [volume["doc"]["dataCenter"] for volume in volumes]


def for_endpoint(call: Call, old: Json, body: Json) -> Json:
    mounts: Json = old | body.get("mounts", {})
    if "networkVolumes" in body:
        listed = [{"volumeId": volume_id} for volume_id in body["networkVolumes"]]
        if body.get("mounts", {}).get("network", listed) != listed:
            raise Refusal(400, "networkVolumes disagrees with mounts.network")
        mounts["network"] = listed
    if mounts["network"] and mounts["global"]:
        raise Refusal(400, "an endpoint cannot mount both network and global volumes")
    homes = _network_homes(call, mounts)
    if len(set(homes)) < len(homes):
        raise Refusal(400, "an endpoint can mount only one network volume per data center")
    return mounts


def for_new_pod(sent: Json) -> Json:
    return NONE | sent | {"global": [{"path": _DEFAULT_GLOBAL_PATH, **mount} for mount in sent.get("global", [])]}


def home_of_pod(call: Call, mounts: Json, has_gpu: bool, cloud: str) -> str | None:
    """Check a pod's mounts, and return the data centre that they tie it to."""
    if "persistent" in mounts and not has_gpu:
        raise Refusal(400, "a CPU pod cannot have a persistent mount")
    if mounts["global"] and not has_gpu:
        raise Refusal(400, "a CPU pod cannot mount a global volume")
    if "persistent" in mounts and volume_ids(mounts):
        raise Refusal(400, "a persistent mount cannot be combined with network or global volumes")
    if len(mounts["network"]) > 4 or len(mounts["global"]) > 1:
        raise Refusal(400, "a pod can mount at most 4 network volumes and 1 global volume")
    if mounts["network"] and cloud != "SECURE":
        raise Refusal(400, "network volumes need Secure Cloud")
    paths = [PurePosixPath(mount["path"]) for kind in NONE for mount in mounts[kind]]
    if any(one.is_relative_to(other) for one, other in itertools.permutations(paths, 2)):
        raise Refusal(400, "mount paths must not overlap")
    homes = set(_network_homes(call, mounts))
    if len(homes) > 1:
        raise Refusal(400, "a pod's network volumes must all be in one data center")
    return next(iter(homes), None)


def with_delta(old: Json, delta: Json) -> Json:
    mounts = old | {kind: _volumes_after(kind, old[kind], delta.get(kind, [])) for kind in NONE}
    if delta.get("persistent"):
        mounts["persistent"] = _disk_after(old.get("persistent", {}), delta["persistent"])
    return mounts


def _volumes_after(kind: str, old: list[Json], entries: list[Json]) -> list[Json]:
    paths = {mount["volumeId"]: mount["path"] for mount in old}
    for entry in entries:
        volume_id = entry["volumeId"]
        if entry.get("remove"):
            if "path" in entry or volume_id not in paths:
                raise Refusal(400, "remove takes a mounted volume and no path")
            del paths[volume_id]
        elif "path" in entry:
            paths[volume_id] = entry["path"]
        elif kind == "network" and volume_id not in paths:
            raise Refusal(400, "mounting a network volume needs a path")
        else:
            paths.setdefault(volume_id, _DEFAULT_GLOBAL_PATH)
    return [{"volumeId": volume_id, "path": path} for volume_id, path in paths.items()]


def _disk_after(old: Json, sent: Json) -> Json:
    if sent.get("remove"):
        raise Refusal(400, "a persistent mount cannot be removed")
    disk: Json = {"path": "/workspace", **old, **{key: sent[key] for key in ("size", "path") if key in sent}}
    if "size" not in disk:
        raise Refusal(400, "adding a persistent mount needs a size")
    if disk["size"] < old.get("size", 0):
        raise Refusal(400, "a persistent mount can only grow")
    return disk
