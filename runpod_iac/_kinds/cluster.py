from __future__ import annotations

from collections.abc import Collection, Iterable

from attrs import evolve

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.logs import last_lines, pod_logs
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.base import Live, dig, put
from runpod_iac._kinds.capabilities import Cost, Inspectable
from runpod_iac._kinds.container import CONTAINER, ENV, TEMPLATE
from runpod_iac._kinds.fields import NAME, Field
from runpod_iac._kinds.machine import DATA_CENTERS, GPU_TYPES, JUPYTER, SSH, Machine, Mounts
from runpod_iac._kinds.pod import Pod
from runpod_iac._kinds.values import Choice, Integer, Values
from runpod_iac._kinds.workload import DISK_PRICE


class Cluster(Machine, Inspectable):
    name = "cluster"
    doc = "Identical GPU pods on a fast network. Only its name can change in place."
    collection = "/v2/clusters"
    list_key = "clusters"
    attributes = ("data_center",)
    product = "CLUSTER"
    # A cluster does not report its container, and its pods refuse writes, so that cannot drift.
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
        return Cost(
            (price or 0) * pods, (price or 0) * pods, values.get("disk", 0) * pods * DISK_PRICE, price is not None
        )

    def attribute(self, attribute: str, live: Live, pod_url: str) -> str | None:
        return live.raw.get("dataCenterId")

    def read(self, raw: Json) -> Values:
        readable = {path: value for path, value in super().read(raw).items() if self.field(path).readable}
        return readable | {"gpu": GPU_TYPES.from_wire(dig(raw, "compute.gpuTypeId"))}

    def inspect(self, api: Api, live: Live) -> Values:
        members = api.listing(item_path(self.collection, live.id) + "/pods", "pods")
        values = Pod().observe(members[0]).values if members else {}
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
        running = dig(live.raw, "pods.byStatus.RUNNING") or 0
        return None if running >= values["pods"] else f"{running} of {values['pods']} pods running"

    def is_broken(self, live: Live) -> bool:
        return bool(dig(live.raw, "pods.byStatus.ERROR"))

    def last_logs(self, api: Api, id: str) -> Iterable[str]:
        members = api.listing(item_path(self.collection, id) + "/pods", "pods")
        members.sort(key=lambda member: member.get("status") != "ERROR")
        return last_lines(api, pod_logs(members[0]["id"])) if members else ()
