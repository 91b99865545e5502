"""Reads the health, cost and drift of everything in a stage."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from threading import Event
from typing import NamedTuple

from msgspec import Struct

from runpod_iac import _advice as advice
from runpod_iac._address import Address
from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._api.metrics import Metrics
from runpod_iac._apply.held_secrets import Version
from runpod_iac._commands.status.drift import Compared, Overview, overview
from runpod_iac._commands.status.jobs import RecentJobs, read_jobs
from runpod_iac._commands.status.tasks import TaskRun, read_task_runs
from runpod_iac._deploy.session import Session
from runpod_iac._deploy.variables.last_applied import as_last_applied
from runpod_iac._errors import RpctlError
from runpod_iac._events import Leftover
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.health.fleet import Fleet, HasWorkers
from runpod_iac._kinds.health.starting import Health, Starts
from runpod_iac._kinds.schema.capabilities import HasAttributes, Transient, Watched, attributes_of, quota_taken
from runpod_iac._kinds.schema.kind import Kind, Live
from runpod_iac._plan.notes import Notes
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import Held, State
from runpod_iac._structs import evolve
from runpod_iac._threads import ThreadPool
from runpod_iac._wording import listed
from runpod_iac._workloads.costs import cost_of, leftover_for
from runpod_iac._workloads.lookup import NoStateError
from runpod_iac._workloads.old_secrets import old_secrets, read_versions

_PARALLEL_READS = 16
_MIN_REFRESH_SECONDS = 5.0
_FIXED_REQUESTS = 6
"""The approximate number of requests in one refresh, apart from the listings and the reads of single objects."""
_NEXT_APPLY = "if no apply is running, the next one deletes it"
_NOT_UNDERSTOOD = "Runpod describes it in a form that this rpctl cannot read. Try again, or upgrade rpctl."


class Row(Struct, frozen=True):
    """One resource. The names of these fields are the keys of `status --json`."""

    address: Address
    health: str
    id: str | None = None
    name: str | None = None
    existing: bool = False
    workers: dict[str, int] | None = None
    """An endpoint's worker limits and, if its workers could be listed, their number in each Runpod status."""
    rollout: dict[str, int] | None = None
    url: str | None = None
    hourly_cost: float | None = 0
    """None when the price is not known."""
    monthly_cost: float = 0
    drifted: bool = False
    drift: list[str] = []
    detail: str | None = None
    """What the containers are doing, when `health` alone is not enough."""
    worker_states: dict[str, int] | None = None
    """The number of an endpoint's workers in each container state."""
    stale_secrets: list[str] = []
    """The names of the secrets that were rotated after its containers started."""
    jobs: dict[str, int | None] | None = None
    """A queue's jobs: those that were `done` or `failed` lately, and those `waiting` and `running` now."""


class Status(Struct, frozen=True):
    """Everything that `rpctl status` shows of a stage."""

    stack: str
    stage: str
    resources: list[Row]
    leftovers: list[Leftover]
    notes: list[str]
    not_understood: list[Address] = []
    """The objects that rpctl could not parse. The JSON reports them in `notes` instead."""
    no_state: NoStateError | None = None
    """Set if the stage has no state at all. This field is left out of the JSON."""
    locked: list[Address] = []
    """The locked objects, which Runpod refuses to restart. This field is left out of the JSON."""
    tasks: list[TaskRun] = []

    def exit_code(self) -> int:
        """Return the code for `--detailed-exitcode`. Raises if an object could not be compared, so 0 means no drift."""
        if self.no_state:
            raise RpctlError(f"Nothing could be checked for drift. {self.no_state.message}", self.no_state.remedy)
        if any(row.drifted or row.health == "missing" for row in self.resources):
            return 2
        if unread := [row.address for row in self.resources if row.address in self.not_understood]:
            raise RpctlError(f"{listed(unread)} could not be checked for drift.", _NOT_UNDERSTOOD)
        return 0

    @property
    def _own(self) -> list[Row | Leftover]:
        return [*(row for row in self.resources if not row.existing), *self.leftovers]

    @property
    def hourly_cost(self) -> float:
        return round(sum(each.hourly_cost or 0 for each in self._own), 4)

    @property
    def monthly_cost(self) -> float:
        return round(sum(each.monthly_cost for each in self._own), 2)


