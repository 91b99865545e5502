"""What endpoints, pods and clusters share: hardware from the catalog, placement and price."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import ClassVar

from runpod_iac import _advice as advice
from runpod_iac._api.catalog import Catalog, Gpu
from runpod_iac._errors import did_you_mean
from runpod_iac._kinds.field_types.commands import is_overridden
from runpod_iac._kinds.field_types.gpus import GpuNames, Gpus, fits
from runpod_iac._kinds.field_types.hardware import Implied
from runpod_iac._kinds.field_types.scalars import Finding
from runpod_iac._kinds.field_types.values import DesiredValues, LiveValues, Values
from runpod_iac._kinds.schema.capabilities import (
    Billed,
    HasAttributes,
    HasLogs,
    TakesTemplate,
    UpdateRules,
    UsesCatalog,
)
from runpod_iac._kinds.schema.kind import ResourceContext
from runpod_iac._kinds.shared.container import TEMPLATE, ContainerKind

_MAX_SUGGESTED = 4
_WITH_COUNT = r"(?i)\A\d{1,2} ?[x*]|(:|\bx|\*) ?\d{1,2}\Z"
_NEGATED = r"(?i)\A(?:[!~^\u2010-\u2015]|(?:not?|except|without) )|\s-\s?[A-Za-z]"
_MEMORY_ALONE = r"(?i)(\d{1,4}) ?gi?b(?: pro)?"
"""Runpod's console names a pool by its memory, such as "24 GB"."""
DISK_PRICE = 0.10
"""USD per GB-month for a container or persistent disk in use. The API does not give it."""


def see_catalog() -> str:
    return f"{advice.quoted('catalog')} lists what there is."


def unknown_data_center(path: str, id: str, catalog: Catalog) -> Iterable[Finding]:
    if catalog.data_centers and id not in catalog.data_centers:
        yield Finding(path, f'Runpod has no data centre "{id}"', did_you_mean(id, catalog.data_centers, see_catalog()))


def volume_places(around: ResourceContext) -> dict[str, str]:
    """The data centre of each linked volume by its address, where it is known."""
    places = {at: volume.get("data_center") for at, volume in around.linked.get("volumes", {}).items()}
    return {at: place for at, place in places.items() if isinstance(place, str)}


