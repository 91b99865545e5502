"""State in an S3-compatible bucket, shared by a team and its CI.

A condition on the state object alone cannot stop a holder that stalls just before its PUT: until its successor writes,
the ETag still matches. So each write is first announced in the lease, by a conditional renewal, and that is the moment
at which it counts. Whoever holds the lease next completes an announced write before reading, which leaves a late PUT
nothing to match. A holder that has been replaced can announce nothing.
"""

from __future__ import annotations

import copy
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from runpod_iac._clock import Clock
from runpod_iac._errors import StateError
from runpod_iac._state.stores.holder import lease_seconds, not_held_error
from runpod_iac._state.stores.s3 import destroyed_index
from runpod_iac._state.stores.s3.bucket import Bucket, Stored
from runpod_iac._state.stores.s3.lease import DEFAULT_SECONDS, Lease, PendingWrite
from runpod_iac._state.stores.s3.settings import split_url
from runpod_iac._state.stores.store import BUNDLE_SUFFIX, Store, digests_in
from runpod_iac._state.stores.summary import holds_nothing
from runpod_iac._state.stores.tombstone import is_tombstone, new_tombstone
from runpod_iac._threads import ThreadPool

_BUNDLE_SECONDS = 600
"""A bundle can be far larger than a state. It is named by its content, so a write that lands late does no harm."""
_MAX_PARALLEL_READS = 8
_STATE_NAME = re.compile(r"([\w-]+)\.json")


