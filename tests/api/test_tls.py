"""Which certificates are trusted, and what is said when one is not, against a real TLS server."""

from datetime import datetime

import certifi
import pytest
import trustme

from runpod_iac._api.errors import NotSentError
from runpod_iac._api.network import certificates
from runpod_iac._api.network.report import describe_network
from runpod_iac._clock import SkippingClock
from runpod_iac._deploy import session
from tests.api.servers import PODS, Server, Web, client, tls_context


@pytest.fixture
def system_store(monkeypatch):
    """Sets the files that stand for the system's certificates."""
    monkeypatch.setattr(certificates, "_loaded", {})
    return lambda *paths: monkeypatch.setattr(certificates, "_system_paths", lambda: [str(path) for path in paths])


@pytest.mark.parametrize("variable", certificates.VARIABLES)
def test_each_variable_adds_an_authority(keep, connect, tls, authority_file, monkeypatch, variable):
    folders = f"{authority_file.parent}/none:{authority_file.parent}"
    monkeypatch.setenv(variable, folders if variable == "SSL_CERT_DIR" else str(authority_file))
    web = keep(Web(tls=tls))
    assert connect(web).get(PODS) == {"ok": True}
    assert describe_network(web.url).certificates.startswith(variable)


def test_the_systems_authorities_are_trusted_beside_a_variables(
    keep, connect, tls, authority_file, system_store, monkeypatch
):
    system_store(authority_file)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certifi.where())
    assert connect(keep(Web(tls=tls))).get(PODS)


def test_a_machine_with_no_store_uses_certifi(keep, connect, tls, authority_file, system_store, monkeypatch):
    system_store()
    monkeypatch.setattr(certifi, "where", lambda: str(authority_file))
    assert connect(keep(Web(tls=tls))).get(PODS)


def test_truststore_is_asked_where_the_system_has_a_native_store(site, connect, system_store, monkeypatch):
    monkeypatch.setattr(certificates, "_has_native_store", lambda: True)
    assert connect(site).get(PODS)
    assert describe_network(site.url).certificates.startswith("the system, ")


def test_an_intermediate_authority_is_enough(keep, connect, authority, tmp_path, monkeypatch):
    intermediate = authority.create_child_ca()
    intermediate.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert connect(keep(Web(tls=tls_context(intermediate.issue_cert("localhost"))))).get(PODS)


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("issue", "said"),
    [
        (lambda ours: trustme.CA().issue_cert("localhost"), r"(?s)issuer certificate.*SSL_CERT_FILE"),
        (lambda ours: ours.issue_cert("other.example"), r"(?s)mismatch.*Check the URL"),
        (lambda ours: ours.issue_cert("localhost", not_after=datetime(2020, 1, 1)), r"(?s)has expired.*date and time"),
    ],
)
def test_a_bad_certificate_is_named_at_once_and_nothing_is_sent(site, connect, authority, method, issue, said):
    site.tls = tls_context(issue(authority))
    with pytest.raises(NotSentError, match=said):
        connect(site).send(method, PODS)
    assert site.connections <= 2
    assert site.requests == []


@pytest.mark.parametrize(("answer", "said"), [(b"HTTP/1.1 400 No\r\n\r\n", "speaks HTTPS"), (b"", "hung up during")])
def test_a_server_that_does_not_speak_tls(keep, answer, said):
    server = keep(Server(lambda peer: peer.recv(65536) and peer.sendall(answer)))
    with pytest.raises(NotSentError, match=said):
        keep(client(f"https://localhost:{server.port}")).send("POST", PODS, {})


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.write_text("hello"), "holds no certificate"),
        (lambda path: path.mkdir(), "holds no certificate"),
    ],
)
def test_an_unusable_variable_is_named_only_when_it_matters(site, connect, tmp_path, monkeypatch, make, said):
    make(tmp_path / "ca")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "ca"))
    assert connect(site).get(PODS)
    assert said in describe_network(site.url).certificate_problem
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(NotSentError, match=f"CURL_CA_BUNDLE names .*, which {said}"):
        connect(site).get(PODS)


def test_the_command_line_names_the_cause_and_has_nothing_in_doubt(world, keep, tls):
    world.patch.setattr(session, "network", lambda: (None, SkippingClock()))
    world.env(RUNPOD_API_BASE_URL=keep(Web(tls=tls)).url)
    world.write('[template.t]\nimage = "a:1"')
    assert "the TLS certificate of localhost is not trusted" in world.refused()
