"""Takes the free kinds through create, update, an empty plan and destroy, and prints each difference as JSON."""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import runpod_iac as rpctl
from runpod_iac._engine.session import Session, Settings
from runpod_iac._kinds import KINDS, kind_of

STACK = """
[stack]
name = "{name}"
[secret.s]
value = "${{env.CONFORMANCE_VALUE}}"
description = "round {round}"
[registry.r]
username = "user{round}"
password = "${{env.CONFORMANCE_VALUE}}"
[template.t]
serverless = true
image = "ubuntu:2{round}.04"
disk = 1{round}
{container}
[endpoint.e]
template = "t"
workers.max = 0
{endpoint}
"""
ROUNDS = {
    "create": {
        "round": 2,
        "container": """command = ["echo", "a b"]\nports = ["80/http"]\nenv = { A = "${secret.s.ref}", B = "b" }""",
        "endpoint": 'gpu = ["L40S", "ADA_24"]\ncuda = ">=12.4"\ninit_timeout = "5m"\njob_timeout = "90s"',
    },
    "update": {"round": 4, "container": 'env.A = "a"', "endpoint": 'gpu = "ADA_24"\nscaling.request_count = 2'},
}
differences = []


@contextmanager
def step(what):
    try:
        yield
    except rpctl.RpctlError as error:
        differences.append(f"{what}: {error}")


def note(event):
    if event.type == "note" and event.address:
        differences.append(f"{event.address}: {event.message}")


def check_assumptions(api, ids):
    with step("the account"):
        if not api.get("/v2/account").get("id"):
            differences.append("GET /v2/account gives no id")
        if "serverlessWorkers" not in api.get("/v2/account/limits"):
            differences.append("GET /v2/account/limits gives no serverlessWorkers")
    for address, id in ids.items():
        with step(f"reading {address}"):
            kind = kind_of(address)
            listed, read = next((live for live in kind.list(api) if live.id == id), None), kind.get(api, id)
            if not listed or not read or listed.values != read.values:
                differences.append(f"{address}: its listing and its GET disagree")
            elif kind is KINDS["secret"] and not read.values.get("value"):
                differences.append(f"{address}: there is no valueLastUpdatedAt, so a rotation from outside is not seen")


def main(name):
    ids, api = {}, Session(Settings()).api()
    try:
        for what, parts in ROUNDS.items():
            os.environ["CONFORMANCE_VALUE"] = f"not-a-real-secret-{what}"
            Path("stack.toml").write_text(STACK.format(name=name, **parts))
            with step(what):
                rpctl.apply(rpctl.plan(rpctl.load()), on_event=lambda event: (note(event), remember(event, ids)))
                differences.extend(f"after {what}, still planned: {c}" for c in rpctl.plan(rpctl.load()).changes)
                check_assumptions(api, ids)
    finally:
        with step(f"destroy (run `rpctl destroy` in {Path.cwd()})"):
            rpctl.apply(rpctl.plan(rpctl.load(), destroy=True))
            differences.extend(f"{a}: still there after its delete" for a, id in ids.items() if kind_of(a).get(api, id))
    print(json.dumps(differences))


def remember(event, ids):
    if (event.type, event.action) == ("done", "create"):
        ids[event.address] = event.id


if __name__ == "__main__":
    main(sys.argv[1])
