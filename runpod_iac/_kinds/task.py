from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import Duration, Values
from runpod_iac._kinds.pod import Pod
from runpod_iac._kinds.schema.capabilities import Cost, Transient
from runpod_iac._kinds.schema.fields import Field

_COMMAND_DOC = "What to run once. A string with no `entrypoint` is a script. A task needs this or `script`."


class Task(Pod, Transient):
    """A pod that exists only for one run of a command."""

    name = "task"
    doc = "A one-off job in a pod. `apply` never creates it; `rpctl run` does, and removes it afterwards."
    attributes = ()
    wrapper_size = (3, 5_000)
    fields = (
        *(
            evolve(spec, doc=_COMMAND_DOC) if spec.path == "command" else spec
            for spec in Pod.fields
            if spec.path not in ("locked", "running", "count", "check")
        ),
        Field("timeout", Duration(1), "How long the command may run, from its start. Default: no limit.", local=True),
    )

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        if not any(values.get(path) for path in ("command", "script", "code")):
            remedy = 'Add one, such as command = "python train.py".'
            yield Finding("", "it needs `command` or `script`", remedy, involves=("command", "script"))

    def read(self, raw: Json) -> Values:
        return {path: value for path, value in super().read(raw).items() if path not in ("locked", "running")}

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        return super().cost(values, catalog)._replace(monthly_storage=0)
