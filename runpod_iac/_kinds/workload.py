"""What endpoints, pods and clusters share: hardware from the catalog, placement and price."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import ClassVar

from runpod_iac._api.catalog import Catalog, Gpu
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.base import Finding, Surroundings
from runpod_iac._kinds.capabilities import Billed, HasAttributes, HasLogs, TakesTemplate, UpdateRules, UsesCatalog
from runpod_iac._kinds.container import TEMPLATE, ContainerKind
from runpod_iac._kinds.hardware import GpuNames, Gpus, Implied, fits
from runpod_iac._kinds.values import DesiredValues, LiveValues, Values

SEE_CATALOG = "`rpctl catalog` lists what there is."
DISK_PRICE = 0.10
"""USD per GB-month for a container or persistent disk in use. The API does not give it."""


def unknown_data_center(path: str, id: str, catalog: Catalog) -> Iterable[Finding]:
    if catalog.data_centers and id not in catalog.data_centers:
        yield Finding(path, f'Runpod has no data centre "{id}"', did_you_mean(id, catalog.data_centers, SEE_CATALOG))


def volume_places(around: Surroundings) -> dict[str, str]:
    """The data centre of each linked volume, where it is known."""
    places = {key: volume.get("data_center") for key, volume in around.linked.get("volumes", {}).items()}
    return {key: place for key, place in places.items() if isinstance(place, str)}


class Workload(ContainerKind, TakesTemplate, UsesCatalog, HasAttributes, Billed, UpdateRules, HasLogs):
    template_field = TEMPLATE
    is_serverless: ClassVar[bool] = False
    gpu_type: ClassVar[GpuNames]

    def market(self, values: Values) -> str:
        """Which of the catalog's prices applies."""
        return str(values.get("cloud", "secure"))

    def template_mismatch(self, address: str, template: Values) -> Finding | None:
        if (template.get("serverless") is True) == self.is_serverless:
            return None
        message = f"{address} is a {'pod' if self.is_serverless else 'serverless'} template"
        remedy = f"Set `serverless = {'true' if self.is_serverless else 'false'}` on it, or use another."
        return Finding(TEMPLATE.path, message, remedy, involves=("serverless",))

    def inherits(self, path: str, own: Values) -> bool:
        return super().inherits(path, own) and not (path == "cuda" and own.get("cpu"))

    def validate(self, values: Values) -> Iterable[Finding]:
        yield from super().validate(values)
        if "gpu" in values and "cpu" in values:
            yield Finding(
                "cpu",
                "it has both `gpu` and `cpu`",
                'Keep one. To drop an inherited one: unset = ["gpu"].',
                involves=("gpu",),
            )
        elif "cpu" in values:
            for path in ("gpu_count", "cuda", "min_ram_per_gpu", "min_vcpus_per_gpu", "persistent_disk.size"):
                if path in values and values[path] != self.default(path, values):
                    yield Finding(
                        path,
                        f"`{path}` needs a GPU",
                        "Remove it, or use `gpu` instead of `cpu`.",
                        involves=("gpu", "cpu"),
                    )
        elif "gpu" not in values and "cpu" in self.by_path:
            yield Finding(
                "",
                "it needs `gpu` or `cpu`",
                'Add one, such as gpu = "RTX 4090" or cpu = "cpu5c-4".',
                involves=("gpu", "cpu"),
            )

    def follows(self, path: str, desired: DesiredValues, live: LiveValues) -> str | None:
        is_implied = isinstance(desired.get(path), Implied) or (path not in desired and "volumes" in live)
        return "volumes" if path == "data_centers" and is_implied else None

    def preflight(self, values: Values, changed: Collection[str], around: Surroundings) -> Iterable[Finding]:
        catalog = around.catalog
        if "gpu" in values and ("gpu" in changed or "gpu_count" in changed):
            yield from self._check_gpus(values, catalog)
        if "cpu" in changed:
            for size in values.get("cpu", []) if catalog.cpus else []:
                yield from _check_cpu(size, catalog)
        places = volume_places(around)
        if "data_centers" in changed:
            for id in values.get("data_centers", []):
                if id not in places.values():
                    yield from unknown_data_center("data_centers", id, catalog)
        if "data_centers" in changed or "volumes" in changed:
            for key, place in places.items():
                if place not in values.get("data_centers", [place]):
                    yield Finding(
                        "data_centers",
                        f"volume.{key} is in {place}, which `data_centers` leaves out",
                        f"Add {place}, or remove `data_centers` to follow the volumes.",
                    )

    def _check_gpus(self, values: Values, catalog: Catalog) -> Iterable[Finding]:
        gpus: Gpus = values["gpu"]
        for name in gpus.unknown:
            if not catalog.gpus:
                yield Finding(
                    "gpu",
                    f'"{name}" cannot be looked up without the catalog',
                    "Grant the key catalog:read, or use a pool id on an endpoint and a full GPU id on a pod.",
                )
            elif catalog.gpu(name):
                yield Finding("gpu", f'"{name}" is not offered for serverless', SEE_CATALOG)
            else:
                yield Finding(
                    "gpu", f'Runpod has no GPU "{name}"', did_you_mean(name, catalog.gpu_names(), SEE_CATALOG)
                )
        if gpus.unknown or not catalog.gpus:
            return
        market, count, cards = self.market(values), values["gpu_count"], self.gpu_type.cards(gpus, catalog)
        if cards and market != "serverless" and not any(market in gpu.prices for gpu in cards):
            yield Finding("gpu", f"{_either(cards)} is not offered in the {market} cloud", SEE_CATALOG)
        elif not (usable := self.usable_cards(values, catalog)):
            most = max((gpu.max_count.get(market.replace("serverless", "secure"), 0) for gpu in cards), default=0)
            yield Finding(
                "gpu_count",
                f"{count} GPUs were asked for, and one machine has at most {most} of {_either(cards) or 'any type'}",
                "Lower `gpu_count`, or choose another GPU.",
            )
        elif (stock := _best_stock(usable, values.get("data_centers"))) in ("NONE", "LOW"):
            where = " in " + ", ".join(values["data_centers"]) if "data_centers" in values else ""
            state = "out of stock" if stock == "NONE" else "low in stock"
            yield Finding("gpu", f"{_either(usable)} is {state}{where}", "Listing more GPUs helps.", is_warning=True)

    def usable_cards(self, values: Values, catalog: Catalog) -> list[Gpu]:
        cards = self.gpu_type.cards(values["gpu"], catalog)
        market = self.market(values)
        offered = (gpu for gpu in cards if market == "serverless" or market in gpu.prices)
        return [gpu for gpu in offered if fits(gpu, values["gpu_count"], market)]

    def unit_price(self, values: Values, catalog: Catalog) -> float | None:
        """USD an hour for one worker or pod, on the dearest hardware that it may get."""
        market = self.market(values)
        if "gpu" in values:
            prices = [gpu.prices.get(market, 0) * values["gpu_count"] for gpu in self.usable_cards(values, catalog)]
        else:
            sizes = (size.split("-") for size in values.get("cpu", []))
            rate = "serverless" if market == "serverless" else "secure"
            prices = [cpu.prices.get(rate, 0) * int(size[1]) for size in sizes if (cpu := catalog.cpus.get(size[0]))]
        return max(prices, default=None) or None


