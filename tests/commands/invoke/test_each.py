"""`invoke --each`, without a results file."""

import io
import json
import os
import signal
import subprocess
from collections import Counter

import pytest

from runpod_iac._commands.invoke.batch import progress, running
from runpod_iac._redaction.masker import Masker
from runpod_iac._terminal import terminal
from runpod_iac._terminal.results import Results
from tests.commands.helpers import ENDPOINT, lost
from tests.commands.invoke.job_host import EACH, IMAGE, JobHost, doubles, in_doubt, numbers, write_inputs
from tests.support import process
from tests.support.world import API_KEY, problem, refuse


def jobs_sent(world):
    return [sent.body["input"] for sent in world.requests if sent.path.endswith("/run")]


def test_results_come_in_order_and_a_failure_is_one_line(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [{"sleep": 100, "return": "slow"}, {"fail": "no good"}, {"input": {"return": [1]}}])
    result = world.run(*EACH)
    assert result.events() == [
        {"index": 0, "output": "slow"},
        {"index": 1, "error": "no good"},
        {"index": 2, "output": [1]},
    ]
    assert (result.code, "1 of 3 inputs failed" in result.err) == (1, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_as_windows_saves_it_works_and_so_does_standard_input(world, encoding):
    world.deploy(ENDPOINT)
    data = '{"return": "é\u2028"}\r\n\r\n  \r\n{"return": 2}'.encode(encoding)
    (world.folder / "in.jsonl").write_bytes(data)
    world.patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    for source in ("in.jsonl", "-"):
        printed = world.ok("invoke", "api", "--each", source).events()
        assert printed == [{"index": 0, "output": "é\u2028"}, {"index": 1, "output": 2}]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b'{"n": }', "is not JSON: Expecting value (column 7)"),
        (b'[{"n": 1}]', "is not a JSON object"),
        (b"{}", "is empty"),
        (b'{"n": NaN}', "is not JSON"),
        (b'{"n": "caf\xe9"}', "is not UTF-8"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_sent(world, line, said):
    world.deploy(ENDPOINT)
    (world.folder / "in.jsonl").write_bytes(b'{"n": 1}\n\n' + line + b'\n{"n": 2}\n')
    assert f"Line 3 of in.jsonl {said}" in world.refused(*EACH)
    assert jobs_sent(world) == []


def test_a_pipe_is_answered_up_to_its_bad_line(world):
    world.deploy(ENDPOINT)
    reader, writer = os.pipe()
    os.write(writer, b'{"return": 1}\nnonsense\n{"return": 2}\n')
    with open(reader) as pipe, open(writer):
        world.patch.setattr("sys.stdin", pipe)
        result = world.run("invoke", "api", "--each", "-")
    assert (result.code, result.events()) == (1, [{"index": 0, "output": 1}])
    assert "Line 2 of standard input is not a JSON object" in result.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["api", "--each", "absent.jsonl"], "Couldn't read absent.jsonl"),
        (["api", "--each", "."], "Couldn't read ."),
        (["api", "--each", "in.jsonl", "--input", "{}", "--stream"], "does not go with --input or --stream"),
        (["api", "--out", "out.jsonl"], "--out saves the results of --each"),
        (["web", "--each", "in.jsonl"], "is a load balancer"),
        (["task.train", "--each", "in.jsonl"], "Run it with `rpctl run task.train`"),
    ],
)
def test_what_cannot_be_a_batch_is_refused(world, arguments, said):
    others = '[endpoint.web]\ntype = "load-balancer"\n{0}[task.train]\ncommand = "true"\n{0}'
    world.deploy(ENDPOINT + others.format('image = "acme/x:1"\ngpu = "L4"\n'))
    write_inputs(world, numbers(1))
    assert said in world.refused("invoke", *arguments)


def test_no_inputs_are_no_error(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [])
    assert world.ok(*EACH).out == ""


