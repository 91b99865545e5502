"""What a function may do and return, under Runpod's real SDK."""

import json

from tests.support.foreign_host import JobRoutes, bundle_of, carried, real_pins

MAIN = """
    import asyncio, sys, threading
    def run(case):
        if case == "exit":
            sys.exit(2)
        if case == "large":
            return "x" * 3_000_000
        return asyncio.run(asyncio.sleep(0, threading.current_thread().name))
    """


def test_a_function_may_run_its_own_loop_and_a_refused_result_fails_its_job(sdk_host, monkeypatch):
    take = JobRoutes.do_POST

    def take_only_small_results(request):
        if (size := int(request.headers["Content-Length"])) < 2_000_000:
            return take(request)
        request.rfile.read(size)
        return request.send_error(400)

    monkeypatch.setattr(JobRoutes, "do_POST", take_only_small_results)
    worker = sdk_host.start(carried(bundle_of({"main.py": MAIN}, *real_pins("runpod")), "function", "main:run"))
    try:
        assert "did not take the result, which is 3.0 MB" in worker.ask(case="large")["error"]
        assert "SystemExit(2)" in json.loads(worker.ask(case="exit")["error"])["error_message"]
        assert worker.ask(case="loop") == {"output": "MainThread"}
    finally:
        worker.stop()
