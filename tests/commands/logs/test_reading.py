"""Cleaning, parsing and bounding what a log stream sends."""

import json
import threading
import tracemalloc

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runpod_iac._api.client import Api
from runpod_iac._api.log_connection import MAX_BUFFERED_BYTES, Arrivals, Connection
from runpod_iac._api.log_events import CUT, MAX_EVENT_BYTES, EventReader
from runpod_iac._api.logs import container_starts, last_lines, plain_lines, recent_lines
from runpod_iac._clock import SkippingClock
from runpod_iac._redaction import Redactor
from tests.commands.helpers import event, stream, until
from tests.support.world import ORIGIN, problem

T = "2026-06-01T12:00:00Z"


def client(answer):
    return Api(ORIGIN, "dummy-key", clock=SkippingClock(), redact=Redactor(), transport=httpx.MockTransport(answer))


@pytest.mark.parametrize(
    ("drawn", "lines"),
    [
        ("\r 10%|#\x1b[K\r 50%|###\x1b[K\r\x1b[2K100%\n", [" 10%|#", " 50%|###", "100%"]),
        ("\x1b[?25l\x1b[1;32mok\x1b[0m\x1b(B\x1b[?25h", ["ok"]),
        ("one\x1b[2K\x1b[1Gtwo\x1b[A", ["one", "two"]),
        ("1/2\b\b\b\r2/2", ["1/2", "2/2"]),
        ("working\r       \rdone", ["working", "done"]),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x07", ["link"]),
        ("a\r\n\r\n\tb ", ["a", "", "\tb "]),
        ("", [""]),
        ("\x1b[K\r", [""]),
    ],
)
def test_a_redrawn_progress_bar_gives_clean_lines(drawn, lines):
    assert plain_lines(drawn) == lines


CODES = st.sampled_from(["\x1b[K", "\x1b[2K", "\x1b[0m", "\x1b[38;5;1m", "\x1b[?25l", "\x1b[3A", "\x1b7"])
BREAKS = st.sampled_from(["\r", "\n", "\r\n", "\b", "\x1b[G"])


@pytest.mark.slow
@given(st.lists(st.one_of(CODES, BREAKS, st.text("ab[0;K", min_size=1))))
def test_cleaning_keeps_all_the_text_and_none_of_the_codes(parts):
    assert "".join(plain_lines("".join(parts))) == "".join(part for part in parts if part.isprintable())


@given(st.text("\x1b[]08;?mKG(\\\x07\r\n\b a"))
def test_any_text_gives_single_lines(text):
    lines = plain_lines(text)
    assert lines
    assert not set("".join(lines)) & set("\r\n\b")


@pytest.mark.sampled(3)
@pytest.mark.parametrize("piece", ["\x1b[", "\x1b]8;", "\r", "0", " ", "\r\n"])
def test_cleaning_ends_on_input_that_would_take_a_quadratic_pattern_hours(piece):
    assert plain_lines("\x1b[" + piece * 500_000 + "\x00")[-1].endswith("\x00")


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["line", "ts", "source"]), inner),
    max_leaves=5,
)
EVENTS = ANY_JSON.map(lambda data: f"data: {json.dumps(data)}\n\n".encode())
ROWS = st.sampled_from([b"id: ", b"event: ", b"data:", b":", b"\r", b"\n", b"\r\n"])


@pytest.mark.slow
@given(st.lists(EVENTS | ROWS | st.binary(max_size=8), max_size=4), st.integers(1, 9))
def test_events_of_any_type_never_crash_and_chunks_do_not_matter(events, size):
    whole, reader = b"".join(events), EventReader()
    lines = EventReader().feed(whole)
    assert lines == [line for at in range(0, len(whole), size) for line in reader.feed(whole[at : at + size])]
    assert all(isinstance(part, str) for line in lines for part in line)
    assert all(isinstance(line.moment, float | None) for line in lines)


