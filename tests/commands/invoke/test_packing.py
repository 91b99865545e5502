"""How inputs are packed. tests/code/runtime/test_packs.py has the worker's side, under Runpod's real SDK."""

import json

import httpx
import pytest

from runpod_iac._code import carrier
from runpod_iac._code.bootstrap import packs
from runpod_iac._commands.invoke.batch import packing
from tests.commands.invoke.job_host import DIED, EACH, FUNCTION, JobHost, doubles, in_doubt, numbers, write_inputs
from tests.support.world import problem


def sizes(host):
    """How many inputs each job held. A job that was no pack counts as 0."""
    return [len(job.input.get("rpctl.pack", {}).get("inputs", ())) for job in host.jobs.values()]


def taking(host, seconds):
    """The worker's clock moves by this much for each input."""
    elapsed, function = [0.0], host.function

    def timed(**input):
        elapsed[0] += seconds
        return function(**input)

    host.function = timed
    host.world.patch.setattr(packs, "time", type("Time", (), {"monotonic": lambda: elapsed[0]}))


@pytest.mark.parametrize(
    ("seconds", "timeout", "count", "size"), [(0.25, "5m", 300, 40), (0.25, "8s", 60, 8), (60, "5m", 8, 1)]
)
def test_the_size_follows_the_time_of_an_input_and_the_timeout(world, seconds, timeout, count, size):
    host = JobHost(world, FUNCTION + f'job_timeout = "{timeout}"\n')
    taking(host, seconds)
    world.patch.setattr(packing, "_LONGEST_SECONDS", 10)
    write_inputs(world, numbers(count))
    assert world.ok(*EACH).events() == doubles(count)
    assert (max(sizes(host)[2:]), set(host.runs.values())) == (size, {1})
    assert [sent.path.endswith("/workers") for sent in world.requests if sent.path[:4] == "/v2/"] == [False, True]


def test_every_worker_and_each_of_its_threads_gets_a_share(world):
    host = JobHost(world, FUNCTION + "concurrency = 3\n")
    write_inputs(world, numbers(60))
    assert (world.ok(*EACH).events(), sizes(host)) == (doubles(60), [10] * 6)


@pytest.mark.slow
def test_large_inputs_and_results_stay_inside_the_limits(world):
    host = JobHost(world)
    host.function = lambda n, data: "x" * (900_000 if n != 5 else 7_900_000)
    write_inputs(world, [{"n": n, "data": "y" * 450_000} for n in range(12)])
    result = world.ok(*EACH)
    assert [len(line["output"]) for line in result.events()] == [900_000] * 5 + [7_900_000] + [900_000] * 6
    assert max(len(json.dumps(part)) for job in host.jobs.values() for part in (job.input, job.result)) < 8_100_000
    assert (max(sizes(host)), in_doubt(result.err)) == (4, {5})


def test_a_pack_that_runpod_refuses_is_split(world):
    host = JobHost(world)
    write_inputs(world, numbers(6))
    refusals = [problem(413, "too large") for _ in range(2)]
    host.before = lambda verb, answer: refusals.pop() if refusals else None
    result = world.ok(*EACH)
    assert (result.events(), in_doubt(result.err), sizes(host)) == (doubles(6), set(), [1] * 6)


def test_an_input_that_takes_the_whole_container_down_fails_alone(world):
    host, lost = JobHost(world), {"error": "job timed out after 1 retries"}
    run = host._run
    host._run = lambda job: lost if '"n": 7}' in json.dumps(job.input) else run(job)
    write_inputs(world, numbers(40))
    result = world.run(*EACH)
    assert result.events() == [*doubles(7), {"index": 7, **lost}, *doubles(40)[8:]]
    assert in_doubt(result.err) == set(range(20))


