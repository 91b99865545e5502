"""`map`, `spawn` and `job`."""

import asyncio
import itertools
import re
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import runpod_iac as rp
from tests.commands.helpers import ENDPOINT, lost, until
from tests.commands.invoke.job_host import IMAGE, JobHost, numbers
from tests.docs.test_examples import follow
from tests.support.process import served
from tests.support.world import API_KEY, problem


@pytest.fixture
def stack(world):
    world.deploy(ENDPOINT)
    world.requests = []
    return rp.load()


def test_map_yields_in_order_and_raises_at_a_failure(stack):
    inputs = [{"sleep": 50, "return": 1}, {"return": API_KEY}, {"fail": f"bad key {API_KEY}"}, {"return": 4}]
    outputs = rp.map(stack, "api", inputs)
    assert [next(outputs), next(outputs)] == [1, API_KEY]
    with pytest.raises(rp.RpctlError, match="Input 2 failed: bad key") as raised:
        next(outputs)
    assert API_KEY not in str(raised.value) and list(outputs) == []


def test_map_can_yield_errors_in_place(stack):
    inputs = [{"fail": "no good"}, {"return": 2}, {"bytes": b""}, {}, "text", {"return": 6}]
    outputs = list(rp.map("stack.toml", "endpoint.api", inputs, return_exceptions=True))
    assert [each if isinstance(each, int) else type(each) for each in outputs] == [
        *(rp.RpctlError, 2, rp.RpctlError, rp.RpctlError, rp.RpctlError, 6)
    ]
    assert "no good" in outputs[0].message and "cannot be sent as JSON" in outputs[2].message


def test_map_refuses_a_wrong_address_or_a_single_input_at_once(stack):
    with pytest.raises(rp.RpctlError, match="There is no `other`"):
        rp.map(stack, "other", [])
    with pytest.raises(rp.RpctlError, match="takes many inputs"):
        rp.map(stack, "api", {"n": 1})


def test_map_reads_its_inputs_on_the_callers_thread_and_passes_their_error_on(stack):
    def inputs():
        # SQLite refuses any other thread, and one dict is used for every input.
        input = {}
        for (input["return"],) in database.execute("values (1), (2)"):
            yield input
        raise KeyError("no more")

    database = sqlite3.connect(":memory:")
    outputs = rp.map(stack, "api", inputs())
    assert [next(outputs), next(outputs)] == [1, 2]
    with pytest.raises(KeyError):
        next(outputs)


@pytest.mark.slow
def test_map_is_lazy_and_closing_it_cancels_what_is_queued(world):
    host, counter = JobHost(world, IMAGE, seconds=60), itertools.count()
    threads = threading.active_count()
    outputs = rp.map(rp.load(), "api", ({"n": n} for n in counter))
    assert not host.jobs
    assert sorted([next(outputs), next(outputs)]) == [0, 2]
    outputs.close()
    assert next(counter) < 400 and host.statuses()["CANCELLED"] > 20
    assert set(host.statuses()) == {"COMPLETED", "CANCELLED"}
    until(lambda: threading.active_count() <= threads)


def test_results_are_collected_while_the_caller_is_busy(world):
    host = JobHost(world, IMAGE)
    outputs = rp.map(rp.load(), "api", numbers(10))
    assert next(outputs) == 0
    until(lambda: not any(each.name == "rpctl batch" for each in threading.enumerate()))
    world.clock.ahead += 4000
    assert (list(outputs), len(host.jobs)) == ([2 * n for n in range(1, 10)], 10)


def test_map_names_inputs_in_doubt_in_a_warning(world, stack):
    world.on("POST", ".*/run", lost)
    with pytest.warns(UserWarning, match="Sending input 0 again") as caught:
        assert list(rp.map(stack, "api", [{"return": 1}])) == [1]
    assert caught[0].filename == __file__


@pytest.mark.slow
def test_a_program_that_ends_in_the_middle_of_a_map_cancels_its_jobs(world):
    host = JobHost(world, IMAGE, workers=1, seconds=1)
    program = "import runpod_iac as rp\noutputs = rp.map('.', 'api', ({'n': n} for n in range(99)))\nnext(outputs)"
    with served(world) as variables:
        world.env(**variables)
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=90)
    assert (done.returncode, done.stderr, set(host.statuses())) == (0, b"", {"COMPLETED", "CANCELLED"})


