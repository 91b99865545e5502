"""Which proxy an HTTPS request goes through, read from the environment as curl reads it."""

from __future__ import annotations

import ipaddress
import re
import sys
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_to_bytes

from runpod_iac._api.errors import NotSentError

_PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")
_BYPASS_VARIABLES = ("no_proxy", "NO_PROXY")
_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]{0,15}):/{1,3}")
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[\w:.%]++)\]|(?P<name>[\w.-]++))(?::(?P<port>[0-9]{0,5}))?")


@dataclass(frozen=True)
class Proxy:
    """One proxy. It prints without its user name and password."""

    source: str
    """The variable that names it."""
    scheme: str
    host: str
    port: int | None
    user: bytes = field(default=b"", repr=False)
    password: bytes = field(default=b"", repr=False)
    socket_path: str = ""

    @property
    def ports(self) -> tuple[int, ...]:
        if self.port:
            return (self.port,)
        # With no port, curl takes 1080 and most other programs take 80, so both are tried.
        return {"https": (443,), "http": (80, 1080)}.get(self.scheme, (1080,))

    @property
    def has_credentials(self) -> bool:
        return bool(self.user or self.password)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}{f':{self.port}' if self.port else ''}{self.socket_path}"


def proxy_for(host: str, port: int, environ: Mapping[str, str]) -> Proxy | None:
    """Return None for a direct connection. A setting that cannot be read is an error only if it would be used."""
    source, url = proxy_setting(environ)
    return parse_proxy(source, url) if url and not bypassed_by(host, port, environ) else None


def proxy_setting(environ: Mapping[str, str]) -> tuple[str, str]:
    """Return where the proxy is set and its URL, including any password. Both are empty if no proxy is set."""
    source, url = _first_set(_PROXY_VARIABLES, environ)
    if not url and sys.platform in ("darwin", "win32") and (url := urllib.request.getproxies().get("https", "")):
        source = "the system's proxy setting"
    return source, url


def _first_set(names: tuple[str, ...], environ: Mapping[str, str]) -> tuple[str, str]:
    return next(((name, value) for name in names if (value := environ.get(name, "").strip())), ("", ""))


def parse_proxy(source: str, url: str) -> Proxy:
    """No error quotes the URL, since a password may be anywhere in one that is malformed."""
    prefix = _SCHEME.match(url)
    scheme, rest = (prefix[1].lower(), url[prefix.end() :]) if prefix else ("http", url)
    scheme = "socks4" if scheme == "socks" else scheme
    if scheme not in _SCHEMES:
        raise NotSentError(
            f"{source} names a kind of proxy that rpctl does not know",
            f"Start it with one of {', '.join(f'{name}://' for name in _SCHEMES)}.",
        )
    # People paste passwords without escaping them, so everything before the last @ is taken as credentials.
    credentials, _, location = rest.rpartition("@")
    address, _, path = location.partition("/")
    parts = _HOST_AND_PORT.fullmatch(address)
    if not parts or not 0 < int(parts["port"] or 1) < 65536:
        raise NotSentError(f"{source} is not the URL of a proxy", "Write it as http://[USER:PASSWORD@]HOST:PORT.")
    host = unquote(parts["ipv6"] or parts["name"]).lower()
    user, _, password = credentials.encode(errors="surrogateescape").partition(b":")
    is_unix_socket = scheme.startswith("socks") and host == "localhost" and path
    return Proxy(
        source,
        scheme,
        host,
        int(parts["port"]) if parts["port"] else None,
        unquote_to_bytes(user),
        unquote_to_bytes(password),
        f"/{unquote(path)}" if is_unix_socket else "",
    )


def bypassed_by(host: str, port: int, environ: Mapping[str, str]) -> str | None:
    """Return the variable that exempts this host from the proxy, if one does. Malformed entries are ignored."""
    source, entries = _first_set(_BYPASS_VARIABLES, environ)
    host = host.lower().rstrip(".")
    return source if any(_matches(entry, host, port) for entry in re.findall(r"[^\s,;]+", entries.lower())) else None


def _matches(entry: str, host: str, port: int) -> bool:
    scheme, _, entry = entry.rpartition("://")
    if scheme not in ("", "https", "all"):
        return False
    entry = entry.rstrip("/")
    name, colon, wanted_port = entry.rpartition(":")
    # A bare IPv6 address is full of colons, and has a port only after its brackets.
    if colon and (":" not in name or name.endswith("]")):
        if wanted_port != str(port):
            return False
        entry = name
    if entry == "*":
        return True
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        with suppress(ValueError):
            return address in ipaddress.ip_network(entry.replace("[", "").replace("]", ""), strict=False)
        return False
    domain = entry.removeprefix("*").strip(".")
    return bool(domain) and (host == domain or host.endswith("." + domain))
