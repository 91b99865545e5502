"""Keeping a function, a handler or an application running, in the process that `worker` is the program of."""

from __future__ import annotations

import json
import subprocess
import sys
from typing import Any

from .container import Container
from .reporting import StartError, notes, say
from .standing_in import fail_job
from .supervising import Child

# A failure can pass, as when an index was down, so a worker tries again after this many seconds.
_RETRY_AFTER = 60
_WORKER = "import sys; sys.path[0] = sys.argv[1]; from rpctl_bootstrap.worker import main; main()"
_COMPILE_AHEAD = "import sys; sys.dont_write_bytecode = False; import paramiko, tomlkit"


def serve(container: Container) -> int:
    """Run a function, a handler or an application, and answer for it whenever it cannot."""
    if container.settings["run"] == "app":
        from .placeholder import Placeholder

        container.placeholder = Placeholder()
    while True:
        if container.placeholder:
            container.placeholder.answer()
        try:
            child = _run_worker(container)
            if child.was_stopped:
                return child.exit_code
            if child.jobs:
                say(child.error.message)
                for job_id in list(child.jobs):
                    fail_job(job_id, child.error, _saved_part(container, child, job_id))
                continue
            if not (error := container.fault_of_code(child)):
                return child.exit_code
        except Exception as problem:
            error = StartError.of(problem)
        say(error.text)
        container.space.save()
        if not container.tell(error, _RETRY_AFTER):
            return 1


def _saved_part(container: Container, child: Child, job_id: str) -> Any:
    """A pack of inputs keeps the results that it had when its process died."""
    if container.settings["run"] != "function":
        return None
    from .packs import salvage

    return salvage(job_id, child.error, len(child.jobs) == 1)


def _run_worker(container: Container) -> Child:
    packages = container.space.prepare(is_watched=True)

    def on_ready() -> None:
        # An idle worker is stopped within seconds, so work that is left for later would never be finished.
        packages.save()
        if container.placeholder:
            container.placeholder.step_aside()

    child, env = Child(on_ready), container.space.env()
    if packages.is_new and container.settings["run"] != "app":
        # Half of what the SDK has to compile at its first import is this, which another core can do meanwhile.
        packages.is_new = False
        subprocess.Popen([sys.executable, "-c", _COMPILE_AHEAD], cwd=container.work, env=env, stderr=subprocess.DEVNULL)
    sockets = container.placeholder.sockets if container.placeholder else []
    fds = [each.fileno() for each in [child.channel, *sockets]]
    told = json.dumps({**container.settings, "fds": fds, "packages": packages.folder, "notes": notes})
    child.run([sys.executable, "-c", _WORKER, container.work, told], container.space.code, env, fds)
    return child
