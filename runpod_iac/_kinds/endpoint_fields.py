"""The fields of an endpoint."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from runpod_iac._api.client import Json
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.gpus import GpuPools
from runpod_iac._kinds.field_types.hardware import CpuSizes, Cuda, DataCenters
from runpod_iac._kinds.field_types.scalars import BadValueError, Finding, as_number, tidy, wire_number
from runpod_iac._kinds.field_types.values import (
    REFERENCE_SCHEMA,
    Choice,
    Duration,
    Flag,
    Integer,
    Link,
    ListOf,
    Values,
    ValueType,
    parse_duration,
)
from runpod_iac._kinds.health.checks import CHECK
from runpod_iac._kinds.schema.capabilities import HasCanary
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import dig
from runpod_iac._kinds.shared.code_fields import ENDPOINT_CODE
from runpod_iac._kinds.shared.container import CONTAINER, TEMPLATE

LOAD_BALANCER = "load-balancer"
POOLS = GpuPools()
CUDA = Cuda()
# As many milliseconds as a 32-bit integer holds.
_LONGEST_JOB = 24 * 86400
_LONGEST_CANARY_IDLE = 60
_CANARY_JOB_MARGIN = 120
_LONGEST_TTL = 7 * 86400
CANARY = Field(
    "canary", Flag(), "Run `check` on a temporary one-worker copy before any workers are rolled.", local=True
)


class Scaling(ValueType):
    """When an endpoint adds workers: a table with exactly one of two keys."""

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
            return {"request_count": wire_number(value.get("requestCount")) or 1}
        return {"queue_delay": wire_number(value.get("queueDelay")) or 4} if value else None

    def to_wire(self, value: Any) -> Json:
        if "request_count" in value:
            return {"type": "REQUEST_COUNT", "requestCount": value["request_count"]}
        return {"type": "QUEUE_DELAY", "queueDelay": value["queue_delay"]}

    def live_form(self, value: Any) -> Any:
        # Runpod keeps the delay as a 32-bit float.
        return {signal: tidy(round(amount, 3)) for signal, amount in value.items()}


ENDPOINT_FIELDS = (
    NAME,
    TEMPLATE,
    *CONTAINER,
    *ENDPOINT_CODE,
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
        POOLS,
        'Pools or GPU types in order of preference, or `"any"`. Switching to `cpu` replaces it.',
        disturbs=True,
    ),
    Field("cpu", CpuSizes(), 'CPU sizes such as `"cpu5c-4"`, instead of `gpu`.', "cpu", disturbs=True),
    Field("gpu_count", Integer(1, 1024), "GPUs per worker.", "gpu.count", default=1, disturbs=True),
    Field("cuda", CUDA, "The CUDA versions that a host may have.", chosen=True, disturbs=True),
    Field(
        "workers.min",
        Integer(),
        "Workers that are always on, and always billed.",
        "workers.min",
        default=0,
        constrained_by=("workers.max",),
    ),
    Field(
        "workers.max",
        Integer(),
        "The most workers; 0 pauses it. Counts against the account's quota.",
        "workers.max",
        default=3,
        constrained_by=("workers.min",),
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
    Field("job_timeout", Duration(0, _LONGEST_JOB, wire_unit="ms"), "How long a job may run.", "timeout", default=300),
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
    CANARY,
)


class EndpointCanary(HasCanary):
    """How an endpoint's canary differs from the endpoint."""

    canary_field = CANARY

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        if values.get(CANARY.path) and not values.get(CHECK.path):
            remedy = "Add a `check` for the canary to pass, or remove `canary`."
            yield Finding(CANARY.path, "`canary` needs a `check`", remedy, involves=(CHECK.path,))

    def as_canary(self, values: Values) -> Values:
        # If rpctl is killed, the one worker stops by itself soon after its last request.
        idle = {"idle_timeout": min(values["idle_timeout"], _LONGEST_CANARY_IDLE)} if "idle_timeout" in values else {}
        return values | {"workers.min": 0, "workers.max": 1, "flashboot": False} | idle

    def as_canary_check(self, check: Json) -> Json:
        # If rpctl is killed, a job that stays queued would have Runpod start a crashing worker for a whole day.
        return check | {"ttl": min(check["timeout"] + _CANARY_JOB_MARGIN, _LONGEST_TTL)}
