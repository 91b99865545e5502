"""Code that the sandbox runs for real, through the command line in one process."""

import json
import os

import httpx
import pytest

from tests.support.foreign_host import processes_with, until
from tests.support.ports import free_port
from tests.support.wheels import LOCAL_PYTHON

CODE = f'code = "src"\npython = "{LOCAL_PYTHON}"\ngpu = "L4"\n'
FUNCTION = f'[endpoint.api]\n{CODE}function = "main:run"\n'
APP = f'[endpoint.api]\n{CODE}type = "load-balancer"\napp = "main:app"\n'
SHORT = 'job_timeout = "200s"\n'


@pytest.mark.slow
def test_a_worker_gets_a_clean_env_and_its_secrets_and_is_waited_for(local):
    local.env(OF_THE_USER="private", TOKEN="a-secret-value")
    source = """
        import os, time
        def run(seconds):
            time.sleep(seconds)
            print("slept")
            return {"env": sorted(os.environ), "home": os.listdir(os.environ["HOME"]), "token": len(os.environ["T"])}
        """
    local.write(source, "src/main.py")
    local.deploy(FUNCTION + SHORT + 'env.T = "${secret.token.ref}"\n[secret.token]\nvalue = "${env.TOKEN}"')
    output = local.ok("invoke", "api", "--input", '{"seconds": 1}').json()
    assert (output["home"], output["token"]) == ([], len("a-secret-value"))
    assert "RUNPOD_SKIP_AUTO_SYSTEM_CHECKS" in output["env"]
    assert not {"OF_THE_USER", "TOKEN"} & set(output["env"])
    url = f"http://127.0.0.1/jobs/{local.one('endpoint')['id']}/runsync"
    waited = httpx.Request("POST", url, json={"input": {"seconds": 0.2}}, headers={"Authorization": "Bearer key"})
    assert local.sandbox.handle_request(waited).json()["output"] == output
    until(lambda: "slept" in local.ok("logs", "api").out)


@pytest.mark.slow
def test_code_that_cannot_start_fails_the_check_with_its_traceback_and_is_rolled_back(local):
    good = "async def app(scope, receive, send):\n    await send(dict(type='http.response.start', status=200))\n"
    local.write(good + "    await send(dict(type='http.response.body', body=b'first'))", "src/main.py")
    local.deploy(APP + 'check = { path = "/ping" }')
    local.write("import not_a_package\napp = None", "src/main.py")
    result = local.run("apply", "--yes")
    assert result.code == 3 and "No module named 'not_a_package'" in result.err
    assert result.err.count('File "') == result.err.count('File "main.py", line 1') == 1
    assert local.ok("invoke", "api").out.strip() == "first"


@pytest.mark.slow
def test_code_that_needs_the_images_torch_is_told_how_to_get_a_cpu_build(local):
    local.write("import torch\napp = None", "src/main.py")
    local.write(APP + 'check = { path = "/ping" }')
    errors = local.run("apply", "--yes").err
    assert "The sandbox lacks the image's packages" in errors and "--torch-backend cpu" in errors
    assert "add it to `requirements`" not in errors


def test_only_a_request_runs_code_and_a_setting_switches_it_off(local):
    marker = local.folder / "ran"
    local.write(f"open({str(marker)!r}, 'w')\ndef run(): pass", "src/main.py")
    local.write(FUNCTION + "workers.min = 1\ncheck = { input = { n = 1 } }")
    local.ok("plan", "--sandbox")
    local.write("run_code = false", ".rpctl/sandbox/settings.toml")
    local.ok("apply", "--yes", "--sandbox")
    assert local.ok("invoke", "api", "--sandbox", "--input", '{"n": 1}').json()["echo"] == {"n": 1}
    local.write("", ".rpctl/sandbox/settings.toml")
    for command in ("plan", "status"):
        local.ok(command, "--sandbox")
    assert not marker.exists()


@pytest.mark.slow
def test_a_task_gives_its_exit_code_and_writes_to_its_volume(local):
    local.write("", "src/empty.py")
    volume = '[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n'
    script = "setsid sleep 600 & ls > /data/listed; sleep 1; echo $OUT | grep -c volume0/out; exit 7"
    local.deploy(f'{volume}[task.job]\n{CODE}volumes.data = "/data"\nenv.OUT = "/data/out"\nscript = "{script}"')
    result = local.run("run", "job")
    assert (result.code, result.out) == (7, "1\n"), result.text
    assert (local.sandbox.volume_folder(local.one("volume")["id"]) / "listed").read_text() == "empty.py\n"
    assert local.all("pod") == []


@pytest.mark.slow
def test_a_pods_server_is_checked_and_ends_with_the_command(local, shared_tmp):
    port = free_port()
    local.write("from the bundle", "src/page.txt")
    server = f'script = "sleep 3.5; exec python -m http.server {port} --bind 127.0.0.1"\nports = ["{port}/http"]\n'
    check = f'check = {{ port = {port}, path = "/page.txt", contains = "from the bundle" }}\n'
    local.write(f"[pod.web]\n{CODE}{server}{check}")
    local.apply("--sandbox")
    assert not processes_with(f"{shared_tmp}/rpctl-sandbox-")
    assert "GET /page.txt" in local.ok("logs", "web", "--sandbox").out


@pytest.mark.slow
def test_a_pod_whose_command_fails_is_a_restart_loop(local):
    local.write("echo no dataset; exit 1", "src/train.sh")
    local.write(f'[pod.train]\n{CODE}command = "sh train.sh"')
    result = local.run("apply", "--yes")
    assert result.code == 3 and "no dataset" in result.err, result.text
    assert local.all("pod") == []


@pytest.mark.slow
def test_progress_timeouts_and_cancels_reach_a_real_worker(local):
    source = """
        import asyncio, runpod
        async def run(job):
            runpod.serverless.progress_update(job, "begun")
            try:
                await asyncio.sleep(600)
            finally:
                print("stopped " + job["input"]["name"])
        """
    local.write(source, "src/main.py")
    local.deploy(FUNCTION.replace("function", "handler") + SHORT + "concurrency = 2")
    base = f"/jobs/{local.one('endpoint')['id']}"
    late, unwanted = (local.console("POST", f"{base}/run", {"input": {"name": name}})["id"] for name in "ab")
    until(
        lambda: all(local.console("GET", f"{base}/status/{job}").get("output") == "begun" for job in (late, unwanted))
    )
    local.console("POST", f"{base}/cancel/{unwanted}")
    until(lambda: "| stopped b" in local.ok("logs", "api").out)
    local.clock.ahead += 200
    assert "executionTimeout" in json.dumps(local.console("GET", f"{base}/status/{late}"))


def test_a_script_cannot_install_apt_packages_on_the_users_machine(local, tmp_path):
    (real := tmp_path / "apt-get").write_text(f"#!/bin/sh\necho > {tmp_path}/installed")
    real.chmod(0o755)
    local.env(PATH=f"{tmp_path}:{os.environ['PATH']}")
    local.write("", "src/empty.py")
    # It stops before any apt-get but the sandbox's could run.
    setup = "command -v apt-get | grep -q rpctl-sandbox; apt-get update && sudo -E A=1 apt-get install -y sox"
    local.deploy(f'[task.job]\n{CODE}setup = "{setup}"\nscript = "grep Simulate $APT_CONFIG"')
    result = local.ok("run", "job")
    assert "so it skipped: apt-get install -y sox" in result.text and not (tmp_path / "installed").exists()
