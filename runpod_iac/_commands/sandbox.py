"""`rpctl sandbox`."""

from __future__ import annotations

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from runpod_iac._errors import RpctlError
from runpod_iac._terminal import terminal
from runpod_iac._terminal.options import File, seconds


def serve(
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port; 0 picks a free one.")] = 8787,
    latency: Annotated[str, Option(metavar="DURATION", help="A delay for every request, such as 50ms.")] = "0s",
    worker_quota: Annotated[int | None, Option(min=0, metavar="N", help="Default 10; 0 for none.")] = None,
    rate_limit: Annotated[int | None, Option(min=0, metavar="N", help="Requests a minute. Default: no limit.")] = None,
    settings: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of sandbox settings.")] = None,
    run_code: Annotated[
        bool, Option("--run-code", help="Run deployed code on this machine, with no isolation. Makes up a key.")
    ] = False,
) -> None:
    """Offer a simulated Runpod over HTTP, on loopback.

    Its account is in memory, and ends with it.

    Example: rpctl sandbox serve --port 8787 --latency 50ms
    """
    from runpod_iac import _sandbox as sandbox
    from runpod_iac._sandbox import server
    from runpod_iac._sandbox.volume_gateway import GATEWAY_PATH

    chosen = sandbox.load_settings(settings) if settings else sandbox.Settings()
    if worker_quota is not None:
        chosen.worker_quota = worker_quota or None
    if rate_limit is not None:
        chosen.rate_limit = rate_limit or None
    shown_key = "..." if chosen.api_key else "sandbox-key"
    if run_code:
        # Anyone who has the key can run programs as this user, so the key must be random and private.
        chosen.api_key = shown_key = f"sandbox-{secrets.token_hex(20)}"
        chosen.run_code = True
    account = sandbox.Sandbox(chosen, run_code=run_code)
    try:
        listening = server.serve(account, port, seconds("--latency", latency))
    except OSError as error:
        raise RpctlError(f"Couldn't listen on port {port}: {error.strerror}", "Choose another --port.") from None
    with listening, suppress(KeyboardInterrupt):
        terminal.out(
            f"export RUNPOD_API_BASE_URL={listening.url}",
            f"export RUNPOD_API_KEY={shown_key}",
            f"export RPCTL_POD_URL='{listening.url}/proxy/{{id}}-{{port}}'",
            f"export RPCTL_VOLUME_S3_URL={listening.url}{GATEWAY_PATH}",
            f"export RUNPOD_S3_ACCESS_KEY_ID={shown_key}",
            f"export RUNPOD_S3_SECRET_ACCESS_KEY={shown_key}",
        )
        terminal.err(f"The sandbox is listening on {listening.url}. Ctrl-C stops it.")
        account.stay()
        try:
            listening.serve_forever()
        finally:
            account.shut_down()


def reset(file: File = None) -> None:
    """Empty the account and the state that --sandbox keeps.

    Example: rpctl sandbox reset
    """
    from runpod_iac import _sandbox as sandbox
    from runpod_iac._deploy.session import Session, Settings, sandbox_folder

    sandbox.reset(sandbox_folder(Session(Settings(file)).path))
    terminal.out("The sandbox is empty.")
