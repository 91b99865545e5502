"""What a batch does with a job that has ended, was refused or was lost."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from runpod_iac._api.jobs import Job
from runpod_iac._commands.invoke.batch.model import Item, Result, ResultStore, Submission, named, sent_again
from runpod_iac._commands.invoke.batch.packing import Packing, Verdict, split
from runpod_iac._commands.invoke.batch.window import Window
from runpod_iac._errors import RpctlError

_MAX_LOSSES = 10


class Outcomes:
    """Saves the results of a job, and puts its other inputs back in the window. It counts for the progress bar."""

    def __init__(self, window: Window, packing: Packing, result_store: ResultStore, say: Callable[[str], None]) -> None:
        self._window, self._packing, self._result_store, self._say = window, packing, result_store, say
        self._has_explained_no_output = False
        self.is_stopping = False
        self.done = self.failed = 0
        self.in_doubt: set[int] = set()

    def ended(self, submission: Submission, job: Job) -> None:
        if job.status == "CANCELLED" and submission.is_inherited:
            verdict = Verdict([], [], submission.wanted, "the job was cancelled")
        elif submission.is_pack and job.status != "CANCELLED":
            verdict = self._packing.read(submission, job)
        else:
            self._packing.note_worker(job.worker_id)
            verdict = Verdict([Result(item.index, job.output, job.failure) for item in submission.wanted], [], [])
            if job.output == [] and not (self._packing.is_possible or self._has_explained_no_output):
                self._has_explained_no_output = True
                self._say(
                    f"The output of {named([submission.items[0].index])} is an empty list. If the handler is a "
                    "generator, start Runpod's SDK with `return_aggregate_stream`, or what it yields is not kept."
                )
        self._settle(submission, verdict)

    def rejected(self, submission: Submission, reason: str) -> None:
        """Runpod will never take the job as it is."""
        if submission.is_pack:
            split(submission)
            self.not_run(submission)
        else:
            error = f"Runpod refused the job: {reason}"
            self._settle(submission, Verdict([Result(submission.items[0].index, error=error)], [], []))

    def not_run(self, submission: Submission) -> None:
        self._settle(submission, Verdict([], submission.wanted, []))

    def lost(self, submission: Submission, reason: str) -> None:
        for item in submission.items:
            item.losses += 1
        if any(item.losses >= _MAX_LOSSES for item in submission.items):
            self._window.remove(submission)
            raise RpctlError(
                f"Sent {named(item.index for item in submission.wanted)} {_MAX_LOSSES} times with no result: {reason}.",
                "Check the network and Runpod's status page, and that nobody purges the endpoint's queue.",
            )
        self._settle(submission, Verdict([], [], submission.wanted, reason))

    def save(self, results: Sequence[Result]) -> None:
        self._result_store.save(results)
        self.done += len(results)
        self.failed += sum(result.error is not None for result in results)

    def _settle(self, submission: Submission, verdict: Verdict) -> None:
        self._window.remove(submission)
        self.save(verdict.results)
        self._result_store.withdrawn(verdict.not_run)
        if verdict.in_doubt and not self.is_stopping:
            self._doubt(verdict.in_doubt, verdict.reason)
        self._window.put_back([*verdict.in_doubt, *verdict.not_run])

    def _doubt(self, items: list[Item], reason: str) -> None:
        self._result_store.mark_in_doubt(items)
        self.in_doubt.update(item.index for item in items)
        self._say(sent_again((item.index for item in items), reason))
