"""Checking an endpoint's release, while workers of the release before it may still answer."""

from __future__ import annotations

import json
from contextlib import suppress

import httpx

from runpod_iac._api import balancers
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import PAUSED, Job, JobGoneError, Queue, error_in
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.job_input import job_input
from runpod_iac._kinds.health.checks import (
    CheckDeadline,
    describe_reply,
    excerpt,
    excerpt_of_failure,
    require_text,
    url_of_check,
)
from runpod_iac._kinds.health.rollout import Release, Result
from runpod_iac._kinds.schema.kind import Live

_START_FAILED_HEADER = "X-Rpctl-Start-Failed"
"""The bootstrap sets this header on its reply when the user's code could not start."""
_ONLY_OLD = "only workers of the old release answered"
# An interrupted run may be killed within seconds, so these two waits together must not hold up its rollback.
_SUBMIT_GRACE, _CANCEL_WAIT = 0.7, 0.4


def check_queue(api: Api, live: Live, check: Json, release: Release) -> None:
    input, queue = job_input(check["input"], "the check's `input`"), Queue(api, live.raw)
    with release.checking(check) as deadline:
        while True:
            release.before_request()
            if not (job := _run(queue, input, deadline, check.get("ttl"))):
                continue
            output = _output_of(queue, job, deadline)
            failure, text = job.failure or error_in(output), _text_of(output)
            if not release.is_new_answer(job.worker_id, Result.FAILED if failure else _result_of_text(check, text)):
                release.wait_for_old_workers(excerpt(api, failure) if failure and not job.worker_id else _ONLY_OLD)
            elif failure:
                raise RpctlError(f"the job failed: {excerpt_of_failure(api, failure)}")
            else:
                return require_text(api, check, text)


def _run(queue: Queue, input: Json, deadline: CheckDeadline, ttl: float | None) -> Job | None:
    """Send a job and return it when it has ended. If the job was lost, pause and return None."""

    def wait_for_queue(refusal: ApiError) -> None:
        (deadline.wait_while_paused if refusal.status == PAUSED else deadline.wait)(refusal.message)

    def wait_for_job(job: Job) -> None:
        deadline.wait(f"the job is still {job.status}" if job.status else "the job's status is not known")

    try:
        job = queue.submit(input, wait_for_queue, grace=_SUBMIT_GRACE, timeout=lambda: deadline.for_request, ttl=ttl)
        return queue.follow(
            job, wait_for_job, lambda id: queue.status(id, deadline.left), lambda id: queue.cancel(id, _CANCEL_WAIT)
        )
    except (UnclearError, JobGoneError) as error:
        # Unlike a user's job, a check's job may run twice.
        deadline.wait(error.message)
        return None


def _output_of(queue: Queue, job: Job, deadline: CheckDeadline) -> object:
    if not job.failure and job.output in (None, []) and job.id:
        # A generator's output is only in its stream, unless the handler asks for it to be collected.
        with suppress(ApiError):
            return queue.last_chunks(job.id, [], deadline.left) or job.output
    return job.output


def _text_of(output: object) -> str:
    return output if isinstance(output, str) else "" if output is None else json.dumps(output, ensure_ascii=False)


def _result_of_text(check: Json, reply: str) -> Result:
    return Result.PASSED if (check.get("contains") or "") in reply else Result.WRONG_TEXT


def check_balancer(api: Api, base: str, check: Json, release: Release) -> None:
    url = url_of_check(base, check)
    with release.checking(check, balancers.PING_ADVICE) as deadline:
        while True:
            release.before_request()
            if not (response := balancers.ask(api, url, deadline.left, deadline.wait, headers=release.affinity())):
                continue
            result, worker_id = _result_of_reply(check, response), balancers.worker_of(response)
            if balancers.is_denied(response):
                raise RpctlError(describe_reply(api, check, response), balancers.NO_PERMISSION_ADVICE)
            if result is Result.NOT_READY and not worker_id:
                wait = deadline.wait_while_paused if response.status_code == PAUSED else deadline.wait
                wait(describe_reply(api, check, response))
            elif not release.is_new_answer(worker_id, result):
                release.wait_for_old_workers(_ONLY_OLD)
            elif result is Result.NOT_READY:
                deadline.wait(describe_reply(api, check, response))
            elif _START_FAILED_HEADER in response.headers:
                raise RpctlError(excerpt_of_failure(api, response.text))
            elif result is Result.FAILED:
                raise RpctlError(describe_reply(api, check, response))
            else:
                return require_text(api, check, response.text)


def _result_of_reply(check: Json, response: httpx.Response) -> Result:
    if _START_FAILED_HEADER in response.headers:
        return Result.FAILED
    if response.status_code == 200:
        return _result_of_text(check, response.text)
    # Runpod calls only workers that have reported ready, so real callers would get this error too.
    is_error = response.status_code in (401, 403) or (response.is_server_error and not balancers.is_starting(response))
    return Result.FAILED if is_error and balancers.worker_of(response) else Result.NOT_READY
