"""The arguments of `rpctl invoke`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.opening import exiting_on_interrupt, open_stack
from runpod_iac._terminal.options import Raw

if TYPE_CHECKING:
    from runpod_iac._deploy.session import Settings


def invoke(
    settings: Settings,
    address: Annotated[str, Argument(help="endpoint.KEY")],
    input: Annotated[
        str | None, Option("--input", metavar="JSON", help="JSON, @FILE, or - for standard input (the default).")
    ] = None,
    stream: Annotated[bool, Option("--stream", help="Print partial output as it comes.")] = False,
    each: Annotated[
        str | None,
        Option("--each", metavar="FILE", help="Call it with each line of a JSON Lines file, or -."),
    ] = None,
    out: Annotated[
        str | None, Option("--out", metavar="FILE", help="Save the results of --each here, and continue if it exists.")
    ] = None,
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

    A job is sent once, and Ctrl-C cancels it. With --each, it prints one line for each input, in order.

    Example: rpctl invoke endpoint.api --input '{"prompt": "hello"}'
    """
    from runpod_iac._commands.invoke import balancer, job
    from runpod_iac._commands.invoke.endpoints import as_queue, endpoint_to_call
    from runpod_iac._commands.invoke.http_options import HttpOptions
    from runpod_iac._kinds.endpoint import LOAD_BALANCER
    from runpod_iac._terminal import payload
    from runpod_iac._terminal.results import Results
    from runpod_iac._workloads.dev_progress import wait_for_dev

    http = HttpOptions(path, method, data or (), form or (), header or ())
    if each is None and out is not None:
        raise RpctlError("--out saves the results of --each.", "Add --each FILE, or redirect the output with >.")
    if each is not None and (extra := ["--input"] * (input is not None) + ["--stream"] * stream + [*http.given]):
        raise RpctlError(f"--each does not go with {' or '.join(extra)}.", "Leave one of them out.")
    opened = open_stack(settings, finds_dev=True)
    with exiting_on_interrupt(), opened as (session, stack, api), Results(raw=raw) as results:
        if warning := wait_for_dev(session, stack):
            terminal.err(warning)
        endpoint = endpoint_to_call(api, stack, session.ledger(stack), address)
        if each is not None:
            from runpod_iac._commands.invoke.batch.command import print_each, save_each

            if out is None:
                print_each(api, as_queue(endpoint), each, results)
            else:
                place = f"{stack.name} ({stack.stage}{', in the sandbox' if settings.sandbox else ''})"
                save_each(api, as_queue(endpoint), f"{endpoint.address} of {place}", each, out, results)
        elif endpoint.live.values["type"] == LOAD_BALANCER:
            with balancer.send(api, endpoint, http.request(input), streaming=stream) as response:
                results.reply(response, streaming=stream)
        elif http.given:
            remedy = f"Leave out {' and '.join(http.given)}, meant for load balancers. A job takes JSON in --input."
            raise RpctlError(f"{endpoint.address} is a queue.", remedy)
        else:
            job.run_job(api, endpoint, payload.job_input(input), results.value, streaming=stream)
