from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError
from runpod_iac._api.jobs import workers
from runpod_iac._api.logs import last_lines, worker_logs
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.base import Effect, Finding, Live, Surroundings, dig
from runpod_iac._kinds.capabilities import Checked, Cost, UniqueNames, UsesQuota, quota_taken
from runpod_iac._kinds.checks import CHECK, Release, check_queue, check_url, validate_checks
from runpod_iac._kinds.container import CONTAINER, TEMPLATE
from runpod_iac._kinds.fields import NAME, Field
from runpod_iac._kinds.hardware import CpuSizes, Cuda, DataCenters, GpuPools, Implied
from runpod_iac._kinds.registry_link import ClearsRegistry
from runpod_iac._kinds.values import (
    REFERENCE_SCHEMA,
    BadValueError,
    Choice,
    DesiredValues,
    Duration,
    Integer,
    Link,
    ListOf,
    LiveValues,
    Values,
    ValueType,
    as_number,
    parse_duration,
    tidy,
)
from runpod_iac._kinds.workload import Workload, volume_places

LOAD_BALANCER = "load-balancer"
# As many milliseconds as a 32-bit integer holds.
_LONGEST_JOB = 24 * 86400
_POOLS = GpuPools()
_CUDA = Cuda()


class Scaling(ValueType):
    label = "table"
    _REMEDY = "Write { queue_delay = 4 } (seconds, 0.5 or more) or { request_count = 1 }."

    def parse(self, raw: Any) -> Any:
        if raw == {}:
            return None
        if not isinstance(raw, dict) or len(raw) != 1:
            raise BadValueError("expected one of `queue_delay` and `request_count`", self._REMEDY)
        ((signal, amount),) = raw.items()
        if signal == "request_count":
            return {signal: Integer(1).parse(amount)}
        if signal != "queue_delay":
            raise BadValueError(
                f"unknown key `{signal}`", did_you_mean(signal, ["queue_delay", "request_count"], self._REMEDY)
            )
        seconds = as_number(amount)
        if (seconds := parse_duration(amount) if seconds is None else seconds) < 0.5:
            raise BadValueError(f"a queue delay of {seconds} is too short", self._REMEDY)
        return {signal: seconds}

    def schema(self) -> Json:
        properties = {
            "queue_delay": {
                "description": "Add a worker when a job has waited this many seconds.",
                "anyOf": [{"type": "number", "minimum": 0.5}, Duration().schema(), REFERENCE_SCHEMA],
            },
            "request_count": {"description": "Add a worker for every this many requests.", **Integer(1).schema()},
        }
        return {"type": "object", "properties": properties, "additionalProperties": False, "maxProperties": 1}

    def from_wire(self, value: Any) -> Any:
        if dig(value, "type") == "REQUEST_COUNT":
            return {"request_count": tidy(value.get("requestCount") or 1)}
        return {"queue_delay": tidy(value.get("queueDelay") or 4)} if value else None

    def to_wire(self, value: Any) -> Json:
        if "request_count" in value:
            return {"type": "REQUEST_COUNT", "requestCount": value["request_count"]}
        return {"type": "QUEUE_DELAY", "queueDelay": value["queue_delay"]}

    def live_form(self, value: Any) -> Any:
        # Runpod keeps the delay as a 32-bit float.
        return {signal: tidy(round(amount, 3)) for signal, amount in value.items()}


def _has_idle_timeout(values: Values) -> bool:
    scaling = values.get("scaling")
    return values.get("type") == LOAD_BALANCER or not (isinstance(scaling, dict) and "request_count" in scaling)


def endpoint_url(live: Live) -> str:
    urls = live.raw.get("requestUrls") or {}
    if live.values["type"] == LOAD_BALANCER:
        return str(urls.get("base") or f"https://{live.id}.api.runpod.ai").rstrip("/")
    return str(urls.get("run") or f"https://api.runpod.ai/v2/{live.id}").removesuffix("/run")


