"""Following a task's log and its pod, until the log holds an exit code or something rules that out."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from runpod_iac._api.client import Api
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import CONTAINER, MOST_LINES, SYSTEM, container_starts, masked, pod_logs, recent_lines
from runpod_iac._commands.run.pod import TaskPod
from runpod_iac._commands.run.pod_status import GONE, PodStatus
from runpod_iac._commands.run.wrapper import GRACE, LINGER, News, Report, report_in
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import show_duration
from runpod_iac._kinds.schema.kind import Live
from runpod_iac._workloads.tailing import Tail

_LONGEST_POLL = 2.0
_SECONDS_BEFORE_RENEWING = LINGER / 4
"""The exit code must be read before the pod removes itself, even if one connection has silently died."""
_SECONDS_OF_REFUSALS = 10.0
_STARTS_IN_A_LOOP = 3
_LINES_IN_LAST_LOOK = 100


class TimedOutError(RpctlError):
    """The command ran for longer than the task's timeout."""


class LostSightError(RpctlError):
    """Runpod cannot be asked about a command that may be running well. Its pod must be left to remove itself."""


class Watch:
    """Shows the log of one run, and decides when the run is over."""

    def __init__(self, api: Api, pod: TaskPod, live: Live, token: str, show: Callable[[LogLine], None]) -> None:
        self.removes_itself = False
        """Whether the command has started under a script that is able to remove the pod."""
        self._api = api
        self._address = pod.address
        self._timeout: float | None = pod.options.get("timeout")
        self._token = token
        self._show = show
        self._path = pod_logs(live.id)
        self._status = PodStatus(api, pod.kind, live)
        self._tail = Tail(api, _SECONDS_BEFORE_RENEWING)
        self._tail.add([self._path], MOST_LINES)
        self._feed = self._tail.feeds[self._path]
        self._created_at = api.clock.now()
        self._started_at: float | None = None
        self._log_unreadable_since: float | None = None
        self._reported_at: dict[News, float] = {}
        self._container_starts = self._command_starts = 0
        self._has_printed = False
        self._blank: LogLine | None = None

    def close(self) -> None:
        self._tail.close()
        self._status.close()

    def exit_code(self) -> int:
        """Raises RpctlError if the command gives none."""
        while (code := self._read(self._tail.poll(self._seconds_to_wait()).get(self._path, []))) is None:
            self._status.refresh()
            if self._trouble():
                # The exit code may be in the log and not have arrived yet.
                if (code := self._last_look()) is not None:
                    break
                if trouble := self._trouble():
                    raise trouble
        if News.TIMEOUT in self._reported_at:
            raise self._timed_out()
        return code

    def _seconds_to_wait(self) -> float:
        left = self._seconds_left()
        return left if left is not None and 0 < left < _LONGEST_POLL else _LONGEST_POLL

    def _seconds_left(self) -> float | None:
        if not (self._timeout and self._started_at):
            return None
        return self._started_at + self._timeout - self._api.clock.now()

    def _last_look(self) -> int | None:
        for _, lines in self._tail.drain([self._path]):
            if (code := self._read(lines)) is not None:
                return code
        self._status.refresh(at_once=True)
        # A new connection can have lines that an old one has not been sent yet.
        for line in recent_lines(self._api, self._path, CONTAINER, _LINES_IN_LAST_LOOK) or ():
            if (report := report_in(line.text, self._token)) and report.news not in self._reported_at:
                self._note(report)
                if report.news is News.EXIT:
                    return report.exit_code
        return None

    # The log

    def _read(self, lines: Iterable[LogLine]) -> int | None:
        for line in lines:
            if line.source == SYSTEM:
                self._container_starts += len(container_starts([line]))
                self._show(masked(self._api, line))
                continue
            report, self._has_printed = report_in(line.text, self._token), True
            # The script prints the exit code on a fresh line, and that blank is not the command's.
            if self._blank and not (report and report.news is News.EXIT):
                self._show(self._blank)
            self._blank = None if line.text else line
            text = report.before if report else line.text
            if text and not (report and report.news is News.STAYS):
                self._show(line._replace(text=text))
            self._command_starts += bool(report and report.news is News.START)
            if self._command_starts > 1:
                raise RpctlError(
                    "its container was restarted with an empty disk, so the command began again and was stopped",
                    "It may have run out of memory, or been restarted in the console. Run it again.",
                )
            if report:
                self._note(report)
            if report and report.news is News.EXIT:
                return report.exit_code
        return None

    def _note(self, report: Report) -> None:
        if report.news in self._reported_at:
            return
        self._reported_at[report.news] = self._api.clock.now()
        if report.news is News.START:
            self._started_at, self.removes_itself = self._api.clock.now(), News.STAYS not in self._reported_at
        elif report.news is News.STAYS:
            self._api.say(
                f"Warning: the pod of {self._address} cannot remove itself. {report.before.strip()} "
                "If rpctl is killed, the pod will keep billing."
            )

    # Reasons to stop waiting

    def _trouble(self) -> RpctlError | None:
        now = self._api.clock.now()
        self._log_unreadable_since = (self._log_unreadable_since or now) if self._feed.error else None
        # The script's own report is better, but the log may not show it.
        if self._started_at is None and self._status.has_been_up:
            self._started_at = now
        if (timed_out_at := self._reported_at.get(News.TIMEOUT)) is not None:
            return self._timed_out() if now - timed_out_at >= GRACE + _LONGEST_POLL else None
        if self._status.may_have_ended:
            return self._ended() if self._status.has_ended else self._unreadable(now)
        return self._not_started(now) or self._overdue() or self._unreadable(now)

    def _ended(self) -> RpctlError:
        word = self._status.word
        if word != GONE:
            remedy = "See its log above. The image must exist and have /bin/sh, and nobody may stop the pod."
            return RpctlError(f"its pod ended as {word} before the command reported an exit code", remedy)
        never_read = "" if self._feed.was_opened else ", and Runpod never sent a line of its log"
        return RpctlError(
            f"its pod was deleted before the command's exit code could be read{never_read}",
            f"The pod removes itself {LINGER} seconds after the command ends, so the command may have finished. "
            "Check its results before you run it again.",
        )

    def _not_started(self, now: float) -> RpctlError | None:
        if News.START in self._reported_at:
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
        """The script enforces the timeout. This is for when it has not, or the log does not show it."""
        if (left := self._seconds_left()) is None or left > 0:
            return None
        if not self._feed.error:
            return self._timed_out()
        return self._no_log("and its timeout has passed") if left <= -LINGER else None

    def _unreadable(self, now: float) -> RpctlError | None:
        if self._log_unreadable_since is None:
            return None
        seconds, patience = now - self._log_unreadable_since, self._api.wait_timeout
        if not self._feed.was_opened and seconds >= min(_SECONDS_OF_REFUSALS, patience) and self._feed.refusal:
            return self._feed.refusal
        if seconds < patience:
            return None
        if not (self.removes_itself or (self._timeout and self._started_at)):
            return self._no_log("so its end would never be seen")
        if now - (self._status.unreadable_since or now) < patience:
            return None
        if not self.removes_itself:
            return self._no_log("nor can its pod")
        return LostSightError(
            f"neither its log nor its pod could be read for {show_duration(patience)}{self._cause()}",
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
