"""Deadlines and stops, on real sockets. Each server would hold a request for ever, so ending is the proof."""

import math
import signal
import socket
import threading

import pytest

from runpod_iac._api import client as client_module
from runpod_iac._api.client import READ_ATTEMPTS, Limits
from runpod_iac._api.errors import NotSentError, SilenceError, UnclearError
from runpod_iac._api.network import pool
from runpod_iac._errors import StoppedError
from tests.api.servers import KEY, PODS, Server, Web, client, hang_up, head, reply
from tests.support.process import start

SOON = 0.15
NEVER = 3600


def silence(web):
    web.closing.wait()
    yield b""


def trickling_headers(web):
    yield b"HTTP/1.1 200 OK\r\nX-Slow: "
    yield from web.trickle(b"a")


def trickling_body(web):
    yield head(content_length=10**6)
    yield from web.trickle()


def trickling_error(web):
    yield head("500 Oops")
    yield from web.trickle()


def endless_interim_answers(web):
    yield from web.trickle(head("100 Continue"), pause=0)


def endless_empty_compression(web):
    yield head(content_encoding="deflate")
    yield from web.trickle(b"\0\0\0\xff\xff")


STALLS = [
    silence,
    trickling_headers,
    trickling_body,
    trickling_error,
    endless_interim_answers,
    endless_empty_compression,
]


def stopping(stop, answer):
    def stop_and_answer(web):
        stop.set()
        return answer(web)

    return stop_and_answer


@pytest.fixture
def stop():
    return threading.Event()


@pytest.fixture
def deaf(keep):
    """Takes connections and reads nothing."""
    server = keep(Server(lambda peer: server.closing.wait()))
    return server


@pytest.fixture
def stuck_resolver(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: released.wait() and [])
    yield
    released.set()


@pytest.mark.sampled(1)
@pytest.mark.parametrize("stall", STALLS)
def test_a_write_whose_answer_never_ends_is_in_doubt_and_is_sent_once(keep, connect, stall):
    web = keep(Web(stall))
    with pytest.raises(UnclearError, match=r"timed out after 0\.3s"):
        connect(web, request_timeout=0.3).send("POST", PODS, {})
    assert len(web.requests) == 1


def test_the_same_over_tls(site, connect):
    api = connect(site)
    assert api.get(PODS)
    site.answer = trickling_body
    with pytest.raises(UnclearError, match="timed out"):
        api.send("POST", PODS, {}, timeout=SOON)


def test_a_read_gives_up_after_its_attempts(keep, connect):
    traced = []
    with pytest.raises(UnclearError, match="timed out"):
        connect(keep(Web(silence)), request_timeout=0.05, trace=traced.append).get(PODS)
    assert traced == [f"GET {PODS} no answer"] * READ_ATTEMPTS


def test_a_read_can_be_given_one_time_for_all_its_attempts(keep, connect):
    web = keep(Web(silence))
    with pytest.raises(UnclearError, match="timed out"):
        connect(web, request_timeout=NEVER).get(PODS, timeout=SOON)
    assert len(web.requests) <= 1


def test_a_request_that_the_server_does_not_read_ends(deaf, connect):
    with (
        pytest.raises(UnclearError, match="timed out"),
        connect(deaf).exchange("PUT", deaf.url, bytes(2**25), timeout=0.5),
    ):
        pass


def test_a_handshake_that_stalls_ends_with_nothing_sent(deaf, keep):
    with pytest.raises(NotSentError, match="timed out"):
        keep(client(f"https://localhost:{deaf.port}", request_timeout=SOON)).send("POST", PODS, {})


def test_a_look_up_that_stalls_ends_with_nothing_sent(deaf, connect, stuck_resolver):
    with pytest.raises(NotSentError, match="timed out"):
        connect(deaf, request_timeout=SOON).send("POST", PODS, {})


def test_a_stream_with_no_end_still_has_a_deadline_to_connect(deaf, connect, stuck_resolver):
    api = connect(deaf, request_timeout=SOON)
    with pytest.raises(UnclearError, match="timed out") as raised, api.stream("GET", PODS, limits=Limits(math.inf)):
        pass
    assert not isinstance(raised.value, SilenceError)


def test_a_refused_connection_is_tried_again_and_leaves_no_doubt(keep, closed_port):
    tries = []
    api = keep(client(f"http://127.0.0.1:{closed_port}")).guarded_by(lambda: tries.append(1))
    with pytest.raises(NotSentError, match="refused"):
        api.send("POST", PODS, {})
    assert len(tries) == 4
    with pytest.raises(UnclearError, match="refused"):
        api.get(PODS)


def test_an_address_that_fails_gives_way_to_the_next(keep, connect, closed_port, monkeypatch):
    web = keep(Web())
    found = [(socket.AF_INET, 0, 0, "", ("127.0.0.1", port)) for port in (closed_port, web.port)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: found)
    assert connect(web).send("POST", PODS, {}) == {"ok": True}


