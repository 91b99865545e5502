"""`invoke` when Runpod is slow, forgetful or paused, and with bodies that are not JSON."""

import email
import io
import itertools
import json
import signal
import threading

import httpx
import pytest

from runpod_iac._commands.invoke import job
from tests.commands.helpers import ENDPOINT, lost
from tests.support.world import API_KEY, problem, refuse

BALANCER = '[endpoint.web]\ntype = "load-balancer"\nimage = "acme/web:v1"\ngpu = "ADA_24"\n'
JOB = ("invoke", "api", "--input", '{"a": 1}')
WAV = b"RIFF\xff\xfe\0\r\n\x80"


def verbs(world):
    return [sent.path.split("/")[3] for sent in world.requests if sent.method == "POST"]


def answer(**body):
    return lambda request, forward: httpx.Response(200, json=body)


@pytest.fixture
def send(world):
    """Invokes a load balancer, and gives the request that it got."""
    world.deploy(BALANCER)
    (world.folder / "a b.wav").write_bytes(WAV)
    got = []
    world.on(".*", ".*/go", lambda request, forward: got.append(request) or httpx.Response(200), times=None)
    return lambda *arguments: world.ok("invoke", "web", "--path", "go", *arguments) and got[-1]


def test_a_job_waits_until_a_resumed_endpoint_takes_it(world):
    world.deploy(ENDPOINT)
    for most in (0, 2):
        world.edit_live("endpoint.api", workers={"min": 0, "max": most})
    result = world.ok(*JOB)
    assert (result.json()["echo"], result.err.count("to accept jobs")) == ({"a": 1}, 1)
    world.on("POST", ".*/run", refuse(409, "still paused"), times=None)
    assert "still paused" in world.refused(*JOB, "--wait-timeout", "30s")


def test_a_result_outlasts_an_outage_of_minutes(world):
    world.deploy(ENDPOINT)
    back_at = world.clock.now() + 150
    world.on("GET", ".*/status/.*", lambda _, go: go() if world.clock.now() > back_at else problem(503, "down"), None)
    assert world.ok(*JOB).json()["echo"] == {"a": 1}


def test_only_a_job_too_large_for_run_goes_to_runsync(world):
    world.deploy(ENDPOINT)
    (world.folder / "big.json").write_text(json.dumps({"image": "x" * (11 << 20), "return": "done"}))
    assert world.ok("invoke", "api", "--input", "@big.json").json() == "done"
    assert verbs(world) == ["runsync"]


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_a_purged_job_is_said_to_be_gone(world, flags):
    def purge(request, forward):
        world.console("POST", f"/jobs/{world.one('endpoint')['id']}/purge-queue")
        return forward()

    world.deploy(ENDPOINT)
    world.on("GET", ".*/(status|stream)/.*", purge)
    error = world.refused(*JOB, *flags)
    assert ("purged" in error, "may still run" in error, verbs(world)) == (True, False, ["run"])


def test_one_404_does_not_lose_the_job(world):
    world.deploy(ENDPOINT)
    world.on("GET", ".*/status/.*", refuse(404))
    assert world.ok(*JOB).json()["echo"] == {"a": 1}


def test_a_200_without_a_job_shows_its_error(world):
    world.deploy(ENDPOINT)
    world.on("POST", ".*/run", answer(error="the queue is full"))
    assert "refused the job: the queue is full" in world.refused(*JOB)


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_a_job_with_no_output_is_said_on_stderr(world, flags):
    world.deploy(ENDPOINT)
    result = world.ok("invoke", "api", "--input", '{"return": null}', *flags)
    assert (result.out, "completed with no output" in result.err) == ("null\n", True)
    assert "no output" not in world.ok("invoke", "api", "--input", '{"return": 0}', *flags).err


def test_an_error_in_one_item_is_said_and_the_output_is_kept(world):
    world.deploy(ENDPOINT)
    output = [{"text": "a"}, {"error": "too long"}]
    result = world.ok("invoke", "api", "--input", json.dumps({"return": output}))
    assert (result.json(), "reports an error: too long" in result.err) == (output, True)


def test_raw_masks_nothing(world):
    world.deploy(ENDPOINT)
    assert world.ok("invoke", "api", "--raw", "--input", json.dumps({"return": API_KEY})).json() == API_KEY


def test_a_job_that_runs_for_ever_is_given_up_on(world):
    world.deploy(ENDPOINT + 'job_timeout = "1m"')
    world.on("GET", ".*/status/.*", answer(status="IN_PROGRESS"), times=None)
    assert "has not ended after 3m" in world.refused(*JOB, "--wait-timeout", "1m")
    assert verbs(world) == ["run", "cancel"]


def test_a_stream_that_goes_on_after_its_job_is_given_up_on(world):
    world.deploy(ENDPOINT)
    numbers = itertools.count()

    def endless(*_):
        return httpx.Response(200, json={"status": "COMPLETED", "stream": [{"output": next(numbers)}]})

    world.on("GET", ".*/stream/.*", endless, times=None)
    assert "does not end" in world.refused(*JOB, "--stream", "--request-timeout", "1s")


@pytest.mark.parametrize(
    ("output", "code", "said"),
    [(["a", "b"], 1, "1 of the 2 chunks"), (None, 0, "may be missing"), (["b"], 0, "")],
)
def test_a_gap_in_a_stream_is_never_silent(world, output, code, said):
    world.deploy(ENDPOINT)
    answers = iter([[{"output": "b"}]])

    def stream(*_):
        return httpx.Response(200, json={"status": "COMPLETED", "stream": next(answers, [])})

    world.on("GET", ".*/stream/.*", lost)
    world.on("GET", ".*/stream/.*", stream, times=None)
    world.on("GET", ".*/status/.*", lambda *_: httpx.Response(200, json={"status": "COMPLETED", "output": output}))
    result = world.run(*JOB, "--stream")
    assert (result.code, result.events()) == (code, ["b"])
    assert said in result.err and ("lost" in result.err) == bool(said)


