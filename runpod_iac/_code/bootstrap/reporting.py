"""The bootstrap's own lines in the log, and the failure that it hands to whoever is waiting."""

from __future__ import annotations

import os
import sys
import traceback

_HERE = os.path.dirname(__file__)


class StartError(Exception):
    """Why the code cannot run. `details` is a traceback, or the end of a program's output."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.details = details

    @property
    def text(self) -> str:
        return f"{self.message}\n{self.details}".strip()

    @classmethod
    def of(cls, error: BaseException) -> StartError:
        if isinstance(error, StartError):
            return error
        frames = error.__traceback__
        # The frames before the user's own say nothing about the fault.
        while frames and frames.tb_frame.f_code.co_filename.startswith((_HERE, "<frozen")):
            frames = frames.tb_next
        details = "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))
        message = f"The code failed to start: {type(error).__name__}: {error}"
        if isinstance(error, ModuleNotFoundError):
            message += ". If that is a package, add it to `requirements`."
        return cls(message, details)


def say(text: str) -> None:
    sys.stderr.write(f"rpctl: {text}\n")
    sys.stderr.flush()
