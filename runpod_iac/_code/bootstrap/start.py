"""The container's first process: it unpacks the code, provides its packages, and runs it."""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import NoReturn

from . import image
from .container import Container
from .reporting import say

_RUN = "import sys; work = sys.path[0] = sys.argv.pop(1); from rpctl_bootstrap.start import run; run(work)"


def main(work: str) -> NoReturn:
    if python := image.better_python(json.loads(os.environ["RPCTL_CODE"])["python"]):
        say(f"Using the image's {python}.")
        os.execv(python, [python, "-B", "-c", _RUN, work, *sys.argv[1:]])
    run(work)


def run(work: str) -> NoReturn:
    # The first process of a container ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    container = Container(work)
    if container.settings["run"] in ("", "task"):
        from .command import run_command

        sys.exit(run_command(container, sys.argv[1:]))
    from .serving import serve

    sys.exit(serve(container))
