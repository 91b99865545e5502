"""What a deployed object costs."""

from __future__ import annotations

from runpod_iac._address import Address
from runpod_iac._api.catalog import Catalog
from runpod_iac._apply.leftovers import leftover_with_cost
from runpod_iac._events import Leftover
from runpod_iac._kinds import kind_of
from runpod_iac._kinds.schema.capabilities import Cost, estimated_cost
from runpod_iac._kinds.schema.kind import Kind, Live


def cost_of(address: str, live: Live, catalog: Catalog) -> Cost:
    return cost_as(kind_of(Address(address)), live, catalog)


def cost_as(kind: Kind, live: Live, catalog: Catalog) -> Cost:
    """Estimate the cost. A running pod's own rate is preferred. A stopped pod reports a rate, but does not pay it."""
    cost, rate = estimated_cost(kind, live.values, catalog), live.raw.get("cost")
    if live.values.get("running") and isinstance(rate, int | float) and rate > 0:
        return cost._replace(hourly_min=rate, hourly_max=rate, priced=True)
    return cost


def leftover_for(address: str, live: Live, message: str, catalog: Catalog) -> Leftover:
    return leftover_with_cost(address, live.id, message, cost_of(address, live, catalog))
