import socket
from contextlib import ExitStack, closing

import pytest
import trustme

from tests.api.servers import Web, client, tls_context


@pytest.fixture
def keep():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def connect(keep):
    """A client of a server."""
    return lambda server, **options: keep(client(server.url, **options))


@pytest.fixture
def closed_port(keep):
    """A port that is ours and that refuses connections."""
    held = keep(socket.socket())
    held.bind(("127.0.0.1", 0))
    return held.getsockname()[1]


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def authority_file(authority, tmp_path_factory):
    path = tmp_path_factory.mktemp("authority") / "company.pem"
    authority.cert_pem.write_to_path(path)
    return path


@pytest.fixture(scope="session")
def tls(authority):
    return tls_context(authority.issue_cert("localhost", "127.0.0.1"))


@pytest.fixture
def site(keep, tls, authority_file, monkeypatch):
    """An HTTPS server that is trusted."""
    monkeypatch.setenv("SSL_CERT_FILE", str(authority_file))
    return keep(Web(tls=tls))
