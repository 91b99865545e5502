"""A task's pod. Unless it has code, its command is not executed: words in it say how long it takes and how it ends."""

from __future__ import annotations

import base64
import json
import re
import zlib
from contextlib import suppress

from runpod_iac._sandbox import images
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call
from runpod_iac._sandbox.logs import Line, printed

_TOKEN = "RPCTL_TASK_TOKEN"
SCRIPT = "RPCTL_TASK_SCRIPT"
_INPUT = "RPCTL_TASK_INPUT"
_PIECE_LENGTH = 1900
_REMOVALS = "task-removals"


def is_task(doc: Json) -> bool:
    return _TOKEN in doc["env"]


def has_ended(doc: Json, lines: list[str]) -> bool:
    """Whether a wrapper that really runs has reported its command's exit code in these lines."""
    return any(f"RPCTL_TASK_EXIT {doc['env'][_TOKEN]}" in line for line in lines)


def _last_number(pattern: str, text: str) -> int:
    return int(["0", *re.findall(pattern + "([0-9]{1,9})", text)][-1])


def begin(call: Call, pod_id: str, doc: Json, ready: float) -> list[Line]:
    """The lines that rpctl's wrapper would print from `ready` on. It also notes when the pod will remove itself."""
    token, settings, command = doc["env"][_TOKEN], doc["env"].get(SCRIPT, ""), doc["args"]
    seconds, limit = _last_number("sleep ", command), _last_number(r"\n_limit=", settings)
    linger, is_bare = _last_number(r"\n_linger=", settings), images.says(doc["image"], "bare")
    lines = printed(ready, f"The image has no curl, wget or python3. RPCTL_TASK_STAYS {token}") if is_bare else []
    if is_bare and _last_number(r"\n_alone=", settings):
        return lines
    lines += printed(ready, f"RPCTL_TASK_START {token}", "task started; the sandbox does not execute its command")
    if 0 < limit < seconds:
        end, last = ready + limit, [f"RPCTL_TASK_TIMEOUT {token}", f"RPCTL_TASK_EXIT {token} 124"]
    else:
        end, exit_code = ready + seconds, _last_number("exit ", command)
        last = ["task finished", *_result_lines(doc), f"RPCTL_TASK_EXIT {token} {exit_code}"]
    if linger and not is_bare:
        call.account.put(_REMOVALS, {"id": pod_id, "started": call.now, "at": end + linger})
    return lines + printed(end, *last)


def _result_lines(doc: Json) -> list[str]:
    """A function that is not really run returns its input, as a simulated endpoint does."""
    try:
        result = {"echo": json.loads(doc["env"][_INPUT]), "image": doc["image"]}
    except (KeyError, ValueError, RecursionError):
        return []
    text = base64.b64encode(zlib.compress(json.dumps(result).encode())).decode()
    pieces = [text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH)]
    label = f"RPCTL_TASK_RESULT {doc['env'][_TOKEN]}"
    return [f"{label} {number:05} {len(pieces):05} {piece}" for number, piece in enumerate(pieces)]


def keep_log(call: Call, pod: Row) -> None:
    """Leave on the volume of a simulated task's pod, as that is deleted, what its wrapper would have written."""
    env, volumes = pod["doc"]["env"], pod["doc"]["mounts"]["network"]
    keeps = is_task(pod["doc"]) and "\n_kept=.rpctl/tasks\n" in env.get(SCRIPT, "") and not pod.get("is_real")
    if not (keeps and volumes and call.volume_folder):
        return
    texts = [text for moment, source, text in pod["log"] if source == "container" and moment <= call.now]
    if not (lines := [text for text in texts if not text.endswith("(simulated)")]):
        return
    exit_code = lines[-1].rpartition(" ")[2] if has_ended(pod["doc"], lines) else ""
    result = [line for line in lines if line.startswith("RPCTL_TASK_RESULT ")]
    with suppress(OSError):
        folder = call.volume_folder(min(volumes, key=lambda mount: mount["path"])["volumeId"]) / ".rpctl/tasks"
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, content in {"log": lines, "exit": [f"{env[_TOKEN]} {exit_code}"], "result": result}.items():
            if content:
                (folder / f"{pod['id']}.{suffix}").write_text("\n".join(content) + "\n", encoding="utf-8")


def removal_time(call: Call, pod: Row) -> float | None:
    """When the pod will delete itself, if it will."""
    removal = call.account.get(_REMOVALS, pod["id"])
    return removal["at"] if removal and removal["started"] == pod["started"] and not pod["stopped"] else None


def remove_finished(call: Call) -> None:
    """Delete each pod whose wrapper would have done so by now."""
    for removal in [row for row in call.account.newest_first(_REMOVALS) if row["at"] <= call.now]:
        call.account.delete(_REMOVALS, removal["id"])
        pod = call.account.get("pods", removal["id"])
        if pod and pod["started"] == removal["started"] and not pod["stopped"]:
            keep_log(call, pod)
            call.account.delete("pods", pod["id"])
