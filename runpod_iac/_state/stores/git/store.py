"""State on a git remote, shared by a team and its CI.

A revision or a bundle counts only once a state names it, so it waits for the state's next push.
"""

from __future__ import annotations

import copy
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from runpod_iac._clock import Clock
from runpod_iac._errors import StateError
from runpod_iac._state.stores.git import tidying
from runpod_iac._state.stores.git.layout import (
    BACKUP,
    DESTROYED,
    ROOT,
    STATE,
    is_only_a_lock,
    names_of,
    read_stage,
    ref_name,
)
from runpod_iac._state.stores.git.lease import DEFAULT_SECONDS, Lease
from runpod_iac._state.stores.git.remote import Commit, Remote, RemoteError, Update
from runpod_iac._state.stores.holder import lease_seconds, not_held_error
from runpod_iac._state.stores.store import BUNDLE_SUFFIX, Store
from runpod_iac._state.stores.summary import holds_nothing
from runpod_iac._state.stores.tombstone import is_tombstone, new_tombstone

_TIDIES = "tidies"
"""A key of the lock file.

If it is missing, the last run was of an older rpctl, which leaves destroyed stages untidied.
"""
_FOLDER = "folder"
_BUNDLE = f"code{BUNDLE_SUFFIX}"
# The state's commit has a file for each bundle, with the id of the bundle's commit.
_BUNDLE_ENTRY = re.compile(r"code/([0-9a-f]{64})")
_BUNDLE_SECONDS = 600
_MAX_EAGER_PUSHES = 3
"""A write that may be delayed is pushed at once only if the last minute had fewer pushes than this.

The rest of the remote's rate limit is kept for the end of the run.
"""


