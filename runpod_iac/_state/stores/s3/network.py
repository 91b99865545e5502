"""Giving obstore, which makes its own connections, the proxy and the certificates that the rest of rpctl uses."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import quote, urlsplit

from runpod_iac._api.errors import NotSentError
from runpod_iac._api.network.certificates import authorities_from_variables
from runpod_iac._api.network.proxies import Proxy, proxy_for
from runpod_iac._errors import StateError
from runpod_iac._state.stores.s3.settings import Settings

_EVERY_HOST = "*,0.0.0.0/0,::/0"


def network_options(settings: Settings) -> dict[str, Any]:
    """Entries for obstore's `client_options`."""
    # obstore finds the system's certificates, SSL_CERT_FILE and SSL_CERT_DIR by itself.
    others = {name: value for name, value in os.environ.items() if not name.startswith("SSL_CERT_")}
    options: dict[str, Any] = {"root_certificate": pem} if (pem := authorities_from_variables(others)) else {}
    proxy = _proxy(settings.endpoint)
    if not settings.keys:
        # A role's credentials come from other hosts, and these options cannot give each host its own route.
        return options
    if not proxy:
        # Only naming a proxy stops obstore from reading the variables, so it gets one that applies to no host.
        return options | {"proxy_url": settings.endpoint, "proxy_excludes": _EVERY_HOST}
    credentials = f"{quote(proxy.user, safe='')}:{quote(proxy.password, safe='')}@" if proxy.has_credentials else ""
    return options | {"proxy_url": str(proxy).replace("://", "://" + credentials, 1)}


def _proxy(endpoint: str) -> Proxy | None:
    parts = urlsplit(endpoint)
    try:
        proxy = proxy_for(parts.hostname or "", parts.port or 443, os.environ) if parts.scheme == "https" else None
    except NotSentError as error:
        raise StateError(error.message, error.remedy) from None
    if proxy and proxy.scheme.startswith("socks"):
        raise StateError(
            f"State in S3 cannot be reached through a SOCKS proxy, and {proxy.source} names one.",
            f"Add {parts.hostname} to NO_PROXY, or set https_proxy to an HTTP proxy.",
        )
    return proxy
