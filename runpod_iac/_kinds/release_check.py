"""Checking an endpoint's release, while workers of the release before it may still answer."""

from __future__ import annotations

import json
from contextlib import suppress

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import PAUSED, Job, JobGoneError, Queue, error_in
from runpod_iac._api.workers import WORKER_HEADER
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.checks import (
    Patience,
    ask,
    describe_reply,
    excerpt,
    excerpt_of_failure,
    require_text,
    url_of_check,
)
from runpod_iac._kinds.job_input import job_input
from runpod_iac._kinds.rollout import Release, release_of

PING_ADVICE = (
    "Runpod sends requests only to a worker that answers 200 at /ping, on the port in PORT_HEALTH or PORT, "
    "and bills one that never does."
)
NO_PERMISSION_ADVICE = "Calling an endpoint is a permission of its own: grant it to the API key."

_START_FAILED_HEADER = "X-Rpctl-Start-Failed"
"""On the reply of the bootstrap, when the code that it should run could not start."""
_ONLY_OLD = "only workers of the old release answered"
# An interrupted run may be killed within seconds, so these two waits together must not hold up its rollback.
_SUBMIT_GRACE, _CANCEL_WAIT = 0.7, 0.4


def check_queue(api: Api, live: Live, check: Json, previous: Live | None) -> None:
    input = job_input(check["input"], "the check's `input`")
    queue, release = Queue(api, live.raw), release_of(api, live, check, previous)
    with release.explaining_timeouts():
        while True:
            release.note_workers()
            if not (job := _run(queue, input, release, check.get("ttl"))):
                continue
            if release.gave_answer(job.worker_id, is_good=not job.failure and _holds(check, _text_of(job.output))):
                return _judge(api, check, queue, job, release.patience)
            is_anonymous_failure = job.failure and not job.worker_id
            release.let_old_workers_go(excerpt(api, str(job.failure)) if is_anonymous_failure else _ONLY_OLD)


def _run(queue: Queue, input: Json, release: Release, ttl: float | None) -> Job | None:
    """The job once it has ended. If it was not taken or was lost, this waits for the next attempt and returns None."""
    patience = release.patience
    try:
        job = queue.submit(input, grace=_SUBMIT_GRACE, timeout=patience.for_request, ttl=ttl)
    except ApiError as error:
        if error.status == PAUSED:
            patience.wait_while_paused(error.message)
        # The job host can learn of a new endpoint later than the API does.
        elif isinstance(error, UnclearError) or error.status in (404, 429):
            patience.wait(error.message)
        else:
            raise
        return None
    try:
        while not job.has_ended:
            patience.wait(f"the job is still {job.status}" if job.status else "the job's status is not known")
            with suppress(UnclearError):
                job = queue.status(job.id, patience.left)
                if job.status and not job.has_ended:
                    release.note_unfinished(job.worker_id)
    except JobGoneError as error:
        patience.wait(error.message)
        return None
    except RpctlError:
        queue.cancel(job.id, _CANCEL_WAIT)
        raise
    return job


def _judge(api: Api, check: Json, queue: Queue, job: Job, patience: Patience) -> None:
    output = job.output
    if not job.failure and output in (None, []) and job.id:
        # A generator's output is only in its stream, unless the handler asks for it to be collected.
        with suppress(ApiError):
            output = queue.last_chunks(job.id, [], patience.left) or output
    if failure := job.failure or error_in(output):
        raise RpctlError(f"the job failed: {excerpt_of_failure(api, failure)}")
    require_text(api, check, _text_of(output))


def _text_of(output: object) -> str:
    return output if isinstance(output, str) else "" if output is None else json.dumps(output, ensure_ascii=False)


def _holds(check: Json, reply: str) -> bool:
    return (check.get("contains") or "") in reply


def check_balancer(api: Api, live: Live, base: str, check: Json, previous: Live | None) -> None:
    release = release_of(api, live, check, previous)
    with release.explaining_timeouts(PING_ADVICE):
        while True:
            release.note_workers()
            patience = release.patience
            response = ask(api, url_of_check(base, check), patience, with_key=True, headers=release.affinity())
            if not response:
                continue
            status, worker_id = response.status_code, response.headers.get(WORKER_HEADER, "").strip()
            has_not_started = _START_FAILED_HEADER in response.headers
            is_good = status == 200 and _holds(check, response.text)
            if (status == 200 or worker_id or has_not_started) and not release.gave_answer(worker_id, is_good=is_good):
                release.let_old_workers_go(_ONLY_OLD)
            elif status == 200:
                return require_text(api, check, response.text)
            elif has_not_started:
                raise RpctlError(excerpt_of_failure(api, response.text))
            elif status in (401, 403):
                raise RpctlError(describe_reply(api, check, response), "" if worker_id else NO_PERMISSION_ADVICE)
            elif status == PAUSED and not worker_id:
                patience.wait_while_paused(describe_reply(api, check, response))
            else:
                patience.wait(describe_reply(api, check, response))