def _either(cards: list[Gpu]) -> str:
    return " or ".join(gpu.name for gpu in cards[:4]) + (" or the others" if len(cards) > 4 else "")


def _best_stock(cards: list[Gpu], data_centers: list[str] | None) -> str | None:
    levels: set[str | None] = set()
    for gpu in cards:
        if data_centers and gpu.stock_by_data_center:
            levels.update(gpu.stock_by_data_center.get(id, "NONE") for id in data_centers)
        else:
            levels.add(gpu.stock)
    return None if levels - {"NONE", "LOW"} else "LOW" if "LOW" in levels else "NONE"


def _check_cpu(size: str, catalog: Catalog) -> Iterable[Finding]:
    flavor, count, *memory = size.split("-")
    vcpus = int(count)
    if not (cpu := catalog.cpus.get(flavor)):
        yield Finding("cpu", f'Runpod has no CPU flavour "{flavor}"', did_you_mean(flavor, catalog.cpus, SEE_CATALOG))
    elif not cpu.min_vcpus <= vcpus <= cpu.max_vcpus:
        yield Finding("cpu", f"{flavor} does not come with {vcpus} vCPUs", f"Use {cpu.min_vcpus} to {cpu.max_vcpus}.")
    elif memory and cpu.ram_per_vcpu and int(memory[0]) != round(vcpus * cpu.ram_per_vcpu):
        yield Finding(
            "cpu",
            f"{flavor} with {vcpus} vCPUs has {vcpus * cpu.ram_per_vcpu:g} GB, not {memory[0]}",
            f'Write "{flavor}-{vcpus}", or choose a flavour with that much memory.',
        )
