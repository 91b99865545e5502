import contextlib
import json
import os
import subprocess
import threading

import httpx
import pytest

from runpod_iac._errors import RpctlError
from runpod_iac._sandbox import Sandbox
from runpod_iac._sandbox.server import serve
from tests.sandbox.driver import KEY, MINIMAL
from tests.support.openapi import Checked

SDK_PYTHON = os.environ.get("RPCTL_TEST_SDK_PYTHON")
SDK_SCRIPT = """
import json, sys

def only_loopback(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = args[1][0] if event == "socket.connect" else args[0]
        assert host == "127.0.0.1", host

sys.addaudithook(only_loopback)
import runpod

runpod.api_key = "dummy"
registry = runpod.create_container_registry_auth("login", "me", "dummy")
template = runpod.create_template("base", "app:1", is_serverless=True, registry_auth_id=registry["id"])
runpod.create_endpoint("api", template["id"])
runpod.create_pod("box", "app:2", runpod.get_gpus()[0]["id"], ports="22/tcp", volume_in_gb=20)
print(json.dumps([thing["image"] for thing in runpod.get_endpoints() + runpod.get_pods()]))
"""


@contextlib.contextmanager
def served(transport):
    with serve(transport, 0) as server, httpx.Client(base_url=server.url, headers=KEY) as client:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield client
        finally:
            server.shutdown()


def test_serves_and_counts(capfd):
    with served(Checked(Sandbox())) as client:
        endpoint = client.post("/v2/serverless", json={"name": "a", **MINIMAL["serverless"]}).json()
        assert client.post(endpoint["requestUrls"]["run"], json={"input": {}}).json()["status"] == "IN_QUEUE"
        assert client.delete(f"/v2/serverless/{endpoint['id']}").status_code == 204
        assert client.get("/v2/serverless").json()["endpoints"] == []
        stats = client.get("/_sandbox/stats").json()
    assert stats == {"total": 4, "writes": 3, "by_method": {"POST": 2, "DELETE": 1, "GET": 1}}
    assert capfd.readouterr() == ("", "")


def test_hangs_up_on_a_transport_error():
    def lose(request):
        raise httpx.ReadTimeout("lost")

    with served(httpx.MockTransport(lose)) as client, pytest.raises(httpx.RemoteProtocolError):
        client.get("/v2/pods")


def test_streams_events_as_they_come():
    first_was_read = threading.Event()

    def events():
        yield b"data: 1\n\n"
        first_was_read.wait()
        yield b"data: 2\n\n"

    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=events()))
    with served(transport) as client, client.stream("GET", "/logs") as response:
        lines = response.iter_lines()
        assert next(lines) == "data: 1"
        first_was_read.set()
        assert "data: 2" in list(lines)


def test_a_taken_port_is_explained():
    with serve(Sandbox(), 0) as first, pytest.raises(RpctlError, match="another port"):
        serve(Sandbox(), first.server_address[1])


@pytest.mark.skipif(not SDK_PYTHON, reason="set RPCTL_TEST_SDK_PYTHON to a Python that has Runpod's SDK 2")
def test_runpods_own_sdk_works_against_it(tmp_path):
    sandbox = Sandbox()
    with served(Checked(sandbox)) as client:
        env = {"HOME": str(tmp_path), "RUNPOD_API_BASE_URL": str(client.base_url), "RUNPOD_API_KEY": "dummy"}
        done = subprocess.run([SDK_PYTHON, "-c", SDK_SCRIPT], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["app:1", "app:2"]
    assert sandbox.objects("templates")[0]["registry"] == sandbox.objects("registries")[0]["id"]
