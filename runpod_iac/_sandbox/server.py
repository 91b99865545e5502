"""Offers a transport over HTTP, on loopback."""

from __future__ import annotations

import selectors
import socket
import socketserver
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from runpod_iac._errors import RpctlError
from runpod_iac._sandbox.call import Refusal, reply
from runpod_iac._sandbox.log_streams import HAS_HUNG_UP
from runpod_iac._sandbox.volume_gateway import GATEWAY_PATH

_MAX_BODY = 32 << 20
_MAX_FILE_BODY = 500_000_000
_FRAMING_HEADERS = (b"content-length", b"transfer-encoding", b"connection")


class SandboxServer(ThreadingHTTPServer):
    """Passes each request to the transport, and counts them."""

    request_queue_size = 1024

    def __init__(self, transport: httpx.BaseTransport, port: int, latency: float) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._transport = transport
        self._latency = latency
        self._counts: Counter[str] = Counter()
        self._counts_lock = threading.Lock()

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)  # HTTPServer's own also looks its name up in DNS.

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # Clients may be killed at any moment.
            super().handle_error(request, client_address)

    def answer(self, request: httpx.Request) -> httpx.Response:
        with self._counts_lock:
            if (request.method, request.url.path) == ("GET", "/_sandbox/stats"):
                writes = sum(self._counts[method] for method in ("POST", "PUT", "PATCH", "DELETE"))
                return reply({"total": self._counts.total(), "writes": writes, "by_method": self._counts})
            self._counts[request.method] += 1
        # Half each way, as on a network: a write takes effect before its answer arrives.
        time.sleep(self._latency / 2)
        response = self._transport.handle_request(request)
        time.sleep(self._latency / 2)
        return response


class _Handler(BaseHTTPRequestHandler):
    """One client's connection."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SandboxServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _relay(self) -> None:
        try:
            self._send(self.server.answer(self._read_request()))
        except Refusal as refusal:
            self.close_connection = True
            self._send(refusal.response())
        except httpx.TransportError:
            self.close_connection = True

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _relay

    def _read_request(self) -> httpx.Request:
        if "Transfer-Encoding" in self.headers:
            raise Refusal(411, "send a Content-Length")
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 <= length <= (_MAX_FILE_BODY if self.path.startswith(f"{GATEWAY_PATH}/") else _MAX_BODY):
                raise Refusal(413, "request body is too large")
            content = self.rfile.read(length)
            if len(content) < length:
                raise httpx.ReadError("the client hung up")
            headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in self.headers.items()]
            origin = f"http://{self.headers['Host']}" if "Host" in self.headers else self.server.url
            extensions = {HAS_HUNG_UP: self._has_hung_up}
            return httpx.Request(
                self.command, origin + self.path, headers=headers, content=content, extensions=extensions
            )
        except (ValueError, httpx.InvalidURL):
            raise Refusal(400, "malformed request") from None

    def _has_hung_up(self) -> bool:
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(self.connection, selectors.EVENT_READ)
                return bool(selector.select(0)) and not self.connection.recv(1, socket.MSG_PEEK)
        except (OSError, ValueError):
            return True

    def _send(self, response: httpx.Response) -> None:
        head = f"HTTP/1.1 {response.status_code} {response.reason_phrase}\r\n".encode()
        head += b"".join(
            b"%s: %s\r\n" % pair for pair in response.headers.raw if pair[0].lower() not in _FRAMING_HEADERS
        )
        if self.close_connection:
            # Otherwise a client would send its next request on this connection, and get no answer.
            head += b"Connection: close\r\n"
        try:
            length = response.headers.get("Content-Length")
            if response.status_code == 204 or (self.command == "HEAD" and not length):
                self.wfile.write(head + b"\r\n")
            elif length and (self.command == "HEAD" or not response.is_stream_consumed):
                self.wfile.write(head + f"Content-Length: {length}\r\n\r\n".encode())
                self.wfile.writelines(() if self.command == "HEAD" else response.iter_raw())
            elif response.is_stream_consumed:
                self.wfile.write(head + b"Content-Length: %d\r\n\r\n" % len(response.content) + response.content)
            else:
                self.wfile.write(head + b"Transfer-Encoding: chunked\r\n\r\n")
                for chunk in response.iter_raw():
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                self.wfile.write(b"0\r\n\r\n")
        finally:
            response.close()


def serve(sandbox: httpx.BaseTransport, port: int, latency: float = 0.0) -> SandboxServer:
    """Bind a server that adds `latency` seconds to each request. The caller runs its `serve_forever`."""
    try:
        return SandboxServer(sandbox, port, latency)
    except (OSError, OverflowError) as error:
        raise RpctlError(f"Couldn't listen on port {port}: {error}", "Choose another port, or 0 for any.") from None
