"""Connects to a pod with the system's ssh."""

from __future__ import annotations

import re
import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import UnclearError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.health.container_starts import OLD_RUNTIME_SECONDS, predates_start, start_asked_at, uptime_of
from runpod_iac._kinds.schema.kind import Live, dig
from runpod_iac._polling import Poller
from runpod_iac._wording import show_duration
from runpod_iac._workloads.lookup import Deployed

_WAIT_FOR_DIRECT = 20
"""The public port can be mapped a little after the container starts, and some machines never get one."""
_WAIT_FOR_SERVER = 300
"""Runpod lists port 22 minutes before the SSH server listens, and also for images that have none."""
_CONNECT_SECONDS = 3
_SSH_FAILED = 255
# ssh may pass the user and the host to the shell of a ProxyCommand, so only plain names are accepted.
_USER = re.compile(r"\w[\w.+-]*", re.ASCII)
_HOST = re.compile(r"[\w:][\w.:-]*", re.ASCII)


class _Route(NamedTuple):
    """Where ssh connects: to the pod's own SSH server, or to Runpod's proxy."""

    user: str
    host: str
    port: str
    is_direct: bool


def ssh_arguments(api: Api, pod: Deployed, command: Sequence[str], *, will_connect: bool = False) -> list[str]:
    """Waits for the pod's address. If `will_connect`, it also waits until the pod's SSH server answers."""
    route = _RouteFinder(api, pod, will_connect=will_connect).wait()
    if "env.PUBLIC_KEY" not in pod.live.values:
        api.say(f"{pod.address} has no SSH key, so it may refuse you. Set `ssh = true` on it, and apply.")
    if command and not route.is_direct:
        has_port = "22/tcp" in pod.live.values.get("ports", [])
        cause = "This pod has no public address." if has_port else 'For commands, add "22/tcp" to `ports`.'
        api.say(f"Runpod's SSH proxy only carries an interactive shell. {cause}")
    return ["ssh", "-p", route.port, "--", f"{route.user}@{route.host}", *command]


class _RouteFinder:
    """Reads a pod until it has an address that belongs to its present container."""

    def __init__(self, api: Api, pod: Deployed, *, will_connect: bool) -> None:
        self._api = api
        self._pod = pod
        self._will_connect = will_connect
        self._poller = Poller(api, api.wait_timeout)
        self._container_seen_at: float | None = None

    def wait(self) -> _Route:
        live, said = self._pod.live, None
        while isinstance(found := self._route(live, is_last=(is_last := self._poller.is_over)), str):
            if is_last:
                timeout = show_duration(self._api.wait_timeout)
                raise RpctlError(
                    f"{self._pod.address} has no SSH address after {timeout}; it has yet to {found}.",
                    'Check that it has `ssh = true` and the port "22/tcp", or raise --wait-timeout.',
                )
            if found != said:
                self._api.say(f"Waiting for {self._pod.address} to {(said := found)}.")
            self._poller.wait()
            with suppress(UnclearError):
                live = self._read()
        return found

    def _read(self) -> Live:
        if live := self._pod.kind.get(self._api, self._pod.live.id):
            return live
        remedy = f"{advice.quoted('apply')} creates it again."
        raise RpctlError(f"{self._pod.address} ({self._pod.live.id}) has been deleted.", remedy)

    def _route(self, live: Live, *, is_last: bool) -> _Route | str:
        """Return the route to use, or text that says what the pod must do first."""
        address, status, now = self._pod.address, live.raw.get("status"), self._api.clock.now()
        if status in ("EXITED", "ERROR"):
            remedy = f"See {advice.quoted('logs', address)}. To start it, set `running = true` and apply."
            raise RpctlError(f"{address} is not running: it is {status}.", remedy)
        uptime, direct, proxy = uptime_of(live), dig(live.raw, "ssh.direct"), dig(live.raw, "ssh.proxy")
        if status != "RUNNING" or (uptime is None and not dig(direct, "host")):
            return "pull its image and start"
        if not is_last and self._may_be_old(live, now):
            return "finish restarting"
        self._container_seen_at = self._container_seen_at or now
        age = max(uptime or 0, now - self._container_seen_at)
        if dig(direct, "host"):
            route = self._checked(direct, is_direct=True)
            is_worth_waiting = self._will_connect and age < _WAIT_FOR_SERVER and not is_last
            return "start its SSH server" if is_worth_waiting and _is_not_listening(route) else route
        may_get_port = "22/tcp" in live.values.get("ports", []) and now - self._container_seen_at < _WAIT_FOR_DIRECT
        if dig(proxy, "host") and (is_last or not may_get_port):
            return self._checked(proxy, is_direct=False)
        return "get an SSH address"

    def _may_be_old(self, live: Live, now: float) -> bool:
        # This machine's clock may be wrong, so the time spent waiting here also counts.
        since_start = max(now - (start_asked_at(live) or 0), now - self._poller.started)
        return since_start < OLD_RUNTIME_SECONDS and predates_start(live, now)

    def _checked(self, raw: Json, *, is_direct: bool) -> _Route:
        user, host, port = (str(part) for part in (raw.get("username") or "root", raw["host"], raw.get("port") or 22))
        is_port = re.fullmatch("[0-9]{1,5}", port) and int(port) < 2**16
        if not (_USER.fullmatch(user) and _HOST.fullmatch(host) and is_port):
            message = f"Runpod gave {self._pod.address} an SSH address that is not one: {user}@{host}, port {port}."
            raise RpctlError(self._api.redact(message), "Look it up in the Runpod console.")
        return _Route(user, host, port, is_direct)


def _is_not_listening(route: _Route) -> bool:
    """Whether the machine answers, but no SSH server sends its greeting on the port.

    An unreachable machine gives False, because ssh may still have a way to it, such as a jump host.
    """
    # The sandbox's pods are in this reserved domain, which never resolves.
    if route.host.endswith(".invalid"):
        return False
    try:
        connection = socket.create_connection((route.host, int(route.port)), _CONNECT_SECONDS)
    except (OSError, UnicodeError) as error:
        return isinstance(error, ConnectionError)
    with connection, suppress(OSError):
        return not connection.recv(1)
    return True


def run_ssh(arguments: Sequence[str], say: Callable[[str], None] = lambda message: None) -> int:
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
            # SIGTERM lets ssh restore the terminal's settings, which SIGKILL would not.
            process.terminate()
            raise
    if code == _SSH_FAILED:
        _, _, port, _, destination, *_ = arguments
        host = destination.partition("@")[2]
        forget = shlex.join(["ssh-keygen", "-R", host if port == "22" else f"[{host}]:{port}"])
        say(f"A pod gets a new host key when it restarts. If ssh refused the key after a restart, run `{forget}`.")
    return code if code >= 0 else 128 - code