def test_a_spawned_job_is_found_again_by_its_id(world, stack):
    job = rp.spawn(stack, "api", {"sleep": 100, "return": "done"})
    again = rp.job("stack.toml", "endpoint.api", job.id)
    assert again.status() in ("IN_QUEUE", "IN_PROGRESS")
    with pytest.raises(TimeoutError):
        again.result(timeout=10)
    assert (again.result(), job.status(), list(job.stream())) == ("done", "COMPLETED", ["done"])
    world.clock.ahead += 4000
    job.cancel()
    assert job.result() == "done"
    with pytest.raises(rp.RpctlError, match="has expired"):
        rp.job(stack, "api", job.id).result()
    with pytest.raises(rp.RpctlError, match="not the id of a job"):
        rp.job(stack, "api", "")


def test_a_stream_gives_every_chunk_and_then_the_failure(stack):
    assert list(rp.spawn(stack, "api", {"stream": ["a"] * 6}).stream()) == ["a"] * 6
    chunks = rp.spawn(stack, "api", {"stream": [1, 2], "fail": f"bad key {API_KEY}"}).stream()
    assert [next(chunks), next(chunks)] == [1, 2]
    with pytest.raises(rp.RpctlError, match="bad key") as raised:
        next(chunks)
    assert API_KEY not in str(raised.value)


def test_a_cancelled_job_has_no_result_and_can_be_read_on_a_paused_endpoint(world, stack):
    job = rp.spawn(stack, "api", {"sleep": 200})
    job.cancel()
    world.deploy(ENDPOINT.replace("min = 1, max = 2", "min = 0, max = 0"))
    assert rp.job(stack, "api", job.id).status() == "CANCELLED"
    with pytest.raises(rp.RpctlError, match="ended as CANCELLED"):
        job.result()
    with pytest.raises(rp.RpctlError, match="is paused"):
        rp.spawn(stack, "api", {"n": 1})


def test_a_job_that_runpod_does_not_show_at_first_is_not_taken_for_lost(world):
    host, stack = JobHost(world, IMAGE), rp.load()

    def lagging(verb, answer):
        if verb == "status" and world.clock.now() < max(job.sent for job in host.jobs.values()) + 6:
            return problem(404, "job not found")
        return None

    host.before = lagging
    assert [rp.spawn(stack, "api", {"n": 1}).result(), rp.invoke(stack, "api", {"n": 2})] == [2, 4]
    assert (list(rp.map(stack, "api", [{"n": 3}])), len(host.jobs)) == ([6], 3)


def test_a_spawned_job_outlasts_a_full_queue_and_an_outage(world):
    host, refusals = JobHost(world, IMAGE), {"run": [429] * 25, "status": [502] * 10}
    host.before = lambda verb, answer: problem(refusals[verb].pop(), "not now") if refusals[verb] else None
    assert (rp.spawn(rp.load(), "api", {"n": 1}).result(), len(host.jobs)) == (2, 1)


def test_calls_in_a_loop_ask_the_management_api_once(world, stack):
    jobs = [rp.spawn(stack, "api", {"return": n}) for n in range(10)]
    assert [rp.job(stack, "api", job.id).result() for job in jobs] == list(range(10))
    assert [rp.invoke(stack, "api", {"return": 1}), *rp.map(stack, "api", [{"return": 2}])] == [1, 2]
    assert sum(sent.path.startswith("/v2/") for sent in world.requests) == 1


def test_asyncio_can_wait_for_many_jobs_and_a_map_at_once(stack):
    async def call(n):
        job = await asyncio.to_thread(rp.spawn, stack, "api", {"sleep": 5, "return": n})
        return await asyncio.to_thread(job.result)

    async def main():
        mapping = asyncio.to_thread(list, rp.map(stack, "api", [{"return": "a"}, {"return": "b"}]))
        return await asyncio.gather(mapping, *map(call, range(4)))

    assert asyncio.run(main()) == [["a", "b"], 0, 1, 2, 3]


def test_jobs_share_a_connection_only_within_one_stage(world):
    world.deploy(ENDPOINT + "\n[stage.default]\n[stage.prod]")
    world.apply("--stage", "prod")
    stages = ["default", "default", "prod"]
    first, second, other = (rp.spawn(rp.load(stage=stage), "api", {"a": 1})._handle._connection for stage in stages)
    assert first is second is not other


def test_the_manual(world, capsys):
    page = (Path(__file__).parents[3] / "docs/calling.md").read_text()
    (world.folder / "inputs.jsonl").write_text('{"prompt": "hello"}\n')
    assert follow(world, page.partition("## From Python")[0]) == 4
    assert '"hello"' in (world.folder / "results.jsonl").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    printed = capsys.readouterr().out
    assert (printed.count("{'n': "), printed.count("'hello'")) == (100, 3)
