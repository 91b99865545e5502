"""A pod over time. Its status, runtime and log follow from when it was started, so no timer is needed.

A pod's row holds `started` (when the start was asked for), `ready` (when the pull ends and the container starts),
`fate` (what happens then), and `old` (the runtime of the container before, which Runpod goes on reporting).
"""

from __future__ import annotations

import math
import secrets

from runpod_iac._sandbox import images, processes, tasks
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, timestamp
from runpod_iac._sandbox.images import Fate
from runpod_iac._sandbox.logs import Line, printed

_ACTIONS = {
    "PROVISIONING": ["stop", "terminate"],
    "RUNNING": ["stop", "restart", "terminate"],
    "EXITED": ["start", "terminate"],
    "ERROR": ["start", "terminate"],
}
# A reserved domain, so that nobody is ever sent to a real machine.
_HOST = "sandbox.invalid"
_RESTART_EVERY = 17
_COMMAND_SECONDS = 5
"""How long the command of an image that `exits` runs."""
_MAX_LOGGED_RESTARTS = 2000
_HEAD_START = 60
"""The initial uptime of a new pod when `pod_start` is 0, so that nobody has to wait for it."""


def injected_env(call: Call, flags: Json) -> Json:
    env = {}
    if flags.get("startSsh"):
        registered = (call.account.get("account", "ssh-keys") or {}).get("keys")
        env["PUBLIC_KEY"] = "\n".join(registered or ["ssh-ed25519 AAAAsandbox sandbox"])
    if flags.get("startJupyter"):
        env["JUPYTER_PASSWORD"] = secrets.token_hex(10)
    return env


def started(call: Call, pod: Row) -> Row:
    doc, is_new = pod["doc"], "started" not in pod
    fate = Fate.UNPULLABLE if images.lacks_delegation(call, doc) else images.fate(doc["image"])
    ready = call.now + images.start_time(doc["image"], call.settings.pod_start)
    if is_real := fate == Fate.RUNS and processes.runs_code(call, doc):
        ready = call.now
        processes.start(call, pod["id"])
    return pod | {
        "started": call.now,
        "ready": ready,
        "fate": fate.value,
        "stopped": False,
        "starts": pod.get("starts", 0) + 1,
        "is_real": is_real,
        "head_start": _HEAD_START if is_new and ready == call.now and not is_real else 0,
        "networked": doc["globalNetworking"],
        "old": None if is_new else _left_behind(call, pod),
        "image": doc["image"],
        "log": ([] if is_new else _log_so_far(call, pod)) + _first_lines(call, pod, fate, ready),
    }


def stopped(call: Call, pod: Row) -> Row:
    lines = [(call.now, "system", f"{verb} container") for verb in ("stop", "remove")]
    return pod | {"stopped": True, "old": _left_behind(call, pod), "log": _log_so_far(call, pod) + lines}


def _left_behind(call: Call, pod: Row) -> Json | None:
    if (uptime := _uptime(call, pod)) is None:
        return pod.get("old") if pod["stopped"] else None
    return {"uptime": uptime, "at": call.now, "starts": pod.get("starts", 1)}


def _fate(pod: Row) -> Fate:
    # An account that an earlier release stored has `fails` and no `fate`.
    return Fate(pod.get("fate") or (Fate.FATAL if pod.get("fails") else Fate.RUNS))


def _first_lines(call: Call, pod: Row, fate: Fate, ready: float) -> list[Line]:
    image = pod["doc"]["image"]
    lines: list[Line] = [(call.now, "system", f"create container {image}")]
    if fate == Fate.STUCK:
        return [*lines, (ready, "system", f"create container: still fetching image {image}")]
    if fate == Fate.UNPULLABLE:
        return [*lines, (ready, "system", f"error pulling image: pull access denied for {image}")]
    if processes.runs_code(call, pod["doc"]):
        return lines
    lines += _start_lines(image, fate, ready)
    if fate == Fate.RUNS and tasks.is_task(pod["doc"]):
        lines += tasks.begin(call, pod["id"], pod["doc"], ready)
    return lines


def _start_lines(image: str, fate: Fate, moment: float) -> list[Line]:
    output: tuple[str, ...] = images.TRACEBACK if images.is_broken(image) else (f"{image} is ready (simulated)",)
    if fate != Fate.RUNS:
        output = ("nothing left to do",) if fate == Fate.EXITS else images.CRASH_LINES[:1]
    return [(moment, "system", f"start container for {image}: begin"), *printed(moment, *output)]


def _log_so_far(call: Call, pod: Row) -> list[Line]:
    return [line for line in _simulated_log(call, pod) if line[0] <= call.now]


def log(call: Call, pod: Row) -> list[Line]:
    """The lines of this container and of earlier ones. Some may lie in the future."""
    return _simulated_log(call, pod) + processes.output(call, pod["id"])


