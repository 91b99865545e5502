"""Follows a task's log and its pod, until the log has an exit code or can no longer get one."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import CONTAINER, MAX_LINES, SYSTEM, container_starts, masked, pod_logs, recent_lines
from runpod_iac._api.tailing import Tail
from runpod_iac._apply.tasks.output import Output
from runpod_iac._apply.tasks.pod_status import GONE, PodStatus
from runpod_iac._apply.tasks.wrapper import GRACE, LINGER, Report, ReportType, report_in
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._wording import show_duration

_MAX_POLL_SECONDS = 2.0
_SECONDS_BEFORE_RENEWING = LINGER / 4
"""The exit code must be read before the pod removes itself, even if one connection has silently died."""
_SECONDS_OF_REFUSALS = 10.0
_STARTS_IN_A_LOOP = 3
_LINES_IN_FINAL_READ = 100


class TimedOutError(RpctlError):
    """The command ran for longer than the task's timeout."""


class PodGoneError(RpctlError):
    """The pod was deleted, and its log with it, before the exit code was read."""


class UnreachableError(RpctlError):
    """Neither the log nor the pod can be read. The command may be fine, so the pod is left to remove itself."""


class Watch:
    """Shows the log of one run, and decides when the run is over."""

    def __init__(
        self, api: Api, address: Address, live: Live, token: str, timeout: float | None, show: Callable[[LogLine], None]
    ) -> None:
        self.removes_itself = False
        """Whether the command has started under a script that is able to remove the pod."""
        self.obstacle = ""
        """Why the pod cannot remove itself, once the script has said so."""
        self.output = Output(token)
        self._api = api
        self._address = address
        self._timeout = timeout
        self._token = token
        self._show = show
        self._path = pod_logs(live.id)
        self._status = PodStatus(api, kind_of(address), live)
        self._tail = Tail(api, _SECONDS_BEFORE_RENEWING)
        self._tail.add([self._path], MAX_LINES)
        self._feed = self._tail.feeds[self._path]
        self._created_at = api.clock.now()
        self._started_at: float | None = None
        self._log_unreadable_since: float | None = None
        self._reported_at: dict[ReportType, float] = {}
        self._container_starts = self._command_starts = 0
        self._has_printed = False
        self._should_leave: Callable[[], bool] = bool

    @property
    def has_started(self) -> bool:
        return ReportType.START in self._reported_at

    def close(self) -> None:
        self._tail.close()
        self._status.close()

    def exit_code(self) -> int:
        """Wait for the command's exit code. Raises RpctlError if none will come."""
        code = self.follow(until=lambda: False)
        assert code is not None
        return code

    def follow(self, until: Callable[[], bool]) -> int | None:
        """Like `exit_code`, but returns None as soon as `until` is true."""
        self._should_leave = until
        while (code := self._read(self._tail.poll(self._seconds_to_wait()).get(self._path, []))) is None:
            if until():
                return None
            self._status.refresh()
            if self._failure():
                # The exit code may be in the log and not have arrived yet.
                if (code := self._final_read()) is not None:
                    break
                if failure := self._failure():
                    raise failure
        if ReportType.TIMEOUT in self._reported_at:
            raise self._timed_out()
        return code

    def _seconds_to_wait(self) -> float:
        left = self._seconds_left()
        return left if left is not None and 0 < left < _MAX_POLL_SECONDS else _MAX_POLL_SECONDS

    def _seconds_left(self) -> float | None:
        if not (self._timeout and self._started_at):
            return None
        return self._started_at + self._timeout - self._api.clock.now()

    def _final_read(self) -> int | None:
        for _, lines in self._tail.drain([self._path]):
            if (code := self._read(lines)) is not None:
                return code
        self._status.refresh(at_once=True)
        # A new connection can have lines that an old one has not been sent yet.
        for line in recent_lines(self._api, self._path, CONTAINER, _LINES_IN_FINAL_READ) or ():
            if (report := report_in(line.text, self._token)) and report.type not in self._reported_at:
                self._note(report)
                if report.type is ReportType.EXIT:
                    return report.exit_code
        return None

    # The log

    def _read(self, lines: Iterable[LogLine]) -> int | None:
        for line in lines:
            if line.source == SYSTEM:
                self._container_starts += len(container_starts([line]))
                self._show(masked(self._api, line))
                continue
            (printed, report), self._has_printed = self.output.take(line), True
            for each in printed:
                self._show(each)
            self._command_starts += bool(report and report.type is ReportType.START)
            if self._command_starts > 1:
                raise RpctlError(
                    "its container was restarted with an empty disk, so the command began again and was stopped",
                    "It may have run out of memory, or been restarted in the console. Run it again.",
                )
            if report:
                self._note(report)
            if report and report.type is ReportType.EXIT:
                return report.exit_code
            if report and self._should_leave():
                break
        return None

    def _note(self, report: Report) -> None:
        if report.type in self._reported_at:
            return
        self._reported_at[report.type] = self._api.clock.now()
        if report.type is ReportType.START:
            self._started_at = self._api.clock.now()
            self.removes_itself = self._reported_at.keys().isdisjoint({ReportType.STAYS, ReportType.OFFLINE})
        elif report.type is ReportType.OFFLINE:
            self._api.say(
                f"Warning: the pod of {self._address} got no answer from Runpod's API. If that lasts, it cannot remove "
                f"itself, and bills until it is removed. {advice.quoted('status')} shows whether it is still there."
            )
        elif report.type is ReportType.STAYS:
            self.obstacle = report.before.strip() or "Its script does not say why."
            if not self._should_leave():
                self._api.say(
                    f"Warning: the pod of {self._address} cannot remove itself. {self.obstacle} "
                    "If rpctl is killed, the pod will keep billing."
                )

    # Reasons to stop waiting

    def _failure(self) -> RpctlError | None:
        now = self._api.clock.now()
        self._log_unreadable_since = (self._log_unreadable_since or now) if self._feed.error else None
        # The script's START report is more exact, but the log may not show it.
        if self._started_at is None and self._status.has_been_up:
            self._started_at = now
        if (timed_out_at := self._reported_at.get(ReportType.TIMEOUT)) is not None:
            return self._timed_out() if now - timed_out_at >= GRACE + _MAX_POLL_SECONDS else None
        if self._status.may_have_ended:
            return self._ended() if self._status.has_ended else self._unreadable(now)
        return self._not_started(now) or self._overdue() or self._unreadable(now)

    def _ended(self) -> RpctlError:
        word = self._status.word
        if word != GONE:
            remedy = "See its log above. The image must exist and have /bin/sh, and nobody may stop the pod."
            return RpctlError(f"its pod ended as {word} before the command reported an exit code", remedy)
        never_read = "" if self._feed.was_opened else ", and Runpod never sent a line of its log"
        return PodGoneError(
            f"its pod was deleted before the command's exit code could be read{never_read}",
            f"The pod removes itself {LINGER} seconds after the command ends, so the command may have finished. "
            "Check its results before you run it again.",
        )

    def _not_started(self, now: float) -> RpctlError | None:
        if self.has_started:
            return None
        if self._container_starts >= _STARTS_IN_A_LOOP:
            return RpctlError(
                f"its container was started {self._container_starts} times, and the command never began",
                "See its log above. The image must be for linux/amd64 and have /bin/sh.",
            )
        may_be_running = self._started_at is not None and (self._has_printed or self._feed.error)
        if may_be_running or now - self._created_at < self._api.wait_timeout:
            return None
        return RpctlError(
            f"its pod is still starting after {show_duration(self._api.wait_timeout)}, and the command has not begun",
            "If the image only needs longer to be pulled, raise --wait-timeout.",
        )

    def _overdue(self) -> RpctlError | None:
        """Enforce the timeout in case the script has not done so, or the log does not show that it has."""
        if (left := self._seconds_left()) is None or left > 0:
            return None
        if not self._feed.error:
            return self._timed_out()
        return self._no_log("and its timeout has passed") if left <= -LINGER else None

    def _unreadable(self, now: float) -> RpctlError | None:
        if self._log_unreadable_since is None:
            return None
        seconds, timeout = now - self._log_unreadable_since, self._api.wait_timeout
        if not self._feed.was_opened and seconds >= min(_SECONDS_OF_REFUSALS, timeout) and self._feed.refusal:
            return self._feed.refusal
        if seconds < timeout:
            return None
        if not (self.removes_itself or (self._timeout and self._started_at)):
            return self._no_log("so its end would never be seen")
        if now - (self._status.unreadable_since or now) < timeout:
            return None
        if not self.removes_itself:
            return self._no_log("nor can its pod")
        return UnreachableError(
            f"neither its log nor its pod could be read for {show_duration(timeout)}{self._cause()}",
            "The command was left to run, and its pod removes itself when it ends.",
        )

    def _cause(self) -> str:
        return f" ({self._feed.error.message})" if self._feed.error else ""

    def _no_log(self, consequence: str) -> RpctlError:
        remedy = "The command may have finished. Check its results before you run it again."
        return RpctlError(f"its log cannot be read{self._cause()}, {consequence}", remedy)

    def _timed_out(self) -> TimedOutError:
        message = f"{self._address} timed out: it did not finish within {show_duration(self._timeout or 0)}."
        return TimedOutError(message, "If it only needs longer, raise its `timeout`.")
