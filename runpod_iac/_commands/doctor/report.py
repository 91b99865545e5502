"""What `rpctl doctor` finds. People attach it to bugs, so nothing private is kept in it."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from runpod_iac._errors import RpctlError, StoppedError
from runpod_iac._redaction import Redactor

_USER_IN_URL = re.compile(r"(?<=://)[^/\s]{1,500}@")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63})+")


class Status(StrEnum):
    """How a check ended. Only FAIL changes the exit code."""

    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


class Verdict(NamedTuple):
    """What one check found, and what the user can do about it."""

    status: Status
    message: str
    remedy: str = ""


def ok(message: str) -> Verdict:
    return Verdict(Status.OK, message)


def warn(message: str, remedy: str = "") -> Verdict:
    return Verdict(Status.WARN, message, remedy)


def fail(message: str, remedy: str = "") -> Verdict:
    return Verdict(Status.FAIL, message, remedy)


def skip(message: str, remedy: str = "") -> Verdict:
    return Verdict(Status.SKIP, message, remedy)


class Check(NamedTuple):
    """A verdict under the name of what was checked. Scripts rely on the names."""

    name: str
    status: Status
    message: str
    remedy: str


class Report:
    """Collects checks, and shows each as soon as it is known."""

    def __init__(self, show: Callable[[Check], None], *, sandbox: bool) -> None:
        self.checks: list[Check] = []
        self.sandbox = sandbox
        self._show = show
        self._redact = Redactor()

    @property
    def ok(self) -> bool:
        return all(check.status != Status.FAIL for check in self.checks)

    def hide(self, secrets: Iterable[str]) -> None:
        self._redact = self._redact.knowing(secrets)

    def add(self, name: str, verdict: Verdict) -> None:
        check = Check(name, verdict.status, self._public(verdict.message), self._public(verdict.remedy))
        self.checks.append(check)
        self._show(check)

    def run(self, name: str, check: Callable[[], Verdict | Iterable[Verdict]]) -> bool:
        """Add what a check finds, and say whether it passed. One that breaks does not stop the others."""
        before = len(self.checks)
        try:
            found = check()
            for verdict in [found] if isinstance(found, Verdict) else found:
                self.add(name, verdict)
        except StoppedError:
            raise
        except RpctlError as error:
            self.add(name, fail(error.message, error.remedy))
        except Exception as error:
            # Its text could hold a secret, so only its type and place are kept.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = f"Unexpected {type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}."
            self.add(name, fail(message, "This is a bug in rpctl; please report it."))
        return all(check.status != Status.FAIL for check in self.checks[before:])

    def _public(self, text: str) -> str:
        """An error from Runpod, a proxy or a bucket can quote anything, and a home folder names its owner."""
        text = _EMAIL.sub("(email)", _USER_IN_URL.sub("", self._redact(text)))
        home = os.path.expanduser("~").rstrip(os.sep)
        return re.sub(rf"(?<![\w./-]){re.escape(home + os.sep)}", lambda _: "~" + os.sep, text) if home else text


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
