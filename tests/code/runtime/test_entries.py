"""The forms of `handler` and `function`, under Runpod's real SDK."""

import json

import pytest

from runpod_iac._code.bootstrap.loading import Entry

ON_BOTH = pytest.mark.parametrize("sdk", [1, 2])
PICKLE = b"c__main__\nModel\n)R."


@pytest.mark.slow
@pytest.mark.parametrize(("sdk", "entry"), [(1, ".runpod/handler.py:handler"), (2, ".runpod/handler.py")])
def test_a_script_runs_once_as_main_and_what_it_passes_serves(worker, entry):
    files = {
        ".runpod/handler.py": f"""
            import multiprocessing, pickle, sys
            from functools import partial
            print("loading")
            assert "runpod" not in sys.modules
            from boot import serve
            class Model:
                factor = 7
            def handler(job, model=None):
                return job["input"]["n"] * (model.factor if model else 1)
            if __name__ == "__main__":
                multiprocessing.set_start_method("spawn")
                serve(dict(handler=partial(handler, model=pickle.loads({PICKLE!r}))))
            """,
        ".runpod/boot.py": "from runpod.serverless import start as serve",
    }
    host = worker("handler", entry, files)
    assert [host.ask(n=n) for n in (2, 3)] == [{"output": 14}, {"output": 21}]
    assert host.log.count("loading") == 1
    report = json.loads(host.ask(typo=1)["error"])
    frames = [line.strip() for line in report["error_traceback"].splitlines() if line.startswith("  File")]
    assert frames == ['File ".runpod/handler.py", line 10, in handler']


@pytest.mark.slow
@ON_BOTH
def test_a_method_in_a_src_layout_finds_the_users_modules_and_returns_arrays_and_bytes(worker):
    files = {
        "src/shop/__init__.py": "",
        "src/backoff.py": "OWN = True",
        "src/shop/arrays.py": "from array import array",
        "src/shop/main.py": f"""
            import backoff, pickle
            from .arrays import array
            class Model:
                pass
            class Service:
                def __init__(self):
                    self.model, self.calls = pickle.loads({PICKLE!r}), 0
                def run(self):
                    self.calls += 1
                    return dict(calls=self.calls, own=backoff.OWN, data=[b"hi", array("i", [1, 2])])
            """,
    }
    host = worker("function", "shop.main:Service.run", files)
    assert host.ask(n=1) == {"output": {"calls": 1, "own": True, "data": ["aGk=", [1, 2]]}}
    assert host.ask(n=1)["output"]["calls"] == 2


@pytest.mark.slow
def test_a_file_alone_that_starts_nothing_is_told_to_name_its_function(worker):
    files = {"my.worker/queue.py": "def handler(job):\n    return 'served'"}
    message = json.loads(worker("handler", "my.worker/queue.py", files).ask(n=1)["error"])["error_message"]
    assert "ended without starting Runpod's SDK" in message
    assert worker("handler", message.split('"')[1], files).ask(n=1) == {"output": "served"}


@pytest.mark.parametrize(
    ("source", "is_script"),
    [
        ("import runpod as rp\nrp.serverless.start({})", True),
        ("from runpod import serverless as s\ns.start({})", True),
        ("from runpod.serverless import *", True),
        ("import importlib\ngetattr(importlib.import_module('runpod.serverless'), 'start')({})", True),
        ("from lib import boot\nboot.go()", True),
        ("import runpod\n# runpod.serverless.start({})\nrunpod.serverless.progress_update(1, 2)", False),
        ("import threading\nthreading.Thread().start()", False),
    ],
)
def test_only_a_file_that_may_start_the_sdk_is_run_as_main(tmp_path, monkeypatch, source, is_script):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/boot.py").write_text("from .sdk import go")
    (tmp_path / "lib/sdk.py").write_text("from runpod.serverless import start as go")
    (tmp_path / "main.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    assert Entry("main:handler").is_script == is_script
