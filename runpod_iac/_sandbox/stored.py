"""The sandbox that keeps its account in a folder between commands."""

from __future__ import annotations

import math
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

from filelock import FileLock

from runpod_iac import _advice as advice
from runpod_iac._clock import SkippingClock
from runpod_iac._errors import RpctlError
from runpod_iac._sandbox import processes
from runpod_iac._sandbox.journal import Journal
from runpod_iac._sandbox.settings import Settings, load_settings, new_account_id
from runpod_iac._sandbox.transport import Sandbox

_SETTINGS = "settings.toml"
_LOCK = "account.lock"


class _StoredClock(SkippingClock):
    """Saves how far it has skipped ahead, so that time never goes back for the next command."""

    def __init__(self, pause: float, after_jump: Callable[[], None]) -> None:
        super().__init__(pause=pause)
        self._after_jump = after_jump

    def sleep(self, seconds: float, stop: threading.Event | None = None) -> None:
        before = self.ahead
        super().sleep(seconds, stop)
        if self.ahead > before:
            self._after_jump()

    def catch_up(self, ahead: float) -> None:
        with self._lock:
            self.ahead = max(self.ahead, ahead)


class StoredSandbox(Sandbox):
    """A sandbox whose folder several processes may share. A write is on disk before it is answered."""

    clock: _StoredClock
    _keeps_secrets = False
    _background: Popen[bytes] | None = None

    def __init__(self, folder: Path, skip_waits: bool = True) -> None:
        super().__init__(clock=_StoredClock(0.02 if skip_waits else math.inf, self._save_clock), run_code=True)
        self._given_folder = folder
        # A thread that reads a log can outlive its command, and the program may have changed directory by then.
        self._folder = folder.absolute()
        self._journal = Journal(self._folder)
        self._folder_lock = FileLock(self._folder / _LOCK, thread_local=False)
        with self._transaction():
            self._journal.compact(self._account)
            if not (folder / ".gitignore").exists():
                (folder / ".gitignore").write_text("*\n")
            identity = self._account.get("account", "identity")
            identity = identity or self._account.put("account", {"id": "identity", "account": new_account_id()})
        path, account_id = folder / _SETTINGS, identity["account"]
        self.settings = load_settings(path, account_id) if path.exists() else Settings(account_id=account_id)

    def hand_over_to_background(self) -> None:
        """Start a host that outlives this process, and give it the containers that are asked for from now on."""
        if self.runs_code:
            from runpod_iac._sandbox.running import background

            self._host.delegate, self._background = background.start(self._folder)

    def host_in_background(self) -> str:
        """Become the host that `hand_over_to_background` starts. Returns its id."""
        return self._host.begin(is_resident=False)

    def has_processes(self, host_id: str) -> bool:
        with self._calling(None) as call:
            rows = call.account.newest_first(processes.TABLE)
            return any(row["host"] == host_id and processes.owner(call, row) for row in rows)

    def shut_down(self) -> None:
        if self._background and self._background.stdin:
            self._background.stdin.close()
        super().shut_down()

    def _files(self) -> Path:
        return self._folder

    def _save_clock(self) -> None:
        with self._transaction():
            pass

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, _explaining_disk_errors(self._given_folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._folder_lock:
                try:
                    stored_lead = self._load()
                    yield
                    if self.clock.ahead > stored_lead:
                        self._account.put("account", {"id": "clock", "ahead": self.clock.ahead})
                    if self._account.changes:
                        self._journal.append(self._account.changes)
                except BaseException:
                    self._journal.forget()
                    raise
                finally:
                    self._account.changes.clear()

    def _load(self) -> float:
        """Load the account from disk, and return the stored number of seconds by which the clock is ahead."""
        try:
            self._account = self._journal.catch_up(self._account)
            lead = float((self._account.get("account", "clock") or {"ahead": 0})["ahead"])
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise RpctlError(
                f"The sandbox account in {self._given_folder} is damaged ({error}).",
                f"Run {advice.quoted('sandbox reset')} to start again with an empty one.",
            ) from None
        self.clock.catch_up(lead)
        return lead


def reset(folder: Path) -> None:
    """Remove everything in the folder but its settings."""
    if not folder.exists():
        return
    with _explaining_disk_errors(folder):
        with FileLock(folder / _LOCK):
            for entry in folder.iterdir():
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry)
                elif entry.name not in (_SETTINGS, _LOCK):
                    entry.unlink()
        (folder / _LOCK).unlink(missing_ok=True)


@contextmanager
def _explaining_disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RpctlError(
            f"Couldn't use the sandbox folder {folder}: {error.strerror or error}.",
            "Check that it is a writable folder on a disk with free space.",
        ) from None
