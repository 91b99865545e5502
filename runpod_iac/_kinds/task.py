from __future__ import annotations

from attrs import evolve

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._kinds.capabilities import Cost, Transient
from runpod_iac._kinds.fields import Field
from runpod_iac._kinds.pod import Pod
from runpod_iac._kinds.values import Duration, Values


class Task(Pod, Transient):
    name = "task"
    doc = "A one-off job in a pod. `apply` never creates it; `rpctl run` does, and removes it afterwards."
    attributes = ()
    fields = (
        *(
            evolve(spec, required=True, doc="The command to run once.") if spec.path == "command" else spec
            for spec in Pod.fields
            if spec.path not in ("locked", "running", "count", "check")
        ),
        Field("timeout", Duration(1), "How long the command may run. Default: no limit.", local=True),
    )

    def read(self, raw: Json) -> Values:
        return {path: value for path, value in super().read(raw).items() if path not in ("locked", "running")}

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        return super().cost(values, catalog)._replace(monthly_storage=0)
