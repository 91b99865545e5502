from __future__ import annotations

from runpod_iac.api.errors import ApiError
from runpod_iac.kinds.base import NAME, RELEASE_SECONDS, Kind
from runpod_iac.kinds.values import Values


class GlobalVolume(Kind):
    name = "global_volume"
    doc = "Storage that any data centre can mount. It is billed by use, so cost estimates leave it out."
    collection = "/v2/global-volumes"
    list_key = "globalVolumes"
    survives_rollback = True
    fields = (NAME,)

    def holds_data(self, values: Values) -> bool:
        return True

    def delete_patience(self, error: ApiError, age: float | None) -> float:
        return RELEASE_SECONDS if error.status == 409 else 0
