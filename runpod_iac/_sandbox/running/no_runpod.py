"""Keeps a container's Python from reaching the real Runpod, whose address its code may spell out.

The sandbox copies this file to each container as `sitecustomize`, so it imports only the standard library.
"""

import functools
import importlib.machinery
import importlib.util
import os
import socket
import ssl
import sys
from collections.abc import Callable
from typing import Any

DOMAINS = [".runpod.ai", ".runpod.io", ".runpod.net"]


def refuse(host: object) -> None:
    name = host.decode(errors="replace") if isinstance(host, bytes) else str(host)
    if f".{name}".lower().rstrip(".").endswith(tuple(DOMAINS)):
        raise ConnectionRefusedError(
            f"code in rpctl's sandbox cannot reach {name}. To call an endpoint, put its address in `env`, "
            'as in URL = "${endpoint.KEY.url}", or give its id to Runpod\'s own client.'
        )


def _guarded(function: Callable[..., Any], keyword: str, position: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def guarded(*arguments: Any, **options: Any) -> Any:
        refuse(arguments[position] if len(arguments) > position else options.get(keyword))
        return function(*arguments, **options)

    return guarded


def _install() -> None:
    # Some clients look up names in native code, or leave that to a proxy. They still name the host when TLS begins.
    for owner, name, keyword, position in (
        (socket, "getaddrinfo", "host", 0),
        (ssl.SSLContext, "wrap_socket", "server_hostname", 5),
        (ssl.SSLContext, "wrap_bio", "server_hostname", 4),
    ):
        setattr(owner, name, _guarded(getattr(owner, name), keyword, position))


def _import_the_hidden_one() -> None:
    """Python imports only the first `sitecustomize` on its path, so the user's own must take this one's place."""
    others = [folder for folder in sys.path if os.path.realpath(folder) != os.path.dirname(os.path.realpath(__file__))]
    if (spec := importlib.machinery.PathFinder.find_spec(__name__, others)) and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _install()
    _import_the_hidden_one()
