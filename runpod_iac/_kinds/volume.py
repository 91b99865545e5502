from __future__ import annotations

from collections.abc import Collection, Iterable

from runpod_iac._api.catalog import Catalog
from runpod_iac._api.errors import ApiError
from runpod_iac._kinds.field_types.hardware import DataCenterId
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import Choice, Size, Values
from runpod_iac._kinds.schema.capabilities import Billed, Cost, HasAttributes, Storage, UsesCatalog
from runpod_iac._kinds.schema.fields import NAME, Field
from runpod_iac._kinds.schema.kind import Live, ResourceContext
from runpod_iac._kinds.shared.workload import unknown_data_center

_TYPE = Choice.of("standard", "high-performance")
# Runpod refuses to delete a volume under five minutes old. The extra 30 seconds allow for clocks that differ.
_MIN_AGE_TO_DELETE = 330
# USD per GB-month. The API does not give these.
_FIRST_TB_PRICE, _FURTHER_PRICE, _HIGH_PERFORMANCE_PRICE = 0.07, 0.05, 0.14


def data_center_of(volume: Live) -> str:
    return str(volume.values.get("data_center") or "")


class Volume(Storage, UsesCatalog, HasAttributes, Billed):
    """A network volume. Runpod refuses to delete one that is new or in use, so a delete may have to wait."""

    name = "volume"
    doc = "A network volume in one data centre. It can grow and never shrink."
    collection = "/v2/network-volumes"
    list_key = "networkVolumes"
    attributes = ("data_center",)
    fields = (
        NAME,
        Field("size", Size(10, 4096), "Its size.", "size", required=True, grows_only=True, identifies=True),
        Field(
            "data_center",
            DataCenterId("text"),
            "Where it is.",
            "dataCenter",
            required=True,
            replaces=True,
            identifies=True,
        ),
        Field("type", _TYPE, "Its storage tier.", "type", chosen=True, clearable=False, replaces=True),
    )

    def preflight(self, values: Values, changed: Collection[str], around: ResourceContext) -> Iterable[Finding]:
        if "data_center" not in changed or "data_center" not in values:
            return
        places = around.catalog.data_centers
        yield from unknown_data_center("data_center", values["data_center"], around.catalog)
        tier = _TYPE.to_wire(values.get("type"))
        offering = [id for id, place in places.items() if (tier in place.volume_types if tier else place.volume_types)]
        if values["data_center"] in places and values["data_center"] not in offering:
            what = f"{values['type']} volumes" if tier else "network volumes"
            yield Finding(
                "data_center", f"{values['data_center']} offers no {what}", f"These do: {', '.join(offering)}."
            )

    def cost(self, values: Values, catalog: Catalog) -> Cost:
        size = values.get("size", 0)
        if values.get("type") == "high-performance":
            return Cost(monthly_storage=size * _HIGH_PERFORMANCE_PRICE)
        return Cost(monthly_storage=min(size, 1000) * _FIRST_TB_PRICE + max(size - 1000, 0) * _FURTHER_PRICE)

    def predict_attribute(self, attribute: str, values: Values) -> str | None:
        return values.get("data_center")

    def delete_retry_seconds(self, error: ApiError, age: float | None) -> float:
        if error.status == 409:
            return max(_MIN_AGE_TO_DELETE - (age or 0), self.release_seconds)
        # A volume that is in use is a 400, and a workload that was just deleted may still hold it.
        return self.release_seconds if error.status == 400 else 0