def watch_status(session: Session, stack: Stack, api: Api) -> Iterator[Status]:
    """Yield a fresh status until interrupted.

    It averages about one request a second, because other programs share the rate limit.
    """
    status = read_status(session, api, stack)
    yield status
    while True:
        kinds = [kind_of(row.address) for row in status.resources]
        read_alone = sum(isinstance(kind, HasWorkers | Starts) for kind in kinds) + 3 * len(status.leftovers)
        read_alone += sum(row.jobs is not None for row in status.resources)
        api.sleep(max(_MIN_REFRESH_SECONDS, (_FIXED_REQUESTS + len(set(kinds))) / 2 + read_alone))
        try:
            status = read_status(session, api, stack)
        except RpctlError as error:
            if isinstance(error, ApiError) and error.status == 401:
                raise
            yield evolve(status, notes=[f"This is out of date. {error.message}"])
        else:
            yield status


def read_status(session: Session, api: Api, stack: Stack) -> Status:
    ledger = session.ledger(stack)
    stack = as_last_applied(session, stack, ledger.state)
    seen, notes = overview(session, api, stack, ledger), Notes()
    if stack.problems:
        notes.add(f"The stack has errors, so drift is judged by the state alone. See {advice.quoted('validate')}.")
    report = _Report(api, seen, notes)
    resources = [report.row(each) for each in seen.resources]
    for each in seen.resources:
        if each.is_removed:
            notes.add(f"no longer in the stack; see {advice.quoted('plan')}.", each.address)
    leftovers = [*report.leftovers(), *_creates_in_doubt(seen.state, ledger.state)]
    unread = [each.address for each in seen.resources if each.live and not each.live.is_understood]
    no_state = None if ledger.digest else NoStateError(stack, ledger)
    locked = [each.address for each in seen.resources if each.live and each.live.values.get("locked")]
    tasks = read_task_runs(session, api, stack, ledger, seen)
    return Status(
        stack.name, stack.stage, resources, leftovers, [*seen.notes, *notes.lines()], unread, no_state, locked, tasks
    )


def _creates_in_doubt(recovered: State, stored: State) -> Iterator[Leftover]:
    earlier = {entry.record.id for entry in stored.entries()}
    found = {entry.address for entry in recovered.entries() if entry.record.id not in earlier}
    for intent in stored.pending:
        if intent.action == "create" and intent.address not in found and not intent.record.id:
            yield Leftover(intent.address, None, f'may have been created as "{intent.record.name}"; none is listed yet')


class _Reading(NamedTuple):
    """The health of one object, as its kind reports it."""

    health: Health
    fleet: Fleet | None = None
    note: str = ""
    stale_secrets: Sequence[str] = ()


def _read(api: Api, kind: Kind, live: Live, held: Held | None, versions: Mapping[str, Version]) -> _Reading:
    reading = _read_health(api, kind, live)
    workers = (reading.fleet.workers or []) if reading.fleet else None
    return reading._replace(stale_secrets=old_secrets(api, kind, live, held, versions, workers))


def _read_health(api: Api, kind: Kind, live: Live) -> _Reading:
    if not live.is_understood:
        return _Reading(Health("unknown"), note=_NOT_UNDERSTOOD)
    if isinstance(kind, HasWorkers):
        fleet = kind.fleet(api, live)
        return _Reading(fleet.health, fleet, fleet.problem)
    return _Reading(kind.health(api, live) if isinstance(kind, Starts) else Health("ok"))


def _with_jobs(row: Row, jobs: RecentJobs) -> Row:
    if jobs.mostly_fail and row.health not in ("paused", "unhealthy"):
        row = evolve(row, health="unhealthy", detail="jobs-failing")
    return evolve(row, jobs=jobs.counts)


