"""Runs a task: creates its pod, watches it until the command reports an exit code, and removes it."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._api.log_events import LogLine
from runpod_iac._apply.leftovers import explain
from runpod_iac._apply.tasks.watch import PodGoneError, TimedOutError, UnreachableError, Watch
from runpod_iac._apply.tasks.wrapper import LINGER, TIMED_OUT, Request, wrapped
from runpod_iac._commands.run.pod import TaskPod
from runpod_iac._commands.run.request import refuse_if_too_large
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.signals import INTERRUPTED, stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError, StoppedError
from runpod_iac._events import Failure, Leftover
from runpod_iac._kinds.schema.capabilities import estimated_cost
from runpod_iac._kinds.schema.kind import Live, dig
from runpod_iac._kinds.shared.code_fields import CODE
from runpod_iac._kinds.task import is_function
from runpod_iac._redaction import masker
from runpod_iac._stack.model import Stack
from runpod_iac._structs import evolve
from runpod_iac._wording import listed, show_duration
from runpod_iac._workloads.costs import cost_of, leftover_for
from runpod_iac._workloads.task_runs import Run, Runs

_FAILED, _FAILED_AND_LEFT, _DONE_BUT_LEFT = 3, 4, 5
_HUNG_UP = 129
# Another task holds the lock only for as long as its create takes.
_MIN_LOCK_WAIT = 15.0


class TaskResult(Struct):
    """How a run ended, and what it left on the account."""

    address: str
    exit_code: int = 0
    failures: list[Failure] = []
    leftovers: list[Leftover] = []
    pod_left_running: str = ""
    """The id of the pod, if it was left to finish by itself."""
    has_value: bool = False
    value: Any = None
    """What a function returned. It is not masked."""

    def fail(self, exit_code: int, message: str, remedy: str = "") -> None:
        self.exit_code = exit_code
        self.failures.append(Failure(self.address, message, remedy))


def run_task(
    session: Session,
    stack: Stack,
    address: Address,
    request: Request,
    show: Callable[[LogLine], None],
    has_lost_terminal: Callable[[], bool] = bool,
) -> TaskResult:
    """Run a task that `load_task` has loaded. After the first write, errors are reported in the result."""
    session.settings = evolve(session.settings, lock_timeout=max(session.settings.lock_timeout, _MIN_LOCK_WAIT))
    masker.current().learn(request.credentials())
    with ExitStack() as lock:
        api = session.api(stack)
        ledger = lock.enter_context(session.locked(stack))
        pod = TaskPod(session, api, stack, ledger, address)
        run = _Run(api, pod, request, Runs(session, api, stack, ledger, address), show, has_lost_terminal)
        for note in pod.notes:
            session.say(note)
        if pod.other_runs:
            session.say(f"{address} also has a run in {listed(pod.other_runs)}, which is left alone.")
        if session.settings.sandbox and CODE.path in pod.values:
            if request.is_detached:
                session.host_sandbox_code_in_background()
            else:
                run.hosts_the_code = True
        return run.carry_out(unlock=lock.close)


class _Run:
    """One run of a task, from the create to the exit code, or to the moment when the pod is left to itself."""

    def __init__(
        self,
        api: Api,
        pod: TaskPod,
        request: Request,
        runs: Runs,
        show: Callable[[LogLine], None],
        has_lost_terminal: Callable[[], bool],
    ) -> None:
        self.hosts_the_code = False
        """The sandbox runs the command under this process, which must therefore stay to the end."""
        self._api = api
        self._pod = pod
        self._runs = runs
        self._show = show
        self._address = pod.address
        self._result = TaskResult(self._address)
        self._is_detached = request.is_detached
        self._has_lost_terminal = has_lost_terminal
        self._is_gone = self._must_stay = self._has_hung_up = False
        self._watch: Watch | None = None
        self._token = secrets.token_hex(8)
        self._timeout: float | None = pod.options.get("timeout")
        self._values = wrapped(pod.values, self._token, api.origin, self._timeout, request, api.redact)
        refuse_if_too_large(pod.kind, self._values, request)

    def carry_out(self, unlock: Callable[[], None]) -> TaskResult:
        stop, result = threading.Event(), self._result
        try:
            with stopping_on_signals(stop, self._api.say, on_hang_up=self._hang_up):
                went_well = self._run(self._api.stopped_by(stop), unlock)
                self._clean_up()
        except Abandoned:
            result.fail(INTERRUPTED, "Stopped at once.")
            went_well = False
        result.leftovers = self._leftovers()
        if result.leftovers and result.exit_code == (0 if went_well else _FAILED):
            result.exit_code = _DONE_BUT_LEFT if went_well else _FAILED_AND_LEFT
        return result

    def _hang_up(self) -> None:
        self._has_hung_up = True

    def _run(self, api: Api, unlock: Callable[[], None]) -> bool:
        """Create the pod and follow it. Returns whether the command reported its exit code or was left running."""
        address, result = self._address, self._result
        try:
            try:
                live = self._pod.create(api, self._values)
            finally:
                unlock()
            api.say(f"{address}: created {self._described(live)}")
            self._pod.delete_duplicates()
            self._follow(api, live)
        except StoppedError:
            result.fail(INTERRUPTED, "Interrupted.")
        except TimedOutError as error:
            result.fail(TIMED_OUT, error.message, error.remedy)
        except UnreachableError as error:
            self._must_stay = True
            result.fail(_FAILED, f"Couldn't follow {address}: {error.message}", error.remedy)
        except Exception as error:
            message, remedy = explain(error, api)
            result.fail(_FAILED, f"Couldn't run {address}: {message}", remedy or "Check the task, and try again.")
        else:
            return not result.failures
        return False

    def _follow(self, api: Api, live: Live) -> None:
        result = self._result
        watch = self._watch = Watch(api, self._address, live, self._token, self._timeout, self._show)
        try:
            with closing(watch):
                code = watch.follow(until=partial(self._should_leave, watch))
        except PodGoneError:
            if (code := self._kept_exit_code(live)) is None:
                raise
        if code is not None:
            result.exit_code = code
            api.say(f"{self._address}: the command exited with {code}")
            if code == 0 and is_function(self._pod.values):
                self._take_value(live, watch)
        elif watch.obstacle:
            result.fail(
                _FAILED,
                f"{self._address} was not started, because its pod could not remove itself and would bill for ever. "
                + watch.obstacle,
                "Run it without --detach, or use an image that has curl and ca-certificates.",
            )
        elif api.stop and api.stop.is_set():
            raise StoppedError
        else:
            self._leave(live)

    def _kept_exit_code(self, live: Live) -> int | None:
        """A laptop may sleep, or a log lag, until the pod has removed itself."""
        with suppress(RpctlError):
            if (kept := self._runs.kept(live.id)) and kept.exit_code is not None:
                whole = advice.command("logs", self._address, "--pod", live.id)
                self._api.say(f"{self._address}: its pod has gone. For the end of its log, run: {whole}")
                return kept.exit_code
        return None

    def _should_leave(self, watch: Watch) -> bool:
        """After a hang-up this process stays, unseen, for as long as nothing else would remove the pod."""
        if self._is_detached:
            return watch.has_started or bool(watch.obstacle)
        return watch.removes_itself and not self.hosts_the_code and (self._has_hung_up or self._has_lost_terminal())

    def _take_value(self, live: Live, watch: Watch) -> None:
        try:
            self._result.value = self._runs.result(Run(live.id, live), watch.output)
        except RpctlError as error:
            self._result.fail(_FAILED, error.message, error.remedy)
        else:
            self._result.has_value = True

    def _leave(self, live: Live) -> None:
        address, say = self._address, self._api.say
        self._result.pod_left_running = live.id
        self._result.exit_code = 0 if self._is_detached else _HUNG_UP
        limit = f"for {show_duration(self._timeout)} at most" if self._timeout else "with no `timeout`"
        say(f"{address} goes on running, {limit}. Its pod removes itself when the command ends.")
        if not self._pod.values.get("volumes"):
            lost = "log, exit code and result" if is_function(self._pod.values) else "log and exit code"
            say(f"It has no network volume, so its {lost} go with the pod, {LINGER} seconds after the end.")
        which = ("--pod", live.id) if self._pod.other_runs else ()
        say(f"To follow it, run: {advice.command('logs', address, *which, '--follow')}")
        say(f"To stop it, run: {advice.command('run', address, '--stop', *which)}")

    def _described(self, live: Live) -> str:
        cost = cost_of(self._address, live, self._pod.catalog)
        gpu, count = dig(live.raw, "gpu.id"), dig(live.raw, "gpu.count") or 1
        facts = [f"{count} x {gpu}" if gpu else None, live.raw.get("dataCenterId")]
        facts.append(f"${cost.hourly_min:.2f} an hour" if cost.hourly_min else None)
        return ", ".join(map(str, filter(None, [f"pod {live.id}", *facts])))

    def _clean_up(self) -> None:
        if self._must_stay or not (live := self._pod.live):
            return
        try:
            if not self._result.pod_left_running:
                self._pod.remove(on_gone=self._note_gone)
        except RpctlError as error:
            message = f"Couldn't remove the pod {live.id}: {error.message}"
            self._result.failures.append(Failure(self._address, message, error.remedy))
        self._pod.delete_duplicates()

    def _note_gone(self) -> None:
        self._is_gone = True
        self._api.say(f"{self._address}: removed pod {self._pod.live.id if self._pod.live else ''}")

    def _leftovers(self) -> list[Leftover]:
        pod, catalog = self._pod, self._pod.catalog
        leftovers = [leftover_for(self._address, live, "was not removed", catalog) for live in pod.duplicates]
        if pod.live and not (self._is_gone or self._result.pod_left_running):
            leftovers.append(leftover_for(self._address, pod.live, "was not removed", catalog))
            if self._watch and self._watch.removes_itself:
                self._api.say(f"{self._address}: the pod should remove itself within a minute of the command's end.")
        if pod.may_exist:
            cost = estimated_cost(pod.kind, pod.values, catalog).hourly_max
            message = f"may have been created; {advice.quoted('status')} shows it"
            leftovers.append(Leftover(self._address, None, message, cost))
        return leftovers
