"""A task's pod. Unless it has code, its command is not executed: words in it say how long it takes and how it ends."""

from __future__ import annotations

import re

from runpod_iac._sandbox import images
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call
from runpod_iac._sandbox.logs import Line, printed

_TOKEN = "RPCTL_TASK_TOKEN"
SCRIPT = "RPCTL_TASK_SCRIPT"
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
    lines += printed(ready, f"RPCTL_TASK_START {token}", "task started; the sandbox does not execute its command")
    if 0 < limit < seconds:
        end, last = ready + limit, [f"RPCTL_TASK_TIMEOUT {token}", f"RPCTL_TASK_EXIT {token} 124"]
    else:
        end, last = ready + seconds, ["task finished", f"RPCTL_TASK_EXIT {token} {_last_number('exit ', command)}"]
    if linger and not is_bare:
        call.account.put(_REMOVALS, {"id": pod_id, "started": call.now, "at": end + linger})
    return lines + printed(end, *last)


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
            call.account.delete("pods", pod["id"])