def _simulated_log(call: Call, pod: Row) -> list[Line]:
    lines = list(pod["log"])
    if not pod["stopped"] and _fate(pod) in (Fate.CRASHES, Fate.EXITS):
        restarts = min(int((call.now - pod["ready"]) // _RESTART_EVERY), _MAX_LOGGED_RESTARTS)
        for number in range(1, restarts + 1):
            lines += _start_lines(pod["image"], _fate(pod), pod["ready"] + number * _RESTART_EVERY)
    return lines


def status(call: Call, pod: Row) -> str:
    """Runpod says RUNNING as soon as a pod has a machine, and goes on saying so through a pull or a restart loop."""
    if pod["stopped"]:
        return "EXITED"
    if call.now >= pod["ready"]:
        return {Fate.UNPULLABLE: "EXITED", Fate.FATAL: "ERROR"}.get(_fate(pod), "RUNNING")
    is_being_placed = pod["started"] == pod["created"] and call.now < pod["created"] + 0.5
    return "PROVISIONING" if is_being_placed else "RUNNING"


def billed_until(pod: Row) -> float:
    """When its machine stops being charged for, unless the pod is changed. A pull and a restart loop are charged."""
    if pod["stopped"]:
        return 0
    return pod["ready"] if _fate(pod) in (Fate.UNPULLABLE, Fate.FATAL) else math.inf


def is_up(call: Call, pod: Row) -> bool:
    """Whether its container runs, and will go on running."""
    return _fate(pod) == Fate.RUNS and _uptime(call, pod) is not None


def _uptime(call: Call, pod: Row) -> int | None:
    """What Runpod reports for the current container, or None if there is none."""
    seconds, fate = int(call.now - pod["ready"]), _fate(pod)
    if call.now < pod["ready"] or fate == Fate.STUCK or status(call, pod) != "RUNNING":
        return None
    if pod.get("is_real") and (process := processes.of(call, pod["id"])):
        return 0 if process["ended"] or call.settings.zero_uptime else int(call.now - process["began"])
    if fate == Fate.EXITS:
        return seconds % _RESTART_EVERY if seconds % _RESTART_EVERY <= _COMMAND_SECONDS else 0
    return 0 if fate == Fate.CRASHES or call.settings.zero_uptime else seconds + int(pod.get("head_start", 0))


def actions(call: Call, pod: Row) -> list[str]:
    """Runpod lists all actions for a locked pod, although it refuses most of them."""
    return list(_ACTIONS[status(call, pod)])


def _ssh(user: str, host: str, port: int) -> Json:
    return {"host": host, "port": port, "username": user, "command": f"ssh {user}@{host} -p {port}"}


def list_view(call: Call, pod: Row) -> Json:
    current, doc = status(call, pod), pod["doc"]
    networking = {"enabled": pod.get("networked", doc["globalNetworking"])}
    if networking["enabled"]:
        address = f"10.0.{pod['seq'] // 250 % 250}.{pod['seq'] % 250 + 2}"
        networking |= {"ip": address, "internalDns": f"{pod['id']}.runpod.internal"}
    return {
        "id": pod["id"],
        **doc,
        **({"gpu": doc["gpu"] | {"count": 0}} if pod.get("lost_gpus") and not pod["stopped"] else {}),
        "dataCenterId": None if doc["cloud"] == "COMMUNITY" else doc["dataCenterId"],
        "status": current,
        "actions": actions(call, pod),
        "globalNetworking": networking,
        "ssh": {"proxy": _ssh(pod["id"], f"ssh.{_HOST}", 22) if current == "RUNNING" else None, "direct": None},
        "runtime": None,
        "createdAt": timestamp(pod["created"]),
        "startedAt": timestamp(pod["started"]),
    }


def view(call: Call, pod: Row) -> Json:
    shown, old = list_view(call, pod), pod.get("old")
    uptime, starts = _uptime(call, pod), pod.get("starts", 1)
    if old and call.now < (old["at"] if pod["stopped"] else pod["started"]) + call.settings.old_runtime_for:
        uptime, starts = old["uptime"] and old["uptime"] + int(call.now - old["at"]), old["starts"]
    if uptime is None:
        return shown
    host, ports = f"{pod['id']}.{_HOST}", []
    # A community machine may have no public address, and each container gets other public ports.
    published = [] if shown["cloud"] == "COMMUNITY" else shown["ports"]
    for public, port in enumerate(published, 40000 + (starts - 1) % 200 * 100):
        private, protocol = port.split("/")
        ports.append({"private": int(private), "public": public, "type": protocol, "ip": host})
        if port == "22/tcp" and shown["status"] == "RUNNING":
            shown["ssh"]["direct"] = _ssh("root", host, public)
    return shown | {"runtime": {"uptime": uptime, "gpus": [], "ports": ports}}