@pytest.mark.parametrize("stall", STALLS)
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_stop_ends_a_read_and_a_job_request(keep, connect, stop, stall, method):
    web = keep(Web(stopping(stop, stall)))
    with pytest.raises(StoppedError):
        connect(web, request_timeout=NEVER).stopped_by(stop).send(method, PODS if method == "GET" else web.url + "/run")


@pytest.mark.parametrize("stall", STALLS)
def test_a_management_write_that_a_stop_cuts_off_is_in_doubt(keep, connect, stop, stall, monkeypatch):
    monkeypatch.setattr(client_module, "WRITE_GRACE", 0.05)
    web = keep(Web(stopping(stop, stall)))
    with pytest.raises(UnclearError, match="interrupted"):
        connect(web, request_timeout=NEVER).stopped_by(stop).send("POST", PODS, {})


def test_a_management_write_may_still_bring_its_answer(keep, connect, stop, monkeypatch):
    def late(web):
        web.closing.wait(0.25)
        yield reply({"id": "made"})

    monkeypatch.setattr(client_module, "WRITE_GRACE", NEVER)
    assert connect(keep(Web(stopping(stop, late)))).stopped_by(stop).send("POST", PODS, {}) == {"id": "made"}


def test_a_write_that_is_stopped_while_it_connects_was_not_sent(keep, stop):
    server = keep(Server(lambda peer: stop.set() or server.closing.wait()))
    api = keep(client(f"https://localhost:{server.port}", request_timeout=NEVER))
    with pytest.raises(StoppedError):
        api.stopped_by(stop).send("POST", PODS, {})


@pytest.mark.slow
def test_a_stream_outlasts_the_request_timeout_and_ends_at_a_silence(keep, connect):
    def lines(web):
        yield head()
        yield from (piece for piece, _ in zip(web.trickle(b"x", 0.05), range(10), strict=False))
        yield from silence(web)

    api, received = connect(keep(Web(lines)), request_timeout=0.4), []
    with pytest.raises(SilenceError), api.stream("GET", PODS, limits=Limits(math.inf, idle=0.6)) as response:
        received.extend(response.iter_bytes())
    assert b"".join(received) == b"x" * 10


@pytest.mark.parametrize("stall", [trickling_headers, trickling_error])
def test_a_stream_does_not_wait_for_ever_for_its_headers_or_its_error(keep, connect, stall):
    api = connect(keep(Web(stall)), request_timeout=0.3)
    with pytest.raises(UnclearError, match="timed out"), api.stream("GET", PODS, limits=Limits(math.inf, idle=0.3)):
        pass


def test_a_connection_is_used_again(site, connect):
    api = connect(site)
    assert [api.send(method, PODS) for method in ("GET", "POST", "DELETE")] == [{"ok": True}] * 3
    assert site.connections == 1


def test_a_write_is_not_sent_on_a_connection_that_the_server_has_closed(keep, connect):
    def once(peer):
        peer.recv(65536)
        peer.sendall(reply())
        peer.shutdown(socket.SHUT_RDWR)
        closed.set()

    closed = threading.Event()
    api = connect(keep(Server(once)))
    assert api.get(PODS)
    closed.wait()
    assert api.send("DELETE", PODS)


def test_a_connection_with_an_unread_answer_is_not_used_again(keep, connect):
    web = keep(Web(trickling_body))
    api = connect(web)
    with api.stream("GET", PODS):
        web.answer = reply()
    assert (api.get(PODS), web.connections) == ({"ok": True}, 2)


@pytest.mark.parametrize(
    "answer",
    [b"", b"SSH-2.0\r\n\r\n", reply()[:-3], head(transfer_encoding="chunked") + b"-1\r\n", head(x="a" * 2**18)],
)
def test_an_answer_that_is_broken_is_in_doubt(keep, connect, answer):
    def broken(web):
        yield answer
        hang_up()

    with pytest.raises(UnclearError, match=r"closed before|not valid HTTP"):
        connect(keep(Web(broken))).send("POST", PODS, {})


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_plan_whose_answers_trickle(keep, tmp_path, stop, number):
    web = keep(Web(stopping(stop, trickling_body)))
    (tmp_path / "stack.toml").write_text('[stack]\nname = "app"\n[template.t]\nimage = "a:1"\n')
    variables = {"RUNPOD_API_BASE_URL": web.url, "RUNPOD_API_KEY": KEY}
    with start(tmp_path, variables, "plan", "--request-timeout", "1h") as process:
        try:
            assert stop.wait(60)
            process.send_signal(number)
            assert process.wait(60) in (130, 128 + number, -number)
        finally:
            process.kill()


def test_only_so_many_idle_connections_are_kept(keep, connect, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_CONNECTIONS", 1)
    first, second = keep(Web()), keep(Web())
    api = connect(first)
    for web in (first, second, first):
        assert api.get(web.url)
    assert first.connections == 2
