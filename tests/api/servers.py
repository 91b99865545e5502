"""Servers on loopback that speak raw bytes: a scripted web server, with or without TLS, and HTTP and SOCKS proxies."""

import base64
import json
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress

from runpod_iac._api.client import Api
from runpod_iac._clock import SkippingClock
from runpod_iac._redaction import Redactor

KEY = "rpa_MARKERkey0123456789"
PODS = "/v2/pods"


def client(origin, **options):
    return Api(origin, KEY, clock=SkippingClock(), redact=Redactor(), **options)


def reply(body=b'{"ok": true}', status="200 OK", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head(status, content_length=len(body), **headers) + body


def head(status="200 OK", **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status}\r\n{lines}\r\n".encode()


def tls_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context


def receive(peer, count):
    data = b""
    while len(data) < count:
        data += peer.recv(count - len(data)) or hang_up()
    return data


def receive_until(peer, end):
    data = b""
    while not data.endswith(end):
        data += receive(peer, 1)
    return data


def hang_up():
    raise ConnectionError


class Server(socketserver.ThreadingTCPServer):
    """Calls `talk(socket)` for each connection."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, talk=None, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.talk = talk or self.talk
        self.tls = tls
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://localhost:{self.port}"
        self.connections = 0
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def finish_request(self, peer, address):
        self.connections += 1
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), self.tls.wrap_socket(peer, server_side=True) if self.tls else peer as peer:
            self.talk(peer)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Web(Server):
    """`answer` is the bytes of every response, or a function of the server that gives the pieces of one."""

    def __init__(self, answer=None, tls=None):
        self.answer = answer or reply()
        self.requests = []
        super().__init__(tls=tls)

    def talk(self, peer):
        while True:
            request = receive_until(peer, b"\r\n\r\n")
            length = request.lower().partition(b"content-length: ")[2].partition(b"\r")[0]
            self.requests.append(request + receive(peer, int(length or 0)))
            for piece in self.answer(self) if callable(self.answer) else [self.answer]:
                peer.sendall(piece)

    def trickle(self, piece=b" ", pause=0.01):
        while not self.closing.wait(pause):
            yield piece


class _Proxy(Server):
    """Leads only to ports of this machine, whatever host it is asked for."""

    def __init__(self, credentials=None, tls=None):
        self.credentials = credentials
        self.targets = []
        self.carried = b""
        super().__init__(tls=tls)

    def relay(self, peer, host, port, granted):
        self.targets.append((host, port))
        with socket.create_connection(("127.0.0.1", port)) as far:
            # In two parts, since nothing promises that a reply arrives whole.
            peer.sendall(granted[:-3])
            peer.sendall(granted[-3:])
            while True:
                for source in select.select([peer, far], [], [])[0]:
                    data = source.recv(65536) or hang_up()
                    self.carried += data
                    (far if source is peer else peer).sendall(data)


class HttpProxy(_Proxy):
    def talk(self, peer):
        request = receive_until(peer, b"\r\n\r\n").decode()
        if self.credentials and f"Basic {base64.b64encode(self.credentials).decode()}\r\n" not in request:
            # Some proxies echo what they were sent.
            return peer.sendall(reply(request.encode(), "407 " + request.splitlines()[-2]))
        host, _, port = request.split()[1].rpartition(":")
        return self.relay(peer, host, int(port), head("200 Connection established"))


class SocksProxy(_Proxy):
    takes_names = True

    def talk(self, peer):
        (self.talk_4 if receive(peer, 1) == b"\4" else self.talk_5)(peer)

    def talk_4(self, peer):
        request = receive(peer, 7)
        receive_until(peer, b"\0")
        host = receive_until(peer, b"\0")[:-1].decode() if request[3:6] == bytes(3) else socket.inet_ntoa(request[3:])
        self.relay(peer, host, int.from_bytes(request[1:3]), b"\0\x5a" + bytes(6))

    def talk_5(self, peer):
        method = 2 if self.credentials else 0
        if method not in receive(peer, receive(peer, 1)[0]):
            return peer.sendall(b"\5\xff")
        peer.sendall(bytes([5, method]))
        if self.credentials:
            user = receive(peer, receive(peer, 2)[1])
            is_right = user + b":" + receive(peer, receive(peer, 1)[0]) == self.credentials
            peer.sendall(b"\1\0" if is_right else b"\1\1")
        is_name = receive(peer, 4)[3] == 3
        host = receive(peer, receive(peer, 1)[0]).decode() if is_name else socket.inet_ntoa(receive(peer, 4))
        port = int.from_bytes(receive(peer, 2))
        if is_name and not self.takes_names:
            return peer.sendall(b"\5\4\0\1" + bytes(6))
        return self.relay(peer, host, port, b"\5\0\0\1" + bytes(6))
