"""`invoke --each --out`, and continuing it."""

import json
import os
import shutil
import signal
import tracemalloc
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

from runpod_iac._commands.invoke.batch.input_lines import InputLines
from runpod_iac._commands.invoke.batch.model import Result
from runpod_iac._commands.invoke.batch.results_file import ResultsFile
from runpod_iac._commands.invoke.batch.running import Shelf
from tests.commands.helpers import ENDPOINT, until
from tests.commands.invoke.job_host import IMAGE, SAVED, JobHost, doubles, in_doubt, numbers, saved, write_inputs
from tests.support.world import API_KEY, problem

FIXTURE = Path(__file__).parents[2] / "fixtures/results-1"


@pytest.fixture
def host(world):
    write_inputs(world, numbers(6))
    return JobHost(world, IMAGE)


def cut_off(world, host):
    """Run until the key stops working, with all six jobs accepted and none collected."""
    host.before = lambda verb, answer: problem(401, "expired") if verb != "run" and len(host.jobs) == 6 else None
    host.seconds = 100
    assert "Run the same command again" in world.refused(*SAVED)
    host.before = lambda verb, answer: None


def files(world):
    return {path.name: path.read_bytes() for path in world.folder.glob("*.jsonl*")}


def test_results_are_saved_as_they_arrive_and_end_in_order(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [{"sleep": 100, "return": 0}, {"return": 2}, {"return": 4}])
    seen = []
    world.on("GET", ".*/status/.*", lambda request, forward: seen.append(saved(world)) or forward(), times=None)
    assert world.ok(*SAVED).events() == saved(world) == doubles(3)
    assert sorted(line["index"] for line in seen[-1]) == [1, 2]
    before = files(world)
    assert sorted(before) == ["in.jsonl", "out.jsonl", "out.jsonl.rpctl"]
    assert world.ok(*SAVED).events() == doubles(3)
    assert (len(world.requests), files(world)) == (1, before)


@pytest.mark.slow
def test_accepted_jobs_are_collected_and_not_sent_again(world, host):
    cut_off(world, host)
    result = world.ok(*SAVED)
    assert (saved(world), len(host.jobs), in_doubt(result.err)) == (doubles(6), 6, set())


@pytest.mark.slow
def test_results_that_expired_meanwhile_are_named_and_sent_again(world, host):
    cut_off(world, host)
    world.clock.ahead += 4000
    assert in_doubt(world.ok(*SAVED).err) == set(range(6))
    assert saved(world) == doubles(6)
    assert "more than once: inputs 0-5." in world.ok(*SAVED).err


@pytest.mark.slow
def test_a_batch_goes_on_at_an_endpoint_that_was_replaced(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [{"return": 0}, {"return": 2, "sleep": 200}])

    def delete_it(request, forward):
        if saved(world) and world.all("endpoint"):
            world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
        return forward()

    world.on("GET", ".*/status/.*", delete_it, times=None)
    assert "takes no jobs" in world.refused(*SAVED)
    world.heal()
    world.apply()
    assert "more than once: input 1." in world.ok(*SAVED).err
    assert (saved(world), sum(sent.method == "POST" for sent in world.requests)) == (doubles(2), 1)


@pytest.mark.slow
def test_ctrl_c_cancels_only_what_is_queued_and_the_next_run_repeats_nothing(world, host):
    host.seconds = 500

    def interrupt(verb, answer):
        if verb == "status" and len(host.jobs) == 6:
            host.before = lambda verb, answer: None
            signal.raise_signal(signal.SIGINT)

    host.before = interrupt
    result = world.run(*SAVED)
    assert (result.code, host.statuses()) == (130, {"IN_PROGRESS": 2, "CANCELLED": 4})
    assert "4 cancelled; 2 left running" in result.err and "Run the same command again" in result.err
    host.seconds = 1
    assert in_doubt(world.ok(*SAVED).err) == set()
    assert (saved(world), set(host.runs.values())) == (doubles(6), {1})


