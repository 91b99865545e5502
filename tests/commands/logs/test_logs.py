import signal

import pytest

from tests.commands.helpers import ENDPOINT, LOGS, POD, edited, event, stream, task
from tests.support.world import API_KEY, problem, refuse

T1, T2, T3 = (f"2026-06-01T12:00:0{second}Z" for second in (1, 2, 3))


def script(world, *answers):
    """Each connection gets the next answer, and then the pod is deleted. Returns the requests."""
    requests, answers = [], list(answers)

    def answer(request, forward):
        requests.append(request)
        if answers:
            return answers.pop(0)
        world.sandbox.call("DELETE", request.url.path.removesuffix("/logs"))
        return problem(404, "pod not found")

    world.on("GET", LOGS, answer, times=None)
    return requests


@pytest.mark.slow
def test_a_pods_log_and_its_tail(world):
    world.deploy(POD)
    assert "[system] start container for acme/box:v1" in world.ok("logs", "pod.box").out
    assert world.ok("logs", "pod.box", "--tail", "1").out == "acme/box:v1 is ready (simulated)\n"


@pytest.mark.slow
def test_every_worker_of_an_endpoint_is_shown_by_id(world):
    world.deploy(ENDPOINT.replace("min = 1", "min = 2"))
    workers = world.console("GET", f"/v2/serverless/{world.one('endpoint')['id']}/workers")["workers"]
    labels = {line.partition(" | ")[0] for line in world.ok("logs", "endpoint.api").out.splitlines()}
    assert labels == {worker["id"] for worker in workers if worker["startedAt"]}


def test_an_endpoint_without_workers_says_so(world):
    world.deploy(ENDPOINT.replace("min = 1", "min = 0"))
    assert "no workers" in world.ok("logs", "endpoint.api").err


def test_split_chunks_multi_line_data_comments_and_crlf(world):
    world.deploy(POD)
    text = (
        ': hello\r\n\r\nid: 1\r\ndata: {"line":\r\ndata: "héllo ✓"}\r\n\r\n'
        "event: ping\ndata: {}\n\n: between\nid: 2\ndata: plain\ndata: text\n\n"
        'id: 3\ndata: {"line": "never finished'
    )
    script(world, stream(*(bytes([byte]) for byte in text.encode())))
    assert world.ok("logs", "pod.box").out == "héllo ✓\nplain\ntext\n"


@pytest.mark.slow
def test_without_follow_it_ends_though_the_stream_never_does(world):
    world.deploy(POD)
    script(world, stream(event(T1, "one"), then="stay"))
    assert world.ok("logs", "pod.box").out == "one\n"


def test_a_log_cannot_take_over_the_terminal_or_show_a_secret(world):
    world.deploy(POD)
    script(world, stream(event(T1, f"\x1b[31mred\x1b[0m \x1b]0;title\x07\x9b2J {API_KEY}\r50%\r\n")))
    assert world.ok("logs", "pod.box").out == "red  (secret)\n50%\n"


@pytest.mark.slow
def test_follow_resumes_by_last_event_id(world):
    world.deploy(POD)
    first = stream(event(f"{T1}/1", "same"), event(f"{T1}/2", "same"), f"id: {T1}/3\ndata: {{", then="break")
    requests = script(world, first, problem(503, "busy"), stream(event(f"{T1}/3", "same"), event(f"{T2}/4", "end")))
    result = world.ok("logs", "pod.box", "--follow")
    assert result.out.split() == ["same", "same", "same", "end"]
    assert [each.headers.get("last-event-id") for each in requests[:4]] == [None, f"{T1}/2", f"{T1}/2", f"{T2}/4"]
    assert "has been deleted" in result.err


def test_an_inclusive_resume_with_shared_timestamps_loses_and_repeats_nothing(world):
    world.deploy(POD)
    log = [event(T1, "a"), event(T2, "b"), event(T2, "b"), event(T2, "b"), event(T2, "c"), event(T3, "d")]
    script(world, stream(*log[:3], then="break"), stream(*log[1:2], then="break"), stream(*log[1:]), stream(log[-1]))
    assert world.ok("logs", "pod.box", "--follow").out.split() == list("abbbcd")


