"""Whether a Runpod API behaves as rpctl assumes, using only what costs nothing.

With RPCTL_CONFORMANCE=1 it runs against the account of RUNPOD_API_KEY. It always runs against `rpctl sandbox serve`.
Everything goes through child processes, since a test's own process may reach nothing but loopback.
"""

import json
import os
import secrets
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import start

# Read now, because every test starts with these variables cleared.
OPTED_IN = os.environ.get("RPCTL_CONFORMANCE") == "1"
ACCOUNT = {name: os.environ[name] for name in ("RUNPOD_API_KEY", "RUNPOD_API_BASE_URL") if name in os.environ}


@pytest.fixture
def served_sandbox(tmp_path):
    with start(tmp_path, {}, "sandbox", "serve", "--port", "0") as server:
        try:
            yield dict(shlex.split(server.stdout.readline())[1].split("=", 1) for _ in range(3))
        finally:
            server.terminate()


def differences(variables, folder):
    script = [sys.executable, Path(__file__).with_name("probe.py"), f"rpctl-conformance-{secrets.token_hex(3)}"]
    done = subprocess.run(script, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def test_the_sandbox(served_sandbox, tmp_path):
    assert differences(served_sandbox, tmp_path) == []


def test_a_difference_is_reported_and_nothing_is_left(world, tmp_path):
    import httpx

    from tests.support.process import served

    def dropping_env(request, forward):
        body = json.loads(request.content)
        return forward(
            httpx.Request("PATCH", request.url, headers={"authorization": "Bearer x"}, json=body | {"env": {}})
        )

    world.on("PATCH", "/v2/templates/.*", dropping_env, times=None)
    with served(world) as variables:
        assert any("did not stick" in difference for difference in differences(variables, tmp_path))
    assert world.all("template") == world.all("endpoint") == world.all("secret") == world.all("registry") == []


@pytest.mark.skipif(not OPTED_IN, reason="set RPCTL_CONFORMANCE=1 and RUNPOD_API_KEY to test a real account")
def test_a_real_account(tmp_path):
    assert "RUNPOD_API_KEY" in ACCOUNT, "set RUNPOD_API_KEY"
    found = differences(ACCOUNT, tmp_path)
    assert not found, "Runpod differs from what rpctl assumes:\n" + "\n".join(found)
