"""Starts a host in a process of its own, for a task that must go on after `rpctl run --detach` has returned."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from runpod_iac._errors import RpctlError

# The fork leaves the host to init, so that a program that goes on running collects no dead children.
_PROGRAM = (
    "import os, sys; os.fork() and os._exit(0); sys.path[:] = sys.argv[2:]; "
    "from runpod_iac._sandbox.background_host import main; main()"
)


def start(folder: Path) -> tuple[str, subprocess.Popen[bytes]]:
    """Return the new host's id, and a process whose standard input keeps the host alive while it is open."""
    process = subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, str(folder), *filter(None, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdout
    with process.stdout as answer:
        host_id = answer.readline().decode().strip()
    process.wait()
    if not host_id:
        raise RpctlError("Couldn't start the sandbox's background process.", "Run the task without --detach.")
    return host_id, process