@pytest.mark.parametrize(("value", "text"), [(None, ""), (7, "7"), ({"a": [True]}, '{"a": [true]}')])
def test_a_line_of_the_wrong_type_is_shown_as_json(value, text):
    data = json.dumps({"line": value, "ts": 5, "source": ["system"]})
    assert EventReader().feed(f"data: {data}\n\n".encode()) == [("", "", "", text)]


def test_an_id_that_could_not_be_sent_back_and_deep_nesting_are_harmless():
    (line,) = EventReader().feed("id: é\x00\ndata: ".encode() + b"[" * 100_000 + b"\n\n")
    assert (line.id, len(line.text)) == ("", 100_000)


@pytest.mark.parametrize("chunk", [b"\\u00e9" * 10_000, b"x" * 60_000 + b"\ndata: "], ids=["one row", "many rows"])
def test_an_endless_event_is_cut_in_bounded_memory_and_the_next_is_read(chunk):
    reader = EventReader()
    tracemalloc.start()
    reader.feed(b'data: {"source": "container", "line": "start ')
    for _ in range(500):
        assert reader.feed(chunk) == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    huge, after = reader.feed(b'"}\n\n' + event(T, "next").encode())
    assert peak < 4 * MAX_EVENT_BYTES
    assert (huge.text[:6], huge.text.endswith(CUT), after.text) == ("start ", True, "next")


def test_a_connection_stops_reading_while_nobody_takes_its_lines():
    api = client(lambda request: stream(*[event(T, "x" * 50_000)] * 300))
    connection, batches = Connection(api, "/v2/pods/p/logs", {}, Arrivals(), 60), []
    until(lambda: connection.count * 50_000 >= MAX_BUFFERED_BYTES * 0.95)
    until(lambda: batches.append(len(connection.take())) or sum(batches) == 300)
    assert max(batches) * 50_000 < MAX_BUFFERED_BYTES * 1.1


PULLING = [event(f"{T}/{n}", f"layer {n} downloading", "system") for n in range(15)]


def test_a_failure_report_shows_the_container_and_not_the_pull():
    crash = [event(T, "\x1b[31mImportError\x1b[0m: dummy-\x1b[1mkey")]
    for events in (PULLING + crash, crash + PULLING):
        api = client(lambda request, events=events: stream("".join(events), then="stay"))
        assert last_lines(api, "/v2/pods/p/logs") == ["ImportError: (secret)"]


def test_a_failure_report_falls_back_to_the_next_log_and_then_to_the_host():
    logs = {
        "/v2/a": lambda: problem(404, "gone"),
        "/v2/b": lambda: stream(*PULLING),
        "/v2/c": lambda: stream(event(T, "c")),
    }
    api = client(lambda request: logs[request.url.path]())
    assert last_lines(api, *logs) == ["c"]
    assert last_lines(api, "/v2/a", "/v2/b")[-1] == "layer 14 downloading"
    assert last_lines(api, "/v2/a") == []


@pytest.mark.slow
def test_a_failure_report_ends_on_an_interrupt_and_without_an_answer():
    stop, over = threading.Event(), threading.Event()
    api = client(lambda request: stop.set() or (over.wait() and stream()))
    assert last_lines(api.stopped_by(stop), "/v2/a") == []
    assert last_lines(api, "/v2/a") == []
    over.set()


def test_one_source_can_be_read_and_an_unreadable_log_is_not_an_empty_one():
    starts = [event(f"{T}/s{n}", "start container for app:1: begin", "system") for n in range(2)]
    api = client(lambda request: stream(*PULLING, *starts, event(T, "start container for fun")))
    assert len(container_starts(recent_lines(api, "/v2/a", "system", 50))) == 2
    assert recent_lines(client(lambda request: stream()), "/v2/a", "system", 50) == []
    assert recent_lines(client(lambda request: problem(403, "no")), "/v2/a", "system", 50) is None
    assert recent_lines(client(lambda request: httpx.Response(200, html="<p>")), "/v2/a", "system", 50) is None
