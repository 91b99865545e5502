"""Running the `git` program so that it never asks a question and cannot hang."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from subprocess import Popen

DEFAULT_TIMEOUT = 30.0
_QUERY_TIMEOUT = 10.0
_STOP_TIMEOUT = 2
# Git sets these for its hooks. They would point a command at the hook's repository, whichever folder we choose.
_REPOSITORY_VARIABLES = (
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
_TRACE_PREFIXES = ("GIT_TRACE", "GIT_CURL_VERBOSE")
# `credential.interactive` is not used, because newer gits then also skip GIT_ASKPASS, which some CI systems need.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "LANGUAGE": "en"}


class GitResult(Struct, frozen=True):
    """How a git command ended. `code` is None if the command was stopped at its timeout."""

    code: int | None
    out: bytes
    err: str


def repository_root(folder: Path) -> Path | None:
    """The top of the work tree that contains the folder. This does not run git."""
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Run a query in the user's repository. Return what git printed, or None if git failed or is not installed."""
    return None if (out := git_output(folder, *arguments)) is None else os.fsdecode(out).strip()


def git_output(folder: Path, *arguments: str) -> bytes | None:
    """Like `ask_git`, for output that is a file's content."""
    # Without optional locks, `git status` does not rewrite the index.
    options = ("--no-optional-locks", "-c", "log.showSignature=false")
    try:
        result = run_git([*options, *arguments], folder, git_environment(), timeout=_QUERY_TIMEOUT)
    except OSError:
        return None
    return result.out if result.code == 0 else None


def git_environment() -> dict[str, str]:
    """This process's environment, changed so that git uses the folder it is run in and asks no questions."""
    environ = {
        name: value
        for name, value in os.environ.items()
        if name not in _REPOSITORY_VARIABLES and not name.startswith(_TRACE_PREFIXES)
    }
    if environ.setdefault("SSH_ASKPASS_REQUIRE", "never") == "never":
        environ.pop("SSH_ASKPASS", None)  # Git would open the desktop's dialog for an HTTP password too.
    return environ | _UNATTENDED


def run_git(
    arguments: Sequence[str],
    folder: Path,
    environ: Mapping[str, str],
    data: bytes = b"",
    timeout: float = DEFAULT_TIMEOUT,
) -> GitResult:
    """Run git with `data` as its input. Raises `OSError` if git cannot be started."""
    from subprocess import PIPE, Popen, TimeoutExpired

    # In a session of its own, ssh has no terminal on which to ask, and a Ctrl-C does not cut a push short.
    with Popen(
        ["git", *arguments], cwd=folder, env=environ, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    ) as process:
        try:
            out, err = process.communicate(data, timeout)
        except TimeoutExpired:
            _stop(process)
            return GitResult(None, b"", f"no answer within {timeout:g} s")
        except BaseException:
            _stop(process)
            raise
    return GitResult(process.returncode, out, err.decode(errors="replace"))


def _stop(process: Popen[bytes]) -> None:
    """SIGTERM comes first so that git removes its lock files, which matters when the remote is a local folder."""
    import signal
    from subprocess import TimeoutExpired

    if hasattr(os, "killpg"):
        with suppress(OSError, TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_STOP_TIMEOUT)
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
