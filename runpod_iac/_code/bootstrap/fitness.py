"""Telling a bad host from bad code. Runpod replaces a container that ends, and its jobs stay queued meanwhile."""

from __future__ import annotations

import shutil
import sys

from .reporting import failure_of

_SDK_VERDICT = "Fitness check failed"
_RUN_CHECKS = "import asyncio, runpod.serverless.worker as w; asyncio.run(w.run_fitness_checks())"


def verdict_in(output: str) -> str:
    """The line in which Runpod's SDK says that one of its checks has failed, if there is one."""
    return next((line for line in output.splitlines() if _SDK_VERDICT in line), "")


def check_host(folder: str, env: dict[str, str]) -> str:
    """Run the SDK's checks without the code, which may have failed only because the GPU is broken."""
    return verdict_in(failure_of([sys.executable, "-c", _RUN_CHECKS], folder, env))


def has_room() -> bool:
    """Whether the disk has the tenth free that the SDK asks for."""
    usage = shutil.disk_usage("/")
    return usage.free >= usage.total / 10
