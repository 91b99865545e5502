"""The report of `rpctl doctor`. People attach it to bugs, so it holds nothing private."""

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


class Result(NamedTuple):
    """What one check found, and what the user can do about it."""

    status: Status
    message: str
    remedy: str = ""


def ok(message: str) -> Result:
    return Result(Status.OK, message)


def warn(message: str, remedy: str = "") -> Result:
    return Result(Status.WARN, message, remedy)


def fail(message: str, remedy: str = "") -> Result:
    return Result(Status.FAIL, message, remedy)


def skip(message: str, remedy: str = "") -> Result:
    return Result(Status.SKIP, message, remedy)


class Check(NamedTuple):
    """A result, with the name of its check. Scripts rely on the names."""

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
        self._redact = self._redact.including(secrets)

    def add(self, name: str, result: Result) -> None:
        check = Check(
            name, result.status, self._without_private_text(result.message), self._without_private_text(result.remedy)
        )
        self.checks.append(check)
        self._show(check)

    def run(self, name: str, check: Callable[[], Result | Iterable[Result]]) -> bool:
        """Add the results of a check, and return whether it passed. A check that raises does not stop the others."""
        before = len(self.checks)
        try:
            found = check()
            for result in [found] if isinstance(found, Result) else found:
                self.add(name, result)
        except StoppedError:
            raise
        except RpctlError as error:
            self.add(name, fail(error.message, error.remedy))
        except Exception as error:
            # The error's text could hold a secret, so only its type and place are kept.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = f"Unexpected {type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}."
            self.add(name, fail(message, "This is a bug in rpctl; please report it."))
        return all(check.status != Status.FAIL for check in self.checks[before:])

    def _without_private_text(self, text: str) -> str:
        """Remove secrets, emails and the home folder. An error from Runpod, a proxy or a bucket can quote anything."""
        text = _EMAIL.sub("(email)", _USER_IN_URL.sub("", self._redact(text)))
        home = os.path.expanduser("~").rstrip(os.sep)
        return re.sub(rf"(?<![\w./-]){re.escape(home + os.sep)}", lambda _: "~" + os.sep, text) if home else text
