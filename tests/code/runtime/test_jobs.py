"""Functions and handlers under Runpod's real SDK, on a host that is not the sandbox."""

import json
import os
import signal

import pytest

from tests.support.foreign_host import bundle_of, carried, processes_with, real_pins, until


@pytest.fixture
def serve(sdk_host):
    def start(source, entry_field="function", entry="main:run", files=(), **more):
        bundle = bundle_of({"main.py": source, **dict(files)}, *real_pins("runpod"))
        return sdk_host.start(carried(bundle, entry_field, entry, **more))

    yield start
    sdk_host.stop()


def reason(result):
    report = json.loads(result["error"])
    return report["error_message"] + "\n" + report["error_traceback"]


@pytest.mark.slow
def test_every_job_of_a_sync_function_is_answered_and_several_run_at_once(serve):
    worker = serve(
        """
        import os, sys, threading
        together = threading.Barrier(3, timeout=60)
        CASES = {
            "meet": together.wait,
            "set": lambda: {1},
            "nan": lambda: {"loss": float("nan")},
            "raise": lambda: 1 / 0,
            "exit": lambda: sys.exit(2),
            "stop": lambda: next(iter([])),
            "error": lambda: {"error": {"code": 7}},
            "lazy": lambda: (n for n in range(2)),
            "env": lambda: [name for name in os.environ if name.startswith("RPCTL_CODE")],
        }
        def run(case):
            return CASES[case]()
        """,
        concurrency=16,
    )
    meetings = [worker.send({"case": "meet"}) for _ in range(3)]
    sent = {
        case: worker.send({"case": case}) for case in ("set", "nan", "raise", "exit", "stop", "error", "lazy", "env")
    }
    got = {case: worker.result(job) for case, job in sent.items()}
    assert sorted(worker.result(job)["output"] for job in meetings) == [0, 1, 2]
    assert "The result is not JSON: Object of type set" in reason(got["set"])
    assert "The result is not JSON" in reason(got["nan"])
    assert "ZeroDivisionError" in reason(got["raise"]) and "main.py" in reason(got["raise"])
    assert "SystemExit(2)" in reason(got["exit"])
    assert "StopIteration" in reason(got["stop"])
    assert got["error"]["error"] == '{"code": 7}'
    assert (got["lazy"], got["env"]) == ({"output": [0, 1]}, {"output": []})
    assert "unexpected keyword argument 'typo'" in reason(worker.ask(typo=1))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_generator_streams(serve, kind):
    worker = serve(f"{kind} run(n):\n    yield 'a'\n    yield n or {{1}}\n", concurrency=2)
    good, bad = worker.send({"n": 2}), worker.send({"n": 0})
    assert (worker.result(good), worker.chunks[good]) == ({"output": ["a", 2]}, ["a", 2])
    assert "The result is not JSON" in worker.result(bad)["error"]


def test_a_worker_that_starts_the_sdk_at_import_keeps_its_settings_and_leaves_no_heartbeat(serve):
    worker = serve(
        """
        import runpod
        def run(job):
            import main
            yield job["input"]["n"]
        runpod.serverless.start({"handler": run})
        raise AssertionError("the SDK never returns")
        """,
        "handler",
    )
    job = worker.send({"n": 5})
    assert (worker.result(job), worker.chunks[job]) == ({"output": []}, [5])
    os.kill(worker.process.pid, signal.SIGKILL)
    until(lambda: not processes_with(str(worker.folder)))


def test_a_worker_that_loads_its_model_under_main_runs_unchanged_and_stops_on_term(serve):
    source = """
        import runpod
        from neighbour import FACTOR
        async def handler(job):
            return model * job["input"]["n"]
        if __name__ == "__main__":
            model = FACTOR
            runpod.serverless.start({"handler": handler})
        """
    files = {"src/handler.py": source, "src/neighbour.py": "FACTOR = 3"}
    worker = serve("", "handler", "src/handler.py:handler", files)
    assert worker.ask(n=2) == {"output": 6}
    worker.process.terminate()
    assert worker.process.wait(60) == 0


@pytest.mark.slow
def test_a_hard_crash_fails_its_job_and_the_next_job_is_served(serve):
    worker = serve(
        """
        import ctypes, threading
        def run(crash):
            return ctypes.string_at(0) if crash else threading.current_thread().name
        if __name__ == "__main__":
            raise AssertionError("this is only for trying it by hand")
        """
    )
    assert "Segmentation fault" in reason(worker.ask(crash=True))
    assert worker.ask(crash=False) == {"output": "MainThread"}


@pytest.mark.slow
def test_a_missing_package_fails_every_job_with_the_traceback(serve):
    worker = serve("import not_in_requirements\n")
    for _ in range(2):
        text = reason(worker.ask(n=1))
        assert "No module named 'not_in_requirements'" in text and "`requirements`" in text
        assert 'main.py", line 1' in text and "rpctl_bootstrap" not in text
