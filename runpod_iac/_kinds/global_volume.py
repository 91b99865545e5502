from __future__ import annotations

from runpod_iac._api.errors import ApiError
from runpod_iac._kinds.schema.capabilities import Storage
from runpod_iac._kinds.schema.fields import NAME


class GlobalVolume(Storage):
    """A global volume. Runpod refuses to delete one while anything mounts it."""

    name = "global_volume"
    doc = "Storage that any data centre can mount. It is billed by use, so cost estimates leave it out."
    collection = "/v2/global-volumes"
    list_key = "globalVolumes"
    fields = (NAME,)

    def delete_retry_seconds(self, error: ApiError, age: float | None) -> float:
        return self.release_seconds if error.status in (400, 409) else 0
