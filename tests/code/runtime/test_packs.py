"""Packs on a real worker, with Runpod's real SDK."""

import pytest

from runpod_iac._api.jobs import Job, readable
from runpod_iac._commands.invoke.batch.packing import _answer_in
from tests.commands.invoke.job_host import EACH, in_doubt, write_inputs
from tests.support.wheels import LOCAL_PYTHON

pytestmark = pytest.mark.slow

MAIN = """
    import asyncio, os, re, sys, time
    SHARED = []
    def plain(case, n=0):
        SHARED[:] = [n]
        if case == "raise":
            raise ValueError("no good")
        if case == "exit":
            sys.exit(2)
        if case == "die":
            os._exit(3)
        if case == "hang":
            time.sleep(1000)
        if case == "huge":
            return "x" * 11_000_000
        if case == "spin":
            re.fullmatch("(a+)+b", "a" * 99)
        return {
            "error": {"error": "refused", "more": 1},
            "odd error": {"error": {"code": 7}},
            "no error": {"error": None, "n": 1},
            "refresh": {"refresh_worker": True, "n": 1},
            "empty": {},
            "bytes": b"abc",
            "no json": {1, 2},
            "shared": SHARED,
            "lazy": (n for n in range(2)),
        }.get(case, n)
    async def waiting(case, n=0):
        await asyncio.sleep(0)
        return plain(case, n)
    def yielding(case, n=0):
        if case != "nothing":
            yield "first"
            yield plain(case, n) if case != "shared" else n
    """
CASES = ["raise", "exit", "error", "odd error", "no error", "empty", "bytes", "no json", "shared", "shared", "lazy"]
INPUTS = [*({"case": case, "n": n} for n, case in enumerate([*CASES, "nothing"])), {"unknown": 1}]


def as_job(posted):
    return Job.of({"status": "FAILED" if "error" in posted else "COMPLETED", **posted})


def pack_of(inputs):
    return {"rpctl.pack": {"inputs": inputs, "seconds": 60, "timeout": 300}}


@pytest.mark.parametrize(("sdk", "function", "concurrency"), [(1, "plain", 1), (2, "waiting", 2), (1, "yielding", 2)])
def test_a_packed_result_equals_that_of_a_single_call(worker, function, concurrency):
    host = worker("function", f"main:{function}", {"main.py": MAIN}, concurrency=concurrency)
    singles = [as_job(host.ask(**input)) for input in INPUTS]
    entries = _answer_in(as_job(host.ask(**pack_of(INPUTS))))["rpctl.results"]
    packed = [readable(each["error"]) if "error" in each else each["output"] for each in entries]
    assert packed == [job.failure or job.output for job in singles]
    if function != "yielding":
        posted = host.ask(**pack_of([{"case": "refresh"}, {"case": "never reached"}]))
        assert (posted["stopPod"], posted["output"]["rpctl.results"]) == (True, [{"output": {"n": 1}}])
    # A pack with a good result completes, and a later one fails in its place.
    jobs = [as_job(host.ask(**pack_of([INPUTS[0], {"case": "", "n": 1}]))) for _ in range(2)]
    ends = {(job.failure, len(_answer_in(job)["rpctl.results"])) for job in jobs}
    assert ends == {(None, 2), ("Packed inputs failed.", 0)}


def deploy(local, fields):
    local.write(MAIN, "main.py")
    local.deploy(
        f'[endpoint.api]\ncode = "main.py"\nfunction = "main:plain"\npython = "{LOCAL_PYTHON}"\ngpu = "L4"\n'
        f"workers.max = 1\n{fields}"
    )


@pytest.mark.parametrize(("hang", "concurrency"), [("spin", 1), ("hang", 2)])
def test_an_input_that_kills_the_worker_or_hangs_fails_alone(local, hang, concurrency):
    deploy(local, f'job_timeout = "6s"\nconcurrency = {concurrency}\n')
    cases = {3: "die", 14: hang}
    write_inputs(local, [{"case": cases.get(n, ""), "n": n} for n in range(20)])
    result = local.run(*EACH)
    errors = {3: "The code's process exited with 3.", 14: "executionTimeout exceeded"}
    found = [line["error"].split("\n")[0] if "error" in line else line["output"] for line in result.events()]
    assert found == [errors.get(n, n) for n in range(20)], result.err
    if concurrency == 1:
        assert in_doubt(result.err) == {14}
        # The sandbox itself stops a worker that hangs in a single job, and refuses a result that is too large.
        assert "executionTimeout exceeded" in local.refused("invoke", "api", "--input", '{"case": "hang"}')
        write_inputs(local, [{"case": "huge"}, {"case": "", "n": 1}])
        refused, answered = local.run(*EACH).events()
        assert ("did not take the result" in refused["error"], answered["output"]) == (True, 1)
