import json
import signal
import threading

import httpx
import pytest

from tests.commands.doctor.helpers import examine, named, rewriting, said
from tests.support.process import served, start
from tests.support.world import COLLECTIONS, refuse

ANY_CREATE = "/v2/(account/secrets|registries|templates|serverless)"


def account(world):
    return {kind: world.all(kind) for kind in COLLECTIONS}


@pytest.fixture(autouse=True)
def bystanders(world):
    """Objects of the user's own, which no probe may touch."""
    world.settings.creates_paused = True
    world.console("POST", "/v2/templates", {"name": "rpctl-probe-mine", "image": "a:1"})
    world.console("POST", "/v2/account/secrets", {"name": "rpctl-probe", "value": "v"})
    return account(world)


@pytest.fixture
def probe(world, bystanders):
    def run():
        checks = examine(world, "--probe")
        assert account(world) == bystanders
        return checks

    return run


def editing(change):
    """A handler that passes the request's body through `change` on its way to Runpod."""

    def handler(request, forward):
        body = change(json.loads(request.content))
        return forward(httpx.Request(request.method, request.url, headers={"authorization": "Bearer x"}, json=body))

    return handler


def without(key):
    return editing(lambda body: {name: value for name, value in body.items() if name != key})


def losing_the_answer(request, forward):
    forward()
    raise httpx.ReadTimeout("no answer", request=request)


def test_the_sandbox_passes_within_one_minutes_requests_and_nothing_is_billed(world, probe):
    checks = probe()
    assert [name for name in checks if name.startswith("probe") and name not in named(checks, "ok")] == []
    assert "probe.endpoint.name-reuse" in checks
    assert len(world.requests) <= 180
    for sent in (sent for sent in world.requests if sent.method != "GET"):
        assert sent.path.startswith(("/v2/account/secrets", "/v2/registries", "/v2/templates", "/v2/serverless"))
        if (sent.method, sent.path) == ("POST", "/v2/serverless"):
            assert sent.body["workers"]["max"] == 0
        assert not any((sent.body or {}).get("workers", {}).get(key) for key in ("min", "max"))


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("method", "path", "handler", "name", "words"),
    [
        ("PATCH", "/v2/templates/.*", without("env"), "template.update", "env.REMOVED did not stick"),
        ("POST", "/v2/templates", without("ports"), "template.create", "ports did not stick"),
        (
            *("PATCH", "/v2/templates/.*", editing(lambda body: body if body.get("registry", 1) else {})),
            *("template.registry", "registry did not stick"),
        ),
        (
            *("PATCH", "/v2/serverless/.*", editing(lambda body: {"gpu": {"pools": ["ADA_24"]}} | body)),
            *("endpoint.scaling", "it also changed gpu"),
        ),
        ("PATCH", "/v2/serverless/.*", refuse(422), "endpoint.update", "refuses a request that rpctl sends"),
        (
            "GET",
            "/v2/account/secrets.*",
            rewriting(lambda b: b.pop("valueLastUpdatedAt", 0)),
            "secret.rotation",
            "miss",
        ),
        (
            *("GET", "/v2/templates", rewriting(lambda body: body["templates"][0].update(env={}))),
            *("template.listing", "disagree on env.KEPT"),
        ),
        (
            *("POST", "/v2/serverless", editing(lambda body: body | {"workers": {}})),
            *("endpoint.create", "in place of 0"),
        ),
        ("POST", "/v2/templates", refuse(503), "template.create", "Couldn't check"),
    ],
)
def test_it_fails_where_rpctl_would_be_wrong(world, probe, method, path, handler, name, words):
    world.on(method, path, handler, times=None)
    checks = probe()
    assert f"probe.{name}" in named(checks, "fail")
    assert words in said(checks, f"probe.{name}")


def null_is_ignored(body):
    return {key: value for key, value in body.items() if value is not None}


@pytest.mark.parametrize(
    ("method", "path", "handler", "name", "words"),
    [
        ("PATCH", "/v2/templates/.*", editing(null_is_ignored), "template.registry", 'null is ignored, and "" clears'),
        ("PATCH", "/v2/registries/.*", refuse(405), "registry.update", "cannot be changed in place"),
        (
            *("POST", "/v2/templates", editing(lambda body: body | {"ports": sorted(body.get("ports", []))})),
            *("template.order", "reorders ports"),
        ),
        (
            *("POST", "/v2/templates", editing(lambda body: body | {"disk": 15})),
            *("template.create", "stored disk in another form"),
        ),
        ("POST", "/v2/serverless", refuse(500), "endpoint.create", "leaves endpoints unchecked"),
        ("POST", "/v2/serverless", refuse(400, "over your workers quota"), "endpoint.create", "workers quota"),
        ("GET", "/jobs/.*", refuse(403), "endpoint.unknown-job", "host that takes jobs"),
    ],
)
def test_it_only_says_which_way_runpod_went_where_rpctl_copes(world, probe, method, path, handler, name, words):
    world.on(method, path, handler, times=None)
    checks = probe()
    assert (named(checks, "fail"), words in said(checks, f"probe.{name}")) == ([], True)


def test_a_full_quota_does_not_stop_it(world, probe):
    world.settings.worker_quota = 0
    assert "probe.endpoint.hardware" in named(probe(), "ok")


def test_a_key_that_may_not_write_fails_only_for_the_stacks_kinds(world, probe):
    world.settings.denied_scopes = {"secrets:write"}
    checks = probe()
    assert named(checks, "fail") == []
    assert {"probe.secret.create", "probe.template.registry"} <= {*named(checks, "skip")}
    world.write('[secret.s]\nvalue = "${env.S}"')
    assert named(probe(), "fail") == ["probe.secret.create"]


@pytest.mark.parametrize("lag", [0, 6])
def test_nothing_is_left_when_every_create_loses_its_answer(world, probe, lag):
    world.settings.list_lag = lag
    world.clock.ahead += lag
    world.on("POST", ANY_CREATE, losing_the_answer, times=None)
    assert named(probe(), "fail") == []


def test_a_delete_that_is_refused_at_first_is_tried_again(world, probe):
    world.on("DELETE", "/v2/registries/.*", refuse(400, "in use"), times=5)
    assert "probe.cleanup" in named(probe(), "ok")


def test_what_cannot_be_deleted_is_named_now_and_by_later_runs(world):
    world.on("DELETE", "/v2/account/secrets/.*", refuse(500), times=None)
    checks = examine(world, "--probe")
    _, left = world.all("secret")
    assert ("probe.cleanup" in named(checks, "fail"), left["id"] in said(checks, "probe.cleanup")) == (True, True)
    world.heal()
    checks = examine(world, "--probe")
    assert (named(checks, "fail"), said(checks, "leftovers").count("rpctl-probe")) == ([], 1)
    assert left["name"] in said(checks, "leftovers")
    assert left in world.all("secret")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_during_a_create(world, bystanders, number):
    started = threading.Event()

    def signalling(request, forward):
        response = forward()
        assert started.wait(60)
        process.send_signal(number)
        return response

    world.on("POST", "/v2/templates", signalling)
    with served(world) as variables, start(world.folder, variables, "doctor", "--probe", "--json") as process:
        started.set()
        out, _ = process.communicate(timeout=120)
    if number == signal.SIGKILL:
        assert world.all("template")[-1]["name"] in said(examine(world), "leftovers")
        return
    assert (process.returncode, account(world)) == (1, bystanders)
    assert [(check["name"], check["status"]) for check in json.loads(out)["checks"][-2:]] == [
        ("probe", "fail"),
        ("probe.cleanup", "ok"),
    ]
