"""The right spelling for what people type instead: API and Terraform names, plurals and slips."""

from __future__ import annotations

import re
from collections.abc import Collection

from runpod_iac._errors import did_you_mean

_FIELDS = {
    "image": "imageName dockerImage",
    "command": "args cmd dockerArgs dockerStartCmd startCommand",
    "entrypoint": "dockerEntrypoint",
    "disk": "containerDiskInGb containerDisk containerDiskGb diskGb",
    "env": "environment envVars",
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


def _fold(word: str) -> str:
    return re.sub(r"[\s_.-]", "", word.casefold()).removeprefix("runpod")


def _meant(word: str, known: Collection[str], aliases: dict[str, str]) -> str | None:
    folded = _fold(word)
    for right in known:
        if {folded, folded.removesuffix("s")} & {_fold(alias) for alias in [right, *aliases.get(right, "").split()]}:
            return right
    return None


def unknown_field(path: str, known: Collection[str]) -> tuple[str, str]:
    """The message and the remedy."""
    if feature := _meant(path, _DROPPED, _DROPPED):
        remedy = (
            "Remove it. For a pod that ends by itself, use a [task] with a `timeout`."
            if feature == "timed stop"
            else "Remove it."
        )
        return f"`{path}` cannot be set: Runpod's v2 API has no {feature}", remedy
    tables = [name.partition(".")[0] for name in known]
    if right := _meant(path, known, _FIELDS):
        remedy = f"Did you mean `{right}`?"
    else:
        remedy = did_you_mean(
            path, known if "." in path else tables, f"The keys here are {', '.join(dict.fromkeys(tables))}."
        )
    return f"unknown key `{path}`", remedy


def section_remedy(name: str, known: Collection[str]) -> str:
    right = _meant(name, known, _SECTIONS)
    return f"Did you mean `{right}`?" if right else did_you_mean(name, known, f"The tables are {', '.join(known)}.")