def test_a_cancelled_job_is_in_doubt_if_runpod_never_says_which_worker_took_one(world, host):
    host.seconds, interrupted = 500, []

    def without_workers(verb, answer):
        if verb == "status" and len(host.jobs) == 6 and not interrupted:
            interrupted.append(signal.raise_signal(signal.SIGINT))
        return httpx.Response(200, json={key: value for key, value in answer().json().items() if key != "workerId"})

    host.before = without_workers
    assert world.run(*SAVED).code == 130
    cancelled = {job.input["n"] for job in host.jobs.values() if job.is_cancelled}
    host.seconds = 1
    assert (in_doubt(world.ok(*SAVED).err), len(cancelled), saved(world)) == (cancelled, 4, doubles(6))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("cut", [1, 2, 20, 24])
def test_a_torn_last_line_is_collected_again(world, host, cut):
    world.ok(*SAVED)
    for name, data in files(world).items():
        if name.startswith("out"):
            (world.folder / name).write_bytes(data[:-cut] if name == "out.jsonl" else data + b'{"sending": [1')
    assert in_doubt(world.ok(*SAVED).err) == set()
    assert (saved(world), len(host.jobs)) == (doubles(6), 6)
    world.ok(*SAVED)


def test_the_advice_for_failed_inputs_tries_them_again(world, host):
    write_inputs(world, numbers(3, fail=[1]))
    for _ in range(2):
        assert "delete their lines from out.jsonl and run the same command" in world.refused(*SAVED)
    assert host.runs[1] == 1
    kept = "".join(json.dumps(line) + "\r\n" for line in saved(world) if "error" not in line)
    (world.folder / "out.jsonl").write_text(kept, encoding="utf-8-sig")
    host.function = lambda n, case="": 2 * n
    assert in_doubt(world.ok(*SAVED).err) == set()
    assert (saved(world), len(host.jobs)) == (doubles(3), 4)


def test_inputs_may_be_appended_or_saved_in_another_way(world, host):
    world.ok(*SAVED)
    text = "".join(f'{{ "n":{n} }}\r\n\r\n' for n in range(8))
    (world.folder / "in.jsonl").write_text(text, encoding="utf-16")
    world.ok(*SAVED)
    assert (saved(world), len(host.jobs)) == (doubles(8), 8)
    write_inputs(world, [*numbers(7), {"n": 70}])
    assert "other inputs" in world.refused(*SAVED)


@pytest.mark.parametrize("inputs", [numbers(5), numbers(6)[::-1], [*numbers(5), {"n": 50}, {"n": 6}]])
def test_other_inputs_are_refused_until_the_results_are_deleted(world, host, inputs):
    world.ok(*SAVED)
    write_inputs(world, inputs)
    before = files(world)
    said = world.refused(*SAVED)
    assert "holds the results of other inputs" in said and "delete out.jsonl to start over" in said
    assert (files(world), len(host.jobs)) == (before, 6)
    (world.folder / "out.jsonl").unlink()
    assert [line["output"] for line in world.ok(*SAVED).events()] == [2 * each["n"] for each in inputs]


def test_the_results_of_another_stage_are_not_continued(world):
    world.deploy(ENDPOINT + "[stage.prod]\n")
    world.apply("--stage", "prod")
    write_inputs(world, numbers(1))
    world.ok(*SAVED)
    assert "holds results of endpoint.api of app (default)" in world.refused(*SAVED, "--stage", "prod")


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("out", "others", "said"),
    [
        ("in.jsonl", {}, "holds the inputs"),
        ("link.jsonl", {}, "holds the inputs"),
        ("-", {}, "--out takes a file"),
        (".", {}, "--out takes a file"),
        ("absent/out.jsonl", {}, "its folder exists"),
        ("out.jsonl", {"out.jsonl": '{"index": 0, "output": 1}\n'}, "no out.jsonl.rpctl beside it"),
        ("out.jsonl", {"out.jsonl.rpctl": "my notes"}, "is not rpctl's"),
        ("out.jsonl", {"out.jsonl": "", "out.jsonl.rpctl": '{"format": 2}\n'}, "A newer rpctl"),
    ],
)
def test_a_file_that_is_not_the_batchs_is_left_alone(world, host, out, others, said):
    (world.folder / "link.jsonl").hardlink_to(world.folder / "in.jsonl")
    for name, text in others.items():
        (world.folder / name).write_text(text)
    before = files(world)
    assert said in world.refused(*SAVED[:-1], out)
    assert (files(world), host.jobs) == (before, {})


