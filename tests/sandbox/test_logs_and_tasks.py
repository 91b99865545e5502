import threading

import httpx
import pytest

from runpod_iac._api.client import Api
from runpod_iac._api.log_connection import Arrivals, Connection
from runpod_iac._apply.tasks.wrapper import wrapped
from runpod_iac._clock import Clock
from runpod_iac._kinds.field_types.commands import args_for
from runpod_iac._kinds.shared.container import env_of
from runpod_iac._redaction import Redactor
from tests.commands.helpers import until
from tests.sandbox.test_server import served


@pytest.fixture(params=["in process", "served"])
def http(request, api):
    if request.param == "in process":
        yield httpx.Client(transport=api.sandbox, base_url="https://api.invalid", headers=api.http.headers)
        return
    with served(api.sandbox) as client:
        yield client


@pytest.mark.slow
def test_a_log_sends_no_headers_until_it_has_a_line_and_never_ends(api, http):
    path = f"/v2/pods/{api.create('pods')['id']}/logs?source=container"
    with pytest.raises(httpx.ReadTimeout), http.stream("GET", path, timeout=0.1):
        pytest.fail("the headers came")
    threading.Timer(0.1, api.wait, [2]).start()
    with http.stream("GET", path, timeout=1) as response:
        chunks = response.iter_text()
        assert "is ready" in next(chunks)
        with pytest.raises(httpx.ReadTimeout):
            next(chunks)


def test_the_server_lets_go_of_a_client_that_has_hung_up(api):
    path = f"/v2/pods/{api.create('pods')['id']}/logs"
    with served(api.sandbox) as client:
        before = set(threading.enumerate())
        with client.stream("GET", path):
            (handler,) = set(threading.enumerate()) - before
        until(lambda: not handler.is_alive())


def test_a_log_that_rpctl_drops_is_not_polled_on_in_this_process(api):
    path = f"/v2/pods/{api.create('pods')['id']}/logs"
    client = Api("https://api.invalid", "key", clock=Clock(), redact=Redactor(), transport=api.sandbox)
    connection = Connection(client, path, {}, Arrivals(), silence=3600)
    until(lambda: connection.count)
    connection.drop()
    until(lambda: connection.has_ended)
    assert connection.error is None


def test_tail_counts_each_source_apart(api):
    pod = api.create("pods")
    api.wait(2)
    assert api.log(f"pods/{pod['id']}/logs?tail=1") == [
        "start container for app:1: begin",
        "app:1 is ready (simulated)",
    ]


def test_a_pods_key_can_read_stop_and_delete_that_pod_only(api, http):
    api.settings.api_key, api.settings.denied_scopes = "dummy", set()
    own, other = (f"/v2/pods/{api.create('pods')['id']}" for _ in range(2))
    key = http.get(own.replace("/v2/", "/_sandbox/") + "/env").json()["RUNPOD_API_KEY"]

    def status(method, path, action=None, key=key):
        body = {"action": action} if action else None
        return http.request(method, path, json=body, headers={"Authorization": f"Bearer {key}"}).status_code

    assert status("GET", own, key=key[:-1]) == 401
    refused = [("GET", "/v2/pods"), ("GET", other), ("DELETE", other), ("POST", f"{other}/action", "stop")]
    refused += [
        ("PATCH", own),
        ("POST", f"{own}/action", "restart"),
        ("GET", other.replace("/v2", "/_sandbox") + "/env"),
    ]
    assert {status(*each) for each in refused} == {403}
    allowed = [status("GET", own), status("POST", f"{own}/action", "stop"), status("DELETE", own)]
    assert (allowed, status("GET", own)) == ([200, 200, 204], 401)


@pytest.mark.parametrize(
    ("image", "timeout", "last", "is_removed"),
    [("app:1", None, "EXIT t 3", True), ("app:1", 100, "EXIT t 124", True), ("bare:1", None, "EXIT t 3", False)],
)
def test_a_simulated_task_removes_itself_within_a_minute(api, image, timeout, last, is_removed):
    values = wrapped({"command": "sleep 500; exit 3"}, "t", "https://api.invalid", timeout)
    pod = api.create("pods", image=image, args=args_for(values), env=env_of(values))
    api.wait(2 + (timeout or 500))
    assert api.log(f"pods/{pod['id']}/logs")[-1] == f"RPCTL_TASK_{last}"
    api.wait(60)
    api.get(f"pods/{pod['id']}", 404 if is_removed else 200)
