"""Proxy settings, and HTTPS through real proxies on loopback."""

import base64
import socket
import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runpod_iac._api.errors import NotSentError, UnclearError
from runpod_iac._api.network.proxies import parse_proxy, proxy_for
from runpod_iac._api.network.report import describe_network
from runpod_iac._errors import StoppedError
from tests.api.servers import KEY, PODS, HttpProxy, Server, SocksProxy, Web, head, reply

PASSWORD = "MARKERpassword"


@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"])
def test_each_variable_is_used_and_the_proxy_sees_no_key(site, keep, connect, monkeypatch, variable):
    proxy = keep(HttpProxy())
    monkeypatch.setenv(variable, proxy.url)
    monkeypatch.setenv("NO_PROXY", "other.invalid,fd00:1:2::/64")
    api = connect(site)
    assert api.get(PODS) == api.send("POST", PODS, {}) == {"ok": True}
    assert proxy.targets == [("localhost", site.port)]
    assert KEY.encode() not in proxy.carried


@pytest.mark.parametrize(
    ("kind", "url", "credentials", "asked_for"),
    [
        (HttpProxy, "127.0.0.1:{}", None, "localhost"),
        (HttpProxy, " HTTP://localhost:{}/ ", None, "localhost"),
        (HttpProxy, "me:p%40ss%3A@localhost:{}", b"me:p@ss:", "localhost"),
        (HttpProxy, "http://CORP\\me:p@s/s#w?é@localhost:{}", "CORP\\me:p@s/s#w?é".encode(), "localhost"),
        (HttpProxy, "http://token@localhost:{}", b"token:", "localhost"),
        (HttpProxy, "https://me:pw@localhost:{}", b"me:pw", "localhost"),
        (SocksProxy, "socks5://localhost:{}", None, "localhost"),
        (SocksProxy, "socks5h://me:p%40ss@localhost:{}", b"me:p@ss", "localhost"),
        (SocksProxy, "socks5h://unneeded:pw@localhost:{}", None, "localhost"),
        (SocksProxy, "socks4://localhost:{}", None, "127.0.0.1"),
        (SocksProxy, "socks://localhost:{}", None, "127.0.0.1"),
        (SocksProxy, "socks4a://me@localhost:{}", None, "localhost"),
    ],
)
def test_each_form_of_proxy_works(site, keep, connect, tls, monkeypatch, kind, url, credentials, asked_for):
    proxy = keep(kind(credentials, tls if url.startswith("https") else None))
    monkeypatch.setenv("HTTPS_PROXY", url.format(proxy.port))
    site.answer = reply({"text": "x" * 100_000})
    assert connect(site).send("POST", PODS, {}) == {"text": "x" * 100_000}
    assert proxy.targets == [(asked_for, site.port)]


def test_only_socks5_without_the_h_looks_the_name_up_here(site, keep, connect, monkeypatch):
    proxy = keep(SocksProxy())
    proxy.takes_names = False
    monkeypatch.setenv("ALL_PROXY", f"socks5h://localhost:{proxy.port}")
    with pytest.raises(NotSentError, match="host is unreachable"):
        connect(site).send("POST", PODS, {})
    monkeypatch.setenv("ALL_PROXY", f"socks5://localhost:{proxy.port}")
    assert connect(site).send("POST", PODS, {})
    assert proxy.targets == [("127.0.0.1", site.port)]


def test_a_socks_proxy_on_a_unix_socket(site, keep, connect, monkeypatch, tmp_path_factory):
    def serve():
        with suppress(OSError), listener.accept()[0] as peer:
            proxy.talk(peer)

    path, proxy, listener = tmp_path_factory.mktemp("s") / "s", keep(SocksProxy()), keep(socket.socket(socket.AF_UNIX))
    listener.bind(str(path))
    listener.listen()
    threading.Thread(target=serve, daemon=True).start()
    monkeypatch.setenv("ALL_PROXY", f"socks5h://localhost{path}")
    assert connect(site).get(PODS)
    assert proxy.targets == [("localhost", site.port)]


def test_no_proxy_and_plain_http_go_direct(site, keep, connect, monkeypatch):
    proxy = keep(HttpProxy())
    for name in ("ALL_PROXY", "http_proxy"):
        monkeypatch.setenv(name, proxy.url)
    assert connect(keep(Web())).get(PODS)
    monkeypatch.setenv("no_proxy", "localhost,fd00:1:2::/64")
    assert connect(site).get(PODS)
    assert proxy.connections == 0


@pytest.mark.parametrize(("kind", "scheme"), [(HttpProxy, "http"), (SocksProxy, "socks5h")])
@pytest.mark.parametrize(("given", "said"), [("", "wants a user name"), (f"me:{PASSWORD}@", "refused the user name")])
def test_bad_credentials_are_named_once_and_never_shown(site, keep, connect, monkeypatch, kind, scheme, given, said):
    proxy = keep(kind(b"me:right"))
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{given}localhost:{proxy.port}")
    with pytest.raises(NotSentError, match=rf"\(from HTTPS_PROXY\) {said}") as raised:
        connect(site).get(PODS)
    assert proxy.connections == 1
    assert PASSWORD not in str(raised.value)
    assert base64.b64encode(f"me:{PASSWORD}".encode()).decode() not in str(raised.value)


