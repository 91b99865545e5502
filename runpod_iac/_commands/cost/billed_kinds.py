"""Where each kind appears on Runpod's bill, and how it can cost money while it is idle."""

from __future__ import annotations

from typing import NamedTuple

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.endpoint import LOAD_BALANCER
from runpod_iac._kinds.schema.kind import Kind, Live


class Billing(NamedTuple):
    path: str
    id_key: str
    bills_while_up: bool = False
    """Whether objects are charged by the hour even when they have no work."""
    reserve_path: str = ""
    """The field that keeps workers on while there are no requests."""


BILLED: dict[Kind, Billing] = {
    KINDS["pod"]: Billing("/v2/billing/pods", "podId", bills_while_up=True),
    KINDS["cluster"]: Billing("/v2/billing/clusters", "clusterId", bills_while_up=True),
    # /v2/billing/endpoints is something else: calls to Runpod's public models.
    KINDS["endpoint"]: Billing("/v2/billing/serverless", "serverlessId", reserve_path="workers.min"),
    KINDS["volume"]: Billing("/v2/billing/network-volumes", "networkVolumeId"),
}


def billed_as(kind: Kind) -> Kind | None:
    """Return the kind under which this kind's objects are listed and billed. Tasks are billed as pods."""
    return next((billed for billed in BILLED if billed.collection == kind.collection), None)


def is_stopped(live: Live) -> bool:
    return live.values.get("running") is False


def is_load_balancer(live: Live) -> bool:
    """A load balancer has no queue, and Runpod does not say whether the metrics count its requests."""
    return live.values.get("type") == LOAD_BALANCER
