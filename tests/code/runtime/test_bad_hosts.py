"""A bad host ends the container, and only bad code fails jobs. The checks here are the tests' own."""

import json

import pytest

from tests.support.foreign_host import until

pytestmark = pytest.mark.slow

FAILING_CHECK = """
import runpod
@runpod.serverless.register_fitness_check
def disk_check():
    raise RuntimeError("the check does not pass")
"""
START = "runpod.serverless.start({'handler': lambda job: 1})"


def assert_ends_with_the_job_queued(host):
    job = host.send({"n": 1})
    until(lambda: job in host.results or host.process.poll() is not None)
    assert (host.process.poll(), host.queues[-1].qsize()) == (1, 1), host.log
    assert "This host is unfit" in host.log and "the check does not pass" in host.log


@pytest.mark.parametrize("sdk", [1, 2])
def test_a_failed_check_ends_the_container(worker):
    assert_ends_with_the_job_queued(worker("handler", "main.py", {"main.py": FAILING_CHECK + START}))


def test_a_failed_check_under_a_command_ends_the_container(worker):
    assert_ends_with_the_job_queued(worker("", "", {"main.py": FAILING_CHECK + START}, "python", "main.py"))


@pytest.mark.parametrize("sdk", [1, 2])
def test_code_that_fails_on_a_bad_host_is_not_blamed(worker, sdk, tmp_path):
    # Every process that has the SDK gets the check, as it gets the built-in ones. Version 2 runs those on import.
    early = "disk_check._runpod_builtin = 'test'\nrunpod._startup.run_import_checks()" if sdk == 2 else ""
    # Only those started with -c: importing version 1 runs a script, which must not import it in turn.
    condition = "sys.argv[0] == '-c' and importlib.util.find_spec('runpod')"
    source = f"import importlib.util, sys\nif {condition}:\n    exec({FAILING_CHECK + early!r})"
    (tmp_path / "sitecustomize.py").write_text(source)
    files = {"main.py": "raise RuntimeError('CUDA failed')"}
    assert_ends_with_the_job_queued(worker("function", "main:run", files, env={"PYTHONPATH": str(tmp_path)}))


def test_code_that_fills_the_disk_fails_jobs_with_the_reason(worker, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, shutil\nfrom types import SimpleNamespace as Usage\n"
        "shutil.disk_usage = lambda path: Usage(total=9, free=9 * (not os.path.exists(os.environ['M'])))"
    )
    files = {"main.py": "import os\nopen(os.environ['M'], 'w')" + FAILING_CHECK + START}
    host = worker("handler", "main.py", files, env={"PYTHONPATH": str(tmp_path), "M": str(tmp_path / "model")})
    assert "Raise `disk`" in json.loads(host.ask(n=1)["error"])["error_message"]


@pytest.mark.parametrize("sdk", [1, 2])
def test_code_without_torch_does_not_pay_for_the_checks_that_import_it(worker):
    source = """
        from runpod.serverless.modules import rp_system_fitness as checks
        before = dict(vars(checks))
        def run():
            return sorted(name for name in before if getattr(checks, name) is not before[name])
        """
    skipped = worker("function", "main:run", {"main.py": source}).ask(n=1)["output"]
    assert skipped == ["_check_cuda_initialization", "_check_gpu_compute_benchmark"]