@pytest.mark.parametrize(
    ("scheme", "answer", "said", "connections"),
    [
        ("http", head("403 No"), "refused to connect to localhost", 1),
        ("http", head("502 No"), "could not reach localhost", 4),
        ("http", b"\5\xff\r\n\r\n", "not answer as an HTTP proxy", 1),
        ("http", b"", "closed the connection", 4),
        ("https", head("400 No"), "TLS handshake with the proxy", 1),
        ("socks5h", head("400 No"), "not answer as a SOCKS proxy", 1),
        ("socks4a", head("400 No"), "not answer as a SOCKS proxy", 1),
        ("socks4a", b"\0\x5b" + bytes(6), "SOCKS error 91", 4),
    ],
)
def test_a_proxy_that_fails_leaves_no_doubt(site, keep, connect, monkeypatch, scheme, answer, said, connections):
    proxy = keep(Server(lambda peer: peer.recv(65536) and peer.sendall(answer)))
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://localhost:{proxy.port}")
    with pytest.raises(NotSentError, match=said):
        connect(site).send("POST", PODS, {})
    assert proxy.connections == connections


def test_a_proxy_that_is_down_is_named(site, connect, monkeypatch, closed_port):
    monkeypatch.setenv("https_proxy", f"me:{PASSWORD}@127.0.0.1:{closed_port}")
    with pytest.raises(UnclearError, match=rf"the proxy http://127.0.0.1:{closed_port} \(from https_proxy\)"):
        connect(site).get(PODS)


@pytest.mark.parametrize("scheme", ["http", "https", "socks5", "socks4a"])
def test_a_silent_proxy_is_ended_by_the_deadline_and_by_a_stop(site, keep, connect, monkeypatch, scheme):
    stop = threading.Event()
    proxy = keep(Server(lambda peer: stop.set() or proxy.closing.wait()))
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://localhost:{proxy.port}")
    with pytest.raises(StoppedError):
        connect(site, request_timeout=3600).stopped_by(stop).send("POST", PODS, {})
    with pytest.raises(NotSentError, match="timed out"):
        connect(site, request_timeout=0.1).send("POST", PODS, {})


def test_lower_case_wins_and_an_empty_variable_is_not_set():
    environ = {"https_proxy": "a:1", "HTTPS_PROXY": "b:1", "all_proxy": "c:1", "ALL_PROXY": "d:1", "http_proxy": "e:1"}
    for name, host in zip(list(environ), "abcd", strict=False):
        assert proxy_for("api.example", 443, environ).host == host
        environ[name] = " "
    assert proxy_for("api.example", 443, environ) is None


@pytest.mark.parametrize(
    ("url", "host", "ports"),
    [
        ("p", "p", (80, 1080)),
        ("https://p:", "p", (443,)),
        ("socks5://p", "p", (1080,)),
        ("[fd00::1]:8", "fd00::1", (8,)),
    ],
)
def test_hosts_and_default_ports(url, host, ports):
    proxy = parse_proxy("HTTPS_PROXY", url)
    assert (proxy.host, proxy.ports) == (host, ports)


@pytest.mark.parametrize(
    ("host", "exempting", "not_exempting"),
    [
        (
            "api.corp.example",
            "*|a, *|corp.example|.corp.example|*.corp.example|API.Corp.Example.| a , corp.example |a corp.example"
            "|corp.example:443|https://api.corp.example/|fd00::/64,[,:::,1.2.3.4/99,corp.example",
            "|,|.|orp.example|api.corp|corp.example:80|x.api.corp.example|http://corp.example|10.0.0.0/8",
        ),
        ("10.1.2.3", "10.1.2.3|10.0.0.0/8|10.1.9.9/16|10.1.2.3:443", "2.3|10.1.2.30|10.2.0.0/16|::/0|10.1.2.3:80"),
        ("fd00:1:2::5", "fd00:1:2::/64|[fd00:1:2::5]|[fd00:1:2::5]:443|FD00:1:2:0::5|[fd00::]/16", "fd00:9::/64|::1"),
    ],
)
def test_no_proxy(host, exempting, not_exempting):
    entries = [*exempting.split("|"), *not_exempting.split("|")]
    direct = [each for each in entries if not proxy_for(host, 443, {"HTTPS_PROXY": "p:1", "NO_PROXY": each})]
    assert direct == exempting.split("|")


pieces = st.lists(st.sampled_from(["http", "socks5", "ftp", "://", ":", "/", "[", "]", "%", " ", "a", "80", "\udcff"]))


@given(pieces.map("".join), pieces.map("".join))
def test_any_setting_gives_a_proxy_or_an_error_and_never_the_password(before, after):
    environ = {"ALL_PROXY": f"{before}me:{PASSWORD}@{after}", "NO_PROXY": before + after}
    try:
        shown = "{0} {0!r}".format(proxy_for("10.0.0.1", 443, environ))
    except NotSentError as error:
        shown = str(error)
        assert "ALL_PROXY" in shown
    assert "marker" not in shown.lower()


def test_the_report_says_what_is_in_force_without_the_password(monkeypatch):
    url = "https://api.example"
    assert describe_network(url).proxy == "none"
    monkeypatch.setenv("HTTPS_PROXY", f"me:{PASSWORD}@proxy.example:3128")
    assert describe_network(url).proxy == "http://proxy.example:3128 (from HTTPS_PROXY, with a user name and password)"
    assert describe_network("http://localhost").proxy.startswith("none")
    monkeypatch.setenv("HTTPS_PROXY", f"ftp://me:{PASSWORD}@proxy.example")
    assert "socks5h://" in describe_network(url).proxy_problem
    monkeypatch.setenv("NO_PROXY", ".example")
    assert describe_network(url)[::2] == ("none: NO_PROXY covers api.example", "")
