"""The thread that sends a batch's jobs and collects their results, however slowly the caller takes those."""

from __future__ import annotations

import contextvars
import heapq
import math
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import NoReturn

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError, NotSentError, TooLargeError, UnclearError
from runpod_iac._api.jobs import PAUSED, Job, JobGoneError, Queue
from runpod_iac._commands.invoke.batch.cancelling import cancel_jobs
from runpod_iac._commands.invoke.batch.model import ResultStore, Submission, named
from runpod_iac._commands.invoke.batch.outcomes import Outcomes
from runpod_iac._commands.invoke.batch.packing import Packing
from runpod_iac._commands.invoke.batch.window import Window
from runpod_iac._commands.invoke.job import NEW_ENDPOINT_SECONDS, SUBMIT_GRACE, longest_wait, overdue
from runpod_iac._errors import RpctlError, StoppedError
from runpod_iac._polling import Poller
from runpod_iac._wording import show_duration
from runpod_iac._workloads.lookup import Deployed

# Enough to reach the rate limits when a request takes a third of a second.
_MAX_SUBMITS, _MAX_POLLS = 32, 64
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_LOSSES_OF_AN_OUTAGE = 3
_BAD_INPUT = (400, 413, 422)


class Dispatcher:
    """Each request runs on a thread of its own and hands its answer back, so only `run`'s thread makes decisions."""

    def __init__(self, api: Api, endpoint: Deployed, result_store: ResultStore, say: Callable[[str], None]) -> None:
        self._stop, self.wake, self.has_news = threading.Event(), threading.Event(), threading.Event()
        self._api, self._endpoint, self._result_store, self._say = (
            api.stopped_by(self._stop),
            endpoint,
            result_store,
            say,
        )
        self._queue = Queue(self._api, endpoint.live.raw)
        self._packing = Packing(self._api, endpoint, say)
        self.window = Window(self._packing)
        self.outcomes = Outcomes(self.window, self._packing, result_store, say)
        self._answers: SimpleQueue[tuple[bool, Submission, Job | Exception]] = SimpleQueue()
        self._requests: Counter[bool] = Counter()
        """How many are out, by whether they submit a job."""
        self._polls: list[tuple[float, int, Submission]] = []
        self._tie_breaker = count()
        self._backoff = Poller(api, first=0.5, longest=30)
        self._held_until = 0.0
        self._lost_in_a_row = 0
        self._moved_at = api.clock.now()
        self._missing_since: float | None = None
        self.error: Exception | None = None
        self.is_over = False

    def stop(self) -> None:
        self._stop.set()
        self.wake.set()

    def run(self, is_abandoned: Callable[[], bool]) -> None:
        try:
            with suppress(StoppedError):
                while not (self._stop.is_set() or is_abandoned()) and self._step():
                    self._rest()
        except Exception as error:
            self.error = error
        try:
            self._wind_down()
        except Exception as error:
            self.error = self.error or error
        finally:
            self.is_over = True
            self.has_news.set()

    def _step(self) -> bool:
        """Do what is due, and return whether anything is left."""
        self.wake.clear()
        window, has_all_inputs = self.window, self.window.has_all_inputs
        if not (window.submissions or self._held_until):
            # Waiting for the caller's inputs is not waiting for Runpod.
            self._moved_at = self._api.clock.now()
        while not self._answers.empty():
            is_submit, submission, answer = self._answers.get()
            self._requests[is_submit] -= 1
            (self._submitted if is_submit else self._polled)(submission, answer)
        now = self._api.clock.now()
        while inherited := window.next_inherited():
            inherited.accepted_at = now
            heapq.heappush(self._polls, (now, next(self._tie_breaker), inherited))
        # After a refusal, jobs go one at a time until one is accepted, so that an outage puts few inputs in doubt.
        most = 1 if self._held_until else _MAX_SUBMITS
        while now >= self._held_until and self._requests[True] < most and (new := window.next_submission(now)):
            self._ask(new, is_submit=True)
        while self._polls and self._polls[0][0] <= now and self._requests[False] < _MAX_POLLS:
            self._ask(heapq.heappop(self._polls)[2], is_submit=False)
        self.has_news.set()
        return bool(window.submissions) or window.has_waiting or not has_all_inputs

    def _rest(self) -> None:
        now = self._api.clock.now()
        held = self._held_until if self.window.has_waiting and self._held_until > now else math.inf
        seconds = min(self._polls[0][0] if self._polls else math.inf, held) - now
        if self._requests.total() or self.window.is_filling or seconds == math.inf:
            # The sandbox's clock must not skip ahead of what is really going on.
            self.wake.wait(min(max(seconds, 0.01), _SHORTEST_PAUSE / 2))
        else:
            with suppress(StoppedError):
                self._api.clock.sleep(min(max(seconds, _SHORTEST_PAUSE / 2), _LONGEST_PAUSE), self.wake)

    def _ask(self, submission: Submission, *, is_submit: bool) -> None:
        def request() -> None:
            answer: Job | Exception
            try:
                answer = self._submit(submission) if is_submit else self._queue.status(submission.id)
            except Exception as error:
                answer = error
            self._answers.put((is_submit, submission, answer))
            self.wake.set()

        threading.Thread(target=contextvars.copy_context().run, args=[request], daemon=True).start()
        self._requests[is_submit] += 1

    def _submit(self, submission: Submission) -> Job:
        """The store hears of the job just before and just after its request, so a kill leaves little in doubt."""
        queue = self._queue.guarded_by(lambda: self._result_store.sending(submission.items))
        job = queue.submit(self._packing.input_of(submission), _raise, grace=SUBMIT_GRACE)
        submission.id, submission.accepted_at = job.id, self._api.clock.now()
        if job.id:
            self._result_store.accepted(submission)
        return job

    def _submitted(self, submission: Submission, answer: Job | Exception) -> None:
        if isinstance(answer, Job):
            self._held_until, self._missing_since, self._lost_in_a_row = 0, None, 0
            self._backoff.hurry()
            self._seen(submission, answer)
        elif not isinstance(answer, ApiError):
            self._give_up_on(submission, answer)
        elif isinstance(answer, UnclearError):
            self.outcomes.lost(submission, answer.message)
            self._lost_in_a_row += 1
            if self._lost_in_a_row >= _LOSSES_OF_AN_OUTAGE:
                # Each further try may run an input once more, so these pauses grow twice as fast.
                self._hold(answer, pauses=2)
        elif answer.status in _BAD_INPUT:
            self.outcomes.rejected(submission, answer.message)
        else:
            self.outcomes.not_run(submission)
            if not self._is_transient(answer):
                raise self._refusal(answer)
            self._hold(answer)

    def _is_transient(self, refusal: ApiError) -> bool:
        if refusal.status == 404:
            # The job host learns late of a new endpoint. After that, a 404 means that the endpoint has been deleted.
            self._missing_since = self._missing_since or self._api.clock.now()
            return self._api.clock.now() < self._missing_since + NEW_ENDPOINT_SECONDS
        return refusal.status in (PAUSED, 429) or (isinstance(refusal, NotSentError) and refusal.is_transient)

    def _hold(self, cause: ApiError, pauses: int = 1) -> None:
        now = self._api.clock.now()
        if now - self._moved_at >= self._api.wait_timeout:
            raise self._refusal(cause)
        if not (self._backoff.turns or isinstance(cause, UnclearError)):
            self._say(f"Waiting for {self._endpoint.address} to accept jobs: {cause.message}")
        if now >= self._held_until:
            self._held_until = now + sum(self._backoff.next_pause() for _ in range(pauses))

    def _refusal(self, error: ApiError) -> RpctlError:
        remedy = error.remedy or f"See {advice.quoted('status')}."
        return RpctlError(f"{self._endpoint.address} takes no jobs: {error.message}", remedy)

    def _give_up_on(self, submission: Submission, error: Exception) -> NoReturn:
        if not submission.id:
            self.outcomes.not_run(submission)
        raise error

    def _polled(self, submission: Submission, answer: Job | Exception) -> None:
        if isinstance(answer, Job):
            self._seen(submission, answer)
        elif isinstance(answer, JobGoneError):
            self._moved_at = self._api.clock.now()
            self.outcomes.lost(submission, "Runpod no longer knows the job, or its result has expired")
        elif isinstance(answer, TooLargeError):
            self._seen(submission, Job.of({"status": "FAILED", "error": answer.message}, submission.id))
        elif isinstance(answer, UnclearError):
            self._poll_later(submission, f" The last request failed: {answer.message}.")
        else:
            raise answer

    def _seen(self, submission: Submission, job: Job) -> None:
        if job.has_ended or job.status == "IN_PROGRESS":
            self._moved_at = self._api.clock.now()
            self.window.note_started(submission, self._moved_at)
        elif job.status == "IN_QUEUE" and submission.started_at:
            # Its worker was lost, so its time to run starts anew.
            submission.started_at = self._api.clock.now()
        if job.has_ended:
            self.outcomes.ended(submission, job)
        else:
            self._poll_later(submission)

    def _poll_later(self, submission: Submission, trouble: str = "") -> None:
        now = self._api.clock.now()
        if now - self._moved_at >= self._api.wait_timeout:
            logs = advice.quoted("logs", self._endpoint.address)
            raise RpctlError(
                f"No job of the batch was seen to run for {show_duration(self._api.wait_timeout)}.{trouble}",
                f"See {advice.quoted('status')} and {logs}, or raise --wait-timeout.",
            )
        if submission.started_at and now - submission.started_at >= longest_wait(self._api, self._endpoint):
            raise overdue(self._api, self._endpoint, submission.id)
        # A result is late by at most this share of its job's age. Few jobs can be polled more often than many.
        share = min(0.03 * len(self.window.submissions), 0.5)
        pause = min(max((now - submission.accepted_at) * share, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        heapq.heappush(self._polls, (now + pause, next(self._tie_breaker), submission))

    def _wind_down(self) -> None:
        """Wait for the requests that are out, since a job cannot be cancelled without its id, and then cancel."""
        self._stop.set()
        self.outcomes.is_stopping, unclear = True, []
        for _ in range(self._requests.total()):
            _, submission, answer = self._answers.get()
            with suppress(RpctlError):
                if isinstance(answer, Job) and answer.has_ended:
                    self.outcomes.ended(submission, answer)
                elif isinstance(answer, UnclearError) and not submission.id:
                    unclear += [item.index for item in submission.items]
                elif not submission.id:
                    self.outcomes.not_run(submission)
        if unclear:
            self._say(f"Runpod may have accepted {named(unclear)}, but named no job that could be cancelled.")
        if submissions := [submission for submission in self.window.submissions if submission.id]:
            queue = Queue(self._api.stopped_by(None), self._endpoint.live.raw)
            self._say(cancel_jobs(queue, self._api.clock, submissions, self.outcomes, self._result_store))


def _raise(refusal: ApiError) -> NoReturn:
    raise refusal
