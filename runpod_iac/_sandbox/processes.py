"""The account's record of real processes, and of what they print.

A process's row has the id of its worker or pod. It holds `endpoint` (empty for a pod), `host` (the id of the host that
runs it), `run` (new at each start), `began`, `is_ready`, `ports` (local ports by the container's, once it has started)
and `ended` (a moment, or None). It stays when its host has gone, and is then started again by the next request.
"""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._sandbox import images
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, new_id
from runpod_iac._sandbox.logs import Line

TABLE, _OUTPUT = "processes", "output"
RESTART_AFTER = 17
"""Seconds until a container that has exited is started again."""


def runs_code(call: Call, doc: Json) -> bool:
    """Whether the container's code really runs. If the image's name asks for a failure, that is simulated instead."""
    if not (call.host and "RPCTL_CODE_BOOT" in doc["env"]):
        return False
    return images.fate(doc["image"]) == images.Fate.RUNS and not images.is_broken(doc["image"])


def of(call: Call, container_id: str) -> Row | None:
    return call.account.get(TABLE, container_id)


def is_hosted(call: Call, process: Row) -> bool:
    return bool(call.host and call.host.is_alive(process["host"]))


def is_running(call: Call, process: Row | None) -> bool:
    return bool(process and process["ended"] is None and is_hosted(call, process))


def is_due_again(call: Call, process: Row) -> bool:
    """A worker that has served is replaced at once. Other containers wait, because they would only exit again."""
    pause = 0 if process["endpoint"] and process["is_ready"] else RESTART_AFTER
    return process["ended"] is not None and call.now >= process["ended"] + pause


def want(call: Call, container_id: str, endpoint_id: str = "") -> Row:
    """The container's process, which is started if there is none."""
    process = of(call, container_id)
    if process and (is_running(call, process) or (process["ended"] and not is_due_again(call, process))):
        return process
    return start(call, container_id, endpoint_id)


def start(call: Call, container_id: str, endpoint_id: str = "") -> Row:
    assert call.host
    row = {"id": container_id, "endpoint": endpoint_id, "host": call.host.choose(), "run": new_id()}
    return call.account.put(TABLE, row | {"began": call.now, "is_ready": False, "ports": None, "ended": None})


def owner(call: Call, process: Row) -> Row | None:
    """Return the endpoint or the pod that the process belongs to."""
    if process["endpoint"]:
        return call.account.get("serverless", process["endpoint"])
    return call.account.get("pods", process["id"]) or call.account.get("cluster-pods", process["id"])


def add_output(call: Call, container_id: str, source: str, texts: Iterable[str]) -> None:
    if lines := [(call.now, source, text) for text in texts]:
        call.account.put(_OUTPUT, {"id": new_id(), "labels": [container_id], "lines": lines})


def output(call: Call, container_id: str) -> list[Line]:
    return [line for row in call.account.labelled(_OUTPUT, container_id) for line in row["lines"]]


def forget_removed(call: Call) -> None:
    """Drop the rows and the output of containers that the account no longer lists."""
    for process in list(call.account.newest_first(TABLE)):
        found = owner(call, process)
        if found and (not process["endpoint"] or any(worker["id"] == process["id"] for worker in found["fleet"])):
            continue
        call.account.delete(TABLE, process["id"])
        for row in call.account.labelled(_OUTPUT, process["id"]):
            call.account.delete(_OUTPUT, row["id"])
