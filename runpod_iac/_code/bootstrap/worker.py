"""The process that imports the user's code, and hands it to Runpod's SDK or to uvicorn."""

from __future__ import annotations

import faulthandler
import json
import os
import site
import sys
from typing import Any

from .channel import Supervisor, end_with_parent
from .reporting import StartError, notes


def main() -> None:
    settings: dict[str, Any] = json.loads(sys.argv[2])
    del sys.argv[1:]
    notes.extend(settings["notes"])
    faulthandler.enable()
    end_with_parent()
    for fd in settings["fds"]:
        os.set_inheritable(fd, False)
    supervisor = Supervisor(settings["fds"][0])
    try:
        site.addsitedir(settings["packages"])
        # Images often switch bytecode off, and the cache of packages is much quicker with it.
        sys.dont_write_bytecode = False
        if settings["run"] == "app":
            from .web import serve_app

            serve_app(settings, supervisor)
        else:
            from .jobs import serve_jobs

            serve_jobs(settings, supervisor)
    except BaseException as problem:
        if supervisor.is_told_ready:
            raise
        # After an exit, what the process printed says more than a traceback.
        if not isinstance(problem, SystemExit):
            error = StartError.of(problem)
            supervisor.tell("failed", error.message, error.details)
        elif isinstance(problem.code, str):
            sys.stderr.write(problem.code + "\n")
        # Threads that the code has started must not keep the process alive.
        code = getattr(problem, "code", 1)
        os._exit(code if isinstance(code, int) else 1)
