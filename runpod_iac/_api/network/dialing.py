"""Opening a connection to a host, directly or through a proxy, and saying why when that fails."""

from __future__ import annotations

import os
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpx
from msgspec import Struct

from runpod_iac._api.deadline import Deadline, DeadlineError
from runpod_iac._api.errors import TRY_AGAIN, CertificateError, NotSentError
from runpod_iac._api.network.certificates import first_trust, trust
from runpod_iac._api.network.proxies import Proxy, proxy_for
from runpod_iac._api.network.streams import Stream, TlsStream, connect, resolve

_DEFAULT_PORTS = {"http": 80, "https": 443}
# OpenSSL's codes for why a certificate failed.
_NOT_YET_VALID, _EXPIRED, _WRONG_HOST, _WRONG_ADDRESS = 9, 10, 62, 64


class Origin(Struct, frozen=True):
    """Where a request goes. Requests to one origin can share a connection."""

    is_secure: bool
    host: str
    port: int

    @classmethod
    def of(cls, url: httpx.URL) -> Origin:
        port = url.port or _DEFAULT_PORTS.get(url.scheme, 0)
        if url.scheme not in _DEFAULT_PORTS or not url.raw_host or not 0 < port < 65536:
            raise NotSentError("Couldn't prepare a request: its URL is not a web address", "Check the URL.")
        return cls(url.scheme == "https", url.raw_host.decode("ascii"), port)


def dial(origin: Origin, deadline: Deadline) -> Stream:
    """Open a connection that is ready for HTTP, or raise NotSentError.

    Plain HTTP never goes through a proxy: it is meant for loopback, and the proxy could read the API key.
    """
    proxy = proxy_for(origin.host, origin.port, os.environ) if origin.is_secure else None
    name = f"{origin.host} through {_describe_proxy(proxy)}" if proxy else origin.host

    def open_stream() -> Stream:
        if proxy:
            return _open_through_proxy(proxy, origin, deadline)
        return connect(resolve(origin.host, origin.port, deadline), deadline)

    with _explaining_errors(name):
        return _open_with_tls(open_stream, origin.host, deadline) if origin.is_secure else open_stream()


def _describe_proxy(proxy: Proxy) -> str:
    return f"the proxy {proxy} (from {proxy.source})"


def _open_with_tls(open_stream: Callable[[], Stream], host: str, deadline: Deadline) -> Stream:
    """Connect and start TLS. If the first source of certificates is not enough, connect again with all of them."""

    def handshake(context: ssl.SSLContext) -> Stream:
        with _closed_on_error(stream := open_stream()):
            return TlsStream(stream, context, host, deadline)

    first = first_trust(os.environ)
    try:
        return handshake(first.context)
    except ssl.SSLCertVerificationError:
        if (complete := trust(os.environ)) is first:
            raise
    return handshake(complete.context)


def _open_through_proxy(proxy: Proxy, origin: Origin, deadline: Deadline) -> Stream:
    if proxy.scheme == "socks4":
        return _tunnel(proxy, _look_up_address(origin, deadline), origin.port, deadline)
    try:
        return _tunnel(proxy, origin.host, origin.port, deadline)
    except NotSentError as error:
        # With socks5:// curl looks the name up here, and most other programs leave that to the proxy. People rely on
        # each, so the proxy is given the name first and our own look-up second.
        if proxy.scheme == "socks5" and error.is_transient and deadline.left > 0:
            with suppress(socket.gaierror):
                return _tunnel(proxy, _look_up_address(origin, deadline), origin.port, deadline)
        raise


def _look_up_address(origin: Origin, deadline: Deadline) -> str:
    """Return an IPv4 address of the host, or an IPv6 address if it has no other."""
    found = resolve(origin.host, origin.port, deadline)
    return str(min(found, key=lambda destination: destination[0] != socket.AF_INET)[1][0])


def _tunnel(proxy: Proxy, host: str, port: int, deadline: Deadline) -> Stream:
    from runpod_iac._api.network.tunnels import TunnelError, open_tunnel

    def open_stream() -> Stream:
        if proxy.socket_path:
            return connect([(socket.AF_UNIX, proxy.socket_path)], deadline)
        return connect([each for number in proxy.ports for each in resolve(proxy.host, number, deadline)], deadline)

    check_setting = f"Check that the proxy is running, and that {proxy.source} is right."
    with _explaining_errors(_describe_proxy(proxy), check_setting):
        stream = _open_with_tls(open_stream, proxy.host, deadline) if proxy.scheme == "https" else open_stream()
        try:
            with _closed_on_error(stream):
                open_tunnel(stream, proxy, host, port, deadline)
        except TunnelError as error:
            message = f"{_describe_proxy(proxy)} {error}"
            raise NotSentError(message, error.remedy or check_setting, is_transient=not error.remedy) from None
    return stream


@contextmanager
def _closed_on_error(stream: Stream) -> Iterator[None]:
    try:
        yield
    except BaseException:
        stream.close()
        raise


@contextmanager
def _explaining_errors(name: str, remedy: str = TRY_AGAIN) -> Iterator[None]:
    """Turn each failure to connect to `name` into a NotSentError that names the cause."""
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise _bad_certificate(name, error) from None
    except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError):
        raise NotSentError(
            f"no answer from {name} (it hung up during the TLS handshake)", remedy, is_transient=True
        ) from None
    except ssl.SSLError as error:
        cause = str(getattr(error, "reason", None) or error).lower().replace("_", " ")
        raise NotSentError(
            f"the TLS handshake with {name} failed ({cause})",
            "Check that it speaks HTTPS on that port, with TLS 1.2 or later. The URL of most proxies starts with http://.",
        ) from None
    except socket.gaierror as error:
        raise NotSentError(f"couldn't look up {name} ({error.strerror})", remedy, is_transient=True) from None
    except (OSError, DeadlineError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise NotSentError(f"no answer from {name} ({cause})", remedy, is_transient=True) from None
    except UnicodeError:
        raise NotSentError(f"{name} is not a valid host name", "Check the URL.") from None


def _bad_certificate(name: str, error: ssl.SSLCertVerificationError) -> CertificateError:
    code = getattr(error, "verify_code", None)
    cause = str(getattr(error, "verify_message", None) or error).rstrip(".")
    if code in (_NOT_YET_VALID, _EXPIRED):
        remedy = "Check this machine's date and time. If they are right, the server needs a new certificate."
    elif code in (_WRONG_HOST, _WRONG_ADDRESS):
        remedy = "Check the URL, and whether this network wants you to sign in first."
    else:
        advice = (
            "If your network inspects HTTPS, add its authority to the system's certificates or set SSL_CERT_FILE to it."
        )
        remedy = " ".join([*trust(os.environ).problems, advice])
    return CertificateError(f"the TLS certificate of {name} is not trusted ({cause})", remedy)
