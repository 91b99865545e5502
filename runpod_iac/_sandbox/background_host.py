"""The program that `running/background.py` starts. It runs a detached task's container until its pod is gone."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from runpod_iac._sandbox.stored import StoredSandbox

_POLL_SECONDS = 0.25


def main() -> None:
    sandbox = StoredSandbox(Path(sys.argv[1]), skip_waits=False)
    try:
        host_id = sandbox.host_in_background()
        os.write(1, f"{host_id}\n".encode())
        # Until the command that started this host has ended, it may still ask for a container.
        sys.stdin.read()
        while sandbox.has_processes(host_id):
            time.sleep(_POLL_SECONDS)
    finally:
        sandbox.shut_down()
