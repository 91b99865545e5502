"""Doing the steps of a plan, and keeping account of every write."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from attrs import evolve

from runpod_iac._api.client import Api
from runpod_iac._apply.creating import Creator
from runpod_iac._apply.deleting import delete
from runpod_iac._apply.failures import explain
from runpod_iac._apply.journal import Journal
from runpod_iac._apply.readiness import Readiness
from runpod_iac._apply.steps import Stage, Step
from runpod_iac._apply.updating import update
from runpod_iac._apply.writes import Write, not_stuck
from runpod_iac._errors import LockLostError, RpctlError, StoppedError
from runpod_iac._events import Event, Failure, Listener
from runpod_iac._kinds.base import Live
from runpod_iac._kinds.capabilities import HasLogs, UpdateRules
from runpod_iac._kinds.names import with_fresh_suffix
from runpod_iac._kinds.starting import Starts
from runpod_iac._kinds.values import Values
from runpod_iac._plan import records
from runpod_iac._plan.model import Plan, Removal, Target
from runpod_iac._plan.resources import attribute_of
from runpod_iac._stack.model import UNKNOWN, Ref, bind

_STILL_LIVE = "An earlier run deployed this release, so it stays live. `rpctl rollback` goes back to the one before."


class Doing:
    def __init__(self, plan: Plan, api: Api, journal: Journal, listener: Listener, *, skip_checks: bool) -> None:
        assert api.stop
        self.writes: dict[Step, list[Write]] = defaultdict(list)
        self.failures: list[Failure] = []
        self.lost_lock = False
        self.values = {address: target.values for address, target in plan.targets.items()}
        self.live = {address: target.live for address, target in plan.targets.items()}
        self._readiness = Readiness(listener)
        self.creator = Creator(api, journal)
        self._plan = plan
        self._api = api
        self._halt: threading.Event = api.stop
        self._journal = journal
        self._listener = listener
        self._skip_checks = skip_checks

    def work(self, steps: Collection[Step]) -> dict[Step, Callable[[], None]]:
        work: dict[Step, Callable[[], None]] = {}
        for removal in self._plan.quota.drained:
            work[Step(Stage.DRAIN, removal.record.id)] = partial(self._drain, removal)
        for address, target in self._plan.targets.items():
            if Step(Stage.LOWER, address) in steps:
                work[Step(Stage.LOWER, address)] = partial(self._lower, target)
            if target.deletes_first:
                work[Step(Stage.DELETE_FIRST, address)] = partial(self._delete_first, target)
            if target.creates or target.updates:
                work[Step(Stage.WRITE, address)] = partial(self._create if target.creates else self._update, target)
            if target.verifies:
                work[Step(Stage.VERIFY, address)] = partial(self._verify, target)
        return work

    def lookup(self, ref: Ref) -> str | None:
        return attribute_of(self._plan.targets[ref.address], self.live[ref.address], ref.attribute, self._api.pod_url)

    @contextmanager
    def _step(self, address: str, action: str, verb: str, logs: Callable[[], list[str]] = list) -> Iterator[None]:
        self._listener(Event("started", address, action))
        try:
            yield
        except StoppedError:
            self._listener(Event("failed", address, action, "stopped"))
        except Exception as error:
            self._halt.set()
            self.lost_lock |= isinstance(error, LockLostError)
            message, remedy = explain(error, self._api)
            self._listener(Event("failed", address, action, message))
            self.failures.append(Failure(address, f"Couldn't {verb} {address}: {message}", remedy, logs()))
        else:
            live = self.live.get(address)
            self._listener(Event("done", address, action, id=live.id if live else None))

    def _begin(self, stage: Stage, name: str, write: Write) -> Write:
        self.writes[Step(stage, name)].append(write)
        return write

    def _bound(self, values: Values) -> Values:
        bound = bind(values, self.lookup)
        if unknown := [path for path, value in bound.items() if value is UNKNOWN]:
            raise RpctlError(
                f"{', '.join(unknown)} refers to something that Runpod does not report yet", "Apply again."
            )
        return bound

    def _desired(self, target: Target) -> Values:
        late = {path: target.resource.values[path] for path, value in target.values.items() if value is UNKNOWN}
        self.values[target.address] = target.known | self._bound(late)
        return self.values[target.address]

    def _create(self, target: Target) -> None:
        address, kind = target.address, target.kind
        with self._step(address, "create", "create"):
            values, write = self._desired(target), self._begin(Stage.WRITE, address, Write("create", address, kind))
            sent = {path: value for path, value in values.items() if not kind.field(path).after_create}
            try:
                live = self.creator.create(write, target.carried | values)
                if not_stuck(kind, sent, None, live) or kind.is_partial(live):
                    # An answer can leave out what a read shows.
                    write.after = live = kind.get(self._api.stopped_by(None), live.id) or live
            finally:
                if write.after:
                    self._record_created(target, values, write.after, sent)
            if lost := not_stuck(kind, sent, None, live):
                raise RpctlError(f"Runpod accepted it, but {', '.join(lost)} did not stick", "Report this to Runpod.")
            self._note_respelling(target, sent, live)

    def _record_created(self, target: Target, values: Values, live: Live, sent: Values) -> None:
        kind, hasher = target.kind, self._plan.hasher
        unsettled = [*not_stuck(kind, sent, None, live), *(values.keys() - sent.keys())]
        blank = evolve(self._journal.intent(target.address).record, fields={}, created=round(self._api.clock.now()))
        record = records.renewed(blank, target, values, live, hasher, set(kind.paths(values)) - target.carried.keys())
        expected = records.expected(target, values, unsettled, hasher)
        fields = record.fields | {path: hashes for path, hashes in expected.items() if any(hashes)}
        self.live[target.address] = live
        self._journal.record(target.address, evolve(record, fields=fields))

    def _note_respelling(self, target: Target, sent: Values, live: Live) -> None:
        kind = target.kind
        specs = {path: spec for path in sent if (spec := kind.field(path)).readable and not spec.volatile}
        paths = [
            path
            for path, spec in specs.items()
            if path in live.values and not spec.type.same(sent[path], live.values[path])
        ]
        if paths:
            message = f"Runpod changed {', '.join(paths)} from what was sent. That is remembered, and is not drift."
            self._listener(Event("note", target.address, message=message, id=live.id))

    def _update(self, target: Target) -> None:
        with self._step(target.address, "update", "update"):
            values = self._desired(target)
            wanted = {path: values.get(path) for path in target.updates}
            if target.needs_suffix:
                wanted["name"] = with_fresh_suffix(values["name"])
            self._set(Stage.WRITE, target, wanted)

    def _lower(self, target: Target) -> None:
        with self._step(target.address, "update", "scale down"):
            paths = target.kind.scaled_to_zero.keys() & target.updates
            self._set(Stage.LOWER, target, {path: target.values[path] for path in sorted(paths)})

    def _set(self, stage: Stage, target: Target, wanted: Values) -> None:
        address, kind, values = target.address, target.kind, self.values[target.address]
        # The guard is what the plan showed, or else what this run has just created.
        seen = self.live[address] if target.creates else target.live
        assert seen
        # Runpod clears a link to something that this run has deleted first.
        links = target.resource.links.items()
        severed = {path for path, linked in links if any(self._plan.targets[at].deletes_first for at in linked)}
        for paths in kind.requests(wanted, values) if isinstance(kind, UpdateRules) else [wanted]:
            write = self._begin(stage, address, Write("update", address, kind))
            setting, guarded = {path: wanted[path] for path in paths}, set(paths) - severed
            try:
                self.live[address] = update(self._api, write, setting, seen, guarded, values)
            finally:
                if write.after:
                    self._record_updated(target, write, write.after)
            if write.after:
                self._note_respelling(target, write.wanted, write.after)

    def _record_updated(self, target: Target, write: Write, live: Live) -> None:
        record, values = self._journal.state.resources[target.address], self.values[target.address]
        sent = write.wanted.keys() - not_stuck(target.kind, write.wanted, write.before, live)
        record = records.renewed(record, target, values, live, self._plan.hasher, sent)
        self._journal.record(target.address, evolve(record, unverified=record.unverified or target.verifies))

    def _drain(self, removal: Removal) -> None:
        with self._step(removal.address, "update", "scale down"):
            write = self._begin(Stage.DRAIN, removal.record.id, Write("update", removal.address, removal.kind))
            zero = dict(removal.kind.scaled_to_zero)
            update(self._api, write, zero, removal.live, zero, {})

    def _delete_first(self, target: Target) -> None:
        assert target.record
        address = target.address
        with self._step(address, "delete", "delete"):
            write = self._begin(Stage.DELETE_FIRST, address, Write("delete", address, target.kind, target.live))
            try:
                with write.sending(self._api.clock):
                    delete(self._api, address, target.record.id, target.record.created, self._listener)
            except RpctlError as error:
                # It may have been cut short between two attempts.
                write.in_doubt |= isinstance(error, StoppedError | LockLostError)
                raise
            write.took_effect(target.live)
            self._journal.record(address, None)

    def _verify(self, target: Target) -> None:
        address, kind = target.address, target.kind
        verb = "verify" if "check" in target.resource.options else "start"
        with self._step(address, "verify", verb, partial(self._logs, target)):
            self._journal.flush()
            values = self.values[address]
            later = {path: value for path, value in values.items() if target.creates and kind.field(path).after_create}
            awaited = target.result | values
            live = self._await(target, {path: value for path, value in awaited.items() if path not in later})
            is_checked = self._check(target, live)
            if later := {path: value for path, value in later.items() if value != live.values.get(path)}:
                self._set(Stage.VERIFY, target, later)
                live = self._await(target, values)
            # Runpod may respell a new object only once it has been placed.
            paths = kind.paths() if target.creates else ()
            respelt = [
                p
                for p in paths
                if kind.field(p).readable and kind.field(p).type.alike(values.get(p), live.values.get(p))
            ]
            record = self._journal.state.resources[address]
            record = records.renewed(record, target, values, live, self._plan.hasher, respelt)
            self._journal.record(address, evolve(record, unverified=not is_checked))

    def _await(self, target: Target, values: Values) -> Live:
        live = self.live[target.address]
        assert live
        if isinstance(target.kind, Starts):
            live = self._readiness.wait(
                self._api, target.address, target.kind, live, values, target.live if target.disturbs else None
            )
        self.live[target.address] = live
        return live

    def _check(self, target: Target, live: Live) -> bool:
        if self._skip_checks or not (checks := self._bound(target.resource.options).get("check")):
            return True
        if not target.kind.can_check(live.values):
            self._listener(
                Event("note", target.address, message="Nothing is running, so its check waits for a later apply.")
            )
            return False
        self._listener(Event("waiting", target.address, "verify", "checking", live.id))
        for check in checks:
            try:
                target.kind.check(self._api, live, None if target.creates else target.live, check)
            except (StoppedError, LockLostError):
                raise
            except RpctlError as error:
                remedy = error.remedy if target.creates or target.updates else _STILL_LIVE
                raise RpctlError(f"its check failed: {error.message}", remedy) from None
        return True

    def _logs(self, target: Target) -> list[str]:
        # They only explain a failure, so nothing that goes wrong here may stand in the way of the rollback.
        with suppress(Exception):
            if (live := self.live[target.address]) and isinstance(target.kind, HasLogs):
                return list(target.kind.last_logs(self._api.stopped_by(None), live.id))
        return []
