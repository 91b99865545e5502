"""Clusters. Runpod reports only how many of their pods have each status, so the pods are read one by one."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.errors import ApiError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.values import Choice, Integer, Values
from runpod_iac._kinds.health.starting import Health, Turns, Watch
from runpod_iac._kinds.pod import Pod
from runpod_iac._kinds.schema.capabilities import Cost, Inspectable
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Live, dig, put
from runpod_iac._kinds.shared.container import CONTAINER, ENV, TEMPLATE
from runpod_iac._kinds.shared.machine import DATA_CENTERS, DEFAULT_DISK, GPU_TYPES, JUPYTER, SSH, Machine, Mounts
from runpod_iac._kinds.shared.workload import DISK_PRICE
from runpod_iac._structs import evolve
from runpod_iac._threads import ThreadPool

_POD = Pod()
_WORST_FIRST = ("error", "stopped", "starting", "unknown", "running")
_MAX_PODS_READ = 16
"""How many pods of a cluster are read for its health, or to find the log that explains a failure."""


class Cluster(Machine, Inspectable):
    """A group of pods that Runpod creates and deletes together."""

    name = "cluster"
    doc = "Identical GPU pods on a fast network. Only its name can change in place."
    collection = "/v2/clusters"
    list_key = "clusters"
    attributes = ("data_center",)
    product = "CLUSTER"
    # Runpod does not report a cluster's container, and its pods refuse writes, so these fields cannot drift.
    fields = (
        NAME,
        TEMPLATE,
        *(evolve(spec, replaces=True, readable=False, disturbs=False, identifies=False) for spec in CONTAINER),
        Field(
            "type",
            Choice.of("application", "training", "slurm", "ray"),
            "What Runpod sets up on the pods.",
            "type",
            required=True,
            replaces=True,
            identifies=True,
        ),
        Field("gpu", GPU_TYPES, 'GPU types or pools, tried in turn, or `"any"`.', required=True, replaces=True),
        Field("gpu_count", Integer(1, 1024), "GPUs per pod.", "compute.gpuCountPerPod", default=1, replaces=True),
        Field(
            "pods", Integer(2, 250), "How many pods.", "compute.podCount", required=True, replaces=True, identifies=True
        ),
        DATA_CENTERS,
        Field(
            "volumes",
            Mounts(1),
            'One network volume, as `{ KEY = "/path" }`.',
            "mounts.network",
            link="volume",
            replaces=True,
            readable=False,
        ),
        SSH,
        JUPYTER,
    )

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        price, pods = self.unit_price(values, catalog), values.get("pods", 0)
        hourly, disk = (price or 0) * pods, values.get("disk", DEFAULT_DISK)
        return Cost(hourly, hourly, disk * pods * DISK_PRICE, price is not None)

    def attribute(self, attribute: str, live: Live, pod_url: str) -> str | None:
        return live.raw.get("dataCenterId")

    def read(self, raw: Json) -> Values:
        readable = {path: value for path, value in super().read(raw).items() if self.field(path).readable}
        return readable | {"gpu": GPU_TYPES.from_wire(dig(raw, "compute.gpuTypeId"))}

    def inspect(self, api: Api, live: Live) -> Values:
        members = _members(api, live.id)
        values = members[0].values if members else {}
        return {
            path: value
            for path, value in values.items()
            if (path in self.by_path or path.startswith(ENV)) and not self.field(path).readable
        }

    def body(self, values: Values, paths: Collection[str], live: Live | None) -> Json:
        body = super().body(values, paths, live)
        if "gpu" in paths:
            put(body, "compute.gpuTypeId", values["gpu"].ids[0])
        return body

    def not_ready(self, live: Live, values: Values) -> str | None:
        if self.is_broken(live):
            raise RpctlError("one of its pods ended in ERROR")
        running, pods = _count(live, "RUNNING"), values.get("pods") or live.values.get("pods", 1)
        return None if running >= pods else f"starting ({running} of {pods} pods have a machine)"

    def watch(self, api: Api, turns: Turns, address: str, restarted: Live | None) -> Watch:
        return _ClusterWatch(api, turns, address)

    def has_stalled(self, live: Live) -> bool:
        return bool(_count(live, "EXITED"))

    def is_broken(self, live: Live) -> bool:
        return bool(_count(live, "ERROR"))

    def health(self, api: Api, live: Live) -> Health:
        if self.is_down(live):
            is_stopped = _count(live, "EXITED") >= live.values.get("pods", 1)
            return Health("stopped" if is_stopped else "error")
        if self.not_ready(live, live.values):
            return Health("starting")
        try:
            return _least_healthy(api, _members(api, live.id))[1]
        except ApiError:
            return Health("running")

    def remark(self, live: Live, desired: Values) -> str | None:
        if not self.is_down(live):
            return None
        return "One of its pods has failed or stopped. Runpod cannot start it again, so replace the cluster."

    def last_logs(self, api: Api, id: str) -> Iterable[str]:
        from runpod_iac._api.logs import last_lines, pod_logs

        member, _ = _least_healthy(api, _members(api, id))
        return last_lines(api, pod_logs(member.id)) if member else ()


class _ClusterWatch:
    """Follows each pod of a cluster until that pod is ready."""

    def __init__(self, api: Api, turns: Turns, address: str) -> None:
        self._api = api
        self._turns = turns
        self._address = address
        self._waiting: dict[str, Watch] | None = None

    def activity(self, live: Live, *, is_last: bool) -> str | None:
        try:
            return self._doing(live, is_last=is_last)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            # An API key needs permissions only for the kinds in its stack, so it may not be allowed to read pods.
            self._api.say(f"Couldn't read the pods of {self._address} ({error.message}), so only its status counts.")
            return None

    def _doing(self, live: Live, *, is_last: bool) -> str | None:
        if not self._waiting:
            self._turns.take()
            self._waiting = {
                member.id: _POD.watch(self._api, self._turns, f"The pod {member.id} of {self._address}", None)
                for member in _members(self._api, live.id)
            }
        activity = None
        for id, watch in list(self._waiting.items()):
            self._turns.take()
            member = _POD.observe(self._api.get(item_path(_POD.collection, id)) | {"id": id})
            if busy := _POD.not_ready(member, {}) or watch.activity(member, is_last=is_last):
                activity = activity or busy
            else:
                del self._waiting[id]
        return activity and f"{activity} (on {len(self._waiting)} of its pods)"


def _count(live: Live, status: str) -> int:
    count = dig(live.raw, f"pods.byStatus.{status}")
    return count if isinstance(count, int) else 0


def _members(api: Api, id: str) -> list[Live]:
    listed = api.listing(item_path(Cluster.collection, id) + "/pods", "pods")
    return [_POD.observe(raw) for raw in listed if isinstance(raw, dict) and raw.get("id")]


def _least_healthy(api: Api, members: list[Live]) -> tuple[Live | None, Health]:
    """Return the least healthy pod and its health."""
    read = sorted(members, key=lambda member: not _POD.is_down(member))[:_MAX_PODS_READ]
    with ThreadPool(_MAX_PODS_READ) as pool:
        healths = list(pool.map(lambda member: _POD.health(api, member), read))
    pairs: Iterable[tuple[Live | None, Health]] = zip(read, healths, strict=True)
    return min(pairs, key=lambda pair: _WORST_FIRST.index(pair[1].health), default=(None, Health("running")))
