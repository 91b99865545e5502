"""A thread that starts and stops local processes to match the rows that name its host."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import httpx

from runpod_iac._errors import RpctlError
from runpod_iac._sandbox import fleet, gate, processes, real_jobs, server, tasks
from runpod_iac._sandbox.account import Row
from runpod_iac._sandbox.call import Call
from runpod_iac._sandbox.running import environment
from runpod_iac._sandbox.running.container import Container
from runpod_iac._sandbox.running.gateway import Calling, Gateway
from runpod_iac._sandbox.running.presence import Presence

_POLL_SECONDS = 0.025
_MAX_DRAIN_SECONDS = 10.0


class Runner:
    """Starts what is wanted, records output and exits, and stops what is wanted no longer."""

    def __init__(
        self,
        presence: Presence,
        calling: Calling,
        sandbox: httpx.BaseTransport,
        volume_folder: Callable[[str], Path],
        secrets: Mapping[str, str],
    ) -> None:
        self.presence = presence
        self._calling = calling
        self._volume_folder = volume_folder
        self._secrets = secrets
        self._containers: dict[tuple[str, str], Container] = {}
        """By the id and the `run` of their rows."""
        self._ended = threading.Event()
        self._gateway = Gateway(calling, sandbox, self._ended)
        self._server: server.SandboxServer | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def end(self) -> None:
        """Jobs that other commands have given to these workers get a moment to finish, or they would run twice."""
        try:
            deadline = time.monotonic() + _MAX_DRAIN_SECONDS
            while self._containers and time.monotonic() < deadline and self._has_jobs_left():
                time.sleep(_POLL_SECONDS)
        finally:
            self._ended.set()
            self._thread.join()

    def _has_jobs_left(self) -> bool:
        with suppress(RpctlError), self._calling(None) as call:
            for process in self._ours(call):
                if not process.get("is_leaving"):
                    call.account.put(processes.TABLE, process | {"is_leaving": True})
            return any(not each["ended"] and real_jobs.in_progress(call, each) for each in self._ours(call))
        return False

    def _ours(self, call: Call) -> list[Row]:
        return [each for each in call.account.newest_first(processes.TABLE) if each["host"] == self.presence.id]

    def _work(self) -> None:
        try:
            while not self._ended.wait(_POLL_SECONDS):
                # The command itself reports a folder that cannot be used, so the error is ignored here.
                with suppress(RpctlError), self._calling(None) as call:
                    self._step(call)
        finally:
            for container in self._containers.values():
                container.kill()
            for container in self._containers.values():
                container.wait()
            with suppress(RpctlError), self._calling(None) as call:
                for (container_id, _), container in self._containers.items():
                    if container.exit_code is not None and processes.of(call, container_id):
                        processes.add_output(call, container_id, "container", container.new_lines())
            self.presence.end()
            if self._server:
                self._server.shutdown()
                self._server.server_close()

    def _step(self, call: Call) -> None:
        processes.forget_removed(call)
        for key, container in list(self._containers.items()):
            self._watch(call, key, container)
        ours = self._ours(call)
        for process in ours:
            if not _is_wanted(call, process):
                continue
            if process["ended"] is None and process["ports"] is None:
                self._start(call, process)
            elif processes.is_due_again(call, process) and not process["endpoint"]:
                processes.start(call, process["id"])
        # A job that was sent by a command that has ended, or that was left by an old worker, still needs a worker.
        for endpoint_id in {process["endpoint"] for process in ours}:
            endpoint = call.account.get("serverless", endpoint_id)
            if endpoint and (jobs := real_jobs.waiting(call, endpoint_id)):
                real_jobs.followed(call, endpoint, jobs[0])

    def _watch(self, call: Call, key: tuple[str, str], container: Container) -> None:
        exit_code, lines, process = container.exit_code, container.new_lines(), processes.of(call, key[0])
        if exit_code is not None:
            del self._containers[key]
        if process:
            _log_with_advice(call, process, lines)
        if not process or process["run"] != key[1] or process["ended"]:
            container.stop()
        elif exit_code is not None:
            processes.add_output(call, process["id"], "system", [f"container exited with code {exit_code}"])
            call.account.put(processes.TABLE, process | {"ended": call.now})
            for job in real_jobs.in_progress(call, process):
                real_jobs.lose(call, job, has_crashed=True)
        elif not (_is_wanted(call, process) or real_jobs.in_progress(call, process)):
            container.stop()
        elif changes := _row_changes(call, process, container, lines):
            call.account.put(processes.TABLE, process | changes)

    def _start(self, call: Call, process: Row) -> None:
        owner = processes.owner(call, process)
        assert owner
        doc, ours = owner["doc"], self._containers.values()
        # The container before this one may still hold the port that both need.
        if any(each.is_stopping and port == str(local) for each in ours for port, local in each.ports.items()):
            return
        try:
            container = self._launch(call, process, owner)
        except (OSError, ValueError, RpctlError) as error:
            processes.add_output(call, process["id"], "system", [f"error starting container: {error}"])
            call.account.put(processes.TABLE, process | {"ended": call.now})
            return
        self._containers[process["id"], process["run"]] = container
        call.account.put(processes.TABLE, process | {"ports": container.ports})
        processes.add_output(call, process["id"], "system", [f"start container for {doc['image']}: begin"])
        health = doc["env"].get("PORT_HEALTH") or doc["env"].get("PORT", "80")
        if doc.get("type") == "LOAD_BALANCER" and health in container.ports:
            container.watch_health(container.ports[health])

    def _launch(self, call: Call, process: Row, owner: Row) -> Container:
        doc, url, folder = owner["doc"], self._url(), environment.new_folder()
        volumes: dict[str, Path] = {}
        for path, name in environment.mounts_of(process["id"], doc).items():
            # The stack's own folder may have spaces in its path, which would break a script.
            volumes[path] = folder / f"volume{len(volumes)}"
            volumes[path].symlink_to(self._volume_folder(name))
        # Only an account in memory keeps the values of secrets.
        names = (row["doc"]["name"] for row in call.account.newest_first("account/secrets"))
        secrets = {name: self._secrets.get(name, f"stand-in-for-{name}") for name in names}
        own = doc["env"] if process["endpoint"] else gate.container_env(call, owner)
        env = {
            name: environment.with_secrets(environment.with_local_paths(value, volumes), secrets)
            for name, value in own.items()
        }
        calls = self._gateway.calls
        calls.admit(call, secrets.values(), env)
        env = {name: calls.with_local_urls(call, value, url) for name, value in env.items()}
        if process["endpoint"]:
            env |= {"RUNPOD_POD_ID": process["id"], "RUNPOD_ENDPOINT_ID": process["endpoint"]}
        if doc.get("type") == "QUEUE":
            env |= environment.queue_env(f"{url}/worker/{process['run']}", self._gateway.key)
        if tasks.SCRIPT in env:
            env[tasks.SCRIPT] = re.sub(r"(?m)^_origin=.*$", f"_origin={url}", env[tasks.SCRIPT])
        words = [environment.with_local_paths(word, volumes) for word in doc.get("entrypoint", []) + doc.get("cmd", [])]
        words = [calls.with_local_urls(call, word, url) for word in words]
        taken = [port for each in self._containers.values() for port in each.ports.values()]
        ports = environment.local_ports(doc, env, words, taken)
        env |= environment.hub_token(env)
        env = environment.base_env(folder) | env | environment.fixed_env(folder, doc["image"])
        return Container(words or ["true"], env | calls.client_env(env, url, folder), folder, ports)

    def _url(self) -> str:
        if not self._server:
            self._server = server.serve(self._gateway, 0)
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self._server.url


def _log_with_advice(call: Call, process: Row, lines: list[str]) -> None:
    """The advice follows the error at once, because a task's log is not read past the line that reports its end."""
    end = environment.end_of_file_errors(lines)
    processes.add_output(call, process["id"], "container", lines[:end])
    if end and (owner := processes.owner(call, process)):
        advice = environment.mount_advice(lines, environment.mounts_of(process["id"], owner["doc"]))
        processes.add_output(call, process["id"], "system", advice)
    processes.add_output(call, process["id"], "container", lines[end:])


