"""Pods: how they are read, changed, started and checked."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from runpod_iac import _advice as advice
from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.errors import ApiError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.code import Code
from runpod_iac._kinds.field_types.hardware import CpuChoice, Cuda
from runpod_iac._kinds.field_types.scalars import Finding, wire_number
from runpod_iac._kinds.field_types.values import Choice, DesiredValues, Flag, Integer, LiveValues, Size, Values
from runpod_iac._kinds.health.starting import Health, Turns, Watch
from runpod_iac._kinds.schema.capabilities import Checked, Cost, HoldsData
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Effect, Live, ResourceContext, dig, put
from runpod_iac._kinds.shared.check_fields import CHECK, validate_checks
from runpod_iac._kinds.shared.code_fields import POD_CODE
from runpod_iac._kinds.shared.container import CONTAINER, PERSISTENT_DISK, TEMPLATE, env_of
from runpod_iac._kinds.shared.machine import DATA_CENTERS, DEFAULT_DISK, GPU_TYPES, JUPYTER, SSH, Machine, Mounts
from runpod_iac._kinds.shared.registry_link import ClearsRegistry
from runpod_iac._kinds.shared.runs_code import RunsCode, with_needed_cuda
from runpod_iac._kinds.shared.workload import DISK_PRICE
from runpod_iac._structs import evolve

_MOUNTS = {"volumes": "network", "global_volume": "global"}
_STOPPED_DISK_PRICE = 0.20
_RESTART_GRACE = 10
_MAX_CREATE_BYTES = 102_400
_NO_GPU_REMEDY = "Stop it and start it later, or replace it to get another machine."
_HEALTH = {"PROVISIONING": "starting", "STARTING": "starting", "EXITED": "stopped", "ERROR": "error"}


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
        "The CUDA versions that the host may have. With `code`, those that are too old for it are left out.",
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
    Field(
        "locked",
        Flag(),
        "Make Runpod refuse to stop or reset the pod.",
        "locked",
        default=False,
        after_create=True,
        protects=True,
    ),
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


def url_of(pod_id: str, port: int | str, pattern: str) -> str:
    for marks, value in ((("{id}", "{ID}"), pod_id), (("{port}", "{PORT}"), str(port))):
        for mark in marks:
            pattern = pattern.replace(mark, value)
    return pattern.rstrip("/")


def act(api: Api, pod_id: str, action: str) -> Json | None:
    return api.send("POST", item_path(Pod.collection, pod_id) + "/action", {"action": action})


class Pod(RunsCode, Machine, HoldsData, Checked, ClearsRegistry):
    """A container that runs until it is stopped. Runpod starts its command again whenever that ends."""

    name = "pod"
    doc = "A container on a GPU or CPU machine, billed for as long as it runs."
    collection = "/v2/pods"
    list_key = "pods"
    attributes: ClassVar[tuple[str, ...]] = ("data_center", "url.PORT", "internal_dns")
    product = "POD"
    disturbance = Effect.RESTARTS_POD
    has_url = True
    check_field = CHECK
    no_registry = (None, "")
    fields: ClassVar[tuple[Field, ...]] = POD_FIELDS

    def mounts(self, values: Values) -> Mapping[str, str]:
        return dict(values.get("volumes", {}))

    def inherits(self, path: str, own: Values) -> bool:
        if path.startswith("persistent_disk.") and any(own.get(other) for other in ("cpu", *_MOUNTS)):
            return False
        return super().inherits(path, own)

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        if "persistent_disk.size" in values and any(path in values for path in _MOUNTS):
            yield Finding("persistent_disk.size", "a pod cannot have both a persistent disk and volumes", "Keep one.")
        if "volumes" in values and values["cloud"] != "secure":
            yield Finding(
                "volumes",
                "network volumes need the secure cloud",
                "Remove `cloud`, or the volumes.",
                involves=("cloud",),
            )
        if values["global_networking"] and "cpu" in values:
            yield Finding(
                "global_networking", "global networking needs a GPU", "Remove it, or use `gpu`.", involves=("gpu",)
            )
        size = sum(len(key.encode()) + len(value.encode()) for key, value in env_of(values).items())
        if size > _MAX_CREATE_BYTES:
            message = f"its env is {size:,} bytes, and Runpod takes {_MAX_CREATE_BYTES:,} for a whole pod"
            yield Finding("env", message, "Move large values to a [secret] or a volume.")
        yield from validate_checks(values.get("check", []), "a pod", "path", "port")
        for port in {check.get("port") for check in values.get("check", [])} - {None}:
            if f"{port}/http" not in values.get("ports", []):
                yield Finding(
                    "check",
                    f"the check asks port {port}, which is not exposed",
                    f'Add "{port}/http" to `ports`.',
                    involves=("ports",),
                )

    def refuse_writing(self, values: Values) -> Iterable[Finding]:
        yield from super().refuse_writing(values)
        if self.code_field.path in values:
            yield from _servers_that_would_not_start(values, values[self.code_field.path])

    def create_bodies(self, values: Values) -> Iterator[tuple[str, Json]]:
        # A change of `cuda` replaces a pod, so what the code needs is sent with a create and is never compared.
        return super().create_bodies(with_needed_cuda(values))

    def preflight(self, values: Values, changed: Collection[str], around: ResourceContext) -> Iterable[Finding]:
        yield from super().preflight(values, changed, around)
        places = [around.catalog.data_centers.get(id) for id in values.get("data_centers", [])]
        joins = "global_networking" in changed and values["global_networking"]
        if joins and places and all(place and not place.global_network for place in places):
            yield Finding(
                "global_networking",
                f"there is no global networking in {', '.join(values['data_centers'])}",
                f"Choose another data centre; {advice.quoted('catalog')} shows which have it.",
            )

    def refusals(self, paths: Collection[str], desired: DesiredValues, live: LiveValues) -> Iterable[Finding]:
        stays_locked = live["locked"] and "locked" not in paths
        if stays_locked and "running" in paths and not desired["running"]:
            yield Finding("running", "it is locked, so it cannot be stopped", "Set `locked = false` in the same edit.")
        restarts = "running" not in paths and any(self.field(path).disturbs for path in paths)
        if restarts and live.get("gpu_count") == 0:
            message = "it runs with no GPU, so this restart would wipe its container disk and then fail"
            yield Finding("", message, "Name it with --target, which replaces it on another machine.")

    def replaces(self, path: str, desired: DesiredValues, live: LiveValues) -> bool:
        # A persistent disk cannot be removed, and cannot share a pod with volumes.
        return super().replaces(path, desired, live) or (path in _MOUNTS and "persistent_disk.size" in live)

    def effects(self, paths: Collection[str], desired: Values, live: LiveValues) -> set[Effect]:
        effects = super().effects(paths, desired, live)
        if not live.get("running"):
            effects.discard(Effect.RESTARTS_POD)
        elif "running" in paths or Effect.RESTARTS_POD in effects:
            effects |= {Effect.RESTARTS_POD, Effect.LOSES_DATA, Effect.ONE_WAY}
        return effects

    def holds_data(self, values: Values) -> bool:
        return "persistent_disk.size" in values

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        kept = values.get("persistent_disk.size", 0)
        if not values.get("running", True):
            return Cost(monthly_storage=kept * _STOPPED_DISK_PRICE)
        price = self.unit_price(values, catalog)
        return Cost(price or 0, price or 0, (kept + values.get("disk", DEFAULT_DISK)) * DISK_PRICE, price is not None)

    def attribute(self, attribute: str, live: Live, pod_url: str) -> str | None:
        if attribute == "internal_dns":
            return dig(live.raw, "globalNetworking.internalDns") or f"{live.id}.runpod.internal"
        if attribute == "data_center":
            return live.raw.get("dataCenterId")
        return url_of(live.id, attribute.removeprefix("url."), pod_url)

    def read(self, raw: Json) -> Values:
        networking = raw.get("globalNetworking")
        gpu = GPU_TYPES.from_wire(dig(raw, "gpu.id"))
        return super().read(raw) | {
            "gpu": gpu,
            "gpu_count": 0 if _has_lost_gpus(raw) else (gpu and wire_number(dig(raw, "gpu.count"))) or None,
            "cpu": None if gpu else CPU.from_wire(raw.get("cpu")),
            "global_networking": Flag().from_wire(
                networking.get("enabled") if isinstance(networking, dict) else networking
            ),
            "running": raw.get("status") not in ("EXITED", "ERROR"),
        }

    def get(self, api: Api, id: str) -> Live | None:
        live = super().get(api, id)
        return None if live is None or _is_gone(live) else live

    def list(self, api: Api) -> list[Live]:
        return [live for live in super().list(api) if not (live.raw.get("cluster") or _is_gone(live))]

    def body(self, values: Values, paths: Collection[str], live: Live | None) -> Json:
        body = super().body(values, paths, live)
        if "global_networking" in paths:
            body["globalNetworking"] = values["global_networking"]
        if live:
            for path in _MOUNTS.keys() & paths:
                put(body, f"mounts.{_MOUNTS[path]}", _mount_delta(live.values.get(path, {}), values.get(path, {})))
        elif "gpu" in values:
            cuda = {key: value for key, value in CUDA.to_wire(values.get("cuda")).items() if value}
            body.setdefault("gpu", {}).update(id=values["gpu"].ids[0], count=values["gpu_count"], **cuda)
        else:
            body["cpu"] = CPU.to_wire(values["cpu"])[0]
        return body

    def requests(self, paths: Collection[str], values: Values) -> Iterable[Collection[str]]:
        """Unlock first and lock last. Change settings while the pod is stopped, so that it does not restart twice."""
        settings, action, lock = set(paths) - {"running", "locked"}, {"running"} & {*paths}, {"locked"} & {*paths}
        order = [settings, action] if values.get("running") else [action, settings]
        return filter(None, [*order, lock] if values.get("locked") else [lock, *order])

    def update(self, api: Api, live: Live, values: Values, paths: Collection[str]) -> Json | None:
        if "running" in paths:
            return act(api, live.id, "start" if values["running"] else "stop")
        return super().update(api, live, values, paths)

    def delete(self, api: Api, id: str) -> None:
        try:
            super().delete(api, id)
        except ApiError as error:
            if error.status not in (400, 409, 423) or not self._is_locked(api, id):
                raise
            api.send("PATCH", item_path(self.collection, id), {"locked": False})
            try:
                super().delete(api, id)
            except RpctlError:
                with suppress(RpctlError):
                    api.stopped_by(None).send("PATCH", item_path(self.collection, id), {"locked": True})
                raise

    def _is_locked(self, api: Api, id: str) -> bool:
        with suppress(ApiError):
            return bool((live := self.get(api, id)) and live.raw.get("locked"))
        return False

    def not_ready(self, live: Live, values: Values) -> str | None:
        status = str(live.raw.get("status"))
        if not values.get("running", True):
            return status if live.values["running"] else None
        if self.is_broken(live):
            raise RpctlError("the pod ended in ERROR")
        if _has_lost_gpus(live.raw):
            raise RpctlError("it started with no GPU, because its machine has none free", _NO_GPU_REMEDY)
        return None if status == "RUNNING" else status

    def watch(self, api: Api, turns: Turns, address: str, restarted: Live | None) -> Watch:
        from runpod_iac._kinds.health.container_watch import ContainerWatch

        return ContainerWatch(api, turns, address, restarted)

    def health(self, api: Api, live: Live) -> Health:
        from runpod_iac._kinds.health.container_starts import uptime_of
        from runpod_iac._kinds.health.container_watch import container_health

        if live.raw.get("status") == "RUNNING" and uptime_of(live) is None:
            # A listing never has the runtime.
            try:
                live = self.get(api, live.id) or live
            except ApiError:
                return Health("running")
        if (status := str(live.raw.get("status"))) != "RUNNING":
            return Health(_HEALTH.get(status, "unknown"))
        return Health("error", "no-gpu") if _has_lost_gpus(live.raw) else container_health(api, live)

    def remark(self, live: Live, desired: Values) -> str | None:
        if _has_lost_gpus(live.raw):
            return f"It runs with no GPU, because its machine had none free when it started. {_NO_GPU_REMEDY}"
        if "running" in desired or not self.is_down(live):
            return None
        remedy = "An apply starts it only if the stack sets `running = true`."
        if self.is_broken(live):
            return f"Runpod reports ERROR for it; its log may say why. {remedy}"
        return f"It is stopped. {remedy}"

    def has_stalled(self, live: Live) -> bool:
        return live.raw.get("status") == "EXITED"

    def is_broken(self, live: Live) -> bool:
        return live.raw.get("status") == "ERROR"

    def takes_check(self, values: Values) -> bool:
        return any(port.endswith("/http") for port in values.get("ports") or ())

    def can_check(self, values: Values) -> bool:
        return bool(values.get("running", True))

    def check(self, api: Api, live: Live, before: Live | None, checks: Sequence[Json], among: int) -> None:
        for check in checks:
            self._check_one(api, live, before, check)

    def _check_one(self, api: Api, live: Live, before: Live | None, check: Json) -> None:
        from runpod_iac._kinds.health.checks import check_url

        grace_ends = api.clock.now() + min(_RESTART_GRACE, check["timeout"] / 2)

        def has_restarted() -> bool:
            # The old container can answer for a moment after the PATCH, and Runpod may never report that it has gone.
            if not before or api.clock.now() >= grace_ends:
                return True
            with suppress(ApiError):
                now = self.get(api, live.id)
                return bool(now and now.raw.get("startedAt") != before.raw.get("startedAt"))
            return False

        check_url(api, url_of(live.id, check["port"], api.pod_url), check, with_key=False, is_new=has_restarted)

    def last_logs(self, api: Api, id: str) -> Iterable[str]:
        from runpod_iac._api.logs import last_lines, pod_logs

        return last_lines(api, pod_logs(id))


def _servers_that_would_not_start(values: Values, code: Code) -> Iterator[Finding]:
    """Runpod only sets variables for `ssh` and `jupyter`. The servers are started by /start.sh of its own images."""
    image = values.get("image")
    if not image or image.removeprefix("docker.io/").startswith("runpod/"):
        return
    for spec, server in ((SSH, "an SSH server"), (JUPYTER, "Jupyter")):
        if values.get(spec.path):
            remedy = f"Set `image` to one of Runpod's, such as runpod/base or runpod/pytorch, or remove `{spec.path}`."
            if image == code.default_image:
                yield Finding(spec.path, f"the default image {image} has no /start.sh to start {server}", remedy)
            else:
                message = f"With `code`, {server} starts only if the image has a /start.sh that starts it"
                yield Finding(spec.path, message, "Runpod's own images have one.", is_warning=True)


def _is_gone(live: Live) -> bool:
    return live.raw.get("status") == "TERMINATED"


def _has_lost_gpus(raw: Json) -> bool:
    """A stopped pod gives up its GPUs, and Runpod may start it again without them."""
    return raw.get("status") == "RUNNING" and bool(dig(raw, "gpu.id")) and dig(raw, "gpu.count") == 0


def _mount_delta(live: dict[str, str], desired: dict[str, str]) -> list[dict[str, Any]]:
    removed = [{"volumeId": id, "remove": True} for id in live if id not in desired]
    return [*removed, *({"volumeId": id, "path": path} for id, path in desired.items() if live.get(id) != path)]