def test_a_refused_cursor_falls_back_to_the_time(world):
    world.deploy(POD)
    log = [event(f"{T1}/1", "a"), event(f"{T1}/2", "b")]
    requests = script(world, stream(log[0]), problem(422, "bad Last-Event-ID"), stream(*log))
    assert world.ok("logs", "pod.box", "--follow").out.split() == ["a", "b"]
    assert (requests[2].url.params["since"], requests[2].headers.get("last-event-id")) == (T1, None)


def test_with_no_backfill_a_reconnect_starts_where_the_first_connection_did(world):
    world.deploy(POD)
    requests = script(world, stream(), stream())
    world.ok("logs", "pod.box", "--follow", "--tail", "0")
    assert ["since" in each.url.params for each in requests[:2]] == [False, True]


@pytest.mark.slow
def test_follow_picks_up_new_workers_and_keeps_within_the_rate_limit(world):
    world.deploy(ENDPOINT)
    fleets = [["w1"], *[["w1", "w2", "w3", "w4"]] * 30, ["w2"], ["w1"]]

    def next_fleet(request, forward):
        if not fleets:
            return problem(404, "endpoint not found")
        return edited(lambda body: body.update(workers=[{"id": id} for id in fleets.pop(0)]))(request, forward)

    world.on("GET", ".*/workers", next_fleet, times=None)
    world.on("GET", LOGS, lambda request, forward: stream(event(T1, "up")), times=None)
    began = world.clock.now()
    lines = world.ok("logs", "endpoint.api", "--follow").out.splitlines()
    assert sorted(lines) == [f"w{number} | up" for number in (1, 2, 3, 4)]
    assert len(world.requests) / (world.clock.now() - began) < 2


@pytest.mark.parametrize("flags", [[], ["--follow"]])
def test_a_key_that_may_not_read_logs_is_an_error(world, flags):
    world.deploy(POD)
    world.on("GET", LOGS, refuse(403))
    assert "Grant it" in world.refused("logs", "pod.box", *flags)


@pytest.mark.slow
def test_addresses_that_have_no_log(world):
    world.deploy(POD + "count = 2\n[global_volume.data]\n" + task())
    assert "pod.box[0], pod.box[1]" in world.refused("logs", "pod.box")
    assert "not for global_volume.data" in world.refused("logs", "global_volume.data")
    assert "is not running" in world.refused("logs", "task.train")
    world.ok("logs", "pod.box[1]")


@pytest.mark.slow
def test_ctrl_c_ends_a_follow_on_an_open_connection(world, start):
    world.deploy(POD)
    script(world, stream(event(T1, "one"), then="stay"))
    running = start("logs", "pod.box", "--follow")
    running.sees("one")
    assert running.end(signal.SIGINT) == 0


@pytest.mark.slow
def test_an_empty_log_is_said_to_be_empty_and_the_network_is_not_blamed(world):
    world.deploy(POD)

    def nothing_matches(request, forward):
        request.url = request.url.copy_add_param("since", "2999-01-01T00:00:00Z")
        return forward()

    world.on("GET", LOGS, nothing_matches, times=None)
    result = world.ok("logs", "pod.box")
    assert (result.out, "empty" in result.err, "network" in result.err) == ("", True, False)
    assert sum(sent.path.endswith("/logs") for sent in world.requests) == 1


def test_tail_counts_both_sources_together_and_puts_them_in_order(world):
    world.deploy(POD)
    later = T2.replace("Z", ".5Z")
    script(world, stream(event(T1, "a"), event(later, "c"), event(T2, "b", "system"), event(T3, "d", "system")))
    assert world.ok("logs", "pod.box", "--tail", "3").out == "[system] b\nc\n[system] d\n"


@pytest.mark.slow
def test_a_stopped_pod_still_has_its_log(world):
    world.deploy(POD)
    world.console("POST", f"/v2/pods/{world.one('pod')['id']}/action", {"action": "stop"})
    assert "is ready" in world.ok("logs", "pod.box").out


@pytest.mark.slow
def test_follow_ends_with_the_pod_though_its_stream_stays_open(world):
    world.deploy(POD)

    def delete_after_opening(request, forward):
        response = forward()
        world.console("DELETE", request.url.path.removesuffix("/logs"))
        return response

    world.on("GET", LOGS, delete_after_opening)
    result = world.ok("logs", "pod.box", "--follow")
    assert ("is ready" in result.out, "has been deleted" in result.err) == (True, True)
