import io
import json
import signal

import httpx
import pytest

from tests.commands.helpers import ENDPOINT, lost
from tests.support.world import API_KEY, refuse

JOB = '{"a": 1}'
BALANCER = '[endpoint.web]\ntype = "load-balancer"\nimage = "acme/web:v1"\ngpu = "ADA_24"\n'


def posts(world):
    return [sent.path.split("/")[3] for sent in world.requests if sent.method == "POST" and sent not in world.writes]


def echo(world, *arguments):
    return world.ok("invoke", "endpoint.api", *arguments).json()["echo"]


def pipe(world, data):
    world.patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.slow
def test_a_long_job_is_sent_once_and_is_then_polled(world):
    world.deploy(ENDPOINT)
    result = world.ok("invoke", "api", "--input", '{"sleep": 200}')
    assert result.json()["echo"] == {"sleep": 200}
    assert posts(world) == ["run"]
    assert "is running" in result.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_input_from_a_file_or_standard_input(world, encoding):
    world.deploy(ENDPOINT)
    data = '{"prompt": "é"}\r\n'.encode(encoding)
    (world.folder / "in.json").write_bytes(data)
    assert echo(world, "--input", "@in.json") == {"prompt": "é"}
    for arguments in ([], ["--input", "-"]):
        pipe(world, data)
        assert echo(world, *arguments) == {"prompt": "é"}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"input": {"a": 1}}, {"a": 1}),
        ({"input": "text"}, {"input": "text"}),
        ({"input": {"a": 1}, "model": "m"}, {"input": {"a": 1}, "model": "m"}),
        ({"input": {"input": {"a": 1}}}, {"input": {"a": 1}}),
    ],
)
def test_the_wrapper_is_dropped_only_when_it_is_plainly_one(world, given, sent):
    world.deploy(ENDPOINT)
    assert echo(world, "--input", json.dumps(given)) == sent


@pytest.mark.sampled(5)
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["endpoint.api", "--input", "{prompt: 1}"], "is not JSON"),
        (["endpoint.api", "--input", '{"a": NaN}'], "is not JSON"),
        (["endpoint.api", "--input", "@absent.json"], "Couldn't read absent.json"),
        (["endpoint.api", "--input", '{"input": {}, "webhook": "x"}'], "webhook"),
        (["endpoint.api"], "needs input"),
        (["endpoint.api", "--input", "{}"], "would only time out"),
        (["endpoint.api", "--input", '{"input": {}}'], "would only time out"),
        (["endpoint.api", "--input", '"hello"'], "not a JSON object"),
        (["endpoint.api", "--input", "[1]"], "not a JSON object"),
        (["endpoint.api", "--input", "null"], "not a JSON object"),
        (["endpoint.api", "--input", '{"a": 1e999}'], "is not JSON"),
        (["endpoint.api", "--data", JOB], "for load balancers"),
        (["endpoint.api", "--path", "/x"], "for load balancers"),
        (["endpoint.apu"], "Did you mean `endpoint.api`"),
        (["endpoint.api", "--stage", "dev-x"], "not deployed"),
    ],
)
def test_mistakes_send_nothing(world, arguments, said):
    world.deploy(ENDPOINT)
    assert said in world.refused("invoke", *arguments)
    assert posts(world) == []


@pytest.mark.parametrize("fault", [lost, refuse(502)])
def test_a_job_is_not_sent_again_after_an_unclear_answer(world, fault):
    world.deploy(ENDPOINT)
    world.on("POST", ".*/run", fault)
    assert "not sent again" in world.refused("invoke", "endpoint.api", "--input", JOB)
    assert posts(world) == ["run"]


def test_failing_polls_do_not_lose_the_job(world):
    world.deploy(ENDPOINT)
    world.on("GET", ".*/status/.*", refuse(503), times=9)
    assert echo(world, "--input", '{"sleep": 5}') == {"sleep": 5}


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_a_failed_job_shows_its_error(world, flags):
    world.deploy(ENDPOINT)
    result = world.run("invoke", "endpoint.api", "--input", '{"fail": "out of memory"}', *flags)
    assert (result.code, result.out) == (1, "")
    assert "out of memory" in result.err


