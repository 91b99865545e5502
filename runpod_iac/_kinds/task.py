from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.client import Json
from runpod_iac._kinds.field_types.code import Code
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import Duration, Values
from runpod_iac._kinds.pod import Pod
from runpod_iac._kinds.schema.capabilities import Cost, Transient
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.shared.code_fields import CODE, FUNCTION
from runpod_iac._structs import evolve

if TYPE_CHECKING:
    from runpod_iac._code.spec import CodeSpec

_COMMAND_DOC = "What to run once. A string with no `entrypoint` is a script. A task needs this, `script` or `function`."
_FUNCTION_DOC = '`"main:train"` or `"main:Model.train"` in `code`. A run calls it with the input as keyword arguments.'
_ENTRY_FIELD = "task"
"""What the bootstrap is told to run for a task's `function`, which is called once and with no queue."""


class Task(Pod, Transient):
    """A pod that exists only for one run of a command."""

    name = "task"
    doc = "A one-off job in a pod that is removed afterwards. `rpctl run` runs it, and `apply` if it is a dependency."
    attributes = ()
    fields = (
        *(
            evolve(spec, doc=_COMMAND_DOC) if spec.path == "command" else spec
            for spec in Pod.fields
            if spec.path not in ("locked", "running", "count", "check")
        ),
        evolve(FUNCTION, doc=_FUNCTION_DOC),
        Field("timeout", Duration(1), "How long the command may run, from its start. Default: no limit.", local=True),
    )

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        if not any(values.get(path) for path in ("command", "script", "code", "function")):
            remedy = 'Add one, such as command = "python train.py".'
            yield Finding("", "it needs `command` or `script`", remedy, involves=("command", "script"))

    def wrapper_size(self, values: Values) -> tuple[int, int]:
        # Every task gets the script and its token. Some also get a folder that lasts, and the input of their function.
        # The variable that lists texts to mask is not counted, since only the run knows whether it needs one.
        has_folder = bool(values.get("volumes") or values.get("persistent_disk.path"))
        return 2 + has_folder + is_function(values), 7_500

    def code_spec(self, address: str, values: Values, folders: Mapping[str, Path]) -> CodeSpec:
        return evolve(super().code_spec(address, values, folders), is_task=True)

    def released(self, values: Values, digest: str, key: str) -> Code:
        code = super().released(values, digest, key)
        if not (code.release and code.release.entry_field):
            return code
        return evolve(code, release=code.release._replace(entry_field=_ENTRY_FIELD))

    def read(self, raw: Json) -> Values:
        return {path: value for path, value in super().read(raw).items() if path not in ("locked", "running")}

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        return super().cost(values, catalog)._replace(monthly_storage=0)


def is_function(values: Values) -> bool:
    """Whether the planned or live values of a task are those of a `function`."""
    code = values.get(CODE.path)
    return bool(code and code.release and code.release.entry_field == _ENTRY_FIELD)
