"""Reaching a pod with the system's ssh."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import UnclearError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import dig
from runpod_iac._kinds.values import show_duration
from runpod_iac._operate.deployed import Deployed

_WAIT_FOR_DIRECT = 20.0
_LONGEST_PAUSE = 4.0
# ssh hands both to a ProxyCommand's shell, so nothing but a plain name gets through.
_USER = re.compile(r"\w[\w.+-]*", re.ASCII)
_HOST = re.compile(r"[\w:][\w.:-]*", re.ASCII)


def ssh_arguments(api: Api, pod: Deployed, command: Sequence[str]) -> list[str]:
    route, is_direct = _await_route(api, pod)
    user, host, port = (str(part) for part in (route.get("username") or "root", route["host"], route.get("port") or 22))
    if not (_USER.fullmatch(user) and _HOST.fullmatch(host) and re.fullmatch("[0-9]{1,5}", port)):
        message = f"Runpod gave {pod.address} an SSH address that is not one: {user}@{host}, port {port}."
        raise RpctlError(api.redact(message), "Look it up in the Runpod console.")
    if "env.PUBLIC_KEY" not in pod.live.values:
        api.say(f"{pod.address} has no SSH key, so it may refuse you. Set `ssh = true` on it, and apply.")
    if command and not is_direct:
        api.say('Runpod\'s SSH proxy only carries an interactive shell. For commands, add "22/tcp" to `ports`.')
    return ["ssh", "-p", port, "--", f"{user}@{host}", *command]


def _await_route(api: Api, pod: Deployed) -> tuple[Json, bool]:
    live, pause, started = pod.live, 0.0, api.clock.now()
    proxy_since: float | None = None
    while True:
        status, now = live.raw.get("status"), api.clock.now()
        if not live.values["running"]:
            remedy = f"See `rpctl logs {pod.address}`. To start it, set `running = true` and apply."
            raise RpctlError(f"{pod.address} is not running: it is {status}.", remedy)
        if dig(live.raw, "ssh.direct.host"):
            return live.raw["ssh"]["direct"], True
        if status == "RUNNING" and dig(live.raw, "ssh.proxy.host"):
            # The public port can be mapped a little after the pod runs, and some hosts never get one.
            proxy_since = proxy_since or now
            is_due = now - proxy_since >= _WAIT_FOR_DIRECT or now - started >= api.wait_timeout
            if is_due or "22/tcp" not in live.values.get("ports", []):
                return live.raw["ssh"]["proxy"], False
        if now - started >= api.wait_timeout:
            raise RpctlError(
                f"{pod.address} has no SSH address after {show_duration(api.wait_timeout)}; it is {status}.",
                'Check that it has `ssh = true` and the port "22/tcp", or raise --wait-timeout.',
            )
        if not pause:
            api.say(f"Waiting for {pod.address} to get an SSH address.")
        api.sleep(pause := min(max(pause * 1.5, 0.5), _LONGEST_PAUSE))
        with suppress(UnclearError):
            if not (latest := pod.kind.get(api, live.id)):
                raise RpctlError(f"{pod.address} ({live.id}) has been deleted.", "`rpctl apply` creates it again.")
            live = latest


def run_ssh(arguments: Sequence[str]) -> int:
    remedy = "Install OpenSSH's client, or pass --print to see the address."
    if not (program := shutil.which(arguments[0])):
        raise RpctlError("There is no `ssh` on PATH.", remedy)
    try:
        process = subprocess.Popen([program, *arguments[1:]])
    except OSError as error:
        raise RpctlError(f"Couldn't run {program}: {error.strerror}.", remedy) from None
    with process:
        try:
            code = process.wait()
        except KeyboardInterrupt:
            # Not a kill, so that ssh puts the terminal back as it was.
            process.terminate()
            raise
    return code if code >= 0 else 128 - code