class Workload(ContainerKind, TakesTemplate, UsesCatalog, HasAttributes, Billed, UpdateRules, HasLogs):
    """A kind whose containers run on rented hardware."""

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
        is_displaced = is_overridden(path, own) or (path == "cuda" and own.get("cpu"))
        return super().inherits(path, own) and not is_displaced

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

    def refuse_writing(self, values: Values) -> Iterable[Finding]:
        yield from super().refuse_writing(values)
        if "cpu" in values and "global_volume" in values:
            message = "Runpod mounts a global volume only on machines with a GPU"
            remedy = "Use a network volume in `volumes`, or use `gpu` instead of `cpu`."
            yield Finding("global_volume", message, remedy, involves=("cpu",))

    def follows(self, path: str, desired: DesiredValues, live: LiveValues) -> str | None:
        is_implied = isinstance(desired.get(path), Implied) or (path not in desired and "volumes" in live)
        return "volumes" if path == "data_centers" and is_implied else super().follows(path, desired, live)

    def preflight(self, values: Values, changed: Collection[str], around: ResourceContext) -> Iterable[Finding]:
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
            for volume, place in places.items():
                if place not in values.get("data_centers", [place]):
                    yield Finding(
                        "data_centers",
                        f"{volume} is in {place}, which `data_centers` leaves out",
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
                yield Finding("gpu", f'"{name}" is not offered for serverless', see_catalog())
            else:
                yield Finding("gpu", f'Runpod has no GPU "{name}"', self._suggest_gpus(name, catalog))
        if gpus.unknown or not gpus.ids or not catalog.gpus:
            return
        market, count, cards = self.market(values), values["gpu_count"], self.gpu_type.cards(gpus, catalog)
        if cards and market != "serverless" and not any(market in gpu.prices for gpu in cards):
            yield Finding("gpu", f"{_any_of(cards)} is not offered in the {market} cloud", see_catalog())
        elif not (usable := self.usable_cards(values, catalog)):
            most = max((gpu.max_count.get(market.replace("serverless", "secure"), 0) for gpu in cards), default=0)
            yield Finding(
                "gpu_count",
                f"{count} GPUs were asked for, and one machine has at most {most} of {_any_of(cards) or 'any type'}",
                "Lower `gpu_count`, or choose another GPU.",
            )
        elif (stock := _best_stock(usable, market, values.get("data_centers"))) in ("NONE", "LOW"):
            where = " in " + ", ".join(values["data_centers"]) if "data_centers" in values else ""
            state = "out of stock" if stock == "NONE" else "low in stock"
            yield Finding("gpu", f"{_any_of(usable)} is {state}{where}", "Listing more GPUs helps.", is_warning=True)

    def _suggest_gpus(self, name: str, catalog: Catalog) -> str:
        """Suggest by model number first, because similar names often belong to different cards, as A100 and H100 do."""
        if re.search(_NEGATED, name):
            return 'To leave a card out, make it an item with a plain minus: ["AMPERE_48", "-A40"].'
        if (memory := re.fullmatch(_MEMORY_ALONE, name)) and (pools := _pools_with(int(memory[1]), catalog)):
            return f"Did you mean {' or '.join(pools)}?"
        offered = [gpu for gpu in catalog.gpus if gpu.pool or not self.is_serverless]
        names = [f"`{catalog.short_name(gpu.id)}`" for gpu in _same_model(name, offered)[:_MAX_SUGGESTED]]
        remedy = (
            f"Did you mean {' or '.join(names)}?" if names else did_you_mean(name, catalog.gpu_names(), see_catalog())
        )
        return remedy + (" The number of GPUs goes in `gpu_count`." if re.search(_WITH_COUNT, name) else "")

    def usable_cards(self, values: Values, catalog: Catalog) -> list[Gpu]:
        cards = self.gpu_type.cards(values["gpu"], catalog)
        market = self.market(values)
        offered = (gpu for gpu in cards if market == "serverless" or market in gpu.prices)
        return [gpu for gpu in offered if fits(gpu, values["gpu_count"], market)]

    def unit_price(self, values: Values, catalog: Catalog) -> float | None:
        """Return the USD per hour of one worker or pod, on the most expensive hardware that it may get."""
        market = self.market(values)
        if "gpu" in values:
            prices = [gpu.prices.get(market, 0) * values["gpu_count"] for gpu in self.usable_cards(values, catalog)]
        else:
            sizes = (size.split("-") for size in values.get("cpu", []))
            rate = "serverless" if market == "serverless" else "secure"
            prices = [cpu.prices.get(rate, 0) * int(size[1]) for size in sizes if (cpu := catalog.cpus.get(size[0]))]
        return max(prices, default=None) or None


def _any_of(cards: list[Gpu]) -> str:
    return " or ".join(gpu.name for gpu in cards[:4]) + (" or the others" if len(cards) > 4 else "")


def _pools_with(memory: int, catalog: Catalog) -> list[str]:
    pools = catalog.pools.items()
    return [f"`{pool}` ({_any_of(cards)})" for pool, cards in pools if any(gpu.memory == memory for gpu in cards)]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=\d) ?gi?b?\b", "gb", name.casefold())))


def _same_model(name: str, gpus: list[Gpu]) -> list[Gpu]:
    """Return the cards with the name's model number that share the most words with the name."""
    words = _words(re.sub(_WITH_COUNT, " ", name))
    models = {word for word in words if not word.isalpha() and len(word) > 1 and not word.endswith("gb")}
    shared = [(gpu, words & _words(f"{gpu.id} {gpu.name} {gpu.memory}gb")) for gpu in gpus]
    counts = [(gpu, len(common)) for gpu, common in shared if common & models]
    most = max((count for _, count in counts), default=0)
    return [gpu for gpu, count in counts if count == most]


def _best_stock(cards: list[Gpu], market: str, data_centers: list[str] | None) -> str | None:
    levels: set[str | None] = set()
    for stock in (gpu.stock_in(market) for gpu in cards):
        if data_centers and stock.by_data_center:
            levels.update(stock.by_data_center.get(id, "NONE") for id in data_centers)
        else:
            levels.add(stock.level)
    return None if levels - {"NONE", "LOW"} else "LOW" if "LOW" in levels else "NONE"


def _check_cpu(size: str, catalog: Catalog) -> Iterable[Finding]:
    flavor, count, *memory = size.split("-")
    vcpus = int(count)
    if not (cpu := catalog.cpus.get(flavor)):
        yield Finding("cpu", f'Runpod has no CPU flavour "{flavor}"', did_you_mean(flavor, catalog.cpus, see_catalog()))
    elif not cpu.min_vcpus <= vcpus <= cpu.max_vcpus:
        yield Finding("cpu", f"{flavor} does not come with {vcpus} vCPUs", f"Use {cpu.min_vcpus} to {cpu.max_vcpus}.")
    elif memory and cpu.ram_per_vcpu and int(memory[0]) != round(vcpus * cpu.ram_per_vcpu):
        yield Finding(
            "cpu",
            f"{flavor} with {vcpus} vCPUs has {vcpus * cpu.ram_per_vcpu:g} GB, not {memory[0]}",
            f'Write "{flavor}-{vcpus}", or choose a flavour with that much memory.',
        )
