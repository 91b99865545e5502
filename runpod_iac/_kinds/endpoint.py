"""Serverless endpoints: job queues and load balancers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from runpod_iac._address import Address
from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.workers import list_workers
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.endpoint_fields import CANARY, CUDA, ENDPOINT_FIELDS, POOLS, WATCH
from runpod_iac._kinds.endpoint_fields import LOAD_BALANCER as LOAD_BALANCER
from runpod_iac._kinds.field_types.hardware import Implied
from runpod_iac._kinds.field_types.job_input import job_input
from runpod_iac._kinds.field_types.scalars import BadValueError, Finding, typed
from runpod_iac._kinds.field_types.values import (
    DesiredValues,
    LiveValues,
    Values,
)
from runpod_iac._kinds.health.fleet import HasWorkers
from runpod_iac._kinds.schema.capabilities import Cost, HasCanary, RollsWorkers, UniqueNames, Watched, quota_taken
from runpod_iac._kinds.schema.kind import Effect, Live, ResourceContext, dig
from runpod_iac._kinds.shared.check_fields import CHECK, validate_checks
from runpod_iac._kinds.shared.code_fields import WEIGHTS
from runpod_iac._kinds.shared.container import CONTAINER, ENV
from runpod_iac._kinds.shared.registry_link import ClearsRegistry
from runpod_iac._kinds.shared.runs_code import RunsCode, with_needed_cuda
from runpod_iac._kinds.shared.workload import volume_places
from runpod_iac._polling import Poller

_MAX_CANARY_IDLE_SECONDS = 60
_CANARY_JOB_MARGIN = 120
_MAX_TTL_SECONDS = 7 * 86400
_T = TypeVar("_T")
_MOUNT_PATH = "/runpod-volume"
_LISTING_SECONDS = 5
"""A rollback waits for the logs of a failed release, so looking for its workers must be quick."""
_PAUSING_SECONDS = 10
_HEALTH_PATH = "env.HEALTH_CHECK_PATH"
_RESTART_KEY = "RPCTL_RESTARTED_AT"
RESTART_PATH = ENV + _RESTART_KEY
"""A rolling restart changes this variable to get a new release. `read` removes it, so it never shows as drift."""
_NAME_TAKEN_WORDS = ("unique", "taken", "exist", "in use", "already", "duplicate", "reserved")


class _NameTakenError(ApiError):
    """A create was refused with a conflict. Only its name can conflict with another endpoint."""


def _has_idle_timeout(values: Values) -> bool:
    scaling = values.get("scaling")
    return values.get("type") == LOAD_BALANCER or not (isinstance(scaling, dict) and "request_count" in scaling)


def request_url(live: Live, key: str) -> str | None:
    url = dig(live.raw, f"requestUrls.{key}")
    return url if isinstance(url, str) else None


def restart_mark(live: Live) -> str:
    return str(dig(live.raw, RESTART_PATH) or "")


def endpoint_url(live: Live) -> str:
    if live.values["type"] == LOAD_BALANCER:
        return (request_url(live, "base") or f"https://{live.id}.api.runpod.ai").rstrip("/")
    return (request_url(live, "run") or f"https://api.runpod.ai/v2/{live.id}").removesuffix("/run")


class Endpoint(HasCanary, Watched, RunsCode, UniqueNames, HasWorkers, RollsWorkers, ClearsRegistry):
    """A serverless endpoint. A change to its container or hardware is a new release, which its workers roll over to."""

    name = "endpoint"
    doc = "A serverless endpoint: a job queue or a load balancer, on GPUs or CPUs."
    collection = "/v2/serverless"
    list_key = "endpoints"
    attributes = ("url",)
    product = "SERVERLESS"
    disturbance = Effect.ROLLS_WORKERS
    has_url = True
    is_serverless = True
    check_field = CHECK
    canary_field = CANARY
    watch_field = WATCH
    quota_path = "workers.max"
    name_stays_taken = True
    gpu_type = POOLS
    scaled_to_zero: ClassVar[Mapping[str, int]] = {"workers.min": 0, "workers.max": 0}
    fields = ENDPOINT_FIELDS
    varying_defaults = ("scaling", "idle_timeout")

    def __init__(self) -> None:
        self._failed_paused_creates: set[str] = set()
        """The names of the endpoints whose last create with `workers.max` 0 failed on Runpod's side."""

    def default(self, path: str, values: Values) -> Any:
        if path == "scaling":
            return {"request_count": 1} if values.get("type") == LOAD_BALANCER else {"queue_delay": 4}
        if path == "idle_timeout":
            return 10 if _has_idle_timeout(values) else None
        return super().default(path, values)

    def interpret(self, values: Values) -> Values:
        return with_needed_cuda(super().interpret(values))

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        minimum, maximum = values["workers.min"], values["workers.max"]
        if minimum > maximum:
            yield Finding(
                "workers.min",
                f"`workers.min` ({minimum}) is above `workers.max` ({maximum})",
                f"Lower it, or raise `workers.max` to {minimum}.",
            )
        is_balancer = values["type"] == LOAD_BALANCER
        if is_balancer and "queue_delay" in values["scaling"]:
            yield Finding("scaling", "a load balancer has no queue to scale by", "Write { request_count = 1 }.")
        if "idle_timeout" in values and not _has_idle_timeout(values):
            yield Finding(
                "idle_timeout",
                "a queue that scales by request count has no idle timeout",
                "Remove `idle_timeout`.",
                involves=("scaling",),
            )
        if "volumes" in values and "global_volume" in values:
            yield Finding(
                "global_volume",
                "an endpoint cannot have both `volumes` and `global_volume`",
                "Keep one.",
                involves=("volumes",),
            )
        yield from _entry_mistakes(values)
        what, needed = ("a load balancer", "path") if is_balancer else ("a queue endpoint", "input")
        yield from validate_checks(values.get("check", []), what, needed)
        if values.get(CANARY.path) and not values.get(CHECK.path):
            remedy = "Add a `check` for the canary to pass, or remove `canary`."
            yield Finding(CANARY.path, "`canary` needs a `check`", remedy, involves=(CHECK.path,))
        if is_balancer and values.get(WATCH.path):
            remedy = 'Remove it. If it is inherited, through `extends` or by a stage, write unset = ["watch"].'
            yield Finding(WATCH.path, "`watch` judges a queue's jobs, and this is a load balancer", remedy)

    def refuse_writing(self, values: Values) -> Iterable[Finding]:
        yield from super().refuse_writing(values)
        for check in values.get("check") or [] if values.get("workers.max") != 0 else []:
            try:
                if "input" in check:
                    job_input(check["input"], "the check's `input`")
            except BadValueError as error:
                yield Finding("check", error.message, f"{error.remedy} --skip-checks deploys without the check.")
        if RESTART_PATH in values:
            yield Finding(RESTART_PATH, f"rpctl notes restarts in the variable {_RESTART_KEY}", "Choose another name.")
        if values.get("type") == LOAD_BALANCER and str(values.get(_HEALTH_PATH) or "ping").strip("/") != "ping":
            yield Finding(
                _HEALTH_PATH,
                "Runpod has been seen to ignore HEALTH_CHECK_PATH, and asks /ping instead",
                "Make sure that the image answers 200 there too, or its workers are billed and never serve.",
                is_warning=True,
            )

    def mounts(self, values: Values) -> Mapping[str, str]:
        return dict.fromkeys(values.get("volumes", ()), _MOUNT_PATH)

    def code_volumes(self, links: Mapping[str, Sequence[_T]]) -> Sequence[_T]:
        # A worker mounts only the volume of its own data centre, so each of them needs the bundle.
        return links.get("volumes", ()) if super().code_volumes(links) else ()

    def market(self, values: Values) -> str:
        return "serverless"

    def resolve(self, values: Values, around: ResourceContext) -> Values:
        resolved = dict(values)
        if "gpu" in values:
            resolved["gpu"] = POOLS.resolve(values["gpu"], around.catalog, values["gpu_count"])
        if "data_centers" not in values and (places := volume_places(around)):
            resolved["data_centers"] = Implied(sorted(set(places.values())))
        return resolved

    def preflight(self, values: Values, changed: Collection[str], around: ResourceContext) -> Iterable[Finding]:
        yield from super().preflight(values, changed, around)
        first_in: dict[str, str] = {}
        for volume, place in volume_places(around).items():
            if first_in.setdefault(place, volume) != volume:
                # Without the module's prefix the message is the same for every call, and so is reported once.
                pair = Address(first_in[place]), Address(volume)
                names = [f"{each.kind}.{each.step}" if pair[0].module == pair[1].module else each for each in pair]
                yield Finding(
                    "volumes",
                    f"{names[0]} and {names[1]} are both in {place}",
                    "An endpoint takes one volume per data centre: keep one.",
                )

    def follows(self, path: str, desired: DesiredValues, live: LiveValues) -> str | None:
        is_coupled = path == "idle_timeout" and (path in desired) != (path in live)
        return "scaling" if is_coupled else super().follows(path, desired, live)

    def refusals(self, paths: Collection[str], desired: DesiredValues, live: LiveValues) -> Iterable[Finding]:
        minimum, maximum = ((desired if path in paths else live)[path] for path in self.scaled_to_zero)
        if minimum > maximum and (changed := next((path for path in self.scaled_to_zero if path in paths), None)):
            message = f"`workers.min` ({minimum}) would be above `workers.max` ({maximum})"
            yield Finding(changed, message, "The other is under `ignore`, so its live value counts. Fit the two.")

    def replaces(self, path: str, desired: DesiredValues, live: LiveValues) -> bool:
        return (path in desired) != (path in live) if path in ("gpu", "cpu") else super().replaces(path, desired, live)

    def explain(self, path: str, desired: Any, live: Any, drifted: bool) -> str | None:
        if path == "workers.max" and drifted and live in (0, 2) and isinstance(desired, int) and desired > live:
            return (
                f"workers.max has dropped to {live}. Runpod does this to idle endpoints (to 2 after 3 days without "
                "requests, to 0 after 7) and never raises it again. "
                'Apply restores it; ignore = ["workers.max"] allows it.'
            )
        return None

    def foreign_warning(self, paths: Collection[str] | None, live: Live) -> str | None:
        # Runpod does not report whether an endpoint is linked to a template. rpctl never creates such a link.
        if paths is None:
            effect = "deleting it may delete that template"
        elif "name" in paths:
            effect = "Runpod renames that template too"
        elif any(self.field(path) in (*CONTAINER, self.code_field, WEIGHTS) for path in paths):
            effect = "this may change that template too"
        else:
            return None
        return (
            f"rpctl did not create it. If it was made from a template, in the console or by an older API, {effect}, "
            "even if other endpoints share it."
        )

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        price = self.unit_price(values, catalog)
        minimum, maximum = values.get("workers.min", 0), quota_taken(self, values)
        return Cost((price or 0) * minimum, (price or 0) * maximum, priced=price is not None or not maximum)

    def attribute(self, attribute: str, live: Live, pod_url: str) -> str:
        return endpoint_url(live)

    def read(self, raw: Json) -> Values:
        values = super().read(raw)
        values.pop(RESTART_PATH, None)
        values["type"] = values["type"] or (LOAD_BALANCER if dig(raw, "requestUrls.base") else None)
        values["gpu"], values["cuda"] = POOLS.from_wire(raw.get("gpu")), CUDA.from_wire(raw.get("gpu"))
        values["volumes"] = _volume_ids(dig(raw, "mounts.network") or raw.get("networkVolumes")) or None
        values["global_volume"] = next(iter(_volume_ids(dig(raw, "mounts.global"))), None)
        if not values["gpu"]:
            values["gpu_count"] = values["cuda"] = None
        if not _has_idle_timeout(values):
            values["idle_timeout"] = None
        return values

    def is_partial(self, live: Live) -> bool:
        return not live.raw.get("requestUrls")

    def body(self, values: Values, paths: Collection[str], live: Live | None) -> Json:
        unsendable = {"idle_timeout"} if not _has_idle_timeout(values) else set()
        unsendable |= set() if "gpu" in values else {"gpu_count"}
        body = super().body(values, set(paths) - unsendable, live)
        if "env" in body and live and (mark := restart_mark(live)):
            body["env"][_RESTART_KEY] = mark
        if "gpu" in paths:
            gpus = values["gpu"]
            # Sending the pools clears the exclusions, so both are always sent together.
            exclusions = {"excludedTypes": list(gpus.excluded)} if gpus.excluded else {}
            body.setdefault("gpu", {}).update(pools=list(gpus.ids), **exclusions)
        if "cuda" in paths:
            cuda = CUDA.to_wire(values.get("cuda"))
            body.setdefault("gpu", {}).update({key: value for key, value in cuda.items() if value or live})
        if "global_volume" in paths:
            body["mounts"] = {
                "network": [{"volumeId": id} for id in values.get("volumes", [])],
                "global": [{"volumeId": values["global_volume"]}] if "global_volume" in values else [],
            }
        elif "volumes" in paths:
            body["networkVolumes"] = values.get("volumes", [])
        return body

    def release_mark(self, live: Live) -> str:
        return restart_mark(live)

    def release_again(self, api: Api, live: Live, mark: str) -> Json | None:
        """Runpod makes a new release only when something changes, and an extra env variable is a harmless change."""
        env = {key: str(value) for key, value in (live.raw.get("env") or {}).items() if value is not None}
        return api.send("PATCH", item_path(self.collection, live.id), {"env": env | {_RESTART_KEY: mark}})

    def create(self, api: Api, body: Json) -> Json | None:
        try:
            return self._create_paused(api, body) if dig(body, "workers.max") == 0 else super().create(api, body)
        except ApiError as error:
            if error.status == 409:
                raise _NameTakenError(error.message, error.remedy, error.status) from None
            raise

    def _create_paused(self, api: Api, body: Json) -> Json | None:
        """Runpod has been seen to fail on a create with `workers.max` 0. The next attempt then asks for one worker.

        Asking for one worker is not the first choice, because it needs a worker of the quota for a moment.
        """
        name = self.name_key(body["name"])
        if name not in self._failed_paused_creates:
            try:
                return super().create(api, body)
            except UnclearError as error:
                if error.status == 500:
                    self._failed_paused_creates.add(name)
                raise
        created = super().create(api, body | {"workers": body["workers"] | {"max": 1}})
        self._failed_paused_creates.discard(name)
        if created and created.get("id"):
            created |= self._pause(api.stopped_by(None), str(created["id"])) or {}
        return created

    def _pause(self, api: Api, id: str) -> Json | None:
        """Set `workers.max` to 0.

        This never raises, because the caller must get the new endpoint's id. The caller notices if the pause failed.
        """
        with suppress(RpctlError):
            for _ in Poller(api, _PAUSING_SECONDS):
                with suppress(UnclearError):
                    return api.send("PATCH", item_path(self.collection, id), {"workers": {"max": 0}})
        return None

    def is_name_taken(self, error: ApiError) -> bool:
        # A taken name is usually a 400, and so is a full quota. Each refused create uses up a name, so the text of
        # Runpod's error has to tell them apart.
        return isinstance(error, _NameTakenError) or (error.says("name") and error.says(*_NAME_TAKEN_WORDS))

    def can_check(self, values: Values) -> bool:
        return quota_taken(self, values) > 0

    def check(self, api: Api, live: Live, before: Live | None, checks: Sequence[Json], among: int) -> None:
        from runpod_iac._kinds.health.release_check import check_balancer, check_queue
        from runpod_iac._kinds.health.rollout import Release

        release = Release(api, live, before, among)
        for check in checks:
            if live.values["type"] == LOAD_BALANCER:
                check_balancer(api, endpoint_url(live), check, release)
            else:
                check_queue(api, live, check, release)

    def has_queue(self, values: Values) -> bool:
        return values.get("type") != LOAD_BALANCER

    def health_url(self, live: Live) -> str:
        return request_url(live, "health") or f"{endpoint_url(live)}/health"

    def as_canary(self, values: Values) -> Values:
        # If rpctl is killed, the one worker stops by itself soon after its last request.
        idle = (
            {"idle_timeout": min(values["idle_timeout"], _MAX_CANARY_IDLE_SECONDS)} if "idle_timeout" in values else {}
        )
        return values | {"workers.min": 0, "workers.max": 1, "flashboot": False} | idle

    def as_canary_check(self, check: Json) -> Json:
        # If rpctl is killed, a job that stays queued would have Runpod start a crashing worker for a whole day.
        return check | {"ttl": min(check["timeout"] + _CANARY_JOB_MARGIN, _MAX_TTL_SECONDS)}

    def last_logs(self, api: Api, id: str) -> Iterable[str]:
        from runpod_iac._api.logs import last_lines, worker_logs

        current = [worker for worker in list_workers(api, id, _LISTING_SECONDS) if not worker.is_stale]
        # A standby worker that never started has no log, and waiting for its log would delay the rollback.
        current = [worker for worker in current if worker.started_at or worker.state not in ("stopped", "throttled")]
        current.sort(key=lambda worker: (worker.state != "restarting", not worker.has_container))
        return last_lines(api, *(worker_logs(id, worker.id) for worker in current[:3]))


def _entry_mistakes(values: Values) -> Iterable[Finding]:
    is_queue, takes_jobs = values["type"] != LOAD_BALANCER, [p for p in ("function", "handler") if p in values]
    if "app" in values and is_queue:
        yield Finding("app", "`app` needs a load balancer", f'Add type = "{LOAD_BALANCER}".')
    elif takes_jobs and not is_queue:
        message = f"`{takes_jobs[0]}` takes jobs from a queue, and this is a load balancer"
        yield Finding(takes_jobs[0], message, "Remove `type`, or serve a web application with `app`.")
    elif "concurrency" in values and "code" in values and not takes_jobs:
        message = "`concurrency` needs `function` or `handler`"
        yield Finding("concurrency", message, "Remove it.", involves=("function", "handler"))


def _volume_ids(mounts: Any) -> list[str]:
    if not mounts:
        return []
    ids = (each if isinstance(each, str) else each.get("volumeId") or each["id"] for each in typed(mounts, list) or [])
    return [id for each in ids if (id := typed(each, str))]
