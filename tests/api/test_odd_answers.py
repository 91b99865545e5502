"""JSON, paging and headers that are wrong in ways that no honest server means."""

import json
from contextlib import suppress

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runpod_iac._api.answers import DEEPEST, TOO_DEEP, json_object
from runpod_iac._api.errors import ApiError, BlockedError
from runpod_iac._api.pacing import retry_after
from tests.api.servers import PODS, client

values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e18, 1e18) | st.text('a"\\[]{}é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('k"]', max_size=2), inner, max_size=3),
    max_leaves=8,
)


def answering(respond):
    requests = []

    def handle(request):
        requests.append(request)
        return respond(len(requests))

    return client("http://localhost", transport=httpx.MockTransport(handle)), requests


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999", "1e308", "9" * 400, "9" * 5000])
def test_a_number_that_is_no_quantity_is_null(number):
    assert json_object(f'{{"price": {number}, "id": "a"}}'.encode()) == {"price": None, "id": "a"}


def test_a_result_keeps_its_large_numbers():
    content = json.dumps({"output": [10**400, 1e308, float("nan")]}).encode()
    assert json_object(content, is_data=True) == {"output": [10**400, 1e308, None]}


@pytest.mark.slow
@given(values, st.sampled_from([DEEPEST - 1, DEEPEST, 500, 5000]))
@settings(max_examples=40)
def test_deep_nesting_costs_only_the_value_that_is_deep(value, depth):
    text = json.dumps(value)
    found = json_object(f'{{"before": {text}, "deep": {"[" * depth}{"]" * depth}, "after": {text}}}'.encode())
    assert found["before"] == found["after"] == value
    assert (TOO_DEEP in json.dumps(found["deep"])) == (depth >= DEEPEST)


@pytest.mark.parametrize("content", [b"[" * 10**5, b'{"a":' * 10**5, b"[" * 2000 + b'"\\' * 10**5, b"\xff\xfe", b"[]"])
def test_what_is_no_object_is_none(content):
    assert json_object(content) is None


def test_a_byte_order_mark_and_a_stray_byte_are_survived():
    assert json_object(b'\xef\xbb\xbf{"name": "caf\xe9"}') == {"name": "caf\ufffd"}


def test_half_a_surrogate_pair_can_be_sent_back():
    api, requests = answering(lambda number: httpx.Response(200, json={}))
    api.send("PATCH", PODS, {"name": "é\ud800"})
    assert json.loads(requests[0].content.decode()) == {"name": "é\ud800"}


@pytest.mark.slow
@given(values, values, values, st.booleans())
def test_paging_of_any_type_gives_the_items_or_an_error(items, cursor, has_more, is_table):
    paging = {"nextCursor": cursor, "hasNextPage": has_more} if is_table else cursor
    api, requests = answering(lambda number: httpx.Response(200, json={"pods": items, "pagination": paging}))
    with suppress(ApiError):
        assert api.listing(PODS, "pods") == (items or [])
        assert not (is_table and cursor and has_more is not False)
    assert len(requests) <= 2


numbers = st.sampled_from(["0", "1", "-1", "59", "1.5", "1e9", "9" * 9, "9" * 400, "9" * 5000, "²", "٣", "nan", ""])
reports = st.lists(st.builds('"{}";r={};t={};q={}'.format, st.text("ab;,", max_size=2), *[numbers] * 3), max_size=3)
dates = st.sampled_from(["Wed, 21 Oct 2026 07:28:00 GMT", "1 Jan 99999999999 0:0", "31 Feb 0 99:99 +9999", "a b c d e"])


@pytest.mark.slow
@given(st.sampled_from([200, 429]), numbers | dates, dates, reports.map(", ".join))
def test_no_rate_limit_header_crashes_or_waits_past_the_wait_timeout(status, retry, date, report):
    headers = {"Retry-After": retry, "Date": date, "RateLimit": report, "RateLimit-Policy": report}
    encoded = {name: value.encode() for name, value in headers.items()}
    api, requests = answering(lambda number: httpx.Response(status, json={}, headers=encoded))
    for _ in range(2):
        with suppress(ApiError):
            api.get(PODS)
    assert 1 <= len(requests) <= 20
    assert api.clock.ahead <= 2 * api.wait_timeout


def test_a_date_to_retry_is_measured_by_the_servers_clock():
    assert retry_after({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT", "date": "Wed, 21 Oct 2015 07:28:00 GMT"}) == 30


def test_a_wait_that_is_refused_does_not_hold_up_the_rollback():
    api, _ = answering(lambda number: httpx.Response(429 if number == 1 else 204, headers={"Retry-After": "5000"}))
    with pytest.raises(ApiError, match="another 5000s"):
        api.send("POST", PODS, {})
    assert api.send("DELETE", PODS) is None


def test_a_slow_listing_ends_with_the_wait_timeout():
    def page(number):
        body = {"pods": [number], "pagination": {"nextCursor": number}}
        return httpx.Response(200, json=body, headers={"RateLimit": '"minute";r=0;t=60'})

    api, requests = answering(page)
    with pytest.raises(ApiError, match="--wait-timeout"):
        api.listing(PODS, "pods")
    assert len(requests) == 16


@pytest.mark.parametrize(
    ("answer", "is_blocked"),
    [
        (httpx.Response(403, json={"detail": "no scope"}), False),
        (httpx.Response(403, html="<h1>Denied by policy</h1>"), True),
        (httpx.Response(403, json={"detail": "error code: 1010"}), True),
    ],
)
def test_a_403_that_is_not_runpods_is_told_apart(answer, is_blocked):
    with pytest.raises(ApiError) as raised:
        answering(lambda number: answer)[0].get(PODS)
    assert (isinstance(raised.value, BlockedError), raised.value.status) == (is_blocked, 403)
