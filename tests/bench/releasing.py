"""What a checked release of many endpoints spends of Runpod's quota, in real time and over HTTP."""

import json
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import httpx

from runpod_iac._sandbox import Sandbox, Settings, server
from tests.bench import processes
from tests.bench.served import RPCTL, bare_environ
from tests.bench.trials import LATENCY_MS

ENDPOINTS, QUOTA = 50, 180
_QUEUE = 'check = { input = { n = 1 }, contains = "worker:${var.tag}" }'
_BALANCER = 'type = "load-balancer"\ncheck = { path = "/ping", contains = "worker:${var.tag}" }'


class Scene(NamedTuple):
    title: str
    check: str
    least: int
    cold_start: float
    stale_for: float
    """For how long the old release's workers go on answering."""


SCENES = (
    Scene("queues with no old worker running, 20 s cold starts", _QUEUE, 0, 20, 0),
    Scene("queues whose old workers answer for 30 s, 20 s cold starts", _QUEUE, 0, 20, 30),
    Scene("such queues with `workers.min = 1`", _QUEUE, 1, 20, 30),
    Scene("load balancers whose old workers answer for 30 s, 20 s cold starts", _BALANCER, 0, 20, 30),
)


class _Counter(httpx.BaseTransport):
    """Counts requests to the API. On Runpod, jobs and load balancers are on other hosts, outside its quota."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.paths: list[str] = []

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.path.startswith("/v2/"):
            self.paths.append(request.url.path)
        return self._sandbox.handle_request(request)


def requests_of(scene: Scene) -> int:
    """Of the whole command, with its plan. The checks pass only on an answer that names the new image."""
    sandbox = Sandbox(Settings(worker_quota=None, cold_start=0))
    counter = _Counter(sandbox)
    with (
        tempfile.TemporaryDirectory(prefix="rpctl-bench-") as folder,
        server.serve(counter, 0, LATENCY_MS / 1000) as listening,
    ):
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        environ = bare_environ() | {"HOME": folder, "RUNPOD_API_BASE_URL": listening.url, "RUNPOD_API_KEY": "bench-key"}
        Path(folder, "stack.toml").write_text(
            '[stack]\nname = "bench"\n[vars]\ntag = "v1"\n'
            f"[endpoint.e]\nfor_each = {json.dumps([f'i{index}' for index in range(ENDPOINTS)])}\n"
            'image = "ghcr.io/acme/worker:${var.tag}"\ngpu = "ADA_24"\n'
            f"workers = {{ min = {scene.least}, max = 2 }}\n{scene.check}\n"
        )

        def apply(tag: str) -> None:
            usage = processes.run([*RPCTL, "apply", "--yes", f"--var=tag={tag}"], Path(folder), environ)
            if usage.code:
                raise SystemExit(f"The release of {tag} exited with {usage.code}:\n{usage.output[-3000:]}")

        try:
            apply("v1")
            sandbox.settings.cold_start, sandbox.settings.stale_for = scene.cold_start, scene.stale_for
            counter.paths.clear()
            apply("v2")
        finally:
            listening.shutdown()
    return len(counter.paths)
