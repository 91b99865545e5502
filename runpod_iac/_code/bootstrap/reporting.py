"""The bootstrap's own lines in the log, and the failure that it hands to whoever is waiting."""

from __future__ import annotations

import os
import subprocess
import sys
import traceback
from typing import Any

SANDBOX_IMAGE = os.environ.get("RPCTL_SANDBOX_IMAGE")
"""Set only in rpctl's sandbox, where the user's own machine stands in for this image."""
TORCH_ADVICE = os.environ.get("RPCTL_SANDBOX_TORCH_ADVICE", "")
"""How to get a torch in the sandbox, if the image is one that may have it."""
_HERE = os.path.dirname(__file__)
_CODE = os.path.dirname(_HERE) + "/code/"
_TORCH = ("torch", "torchvision", "torchaudio")

notes: list[str] = []
"""What the sandbox lacks. They follow every failure, as they may be its cause."""


class StartError(Exception):
    """Why the code cannot run. `details` is a traceback, or the end of a program's output."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.details = details

    @property
    def report(self) -> str:
        return "\n".join(filter(None, [self.details.strip(), *notes]))

    @property
    def text(self) -> str:
        return f"{self.message}\n{self.report}".strip()

    @classmethod
    def of(cls, error: BaseException) -> StartError:
        if isinstance(error, StartError):
            return error
        message = f"The code failed to start: {type(error).__name__}: {error}"
        return cls(". ".join(filter(None, [message, _advice(error)])), _users_traceback(error))


def job_traceback() -> str:
    """Describe the exception that is being handled, for the caller of a job."""
    error: Any = sys.exc_info()[1]
    return "\n".join(filter(None, [_users_traceback(error).strip(), _advice(error), *notes]))


def _users_traceback(error: BaseException) -> str:
    """Leave out the frames of the SDK, asyncio and the bootstrap that lead up to the user's own."""
    whole = traceback.TracebackException.from_exception(error)
    # The working folder is reported without its symbolic links.
    code = os.path.realpath(_CODE) + "/"
    part: Any = whole
    while part:
        first = next((index for index, frame in enumerate(part.stack) if frame.filename.startswith(code)), None)
        frames = [] if first is None else part.stack[first:]
        part.stack[:] = [frame for frame in frames if not frame.filename.startswith((_HERE, "<frozen"))]
        part = part.__cause__ or part.__context__
    return "".join(whole.format()).replace(f'File "{code}', 'File "')


def _advice(error: BaseException) -> str:
    if os.environ.get("RPCTL_WEIGHTS") and os.path.exists(_HERE + "/weights.py"):
        from .weights_store import advice_on

        if advice := advice_on(error):
            return advice
    if not isinstance(error, ModuleNotFoundError):
        return ""
    if error.name in _TORCH and TORCH_ADVICE:
        return "" if TORCH_ADVICE in notes else TORCH_ADVICE
    return "If that is a package, add it to `requirements`."


def say(text: str) -> None:
    sys.stderr.write(f"rpctl: {text}\n")
    sys.stderr.flush()


def note(text: str) -> None:
    if text not in notes:
        notes.append(text)
        say(text)


def failure_of(words: list[str], folder: str, env: dict[str, str]) -> str:
    """Run a tool. Return nothing if it succeeds, and otherwise the end of its output."""
    try:
        done = subprocess.run(words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        return str(error)
    output = (done.stdout + done.stderr).decode(errors="replace").strip()[-3000:]
    return "" if done.returncode == 0 else output or f"{words[0]} exited with {done.returncode}."
