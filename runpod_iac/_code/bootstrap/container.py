"""One start of a container: what is the same whether it serves or runs a command."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from . import fitness
from .preparing import Workspace
from .reporting import StartError, say
from .standing_in import fail_jobs, is_queue_worker
from .supervising import Child


class Container:
    """Its settings, the place where its code runs, and who is told when that fails."""

    def __init__(self, work: str) -> None:
        self.settings = json.loads(os.environ["RPCTL_CODE"])
        self.work = work
        self.space = Workspace(self.settings, work)
        self.placeholder: Any = None
        """A `Placeholder`, if a load balancer sends requests here."""
        self._had_room = fitness.has_room()

    def fault_of_code(self, child: Child) -> StartError | None:
        """What jobs are told about a process that has ended. With None, the container ends and fails no job."""
        verdict = fitness.verdict_in(child.output) if child.exit_code else ""
        if not (verdict or child.was_ready) and is_queue_worker():
            verdict = fitness.check_host(self.work, self.space.env())
        if not verdict:
            return None if child.was_ready else child.error
        if "disk" in verdict.lower() and self._had_room and not fitness.has_room():
            # It would be the same on any other host.
            message = "Packages and downloads have filled the disk. Raise `disk`, or mount a volume for the models."
            return StartError(message, verdict)
        say(f"{child.error.message}\nThis host is unfit, so the container ends and its jobs stay queued: {verdict}")
        return None

    def tell(self, error: StartError, seconds: float) -> bool:
        """Give the error to every request for a while. False if nobody sends requests here."""
        if self.placeholder:
            self.placeholder.answer(error)
        if is_queue_worker() and self.settings["run"] != "app":
            fail_jobs(error, seconds)
        elif self.placeholder:
            time.sleep(seconds)
        return bool(self.placeholder) or is_queue_worker()
