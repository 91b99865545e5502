"""The keys of an endpoint's table."""

from __future__ import annotations

from runpod_iac._kinds.field_types.gpus import GpuPools
from runpod_iac._kinds.field_types.hardware import CpuSizes, Cuda, DataCenters
from runpod_iac._kinds.field_types.scaling import Scaling
from runpod_iac._kinds.field_types.values import Choice, Duration, Flag, Integer, Link, ListOf
from runpod_iac._kinds.field_types.watch import WatchRule
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.shared.check_fields import CHECK
from runpod_iac._kinds.shared.code_fields import ENDPOINT_CODE
from runpod_iac._kinds.shared.container import CONTAINER, TEMPLATE

LOAD_BALANCER = "load-balancer"
POOLS = GpuPools()
CUDA = Cuda()
# Runpod stores the job timeout in milliseconds, as a 32-bit integer.
_MAX_JOB_SECONDS = 24 * 86400

CANARY = Field(
    "canary", Flag(), "Run `check` on a temporary one-worker copy before any workers are rolled.", local=True
)
WATCH = Field(
    "watch",
    WatchRule(),
    "For a queue, how long to watch real jobs after a release. It is rolled back if over 5% of them fail. "
    "`{ time, max_failed }` sets another share.",
    local=True,
)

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
    Field(
        "cuda",
        CUDA,
        "The CUDA versions that a host may have. With `code`, those that are too old for it are left out.",
        chosen=True,
        disturbs=True,
        waits_for_release=True,
    ),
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
        "job_timeout", Duration(0, _MAX_JOB_SECONDS, wire_unit="ms"), "How long a job may run.", "timeout", default=300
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
    CANARY,
    WATCH,
)
