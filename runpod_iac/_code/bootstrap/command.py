"""Running a command, a script or a task's function, which ends the container when it ends."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from .container import Container
from .placeholder import Placeholder
from .preparing import own_env
from .reporting import SANDBOX_IMAGE, StartError, notes, say
from .standing_in import is_queue_worker
from .supervising import Child
from .unpacking import write

# A command that has failed on an endpoint keeps its exit code, but first the requests that wait are told.
_TELL_FOR = 5
_TASK = "import sys; sys.path[0] = sys.argv[1]; from rpctl_bootstrap.task import main; main()"


def run_command(container: Container, words: list[str]) -> int:
    is_worker = is_queue_worker() or "RUNPOD_ENDPOINT_ID" in os.environ
    exit_code = 1
    try:
        if not is_worker:
            start_servers(own_env())
        packages = container.space.prepare(is_watched=is_worker)
        packages.save()
        is_function = container.settings["run"] == "task"
        env, folder = container.space.env(with_code=not is_function), container.space.code
        if is_function:
            told = json.dumps({"entry": container.settings["entry"], "packages": packages.folder, "notes": notes})
            words = [sys.executable, "-c", _TASK, container.work, told]
        if not words:
            raise StartError("There is no command to run.")
        # Whoever watches the container can tell by this file that the wait for packages is over.
        write(os.path.join(tempfile.gettempdir(), f"rpctl-started-{os.getuid()}"), b"")
        child = Child()
        try:
            child.run(words, folder, env, []) if is_worker else _become(words, folder, env)
        except OSError as problem:
            exit_code = 127 if isinstance(problem, FileNotFoundError) else 126
            raise StartError(f"Couldn't run {words[0]}: {problem.strerror}.") from None
        if child.was_stopped or not child.exit_code or not (error := container.fault_of_code(child)):
            return child.exit_code
        exit_code = child.exit_code
        say(error.message)
    except Exception as problem:
        error = StartError.of(problem)
        say(error.text)
    if is_worker and "PORT" in os.environ:
        with suppress(OSError, ValueError):
            container.placeholder = Placeholder()
    container.tell(error, _TELL_FOR)
    return exit_code


def _become(words: list[str], folder: str, env: dict[str, str]) -> None:
    # Python ignores these two, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.chdir(folder)
    os.execvpe(words[0], words, env)


def start_servers(env: dict[str, str], script: str = "/start.sh") -> None:
    """On a pod, start SSH and Jupyter as the command of Runpod's images does, which the bootstrap has replaced."""
    if SANDBOX_IMAGE or not (env.get("PUBLIC_KEY") or env.get("JUPYTER_PASSWORD")):
        return
    with suppress(OSError, ValueError), open(script) as file:
        # The rest of the script starts nginx or an application, which would take ports that the code may need.
        found = re.findall(r"(?ms)^((setup_ssh|start_jupyter) ?\(\) *\{$.*?^\})", file.read())
        if found:
            subprocess.Popen(["bash", "-c", "\n".join(map("\n".join, found))], env=env)
