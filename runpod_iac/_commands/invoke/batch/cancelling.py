"""Ending the jobs of a batch that stops early."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from runpod_iac._api.errors import ApiError
from runpod_iac._api.jobs import JobGoneError, Queue
from runpod_iac._clock import Clock
from runpod_iac._commands.invoke.batch.model import Item, ResultStore, Submission
from runpod_iac._commands.invoke.batch.outcomes import Outcomes
from runpod_iac._commands.invoke.job import CANCEL_WAIT
from runpod_iac._errors import RpctlError

_THREADS = 16
# Runpod takes only ten cancels a second, and twenty at once. Running jobs end by themselves, so they get less time.
_SECONDS_FOR_QUEUED, _SECONDS_FOR_RUNNING = 60, 5
_RUNNING_CANCEL_SECONDS = 15
_WORDS = {
    "cancelled": "cancelled",
    "stopping": "being cancelled, which can take Runpod 20 seconds",
    "running": "left running, for the next run to collect",
    "unknown": "not cancelled, and may still run",
}


def cancel_jobs(
    queue: Queue, clock: Clock, submissions: list[Submission], outcomes: Outcomes, result_store: ResultStore
) -> str:
    """Cancel what is queued, and then what runs, unless a later run can collect that. Returns what became of them."""
    fates: dict[Submission, str] = dict.fromkeys(submissions, "unknown")
    lock, deadline = threading.Lock(), time.monotonic() + _SECONDS_FOR_QUEUED
    never_ran: list[Item] = []
    hides_workers = threading.Event()

    def cancel(submission: Submission) -> None:
        outcome = queue.cancel(submission.id, CANCEL_WAIT, max(deadline - time.monotonic(), 1))
        fates[submission] = {True: "cancelled", None: "stopping", False: "unknown"}[outcome]

    def cancel_if_queued(submission: Submission) -> None:
        try:
            job = queue.status(submission.id, CANCEL_WAIT)
        except ApiError as error:
            if isinstance(error, JobGoneError):
                del fates[submission]
            elif submission.started_at is None or not result_store.outlives_the_run:
                cancel(submission)
            return
        if job.status in ("IN_PROGRESS", "COMPLETED") and not job.worker_id:
            hides_workers.set()
        if job.has_ended:
            del fates[submission]
            with lock:
                outcomes.ended(submission, job)
        elif job.status == "IN_PROGRESS":
            fates[submission] = "running"
        else:
            asked_at = clock.now()
            cancel(submission)
            # A worker may have taken the job just before its cancel. Runpod is then slow to confirm.
            was_quick = fates[submission] == "cancelled" and clock.now() < asked_at + _RUNNING_CANCEL_SECONDS
            if result_store.outlives_the_run and was_quick and _never_ran(queue, submission):
                never_ran.extend(submission.wanted)

    # The newest jobs are the likeliest to be queued still.
    _for_each(cancel_if_queued, reversed(submissions), deadline)
    # If jobs that did run name no worker either, a cancelled one may have run, and the next run must say so.
    if not hides_workers.is_set():
        with suppress(RpctlError):
            result_store.withdrawn(never_ran)
    if not result_store.outlives_the_run:
        running = [submission for submission, fate in dict(fates).items() if fate == "running"]
        fates |= dict.fromkeys(running, "unknown")
        deadline = time.monotonic() + _SECONDS_FOR_RUNNING
        _for_each(cancel, running, deadline)
    counts = Counter(dict(fates).values())
    told = "; ".join(f"{counts[fate]:,} {words}" for fate, words in _WORDS.items() if counts[fate])
    return f"Unfinished jobs: {told or 'none'}."


def _never_ran(queue: Queue, submission: Submission) -> bool:
    job = queue.status(submission.id, CANCEL_WAIT)
    return job.status == "CANCELLED" and not job.worker_id and submission.started_at is None


def _for_each(act: Callable[[Submission], None], submissions: Iterable[Submission], deadline: float) -> None:
    """These are plain threads, because a pool takes no work once the interpreter has begun to exit."""
    left = deque(submissions)

    def work() -> None:
        with suppress(IndexError):
            while time.monotonic() < deadline:
                with suppress(RpctlError):
                    act(left.popleft())

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(len(left), _THREADS))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
