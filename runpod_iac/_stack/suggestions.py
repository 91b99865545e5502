"""Suggests the right key for what people type instead: API and Terraform names, plurals and typos."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache

from runpod_iac._errors import did_you_mean
from runpod_iac._kinds import KINDS

_FIELDS = {
    "image": "imageName dockerImage",
    "command": "args cmd dockerArgs dockerStartCmd startCommand",
    "entrypoint": "dockerEntrypoint",
    "disk": "containerDiskInGb containerDisk containerDiskGb diskGb",
    "env": "environment envVars",
    "requirements": "dependencies pipInstall pip",
    "apt": "systemDependencies systemPackages aptInstall aptPackages",
    "setup": "runCommands buildCommands",
    "registry": "containerRegistryAuthId registryAuthId registryId",
    "template": "templateId",
    "serverless": "isServerless",
    "public": "isPublic",
    "gpu": "gpus gpuIds gpuTypeId gpuTypeIds gpuType gpuTypes pools gpuPools",
    "cpu": "cpuFlavorIds instanceIds instanceId vcpuCount",
    "gpu_count": "gpuCountPerPod",
    "pods": "podCount",
    "cuda": "allowedCudaVersions minCudaVersion cudaVersion cudaVersions",
    "workers.min": "workersMin minWorkers activeWorkers",
    "workers.max": "workersMax maxWorkers",
    "scaling": "scalerType scalerValue queueDelay requestCount",
    "idle_timeout": "workersIdleTimeout",
    "init_timeout": "workersInitTimeout",
    "job_timeout": "timeout executionTimeoutMs executionTimeout",
    "data_centers": "dataCenterIds dataCenterId dataCenter dataCentres locations region regions",
    "data_center": "dataCenterId dataCenters dataCentre region location",
    "volumes": "networkVolumeId networkVolumeIds networkVolumes networkVolume mounts volume",
    "persistent_disk.size": "volumeInGb",
    "persistent_disk.path": "volumeMountPath",
    "cloud": "cloudType",
    "ssh": "startSsh",
    "jupyter": "startJupyter",
    "min_vcpus_per_gpu": "minVcpuPerGpu minVcpuCountPerGpu",
    "size": "sizeGb sizeInGb",
    "arn": "resource",
    "protect": "preventDestroy",
    "ignore": "ignoreChanges",
}
_SECTIONS = {
    "endpoint": "serverless serverlessEndpoint",
    "volume": "networkVolume",
    "registry": "registries containerRegistryAuth",
    "vars": "var variable variables",
}
_DROPPED = {
    "spot pods": "spot interruptible bidPerGpu bid",
    "cached models": "model models cachedModel cachedModels modelReferences",
    "timed stop": "stopAfter terminateAfter ttl autoStop lifetime maxRuntime",
    "way to write a template's readme": "readme",
    "machine pinning": "machineId",
}
_REMEDY_FOR_DROPPED = {"timed stop": "Remove it. For a pod that ends by itself, use a [task] with a `timeout`."}


class Suggester:
    """Suggests among the stack's own names. Its effort is limited, since thousands of typos would take minutes."""

    def __init__(self) -> None:
        self._effort_left = 500_000

    def suggest(self, word: str, choices: Collection[str], otherwise: str = "") -> str:
        self._effort_left -= len(choices) * (len(word) + 1)
        return did_you_mean(word, choices, otherwise) if self._effort_left >= 0 else otherwise


def _fold(word: str) -> str:
    return re.sub(r"[\s_.-]", "", word.casefold()).removeprefix("runpod")


def _by_alias(word: str, known: Collection[str], aliases: dict[str, str]) -> str | None:
    folded = _fold(word)
    for right in known:
        if {folded, folded.removesuffix("s")} & {_fold(alias) for alias in [right, *aliases.get(right, "").split()]}:
            return right
    return None


def _nearest(word: str, known: Collection[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word.casefold()[:200], known, n=1)), None)


@lru_cache(maxsize=256)
def unknown_field(path: str, known: tuple[str, ...]) -> tuple[str, str, str | None]:
    """Return the message, the remedy, and the field that was probably meant."""
    message, tables = f"unknown key `{path}`", list(dict.fromkeys(name.partition(".")[0] for name in known))
    if path in known:
        return message, "In quotes it is one key with a dot in it. Remove the quotes.", path
    if feature := _by_alias(path, _DROPPED, _DROPPED):
        return (
            f"`{path}` cannot be set: Runpod's v2 API has no {feature}",
            _REMEDY_FOR_DROPPED.get(feature, "Remove it."),
            None,
        )
    right = _by_alias(path, known, _FIELDS)
    owners = [name for name, kind in KINDS.items() if any(path == each.partition(".")[0] for each in kind.by_path)]
    if owners and not right:
        return message, f"Remove it: it is a field of {', '.join(f'[{name}]' for name in owners)} only.", None
    right = right or _nearest(path, known if "." in path else tables)
    return message, f"Did you mean `{right}`?" if right else f"The keys here are {', '.join(tables)}.", right


def meant_section(name: str, known: Collection[str]) -> str | None:
    return _by_alias(name, known, _SECTIONS) or _nearest(name, known)


def section_remedy(name: str, known: Collection[str]) -> str:
    right = meant_section(name, known)
    return f"Did you mean `{right}`?" if right else f"The tables are {', '.join(known)}."
