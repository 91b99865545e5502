"""Asking an HTTP or SOCKS proxy for a connection to a host.

httpcore's proxy classes are not used. They tell a refusal from an outage only in the text of a message, they have no
SOCKS4, and their SOCKS5 fails when a reply arrives in pieces or when the proxy does not need the password it is given.
"""

from __future__ import annotations

import base64
from http.client import responses

import httpcore
from socksio import socks4, socks5

from runpod_iac._api.deadline import Deadline
from runpod_iac._api.network.proxies import Proxy
from runpod_iac._api.network.streams import HttpStream, Stream
from runpod_iac._version import __version__

_MAX_SOCKS_FIELD_BYTES = 255
_CLOSED = "closed the connection"
_NOT_SOCKS = "does not answer as a SOCKS proxy"
_CHECK_SCHEME = "Check its port, and that it starts with the right one of http://, https:// and socks5h://."
_CHECK_CREDENTIALS = "Put them in its URL as USER:PASSWORD@HOST, writing a % as %25."
_ASK_FOR_ACCESS = "Ask whoever runs the proxy to allow the host, or add the host to NO_PROXY."
_SOCKS5_FAILURES = {
    3: "the network is unreachable",
    4: "the host is unreachable",
    5: "the host refused the connection",
    6: "it timed out",
    8: "it does not take this type of address",
}


class TunnelError(Exception):
    """The proxy made no connection. The message is printed after the proxy's name, and never quotes its answer."""

    def __init__(self, what: str, remedy: str = "") -> None:
        """An error with no remedy is a temporary outage, so the request may be tried again."""
        super().__init__(what)
        self.remedy = remedy


def open_tunnel(stream: Stream, proxy: Proxy, host: str, port: int, deadline: Deadline) -> None:
    """Ask the proxy at the other end of `stream` to connect it to the host."""
    handshakes = {"socks4": _socks4, "socks4a": _socks4, "socks5": _socks5, "socks5h": _socks5}
    handshakes.get(proxy.scheme, _http_connect)(stream, proxy, host, port, deadline)


def _bad_credentials(proxy: Proxy, detail: str = "") -> TunnelError:
    what = "refused the user name and password" if proxy.has_credentials else "wants a user name and password"
    return TunnelError(what + detail, _CHECK_CREDENTIALS)


def _http_connect(stream: Stream, proxy: Proxy, host: str, port: int, deadline: Deadline) -> None:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    headers = [("Host", target), ("User-Agent", f"rpctl/{__version__}")]
    if proxy.has_credentials:
        token = base64.b64encode(proxy.user + b":" + proxy.password).decode()
        headers.append(("Proxy-Authorization", f"Basic {token}"))
    url = httpcore.URL(scheme="http", host=proxy.host.encode(), target=target)
    http = HttpStream(stream, deadline)
    try:
        request = httpcore.Request("CONNECT", url, headers=headers)
        code = httpcore.HTTP11Connection(url.origin, http).handle_request(request).status
    except httpcore.ProtocolError:
        if http.has_ended:
            raise TunnelError(_CLOSED) from None
        raise TunnelError("does not answer as an HTTP proxy", _CHECK_SCHEME) from None
    status = f"HTTP {code} {responses.get(code, '')}".strip()
    if code == 407:
        raise _bad_credentials(proxy, f" ({status})")
    if code >= 500 or code in (408, 429):
        raise TunnelError(f"could not reach {host} ({status})")
    if code >= 300:
        raise TunnelError(f"refused to connect to {host} ({status})", _ASK_FOR_ACCESS)


def _socks5(stream: Stream, proxy: Proxy, host: str, port: int, deadline: Deadline) -> None:
    if max(len(proxy.user), len(proxy.password), len(host)) > _MAX_SOCKS_FIELD_BYTES:
        raise TunnelError("cannot take a name or password of over 255 bytes", "Use a shorter one.")
    anonymous, by_password = socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED, socks5.SOCKS5AuthMethod.USERNAME_PASSWORD
    methods = [anonymous, by_password] if proxy.has_credentials else [anonymous]
    stream.write(socks5.SOCKS5AuthMethodsRequest(methods).dumps(), deadline)
    choice = _read_exactly(stream, deadline, 2)
    if choice[0] != 5:
        raise TunnelError(_NOT_SOCKS, _CHECK_SCHEME)
    if choice[1:] not in methods:
        raise _bad_credentials(proxy)
    if choice[1:] == by_password:
        stream.write(socks5.SOCKS5UsernamePasswordRequest(proxy.user, proxy.password).dumps(), deadline)
        if _read_exactly(stream, deadline, 2)[1]:
            raise _bad_credentials(proxy)
    stream.write(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port)).dumps(), deadline)
    _, code, _, address_type = _read_exactly(stream, deadline, 4)
    if code == 2:
        raise TunnelError(f"refused to connect to {host}", _ASK_FOR_ACCESS)
    if code:
        raise TunnelError(f"could not reach {host} ({_SOCKS5_FAILURES.get(code, f'SOCKS error {code}')})")
    # The reply ends with an address and a port, which we have no use for.
    address_length = {1: 4, 4: 16}.get(address_type) or _read_exactly(stream, deadline, 1)[0]
    _read_exactly(stream, deadline, address_length + 2)


def _socks4(stream: Stream, proxy: Proxy, host: str, port: int, deadline: Deadline) -> None:
    if ":" in host:
        raise TunnelError("cannot reach an IPv6 address with SOCKS4", "Use socks5h://.")
    # SOCKS4a is SOCKS4 that can also take a name.
    request_type = socks4.SOCKS4Request if proxy.scheme == "socks4" else socks4.SOCKS4ARequest
    request = request_type.from_address(socks4.SOCKS4Command.CONNECT, (host, port), user_id=proxy.user or b"rpctl")
    stream.write(request.dumps(), deadline)
    reply = _read_exactly(stream, deadline, 8)
    if reply[0] != 0:
        raise TunnelError(_NOT_SOCKS, _CHECK_SCHEME)
    if reply[1:2] != socks4.SOCKS4ReplyCode.REQUEST_GRANTED:
        raise TunnelError(f"would not or could not connect to {host} (SOCKS error {reply[1]})")


def _read_exactly(stream: Stream, deadline: Deadline, count: int) -> bytes:
    received = b""
    while len(received) < count:
        if not (piece := stream.read(deadline, count - len(received))):
            raise TunnelError(_CLOSED)
        received += piece
    return received
