"""The arguments of `rpctl ssh`."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac._terminal import streams, terminal
from runpod_iac._terminal.opening import exiting_on_interrupt, open_stack

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def ssh(
    settings: Settings,
    address: Annotated[str, Argument(help="pod.KEY, or a running task.KEY")],
    command: Annotated[list[str] | None, Argument(help="After --: run this instead of a shell.")] = None,
    print_only: Annotated[bool, Option("--print", help="Print the ssh command instead of running it.")] = False,
) -> None:
    """Open a shell on a pod, or run a command there.

    It waits until the pod has an address and its SSH server answers, and exits with ssh's exit code.

    Example: rpctl ssh pod.notebook -- nvidia-smi
    """
    from runpod_iac._commands.ssh.connection import run_ssh, ssh_arguments
    from runpod_iac._workloads.lookup import find

    will_connect = not (print_only or settings.sandbox)
    with exiting_on_interrupt():
        with open_stack(settings) as (session, stack, api):
            pod = find(api, stack, session.ledger(stack), address, ("pod", "task"))
            arguments = ssh_arguments(api, pod, command or [], will_connect=will_connect)
        if will_connect:
            streams.catch_up()
            raise typer.Exit(run_ssh(arguments, say=terminal.err))
        terminal.out(shlex.join(arguments))
        if not print_only:
            terminal.err("The sandbox's pods are simulated, so ssh was not run.")
