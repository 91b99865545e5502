"""What httpcore's pool must not do to a request: cut it off, send half of it, or give it another request's answer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from runpod_iac._api.errors import NotSentError
from runpod_iac._api.network import pool
from tests.api.servers import PODS, Web, reply


@pytest.mark.slow
def test_closing_surplus_connections_leaves_no_write_in_doubt(keep, connect, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_CONNECTIONS", 4)
    web = keep(Web())
    api = connect(web)
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(lambda _: api.send("POST", PODS, {}), range(300)))
    assert answers == [{"ok": True}] * 300
    assert len(web.requests) == 300


def test_a_connection_that_is_closed_in_use_still_brings_its_answer(keep, connect):
    def close_and_answer(web):
        api.close()
        yield reply()[:-3]
        web.closing.wait(0.05)
        yield reply()[-3:]

    api = connect(keep(Web(close_and_answer)))
    assert api.send("POST", PODS, {}) == {"ok": True}


def test_a_spare_answer_is_not_taken_for_that_of_the_next_request(keep, connect):
    web = keep(Web(reply() + reply({"id": "stale"})))
    api = connect(web)
    assert [api.send("POST", PODS, {}) for _ in range(2)] == [{"ok": True}] * 2
    assert len(web.requests) == 2


@pytest.mark.parametrize("headers", [{"Content-Length": "1"}, {"Content-Length": "9"}, {"A": "MARKER\nb"}, {"A b": ""}])
def test_a_request_with_a_bad_header_is_not_sent(keep, connect, headers):
    web = keep(Web())
    with (
        pytest.raises(NotSentError, match="not valid HTTP") as raised,
        connect(web).exchange("POST", web.url, b"body", headers=headers),
    ):
        pass
    assert web.requests == []
    assert "MARKER" not in str(raised.value)
