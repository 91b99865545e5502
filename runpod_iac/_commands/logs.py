"""`rpctl logs`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runpod_iac._terminal import terminal
from runpod_iac._terminal.opening import open_stack

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def logs(
    settings: Settings,
    address: Annotated[str, Argument(help="An endpoint, a pod, a cluster or a running task.")],
    follow: Annotated[bool, Option("--follow", help="Keep printing new lines, until Ctrl-C.")] = False,
    tail: Annotated[int, Option(min=0, max=5000, metavar="N", help="Earlier lines to show, per worker.")] = 100,
) -> None:
    """Print the logs of a pod, or of all of an endpoint's workers.

    Example: rpctl logs endpoint.api --follow
    """
    from runpod_iac._terminal.logs import log_lines
    from runpod_iac._workloads.logs import Follower, Workload, recent
    from runpod_iac._workloads.lookup import find

    with open_stack(settings, real_time=follow, finds_dev=True) as (session, stack, api):
        found = find(api, stack, session.ledger(stack), address, ("endpoint", "pod", "cluster", "task"))
        workload = Workload(found.address, found.live.id)
        if not follow:
            terminal.out(*log_lines(recent(api, workload, tail)))
            return
        with suppress(KeyboardInterrupt), Follower(api, [workload], tail) as follower:
            while follower.workloads and not terminal.lost:
                terminal.out(*log_lines(follower.poll()))
