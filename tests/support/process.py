"""The real process, against a sandbox that is served on loopback."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from runpod_iac._sandbox.server import serve
from tests.support.world import API_KEY

RPCTL = [sys.executable, "-m", "runpod_iac"]


@contextmanager
def served(transport):
    """The variables that point rpctl at this transport."""
    with serve(transport, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield {
                "RUNPOD_API_BASE_URL": server.url,
                "RUNPOD_API_KEY": API_KEY,
                "RPCTL_POD_URL": server.url + "/proxy/{id}-{port}",
            }
        finally:
            server.shutdown()


def start(folder, variables, *arguments):
    return subprocess.Popen(
        [*RPCTL, *map(str, arguments)],
        cwd=folder,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