class _Report:
    """Reads the health of all objects in parallel, and turns the results into rows."""

    def __init__(self, api: Api, seen: Overview, notes: Notes) -> None:
        self._account = seen.account
        self._notes = notes
        self._canaries = {entry.record.id for entry in [*seen.state.retired, *seen.state.tasks] if entry.record.canary}
        self._left = [
            (address, live)
            for entry in [*seen.state.retired, *seen.state.tasks]
            if (live := seen.account.find(kind_of(address := Address(entry.address)), entry.record.id))
        ]
        objects = [(each.address, each.live) for each in seen.resources if each.live]
        held = {each.record.id: each.record.held for each in seen.resources if each.record}
        versions, problems = read_versions(api, seen.account, [(kind_of(at), live) for at, live in objects])
        for problem in problems:
            notes.add(problem)
        objects += [(address, live) for address, live in self._left if isinstance(kind_of(address), Transient)]
        stoppable = api.stopped_by(stop := Event())
        queues = [
            (at, kind, live)
            for at, live in objects
            if isinstance(kind := kind_of(at), Watched) and live.is_understood and kind.has_queue(live.values)
        ]
        metrics = Metrics(stoppable)
        with ThreadPool(_PARALLEL_READS) as pool:
            try:
                asked = {
                    (at, live.id): pool.submit(_read, stoppable, kind_of(at), live, held.get(live.id), versions)
                    for at, live in objects
                }
                jobs = {at: pool.submit(read_jobs, stoppable, metrics, kind, live) for at, kind, live in queues}
                self._jobs = {address: future.result() for address, future in jobs.items()}
                self._readings = {key: future.result() for key, future in asked.items()}
            finally:
                stop.set()

    def leftovers(self) -> Iterator[Leftover]:
        for address, live in self._left:
            message = "was replaced or made twice; the next apply deletes it"
            if live.id in self._canaries:
                message = f"is only a canary; {_NEXT_APPLY}"
            if isinstance(kind_of(address), Transient):
                health = self._readings[address, live.id].health
                doing = health.detail or health.health
                message = f"has a pod ({doing}), which stays until the run ends"
                if live.id in self._canaries:
                    message = f"is the pod of a task that an apply started ({doing}); {_NEXT_APPLY}"
            yield leftover_for(address, live, message, self._account.catalog)

    def row(self, each: Compared) -> Row:
        address, record, live = each.address, each.record, each.live
        if not live:
            if record:
                return Row(address, "missing", record.id, record.name, drifted=True)
            return Row(address, "missing" if each.is_existing else "not-deployed", existing=each.is_existing)
        reading = self._readings[address, live.id]
        if reading.note:
            self._notes.add(reading.note, address)
        row = Row(address, reading.health.health, live.id, live.name, each.is_existing, detail=reading.health.detail)
        if not live.is_understood:
            return evolve(row, hourly_cost=None)
        if record and record.restore and not quota_taken(kind_of(address), live.values):
            note = "a restart has scaled it to zero. If that has ended, apply or restart puts it back."
            self._notes.add(note, address)
        if record and record.unverified:
            self._notes.add("not yet seen to start or to pass its check or watch; the next apply tries.", address)
        cost = cost_of(address, live, self._account.catalog)
        hourly = cost.hourly_min
        if fleet := reading.fleet:
            row = evolve(row, workers=fleet.counts, rollout=fleet.rollout, worker_states=fleet.states)
            hourly = max(hourly, cost.hourly_max * fleet.busy_share)
        if jobs := self._jobs.get(address):
            row = _with_jobs(row, jobs)
            if jobs.note:
                self._notes.add(jobs.note, address)
        return evolve(
            row,
            url=_url(kind_of(address), live, self._account.pod_url),
            hourly_cost=round(hourly, 4) if cost.priced else None,
            monthly_cost=round(cost.monthly_storage, 2),
            drifted=bool(each.drift),
            drift=list(each.drift),
            stale_secrets=list(reading.stale_secrets),
        )


def _url(kind: Kind, live: Live, pod_url: str) -> str | None:
    if not isinstance(kind, HasAttributes):
        return None
    ports = [port.removesuffix("/http") for port in live.values.get("ports", []) if port.endswith("/http")]
    if "url.PORT" in attributes_of(kind):
        return kind.attribute(f"url.{ports[0]}", live, pod_url) if ports else None
    return kind.attribute("url", live, pod_url) if "url" in attributes_of(kind) else None
