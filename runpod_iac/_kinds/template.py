from __future__ import annotations

from runpod_iac._kinds.field_types.hardware import CUDA_VERSIONS
from runpod_iac._kinds.field_types.values import Choice, Flag, Values
from runpod_iac._kinds.schema.capabilities import TemplateKind, UniqueNames
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.shared.container import CONTAINER, PERSISTENT_DISK, ContainerKind
from runpod_iac._kinds.shared.registry_link import ClearsRegistry


class Template(ContainerKind, TemplateKind, UniqueNames, ClearsRegistry):
    """A template. rpctl merges its fields into each resource that uses it, because Runpod copies them only once."""

    name = "template"
    doc = "Shared container settings. An edit reaches every resource that names the template."
    collection = "/v2/templates"
    list_key = "templates"
    fields = (
        NAME,
        *CONTAINER,
        Field("serverless", Flag(), "For endpoints rather than pods and clusters.", "serverless", default=False),
        Field("public", Flag(), "Visible to every Runpod user, so it may hold no secret.", "public", default=False),
        Field(
            "category",
            Choice.of("nvidia", "amd", "cpu"),
            "Where the console lists it.",
            "category",
            chosen=True,
            clearable=False,
        ),
        Field("cuda", CUDA_VERSIONS, "The CUDA versions that a host may have.", "allowedCudaVersions", chosen=True),
        *PERSISTENT_DISK,
        Field("ssh", Flag(), "Give its pods the account's SSH keys.", "startSsh", default=False),
        Field("jupyter", Flag(), "Start Jupyter in its pods.", "startJupyter", default=False),
    )

    def is_public(self, values: Values) -> bool:
        return values.get("public") is True