def test_ctrl_c_does_not_wait_for_a_slow_cancel(world):
    world.deploy(ENDPOINT)
    world.patch.setattr(job, "CANCEL_WAIT", 0.05)
    arrived, ended = threading.Event(), threading.Event()
    world.on("GET", ".*/status/.*", lambda *_: signal.raise_signal(signal.SIGINT) or answer(status="IN_PROGRESS")(*_))
    world.on("GET", ".*/status/.*", lambda *_: ended.wait(0.01) or answer(status="IN_PROGRESS")(*_), times=None)
    world.on("POST", ".*/cancel/.*", lambda *_: arrived.set() or (ended.wait(20) and httpx.Response(200)))
    result = world.run(*JOB)
    ended.set()
    assert (result.code, "is being cancelled" in result.err, arrived.wait(20)) == (130, True, True)


@pytest.mark.parametrize("request_timeout", ["60s", "10m"])
def test_the_400_that_ends_a_cold_load_balancers_hold_is_not_final(world, request_timeout):
    world.settings.cold_start = 700
    world.deploy(BALANCER)
    world.on("POST", ".*/go", refuse(400, "timed out waiting for worker"))
    result = world.ok("invoke", "web", "--path", "go", "--input", "{}", "--request-timeout", request_timeout)
    assert (result.json()["path"], verbs(world)) == ("/go", ["go", "go"])


@pytest.mark.parametrize("status", [400, 409])
def test_an_applications_own_refusal_is_never_repeated(world, status):
    world.deploy(BALANCER)
    world.on("POST", ".*/go", refuse(status, "bad prompt"))
    assert "bad prompt" in world.refused("invoke", "web", "--path", "go", "--input", "{}")
    assert verbs(world) == ["go"]


def test_a_resumed_load_balancer_is_waited_for(world):
    world.deploy(BALANCER)
    for most in (0, 2):
        world.edit_live("endpoint.web", workers={"max": most})
    world.ok("invoke", "web", "--path", "go", "--input", "{}")
    assert verbs(world) == ["go"]


def test_a_load_balancer_without_ping_is_explained(world):
    world.deploy(BALANCER.replace("v1", "noping"))
    assert "answers 200 at /ping" in world.refused("invoke", "web", "--method", "GET")


@pytest.mark.parametrize(
    ("arguments", "content", "content_type"),
    [
        (["--data", "@a b.wav"], WAV, "audio/wav"),
        (["--data", "@-"], WAV, "application/octet-stream"),
        (["-d", "@a b.wav", "-H", "Content-TYPE: audio/x-raw"], WAV, "audio/x-raw"),
        (["-d", "@a b.wav", "-H", "Content-Type:"], WAV, None),
        (["--data", '{"a":  1.10}'], b'{"a":  1.10}', "application/json"),
        (["--data", "a=1", "--data", "b=é"], "a=1&b=é".encode(), "application/x-www-form-urlencoded"),
    ],
)
def test_data_is_sent_as_it_is(world, send, arguments, content, content_type):
    world.patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(WAV)))
    request = send(*arguments)
    assert (request.method, request.content, request.headers.get("content-type")) == ("POST", content, content_type)


def test_headers_are_as_in_curl(world, send):
    world.write("X-One: 1\r\n\r\nX-Two: a: b\n", "headers.txt")
    headers = send("-X", "get", "-H", "@headers.txt", "-H", "x-one:2", "-H", "X-Empty;").headers
    assert (headers["x-one"], headers["x-two"], headers["x-empty"]) == ("1, 2", "a: b", "")
    assert headers["authorization"] == f"Bearer {API_KEY}"


@pytest.mark.parametrize("header", [[], ["-H", "Content-Type: multipart/form-data"]])
def test_a_form_is_as_in_curl(world, send, header):
    fields = ["file=@a b.wav", 'copy=@"a b.wav";type=audio/x-raw;filename=b.raw', "text=<a b.wav", 'model="x;type=y"']
    request = send(*header, *(word for field in [*fields, "prompt=a; b=c", "none="] for word in ("--form", field)))
    form = email.message_from_bytes(
        f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode() + request.content
    )
    parts = [
        (part.get_param("name", header="content-disposition"), part.get_filename(), part["content-type"])
        for part in form.get_payload()
    ]
    assert parts[:3] == [("file", "a b.wav", "audio/wav"), ("copy", "b.raw", "audio/x-raw"), ("text", None, None)]
    contents = [part.get_payload(decode=True) for part in form.get_payload()]
    assert contents == [WAV, WAV, WAV, b"x;type=y", b"a; b=c", b""]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--input", "@a b.wav"], "--data @FILE"),
        (["--data", "@absent"], "Couldn't read absent"),
        (["--data", "a", "--form", "a=b"], "one body"),
        (["--form", "file"], "NAME=VALUE"),
        (["--header", "Bearer MARKER"], "a name and a value"),
        (["--header", "A: MARKER\r\nB: 2"], "on one line"),
        (["--header", "Content-Length: 1"], "itself"),
    ],
)
def test_a_mistake_in_a_request_wakes_no_worker(world, send, arguments, said):
    error = world.refused("invoke", "web", *arguments)
    assert (said in error, "MARKER" in error) == (True, False)
    assert not any(sent.path.startswith("/lb/") for sent in world.requests)