def test_an_input_that_was_beside_a_crash_runs_again_with_nothing_beside_it(world):
    host, salvage, company = JobHost(world, FUNCTION + "concurrency = 2\n"), packs.salvage, []

    def in_company(job_id, error, was_alone):
        company.append(host.statuses()["IN_QUEUE"] + host.statuses()["IN_PROGRESS"] - 1)
        return salvage(job_id, error, False)

    world.patch.setattr(packs, "salvage", in_company)
    write_inputs(world, numbers(20, die=[2]))
    result = world.run(*EACH)
    assert result.events() == [*doubles(2), {"index": 2, "error": DIED}, *doubles(20)[3:]]
    assert (in_doubt(result.err), host.runs[2], company[-1]) == ({2}, 2, 0)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("failing", "share"), [(range(100), 1), (range(0, 100, 5), 0.2), ([50], 0)])
def test_the_share_of_jobs_that_fail_is_that_of_the_inputs(world, failing, share):
    host = JobHost(world)
    world.patch.setattr(packing, "_MAX_SIZE", 5)
    write_inputs(world, numbers(100, fail=failing))
    assert [line["index"] for line in world.run(*EACH).events() if "error" in line] == list(failing)
    assert host.statuses()["FAILED"] / len(host.jobs) == pytest.approx(share, abs=0.04)
    assert set(host.runs.values()) == {1}


@pytest.mark.parametrize("kept", [0, 30, 200])
def test_no_good_input_runs_twice_whatever_runpod_keeps_of_a_failed_job(world, kept):
    host, failing = JobHost(world), range(0, 40, 2)
    run = host._run
    host._run = lambda job: {"error": result["error"][:kept]} if "error" in (result := run(job)) else result
    world.patch.setattr(packing, "_MAX_SIZE", 4)
    write_inputs(world, numbers(40, fail=failing))
    assert [line for line in world.run(*EACH).events() if "output" in line] == doubles(40)[1::2]
    assert {host.runs[n] for n in range(1, 40, 2)} == {1} and host.statuses()["FAILED"]


def test_an_endpoint_with_the_first_bootstrap_gets_no_pack(world):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(carrier, "BOOTSTRAP_VERSION", 1)
        host = JobHost(world)
    write_inputs(world, numbers(4))
    result = world.ok(*EACH)
    assert (result.events(), sizes(host)) == (doubles(4), [0] * 4)
    assert "After its code is next changed" in result.err
    world.write("def run(n): ...", "main.py")
    world.apply()
    world.ok(*EACH)
    assert sizes(host)[4:] == [2, 2]


@pytest.mark.parametrize(("listed", "wait"), [("standby", range(10, 40)), ("worker1", range(115, 150))])
def test_packs_wait_while_old_workers_take_jobs_but_not_for_ever(world, listed, wait):
    host = JobHost(world, workers=1, seconds=4)
    old = {"workers": [{"id": listed, "status": "IDLE", "isStale": True, "uptimeSeconds": 9}]}
    world.on("GET", ".*/workers", lambda *_: httpx.Response(200, json=old), times=None)
    write_inputs(world, numbers(60))
    result = world.ok(*EACH)
    first_pack = next(job for job in host.jobs.values() if "rpctl.pack" in job.input)
    assert (result.events(), round(first_pack.sent - host.jobs["job0"].sent) in wait) == (doubles(60), True)
    assert "Workers of an old release are still up" in result.err
    assert sum(sent.path.endswith("/workers") for sent in world.requests) == 1


@pytest.mark.parametrize(
    "function",
    [lambda n: 2 * n, lambda **input: input, lambda **input: input["n"], lambda **input: input.get("n"), lambda: 7],
)
def test_an_old_worker_that_is_not_listed_gives_no_wrong_result(world, function):
    host = JobHost(world)
    host.function, host.is_old = function, lambda: True
    write_inputs(world, numbers(5))
    expected = [function(n=n) if function.__code__.co_varnames else 7 for n in range(5)]
    assert [line["output"] for line in world.ok(*EACH).events()] == expected
