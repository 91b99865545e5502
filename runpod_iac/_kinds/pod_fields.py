"""The keys of a `[pod.KEY]` table. A task has most of them too."""

from __future__ import annotations

from attrs import evolve

from runpod_iac._kinds.field_types.hardware import CpuChoice, Cuda
from runpod_iac._kinds.field_types.values import Choice, Flag, Integer, Size
from runpod_iac._kinds.health.checks import CHECK
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.shared.code_fields import POD_CODE
from runpod_iac._kinds.shared.container import CONTAINER, PERSISTENT_DISK, TEMPLATE
from runpod_iac._kinds.shared.machine import DATA_CENTERS, GPU_TYPES, JUPYTER, SSH, Mounts

CUDA = Cuda()
CPU = CpuChoice()

POD_FIELDS: tuple[Field, ...] = (
    NAME,
    TEMPLATE,
    *CONTAINER,
    *POD_CODE,
    Field("gpu", GPU_TYPES, 'GPU types or pools, tried in turn, or `"any"`.', replaces=True),
    Field("cpu", CPU, 'CPU sizes such as `"cpu5c-4"`, tried in turn, instead of `gpu`.', replaces=True),
    Field("gpu_count", Integer(1, 1024), "How many GPUs.", default=1, replaces=True),
    Field(
        "cuda",
        CUDA,
        "The CUDA versions that the host may have.",
        chosen=True,
        clearable=False,
        replaces=True,
        readable=False,
    ),
    Field(
        "min_ram_per_gpu",
        Size(1, 65536),
        "The least host memory per GPU.",
        "gpu.minRamPerGpu",
        chosen=True,
        clearable=False,
        replaces=True,
        readable=False,
    ),
    Field(
        "min_vcpus_per_gpu",
        Integer(1, 4096),
        "The fewest vCPUs per GPU.",
        "gpu.minVcpuCountPerGpu",
        chosen=True,
        clearable=False,
        replaces=True,
        readable=False,
    ),
    Field(
        "cloud",
        Choice.of("secure", "community"),
        "Runpod's own machines, or its partners'.",
        "cloud",
        default="secure",
        replaces=True,
    ),
    DATA_CENTERS,
    Field(
        "volumes",
        Mounts(4),
        'Network volumes, as `{ KEY = "/path" }`.',
        "mounts.network",
        link="volume",
        disturbs=True,
    ),
    Field(
        "global_volume",
        Mounts(1),
        'A global volume, as `{ KEY = "/path" }`.',
        "mounts.global",
        link="global_volume",
        disturbs=True,
    ),
    evolve(PERSISTENT_DISK[0], disturbs=True, grows_only=True),
    evolve(PERSISTENT_DISK[1], disturbs=True),
    SSH,
    JUPYTER,
    Field(
        "global_networking",
        Flag(),
        "Join the account's private network, from its next start.",
        default=False,
        shows_after_restart=True,
    ),
    Field("locked", Flag(), "Refuse stops and resets.", "locked", default=False, after_create=True, protects=True),
    Field(
        "running",
        Flag(),
        "Keep it running, or stopped. A stopped pod may not get its GPU back.",
        chosen=True,
        clearable=False,
        volatile=True,
        after_create=True,
    ),
    Field(
        "count",
        Integer(0, 20_000),
        "Make this many, as `pod.KEY[0]` and up, with `${count.index}`.",
        local=True,
        counts=True,
    ),
    CHECK,
)
