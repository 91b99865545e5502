"""What pods, tasks and clusters share: they are placed once, on one GPU type in one data centre."""

from __future__ import annotations

import itertools
import math
import posixpath
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._api.catalog import COMMUNITY
from runpod_iac._api.client import Json
from runpod_iac._api.errors import ApiError
from runpod_iac._errors import RpctlError
from runpod_iac._kinds.field_types.gpus import Gpus, GpuTypes
from runpod_iac._kinds.field_types.hardware import DataCenterChoice, Implied
from runpod_iac._kinds.field_types.scalars import BadValueError, Finding, describe, typed
from runpod_iac._kinds.field_types.values import DisplayNames, Flag, Text, Values, ValueType
from runpod_iac._kinds.health.starting import Starts
from runpod_iac._kinds.schema.capabilities import HasContainerDisk, NeedsStock
from runpod_iac._kinds.schema.fields import Field
from runpod_iac._kinds.schema.kind import ResourceContext
from runpod_iac._kinds.shared.workload import Workload, volume_places

GPU_TYPES = GpuTypes()
DEFAULT_DISK = 20
"""In GB. Runpod refuses a create with no disk, and the smallest CPU pod takes no more than this.

Only a create sends it. It is not the field's default, so a pod that has another size shows no drift.
"""
_DISK_PER_VCPU = {"cpu3": 10, "cpu5": 15}
"""In GB, by CPU generation. The catalog does not give this limit, so a newer generation is not checked."""
_MAX_SEPARATE_TRIES = 24
_MAX_LISTED = 12
_MAX_REASONS = 3
_NO_STOCK = (
    "instances available",
    "instances currently available",
    "could not find any pods",
    "insufficient resources",
    "insufficient capacity",
    "does not have the resources",
    "not enough free",
    "out of stock",
    "no capacity",
)


class Mounts(ValueType):
    """Mount paths by volume."""

    label = "table"

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def parse(self, raw: Any) -> Any:
        if raw in ([], ""):
            return None
        if not isinstance(raw, dict):
            raise BadValueError(
                f"expected a table of mount paths, not {describe(raw)}", 'Write { KEY = "/workspace" }.'
            )
        if len(raw) > self.limit:
            raise BadValueError(f"{len(raw)} volumes", f"Runpod mounts at most {self.limit} here; remove some.")
        paths = {volume: Text(r"/.*", "/workspace").parse(path) for volume, path in raw.items()}
        if not all(paths.values()):
            raise BadValueError("a mount path is empty", 'Write one such as "/workspace".')
        return paths or None

    def schema(self) -> Json:
        return {"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": self.limit}

    def from_wire(self, value: Any) -> Any:
        mounts = {
            typed(mount["volumeId"], str): typed(mount.get("path"), str) or "/" for mount in typed(value, list) or []
        }
        if None in mounts:
            raise ValueError("a mount names no volume")
        return mounts or None

    def to_wire(self, value: Any) -> Any:
        return [{"volumeId": id, "path": path} for id, path in (value or {}).items()]

    def live_form(self, value: Any) -> Any:
        return {id: posixpath.normpath(path) for id, path in value.items()}

    def show(self, value: Any, names: DisplayNames) -> Any:
        return {names.keys.get(id, id): path for id, path in value.items()}


DATA_CENTERS = Field(
    "data_centers",
    DataCenterChoice(),
    "Where it may run, tried in turn. Default: where its volumes are, or anywhere.",
    chosen=True,
    replaces=True,
)
SSH = Field("ssh", Flag(), "Give it the account's SSH keys.", default=False, replaces=True, readable=False)
JUPYTER = Field("jupyter", Flag(), "Start Jupyter.", default=False, replaces=True, readable=False)


