"""Polls the status of a task's pod in a thread, so that a slow or rate-limited answer does not delay the log."""

from __future__ import annotations

import threading

from runpod_iac._api.client import Api
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.schema.kind import Kind, Live, dig
from runpod_iac._polling import Poller

GONE = "gone"
_SECONDS_TO_CONFIRM_END = 10.0
"""How long a pod must seem to have ended before rpctl believes it. A new pod can briefly be unknown or EXITED."""
_MIN_UPTIME = 3
"""A container in a crash loop also has an uptime, of about zero."""
_USUAL_ANSWER_SECONDS = 0.5
_LONGEST_PAUSE = 60.0
_PAUSE_PER_SECOND_OF_AGE = 1 / 60
"""A long run is asked about less often, because the whole account shares one rate limit."""


class PodStatus:
    """The pod's latest status. A failed read keeps the previous status, so that it cannot end a healthy task."""

    def __init__(self, api: Api, kind: Kind, live: Live) -> None:
        self.word = str(live.raw.get("status"))
        """The status that Runpod reports, or GONE."""
        self.has_ended = False
        self.has_been_up = False
        self.unreadable_since: float | None = None
        self._closed = threading.Event()
        self._api = api.stopped_by(self._closed)
        self._kind = kind
        self._id = live.id
        self._pauses = Poller(api, first=1, longest=10)
        self._due_at = api.clock.now() + self._pauses.next_pause()
        self._began_at = api.clock.now()
        self._ended_since: float | None = None
        self._reader: threading.Thread | None = None
        self._bug: Exception | None = None

    @property
    def may_have_ended(self) -> bool:
        return self._ended_since is not None

    def refresh(self, *, at_once: bool = False) -> None:
        """Start a reading if one is due, and wait a moment for it."""
        if self._bug:
            raise self._bug
        is_reading = self._reader and self._reader.is_alive()
        if not is_reading and (at_once or self._api.clock.now() >= self._due_at):
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()
            self._reader.join(_USUAL_ANSWER_SECONDS)

    def close(self) -> None:
        self._closed.set()

    def _read(self) -> None:
        try:
            self._note(self._kind.get(self._api, self._id))
        except RpctlError:
            self.unreadable_since = self.unreadable_since or self._api.clock.now()
        except Exception as error:
            self._bug = error
        now = self._api.clock.now()
        least = 0 if self.may_have_ended else min((now - self._began_at) * _PAUSE_PER_SECOND_OF_AGE, _LONGEST_PAUSE)
        self._due_at = now + max(self._pauses.next_pause(), least)

    def _note(self, live: Live | None) -> None:
        now, uptime = self._api.clock.now(), dig(live.raw, "runtime.uptime") if live else None
        self.word, self.unreadable_since = str(live.raw.get("status")) if live else GONE, None
        if self.word not in (GONE, "EXITED", "ERROR"):
            self._ended_since = None
            self.has_been_up |= isinstance(uptime, int | float) and uptime >= _MIN_UPTIME
            return
        if self._ended_since is None:
            self._ended_since = now
            self._pauses.hurry()
        self.has_ended = self.word == "ERROR" or now - self._ended_since >= _SECONDS_TO_CONFIRM_END
