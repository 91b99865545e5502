"""The client against raw answers, written out here and owing nothing to the sandbox."""

import threading

import httpx
import pytest
import respx

from runpod_iac._api.client import READ_ATTEMPTS, Api, item_path
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._clock import SkippingClock
from runpod_iac._errors import LockLostError, StoppedError
from runpod_iac._redaction import Redactor
from runpod_iac._version import __version__

ORIGIN = "http://127.0.0.1:9"
KEY = "rpa_MARKERkey0123456789"
PODS = "/v2/pods"
WRITES = ["POST", "PATCH", "PUT", "DELETE"]


@pytest.fixture
def runpod():
    return respx.Router(base_url=ORIGIN, assert_all_called=False)


@pytest.fixture
def said():
    return []


@pytest.fixture
def api(runpod, said):
    transport = httpx.MockTransport(runpod.handler)
    return Api(
        ORIGIN, KEY, clock=SkippingClock(), redact=Redactor(), transport=transport, say=said.append, trace=said.append
    )


def page(ids, cursor=None):
    pagination = {"nextCursor": cursor, "hasNextPage": cursor is not None}
    return httpx.Response(200, json={"pods": [{"id": id} for id in ids], "pagination": pagination, "new": 1})


def problem(status, detail="no", headers=None, **more):
    return httpx.Response(status, json={"title": "Error", "status": status, "detail": detail, **more}, headers=headers)


def queries(route):
    return [dict(call.request.url.params) for call in route.calls]


def test_the_key_goes_in_its_header_and_nowhere_else(api, runpod, said):
    route = runpod.post(PODS).mock(problem(400, f"bad request with {KEY}"))
    with pytest.raises(ApiError) as raised:
        api.send("POST", PODS, {"name": "a"})
    request = route.calls.last.request
    assert request.headers["User-Agent"] == f"rpctl/{__version__}"
    assert [name for name, value in request.headers.items() if KEY in value] == ["authorization"]
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert "MARKER" not in f"{request.url}{request.content}{raised.value}{said}"


def test_a_redirect_is_not_followed(api, runpod):
    runpod.get(PODS).respond(307, headers={"Location": "http://127.0.0.1:10/elsewhere"})
    with pytest.raises(ApiError, match="HTTP 307"):
        api.get(PODS)
    assert len(runpod.calls) == 1


def test_the_key_is_not_sent_in_the_clear(api, runpod):
    with pytest.raises(ApiError, match="not https"):
        api.send("POST", "http://jobs.invalid/run", {})
    assert not runpod.calls


def test_a_listing_follows_its_cursors_through_an_empty_page(api, runpod):
    route = runpod.get(PODS).mock(side_effect=[page("ab", "c 1+/="), page("", "c2"), page("c")])
    assert api.listing(PODS, "pods") == [{"id": id} for id in "abc"]
    assert queries(route) == [{}, {"cursor": "c 1+/="}, {"cursor": "c2"}]


@pytest.mark.parametrize("body", [{"pods": []}, {"pods": None}, {"pagination": {"hasNextPage": False}}])
def test_an_empty_listing(api, runpod, body):
    runpod.get(PODS).respond(json=body)
    assert api.listing(PODS, "pods") == []


def test_a_413_starts_again_with_smaller_pages(api, runpod):
    route = runpod.get(PODS).mock(side_effect=[page("a", "c1"), problem(413), page("a", "d1"), page("b")])
    assert api.listing(PODS, "pods") == [{"id": "a"}, {"id": "b"}]
    assert queries(route)[2:] == [{"limit": "250"}, {"limit": "250", "cursor": "d1"}]


def test_a_413_for_a_page_of_one_is_an_error(api, runpod):
    route = runpod.get(PODS).mock(problem(413, "Response too large"))
    with pytest.raises(ApiError, match="too large"):
        api.listing(PODS, "pods")
    assert queries(route)[-1] == {"limit": "1"}


@pytest.mark.parametrize(
    "second",
    [
        problem(404),
        problem(500),
        page("b", "c1"),
        httpx.Response(200, json={}),
        httpx.Response(200, json={"pods": "none"}),
        httpx.Response(200, json={"pods": {}}),
        httpx.Response(200, json={"pods": [], "pagination": "more"}),
        httpx.Response(200, json={"pods": [], "pagination": {"nextCursor": None, "hasNextPage": True}}),
        httpx.Response(200, html="<h1>Maintenance</h1>"),
    ],
)
def test_part_of_a_listing_is_never_returned(api, runpod, second):
    runpod.get(PODS).mock(side_effect=lambda request: second if request.url.params else page("a", "c1"))
    with pytest.raises(ApiError):
        api.listing(PODS, "pods")


def test_an_empty_204_is_a_success_and_a_delete_has_no_body(api, runpod):
    route = runpod.delete(f"{PODS}/a").respond(204)
    assert api.send("DELETE", f"{PODS}/a") is None
    assert route.calls.last.request.content == b""


def test_an_id_cannot_change_the_path():
    assert item_path(PODS, "a/../b?c") == "/v2/pods/a%2F..%2Fb%3Fc"