def _is_wanted(call: Call, process: Row) -> bool:
    if not ((owner := processes.owner(call, process)) and processes.runs_code(call, owner["doc"])):
        return False
    return bool(fleet.in_service(call, owner, process["id"])) if process["endpoint"] else not owner["stopped"]


def _row_changes(call: Call, process: Row, container: Container, lines: list[str]) -> Row:
    """Return the changes to the row of a running process. A queue's worker is ready when it asks for a job."""
    owner = processes.owner(call, process)
    if process.get("awaited_port") and container.listens_on(process["awaited_port"]):
        return {"awaited_port": None, "has_listened": True}
    if process["is_ready"] or not owner:
        return {}
    if process["endpoint"]:
        is_ready = container.is_healthy
    else:
        is_ready = tasks.has_ended(owner["doc"], lines) if tasks.is_task(owner["doc"]) else container.has_settled
    return {"is_ready": True} if is_ready else {}


def is_busy(call: Call) -> bool:
    """Whether any host is running real code, so that the clock must not skip ahead."""
    for process in call.account.newest_first(processes.TABLE):
        if not processes.is_hosted(call, process):
            continue
        is_awaited = bool(process["endpoint"] and real_jobs.waiting(call, process["endpoint"]))
        if process["ended"]:
            has_work = processes.is_due_again(call, process) and (is_awaited or not process["endpoint"])
        else:
            has_work = is_awaited or not process["is_ready"] or bool(process.get("awaited_port"))
        if (has_work and _is_wanted(call, process)) or (not process["ended"] and real_jobs.in_progress(call, process)):
            return True
    return False
