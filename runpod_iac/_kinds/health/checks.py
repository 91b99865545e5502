"""What all checks share when they run: their deadline, and how they quote a reply. Also the check of a pod."""

from __future__ import annotations

from collections.abc import Callable

import httpx

from runpod_iac._api.balancers import ask
from runpod_iac._api.client import Api, Json
from runpod_iac._errors import RpctlError
from runpod_iac._polling import Poller
from runpod_iac._wording import show_duration

_MAX_PAUSE_SECONDS = 10.0
_MAX_QUOTE_LENGTH = 300
_MAX_QUOTED_LINES = 20
_MAX_EXTENSION_SECONDS = 90.0


class CheckTimeoutError(RpctlError):
    """A check ran out of time before it passed or failed."""


class CheckDeadline:
    """The time that one check has, and the pauses between its attempts."""

    def __init__(self, api: Api, check: Json) -> None:
        self._api = api
        self._timeout = check["timeout"]
        self._poller = Poller(api, self._timeout, longest=_MAX_PAUSE_SECONDS)
        self._hard_deadline = self._poller.deadline + min(_MAX_EXTENSION_SECONDS, api.wait_timeout)

    @property
    def left(self) -> float:
        """The seconds that are left. It is at least 1, so that the last attempt has time to finish."""
        return max(self._poller.left, 1)

    @property
    def for_request(self) -> float:
        return min(self.left, self._api.request_timeout)

    def wait(self, because: str) -> None:
        if not self._poller.wait():
            raise CheckTimeoutError(f"it did not pass within {show_duration(self._timeout)}: {because}")

    def wait_while_paused(self, because: str) -> None:
        """Wait and restart the timeout. A release should not fail because Runpod is slow to unpause an endpoint."""
        self._poller.deadline = min(self._api.clock.now() + _MAX_PAUSE_SECONDS + self._timeout, self._hard_deadline)
        self.wait(because)


def check_url(api: Api, base: str, check: Json, *, with_key: bool, is_new: Callable[[], bool] = lambda: True) -> None:
    """Ask until the path answers 200. Nothing is asked until `is_new` says that the old container has gone."""
    deadline = CheckDeadline(api, check)
    while True:
        if not is_new():
            deadline.wait("the old container is still serving")
        elif response := ask(api, url_of_check(base, check), deadline.left, deadline.wait, with_key=with_key):
            if response.status_code == 200:
                return require_text(api, check, response.text)
            deadline.wait(describe_reply(api, check, response))


def url_of_check(base: str, check: Json) -> str:
    return f"{base}/{check['path'].lstrip('/')}"


def describe_reply(api: Api, check: Json, response: httpx.Response) -> str:
    return f"{check['path']} answered {response.status_code} {excerpt(api, response.text)}".strip()


def require_text(api: Api, check: Json, reply: str) -> None:
    if check.get("contains") and check["contains"] not in reply:
        shown = excerpt(api, reply) or "there was no output"
        raise RpctlError(f'the reply does not contain "{check["contains"]}": {shown}')


def excerpt(api: Api, text: str) -> str:
    """The start of a reply, on one line. It is masked first, because a secret that is cut short is hard to find."""
    line = " ".join(api.redact(text[: 100 * _MAX_QUOTE_LENGTH]).split())
    return line if len(line) <= _MAX_QUOTE_LENGTH else line[:_MAX_QUOTE_LENGTH] + "..."


def excerpt_of_failure(api: Api, text: str) -> str:
    """Quote an error with its line breaks. A long traceback loses its middle, because its end is the most useful."""
    lines = [line[:_MAX_QUOTE_LENGTH].rstrip() for line in api.redact(text).splitlines() if line.strip()]
    if len(lines) < 2:
        return excerpt(api, text)
    return "\n".join(lines if len(lines) <= _MAX_QUOTED_LINES else [lines[0], "...", *lines[2 - _MAX_QUOTED_LINES :]])
