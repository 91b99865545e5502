"""`rpctl sandbox serve` in a process of its own, with no quota and no rate limit."""

import os
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

RPCTL = [os.path.join(sysconfig.get_path("scripts"), "rpctl")]
PAGE_SIZE = 1000
_LISTINGS = {"templates": "templates", "serverless": "endpoints"}


def bare_environ() -> dict[str, str]:
    """No keys, proxies or settings of the person who runs the benchmark."""
    return {name: os.environ[name] for name in ("PATH", "LANG", "TMPDIR", "PYTHONPATH") if name in os.environ}


class Server:
    def __init__(self, variables: dict[str, str], client: httpx.Client) -> None:
        self.variables = variables
        self._client = client

    def requests(self, which: str = "total") -> int:
        return self._client.get("/_sandbox/stats").json()[which]

    def names_by_id(self) -> dict[str, str]:
        found = {}
        for collection, key in _LISTINGS.items():
            query = {"limit": PAGE_SIZE}
            while True:
                page = self._client.get(f"/v2/{collection}", params=query).raise_for_status().json()
                found |= {each["id"]: each["name"] for each in page[key]}
                if not (cursor := page["pagination"].get("nextCursor")):
                    break
                query["cursor"] = cursor
        return found

    def drain(self) -> None:
        """Wait for the requests of a client that was killed to take effect."""
        seen = None
        while seen != (seen := self.requests()):
            time.sleep(0.5)


@contextmanager
def serving(latency_ms: int) -> Iterator[Server]:
    command = [*RPCTL, "sandbox", "serve", "--port", "0", "--latency", f"{latency_ms}ms", "--worker-quota", "0"]
    with subprocess.Popen(
        command, env=bare_environ(), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            lines = [process.stdout.readline().strip().removeprefix("export ") for _ in range(3)]
            if not all(lines):
                raise SystemExit("`rpctl sandbox serve` did not start; run it by hand to see why.")
            variables = {name: value.strip("'") for name, value in (line.split("=", 1) for line in lines)}
            headers = {"Authorization": f"Bearer {variables['RUNPOD_API_KEY']}"}
            url = variables["RUNPOD_API_BASE_URL"]
            with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
                yield Server(variables, client)
        finally:
            process.terminate()