class S3Store(Store):
    """Keeps a state in a bucket. Each write is conditional, so it never overwrites what another run has saved."""

    _lease: Lease | None
    # The state object as it was last read or written under the lock.
    _data: bytes | None
    _etag: str | None
    _just_listed: Stored | None
    """The state as `stages` read it. The first `read` returns it and saves a request."""

    def __init__(
        self, url: str, stack: str, stage: str, environ: Mapping[str, str], clock: Clock | None = None
    ) -> None:
        bucket, prefix = split_url(url)
        self._bucket = Bucket(bucket, environ)
        self._bundle_bucket = Bucket(bucket, environ, transfer_seconds=_BUNDLE_SECONDS)
        self._prefix = prefix
        self._lease_seconds = lease_seconds(environ, DEFAULT_SECONDS)
        self._clock = clock or Clock()
        self._point_at(stack, stage)

    def read(self) -> bytes | None:
        stored, self._just_listed = self._just_listed or self._bucket.get(self._key), None
        self._is_retired = bool(stored and is_tombstone(stored.data))
        return stored.data if stored and not self._is_retired else None

    def was_retired(self) -> bool:
        return self._is_retired

    def read_retired(self) -> bytes | None:
        stored = self._bucket.get(self._backup_key) if self._is_retired else None
        return stored.data if stored else None

    @contextmanager
    def lock(self, timeout: float, on_wait: Callable[[str], None]) -> Iterator[None]:
        lease = Lease(self._bucket, f"{self._stem}.lock", self._key, self.person(), self._lease_seconds, self._clock)
        self._just_listed = None
        try:
            lease.acquire(timeout, on_wait)
            stored = self._bucket.get(self._key)
            self._data, self._etag = (stored.data, stored.etag) if stored else (None, None)
            self._complete_pending(lease)
            self._lease = lease
            yield
        finally:
            lease.release()
        if self._is_index_stale or holds_nothing(self._data or b""):
            with suppress(StateError):
                self._update_index()

    def ensure_held(self) -> None:
        self._held_lease()

    def write(self, data: bytes) -> None:
        with self._writing:
            lease = self._held_lease()
            self._complete_pending(lease)
            write = lease.pending = PendingWrite(data, self._etag)
            try:
                lease.renew()
                self._back_up(lease)
            except BaseException:
                lease.pending = None  # No PUT of the state has gone out, so there is nothing to complete.
                raise
            self._put_state(lease, write)

    def retire(self) -> None:
        # The state is overwritten, since a DELETE cannot be made conditional everywhere.
        if self._held_lease().pending or self._data is not None:
            self.write(new_tombstone())

    def read_revision(self, name: str) -> bytes | None:
        stored = self._bucket.get(self._revision(name))
        return stored.data if stored else None

    def write_revision(self, name: str, data: bytes) -> None:
        self._refuse_if_lost()
        self._bucket.put(self._revision(name), data)

    def delete_revision(self, name: str) -> None:
        self._refuse_if_lost()
        self._bucket.delete(self._revision(name))

    def bundles(self) -> set[str]:
        return digests_in(self._bucket.etags(f"{self._stem}.history"))

    def read_bundle(self, digest: str) -> bytes | None:
        stored = self._bundle_bucket.get(self._bundle(digest))
        return stored.data if stored else None

    def write_bundle(self, digest: str, data: bytes) -> None:
        self._refuse_if_lost()
        self._bundle_bucket.put(self._bundle(digest), data)

    def delete_bundle(self, digest: str) -> None:
        self._refuse_if_lost()
        self._bucket.delete(self._bundle(digest))

    def stages(self, *, destroyed: bool = False) -> dict[str, Store]:
        live, empty = self._list_stages()
        found: dict[str, Store] = {}
        for stage in sorted([*live, *(empty if destroyed else ())]):
            found[stage] = store = self.of_stack(self.stack, stage)
            store._just_listed = live.get(stage)
        return found

    def _list_stages(self) -> tuple[dict[str, Stored | None], dict[str, str]]:
        """Return the states of the stages that may hold something, and the ETags of those that hold nothing."""
        listed = self._bucket.etags(self._folder)
        index = destroyed_index.read_index(self._bucket, self._folder) if destroyed_index.NAME in listed else {}
        states = {match[1]: etag for name, etag in listed.items() if (match := _STATE_NAME.fullmatch(name))}
        empty = {stage: etag for stage, etag in states.items() if etag and index.get(stage) == etag}
        live, unknown = {}, [stage for stage in states if stage not in empty]
        with ThreadPool(_MAX_PARALLEL_READS) as pool:
            for stage, stored in zip(unknown, pool.map(self._read_stage, unknown), strict=True):
                if stored and holds_nothing(stored.data):
                    empty[stage] = stored.etag
                elif not (stored and is_tombstone(stored.data)):
                    live[stage] = stored
        self._is_index_stale = empty != index
        return live, empty

    def _read_stage(self, stage: str) -> Stored | None:
        """An unreadable state gives None and counts as live, so that the command that needs it reports the error."""
        with suppress(StateError):
            return self._bucket.get(f"{self._folder}{stage}.json")
        return None

    def _update_index(self) -> None:
        _, empty = self._list_stages()
        if self._is_index_stale:
            destroyed_index.write_index(self._bucket, self._folder, empty)
            self._is_index_stale = False

    def neighbours(self, *, destroyed: bool = False) -> Iterator[tuple[str, Store]]:
        """If one stack's folder cannot be listed, the other stacks are yielded before the error is raised."""
        others = [self.of_stack(name) for name in self._bucket.folders(self._prefix) if name != self.stack]
        with ThreadPool(_MAX_PARALLEL_READS) as pool:
            listings = [pool.submit(other.stages, destroyed=destroyed) for other in others]
        for listing in sorted(listings, key=lambda listing: listing.exception() is not None):
            yield from listing.result().items()

    def of_stack(self, stack: str, stage: str | None = None) -> S3Store:
        store = copy.copy(self)
        store._point_at(stack, stage or self.stage)
        return store

    def place_for_remote(self) -> str:
        return self._bucket.url(self._prefix).rstrip("/")

    def _point_at(self, stack: str, stage: str) -> None:
        self.stack, self.stage = stack, stage
        self._folder = f"{self._prefix}{stack}/"
        self._stem = self._folder + stage
        self._key = f"{self._stem}.json"
        self._backup_key = f"{self._key}.backup"
        self.location = self._bucket.url(self._key)
        self.backup_location = self._bucket.url(self._backup_key)
        self._lease = self._data = self._etag = self._just_listed = None
        self._is_index_stale = self._is_retired = False
        self._writing = threading.Lock()

    def _revision(self, name: str) -> str:
        return f"{self._stem}.history/{name}.json"

    def _bundle(self, digest: str) -> str:
        return f"{self._stem}.history/{digest}{BUNDLE_SUFFIX}"

    def _held_lease(self) -> Lease:
        if self._lease is None:
            raise not_held_error(self.location)
        self._lease.ensure_held()
        return self._lease

    def _refuse_if_lost(self) -> None:
        if self._lease is not None and not self._lease.released:
            self._lease.ensure_held()

    def _complete_pending(self, lease: Lease) -> None:
        """Finish a write that may not have landed. It is the former holder's, or one of ours that seemed to fail."""
        write = lease.pending
        if write is not None and write.replaces == self._etag:
            self._back_up(lease)
            self._put_state(lease, write)
        lease.pending = None

    def _back_up(self, lease: Lease) -> None:
        lease.ensure_held()
        if self._data is not None and not is_tombstone(self._data):
            self._bucket.put(self._backup_key, self._data)

    def _put_state(self, lease: Lease, write: PendingWrite) -> None:
        lease.ensure_held()
        etag = self._bucket.swap(self._key, write.data, write.replaces)
        if etag is None:
            lease.pending = None
            lease.lose_to_change("someone else has written the state since this run read it")
            lease.ensure_held()
        self._data, self._etag, lease.pending = write.data, etag, None
