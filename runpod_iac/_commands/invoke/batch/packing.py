"""Putting several inputs of a function in one job, and reading its answer. `bootstrap/packs.py` is the other side."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError
from runpod_iac._api.jobs import Job, readable
from runpod_iac._api.workers import list_workers
from runpod_iac._commands.invoke.batch.model import Item, Result, Submission
from runpod_iac._commands.invoke.job import job_timeout
from runpod_iac._kinds.field_types.code import Carrier
from runpod_iac._kinds.health.fleet import version_of
from runpod_iac._polling import Poller
from runpod_iac._workloads.lookup import Deployed

_PACK, _RESULTS = "rpctl.pack", "rpctl.results"
_FIRST_BOOTSTRAP_WITH_PACKS = 2
_MAX_SLOTS = 1000

# A worker idles for about a second after each job, so long packs waste the least. But no result of a pack is seen
# before its end. So the first packs are cut off early, and later ones grow with the age of the batch.
_FIRST_SIZE, _FIRST_SECONDS = 250, 1.8
_SHORTEST_SECONDS, _LONGEST_SECONDS = 10, 30
_MAX_SIZE, _MAX_BYTES = 5000, 2_000_000
# Three packs for each slot are in memory: one that runs, one that is queued, and one that is being filled.
_MAX_ITEMS_IN_MEMORY, _MAX_BYTES_IN_MEMORY = 60_000, 48_000_000
_SPLIT_INTO = 8

# Packs wait until old workers have answered no job for the first of these times, but no longer than the second.
_OLD_WORKERS_QUIET, _OLD_WORKERS_LONGEST = 10, 120
_LISTING_SECONDS = 10
# A failed job has only a text. Deployed bootstraps send these two, so they are part of the protocol.
RESULT_REFUSED, START_FAILED = "Runpod did not take the result", "The code failed to start"
_LOST = re.compile(rf"executionTimeout|timed out after \d+ retr|{RESULT_REFUSED}")
_REASONS = {
    "late": "the pack ran out of time",
    "large": "the result did not fit in the pack",
    "crash": "the worker died while it ran several jobs",
}


class Verdict(NamedTuple):
    """What became of the inputs of a job."""

    results: list[Result]
    not_run: list[Item]
    in_doubt: list[Item]
    reason: str = ""


class Packing:
    """Knows whether the endpoint takes packs just now, and how large they should be."""

    def __init__(self, api: Api, endpoint: Deployed, say: Callable[[str], None]) -> None:
        self._api, self._endpoint, self._say = api, endpoint, say
        bootstrap, concurrency = _function_of(endpoint)
        self.is_possible = bootstrap >= _FIRST_BOOTSTRAP_WITH_PACKS
        if bootstrap and not self.is_possible:
            say(
                f"An earlier rpctl deployed {endpoint.address}, so each input takes a job of its own. "
                "After its code is next changed, several inputs share a job, which is faster."
            )
        self.slots = max(min(endpoint.live.values["workers.max"] * concurrency, _MAX_SLOTS), 1)
        """How many jobs the endpoint is known to run at once."""
        self.max_bytes = min(_MAX_BYTES, _MAX_BYTES_IN_MEMORY // (3 * self.slots))
        self._max_size = self._ceiling = min(_MAX_SIZE, _MAX_ITEMS_IN_MEMORY // (3 * self.slots))
        self._timeout = job_timeout(endpoint)
        self._pauses = Poller(api, first=5, longest=600)
        self._old_workers: set[str] | None = None
        self._off_until = 0.0
        self._seconds = self._count = 0.0

    def is_on(self) -> bool:
        """A worker of an old release may not know packs, and would call its function with the pack as an argument.

        So packs wait while such workers take jobs. The listing is read once, as it spends the management API's quota,
        and it can show an old worker that never takes one.
        """
        if self.is_possible and self._old_workers is None:
            self._old_workers = self._list_old_workers()
            if self._old_workers:
                self._pause("Workers of an old release are still up")
        return self.is_possible and self._api.clock.now() >= self._off_until

    def _list_old_workers(self) -> set[str]:
        live = self._endpoint.live
        with suppress(ApiError):
            workers = list_workers(self._api, live.id, _LISTING_SECONDS)
            return {worker.id for worker in workers if worker.may_serve and worker.is_old(version_of(live))}
        return set()

    def note_worker(self, id: str) -> None:
        """This worker has ended a job of the batch."""
        if id in (self._old_workers or ()):
            until = min(self._api.clock.now() + _OLD_WORKERS_QUIET, self._pauses.started + _OLD_WORKERS_LONGEST)
            self._off_until = max(self._off_until, until)

    def _pause(self, reason: str) -> None:
        if not self._pauses.turns:
            self._say(f"{reason}, so for now each input takes a job of its own.")
        if (now := self._api.clock.now()) >= self._off_until:
            self._off_until = now + self._pauses.next_pause() + self._pauses.next_pause()

    @property
    def is_measured(self) -> bool:
        return self._count > 0

    @property
    def _target_seconds(self) -> float:
        age = self._api.clock.now() - self._pauses.started
        return min(max(age / 4, _SHORTEST_SECONDS), _LONGEST_SECONDS, self._timeout / 4)

    def _size_for(self, seconds: float) -> int:
        return max(min(int(seconds * self._count / max(self._seconds, 1e-6)), self._ceiling), 1)

    @property
    def full_size(self) -> int:
        return self._size_for(self._target_seconds) if self.is_measured else min(_FIRST_SIZE, self._ceiling)

    def size(self, unfinished: int) -> int:
        """Every slot gets its share of the inputs that are left, unless a share is not worth a job."""
        return min(self.full_size, max(-(-unfinished // self.slots), self._size_for(_FIRST_SECONDS)))

    def input_of(self, submission: Submission) -> Json:
        inputs: list[Json] = [json.loads(item.body) for item in submission.items]
        if not submission.is_pack:
            return inputs[0]
        seconds = min(1.5 * self._target_seconds if self.is_measured else _FIRST_SECONDS, self._timeout / 3)
        return {_PACK: {"inputs": inputs, "seconds": seconds, "timeout": self._timeout}}

    def read(self, submission: Submission, job: Job) -> Verdict:
        """Only an answer in the form of a pack's is taken for results. Any other could be an old worker's."""
        if not (answer := _answer_in(job)):
            return self._without_answer(submission, job)
        entries, results, in_doubt, reason = answer[_RESULTS], [], [], ""
        if entries:
            self._measure(len(submission.items), len(entries), answer.get("seconds"))
        for item, entry in zip(submission.items, entries, strict=False):
            again = entry.get("again")
            if not item.is_wanted:
                continue
            if again in _REASONS and (not item.is_suspect if again == "crash" else len(submission.items) > 1):
                item.largest_pack, item.is_suspect = 1, again == "crash"
                in_doubt.append(item)
                reason = _REASONS[again]
            else:
                error = readable(entry["error"]) if "error" in entry else None
                results.append(Result(item.index, entry.get("output"), error))
        return Verdict(results, [item for item in submission.items[len(entries) :] if item.is_wanted], in_doubt, reason)

    def _measure(self, sent: int, run: int, seconds: object) -> None:
        if isinstance(seconds, int | float) and seconds > 0:
            self._seconds, self._count = self._seconds / 2 + seconds, self._count / 2 + run
        # A worker also cuts a pack short when its results grow large, and what it did not run was sent in vain.
        self._ceiling = min(2 * (run if run < sent else self._ceiling), self._max_size)

    def _without_answer(self, submission: Submission, job: Job) -> Verdict:
        failure, items = job.failure or "", submission.wanted
        is_lost = job.status == "TIMED_OUT" or bool(_LOST.search(failure))
        if is_lost and len(submission.items) == 1:
            return Verdict([Result(items[0].index, error=failure)], [], [])
        split(submission)
        if not is_lost:
            self._pause("A worker did not answer a pack of inputs")
            if _PACK in failure or failure.startswith(START_FAILED) or (job.output and not failure):
                return Verdict([], items, [])
        return Verdict([], [], items, "the pack ended without its results")


def split(submission: Submission) -> None:
    """Send these inputs in smaller packs next time, and in the end as they are, so that a bad one stands alone."""
    for item in submission.items:
        item.largest_pack = -(-len(submission.items) // _SPLIT_INTO) if len(submission.items) > 1 else 0


def _function_of(endpoint: Deployed) -> tuple[int, int]:
    """The version of the bootstrap if the endpoint runs a `function`, or else 0, and its `concurrency`."""
    if not (isinstance(code := endpoint.live.values.get("code"), Carrier) and code.release):
        return 0, 1
    from runpod_iac._code.carrier import launch_in

    launch = launch_in(code.env)
    is_function = code.release.entry_field == "function"
    return launch.bootstrap_version if launch and is_function else 0, code.release.concurrency


def _answer_in(job: Job) -> Json | None:
    answer: Any = job.error or job.output
    if isinstance(job.error, str):
        with suppress(ValueError, RecursionError):
            answer = json.loads(job.error)
    if isinstance(answer, list) and len(answer) == 1:
        # The SDK collects what a generator yields.
        answer = answer[0]
    entries = answer.get(_RESULTS) if isinstance(answer, dict) else None
    return answer if isinstance(entries, list) and all(isinstance(each, dict) for each in entries) else None
