"""An ASGI application behind a load balancer, on a host that is not the sandbox."""

import socket

import httpx
import pytest

from tests.support.foreign_host import bundle_of, carried, real_pins, until
from tests.support.ports import free_port


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def serve(sdk_host, tmp_path):
    with httpx.Client(timeout=60, trust_env=False) as client:

        def start(source, **env):
            port = free_port()
            bundle = bundle_of({"main.py": source}, *real_pins("uvicorn"))
            env |= {"PORT": str(port), "GO": str(tmp_path / "go")}
            sdk_host.start(carried(bundle, "app", "main:app") | env, is_queue=False)
            client.base_url = f"http://127.0.0.1:{port}"
            until(lambda: is_listening(port))
            return client

        yield start
    sdk_host.stop()


def settled(client):
    """The first answer to /ping that is not 204. A refused connection on the way raises."""
    return until(lambda: (status := client.get("/ping").status_code) != 204 and status)


APP = """
    import asyncio, os
    async def wait_for(path):
        while not os.path.exists(path):
            await asyncio.sleep(0.01)
    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await receive()
            await wait_for(os.environ["GO"])
            if "FAIL" in os.environ:
                return await send({"type": "lifespan.startup.failed", "message": "no weights"})
            scope["state"]["word"] = b"loaded"
            await send({"type": "lifespan.startup.complete"})
            await receive()
            print("shut down")
            return await send({"type": "lifespan.shutdown.complete"})
        status = {"/stream": 200, "/own": 503}.get(scope["path"], 404)
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body", "body": scope["state"]["word"], "more_body": True})
        if status == 200:
            await wait_for(os.environ["GO"] + "-on")
        await send({"type": "http.response.body", "body": b"!"})
    """


def test_ping_says_starting_until_the_lifespan_is_done_and_replies_stream(serve, sdk_host, tmp_path):
    health = free_port()
    client = serve(APP, PORT_HEALTH=str(health), HEALTH_CHECK_PATH="/own")
    until(lambda: "Waiting for application startup" in sdk_host.log)
    assert [client.get(path).status_code for path in ("/ping", "/stream")] == [204, 503]
    (tmp_path / "go").touch()
    assert settled(client) == 200
    assert client.get(f"http://127.0.0.1:{health}/ping").status_code == 200
    assert [client.get(path).status_code for path in ("/own", "/other")] == [503, 404]
    with client.stream("GET", "/stream") as response:
        chunks = response.iter_raw()
        assert next(chunks) == b"loaded"
        (tmp_path / "go-on").touch()
        assert list(chunks) == [b"!"]
    sdk_host.process.terminate()
    sdk_host.process.wait(60)
    assert "shut down" in sdk_host.log


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (APP, "no weights"),
        ("raise KeyError('MODEL')", "KeyError: 'MODEL'"),
        ("import sys; sys.exit('set MODEL first')", "set MODEL first"),
        ("import os; os._exit(9)", "exited with 9"),
        ("app = 3", "main:app cannot be called"),
        ("def app(request): pass", "main:app is not an ASGI or WSGI application"),
    ],
    ids=["lifespan", "exception", "exit", "hard exit", "no application", "another kind"],
)
def test_a_failed_start_is_the_reply_to_every_request_and_to_a_check_of_ping(serve, tmp_path, source, expected):
    (tmp_path / "go").touch()
    client = serve(source, FAIL="1")
    assert settled(client) == 200
    for response in client.post("/x", content=b"x" * 10**6), client.get("/ping", headers={"User-Agent": "rpctl/1"}):
        assert (response.status_code, response.headers["X-Rpctl-Start-Failed"]) == (500, "1")
        assert expected in response.text


def test_a_wsgi_application_from_a_factory_is_served_and_its_responses_are_closed(serve, sdk_host):
    client = serve(
        """
        class Body(list):
            def close(self):
                print(f"closed {self}")
        def app(settings=None, debug=False):
            def wsgi(environ, start_response):
                start_response("201 Created" if environ["PATH_INFO"] == "/echo" else "404 Not Found", [])
                return Body([environ["wsgi.input"].read()])
            return wsgi
        """
    )
    assert settled(client) == 200
    response = client.post("/echo", content=b"hello")
    assert (response.status_code, response.text) == (201, "hello")
    until(lambda: "closed [b'hello']" in sdk_host.log)
