"""How everything of a stage is doing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from attrs import evolve, field, frozen

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError
from runpod_iac._api.jobs import workers
from runpod_iac._engine.session import Session
from runpod_iac._errors import RpctlError
from runpod_iac._events import Leftover
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.base import Kind, Live, dig
from runpod_iac._kinds.capabilities import HasAttributes, Transient, UsesQuota, attributes_of, quota_taken
from runpod_iac._kinds.starting import Starts, is_broken
from runpod_iac._operate.costs import cost_of, left
from runpod_iac._operate.drift import Compared, Overview, overview
from runpod_iac._plan.notes import Notes
from runpod_iac._stack.model import Stack
from runpod_iac._state.document import State
from runpod_iac._state.ledger import Ledger

_AT_ONCE = 16
_SHORTEST_ROUND = 5.0
_REQUESTS_BESIDE_WORKERS = 6
_WORKER_STATES = ("running", "idle", "initializing", "throttled", "unhealthy")
_POD_HEALTH = {"RUNNING": "running", "EXITED": "stopped", "ERROR": "error"}


@frozen
class Row:
    address: str
    health: str
    id: str | None = None
    name: str | None = None
    existing: bool = False
    workers: dict[str, int] | None = None
    """An endpoint's bounds, and its workers by state if they could be listed."""
    rollout: dict[str, int] | None = None
    url: str | None = None
    hourly_cost: float | None = 0
    """None when the price is not known."""
    monthly_cost: float = 0
    drifted: bool = False
    drift: list[str] = field(factory=list)


@frozen
class Status:
    stack: str
    stage: str
    resources: list[Row]
    leftovers: list[Leftover]
    notes: list[str]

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
    """For ever, at about one request a second at most: the rate limit is shared with whatever else is running."""
    status = read_status(api, stack, session.ledger(stack))
    yield status
    while True:
        kinds = {kind_of(row.address) for row in status.resources}
        endpoints = sum(row.workers is not None for row in status.resources)
        api.sleep(max(_SHORTEST_ROUND, (_REQUESTS_BESIDE_WORKERS + len(kinds)) / 2 + endpoints))
        try:
            status = read_status(api, stack, session.ledger(stack))
        except RpctlError as error:
            if isinstance(error, ApiError) and error.status == 401:
                raise
            yield evolve(status, notes=[f"This is out of date. {error.message}"])
        else:
            yield status


def read_status(api: Api, stack: Stack, ledger: Ledger) -> Status:
    seen, notes = overview(api, stack, ledger), Notes()
    if stack.problems:
        notes.add("The stack has errors, so drift is judged by the state alone. See `rpctl validate`.")
    rows = _Rows(api, seen, notes)
    resources = [rows.row(each) for each in seen.resources]
    for each in seen.resources:
        if not (each.is_declared or stack.problems):
            notes.add("no longer in the stack; see `rpctl plan`.", each.address)
    leftovers = list(_leftovers(seen, ledger.state))
    return Status(stack.name, stack.stage, resources, leftovers, [*seen.notes, *notes.lines()])


def _leftovers(seen: Overview, stored: State) -> Iterator[Leftover]:
    state, account = seen.state, seen.account
    for entry in [*state.retired, *state.tasks]:
        kind = kind_of(entry.address)
        if live := account.find(kind, entry.record.id):
            message = "was replaced or made twice; the next apply deletes it"
            if isinstance(kind, Transient):
                message = f"is a task's pod ({_health(kind, live, None)}); it stays until its run ends or `destroy`"
            yield left(entry.address, live, message, account.catalog)
    earlier = {entry.record.id for entry in stored.entries()}
    found = {entry.address for entry in state.entries() if entry.record.id not in earlier}
    for intent in stored.pending:
        if intent.action == "create" and intent.address not in found and not intent.record.id:
            yield Leftover(intent.address, None, f'may have been created as "{intent.record.name}"; none is listed yet')