class GitStore(Store):
    """Keeps a state under refs/rpctl/. Each write is a compare-and-swap push of the commit that holds the lock."""

    _lease: Lease | None
    _last_read: Mapping[str, bytes] | None
    _is_just_fetched: bool
    _unsent_bundles: dict[str, Update]

    def __init__(
        self,
        folder: Path,
        remote: str,
        stack: str,
        stage: str,
        environ: Mapping[str, str],
        clock: Clock | None = None,
        *,
        is_other_stack: bool = False,
    ) -> None:
        """With `is_other_stack`, the state is not that of the stack in `folder`, so writes do not record it."""
        self._is_other_stack = is_other_stack
        self._remote = Remote(folder.absolute(), remote)
        self._lease_seconds = lease_seconds(environ, DEFAULT_SECONDS)
        self._clock = clock or Clock()
        self.exposure = (
            f"Whoever can read the repository at {self._remote.name} can read this state and its history: ids, "
            "settings, variables, outputs and code bundles."
        )
        self._point_at(stack, stage)

    def read(self) -> bytes | None:
        if not self._is_just_fetched:
            self._last_read = None
        self._is_just_fetched = False
        return _state_in(self._files())

    def lock(self, timeout: float, on_wait: Callable[[str], None]) -> AbstractContextManager[None]:
        return self._locked(timeout, on_wait, watch=True)

    def lock_if_free(self, timeout: float) -> AbstractContextManager[None]:
        return self._locked(timeout, lambda holder: None, watch=False)

    def ensure_held(self) -> None:
        self._held_lease()

    def write(self, data: bytes) -> None:
        self._replace(data, may_lag=False)

    def write_soon(self, data: bytes) -> None:
        self._replace(data, may_lag=self._held_lease().pushes_in_the_last_minute >= _MAX_EAGER_PUSHES)

    def retire(self) -> None:
        if _state_in(self._held_lease().files) is not None:
            self._replace(new_tombstone(), may_lag=False)

    def read_revision(self, name: str) -> bytes | None:
        return self._file(_revision(name))

    def write_revision(self, name: str, data: bytes) -> None:
        with self._editing() as lease:
            lease.stage({_revision(name): data})

    def delete_revision(self, name: str) -> None:
        with self._editing() as lease:
            lease.stage({_revision(name): None})

    def bundles(self) -> set[str]:
        return {found[1] for path in self._files() if (found := _BUNDLE_ENTRY.fullmatch(path))} | {
            *self._unsent_bundles
        }

    def read_bundle(self, digest: str) -> bytes | None:
        if self._unsent_bundles:
            self._send_bundles()
        if (entry := self._file(f"code/{digest}")) is None:
            return None
        ref = self._bundle_ref(entry)
        commit = self._remote.fetch(f"{ref}*", seconds=_BUNDLE_SECONDS).get(ref)
        return commit.files.get(_BUNDLE) if commit else None

    def write_bundle(self, digest: str, data: bytes) -> None:
        with self._editing():
            id = self._remote.commit({_BUNDLE: data}, f"The code {digest}, upload {os.urandom(8).hex()}\n").id
            with self._sending:
                self._unsent_bundles[digest] = Update(self._bundle_ref(id.encode()), "", id)

    def delete_bundle(self, digest: str) -> None:
        with self._editing() as lease:
            self._unsent_bundles.pop(digest, None)
            lease.stage({f"code/{digest}": None})
            self._has_deleted_bundles = True

    def stages(self, *, destroyed: bool = False) -> dict[str, Store]:
        prefix = f"{ROOT}/{ref_name(self.stack)}/"
        commits = self._remote.fetch(f"{prefix}*/state")
        self._needs_tidying = any(map(tidying.has_ended, commits.values()))
        found = self._stores(commits | (self._destroyed(prefix, commits) if destroyed else {}), destroyed=destroyed)
        return {store.stage: store for store in sorted(found, key=lambda store: store.stage)}

    def neighbours(self, *, destroyed: bool = False) -> Iterator[tuple[str, Store]]:
        own = f"{ROOT}/{ref_name(self.stack)}/"
        commits = self._remote.fetch(f"{ROOT}/*/state", f"^{own}*")
        commits |= self._destroyed(f"{ROOT}/", commits, excluding=own) if destroyed else {}
        others = {ref: commit for ref, commit in commits.items() if not ref.startswith(own)}
        return ((store.stage, store) for store in self._stores(others, destroyed=destroyed))

    def of_stack(self, stack: str, stage: str | None = None) -> GitStore:
        store = copy.copy(self)
        store._is_other_stack = self._is_other_stack or stack != self.stack
        store._point_at(stack, stage or self.stage)
        return store

    def place_for_remote(self) -> str:
        return f"git:{self._remote.checkout.public_url}"

    def was_retired(self) -> bool:
        files = self._files()
        return BACKUP in files and _state_in(files) is None

    def read_retired(self) -> bytes | None:
        return self._files()[BACKUP] if self.was_retired() else None

    def written_elsewhere(self) -> str | None:
        last = self._files().get(_FOLDER)
        return None if last in (None, self._folder()) else (last or b"").decode(errors="replace")

    def _folder(self) -> bytes:
        return os.fsencode(self._remote.checkout.prefix or "./")

    def _destroyed(self, prefix: str, live: Mapping[str, Commit], excluding: str | None = None) -> dict[str, Commit]:
        """The last commit of each archived stage under the prefix that has not been deployed again."""
        with self._remote.opened():
            matches = filter(None, map(DESTROYED.fullmatch, sorted(self._remote.refs(f"{prefix}*"))))
            latest = {
                f"{match['stem']}/state": match[0]
                for match in matches
                if not (excluding and match[0].startswith(excluding))
            }
            wanted = [name for ref, name in latest.items() if ref not in live or is_only_a_lock(live[ref].files)]
            found = self._remote.fetch(*(f"{name}*" for name in wanted)) if wanted else {}
        return {name: found[name] for name in wanted if name in found}

    def _stores(self, commits: Mapping[str, Commit], *, destroyed: bool) -> Iterator[GitStore]:
        for ref, commit in commits.items():
            if (data := _state_in(commit.files)) is not None and (destroyed or not holds_nothing(data)):
                store = self.of_stack(*names_of(ref, commit))
                store._last_read, store._is_just_fetched = commit.files, True
                yield store

    def _point_at(self, stack: str, stage: str) -> None:
        self.stack, self.stage = stack, stage
        self._stem = f"{ROOT}/{ref_name(stack)}/{ref_name(stage)}"
        self._ref = f"{self._stem}/state"
        self.location = f"{self._ref} on {self._remote.name}"
        self.backup_location = f"{BACKUP} of that commit (see docs/state.md)"
        self._lease = self._last_read = None
        self._is_just_fetched = self._has_deleted_bundles = self._needs_tidying = False
        self._unsent_bundles = {}
        self._sending = threading.Lock()

    def _files(self) -> Mapping[str, bytes]:
        if lease := self._lease:
            return lease.files
        if self._last_read is None:
            self._last_read = read_stage(self._remote, self._ref).files
        return self._last_read

    def _file(self, path: str) -> bytes | None:
        """A history file is named by its content, so a copy that was fetched with the state is still valid."""
        if path not in (self._last_read or ()):
            self._last_read = None
        return self._files().get(path)

    @contextmanager
    def _locked(self, timeout: float, on_wait: Callable[[str], None], *, watch: bool) -> Iterator[None]:
        labels = {"stack": self.stack, "stage": self.stage, _TIDIES: True}
        lease = Lease(self._remote, self._ref, self.location, labels, self.person(), self._lease_seconds, self._clock)
        with self._remote.opened():
            try:
                lease.acquire(timeout, on_wait, watch=watch)
                self._lease = lease
                yield
                with suppress(StateError):
                    self._send_bundles()
                    if self._has_deleted_bundles:
                        self._drop_unused_bundles()
            finally:
                if self._lease is lease:
                    self._lease = self._last_read = None
                    self._unsent_bundles = {}
                lease.release()
            files = lease.files
            has_ended = is_only_a_lock(files) or holds_nothing(files.get(STATE, b""))
            if has_ended or self._needs_tidying or not lease.previous.get(_TIDIES):
                self._needs_tidying = False
                # A remote may refuse to delete refs. The stages then stay where they are, and only cost time.
                with suppress(StateError):
                    tidying.tidy(self._remote, self.stack, self._clock.now())

    @contextmanager
    def _editing(self) -> Iterator[Lease]:
        """Give the held lease, or take the lock for this edit.

        The other stores let callers edit the history without one.
        """
        if self._lease:
            yield self._held_lease()
        else:
            with self.lock(0, lambda holder: None):
                yield (lease := self._held_lease())
                self._send_bundles()
                lease.push({})

    def _held_lease(self) -> Lease:
        if (lease := self._lease) is None:
            raise not_held_error(self.location)
        lease.ensure_held()
        return lease

    def _replace(self, data: bytes, *, may_lag: bool) -> None:
        self._send_bundles()
        lease = self._held_lease()
        with lease.editing:
            files = lease.files
            previous = _state_in(files)
            changes = {STATE: data, BACKUP: files.get(BACKUP) if previous is None else previous}
            if not self._is_other_stack:
                changes[_FOLDER] = self._folder()
            if may_lag:
                lease.stage(changes)
            else:
                lease.push(changes)

    def _send_bundles(self) -> None:
        """Push the new bundles separately from the state, so that renewals go on during the upload.

        Each ref is new, so a push that lands late does no harm.
        """
        with self._sending:
            lease = self._held_lease()
            for is_last in self._remote.attempts() if self._unsent_bundles else ():
                lease.ensure_held()
                try:
                    lease.count_push()
                    self._remote.push(*self._unsent_bundles.values(), seconds=_BUNDLE_SECONDS, is_atomic=False)
                    break
                except RemoteError as error:
                    # Git reads before it pushes, so after a lost answer the next attempt finds nothing left to do.
                    if is_last or not error.is_transient:
                        raise
            lease.stage({f"code/{digest}": update.new.encode() for digest, update in self._unsent_bundles.items()})
            self._unsent_bundles = {}

    def _drop_unused_bundles(self) -> None:
        """Queue the deletion of bundle refs that the state no longer names, including those of a killed run."""
        lease = self._held_lease()
        used = {self._bundle_ref(entry) for path, entry in lease.files.items() if _BUNDLE_ENTRY.fullmatch(path)}
        listed = self._remote.refs(f"{self._stem}/code/*")
        lease.stage({}, *(Update(ref, id, "") for ref, id in listed.items() if ref not in used))

    def _bundle_ref(self, entry: bytes) -> str:
        # Anyone who can push can write an entry, so only its hexadecimal digits are put on a command line.
        return f"{self._stem}/code/{re.sub(rb'[^0-9a-f]', b'', entry)[:20].decode()}"


def _state_in(files: Mapping[str, bytes]) -> bytes | None:
    data = files.get(STATE)
    return None if data is None or is_tombstone(data) else data


def _revision(name: str) -> str:
    return f"history/{name}.json"
