"""Answers about endpoints, workers and jobs that have fields of the wrong type, or that never end."""

import json
import random
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest

from runpod_iac._api.client import Api
from runpod_iac._clock import Clock
from runpod_iac._errors import RpctlError
from runpod_iac._kinds import KINDS
from runpod_iac._redaction import Redactor
from tests.support.stacks import ENDPOINT

ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    "x",
    "\ud800\x1b\n",
    [],
    [None],
    [[]],
    ["x"],
    [{}],
    {},
    {"x": {}},
    {"id": []},
]
STACKS = {
    "queue": ENDPOINT + 'workers.min = 1\ncheck = { input = { stream = [1] }, contains = "app", timeout = "8s" }',
    "balancer": ENDPOINT + 'workers.min = 1\ntype = "load-balancer"\ncheck = { path = "/ping", timeout = "8s" }',
}
COMMANDS = [
    ["status"],
    ["status", "--json"],
    ["invoke", "api", "--input", '{"a": 1}'],
    ["invoke", "api", "--input", '{"stream": [1]}', "--stream"],
    ["apply", "--yes"],
]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        yield from places(value[key])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("paths", ["/jobs/.*|.*/workers", "/v2/serverless(/[^/]*)?"], ids=["jobs", "endpoint"])
@pytest.mark.parametrize("seed", range(2))
def test_fields_of_the_wrong_type_never_crash_a_command(world, stack, paths, seed):
    chance = random.Random(seed)

    def spoil(request, forward):
        response = forward()
        if not (response.is_success and response.read()):
            return response
        body = json.loads(response.content)
        for holder, key in chance.choices(list(places(body)), k=chance.randint(0, 3)):
            holder[key] = chance.choice(ODD)
        return httpx.Response(response.status_code, content=json.dumps(body))

    world.deploy(STACKS[stack])
    world.edit("v1", "v2")
    world.on(".*", paths, spoil, times=None)
    for command in COMMANDS:
        assert world.run(*command, "--wait-timeout", "8s").code in (0, 1, 3, 4, 5)


class Trickle(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
        try:
            while True:
                self.wfile.write(b" ")
                time.sleep(0.02)
        except OSError:
            return


@pytest.mark.slow
def test_a_reply_that_trickles_for_ever_ends_at_the_checks_timeout():
    with ThreadingHTTPServer(("127.0.0.1", 0), Trickle) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        origin, kind = f"http://127.0.0.1:{server.server_port}", KINDS["endpoint"]
        api = Api(origin, "dummy-key", clock=Clock(), redact=Redactor(), request_timeout=3600)
        live = kind.observe({"id": "e", "type": "LOAD_BALANCER", "requestUrls": {"base": origin}})
        with pytest.raises(RpctlError, match="did not pass within 200ms"):
            kind.check(api, live, None, [{"path": "/ping", "timeout": 0.2}], 1)
        api.close()
        server.shutdown()
