"""Every path that the sandbox answers."""

from __future__ import annotations

import re

from runpod_iac._sandbox.call import Refusal, Route
from runpod_iac._sandbox.routes import (
    billing,
    catalog,
    clusters,
    credentials,
    endpoints,
    identity,
    jobs,
    metrics,
    pods,
    templates,
    volumes,
    web,
    workers,
)

COLLECTIONS = {
    collection.table: collection
    for collection in (
        templates.TEMPLATES,
        endpoints.ENDPOINTS,
        pods.PODS,
        clusters.CLUSTERS,
        volumes.NETWORK_VOLUMES,
        volumes.GLOBAL_VOLUMES,
        credentials.DELEGATIONS,  # Before the registries, whose /{id} would take its path.
        credentials.REGISTRIES,
        credentials.SECRETS,
    )
}


def _by_pattern() -> list[tuple[re.Pattern[str], dict[str, Route]]]:
    routes = [route for collection in COLLECTIONS.values() for route in collection.routes()]
    routes += [*catalog.ROUTES, *identity.ROUTES, *pods.ROUTES, *clusters.ROUTES]
    routes += [*workers.ROUTES, *jobs.ROUTES, *web.ROUTES, *billing.ROUTES, *metrics.ROUTES]
    grouped: dict[str, dict[str, Route]] = {}
    for route in routes:
        expression = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route.pattern).replace("...", "(?P<rest>/.*|)")
        grouped.setdefault(expression, {})[route.method] = route
    return [(re.compile(expression), by_method) for expression, by_method in grouped.items()]


_PATTERNS = _by_pattern()


def match(method: str, path: str) -> tuple[Route, dict[str, str]]:
    """The route for a request, and the named parts of its path."""
    for pattern, by_method in _PATTERNS:
        if found := pattern.fullmatch(path):
            if route := by_method.get(method) or by_method.get("*"):
                return route, found.groupdict()
            raise Refusal(405, "method not allowed")
    raise Refusal(404, "no such route")
