"""A pod over time. Its status and logs follow from when it was started, so nothing has to tick."""

from __future__ import annotations

import re
import secrets

from runpod_iac._sandbox import images
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, timestamp
from runpod_iac._sandbox.logs import Line, boot_lines, printed

_ACTIONS = {
    "PROVISIONING": ["stop", "terminate"],
    "STARTING": ["stop", "terminate"],
    "RUNNING": ["stop", "restart", "terminate"],
    "EXITED": ["start", "terminate"],
    "ERROR": ["start", "terminate"],
}
# A reserved domain, so that nobody is ever sent to a real machine.
_HOST = "sandbox.invalid"


def injected_env(call: Call, flags: Json) -> Json:
    env = {}
    if flags.get("startSsh"):
        registered = (call.account.get("account", "ssh-keys") or {}).get("keys")
        env["PUBLIC_KEY"] = "\n".join(registered or ["ssh-ed25519 AAAAsandbox sandbox"])
    if flags.get("startJupyter"):
        env["JUPYTER_PASSWORD"] = secrets.token_hex(10)
    return env


def _log_so_far(call: Call, pod: Row) -> list[Line]:
    return [line for line in pod.get("log", []) if line[0] <= call.now]


def started(call: Call, pod: Row) -> Row:
    doc = pod["doc"]
    ready = call.now + images.start_time(doc["image"], call.settings.pod_start)
    denied = images.lacks_delegation(call, doc)
    fails = denied or images.crashes(doc["image"])
    lines = [(ready, "system", "image pull denied")] if denied else boot_lines(doc["image"], call.now, ready)
    if not fails and "RPCTL_TASK_TOKEN" in doc["env"]:
        lines += _task_lines(doc, ready)
    log = _log_so_far(call, pod) + lines
    return pod | {"started": call.now, "ready": ready, "fails": fails, "stopped": False, "log": log}


def stopped(call: Call, pod: Row) -> Row:
    return pod | {"stopped": True, "log": [*_log_so_far(call, pod), (call.now, "system", "container stopped")]}


def _task_lines(doc: Json, ready: float) -> list[Line]:
    def last_number_after(word: str) -> int:
        return int(["0", *re.findall(rf"{word} ([0-9]{{1,9}})", doc["args"])][-1])

    verdict = f"RPCTL_TASK_EXIT {doc['env']['RPCTL_TASK_TOKEN']} {last_number_after('exit')}"
    opening = printed(ready, "task started; the sandbox does not execute its command")
    return opening + printed(ready + last_number_after("sleep"), "task finished", verdict)


def status(call: Call, pod: Row) -> str:
    if pod["stopped"]:
        return "EXITED"
    if call.now >= pod["ready"]:
        return "ERROR" if pod["fails"] else "RUNNING"
    is_first_half = call.now < (pod["started"] + pod["ready"]) / 2
    return "PROVISIONING" if is_first_half and pod["started"] == pod["created"] else "STARTING"


def actions(call: Call, pod: Row) -> list[str]:
    barred = ("stop", "restart") if pod["doc"]["locked"] else ()
    return [action for action in _ACTIONS[status(call, pod)] if action not in barred]


def _ssh(user: str, host: str, port: int) -> Json:
    return {"host": host, "port": port, "username": user, "command": f"ssh {user}@{host} -p {port}"}


def list_view(call: Call, pod: Row) -> Json:
    current = status(call, pod)
    networking = {"enabled": pod["doc"]["globalNetworking"]}
    if networking["enabled"]:
        address = f"10.0.{pod['seq'] // 250 % 250}.{pod['seq'] % 250 + 2}"
        networking |= {"ip": address, "internalDns": f"{pod['id']}.runpod.internal"}
    return {
        "id": pod["id"],
        **pod["doc"],
        "status": current,
        "actions": actions(call, pod),
        "globalNetworking": networking,
        "ssh": {"proxy": _ssh(pod["id"], f"ssh.{_HOST}", 22) if current == "RUNNING" else None, "direct": None},
        "runtime": None,
        "createdAt": timestamp(pod["created"]),
        "startedAt": timestamp(pod["started"]),
    }


def view(call: Call, pod: Row) -> Json:
    shown = list_view(call, pod)
    if shown["status"] != "RUNNING":
        return shown
    host, ports = f"{pod['id']}.{_HOST}", []
    for index, port in enumerate(shown["ports"]):
        private, protocol = port.split("/")
        ports.append({"private": int(private), "public": 40000 + index, "type": protocol, "ip": host})
        if port == "22/tcp":
            shown["ssh"]["direct"] = _ssh("root", host, 40000 + index)
    return shown | {"runtime": {"uptime": int(call.now - pod["ready"]), "gpus": [], "ports": ports}}