@pytest.mark.slow
def test_a_large_batch_asks_the_management_api_once_and_runs_at_the_rate_limit(world):
    world.deploy(ENDPOINT)
    write_inputs(world, numbers(1500))
    times, statuses = [], Counter()

    def count(request, forward):
        times.extend([world.clock.now()] * request.url.path.endswith("/run"))
        response = forward()
        statuses[response.status_code] += 1
        return response

    world.on(".*", "/jobs/.*", count, times=None)
    assert [line["output"]["echo"] for line in world.ok(*EACH).events()] == numbers(1500)
    assert [sent.method for sent in world.requests if sent.path.startswith("/v2/")] == ["GET"]
    times.sort()
    assert (list(statuses), len(times)) == ([200], 1500)
    assert min(later - first for first, later in zip(times, times[1000:], strict=False)) > 10


@pytest.mark.slow
def test_few_jobs_are_queued_for_slow_workers_and_many_for_a_handler_that_takes_many(world):
    host, most = JobHost(world, IMAGE, seconds=6), Counter()
    write_inputs(world, numbers(60))

    def watch(verb, answer):
        most.update(host.statuses() - most)

    host.before = watch
    assert world.ok(*EACH).events() == doubles(60)
    assert most["IN_QUEUE"] <= 32 and most["IN_PROGRESS"] == 2
    host.free_at = [0.0] * 100
    world.ok(*EACH)
    assert most["IN_PROGRESS"] == 60


@pytest.mark.slow
def test_work_gets_only_so_far_ahead_of_a_slow_input(world):
    world.deploy(ENDPOINT)
    world.patch.setattr(running, "_MIN_RESULTS_AHEAD", 0)
    world.patch.setattr("runpod_iac._commands.invoke.batch.window._MIN_WAITING", 4)
    write_inputs(world, [{"sleep": 200}, *numbers(200)])
    sent_meanwhile = []

    def watch(request, forward):
        response = forward()
        if response.json().get("output", {}).get("echo") == {"sleep": 200}:
            sent_meanwhile.append(len(jobs_sent(world)))
        return response

    world.on("GET", ".*/status/.*", watch, times=None)
    assert len(world.ok(*EACH).events()) == 201
    assert 8 <= sent_meanwhile[0] < 100


def test_refusals_that_pass_cost_no_result_and_put_nothing_in_doubt(world):
    host = JobHost(world, IMAGE)
    write_inputs(world, numbers(5))
    refusals = {"run": [429] * 60 + [409, 404], "status": [429] * 60 + [500] * 30 + [404]}
    host.before = lambda verb, answer: problem(refusals[verb].pop(), "not now") if refusals[verb] else None
    result = world.ok(*EACH)
    assert (result.events(), in_doubt(result.err), set(host.runs.values())) == (doubles(5), set(), {1})


def test_an_input_whose_answer_was_lost_is_named_and_sent_again(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [{"return": 1}])
    world.on("POST", ".*/run", lost)
    result = world.ok(*EACH)
    assert (result.events(), in_doubt(result.err), len(jobs_sent(world))) == ([{"index": 0, "output": 1}], {0}, 2)
    assert "perhaps run more than once: input 0." in result.err
    world.on("POST", ".*/run", lost, times=None)
    assert "Sent input 0 10 times with no result" in world.refused(*EACH)


def test_a_batch_outlasts_an_outage_of_two_minutes(world):
    host, until = JobHost(world, IMAGE), world.clock.now() + 120
    write_inputs(world, numbers(2))
    host.before = lambda verb, answer: problem(503, "down") if world.clock.now() < until else None
    assert world.ok(*EACH).events() == doubles(2)


@pytest.mark.slow
def test_more_jobs_than_one_burst_of_cancels_are_all_cancelled_inside_the_limit(world):
    world.settings.worker_quota, world.settings.cold_start = None, 10_000
    world.deploy(IMAGE.replace("max = 2", "max = 60"))
    write_inputs(world, numbers(130))
    statuses = []
    world.on("POST", ".*/cancel/.*", lambda _, forward: statuses.append(answer := forward()) or answer, times=None)
    assert "Unfinished jobs: 120 cancelled." in world.refused(*EACH, "--wait-timeout", "5s")
    assert [each.status_code for each in statuses] == [200] * 120


