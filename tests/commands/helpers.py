"""Stacks, log streams and real processes for the tests of the operating commands."""

import json
import threading
import time

import httpx

from tests.support import process

ENDPOINT = """
[endpoint.api]
image = "acme/api:v1"
gpu = "ADA_24"
workers = { min = 1, max = 2 }
"""
POD = """
[pod.box]
image = "acme/box:v1"
gpu = "RTX 4090"
ssh = true
ports = ["22/tcp", "8000/http"]
"""
LOGS = r"/v2/.*/logs"
_PATIENCE = 60


def task(command="echo hello", extra="", image="acme/train:v1", gpu='"RTX 4090"'):
    return f'[task.train]\nimage = "{image}"\ngpu = {gpu}\ncommand = {json.dumps(command)}\n{extra}\n'


def event(id, line, source="container"):
    return f"id: {id}\ndata: {json.dumps({'ts': id.partition('/')[0], 'source': source, 'line': line})}\n\n"


def stream(*chunks, then="end"):
    """After its chunks the stream ends, breaks, or like Runpod's stays open and sends comments."""

    def content():
        yield from (chunk if isinstance(chunk, bytes) else chunk.encode() for chunk in chunks)
        if then == "break":
            raise httpx.ReadError("connection reset")
        for _ in range(_PATIENCE * 20 if then == "stay" else 0):
            time.sleep(0.05)
            yield b": keep-alive\n\n"

    return httpx.Response(200, headers={"Content-Type": "text/event-stream"}, content=content())


def edited(change):
    """A handler that lets `change` edit the sandbox's answer."""

    def handler(request, forward):
        body = json.loads(forward().read())
        change(body)
        return httpx.Response(200, json=body)

    return handler


def lost(request, forward):
    forward()
    raise httpx.ReadTimeout("timed out")


def until(condition):
    deadline = time.monotonic() + _PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Running:
    """The real process. `text` grows with what it prints."""

    def __init__(self, folder, variables, *arguments):
        self.process = process.start(folder, variables, *arguments)
        self._lines = []
        self._readers = [
            threading.Thread(target=self._read, args=[pipe], daemon=True)
            for pipe in (self.process.stdout, self.process.stderr)
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, pipe):
        with pipe:
            for line in pipe:
                self._lines.append(line)

    @property
    def text(self):
        return "".join(self._lines)

    def sees(self, text, times=1):
        until(lambda: self.text.count(text) >= times or not any(reader.is_alive() for reader in self._readers))
        assert self.text.count(text) >= times, self.text

    def end(self, number=None):
        if number:
            self.process.send_signal(number)
        code = self.process.wait(_PATIENCE)
        for reader in self._readers:
            reader.join()
        assert "Traceback" not in self.text and "a bug in rpctl" not in self.text, self.text
        return code