def test_a_job_that_no_worker_takes_is_cancelled(world):
    world.deploy(ENDPOINT.replace("api:v1", "crash:v1"))
    assert "was cancelled" in world.refused("invoke", "endpoint.api", "--input", JOB, "--wait-timeout", "30s")


def test_stream_prints_every_chunk_once(world):
    world.deploy(ENDPOINT)
    chunks = ["a", "a", {"b": 1}, "c"]
    assert world.ok("invoke", "api", "--stream", "--input", json.dumps({"stream": chunks})).events() == chunks
    assert world.ok("invoke", "api", "--stream", "--input", JOB).json()["echo"] == {"a": 1}


def test_output_is_json_without_secrets_or_control_characters(world):
    world.deploy(ENDPOINT)
    result = world.ok("invoke", "api", "--input", json.dumps({"key": API_KEY, "text": "\x1b[2J\x9b"}))
    assert result.json()["echo"] == {"key": "(secret)", "text": "\x1b[2J\x9b"}
    assert not {"\x1b", "\x9b"} & set(result.out)


def test_an_existing_endpoint_can_be_invoked_and_a_paused_one_says_so(world):
    world.deploy(ENDPOINT + '[stage.guest]\nendpoint.api.existing = "app-api"')
    assert echo(world, "--input", JOB, "--stage", "guest") == {"a": 1}
    world.edit_live("endpoint.api", workers={"min": 0, "max": 0})
    assert "paused" in world.refused("invoke", "api", "--input", JOB)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_it_is_sent_cancels_the_job(world, start, number):
    world.deploy(ENDPOINT)

    def interrupt(request, forward):
        running.process.send_signal(number)
        running.sees("Stopping")
        return forward()

    world.on("POST", ".*/run", interrupt)
    running = start("invoke", "endpoint.api", "--input", '{"sleep": 200}')
    assert running.end() == 130
    assert posts(world) == ["run", "cancel"]


def test_a_load_balancer_waits_out_a_cold_start_and_sends_once(world):
    world.settings.cold_start = 90
    world.deploy(BALANCER)
    result = world.ok("invoke", "endpoint.web", "--path", "generate", "--input", '{"input": {"a": 1}}')
    assert (result.json()["path"], result.json()["echo"]) == ("/generate", {"input": {"a": 1}})
    assert posts(world) == ["generate"]
    assert "Waiting for a worker" in result.err
    assert world.ok("invoke", "web").json()["method"] == "GET"
    assert world.ok("invoke", "web", "--method", "delete", "--stream").json()["method"] == "DELETE"


def test_only_a_request_that_reached_no_worker_is_repeated(world):
    world.deploy(BALANCER)
    world.on("POST", ".*/go", refuse(400, "no workers available"), times=7)
    world.ok("invoke", "web", "--path", "/go", "--input", JOB)
    for fault, said in ((refuse(502, "upstream died"), "upstream died"), (lost, "not sent again")):
        world.on("POST", ".*/go", fault)
        assert said in world.refused("invoke", "web", "--path", "/go", "--input", JOB)
        assert posts(world) == ["go"]


def test_a_load_balancer_that_never_starts_is_given_up_on(world):
    world.deploy(BALANCER.replace("web:v1", "broken:v1"))
    assert "rpctl logs" in world.refused("invoke", "web", "--wait-timeout", "20s")


@pytest.mark.slow
def test_a_binary_reply_reaches_a_file_unchanged(world, start):
    world.deploy(BALANCER)
    world.on("GET", ".*/image", lambda request, forward: httpx.Response(200, content=b"PNG\0\x1b"))
    running = start("invoke", "web", "--path", "/image")
    assert (running.end(), running.text) == (0, "PNG\0\x1b")