def test_an_input_that_runpod_refuses_fails_alone(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [{"return": 0}, {"return": 1}])
    too_large = refuse(413, "too large")
    world.on("POST", ".*/run", lambda *call: too_large(*call) if b"0" in call[0].content else call[1](), times=None)
    assert world.run(*EACH).events() == [
        {"index": 0, "error": "Runpod refused the job: too large"},
        {"index": 1, "output": 1},
    ]


@pytest.mark.parametrize(("status", "said"), [(402, "Add credit"), (404, "takes no jobs"), (409, "takes no jobs")])
def test_a_refusal_that_stays_ends_the_batch(world, status, said):
    world.deploy(ENDPOINT)
    write_inputs(world, numbers(3))
    world.on("POST", ".*/run", refuse(status), times=None)
    assert said in world.refused(*EACH, "--wait-timeout", "1m")


def test_jobs_that_never_start_are_cancelled_after_the_wait_timeout(world):
    host = JobHost(world, IMAGE)
    host.free_at = [float("inf")]
    write_inputs(world, numbers(3))
    assert "No job of the batch was seen to run for 20s" in world.refused(*EACH, "--wait-timeout", "20s")
    assert host.statuses() == {"CANCELLED": 3}


def test_ctrl_c_cancels_what_is_queued_and_what_runs(world):
    host = JobHost(world, IMAGE, seconds=10_000)
    write_inputs(world, numbers(100))

    def interrupt(verb, answer):
        if verb == "status" and len(host.jobs) > 30:
            host.before = lambda verb, answer: None
            signal.raise_signal(signal.SIGINT)

    host.before = interrupt
    result = world.run(*EACH)
    assert (result.code, list(host.statuses())) == (130, ["CANCELLED"])
    assert f"Unfinished jobs: {len(host.jobs)} cancelled." in result.err


def test_a_secret_is_masked_in_outputs_and_errors(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [{"return": {"key": API_KEY}}, {"fail": f"bad key {API_KEY}"}])
    result = world.run(*EACH)
    assert API_KEY not in result.text and "pass --raw" in result.err
    assert [list(line) for line in result.events()] == [["index", "output"], ["index", "error"]]
    assert world.run(*EACH, "--raw").events()[0]["output"] == {"key": API_KEY}


def test_a_short_password_is_never_masked_in_an_index(world, capsys):
    world.patch.setattr(terminal, "_masker", masker := Masker())
    masker.learn(["postgres://me:1000@db/app"])
    Results().record({"index": 1000, "output": 1000})
    printed = json.loads(capsys.readouterr().out)
    assert printed["index"] == 1000 != printed["output"]


def test_a_generator_whose_output_is_not_collected_is_pointed_out(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [{"return": []}] * 2)
    assert world.ok(*EACH).err.count("return_aggregate_stream") == 1


@pytest.mark.slow
def test_an_endless_pipe_is_answered_as_it_comes_and_a_closed_reader_ends_the_batch(world):
    host = JobHost(world, IMAGE, seconds=0.05)
    with (
        process.served(world) as variables,
        subprocess.Popen(
            [*process.RPCTL, "invoke", "api", "--each", "-"],
            env=os.environ | variables,
            bufsize=0,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        ) as child,
    ):
        try:
            child.stdin.write(b'{"n": 1}\n')
            assert json.loads(child.stdout.readline()) == {"index": 0, "output": 2}
            child.stdout.close()
            child.stdin.write(b'{"n": 2}\n' * 2000)
            assert child.wait(60) == 1
            assert b"its results cannot be printed" in child.stderr.read()
        finally:
            child.kill()
    assert len(host.jobs) < 2000 and not host.statuses()["IN_QUEUE"]


def test_the_bar_shows_the_rate_and_the_failures_and_leaves_the_terminal_clean(world, capsys):
    world.patch.setattr(terminal, "has_colour", lambda stream: True)
    world.patch.setattr(progress, "_REDRAW_SECONDS", 0)
    times = iter([0, 10])
    bar = progress.BatchProgress(400, lambda: next(times))
    bar.update(0, 0)
    bar.update(100, 3)
    bar.close()
    *_, shown, left = capsys.readouterr().err.split("\r\x1b[K")
    assert "[######------------------] 100 of 400 done, 3 failed, 10.0/s, 30s left" in shown and left == ""
