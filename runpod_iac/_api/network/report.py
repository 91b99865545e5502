"""Describing the proxy and the certificates in use, without showing any secret."""

from __future__ import annotations

import os
from typing import NamedTuple

import httpx

from runpod_iac._api.errors import NotSentError
from runpod_iac._api.network.certificates import trust
from runpod_iac._api.network.dialing import Origin
from runpod_iac._api.network.proxies import bypassed_by, proxy_for, proxy_setting


class NetworkReport(NamedTuple):
    """How requests to one URL would travel."""

    proxy: str
    certificates: str
    proxy_problem: str = ""
    """Why no request can be sent, and the remedy."""
    certificate_problem: str = ""
    """Variables that name something unusable. They are ignored, so requests may still work."""


def describe_network(url: str) -> NetworkReport:
    """This sends no request. Like the client, it reads the process's variables and not those of an env file."""
    origin = Origin.of(httpx.URL(url))
    if not origin.is_secure:
        return NetworkReport("none: plain HTTP never uses a proxy", "none: plain HTTP uses no certificates")
    found = trust(os.environ)
    report = NetworkReport("none", ", ".join(found.sources), certificate_problem=" ".join(found.problems))
    try:
        proxy = proxy_for(origin.host, origin.port, os.environ)
    except NotSentError as error:
        return report._replace(proxy="not usable", proxy_problem=f"{error.message}. {error.remedy}")
    if proxy:
        credentials = ", with a user name and password" if proxy.has_credentials else ""
        return report._replace(proxy=f"{proxy} (from {proxy.source}{credentials})")
    if proxy_setting(os.environ)[1]:
        return report._replace(proxy=f"none: {bypassed_by(origin.host, origin.port, os.environ)} covers {origin.host}")
    return report
