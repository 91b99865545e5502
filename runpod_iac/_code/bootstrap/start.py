"""The container's first process: it unpacks the code, provides its packages, and runs it."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NoReturn

from . import fitness, image
from .preparing import Workspace, own_env
from .reporting import StartError, notes, say
from .standing_in import Placeholder, fail_job, fail_jobs, is_queue_worker
from .supervising import Child
from .unpacking import write

# A failure can pass, as when an index was down, so a worker tries again after this many seconds.
_RETRY_AFTER = 60
# A command that has failed on an endpoint keeps its exit code, but first the requests that wait are told.
_TELL_FOR = 5
_WORKER = "import sys; sys.path[0] = sys.argv[1]; from rpctl_bootstrap.worker import main; main()"
_RUN = "import sys; work = sys.path[0] = sys.argv.pop(1); from rpctl_bootstrap.start import run; run(work)"
_COMPILE_AHEAD = "import sys; sys.dont_write_bytecode = False; import paramiko, tomlkit"


def main(work: str) -> NoReturn:
    if python := image.better_python(json.loads(os.environ["RPCTL_CODE"])["python"]):
        say(f"Using the image's {python}.")
        os.execv(python, [python, "-B", "-c", _RUN, work, *sys.argv[1:]])
    run(work)


def run(work: str) -> NoReturn:
    # The first process of a container ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    container = _Container(work)
    sys.exit(container.serve() if container.settings["run"] else container.run_command(sys.argv[1:]))


class _Container:
    """One start of a container."""

    def __init__(self, work: str) -> None:
        self.settings = json.loads(os.environ["RPCTL_CODE"])
        self._work = work
        self._space = Workspace(self.settings, work)
        self._placeholder: Placeholder | None = None
        self._had_room = fitness.has_room()

    def serve(self) -> int:
        """Run a function, a handler or an application, and answer for it whenever it cannot."""
        if self.settings["run"] == "app":
            self._placeholder = Placeholder()
        while True:
            if self._placeholder:
                self._placeholder.answer()
            try:
                child = self._run_worker()
                if child.was_stopped:
                    return child.exit_code
                if child.jobs:
                    say(child.error.message)
                    for job_id in list(child.jobs):
                        fail_job(job_id, child.error)
                    continue
                if not (error := self._fault_of_code(child)):
                    return child.exit_code
            except Exception as problem:
                error = StartError.of(problem)
            say(error.text)
            self._space.save()
            if not self._tell(error, _RETRY_AFTER):
                return 1

    def _fault_of_code(self, child: Child) -> StartError | None:
        """What jobs are told about a process that has ended. With None, the container ends and fails no job."""
        verdict = fitness.verdict_in(child.output) if child.exit_code else ""
        if not (verdict or child.was_ready) and is_queue_worker():
            verdict = fitness.check_host(self._work, self._space.env())
        if not verdict:
            return None if child.was_ready else child.error
        if "disk" in verdict.lower() and self._had_room and not fitness.has_room():
            # It would be the same on any other host.
            message = "Packages and downloads have filled the disk. Raise `disk`, or mount a volume for the models."
            return StartError(message, verdict)
        say(f"{child.error.message}\nThis host is unfit, so the container ends and its jobs stay queued: {verdict}")
        return None

    def _run_worker(self) -> Child:
        packages = self._space.prepare(is_watched=True)

        def on_ready() -> None:
            # An idle worker is stopped within seconds, so work that is left for later would never be finished.
            packages.save()
            if self._placeholder:
                self._placeholder.step_aside()

        child, env = Child(on_ready), self._space.env()
        if packages.is_new and self.settings["run"] != "app":
            # Half of what the SDK has to compile at its first import is this, which another core can do meanwhile.
            packages.is_new = False
            subprocess.Popen([sys.executable, "-c", _COMPILE_AHEAD], cwd=self._work, env=env, stderr=subprocess.DEVNULL)
        fds = [each.fileno() for each in [child.channel, *(self._placeholder.sockets if self._placeholder else [])]]
        told = json.dumps({**self.settings, "fds": fds, "packages": packages.folder, "notes": notes})
        child.run([sys.executable, "-c", _WORKER, self._work, told], self._space.code, env, fds)
        return child

    def _tell(self, error: StartError, seconds: float) -> bool:
        """Give the error to every request for a while. False if nobody sends requests here."""
        if self._placeholder:
            self._placeholder.answer(error)
        if is_queue_worker() and self.settings["run"] != "app":
            fail_jobs(error, seconds)
        elif self._placeholder:
            time.sleep(seconds)
        return bool(self._placeholder) or is_queue_worker()

    def run_command(self, words: list[str]) -> int:
        is_worker = is_queue_worker() or "RUNPOD_ENDPOINT_ID" in os.environ
        exit_code = 1
        try:
            if not is_worker:
                image.start_servers(own_env())
            self._space.prepare(is_watched=is_worker).save()
            env = self._space.env(with_code=True)
            if not words:
                raise StartError("There is no command to run.")
            # Whoever watches the container can tell by this file that the wait for packages is over.
            write(os.path.join(tempfile.gettempdir(), f"rpctl-started-{os.getuid()}"), b"")
            child = Child()
            try:
                child.run(words, self._space.code, env, []) if is_worker else self._become(words, env)
            except OSError as problem:
                exit_code = 127 if isinstance(problem, FileNotFoundError) else 126
                raise StartError(f"Couldn't run {words[0]}: {problem.strerror}.") from None
            if child.was_stopped or not child.exit_code or not (error := self._fault_of_code(child)):
                return child.exit_code
            exit_code = child.exit_code
            say(error.message)
        except Exception as problem:
            error = StartError.of(problem)
            say(error.text)
        if is_worker and "PORT" in os.environ:
            with suppress(OSError, ValueError):
                self._placeholder = Placeholder()
        self._tell(error, _TELL_FOR)
        return exit_code

    def _become(self, words: list[str], env: dict[str, str]) -> None:
        # Python ignores these two, and a program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(self._space.code)
        os.execvpe(words[0], words, env)
