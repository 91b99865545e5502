"""The files through which `dev` informs other commands in the same folder, and the next `dev`.

A running `dev` holds a lock file, and keeps a file that contains its stage's name. The modification time of that
file is the last moment at which every save had been applied. A `.rejected` file exists while the last save is not
live, and a `.created` file lists the ids of the objects that `dev` created.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from runpod_iac import _advice as advice
from runpod_iac._deploy.session import Session, sandbox_folder
from runpod_iac._errors import RpctlError
from runpod_iac._stack.loader import NAMES_ONLY
from runpod_iac._stack.model import Stack
from runpod_iac._structs import evolve

PREFIX = "dev-"
_REJECTED, _CREATED = ".rejected", ".created"
_POLL_SECONDS = 0.01
_SAY_AFTER = 2.0


def _path(session: Session, stage: str) -> Path:
    folder = sandbox_folder(session.path)
    name = hashlib.sha256(f"{session.path.name} {stage}".encode(errors="replace")).hexdigest()[:16]
    return (folder if session.settings.sandbox else folder.parent) / "dev" / name


class DevProgress:
    """Writes the files for a running `dev`. If the folder is read-only, other commands just do not wait for it."""

    def __init__(self, session: Session, stage: str) -> None:
        self._stage = stage
        self._path = _path(session, stage)
        self._lock = FileLock(self._path.with_suffix(".lock"), timeout=1)

    def begin(self) -> None:
        """Raises if another `dev` is running this stage."""
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.with_name(".gitignore").write_text("*\n")
            try:
                self._lock.acquire()
            except Timeout:
                raise RpctlError(
                    f"Another `dev` is running the stage {self._stage} from this folder.",
                    f"Use that one, or end it first. For a second copy, pass --stage {self._stage}-2.",
                ) from None
            self._path.write_text(self._stage, encoding="utf-8")

    def note_save(self, *, is_live: bool) -> None:
        with suppress(OSError):
            if self._lock.is_locked and is_live:
                self._path.with_suffix(_REJECTED).unlink(missing_ok=True)
            elif self._lock.is_locked:
                self._path.with_suffix(_REJECTED).touch()

    def created(self) -> set[str]:
        """Return the ids of the objects that an earlier `dev` in this folder created and left running."""
        try:
            return set(self._path.with_suffix(_CREATED).read_text(encoding="utf-8", errors="replace").split())
        except OSError:
            return set()

    def note_created(self, ids: Iterable[str]) -> None:
        with suppress(OSError):
            self._path.with_suffix(_CREATED).write_text("\n".join(ids), encoding="utf-8")

    def caught_up(self, moment_ns: int) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                os.utime(self._path, ns=(moment_ns, moment_ns))

    def close(self) -> None:
        self._lock.release()


def stack_to_call(session: Session, stack: Stack) -> Stack:
    """Switch to the stage that `dev` runs here, if the user named no stage and the default one is empty."""
    if session.inputs(NAMES_ONLY).stage or len(stages := running_stages(session)) != 1:
        return stack
    if session.ledger(stack).state.resources:
        session.say(f"This is the stage {stack.stage}. To reach the one that `dev` runs, pass --stage {stages[0]}.")
        return stack
    session.say(f"Using the stage {stages[0]}, which `dev` runs.")
    session.settings = evolve(session.settings, stage=stages[0])
    advice.set_options(session.settings.as_options(None))
    return session.load(NAMES_ONLY)


def running_stages(session: Session) -> list[str]:
    stages = []
    with suppress(OSError):
        for path in [lock.with_suffix("") for lock in _path(session, "").parent.glob("*.lock")]:
            stage = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
            # The folder also has the files of other stack files, and of sessions that have ended.
            if path == _path(session, stage) and _is_held(path):
                stages.append(stage)
    return stages


def wait_for_dev(session: Session, stack: Stack) -> str | None:
    """If `dev` runs this stage, wait until it has applied every save. Returns a warning if old code may answer."""
    path, asked, has_said = _path(session, stack.stage), time.time_ns(), False
    with suppress(OSError):
        while stack.stage.startswith(PREFIX) and path.stat().st_mtime_ns < asked and _is_held(path):
            waited = (time.time_ns() - asked) / 1e9
            if waited > session.settings.wait_timeout:
                return "`dev` has not applied the last save yet, so the old code may answer."
            if waited > _SAY_AFTER and not has_said:
                session.say("Waiting for `dev` to apply the last save.")
                has_said = True
            time.sleep(_POLL_SECONDS)
        if path.with_suffix(_REJECTED).exists() and _is_held(path):
            return "The last save was rejected, so the old code answers. The terminal of `dev` says why."
    return None


def _is_held(path: Path) -> bool:
    try:
        with FileLock(path.with_suffix(".lock"), timeout=0):
            return False
    except Timeout:
        return True
