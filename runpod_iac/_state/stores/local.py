"""State in a folder beside the stack file, under the operating system's lock."""

from __future__ import annotations

import errno
import glob
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli

from runpod_iac._errors import LockLostError, StateError
from runpod_iac._files import mode_of, replacing, resolved, sync_folder, write_atomically
from runpod_iac._state.stores.holder import (
    UNKNOWN_HOLDER,
    describe_holder,
    locked_error,
    lost_error,
    not_held_error,
    this_process,
)
from runpod_iac._state.stores.store import BUNDLE_SUFFIX, Store, digests_in
from runpod_iac._state.stores.summary import holds_nothing, stack_name_in
from runpod_iac._text import decode

if TYPE_CHECKING:
    from filelock import BaseFileLock

FOLDER = ".rpctl"
GITIGNORE = """\
# These belong to one machine. To share the state, set state = "git" under [stack] rather than commit it.
*.lock
*.holder
*.tmp
*.backup
sandbox/
"""
_HOLDER_GRACE_SECONDS = 0.2
_STATE_NAME = re.compile(r"(.+)\.([\w-]+)\.state\.json")


class LocalStore(Store):
    """Keeps a state in a folder. Each write is atomic, and the lock ends with the process that holds it."""

    def __init__(self, folder: Path, stem: str, stage: str) -> None:
        self._folder = folder
        self.stack, self.stage = stem, stage
        self._state = folder / f"{stem}.{stage}.state.json"
        self._backup = folder / f"{stem}.{stage}.state.json.backup"
        self._history = folder / f"{stem}.{stage}.history"
        self._lock_file = folder / f"{stem}.{stage}.lock"
        self._holder_file = folder / f"{stem}.{stage}.holder"
        self._locked_file: os.stat_result | None = None
        self.location = str(self._state)
        self.backup_location = str(self._backup)

    def read(self) -> bytes | None:
        return _read(self._state)

    def read_backup(self) -> bytes | None:
        return _read(self._backup)

    @contextmanager
    def lock(self, timeout: float, on_wait: Callable[[str], None]) -> Iterator[None]:
        file_lock = self._acquire(timeout, on_wait)
        try:
            with _explaining_errors("lock", self._state):
                self._locked_file = self._lock_file.stat()
            # These are optional, so that a run with nothing to write still works on a full disk.
            for extra in (self._remove_leftovers, self._name_holder, self._write_gitignore):
                with suppress(OSError):
                    extra()
            yield
        finally:
            with suppress(OSError):
                if self._is_held():
                    self._holder_file.unlink()
            self._locked_file = None
            with suppress(OSError):
                file_lock.release()

    def ensure_held(self) -> None:
        if self._locked_file is None:
            raise not_held_error(self.location)
        if not self._is_held():
            if not os.path.exists(self._state):
                raise lost_error(self.location, "it was removed, with its lock file,", is_state_gone=True)
            raise LockLostError(
                f"The lock file {self._lock_file} was removed during this run, so another run may have started.",
                "Run the command again.",
            )

    def write(self, data: bytes) -> None:
        self.ensure_held()
        # The new state reaches the disk before the backup is replaced, so that a full disk changes neither file.
        with _explaining_errors("write", self._state), replacing(self._state, data):
            self._back_up()

    def retire(self) -> None:
        self.ensure_held()
        with _explaining_errors("remove", self._state):
            self._back_up()
            target = resolved(self._state)
            target.unlink(missing_ok=True)
            sync_folder(target.parent)

    def read_revision(self, name: str) -> bytes | None:
        return _read(self._revision(name))

    def write_revision(self, name: str, data: bytes) -> None:
        self._add_to_history(self._revision(name), data)

    def delete_revision(self, name: str) -> None:
        self._remove_from_history(self._revision(name))

    def bundles(self) -> set[str]:
        with _explaining_errors("list", self._history), suppress(FileNotFoundError):
            return digests_in(os.listdir(self._history))
        return set()

    def read_bundle(self, digest: str) -> bytes | None:
        return _read(self._bundle(digest))

    def write_bundle(self, digest: str, data: bytes) -> None:
        self._add_to_history(self._bundle(digest), data)

    def delete_bundle(self, digest: str) -> None:
        self._remove_from_history(self._bundle(digest))

    def _bundle(self, digest: str) -> Path:
        return self._history / f"{digest}{BUNDLE_SUFFIX}"

    def _add_to_history(self, path: Path, data: bytes) -> None:
        with _explaining_errors("write", path):
            _make_folder(self._history)
            write_atomically(path, data)

    def _remove_from_history(self, path: Path) -> None:
        with _explaining_errors("remove", path):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self._history.rmdir()  # Succeeds only after the last one.

    def stages(self, *, destroyed: bool = False) -> dict[str, Store]:
        own = (store for store in self._all_stores() if store.stack == self.stack)
        return {store.stage: store for store in own if destroyed or not store._is_destroyed()}

    def neighbours(self, *, destroyed: bool = False) -> Iterator[tuple[str, Store]]:
        others = (store for store in self._all_stores() if store.stack != self.stack)
        return ((store.stage, store) for store in others if destroyed or not store._is_destroyed())

    def of_stack(self, stack: str, stage: str | None = None) -> Store:
        """A state file is named after its stack file, so the name is searched for in the states and the stack files."""
        stage = stage or self.stage
        named = [store for store in self._all_stores() if stack_name_in(store.read() or b"") == stack]
        live = [store for store in named if not store._is_destroyed()]
        stems = (
            {store.stack for store in live if store.stage == stage}
            or {store.stack for store in live}
            or {
                path.stem for path in self._stack_folder.glob("*.toml") if stack_table(path, stage).get("name") == stack
            }
            or {store.stack for store in named}
        )
        if not stems:
            raise StateError(
                f'No stack named "{stack}" has a state in {self._folder}, or a stack file beside that folder.',
                "Check the name. If that stack keeps its state in git or on S3, name that place instead.",
            )
        if len(stems) > 1:
            files = " and ".join(f"{stem}.toml" for stem in sorted(stems))
            raise StateError(
                f'The name "{stack}" does not tell the stacks of {files} apart, in {self._folder}.',
                "Give each stack its own `name` under [stack].",
            )
        return self._sibling(stems.pop(), stage)

    def place_for_remote(self) -> str:
        return os.path.abspath(self._stack_folder)

    def _sibling(self, stem: str, stage: str) -> LocalStore:
        store = LocalStore(self._folder, stem, stage)
        store.person = self.person
        return store

    def _all_stores(self) -> list[LocalStore]:
        """Every state in the folder, of any stack."""
        with _explaining_errors("list", self._folder), suppress(FileNotFoundError):
            matches = (_STATE_NAME.fullmatch(path.name) for path in sorted(self._folder.iterdir()) if path.is_file())
            return [self._sibling(match[1], match[2]) for match in matches if match]
        return []

    def _is_destroyed(self) -> bool:
        """An unreadable state counts as not destroyed, so that the command that needs it reports the error."""
        with suppress(StateError):
            return holds_nothing(self.read() or b"")
        return False

    @property
    def _stack_folder(self) -> Path:
        # The sandbox keeps its states one folder deeper.
        states = self._folder if self._folder.name == FOLDER else self._folder.parent
        return states.parent

    def _revision(self, name: str) -> Path:
        return self._history / f"{name}.json"

    def _back_up(self) -> None:
        previous = self.read()
        if previous is not None:
            with replacing(self._backup, previous, mode_of(self._state)):
                pass

    def _acquire(self, timeout: float, on_wait: Callable[[str], None]) -> BaseFileLock:
        from filelock import FileLock, Timeout

        def acquired(within: float) -> bool:
            with _explaining_errors("lock", self._state):
                try:
                    file_lock.acquire(timeout=within)
                except Timeout:
                    return False
            return True

        with _explaining_errors("lock", self._state):
            _make_folder(self._folder)
            file_lock = FileLock(self._lock_file, thread_local=False)
        if acquired(0):
            return file_lock
        if timeout > 0:
            on_wait(self._holder())
            if acquired(timeout):
                return file_lock
        raise locked_error(self.location, self._holder(), "The lock ends with its process, so it is never stale.")

    def _is_held(self) -> bool:
        # The lock belongs to the file and not to its name. After a `git clean`, another run can lock a new file.
        try:
            return self._locked_file is not None and os.path.samestat(self._locked_file, self._lock_file.stat())
        except OSError:
            return False

    def _holder(self) -> str:
        # A holder writes its name just after it takes the lock, so the file may not exist yet.
        for pause in (0, _HOLDER_GRACE_SECONDS):
            time.sleep(pause)
            with suppress(OSError):
                return describe_holder(self._holder_file.read_bytes())
        return UNKNOWN_HOLDER

    def _name_holder(self) -> None:
        self._holder_file.unlink(missing_ok=True)
        write_atomically(self._holder_file, json.dumps(this_process(self.person(), time.time())).encode())

    def _write_gitignore(self) -> None:
        path = self._folder / ".gitignore"
        if not path.exists():
            write_atomically(path, GITIGNORE.encode())

    def _remove_leftovers(self) -> None:
        """Remove the temporary files of a holder that was killed while writing."""
        leftovers = list(self._history.glob(".*.tmp"))
        for path in (self._state, self._backup, self._holder_file):
            leftovers += self._folder.glob(f".{glob.escape(path.name)}.????????.tmp")
        for path in leftovers:
            path.unlink(missing_ok=True)


def stack_table(stack_file: Path, stage: str) -> dict[str, Any]:
    """The `[stack]` table that another stack's file gives a stage, as written. Empty if the file cannot be read."""
    with suppress(OSError, ValueError, AttributeError, TypeError):
        document = tomli.loads(decode(stack_file.read_bytes()))
        return {**document.get("stack", {}), **document.get("stage", {}).get(stage, {}).get("stack", {})}
    return {}


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        sync_folder(folder.parent)


def _read(path: Path) -> bytes | None:
    with _explaining_errors("read", path), suppress(FileNotFoundError):
        return path.read_bytes()
    return None


@contextmanager
def _explaining_errors(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "Free some space on that disk, then run the command again."
        elif error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            remedy = f"Make {path.parent} and its files readable and writable, or keep the state elsewhere (`--state`)."
        else:
            remedy = f"Check that {path.parent} is a folder on a working disk, then run the command again."
        raise StateError(f"Cannot {verb} {path}: {error.strerror or error}.", remedy) from error
