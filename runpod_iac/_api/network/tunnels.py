"""Asking an HTTP or SOCKS proxy for a connection to a host."""

from __future__ import annotations

import base64
from http.client import responses

import h11
from socksio import socks4, socks5

from runpod_iac._api.deadline import Deadline
from runpod_iac._api.network.proxies import Proxy
from runpod_iac._api.network.streams import Stream
from runpod_iac._version import __version__

_LONGEST_SOCKS_FIELD = 255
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
    """The proxy made no connection. The text follows the proxy's name, and never quotes what the proxy said."""

    def __init__(self, what: str, remedy: str = "") -> None:
        """Without a remedy, the failure is an outage that may pass."""
        super().__init__(what)
        self.remedy = remedy


def open_tunnel(stream: Stream, proxy: Proxy, host: str, port: int, deadline: Deadline) -> None:
    """Afterwards `stream` leads to the host."""
    ask = {"socks4": _socks4, "socks4a": _socks4, "socks5": _socks5, "socks5h": _socks5}.get(proxy.scheme, _connect)
    ask(stream, proxy, host, port, deadline)


def _bad_credentials(proxy: Proxy, detail: str = "") -> TunnelError:
    what = "refused the user name and password" if proxy.has_credentials else "wants a user name and password"
    return TunnelError(what + detail, _CHECK_CREDENTIALS)


def _connect(stream: Stream, proxy: Proxy, host: str, port: int, deadline: Deadline) -> None:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    headers = [("Host", target), ("User-Agent", f"rpctl/{__version__}")]
    if proxy.has_credentials:
        token = base64.b64encode(proxy.user + b":" + proxy.password).decode()
        headers.append(("Proxy-Authorization", f"Basic {token}"))
    http = h11.Connection(h11.CLIENT)
    try:
        stream.write(http.send(h11.Request(method="CONNECT", target=target, headers=headers)), deadline)
        while not isinstance(event := http.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                http.receive_data(_some(stream, deadline, 4096))
    except h11.ProtocolError:
        raise TunnelError("does not answer as an HTTP proxy", _CHECK_SCHEME) from None
    status = f"HTTP {event.status_code} {responses.get(event.status_code, '')}".strip()
    if event.status_code == 407:
        raise _bad_credentials(proxy, f" ({status})")
    if event.status_code >= 500 or event.status_code in (408, 429):
        raise TunnelError(f"could not reach {host} ({status})")
    if event.status_code >= 300:
        raise TunnelError(f"refused to connect to {host} ({status})", _ASK_FOR_ACCESS)


def _socks5(stream: Stream, proxy: Proxy, host: str, port: int, deadline: Deadline) -> None:
    if max(len(proxy.user), len(proxy.password), len(host)) > _LONGEST_SOCKS_FIELD:
        raise TunnelError("cannot take a name or password of over 255 bytes", "Use a shorter one.")
    anonymous, by_password = socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED, socks5.SOCKS5AuthMethod.USERNAME_PASSWORD
    methods = [anonymous, by_password] if proxy.has_credentials else [anonymous]
    stream.write(socks5.SOCKS5AuthMethodsRequest(methods).dumps(), deadline)
    choice = _exactly(stream, deadline, 2)
    if choice[0] != 5:
        raise TunnelError(_NOT_SOCKS, _CHECK_SCHEME)
    if choice[1:] not in methods:
        raise _bad_credentials(proxy)
    if choice[1:] == by_password:
        stream.write(socks5.SOCKS5UsernamePasswordRequest(proxy.user, proxy.password).dumps(), deadline)
        if _exactly(stream, deadline, 2)[1]:
            raise _bad_credentials(proxy)
    stream.write(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port)).dumps(), deadline)
    _, code, _, address_type = _exactly(stream, deadline, 4)
    if code == 2:
        raise TunnelError(f"refused to connect to {host}", _ASK_FOR_ACCESS)
    if code:
        raise TunnelError(f"could not reach {host} ({_SOCKS5_FAILURES.get(code, f'SOCKS error {code}')})")
    # The reply ends with an address and a port, which we have no use for.
    address_length = {1: 4, 4: 16}.get(address_type) or _exactly(stream, deadline, 1)[0]
    _exactly(stream, deadline, address_length + 2)


def _socks4(stream: Stream, proxy: Proxy, host: str, port: int, deadline: Deadline) -> None:
    if ":" in host:
        raise TunnelError("cannot reach an IPv6 address with SOCKS4", "Use socks5h://.")
    # SOCKS4a is SOCKS4 that can also take a name.
    form = socks4.SOCKS4Request if proxy.scheme == "socks4" else socks4.SOCKS4ARequest
    request = form.from_address(socks4.SOCKS4Command.CONNECT, (host, port), user_id=proxy.user or b"rpctl")
    stream.write(request.dumps(), deadline)
    reply = _exactly(stream, deadline, 8)
    if reply[0] != 0:
        raise TunnelError(_NOT_SOCKS, _CHECK_SCHEME)
    if reply[1:2] != socks4.SOCKS4ReplyCode.REQUEST_GRANTED:
        raise TunnelError(f"would not or could not connect to {host} (SOCKS error {reply[1]})")


def _some(stream: Stream, deadline: Deadline, most: int) -> bytes:
    if not (received := stream.read(deadline, most)):
        raise TunnelError("closed the connection")
    return received


def _exactly(stream: Stream, deadline: Deadline, count: int) -> bytes:
    received = b""
    while len(received) < count:
        received += _some(stream, deadline, count - len(received))
    return received
