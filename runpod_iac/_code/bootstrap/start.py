"""The container's first process: it unpacks the code, provides its packages, and runs it."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import site
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NoReturn

from .packages import Packages
from .reporting import StartError, say
from .standing_in import Placeholder, fail_job, fail_jobs, is_queue_worker
from .supervising import Child
from .unpacking import unpack, write

# A failure can pass, as when an index was down, so a worker tries again after this many seconds.
_RETRY_AFTER = 60
# A command that has failed on an endpoint keeps its exit code, but first the requests that wait are told.
_TELL_FOR = 5
_WORKER = "import sys; sys.path[0] = sys.argv[1]; from rpctl_bootstrap.worker import main; main()"
_COMPILE_AHEAD = "import sys; sys.dont_write_bytecode = False; import paramiko, tomlkit"
_CARRIER_KEY = re.compile(r"RPCTL_CODE(_BOOT|_FILE|_CACHE|_SEAL|_\d+)?")


def main(work: str) -> NoReturn:
    # The first process of a container ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    container = _Container(work)
    sys.exit(container.serve() if container.settings["run"] else container.run_command(sys.argv[1:]))


class _Container:
    """One start of a container."""

    def __init__(self, work: str) -> None:
        self.settings = json.loads(os.environ["RPCTL_CODE"])
        self._work = work
        self._code = os.path.join(work, "code")
        self._packages: Packages | None = None
        self._placeholder: Placeholder | None = None

    def _prepare(self) -> Packages:
        if not self._packages:
            self._packages = Packages(unpack(self.settings, self._code), self.settings["python"], self._work)
        self._packages.provide()
        return self._packages

    def _env(self, *paths: str) -> dict[str, str]:
        """The env in which Python finds `paths` ahead of the image's packages."""
        env = {name: value for name, value in os.environ.items() if not _CARRIER_KEY.fullmatch(name)}
        # A package may name further folders in a .pth file, which Python does not read on PYTHONPATH.
        before = list(sys.path)
        site.addsitedir(paths[-1])
        ours = os.pathsep.join(dict.fromkeys([*paths, *(path for path in sys.path if path not in before)]))
        sys.path[:] = before
        # Scripts often set PYTHONPATH themselves, so `python` is a wrapper that adds the packages again.
        wrapper = f'#!/bin/sh\nPYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{shlex.quote(ours)} '
        os.makedirs(self._work + "/bin", exist_ok=True)
        for name in ("python", "python3"):
            write(f"{self._work}/bin/{name}", f'{wrapper}exec {shlex.quote(sys.executable)} "$@"\n'.encode(), True)
        env["PATH"] = os.pathsep.join([self._work + "/bin", paths[-1] + "/bin", env.get("PATH", os.defpath)])
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [ours, env.get("PYTHONPATH")]))
        return {"PYTHONUNBUFFERED": "1", **env, "PWD": self._code}

    def serve(self) -> int:
        """Run a function, a handler or an application, and answer for it whenever it cannot."""
        if self.settings["run"] == "app":
            self._placeholder = Placeholder()
        while True:
            if self._placeholder:
                self._placeholder.answer()
            try:
                child = self._run_worker()
                if child.was_stopped or (child.was_ready and not child.jobs):
                    return child.exit_code
                error = child.error
                if child.was_ready:
                    say(error.message)
                    for job_id in list(child.jobs):
                        fail_job(job_id, error)
                    continue
            except Exception as problem:
                error = StartError.of(problem)
            say(error.text)
            if self._packages:
                self._packages.save()
            if not self._tell(error, _RETRY_AFTER):
                return 1

    def _run_worker(self) -> Child:
        packages = self._prepare()

        def on_ready() -> None:
            # An idle worker is stopped within seconds, so work that is left for later would never be finished.
            packages.save()
            if self._placeholder:
                self._placeholder.step_aside()

        child, env = Child(on_ready), self._env(packages.folder)
        if packages.is_new and self.settings["run"] != "app":
            # Half of what the SDK has to compile at its first import is this, which another core can do meanwhile.
            packages.is_new = False
            subprocess.Popen([sys.executable, "-c", _COMPILE_AHEAD], cwd=self._work, env=env, stderr=subprocess.DEVNULL)
        fds = [each.fileno() for each in [child.channel, *(self._placeholder.sockets if self._placeholder else [])]]
        told = json.dumps({**self.settings, "fds": fds, "packages": packages.folder})
        child.run([sys.executable, "-c", _WORKER, self._work, told], self._code, env, fds)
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
            packages = self._prepare()
            packages.save()
            env = self._env(self._code, packages.folder)
            if not words:
                raise StartError("There is no command to run.")
            # Whoever watches the container can tell by this file that the wait for packages is over.
            write(os.path.join(tempfile.gettempdir(), f"rpctl-started-{os.getuid()}"), b"")
            child = Child(lambda: None)
            try:
                child.run(words, self._code, env, []) if is_worker else self._become(words, env)
            except OSError as problem:
                exit_code = 127 if isinstance(problem, FileNotFoundError) else 126
                raise StartError(f"Couldn't run {words[0]}: {problem.strerror}.") from None
            if child.was_stopped or not child.exit_code:
                return child.exit_code
            exit_code, error = child.exit_code, child.error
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
        os.chdir(self._code)
        os.execvpe(words[0], words, env)