@pytest.mark.slow
def test_results_that_somebody_has_overwritten_are_left_alone(world, host):
    world.ok(*SAVED)
    (world.folder / "out.jsonl").write_text("my notes")
    assert "Line 1 of out.jsonl is not a result" in world.refused(*SAVED)
    assert files(world)["out.jsonl"] == b"my notes"


def test_a_second_run_on_one_file_is_refused(world, host):
    with FileLock(world.folder / "out.jsonl.rpctl.lock"):
        assert "Another run is writing out.jsonl" in world.refused(*SAVED)
    assert host.jobs == {}


@pytest.mark.slow
def test_an_output_with_a_secret_is_saved_exactly_in_a_private_file(world):
    world.deploy(ENDPOINT)
    write_inputs(world, [{"sleep": 9, "fail": f"bad key {API_KEY}"}, {"return": API_KEY}])
    result = world.run(*SAVED)
    failed, echoed = saved(world)
    assert (echoed["output"], API_KEY in failed["error"] + result.text) == (API_KEY, False)
    assert (world.folder / "out.jsonl").stat().st_mode & 0o777 == 0o600
    assert "input 1 holds a secret" in result.err and API_KEY.encode() not in files(world)["out.jsonl.rpctl"]


def test_a_full_disk_stops_the_batch_and_loses_nothing(world, host):
    write = os.write

    def fill_up(descriptor, data):
        if bytes(data).startswith(b'{"index": 3'):
            write(descriptor, data[:5])
            raise OSError(28, "No space left on device")
        return write(descriptor, data)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "write", fill_up)
        assert "No space left on device" in world.refused(*SAVED)
    world.ok(*SAVED)
    assert (saved(world), set(host.runs.values())) == (doubles(6), {1})


def test_a_batch_that_format_1_stored_is_continued(world):
    """Input 0 is saved, 1 has failed, 2 and 3 were in an expired pack, 4 was being sent, and 5 was cancelled."""
    host = JobHost(world, IMAGE)
    shutil.copytree(FIXTURE, world.folder, dirs_exist_ok=True)
    assert in_doubt(world.refused(*SAVED)) == {2, 3, 4}
    assert saved(world) == [doubles(1)[0], {"index": 1, "error": "bad 1"}, *doubles(7)[2:]]
    assert sorted(host.runs) == [2, 3, 4, 5, 6]


@pytest.mark.slow
def test_memory_does_not_grow_with_a_continued_file_or_with_results_that_wait_their_turn(world):
    def peak(count):
        write_inputs(world, numbers(count))
        results = [Result(n, "x" * 100) for n in reversed(range(1, count))]
        with ResultsFile(f"{count}.jsonl", InputLines("in.jsonl")) as file:
            file.read_inputs()
            file.begin("api", "id", print)
            file.save(results)
            file.sending(list(file.missing())[:1])
        shelf = Shelf()
        tracemalloc.start()
        try:
            for result in results:
                shelf.save([result._replace(output="y" * 100 + str(result.number))])
            with ResultsFile(f"{count}.jsonl", InputLines("in.jsonl")) as file:
                file.read_inputs()
                file.begin("api", "id", print)
                assert [item.index for item in file.missing()] == [0]
                file.save([Result(0)])
                file.finish()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            shelf.close()

    # The outputs alone would take more than this.
    assert peak(4000) < 400_000


@pytest.mark.slow
def test_a_real_kill_loses_nothing(world, start):
    host = JobHost(world, IMAGE, workers=8, seconds=0.1)
    write_inputs(world, numbers(150))
    first, out = start(*SAVED), world.folder / "out.jsonl"
    until(lambda: out.exists() and out.read_bytes().count(b"\n") >= 20)
    assert "Another run is writing" in world.refused(*SAVED) or first.process.poll() is not None
    assert first.end(signal.SIGKILL) == -signal.SIGKILL
    assert (second := start(*SAVED)).end() == 0
    assert saved(world) == doubles(150)
    assert {n for n, count in host.runs.items() if count > 1} <= in_doubt(second.text)