class Endpoint(Workload, UniqueNames, UsesQuota, Checked, ClearsRegistry):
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
    quota_path = "workers.max"
    name_outlives_it = True
    gpu_type = _POOLS
    scaled_to_zero: ClassVar[Mapping[str, int]] = {"workers.min": 0, "workers.max": 0}
    fields = (
        NAME,
        TEMPLATE,
        *CONTAINER,
        Field(
            "type",
            Choice.of("queue", LOAD_BALANCER),
            "How requests reach workers.",
            "type",
            default="queue",
            selects_rules=True,
            replaces=True,
            identifies=True,
        ),
        Field(
            "gpu",
            _POOLS,
            'Pools or GPU types in order of preference, or `"any"`. Switching to `cpu` replaces it.',
            disturbs=True,
        ),
        Field("cpu", CpuSizes(), 'CPU sizes such as `"cpu5c-4"`, instead of `gpu`.', "cpu", disturbs=True),
        Field("gpu_count", Integer(1, 1024), "GPUs per worker.", "gpu.count", default=1, disturbs=True),
        Field("cuda", _CUDA, "The CUDA versions that a host may have.", chosen=True, disturbs=True),
        Field("workers.min", Integer(), "Workers that are always on, and always billed.", "workers.min", default=0),
        Field(
            "workers.max",
            Integer(),
            "The most workers; 0 pauses it. Counts against the account's quota.",
            "workers.max",
            default=3,
        ),
        Field(
            "scaling",
            Scaling(),
            "When to add workers. Default `{ queue_delay = 4 }`; on a load balancer `{ request_count = 1 }`.",
            "scaling",
            merges=False,
        ),
        Field(
            "idle_timeout",
            Duration(1, 3600),
            "How long an idle worker stays. Default 10s; none on a queue that scales by request count.",
            "workers.idleTimeout",
        ),
        Field(
            "job_timeout", Duration(0, _LONGEST_JOB, wire_unit="ms"), "How long a job may run.", "timeout", default=300
        ),
        Field(
            "init_timeout",
            Duration(60, 14400),
            "How long a worker may take to become ready.",
            "workers.initTimeout",
            chosen=True,
        ),
        Field(
            "flashboot",
            Choice({False: "OFF", True: "FLASHBOOT", "priority": "PRIORITY_FLASHBOOT"}),
            "Faster cold starts.",
            "flashboot",
            default=False,
        ),
        Field(
            "data_centers",
            DataCenters(),
            "Where workers may run. Default: where its volumes are, or anywhere.",
            "dataCenterIds",
            disturbs=True,
        ),
        Field(
            "volumes",
            ListOf(Link()),
            "Network volumes, one per data centre, at `/runpod-volume`.",
            link="volume",
            disturbs=True,
        ),
        Field("global_volume", Link(), "A global volume, instead of `volumes`.", link="global_volume", disturbs=True),
        CHECK,
    )

    def default(self, path: str, values: Values) -> Any:
        if path == "scaling":
            return {"request_count": 1} if values.get("type") == LOAD_BALANCER else {"queue_delay": 4}
        if path == "idle_timeout":
            return 10 if _has_idle_timeout(values) else None
        return super().default(path, values)

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        least, most = values["workers.min"], values["workers.max"]
        if least > most:
            yield Finding(
                "workers.min",
                f"`workers.min` ({least}) is above `workers.max` ({most})",
                f"Lower it, or raise `workers.max` to {least}.",
            )
        balances = values["type"] == LOAD_BALANCER
        if balances and "queue_delay" in values["scaling"]:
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
        what, needed = ("a load balancer", "path") if balances else ("a queue endpoint", "input")
        yield from validate_checks(values.get("check", []), what, needed)

    def market(self, values: Values) -> str:
        return "serverless"

    def resolve(self, values: Values, around: Surroundings) -> Values:
        resolved = dict(values)
        if "gpu" in values:
            resolved["gpu"] = _POOLS.resolve(values["gpu"], around.catalog, values["gpu_count"])
        if "data_centers" not in values and (places := volume_places(around)):
            resolved["data_centers"] = Implied(sorted(set(places.values())))
        return resolved

    def preflight(self, values: Values, changed: Collection[str], around: Surroundings) -> Iterable[Finding]:
        yield from super().preflight(values, changed, around)
        first_in: dict[str, str] = {}
        for key, place in volume_places(around).items():
            if first_in.setdefault(place, key) != key:
                yield Finding(
                    "volumes",
                    f"volume.{first_in[place]} and volume.{key} are both in {place}",
                    "An endpoint takes one volume per data centre: keep one.",
                )

    def follows(self, path: str, desired: DesiredValues, live: LiveValues) -> str | None:
        is_coupled = path == "idle_timeout" and (path in desired) != (path in live)
        return "scaling" if is_coupled else super().follows(path, desired, live)

    def refusals(self, paths: Collection[str], desired: DesiredValues, live: LiveValues) -> Iterable[Finding]:
        least, most = ((desired if path in paths else live)[path] for path in self.scaled_to_zero)
        if least > most and (changed := next((path for path in self.scaled_to_zero if path in paths), None)):
            message = f"`workers.min` ({least}) would be above `workers.max` ({most})"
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

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        price = self.unit_price(values, catalog)
        least, most = values.get("workers.min", 0), quota_taken(self, values)
        return Cost((price or 0) * least, (price or 0) * most, priced=price is not None or not most)

    def attribute(self, attribute: str, live: Live, pod_url: str) -> str:
        return endpoint_url(live)

    def read(self, raw: Json) -> Values:
        values = super().read(raw)
        values["type"] = values["type"] or (LOAD_BALANCER if dig(raw, "requestUrls.base") else None)
        values["gpu"], values["cuda"] = _POOLS.from_wire(raw.get("gpu")), _CUDA.from_wire(raw.get("gpu"))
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
        if "gpu" in paths:
            gpus = values["gpu"]
            # Sending the pools clears the exclusions, so they travel together.
            exclusions = {"excludedTypes": list(gpus.excluded)} if gpus.excluded else {}
            body.setdefault("gpu", {}).update(pools=list(gpus.ids), **exclusions)
        if "cuda" in paths:
            cuda = _CUDA.to_wire(values.get("cuda"))
            body.setdefault("gpu", {}).update({key: value for key, value in cuda.items() if value or live})
        if "global_volume" in paths:
            body["mounts"] = {
                "network": [{"volumeId": id} for id in values.get("volumes", [])],
                "global": [{"volumeId": values["global_volume"]}] if "global_volume" in values else [],
            }
        elif "volumes" in paths:
            body["networkVolumes"] = values.get("volumes", [])
        return body

    def is_name_taken(self, error: ApiError) -> bool:
        return error.says("names must be unique")

    def can_check(self, values: Values) -> bool:
        return quota_taken(self, values) > 0

    def check(self, api: Api, live: Live, before: Live | None, check: Json) -> None:
        release = Release(api, live, before)
        if live.values["type"] == LOAD_BALANCER:
            check_url(
                api, endpoint_url(live), check, with_key=True, is_new=lambda: not any(release.staleness().values())
            )
        else:
            check_queue(api, live, release, check)

    def last_logs(self, api: Api, id: str) -> Iterable[str]:
        current = [worker for worker in workers(api, id) if not worker.get("isStale")]
        for worker in sorted(current, key=lambda worker: worker.get("status") != "UNHEALTHY")[:3]:
            if lines := last_lines(api, worker_logs(id, worker["id"])):
                return lines
        return ()


def _volume_ids(mounts: Any) -> list[str]:
    return [mount if isinstance(mount, str) else mount.get("volumeId") or mount["id"] for mount in mounts or []]