class Machine(Workload, Starts, NeedsStock, HasContainerDisk):
    """A workload that Runpod places on a machine when it is created."""

    gpu_type = GPU_TYPES
    # Runpod has answered 500 to three creates at once.
    creates_at_once = 2

    def markets(self, values: Values) -> Iterable[str]:
        return [COMMUNITY] if values.get("cloud") == COMMUNITY else []

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        paths = [path for field in ("volumes", "global_volume") for path in values.get(field, {}).values()]
        for one, other in itertools.combinations(paths, 2):
            if posixpath.commonpath([one, other]) in (posixpath.normpath(one), posixpath.normpath(other)):
                yield Finding(
                    "volumes", f"the mount paths {one} and {other} overlap", "Give each volume its own folder."
                )

    def resolve(self, values: Values, around: ResourceContext) -> Values:
        resolved = dict(values)
        if "gpu" in values:
            resolved["gpu"] = GPU_TYPES.resolve(values["gpu"], around.catalog, self.market(values), values["gpu_count"])
        places = set(volume_places(around).values())
        if len(places) == 1 and places <= set(values.get("data_centers", places)):
            resolved["data_centers"] = Implied(places)
        return resolved

    def preflight(self, values: Values, changed: Collection[str], around: ResourceContext) -> Iterable[Finding]:
        yield from super().preflight(values, changed, around)
        if "disk" in changed or "cpu" in changed:
            yield from _check_cpu_disk(values)
        places = volume_places(around)
        if len(set(places.values())) > 1:
            listed = ", ".join(f"{volume} in {place}" for volume, place in places.items())
            yield Finding(
                "volumes", f"its volumes are in different data centres: {listed}", "Use volumes of one data centre."
            )

    def read(self, raw: Json) -> Values:
        return super().read(raw) | {"data_centers": DATA_CENTERS.type.from_wire(raw.get("dataCenterId"))}

    def create_bodies(self, values: Values) -> Iterator[tuple[str, Json]]:
        """Runpod takes one GPU type per request and falls back to nothing, so the client goes through them."""
        hardware: list[tuple[str, Values]]
        if "gpu" in values:
            ids = (id for id in values["gpu"].ids if id not in values["gpu"].excluded)
            hardware = [(f"{values['gpu_count']} x {id}", {"gpu": Gpus(ids=(id,))}) for id in ids]
        else:
            hardware = [(size, {"cpu": [size]}) for size in values["cpu"]]
        allowed = values.get("data_centers", [])
        one_by_one = allowed and len(hardware) * len(allowed) <= _MAX_SEPARATE_TRIES
        paths = {path for path in values if not self.field(path).after_create}
        for (label, choice), places in itertools.product(
            hardware, [[id] for id in allowed] if one_by_one else [allowed]
        ):
            body = self.body(values | choice, paths, None)
            body.setdefault("disk", DEFAULT_DISK)
            body |= {"startSsh": values["ssh"], "startJupyter": values["jupyter"]}
            body |= {"dataCenterIds": list(places)} if places else {}
            yield " ".join([label, *_constraints(values), "in", ", ".join(places) or "any data centre"]), body

    def is_out_of_stock(self, error: ApiError) -> bool:
        """Runpod has no status or fixed wording for being out of stock, so any 400 or 403 may mean it."""
        return error.status in (400, 403) or (error.status not in (401, 402, 429) and error.says(*_NO_STOCK))

    def all_refused(self, refusals: list[tuple[str, ApiError]]) -> Exception:
        """Runpod's wording affects only the message. A refusal that is not known to be about stock is quoted."""
        tried = "; ".join(label for label, _ in refusals[:_MAX_LISTED])
        tried += f"; and {len(refusals) - _MAX_LISTED} more" if len(refusals) > _MAX_LISTED else ""
        more_choice = f"more GPUs or data centres, or try again later. {advice.quoted('catalog')} shows stock."
        others = [error for _, error in refusals if not error.says(*_NO_STOCK)]
        if not others:
            reason = refusals[-1][1].message.rstrip(".") if refusals else "nothing fits"
            return RpctlError(f"out of stock ({reason}). Tried {tried}", f"List {more_choice}")
        reasons = list(dict.fromkeys(error.message.rstrip(".") for error in others))[-_MAX_REASONS:]
        rest = ". The other choices are out of stock" if len(others) < len(refusals) else ""
        remedy = others[-1].remedy or f"Fix what Runpod names. If it means that there is no stock, list {more_choice}"
        return ApiError(f"{'; '.join(reasons)}{rest}. Tried {tried}", remedy, others[-1].status)


def _check_cpu_disk(values: Values) -> Iterable[Finding]:
    """Refuse a disk that is too large for every CPU size. If Runpod refuses one size, the next is tried."""
    disk, caps = values.get("disk"), {size: _largest_disk(size) for size in values.get("cpu", [])}
    if caps and isinstance(disk, int) and disk > (limit := max(caps.values())):
        yield Finding(
            "disk",
            f"a {max(caps, key=caps.__getitem__)} pod has at most {limit:g} GB of disk, not {disk}",
            f"Set `disk` to {limit:g} or less, take more vCPUs, or keep the data on a volume.",
            involves=("cpu",),
        )


def _largest_disk(size: str) -> float:
    flavor, vcpus, *_ = size.split("-")
    return _DISK_PER_VCPU.get(flavor[:-1], math.inf) * int(vcpus)


def _constraints(values: Values) -> list[str]:
    paths = ("cloud", "cuda", "min_ram_per_gpu", "min_vcpus_per_gpu")
    set_here = [f"{path} {values[path]}" for path in paths if values.get(path, "secure") != "secure"]
    return [f"({', '.join(set_here)})"] if set_here else []
