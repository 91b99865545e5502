"""Checking an endpoint's release, while workers of the release before it may still answer.

Runpod replaces workers one by one, and standby workers can stay on the old release for a long time. So a check cannot
wait until all are new. It asks at once, and counts an answer only if a worker of the new release gave it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import PAUSED, Job, JobGoneError, Queue, error_in
from runpod_iac._api.workers import WORKER_HEADER, Worker, list_workers
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.checks import (
    CheckTimeoutError,
    Patience,
    ask,
    describe_reply,
    excerpt,
    excerpt_of_failure,
    require_text,
    url_of_check,
)
from runpod_iac._kinds.fleet import count_states
from runpod_iac._kinds.job_input import job_input
from runpod_iac._polling import Poller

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
_LONGEST_REST = 120.0


class _Release:
    """Tells an answer of the new release from one of the old. An endpoint's first release has no old workers."""

    def __init__(self, api: Api, endpoint_id: str, patience: Patience, *, is_first: bool) -> None:
        self._api = api
        self._endpoint_id = endpoint_id
        self._patience = patience
        self._is_first = is_first
        self._before: dict[str, Worker] = {}
        self._old_ids: set[str] = set()
        self._rests = Poller(api, longest=_LONGEST_REST)

    def _workers(self) -> dict[str, Worker]:
        while not self._is_first:
            try:
                return {each.id: each for each in list_workers(self._api, self._endpoint_id, self._patience.left)}
            except ApiError as error:
                if not isinstance(error, UnclearError) and error.status != 429:
                    raise
                self._patience.wait(f"its workers could not be listed: {error.message}")
        return {}

    def note_workers(self) -> None:
        """Call this before each request, because an old worker may answer it and then leave the list."""
        self._before = self._workers()
        self._old_ids -= self._before.keys()
        self._old_ids |= {worker.id for worker in self._before.values() if worker.is_stale}

    def gave_answer(self, worker_id: str) -> bool:
        """Whether the latest answer came from the new release. `worker_id` is empty if the answer names no worker."""
        if worker_id in self._old_ids:
            return False
        after = self._workers()
        if worker := after.get(worker_id) or self._before.get(worker_id):
            return not worker.is_stale
        listed = [*self._before.values(), *after.values()]
        if not (old := [worker for worker in listed if worker.is_stale]):
            return True
        # Nobody is named, so each old worker must have been out of service throughout, and a new one in service.
        stayed_out = all(not each.is_working and self._before.get(each.id) == after.get(each.id) for each in old)
        # A worker with no container cannot have answered. A stopped one may have woken, unless another is named.
        if worker_id or all(each.state in ("throttled", "pulling") for each in old):
            return stayed_out
        return stayed_out and any(each.status in ("RUNNING", "IDLE") and not each.is_stale for each in listed)

    def let_old_workers_go(self, because: str) -> None:
        """Wait longer each time, or until none of them works: requests that keep coming would keep them warm."""
        until = self._api.clock.now() + self._rests.next_pause()
        self._patience.wait(because)
        while self._api.clock.now() < until and any(w.is_stale and w.is_working for w in self._workers().values()):
            self._patience.wait(because)

    def affinity(self) -> dict[str, str]:
        """Headers that ask a load balancer for a new worker, once an old one has been in the way."""
        new = [worker for worker in self._before.values() if not worker.is_stale] if self._rests.turns else []
        choices = [worker.id for worker in new if worker.is_working]
        choices += [f"strict-resume {worker.id}" for worker in new if worker.state == "stopped"]
        return {WORKER_HEADER: choices[0]} if choices and choices[0].isprintable() else {}

    @contextmanager
    def explaining_timeouts(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except CheckTimeoutError as error:
            new: list[Worker] = []
            with suppress(ApiError):
                new = [w for w in list_workers(self._api, self._endpoint_id, self._patience.left) if not w.is_stale]
            states = ", ".join(f"{count} {state}" for state, count in count_states(new).items())
            remedy = "If it only needs longer, as a large image or a wait for a GPU can, raise the check's `timeout`."
            if any(worker.state == "restarting" for worker in new):
                advice, remedy = "", "Its container keeps failing. Fix the image or its settings, and apply again."
            message = f"{error.message} (new workers: {states})" if states else error.message
            raise CheckTimeoutError(message, f"{advice} {remedy}".strip()) from None


def check_queue(api: Api, live: Live, check: Json, *, is_first: bool) -> None:
    input = job_input(check["input"], "the check's `input`")
    queue, patience = Queue(api, live.raw), Patience(api, check)
    release = _Release(api, live.id, patience, is_first=is_first)
    with release.explaining_timeouts():
        while True:
            release.note_workers()
            if not (job := _run(queue, input, patience)):
                continue
            if release.gave_answer(job.worker_id):
                return _judge(api, check, queue, job, patience)
            is_anonymous_failure = job.failure and not job.worker_id
            release.let_old_workers_go(excerpt(api, str(job.failure)) if is_anonymous_failure else _ONLY_OLD)


def _run(queue: Queue, input: Json, patience: Patience) -> Job | None:
    """The job once it has ended. If it was not taken or was lost, this waits for the next attempt and returns None."""
    try:
        job = queue.submit(input, grace=_SUBMIT_GRACE, timeout=patience.for_request)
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
    text = output if isinstance(output, str) else "" if output is None else json.dumps(output, ensure_ascii=False)
    require_text(api, check, text)


def check_balancer(api: Api, live: Live, base: str, check: Json, *, is_first: bool) -> None:
    patience = Patience(api, check)
    release = _Release(api, live.id, patience, is_first=is_first)
    with release.explaining_timeouts(PING_ADVICE):
        while True:
            release.note_workers()
            response = ask(api, url_of_check(base, check), patience, with_key=True, headers=release.affinity())
            if not response:
                continue
            status, worker_id = response.status_code, response.headers.get(WORKER_HEADER, "").strip()
            has_not_started = _START_FAILED_HEADER in response.headers
            if (status == 200 or worker_id or has_not_started) and not release.gave_answer(worker_id):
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
