from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from runpod_iac import _advice as advice
from runpod_iac._cli import streams, terminal
from runpod_iac._cli.options import Json, Raw, Yes
from runpod_iac._errors import RpctlError

if TYPE_CHECKING:
    from runpod_iac._api.client import Api
    from runpod_iac._engine.session import Session, Settings
    from runpod_iac._stack.model import Stack

INTERRUPTED = 130


@contextmanager
def _opened(
    settings: Settings, *, real_time: bool = False, finds_dev: bool = False
) -> Iterator[tuple[Session, Stack, Api]]:
    from attrs import evolve

    from runpod_iac._cli.views.progress import Progress
    from runpod_iac._engine.session import Session
    from runpod_iac._stack.loader import NAMES_ONLY

    with Session(evolve(settings, real_time=real_time), Progress()) as session:
        stack = session.load(NAMES_ONLY)
        if finds_dev:
            from runpod_iac._operate.dev_progress import stack_to_call

            stack = stack_to_call(session, stack)
        yield session, stack, session.api(stack)


@contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        terminal.error("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None


def status(
    settings: Settings,
    addresses: Annotated[list[str] | None, Argument(help="Only these addresses or globs.")] = None,
    watch: Annotated[bool, Option("--watch", help="Keep it up to date, until Ctrl-C.")] = False,
    all: Annotated[bool, Option("--all", help="Show every row and column, even if they do not fit.")] = False,
    json: Json = False,
    detailed_exitcode: Annotated[
        bool, Option("--detailed-exitcode", help="Exit 2 if anything has drifted or is missing.")
    ] = False,
) -> None:
    """Show the health, cost and drift of everything deployed.

    Trouble comes first. It also lists running tasks and what unfinished runs have left. It takes no lock and writes
    nothing, and needs none of the stack's secrets.

    Example: rpctl status --stage prod 'endpoint.*'
    """
    from functools import cache

    from runpod_iac._cli.views.status import StatusView, has_nothing
    from runpod_iac._engine.others import other_stages
    from runpod_iac._operate.status import watch_status

    if watch and detailed_exitcode:
        raise RpctlError("--watch runs until Ctrl-C, so it has no exit code for drift.", "Leave one of the two out.")
    view = StatusView(addresses or (), as_json=json, in_full=all, watching=watch)
    with _opened(settings, real_time=watch) as (session, stack, api):
        elsewhere = cache(lambda: other_stages(session, stack, session.ledger(stack)).in_use())
        with suppress(*([KeyboardInterrupt] if watch else [])):
            for round, report in enumerate(watch_status(session, stack, api)):
                if not round:
                    view = view.resolved(report, stack.tasks)
                view.show(report, elsewhere() if has_nothing(report) else ())
                if not watch or terminal.lost:
                    break
    if detailed_exitcode:
        raise typer.Exit(view.selected(report).exit_code())


def invoke(
    settings: Settings,
    address: Annotated[str, Argument(help="endpoint.KEY")],
    input: Annotated[
        str | None, Option("--input", metavar="JSON", help="JSON, @FILE, or - for standard input (the default).")
    ] = None,
    stream: Annotated[bool, Option("--stream", help="Print partial output as it comes.")] = False,
    path: Annotated[str | None, Option("--path", metavar="PATH", help="Load balancer: the path. Default: /.")] = None,
    method: Annotated[
        str | None,
        Option(
            "--method", "--request", "-X", metavar="METHOD", help="Load balancer: default GET, or POST with a body."
        ),
    ] = None,
    data: Annotated[
        list[str] | None,
        Option("--data", "--data-binary", "-d", metavar="TEXT", help="Load balancer: the body as it is, or @FILE."),
    ] = None,
    form: Annotated[
        list[str] | None,
        Option("--form", "-F", metavar="NAME=VALUE", help="Load balancer: a form field, or NAME=@FILE to upload."),
    ] = None,
    header: Annotated[
        list[str] | None, Option("--header", "-H", metavar="HEADER", help='Load balancer: "Name: value".')
    ] = None,
    raw: Raw = False,
) -> None:
    """Send a job or a request to an endpoint, and print the result.

    A job is sent once, and Ctrl-C cancels it.

    Example: rpctl invoke endpoint.api --input '{"prompt": "hello"}'
    """
    from runpod_iac._cli.views.replies import Results
    from runpod_iac._kinds.endpoint_fields import LOAD_BALANCER
    from runpod_iac._operate import balancer, job, payload
    from runpod_iac._operate.deployed import find
    from runpod_iac._operate.dev_progress import wait_for_dev
    from runpod_iac._operate.http_options import HttpOptions

    http = HttpOptions(path, method, data or (), form or (), header or ())
    opened = _opened(settings, finds_dev=True)
    with exiting_on_interrupt(), opened as (session, stack, api), Results(raw=raw) as results:
        if warning := wait_for_dev(session, stack):
            terminal.err(warning)
        endpoint = find(api, stack, session.ledger(stack), address, ("endpoint",))
        if not endpoint.live.values["workers.max"]:
            remedy = f"Raise `workers.max` in the stack if need be, and run {advice.quoted('apply')}."
            raise RpctlError(f"{endpoint.address} is paused: its `workers.max` is 0.", remedy)
        if endpoint.live.values["type"] == LOAD_BALANCER:
            with balancer.send(api, endpoint, http.request(input), streaming=stream) as response:
                results.reply(response, streaming=stream)
        elif http.given:
            remedy = f"Leave out {' and '.join(http.given)}, meant for load balancers. A job takes JSON in --input."
            raise RpctlError(f"{endpoint.address} is a queue.", remedy)
        else:
            job.run_job(api, endpoint, payload.job_input(input), results.value, streaming=stream)


def logs(
    settings: Settings,
    address: Annotated[str, Argument(help="An endpoint, a pod, a cluster or a running task.")],
    follow: Annotated[bool, Option("--follow", help="Keep printing new lines, until Ctrl-C.")] = False,
    tail: Annotated[int, Option(min=0, max=5000, metavar="N", help="Earlier lines to show, per worker.")] = 100,
) -> None:
    """Print the logs of a pod, or of all of an endpoint's workers.

    Example: rpctl logs endpoint.api --follow
    """
    from runpod_iac._cli.views.logs import log_lines
    from runpod_iac._operate.deployed import find
    from runpod_iac._operate.logs import Follower, Workload, recent

    with _opened(settings, real_time=follow, finds_dev=True) as (session, stack, api):
        found = find(api, stack, session.ledger(stack), address, ("endpoint", "pod", "cluster", "task"))
        workload = Workload(found.address, found.live.id)
        if not follow:
            terminal.out(*log_lines(recent(api, workload, tail)))
            return
        with suppress(KeyboardInterrupt), Follower(api, [workload], tail) as follower:
            while follower.workloads and not terminal.lost:
                terminal.out(*log_lines(follower.poll()))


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
    from runpod_iac._operate.deployed import find
    from runpod_iac._operate.ssh import run_ssh, ssh_arguments

    will_connect = not (print_only or settings.sandbox)
    with exiting_on_interrupt():
        with _opened(settings) as (session, stack, api):
            pod = find(api, stack, session.ledger(stack), address, ("pod", "task"))
            arguments = ssh_arguments(api, pod, command or [], will_connect=will_connect)
        if will_connect:
            streams.catch_up()
            raise typer.Exit(run_ssh(arguments, say=terminal.err))
        terminal.out(shlex.join(arguments))
        if not print_only:
            terminal.err("The sandbox's pods are simulated, so ssh was not run.")


def restart(
    settings: Settings,
    addresses: Annotated[list[str] | None, Argument(help="Endpoints and pods: addresses or globs.")] = None,
    stale: Annotated[bool, Option("--stale", help="Only those that hold an old secret. It needs no address.")] = False,
    hard: Annotated[bool, Option("--hard", help="Scale endpoints to zero and back, which stops them serving.")] = False,
    yes: Yes = False,
) -> None:
    """Make workers pick up a rotated secret or a moved image tag.

    An endpoint is rolled by a new release and keeps serving, and the command ends once no old worker serves. A pod
    loses its container disk, so it asks first if a glob or --stale chose one.

    Example: rpctl restart --stale --stage prod
    """
    from runpod_iac._cli.flow import confirm
    from runpod_iac._cli.views.outcome import show_trouble
    from runpod_iac._cli.views.restart import restart_lines
    from runpod_iac._operate.restart import RestartOptions
    from runpod_iac._operate.restart import restart as restart_workloads

    if not (addresses or stale):
        raise RpctlError("Name what to restart.", "Give addresses such as endpoint.api, globs, or --stale.")
    options = RestartOptions(
        stale,
        hard,
        show=lambda targets: terminal.out(*restart_lines(targets, hard=hard)),
        confirm=None if yes else lambda: confirm("Restart these?"),
    )
    with _opened(settings) as (session, stack, api):
        outcome = restart_workloads(session, stack, api, addresses or (), options)
    if outcome.summary:
        terminal.out(terminal.paint(outcome.summary, "green"))
    show_trouble(outcome.failures, outcome.leftovers, f"To see how it is now, run: {advice.command('status')}")
    raise typer.Exit(outcome.exit_code)
