"""How everything of a stage is doing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from attrs import evolve, field, frozen

from runpod_iac._errors import RpctlError
from runpod_iac.api.client import Api, Json
from runpod_iac.api.errors import ApiError
from runpod_iac.api.jobs import workers
from runpod_iac.apply.events import Leftover
from runpod_iac.engine.session import Session
from runpod_iac.kinds import kind_of
from runpod_iac.kinds.base import Kind, Live, dig
from runpod_iac.operate.costs import cost_of, left
from runpod_iac.operate.deployed import surveyed
from runpod_iac.operate.drift import drifted_paths
from runpod_iac.plan.model import Plan, Target
from runpod_iac.plan.resources import ResourcePlanner
from runpod_iac.stack.model import Stack
from runpod_iac.state.document import Record, State
from runpod_iac.state.ledger import Ledger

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
    plan = surveyed(api, stack, ledger, [resource for resource in stack.resources.values() if resource.existing])
    planner, notes = ResourcePlanner(plan, []), plan.account.notes
    for resource in stack.resources.values():
        planner.plan(resource, is_selected=False)
        if plan.targets[resource.address].record and not stack.problems:
            planner.resolve(plan.targets[resource.address])
    if stack.problems:
        notes.append("The stack has errors, so drift is judged by the state alone. See `rpctl validate`.")
    rows = _Rows(api, plan)
    declared = {target.record.id for target in plan.targets.values() if target.record}
    resources = [rows.declared(target) for target in plan.targets.values()]
    for address, record in plan.settled.resources.items():
        if record.id not in declared:
            resources.append(rows.managed(address, record, None))
            if not stack.problems:
                plan.notes.add("no longer in the stack; see `rpctl plan`.", address)
    leftovers = list(_leftovers(plan, ledger.state))
    return Status(stack.name, stack.stage, resources, leftovers, [*notes, *plan.notes.lines()])


def _leftovers(plan: Plan, stored: State) -> Iterator[Leftover]:
    state, account = plan.settled, plan.account
    for entry in [*state.retired, *state.tasks]:
        kind = kind_of(entry.address)
        if live := account.find(kind, entry.record.id):
            message = "was replaced or made twice; the next apply deletes it"
            if kind.is_transient:
                message = f"is a task's pod ({_health(kind, live, None)}); it stays until its run ends or `destroy`"
            yield left(entry.address, live, message, account.catalog)
    earlier = {entry.record.id for entry in stored.entries()}
    found = {entry.address for entry in state.entries() if entry.record.id not in earlier}
    for intent in stored.pending:
        if intent.action == "create" and intent.address not in found and not intent.record.id:
            yield Leftover(intent.address, None, f'may have been created as "{intent.record.name}"; none is listed yet')


class _Rows:
    def __init__(self, api: Api, plan: Plan) -> None:
        self._plan = plan
        endpoints = {entry.record.id for entry in plan.settled.entries() if kind_of(entry.address).scaled_to_zero}
        endpoints |= {t.live.id for t in plan.targets.values() if t.live and t.kind.scaled_to_zero}
        ids, stop = sorted(endpoints & plan.account.objects.get("endpoint", {}).keys()), Event()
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
            self._plan.notes.add(f"Couldn't list workers: {error.message}")
            return None

    def declared(self, target: Target) -> Row:
        if target.record:
            return self.managed(target.address, target.record, target)
        if target.live:
            return evolve(self._observed(target.address, target.live), existing=True)
        existing = bool(target.resource.existing)
        return Row(target.address, "missing" if existing else "not-deployed", existing=existing)

    def managed(self, address: str, record: Record, target: Target | None) -> Row:
        kind, note = kind_of(address), self._plan.notes.add
        if not (live := self._plan.account.find(kind, record.id)):
            return Row(address, "missing", record.id, record.name, drifted=True)
        if record.restore and not kind.workers(live.values):
            note("a restart has scaled it to zero. If that has ended, apply or restart puts it back.", address)
        if record.unverified:
            note("not yet seen to start or to pass its check; the next apply tries.", address)
        drift = drifted_paths(kind, live, record, self._plan.hasher, target)
        return evolve(self._observed(address, live), drifted=bool(drift), drift=drift)

    def _observed(self, address: str, live: Live) -> Row:
        kind, account, fleet = kind_of(address), self._plan.account, self._fleets.get(live.id)
        cost = cost_of(address, live, account.catalog)
        row = Row(address, _health(kind, live, fleet), live.id, live.name, url=_url(kind, live, account.pod_url))
        hourly = cost.hourly_min
        if kind.scaled_to_zero:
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
    ports = [port.removesuffix("/http") for port in live.values.get("ports", []) if port.endswith("/http")]
    if "url.PORT" in kind.attributes:
        return kind.attribute(f"url.{ports[0]}", live, pod_url) if ports else None
    return kind.attribute("url", live, pod_url) if "url" in kind.attributes else None


def _health(kind: Kind, live: Live, fleet: list[Json] | None) -> str:
    if kind.scaled_to_zero:
        return "paused" if not kind.workers(live.values) else "unknown" if fleet is None else _fleet_health(fleet)
    if kind.name == "cluster":
        is_whole = (dig(live.raw, "pods.byStatus.RUNNING") or 0) >= live.values.get("pods", 1)
        return "error" if kind.is_broken(live) else "running" if is_whole else "starting"
    if kind.is_awaited:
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
