"""Running the `git` program so that it asks no question and cannot hang."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runpod_iac._errors import StateError

SECONDS = 30.0
NEEDS_GIT = "Install git 2.31 or later, or keep the state elsewhere (`state` under [stack])."
_SECONDS_TO_TIDY_UP = 2
# Git sets these for its hooks. They would point a command at the caller's repository, whatever we choose.
_OF_A_REPOSITORY = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_GRAFT_FILE",
    "GIT_PREFIX",
    "GIT_CONFIG",
)
# A trace can hold credentials, and would bury git's reason for failing.
_TRACING = ("GIT_TRACE", "GIT_CURL_VERBOSE")
# Not `credential.interactive`: newer gits then also skip GIT_ASKPASS, which is how some CI systems give their token.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "LANGUAGE": "en"}


class Finished(NamedTuple):
    """`code` is None if the command was stopped at its deadline."""

    code: int | None
    out: bytes
    err: str


def environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in _OF_A_REPOSITORY and not name.startswith(_TRACING)
    }
    if kept.setdefault("SSH_ASKPASS_REQUIRE", "never") == "never":
        kept.pop("SSH_ASKPASS", None)  # Git would open the desktop's dialog for an HTTP password too.
    return kept | _UNATTENDED


def run(
    arguments: Sequence[str], folder: Path, environ: Mapping[str, str], data: bytes = b"", seconds: float = SECONDS
) -> Finished:
    pipe = subprocess.PIPE
    try:
        # In a session of its own, ssh has no terminal on which to ask, and a Ctrl-C does not cut a push short.
        process = subprocess.Popen(
            ["git", *arguments], cwd=folder, env=environ, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except OSError as error:
        problem = "is not installed" if error.filename == "git" and error.errno == 2 else f"cannot be run: {error}"
        raise StateError(f"The state is kept in git, but the `git` program {problem}.", NEEDS_GIT) from error
    with process:
        try:
            out, err = process.communicate(data, seconds)
        except subprocess.TimeoutExpired:
            _stop(process)
            return Finished(None, b"", f"no answer within {seconds:g} s")
        except BaseException:
            _stop(process)
            raise
    return Finished(process.returncode, out, err.decode(errors="replace"))


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Git removes its lock files on SIGTERM, which matters when the remote is a folder on this machine."""
    if hasattr(os, "killpg"):
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_SECONDS_TO_TIDY_UP)
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
