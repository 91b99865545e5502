"""The read that comes just before each update, shared between the updates of a large checked release."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from contextlib import suppress

from msgspec import Struct, field

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._apply.comparing import changed_fields
from runpod_iac._apply.writes import Write
from runpod_iac._kinds.health.fleet import HasWorkers
from runpod_iac._kinds.schema.capabilities import checks_of
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.context import Context
from runpod_iac._plan.model import Plan

_MAX_SINGLE_READS = 30
"""A checked update takes four requests, so this many stay well inside the limit of 180 requests a minute."""
_ONE_PAGE = 1000
_GATHER_SECONDS = 0.25
_FIRST_WRITE_SECONDS = 5.0


class _Batch(Struct):
    """The updates that wait for one listing."""

    size: int = 0
    listed: Future[dict[str, Live]] = field(default_factory=Future)


class SharedReads:
    """Lets the updates that are ready at the same time share one listing, which is requested once all of them are
    ready.

    Runpod does not promise that a listing is as current as a read of one object. So a listing is used only if it shows
    this run's latest write, and the first update runs ahead of the others to provide such a write.
    """

    def __init__(self, plan: Plan, context: Context, parallelism: int) -> None:
        self.checked = [
            planned
            for planned in plan.resources.values()
            if planned.verifies and not (planned.creates or context.skip_checks)
            if isinstance(planned.kind, HasWorkers) and checks_of(planned.kind, planned.resource.options)
        ]
        """The resources whose checks must tell new workers from old ones."""
        ids = {
            planned.live.id
            for planned in self.checked
            if planned.live and planned.updates and len(context.account.objects[planned.kind.name]) <= _ONE_PAGE
        }
        self._pending_ids = ids if len(ids) > _MAX_SINGLE_READS and parallelism > 1 else set()
        self._parallelism = parallelism
        self._changed = threading.Condition()
        self._batch: _Batch | None = None
        self._first_has_ended = threading.Event()
        self._latest: Write | None = None
        self._is_trusted = True

    def read(self, api: Api, kind: Kind, seen: Live) -> Live | None:
        """The object, if a new listing shows it exactly as it was `seen`. None means that the caller must read it."""
        with self._changed:
            if seen.id not in self._pending_ids or not self._is_trusted:
                return None
            self._pending_ids.remove(seen.id)
            if not (batch := self._batch):
                self._batch = _Batch()
                return None
            batch.size += 1
            is_leader = batch.size == 1
            self._changed.notify_all()
        if is_leader:
            listed: dict[str, Live] = {}
            try:
                self._gather(batch)
                listed = self._list(api, kind) if batch.size > 1 else {}
            finally:
                batch.listed.set_result(listed)
        live = batch.listed.result().get(seen.id)
        return (
            live if live and live.is_understood and not kind.is_partial(live) and live.values == seen.values else None
        )

    def ended(self, write: Write) -> None:
        """Call this after each update, whether or not it succeeded."""
        if isinstance(write.kind, HasWorkers):
            if write.before and write.after and changed_fields(write.kind, write.before, write.after, write.sent):
                self._latest = write
            self._first_has_ended.set()

    def _gather(self, batch: _Batch) -> None:
        """Wait until no other update can join the batch, or none has joined for a moment."""
        self._first_has_ended.wait(_FIRST_WRITE_SECONDS)
        with self._changed:
            while self._pending_ids and batch.size < self._parallelism and self._changed.wait(_GATHER_SECONDS):
                pass
            self._batch = _Batch()

    def _list(self, api: Api, kind: Kind) -> dict[str, Live]:
        if not ((write := self._latest) and write.after):
            return {}
        with suppress(ApiError):
            listed = {live.id: live for live in kind.list(api)}
            if (shown := listed.get(write.after.id)) and not changed_fields(kind, write.after, shown, write.sent):
                return listed
        self._is_trusted = False
        return {}