@pytest.mark.parametrize(("status", "kind"), [(400, ApiError), (408, UnclearError), (502, UnclearError)])
def test_an_html_error_page_becomes_one_short_line(api, runpod, status, kind):
    head = "<head><style>p { margin: 0 }</style><script>var a = 1 < 2</script></head>"
    runpod.post(PODS).respond(status, html=f"<html>{head}\n<h1>Bad\ngateway</h1>{'<p>more</p>' * 999}</html>")
    with pytest.raises(ApiError) as raised:
        api.send("POST", PODS, {})
    assert (type(raised.value), raised.value.status) == (kind, status)
    assert raised.value.message.startswith(f"HTTP {status} Bad gateway more")
    assert len(raised.value.message) <= 600


def test_a_422_lists_its_errors_without_the_env_that_it_echoes(api, runpod):
    runpod.post(PODS).mock(problem(422, "Request validation failed.", errors=["$: bad 'their-token'", "$: missing"]))
    with pytest.raises(ApiError, match=r"Request validation failed\. \$: bad .*; \$: missing") as raised:
        api.send("POST", PODS, {"env": {"TOKEN": "their-token"}})
    assert "their-token" not in str(raised.value)


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (problem(401), "has expired"),
        (problem(402), "Add credit"),
        (problem(403), "permission"),
        (problem(403, "no access to pod x1010y"), "permission"),
        (httpx.Response(403, text="error code: 1010"), "the key is not at fault"),
    ],
)
def test_a_refusal_at_the_door_has_a_remedy_and_is_neither_retried_nor_gone(api, runpod, answer, remedy):
    route = runpod.get(f"{PODS}/a").mock(answer)
    with pytest.raises(ApiError, match=remedy):
        api.find(f"{PODS}/a")
    assert route.call_count == 1


def test_a_404_is_gone(api, runpod):
    runpod.get(f"{PODS}/a").mock(problem(404))
    assert api.find(f"{PODS}/a") is None


def test_a_read_is_retried(api, runpod):
    runpod.get(PODS).mock(side_effect=[problem(503), httpx.ReadTimeout, httpx.Response(200, text='{"po'), page("a")])
    assert api.listing(PODS, "pods") == [{"id": "a"}]


def test_a_read_is_not_retried_for_ever(api, runpod):
    route = runpod.get(PODS).mock(side_effect=httpx.ConnectError)
    with pytest.raises(UnclearError, match="no answer from"):
        api.get(PODS)
    assert route.call_count == READ_ATTEMPTS


@pytest.mark.parametrize("method", WRITES)
@pytest.mark.parametrize("answer", [problem(500), httpx.ReadTimeout, httpx.RemoteProtocolError])
def test_a_write_without_a_clear_answer_is_sent_once(api, runpod, method, answer):
    route = runpod.request(method, PODS).mock(side_effect=[answer])
    with pytest.raises(UnclearError):
        api.send(method, PODS)
    assert route.call_count == 1


def test_an_answer_that_breaks_off_is_unclear(api, runpod):
    def broken():
        yield b'{"id": '
        raise httpx.ReadError("reset")

    runpod.post(PODS).mock(side_effect=lambda request: httpx.Response(201, content=broken()))
    with pytest.raises(UnclearError):
        api.send("POST", PODS, {})


@pytest.mark.parametrize("method", ["GET", *WRITES])
def test_a_429_is_resent_after_retry_after(api, runpod, said, method):
    runpod.request(method, PODS).mock(side_effect=[problem(429, headers={"Retry-After": "30"}), page("")])
    started = api.clock.now()
    assert api.send(method, PODS)
    assert api.clock.now() - started >= 30
    assert "Waiting 30s for Runpod's rate limit." in said


@pytest.mark.parametrize("retry_after", ["", "0", "-1", "soon", "nan", "Wed, 21 Oct 2026 07:28:00 GMT"])
def test_endless_429s_end_whatever_retry_after_says(api, runpod, retry_after):
    route = runpod.get(PODS).mock(problem(429, "rate limit exceeded", {"Retry-After": retry_after}))
    with pytest.raises(ApiError, match="rate limit exceeded") as raised:
        api.get(PODS)
    assert route.call_count == 10
    assert raised.value.remedy


def test_a_stopped_client_sends_nothing(api, runpod):
    runpod.route().mock(page(""))
    stop = threading.Event()
    stop.set()
    for method in ("GET", "POST"):
        with pytest.raises(StoppedError):
            api.stopped_by(stop).send(method, PODS)
    assert not runpod.calls


def test_the_guard_is_asked_again_after_a_wait_for_the_rate_limit(api, runpod, said):
    route = runpod.post(PODS).mock(problem(429, headers={"Retry-After": "30"}))

    def guard():
        if route.called:
            raise LockLostError("lost")

    with pytest.raises(LockLostError):
        api.guarded_by(guard).send("POST", PODS, {})
    assert route.call_count == 1
    assert [line for line in said if line.startswith("POST")] == ["POST /v2/pods 429"]