class _Rows:
    def __init__(self, api: Api, seen: Overview, notes: Notes) -> None:
        self._account = seen.account
        self._notes = notes
        ids = [each.live.id for each in seen.resources if each.live and isinstance(kind_of(each.address), UsesQuota)]
        stop = Event()
        self._api = api.stopped_by(stop)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                self._fleets = dict(zip(ids, pool.map(self._fleet, ids), strict=True))
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)

    def _fleet(self, id: str) -> list[Json] | None:
        try:
            return workers(self._api, id)
        except ApiError as error:
            self._notes.add(f"Couldn't list workers: {error.message}")
            return None

    def row(self, each: Compared) -> Row:
        address, record, live = each.address, each.record, each.live
        if not live:
            if record:
                return Row(address, "missing", record.id, record.name, drifted=True)
            return Row(address, "missing" if each.is_existing else "not-deployed", existing=each.is_existing)
        if record and record.restore and not quota_taken(kind_of(address), live.values):
            note = "a restart has scaled it to zero. If that has ended, apply or restart puts it back."
            self._notes.add(note, address)
        if record and record.unverified:
            self._notes.add("not yet seen to start or to pass its check; the next apply tries.", address)
        row = self._observed(address, live)
        return evolve(row, existing=each.is_existing, drifted=bool(each.drift), drift=list(each.drift))

    def _observed(self, address: str, live: Live) -> Row:
        kind, account, fleet = kind_of(address), self._account, self._fleets.get(live.id)
        cost = cost_of(address, live, account.catalog)
        row = Row(address, _health(kind, live, fleet), live.id, live.name, url=_url(kind, live, account.pod_url))
        hourly = cost.hourly_min
        if isinstance(kind, UsesQuota):
            counts = Counter(str(worker.get("status")).lower() for worker in fleet or [])
            bounds = {"min": live.values["workers.min"], "max": live.values["workers.max"]}
            row = evolve(row, workers=bounds)
            if fleet is not None:
                rollout = {"on_latest": sum(not worker.get("isStale") for worker in fleet), "total": len(fleet)}
                row = evolve(row, workers=bounds | {state: counts[state] for state in _WORKER_STATES}, rollout=rollout)
            hourly = max(hourly, cost.hourly_max / (bounds["max"] or 1) * counts["running"])
        hourly_cost = round(hourly, 4) if cost.priced else None
        return evolve(row, hourly_cost=hourly_cost, monthly_cost=round(cost.monthly_storage, 2))


def _url(kind: Kind, live: Live, pod_url: str) -> str | None:
    if not isinstance(kind, HasAttributes):
        return None
    ports = [port.removesuffix("/http") for port in live.values.get("ports", []) if port.endswith("/http")]
    if "url.PORT" in attributes_of(kind):
        return kind.attribute(f"url.{ports[0]}", live, pod_url) if ports else None
    return kind.attribute("url", live, pod_url) if "url" in attributes_of(kind) else None


def _health(kind: Kind, live: Live, fleet: list[Json] | None) -> str:
    if isinstance(kind, UsesQuota):
        return "paused" if not quota_taken(kind, live.values) else "unknown" if fleet is None else _fleet_health(fleet)
    if kind.name == "cluster":
        is_whole = (dig(live.raw, "pods.byStatus.RUNNING") or 0) >= live.values.get("pods", 1)
        return "error" if is_broken(kind, live) else "running" if is_whole else "starting"
    if isinstance(kind, Starts):
        status = str(live.raw.get("status"))
        return _POD_HEALTH.get(status, "starting" if status in ("PROVISIONING", "STARTING") else "unknown")
    return "ok"


def _fleet_health(fleet: list[Json]) -> str:
    states = {worker.get("status") for worker in fleet}
    if states & {"RUNNING", "IDLE"}:
        return "degraded" if "UNHEALTHY" in states else "ready"
    for state, health in (("UNHEALTHY", "unhealthy"), ("INITIALIZING", "starting"), ("THROTTLED", "throttled")):
        if state in states:
            return health
    return "unknown" if states else "idle"
