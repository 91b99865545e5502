"""The questions that need a container. Starting one would cost money, so they only read what already runs."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import Queue
from runpod_iac._api.workers import list_workers
from runpod_iac._commands.doctor.probe.scratch import ENDPOINT
from runpod_iac._commands.doctor.report import Result, ok, skip, warn
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.health.container_starts import read_starts, uptime_of
from runpod_iac._kinds.health.fleet import count_states
from runpod_iac._kinds.schema.kind import Kind, Live, dig
from runpod_iac._wording import counted

_POD = KINDS["pod"]
_SECONDS = 5


def questions(api: Api, objects: Mapping[Kind, list[Live]]) -> Iterator[tuple[str, Callable[[], Result]]]:
    """None of these questions fails the probe, because rpctl can work without each of their signals."""
    pod = next((live for live in objects.get(_POD, []) if live.raw.get("status") == "RUNNING"), None)
    endpoints = sorted(objects.get(ENDPOINT, []), key=lambda live: not live.values.get("workers.max"))
    queue = next((live for live in endpoints if dig(live.raw, "requestUrls.status")), None)
    for name, ask, live in (
        ("uptime", _uptime, pod),
        ("log", _log, pod),
        ("workers", _workers, next(iter(endpoints), None)),
        ("unknown-job", unknown_job, queue),
    ):
        if live:
            yield name, partial(_or_skip, ask, api, live)


def _or_skip(ask: Callable[[Api, Live], Result], api: Api, live: Live) -> Result:
    try:
        return ask(api, live)
    except ApiError as error:
        return skip(f"No answer about {live.id}: {error.message}")


def _uptime(api: Api, listed: Live) -> Result:
    live = _POD.get(api, listed.id)
    if not live or (uptime := uptime_of(live)) is None:
        return skip(f"The pod {listed.id} has no container now.")
    if uptime <= 0:
        return warn(f"The pod {live.id} reports an uptime of {uptime:g}, so only its log shows whether it stays up.")
    listing = "does not" if uptime_of(listed) is None else "does too"
    return ok(f"A read by id shows the uptime of the pod {live.id}, and the listing {listing}.")


def _log(api: Api, pod: Live) -> Result:
    if not (log := read_starts(api, pod.id, None)):
        return warn(
            f"The system log of the pod {pod.id} is empty or cannot be read.",
            "A task needs to read logs, and an apply uses them to see a restart loop. Check that the key may.",
        )
    if not log.starts:
        return warn(f"The system log of the pod {pod.id} has no line that rpctl knows as the start of a container.")
    return ok(f"The system log of the pod {pod.id} shows {counted(log.starts, 'start')} of its container.")


def _workers(api: Api, endpoint: Live) -> Result:
    workers = list_workers(api, endpoint.id, _SECONDS)
    if unknown := sorted({worker.status for worker in workers if worker.state == "unknown"}):
        return warn(f"The endpoint {endpoint.id} lists workers in a status that rpctl does not know: {unknown}.")
    states = ", ".join(f"{count} {state}" for state, count in count_states(workers).items()) or "none"
    return ok(f"With a max of {endpoint.values.get('workers.max')}, the workers of {endpoint.id} are: {states}.")


def unknown_job(api: Api, endpoint: Live) -> Result:
    """Asking for a job's status starts no worker."""
    try:
        job = Queue(api, endpoint.raw).status(str(uuid.uuid4()), _SECONDS)
    except ApiError as error:
        if isinstance(error, UnclearError) or error.status in (None, 401, 403):
            return skip(f"Couldn't ask the host that takes jobs, which checks and `invoke` need: {error.message}")
        return ok(f"A job that does not exist gives {error.status}.")
    return warn(f"A job that does not exist has the status {job.status}, where rpctl expects a 404.")
