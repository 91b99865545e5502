"""Removes the workers that would keep answering with the code from before a save."""

from __future__ import annotations

from contextlib import suppress

from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._api.workers import list_workers
from runpod_iac._commands.restart.restart import RestartOptions, restart
from runpod_iac._deploy.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.health.fleet import version_of
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._polling import Poller
from runpod_iac._stack.model import Stack

_WAIT_SECONDS = 15.0
"""An idle worker usually stops by itself within this time, which is quicker than scaling to zero and back."""


def retire_old_workers(session: Session, stack: Stack, api: Api, address: Address, endpoint_id: str) -> None:
    live = kind_of(address).get(api, endpoint_id)
    poller = Poller(api, _WAIT_SECONDS, longest=1)
    while live and _has_old_workers(api, live):
        if not poller.turns:
            session.say(f"{address}: waiting for the workers with the old code to stop")
        if not poller.wait():
            if failures := restart(session, stack, api, [address], RestartOptions(hard=True)).failures:
                raise RpctlError(
                    f"{address} may still answer with the old code: {failures[0].message}", failures[0].remedy
                )
            return


def _has_old_workers(api: Api, live: Live) -> bool:
    # A key that may not list workers can still deploy.
    with suppress(ApiError):
        return any(worker.is_old(version_of(live)) and worker.may_serve for worker in list_workers(api, live.id))
    return False
