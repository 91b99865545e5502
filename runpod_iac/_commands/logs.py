"""`rpctl logs`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.opening import exiting_on_interrupt, open_stack
from runpod_iac._terminal.options import Raw

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def logs(
    settings: Settings,
    address: Annotated[str, Argument(help="An endpoint, a pod, a cluster or a task.")],
    follow: Annotated[bool, Option("--follow", help="Keep printing new lines, until Ctrl-C.")] = False,
    tail: Annotated[int, Option(min=0, max=5000, metavar="N", help="Earlier lines to show, per worker.")] = 100,
    pod: Annotated[str | None, Option("--pod", metavar="ID", help="Task: which run. Default: the newest.")] = None,
    result: Annotated[bool, Option("--result", help="Task: print only what its function returned.")] = False,
    raw: Raw = False,
) -> None:
    """Print the logs of a pod, or of all of an endpoint's workers.

    The log of a task that has ended is read from its volume.

    Example: rpctl logs endpoint.api --follow
    """
    from runpod_iac._terminal.logs import log_lines
    from runpod_iac._workloads.logs import Follower, Workload, recent
    from runpod_iac._workloads.lookup import find, known_address

    if raw and not result:
        raise RpctlError("--raw is for a task's --result. A log is always masked.", "Leave it out.")
    with open_stack(settings, real_time=follow, finds_dev=True) as (session, stack, api):
        ledger, kinds = session.ledger(stack), ("endpoint", "pod", "cluster", "task")
        if (at := known_address(address, stack, ledger.state, kinds)).kind == "task":
            from runpod_iac._terminal.results import Results
            from runpod_iac._terminal.task_log import TaskLog
            from runpod_iac._workloads.task_runs import Runs

            log = TaskLog(api, Runs(session, api, stack, ledger, at), pod)
            if result:
                with exiting_on_interrupt():
                    log.show_result(Results(raw=raw), follow=follow)
            else:
                with suppress(*([KeyboardInterrupt] if follow else [])):
                    log.show(tail, follow=follow)
            return
        if pod or result:
            raise RpctlError(f"--pod and --result are for a task, and not for {at}.", "Leave them out.")
        found = find(api, stack, ledger, at, kinds)
        workload = Workload(found.address, found.live.id)
        if not follow:
            terminal.out(*log_lines(recent(api, workload, tail)))
            return
        with suppress(KeyboardInterrupt), Follower(api, [workload], tail) as follower:
            while follower.workloads and not terminal.lost:
                terminal.out(*log_lines(follower.poll()))
