"""Running a task: its pod is created, watched until the command reports, and removed whatever happens."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress

from attrs import define, evolve, field

from runpod_iac._api.client import Api
from runpod_iac._api.errors import UnclearError
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import MOST_LINES, pod_logs
from runpod_iac._apply.failures import explain
from runpod_iac._apply.writes import LAG
from runpod_iac._engine.session import Session, Settings
from runpod_iac._engine.signals import stopping_on_signals
from runpod_iac._engine.tasks import TaskPod, load_task
from runpod_iac._errors import Abandoned, RpctlError, StoppedError
from runpod_iac._events import Failure, Leftover, Listener
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.capabilities import estimated_cost
from runpod_iac._kinds.values import show_duration
from runpod_iac._operate.costs import cost_of, left
from runpod_iac._operate.deployed import known_address
from runpod_iac._operate.tailing import Tail
from runpod_iac._operate.wrapper import report_in, wrapped
from runpod_iac._stack.loader import Needs
from runpod_iac._state.document import State

TIMED_OUT = 124
INTERRUPTED = 130
_FAILED, _FAILED_AND_LEFT, _DONE_BUT_LEFT = 3, 4, 5
# Another task holds the lock only for as long as its create takes.
_LEAST_LOCK_WAIT = 15.0
_SECONDS_BETWEEN_READS = {False: 2.0, True: 10.0}
"""By whether the command has started."""


@define
class Ending:
    address: str
    exit_code: int = 0
    failures: list[Failure] = field(factory=list)
    leftovers: list[Leftover] = field(factory=list)

    def fail(self, exit_code: int, message: str, remedy: str = "") -> None:
        self.exit_code = exit_code
        self.failures.append(Failure(self.address, message, remedy))


class _TimedOutError(RpctlError):
    pass


def run_task(settings: Settings, typed: str, listener: Listener, show: Callable[[LogLine], None]) -> Ending:
    """Raises only while nothing has been sent."""
    settings = evolve(settings, lock_timeout=max(settings.lock_timeout, _LEAST_LOCK_WAIT))
    with Session(settings, listener) as session, ExitStack() as lock:
        stack = session.load(Needs(secrets=False, vars=False))
        address = known_address(typed, stack, State.blank(stack.name, stack.stage), ("task",))
        stack = load_task(session, address)
        api = session.api(stack)
        pod = TaskPod(api, stack, lock.enter_context(session.locked(stack)), address, listener)
        for note in pod.notes:
            session.say(note)
        return _Run(api, pod, show).carry_out(unlock=lock.close)


class _Run:
    def __init__(self, api: Api, pod: TaskPod, show: Callable[[LogLine], None]) -> None:
        self._api = api
        self._pod = pod
        self._show = show
        self._address = pod.address
        self._ending = Ending(self._address)
        self._is_gone = False
        self._token = secrets.token_hex(8)

    def carry_out(self, unlock: Callable[[], None]) -> Ending:
        stop, ending = threading.Event(), self._ending
        try:
            with stopping_on_signals(stop, self._api.say):
                has_reported = self._run(self._api.stopped_by(stop), unlock)
                self._clean_up()
        except Abandoned:
            ending.fail(INTERRUPTED, "Stopped at once.")
            has_reported = False
        ending.leftovers = self._leftovers()
        if ending.leftovers and ending.exit_code == (0 if has_reported else _FAILED):
            ending.exit_code = _DONE_BUT_LEFT if has_reported else _FAILED_AND_LEFT
        return ending

    def _run(self, api: Api, unlock: Callable[[], None]) -> bool:
        """Whether the command reported its exit code."""
        address, ending = self._address, self._ending
        try:
            try:
                live = self._pod.create(api, wrapped(self._pod.values, self._token))
            finally:
                unlock()
            api.say(f"{address}: created {self._described(live)}")
            self._pod.delete_duplicates()
            with closing(Tail(api)) as tail:
                ending.exit_code = _Watch(api, self._pod, live, self._token, tail, self._show).exit_code()
        except StoppedError:
            ending.fail(INTERRUPTED, "Interrupted.")
        except _TimedOutError as error:
            ending.fail(TIMED_OUT, error.message, error.remedy)
        except Exception as error:
            message, remedy = explain(error, api)
            ending.fail(_FAILED, f"Couldn't run {address}: {message}", remedy or "Check the task, and try again.")
        else:
            api.say(f"{address}: the command exited with {ending.exit_code}")
            return True
        return False

    def _described(self, live: Live) -> str:
        cost = cost_of(self._address, live, self._pod.catalog)
        gpu = live.raw.get("gpu") or {}
        facts = [f"{gpu.get('count', 1)} x {gpu['id']}" if gpu.get("id") else None, live.raw.get("dataCenterId")]
        facts.append(f"${cost.hourly_min:.2f} an hour" if cost.hourly_min else None)
        return ", ".join(map(str, filter(None, [f"pod {live.id}", *facts])))

    def _clean_up(self) -> None:
        if not (live := self._pod.live):
            return
        try:
            self._pod.remove(on_gone=self._note_gone)
        except RpctlError as error:
            message = f"Couldn't remove the pod {live.id}: {error.message}"
            self._ending.failures.append(Failure(self._address, message, error.remedy))
        self._pod.delete_duplicates()

    def _note_gone(self) -> None:
        self._is_gone = True
        self._api.say(f"{self._address}: removed pod {self._pod.live.id if self._pod.live else ''}")

    def _leftovers(self) -> list[Leftover]:
        pod, catalog = self._pod, self._pod.catalog
        remaining = [*pod.duplicates, *([pod.live] if pod.live and not self._is_gone else [])]
        leftovers = [left(self._address, live, "was not removed", catalog) for live in remaining]
        if pod.may_exist:
            cost = estimated_cost(pod.kind, pod.values, catalog).hourly_max
            leftovers.append(Leftover(self._address, None, "may have been created; `rpctl status` shows it", cost))
        return leftovers


class _Watch:
    """The log and the pod's status, until the one holds an exit code or the other rules that out."""

    def __init__(
        self, api: Api, pod: TaskPod, live: Live, token: str, tail: Tail, show: Callable[[LogLine], None]
    ) -> None:
        self._api = api
        self._pod = pod
        self._id = live.id
        self._token = token
        self._tail = tail
        self._show = show
        self._path = pod_logs(live.id)
        self._timeout: float | None = pod.options.get("timeout")
        self._created_at = self._read_at = self._alive_at = api.clock.now()
        self._started_at: float | None = None
        self._status = str(live.raw.get("status"))
        self._starts = 0
        self._blank: LogLine | None = None

    def exit_code(self) -> int:
        self._tail.add([self._path], MOST_LINES)
        while True:
            if (code := self._read(self._tail.poll(2.0).get(self._path, []))) is not None:
                return code
            if trouble := self._trouble():
                # The verdict may be in the log and not have arrived yet.
                lines = [line for _, batch in self._tail.drain([self._path]) for line in batch]
                if (code := self._read(lines)) is not None:
                    return code
                raise trouble

    def _read(self, lines: Iterable[LogLine]) -> int | None:
        for line in lines:
            report = report_in(line.text, self._token)
            # The script starts its verdict on a fresh line, and that blank is not the command's.
            if self._blank and not (report and report.exit_code is not None):
                self._show(self._blank)
            self._blank = None if line.text else line
            if text := report.before if report else line.text:
                self._show(line._replace(text=self._api.redact(text)))
            if report and report.exit_code is not None:
                return report.exit_code
            if report:
                self._started_at, self._starts = self._api.clock.now(), self._starts + 1
            if self._starts > 1:
                raise RpctlError(
                    "its container was restarted with an empty disk, so the command began again and was stopped",
                    "It may have run out of memory, or been restarted in the console. Run it again.",
                )
        return None

    def _trouble(self) -> RpctlError | None:
        now, patience = self._api.clock.now(), self._api.wait_timeout
        if refusal := self._tail.feeds[self._path].refusal:
            return refusal
        if now - self._read_at >= _SECONDS_BETWEEN_READS[self._started_at is not None]:
            self._read_status()
        if self._status == "ERROR" or (self._status in ("EXITED", "gone") and self._read_at - self._alive_at >= LAG):
            what = "was deleted" if self._status == "gone" else f"ended as {self._status}"
            remedy = "See its log above. The image must exist and have /bin/sh, and nobody may stop the pod."
            return RpctlError(f"its pod {what} before the command reported an exit code", remedy)
        if self._started_at is None:
            if now - self._created_at >= patience:
                message = f"its pod is still {self._status} after {show_duration(patience)}"
                return RpctlError(message, "If it only needs longer, raise --wait-timeout.")
        elif self._timeout and now - self._started_at >= self._timeout:
            message = f"{self._pod.address} timed out: it did not finish within {show_duration(self._timeout)}."
            return _TimedOutError(message, "If it only needs longer, raise its `timeout`.")
        elif not (feed := self._tail.feeds[self._path]).was_opened and now - self._started_at >= patience:
            cause = f" ({feed.error.message})" if feed.error else ""
            return RpctlError(f"its log cannot be read{cause}, so its end would never be seen", "Try again later.")
        return None

    def _read_status(self) -> None:
        with suppress(UnclearError):
            live = self._pod.kind.get(self._api, self._id)
            self._status = str(live.raw.get("status")) if live else "gone"
        self._read_at = self._api.clock.now()
        if self._status not in ("EXITED", "gone"):
            self._alive_at = self._read_at
        if self._status == "RUNNING" and self._started_at is None:
            self._started_at = self._read_at
