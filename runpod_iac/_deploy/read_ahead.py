"""Asking Runpod early for what a plan will need, so that the wait for the answers is not idle."""

from __future__ import annotations

from collections.abc import Iterable

from runpod_iac._kinds.schema.capabilities import UsesCatalog
from runpod_iac._live.account import start_reading
from runpod_iac._live.reads import Reads
from runpod_iac._stack.model import Resource, Stack, samples


def read_ahead(reads: Reads, stack: Stack) -> None:
    """Call this only once the state has been fetched. Otherwise an apply in between would look like drift."""
    resources = stack.applied.values()
    start_reading(reads, dict.fromkeys(each.kind for each in resources), markets_of(resources))


def markets_of(resources: Iterable[Resource]) -> set[str]:
    using = ((each.kind, each.values) for each in resources if isinstance(each.kind, UsesCatalog))
    return {market for kind, values in using for market in kind.markets(samples(values))}
