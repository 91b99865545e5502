"""Running a command in a pod of its own, as one step of a transaction."""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from functools import cached_property

from runpod_iac._address import Address
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import SYSTEM, masked, plain_lines
from runpod_iac._apply.deleting import read_new
from runpod_iac._apply.steps.temporary import TemporaryStep
from runpod_iac._apply.tasks.watch import TimedOutError, UnreachableError, Watch
from runpod_iac._apply.tasks.wrapper import wrapped
from runpod_iac._errors import RpctlError, StateError, StoppedError
from runpod_iac._events import Event
from runpod_iac._kinds.field_types.names import with_fresh_suffix
from runpod_iac._kinds.field_types.values import Values
from runpod_iac._state.document import Intent

_LINES_KEPT = 20
_MAX_LINE_LENGTH = 2_000
_SECONDS_BETWEEN_REPORTS = 15.0


class CommandStep(TemporaryStep):
    """Runs the values of a task with the wrapper and the watcher that `rpctl run` uses."""

    _reported_at = 0.0

    @cached_property
    def _last_lines(self) -> deque[str]:
        return deque(maxlen=_LINES_KEPT)

    def intent_for(self, name: str, needs: Iterable[Address]) -> Intent:
        return super().intent_for(with_fresh_suffix(name), needs)

    def run(self, values: Values, timeout: float | None) -> str:
        """Return the pod's id once the command has succeeded. The pod is then still there."""
        api, token = self.transaction.api, secrets.token_hex(8)
        try:
            live = self.create(wrapped(values, token, api.origin, timeout, redact=api.redact))
        except (StoppedError, StateError):
            raise
        except RpctlError as error:
            raise self.refused(error) from None
        # A duplicate would run the command a second time.
        self.remove()
        self._report(f"pod {live.id}")
        try:
            with closing(Watch(api, self.write.address, live, token, timeout, self._note)) as watch:
                exit_code = watch.exit_code()
        except UnreachableError as error:
            # `run` leaves such a pod to finish, but an apply cannot go on without the result.
            raise RpctlError(error.message, "Apply again once Runpod answers.") from None
        except TimedOutError as error:
            raise self.timed_out(error) from None
        if exit_code:
            raise RpctlError(f"its command exited with {exit_code}", self.remedy())
        return live.id

    def refused(self, error: RpctlError) -> RpctlError:
        return error

    def timed_out(self, error: TimedOutError) -> RpctlError:
        return error

    def remedy(self) -> str:
        return "Its last log lines are above."

    def remove_pod(self) -> None:
        live = self.write.after
        assert live
        # A short command can end before Runpod shows its pod, and a 404 would then not mean that it is gone.
        if (left := self.shows_by - self.transaction.api.clock.now()) > 0:
            read_new(self.transaction.api, self.write.kind, live.id, left)
        self.remove(live)

    def logs(self) -> list[str]:
        return list(self._last_lines)

    def _note(self, line: LogLine) -> None:
        rows = [row[:_MAX_LINE_LENGTH] for row in plain_lines(masked(self.transaction.api, line).text) if row.strip()]
        self._last_lines.extend(f"[system] {row}" if line.source == SYSTEM else row for row in rows)
        if rows and self.transaction.api.clock.now() - self._reported_at >= _SECONDS_BETWEEN_REPORTS:
            self._report(rows[-1])

    def _report(self, message: str) -> None:
        self._reported_at = self.transaction.api.clock.now()
        self.transaction.tell(Event("waiting", str(self.address), self.action, message, self.write.id))
