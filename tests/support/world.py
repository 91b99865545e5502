"""A folder, a simulated account and the real command line, in one process and with no waiting."""

import functools
import io
import json
import os
import re
import tempfile
import textwrap
import threading
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest
import typer

from runpod_iac._address import Address
from runpod_iac._api import client
from runpod_iac._api.answers import json_object
from runpod_iac._cli import app
from runpod_iac._cli.app import build, run
from runpod_iac._clock import SkippingClock
from runpod_iac._deploy import session
from runpod_iac._sandbox import Sandbox, Settings
from runpod_iac._state import hashes
from tests.support.openapi import Checked

ORIGIN = "http://127.0.0.1:9"
API_KEY = "rpa_MARKERapikey0123456789"
COLLECTIONS = {
    "secret": "account/secrets",
    "registry": "registries",
    "ecr_delegation": "registries/delegations",
    "volume": "network-volumes",
    "global_volume": "global-volumes",
    "template": "templates",
    "endpoint": "serverless",
    "pod": "pods",
    "cluster": "clusters",
}


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    def json(self):
        return json.loads(self.out)

    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Sent(NamedTuple):
    method: str
    path: str
    body: dict | None


def problem(status, detail, **headers):
    return httpx.Response(status, json={"title": "Error", "status": status, "detail": detail}, headers=headers)


def refuse(status, detail="refused"):
    """A handler for `World.on`."""
    return lambda request, forward: problem(status, detail)


@functools.cache
def _built_once(only=None):
    """The command line's parser. Building it takes a quarter of a small command's time."""
    return typer.main.get_command(build(only))


_decoded_once = functools.lru_cache(maxsize=64)(json_object)


def _json_object(content, **options):
    """Nearly every command reads the same large list of GPUs, which takes a tenth of a small command's time."""
    return (_decoded_once if content.startswith(b'{"gpus"') else json_object)(content, **options)


class World(httpx.BaseTransport):
    """Every request and response is checked against the OpenAPI document, when that is at hand."""

    def __init__(self, folder=None, *, run_code=False, **settings):
        self._temporary = None if folder else tempfile.TemporaryDirectory()
        self.folder = Path(folder or self._temporary.name)
        self.clock = SkippingClock()
        self.sandbox = Sandbox(Settings(**settings), self.clock, run_code=run_code)
        self.settings = self.sandbox.settings
        self.patch = pytest.MonkeyPatch()
        self.requests = []
        """Those of the last command."""
        self._checked = Checked(self.sandbox)
        self._hooks = []
        self._lock = threading.Lock()

    def __enter__(self):
        self.patch.chdir(self.folder)
        self.patch.setattr(session, "network", lambda: (self, self.clock))
        self.patch.setattr(hashes, "SCRYPT_COST", 4)
        self.patch.setattr(app, "build", _built_once)
        self.patch.setattr(client, "json_object", _json_object)
        # Only a power cut would show the difference, and the tests of that put their own `fsync` here.
        self.patch.setattr(os, "fsync", lambda descriptor: None)
        self.env(RUNPOD_API_KEY=API_KEY, RUNPOD_API_BASE_URL=ORIGIN, RPCTL_POD_URL=ORIGIN + "/proxy/{id}-{port}")
        return self

    def __exit__(self, *exception):
        self.sandbox.shut_down()
        self.patch.undo()
        if self._temporary:
            self._temporary.cleanup()
        assert not self._checked.violations

    # The network

    def on(self, method, path, handler, times=1):
        """Answer matching requests with `handler(request, forward)`. Both patterns are whole regular expressions."""
        self._hooks.append([method, path, handler, float("inf") if times is None else times])

    def heal(self):
        self._hooks.clear()

    def handle_request(self, request):
        try:
            body = json.loads(request.read())
        except ValueError:
            body = None
        with self._lock:
            self.requests.append(Sent(request.method, request.url.path, body))
            for hook in self._hooks:
                if hook[3] and re.fullmatch(hook[0], request.method) and re.fullmatch(hook[1], request.url.path):
                    hook[3] -= 1
                    break
            else:
                hook = None
        if hook:
            return hook[2](request, lambda other=request: self._checked.handle_request(other))
        return self._checked.handle_request(request)

    def close(self):
        pass

    @property
    def writes(self):
        return [sent for sent in self.requests if sent.method != "GET" and sent.path.startswith("/v2/")]

    # The account

    def all(self, kind):
        return self.sandbox.objects(COLLECTIONS[kind])

    def one(self, kind):
        (only,) = self.all(kind)
        return only

    def live(self, address, stage="default"):
        id = self.state(stage)["resources"][address]["id"]
        return next(each for each in self.all(Address(address).kind) if each["id"] == id)

    def console(self, method, path, body=None):
        response = self.sandbox.call(method, path, body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def edit_live(self, address, **body):
        kind = Address(address).kind
        return self.console("PATCH", f"/v2/{COLLECTIONS[kind]}/{self.live(address)['id']}", body)

    # The folder

    def env(self, **variables):
        for name, value in variables.items():
            self.patch.delenv(name, raising=False) if value is None else self.patch.setenv(name, value)

    def write(self, text, file="stack.toml"):
        """The main file is given a [stack] named `app` if it has none."""
        text = textwrap.dedent(text).lstrip("\n")
        if file == "stack.toml" and "[stack]" not in text:
            text += '\n[stack]\nname = "app"\n'
        (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / file).write_text(text, encoding="utf-8")

    def edit(self, old, new, file="stack.toml"):
        text = (self.folder / file).read_text(encoding="utf-8")
        assert old in text
        (self.folder / file).write_text(text.replace(old, new), encoding="utf-8")

    def state_path(self, stage="default"):
        return self.folder / ".rpctl" / f"stack.{stage}.state.json"

    def state(self, stage="default"):
        return json.loads(self.state_path(stage).read_text())

    def on_disk(self, but=()):
        """The text of every file in the folder."""
        files = (path for path in self.folder.rglob("*") if path.is_file() and path.name not in but)
        return "\n".join(path.read_text(errors="replace") for path in files)

    # The command line

    def run(self, *arguments):
        self.requests = []
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            code = run([str(argument) for argument in arguments])
        result = Result(code, out.getvalue(), err.getvalue())
        assert "a bug in rpctl" not in result.text, result.text
        return result

    def ok(self, *arguments):
        result = self.run(*arguments)
        assert result.code == 0, result.text
        return result

    def refused(self, *arguments):
        """The error text of a command that exits 1 and writes nothing."""
        result = self.run(*arguments or ("apply", "--yes"))
        assert (result.code, self.writes) == (1, []), result.text
        return result.err

    def changes(self, *arguments):
        return {change["address"]: change for change in self.ok("plan", "--json", *arguments).json()["changes"]}

    def apply(self, *arguments):
        """Apply, and see that the next plan is empty. `requests` is left holding those of the apply."""
        result = self.ok("apply", "--yes", *arguments)
        requests = self.requests
        assert self.changes(*(a for a in arguments if a not in ("--skip-checks", "--no-rollback", "--json"))) == {}
        self.requests = requests
        return result

    def deploy(self, text, *arguments):
        self.write(text)
        return self.apply(*arguments)
