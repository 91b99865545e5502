"""A stand-in for a Runpod host that shares nothing with the sandbox. It sets only Runpod's documented variables."""

import importlib.util
import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import venv
from collections import defaultdict
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from uv import find_uv_bin

from runpod_iac._code import carrier
from runpod_iac._code.bundle import Bundle, BundleFile, Pins
from tests.support.wheels import LOCAL_PYTHON, sdk_wheels, wheel_settings

KEY = "worker-key"
PATIENCE = 240
SDK_2_WHEELS = os.environ.get("RPCTL_TEST_SDK2_WHEELS")


def bundle_of(files, *pins, from_image=(), options=(), apt=(), setup=""):
    made = {name: BundleFile.of(textwrap.dedent(text).encode(), name.endswith(".sh")) for name, text in files.items()}
    return Bundle(made, Pins(tuple(pins), tuple(from_image), tuple(options)), tuple(apt), setup)


def carried(bundle, entry_field="", entry="", **more):
    more = {"digest": bundle.digest, "archive": None if "path" in more else bundle.archive} | more
    return carrier.env_of(carrier.Launch(entry_field=entry_field, entry=entry, **more))


def make_image(folder):
    """The python3 of an image that has pip and nothing else."""
    venv.create(folder, symlinks=True)
    # The Python that runs the tests may have been set up without pip.
    if pip := importlib.util.find_spec("pip"):
        (folder / f"lib/python{LOCAL_PYTHON}/site-packages/pip").symlink_to(Path(pip.origin).parent)
    else:
        subprocess.run([folder / "bin/python3", "-m", "ensurepip"], check=True, capture_output=True)
    return folder / "bin/python3"


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def processes_with(marker):
    """The ids of the processes whose env holds the text."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


class JobRoutes(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, body=None):
        content = json.dumps(body).encode() if body else b""
        with suppress(OSError):
            self.send_response(200 if body else 204)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def do_GET(self):
        assert self.headers["Authorization"] == KEY
        job = None
        if self.path.startswith("/job-take"):
            with suppress(queue.Empty):
                job = self.server.host.queues[int(re.search(r"start=(\d+)", self.path)[1])].get(timeout=0.1)
        self.answer(job and ([job] if "batch" in self.path else job))

    def do_POST(self):
        assert self.headers["Authorization"] == KEY
        _, verb, _, job_id = self.path.partition("?")[0].split("/")
        body, host = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.host
        if verb == "job-stream":
            host.chunks[job_id].append(body["output"])
        else:
            host.results[job_id] = body
        self.answer()


class ForeignHost:
    """Runs containers with `python` as their image. They share one temporary folder."""

    def __init__(self, folder, wheels=(), python=sys.executable):
        self.folder, self.python = Path(folder), Path(python)
        for name in ("tmp", "home"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        self.wheels = {k: v for k, v in wheel_settings(*wheels).items() if k.startswith("PIP_") or k == "UV_OFFLINE"}
        self.queues, self.results, self.chunks = [], {}, defaultdict(list)
        self.process, self._sent, self._log = None, 0, None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), JobRoutes)
        self._server.host = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        self._server.shutdown()
        self._server.server_close()

    def start(self, env, *words, is_queue=True, program=carrier.START):
        self.stop()
        # A late request from a process that has been killed must not take the next one's job.
        self.queues.append(queue.Queue())
        url = f"http://127.0.0.1:{self._server.server_address[1]}"
        for_queue = {
            "RUNPOD_WEBHOOK_GET_JOB": f"{url}/job-take/$ID?start={len(self.queues) - 1}",
            "RUNPOD_WEBHOOK_POST_OUTPUT": f"{url}/job-done/$RUNPOD_POD_ID/$ID?gpu=x",
            "RUNPOD_WEBHOOK_POST_STREAM": f"{url}/job-stream/$RUNPOD_POD_ID/$ID?gpu=x",
            "RUNPOD_WEBHOOK_PING": f"{url}/ping/$RUNPOD_POD_ID?gpu=x",
            "RUNPOD_AI_API_KEY": KEY,
            "RUNPOD_ENDPOINT_ID": "endpoint1",
        }
        base = {
            "PATH": f"{self.python.parent}:/usr/bin:/bin",
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "RUNPOD_POD_ID": "worker1",
            # The SDK's own checks dial public addresses. Those that a test registers still run.
            **{f"RUNPOD_SKIP_{what}": "true" for what in ("AUTO_SYSTEM_CHECKS", "GPU_CHECK")},
            "RPCTL_LISTEN_ON": "127.0.0.1",
        }
        descriptor, name = tempfile.mkstemp(dir=self.folder, suffix=".log")
        self._log = Path(name)
        with open(descriptor, "ab") as log:
            self.process = subprocess.Popen(
                [*program, *words],
                env=base | self.wheels | (for_queue if is_queue else {}) | env,
                cwd=self.folder / "home",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def run(self, env, *words):
        """The exit code of a pod's command."""
        return self.start(env, *words, is_queue=False).process.wait(PATIENCE)

    def stop(self):
        if process := self.process:
            self.process = None
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def send(self, given):
        self._sent += 1
        self.queues[-1].put({"id": f"job{self._sent}", "input": given})
        return f"job{self._sent}"

    def result(self, job_id):
        until(lambda: job_id in self.results or self.process.poll() is not None)
        assert job_id in self.results, self.log
        return self.results[job_id]

    def ask(self, **given):
        return self.result(self.send(given))


@cache
def real_pins(*requirements, wheels=None):
    """What the local Python needs for these, from the folder of real wheels."""
    words = [find_uv_bin(), "pip", "compile", "-", "--no-index", "--no-cache", "--no-header", "--no-annotate", "-q"]
    env = wheel_settings(wheels or sdk_wheels()) | {"UV_PYTHON": sys.executable}
    return tuple(subprocess.check_output(words, input="\n".join(requirements), env=env, text=True).split())
