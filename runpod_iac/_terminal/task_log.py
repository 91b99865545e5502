"""Prints the log of a task's run and how it ended, from its pod or, once that is gone, from its volume."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TypeVar

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import MAX_LINES, SYSTEM, masked
from runpod_iac._apply.tasks.output import Output
from runpod_iac._apply.tasks.wrapper import token_of
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._terminal import terminal
from runpod_iac._terminal.logs import log_lines
from runpod_iac._terminal.results import Results
from runpod_iac._wording import listed
from runpod_iac._workloads.logs import Follower, Logged, Origin, Workload, recent
from runpod_iac._workloads.task_runs import Run, Runs

_T = TypeVar("_T")
_MAX_SHOWN_RESULT = 2000


class TaskLog:
    """The log of one run."""

    def __init__(self, api: Api, runs: Runs, pod_id: str | None) -> None:
        self._api, self._runs, self._address = api, runs, runs.address
        self._run = runs.choose(pod_id)
        self._output = Output(token_of(self._run.live.values) if self._run.live else "")
        self._workload = Workload(runs.address, self._run.id, self._printed)
        if not pod_id and (others := [run.id for run in runs.with_pods() if run.id != self._run.id]):
            api.say(f"This is the run in the pod {self._run.id}. For {listed(others)}, pass --pod.")

    def show(self, tail: int, *, follow: bool) -> None:
        for lines in self._read(tail, follow=follow):
            terminal.out(*log_lines(lines))
        if (code := self._output.exit_code) is not None:
            self._api.say(f"{self._address}: the command exited with {code}")
        elif not self._run.live:
            self._api.say(f"{self._address}: the pod {self._run.id} is gone, and the command left no exit code.")
        if code == 0 and (result := self._output.result).has_begun:
            text = self._api.redact(json.dumps(result.value, ensure_ascii=False)) if result.is_whole() else ""
            if 0 < len(text) <= _MAX_SHOWN_RESULT:
                terminal.out(f"{self._address} returned: {text}")
            else:
                self._api.say(f"For its result, run: {self._advice('--result')}")

    def show_result(self, results: Results, *, follow: bool) -> None:
        for lines in self._read(100 if follow else 0, follow=follow):
            terminal.err(*log_lines(lines))
        if (code := self._output.exit_code) == 0:
            results.value(self._runs.result(self._run, self._output))
        elif code is None and self._run.live:
            remedy = f"To wait for it, run: {self._advice('--result', '--follow')}"
            raise RpctlError(f"{self._address} is still running, so it has no result yet.", remedy)
        else:
            how = "was ended with its pod" if code is None else f"exited with {code}"
            raise RpctlError(f"{self._address} {how}, so it has no result.", f"For its log, run: {self._advice()}")

    def _advice(self, *flags: str) -> str:
        return advice.command("logs", self._address, "--pod", self._run.id, *flags)

    def _printed(self, lines: Iterable[LogLine]) -> list[LogLine]:
        return [each for line in lines for each in ([line] if line.source == SYSTEM else self._output.take(line)[0])]

    def _read(self, tail: int, *, follow: bool) -> Iterable[list[Logged]]:
        if not self._run.live:
            yield self._from_volume(tail)
        elif follow:
            yield from self._followed(tail)
        else:
            try:
                # The reports at the end of the log must not count among the lines that were asked for.
                yield _last(recent(self._api, self._workload, MAX_LINES), tail)
            except RpctlError:
                if self._pod_now():
                    raise
                yield self._from_volume(tail)

    def _pod_now(self) -> Live | None:
        self._run = Run(self._run.id, kind_of(self._address).get(self._api, self._run.id))
        return self._run.live

    def _followed(self, tail: int) -> Iterable[list[Logged]]:
        with Follower(self._api, [self._workload], max(tail, 1)) as follower:
            while follower.workloads and self._output.exit_code is None and not terminal.lost:
                yield follower.poll()
        if not follower.workloads and self._output.exit_code is None:
            self._run = Run(self._run.id, None)
            try:
                self._from_volume(0)
            except RpctlError as error:
                self._api.say(f"{error.message} {error.remedy}")

    def _from_volume(self, tail: int) -> list[Logged]:
        ended = f"{self._address} is not running. Its run in the pod {self._run.id} has ended"
        try:
            kept = self._runs.kept(self._run.id)
        except RpctlError as error:
            message = f"{ended}, and the log on its volume cannot be read: {error.message.rstrip('.')}."
            raise RpctlError(message, error.remedy) from None
        if not self._runs.volumes:
            remedy = "With a network volume in its `volumes`, a task keeps its log, exit code and result there."
            raise RpctlError(f"{ended}, and its log went with the pod.", remedy)
        if not kept:
            remedy = "Its container may never have started, or newer runs have taken the room for logs."
            raise RpctlError(f"{ended}, and {listed(self._runs.volumes)} has no log of it.", remedy)
        self._output = Output(kept.token)
        lines = _last(self._printed(self._runs.kept_lines(kept)), tail)
        self._output.exit_code = kept.exit_code
        return [Logged(Origin(self._workload, ""), masked(self._api, line)) for line in lines]


def _last(lines: list[_T], count: int) -> list[_T]:
    return lines[-count:] if count else []
