"""Runs a task: creates its pod, watches it until the command reports an exit code, and removes it."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

from attrs import define, evolve, field

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api
from runpod_iac._api.log_events import LogLine
from runpod_iac._apply.leftovers import explain
from runpod_iac._apply.tasks.watch import TimedOutError, UnreachableError, Watch
from runpod_iac._apply.tasks.wrapper import TIMED_OUT, wrapped
from runpod_iac._commands.run.pod import TaskPod, load_task
from runpod_iac._deploy.session import Session, Settings
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError, StoppedError
from runpod_iac._events import Failure, Leftover, Listener
from runpod_iac._kinds.schema.capabilities import estimated_cost
from runpod_iac._kinds.schema.kind import Live, dig
from runpod_iac._stack.loader import Needs
from runpod_iac._state.document import State
from runpod_iac._terminal.opening import INTERRUPTED
from runpod_iac._workloads.lookup import cost_of, known_address, left

_FAILED, _FAILED_AND_LEFT, _DONE_BUT_LEFT = 3, 4, 5
# Another task holds the lock only for as long as its create takes.
_MIN_LOCK_WAIT = 15.0


@define
class TaskResult:
    """How a run ended, and what it left on the account."""

    address: str
    exit_code: int = 0
    failures: list[Failure] = field(factory=list)
    leftovers: list[Leftover] = field(factory=list)

    def fail(self, exit_code: int, message: str, remedy: str = "") -> None:
        self.exit_code = exit_code
        self.failures.append(Failure(self.address, message, remedy))


def run_task(settings: Settings, typed: str, listener: Listener, show: Callable[[LogLine], None]) -> TaskResult:
    """Run the task that `typed` names. After the first write, errors are reported in the result."""
    settings = evolve(settings, lock_timeout=max(settings.lock_timeout, _MIN_LOCK_WAIT))
    with Session(settings, listener) as session, ExitStack() as lock:
        stack = session.load(Needs(secrets=False, vars=False))
        address = known_address(typed, stack, State.blank(stack.name, stack.stage), ("task",))
        stack = load_task(session, address)
        api = session.api(stack)
        pod = TaskPod(session, api, stack, lock.enter_context(session.locked(stack)), address)
        for note in pod.notes:
            session.say(note)
        return _Run(api, pod, show).carry_out(unlock=lock.close)


class _Run:
    """One run of a task, from the create to the exit code."""

    def __init__(self, api: Api, pod: TaskPod, show: Callable[[LogLine], None]) -> None:
        self._api = api
        self._pod = pod
        self._show = show
        self._address = pod.address
        self._result = TaskResult(self._address)
        self._is_gone = self._must_stay = False
        self._watch: Watch | None = None
        self._token = secrets.token_hex(8)

    def carry_out(self, unlock: Callable[[], None]) -> TaskResult:
        stop, result = threading.Event(), self._result
        try:
            with stopping_on_signals(stop, self._api.say):
                has_reported = self._run(self._api.stopped_by(stop), unlock)
                self._clean_up()
        except Abandoned:
            result.fail(INTERRUPTED, "Stopped at once.")
            has_reported = False
        result.leftovers = self._leftovers()
        if result.leftovers and result.exit_code == (0 if has_reported else _FAILED):
            result.exit_code = _DONE_BUT_LEFT if has_reported else _FAILED_AND_LEFT
        return result

    def _run(self, api: Api, unlock: Callable[[], None]) -> bool:
        """Create the pod and follow it. Returns whether the command reported its exit code."""
        address, result = self._address, self._result
        try:
            try:
                values = wrapped(self._pod.values, self._token, api.origin, self._pod.options.get("timeout"))
                live = self._pod.create(api, values)
            finally:
                unlock()
            api.say(f"{address}: created {self._described(live)}")
            self._pod.delete_duplicates()
            self._watch = Watch(api, address, live, self._token, self._pod.options.get("timeout"), self._show)
            with closing(self._watch):
                result.exit_code = self._watch.exit_code()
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
            api.say(f"{address}: the command exited with {result.exit_code}")
            return True
        return False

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
        leftovers = [left(self._address, live, "was not removed", catalog) for live in pod.duplicates]
        if pod.live and not self._is_gone:
            leftovers.append(left(self._address, pod.live, "was not removed", catalog))
            if self._watch and self._watch.removes_itself:
                self._api.say(f"{self._address}: the pod should remove itself within a minute of the command's end.")
        if pod.may_exist:
            cost = estimated_cost(pod.kind, pod.values, catalog).hourly_max
            message = f"may have been created; {advice.quoted('status')} shows it"
            leftovers.append(Leftover(self._address, None, message, cost))
        return leftovers
