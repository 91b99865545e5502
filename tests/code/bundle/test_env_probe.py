"""The question of `doctor --probe` about the size of an endpoint's env."""

import json

import httpx
import pytest

from runpod_iac._code.carrier import MAX_SIZE_IN_ENV, Launch, env_of
from runpod_iac._commands.doctor.probe.env_size import NEEDED_KB
from tests.commands.doctor.helpers import examine, named, said
from tests.support.world import problem

NAME = "probe.endpoint.env-size"


@pytest.fixture
def probe(world):
    def run(limit, too_large):
        def handler(request, forward):
            return too_large(request, forward) if len(request.content) > limit else forward()

        world.settings.creates_paused = True
        world.on("PATCH", "/v2/serverless/.*", handler, times=None)
        checks = examine(world, "--probe")
        assert world.all("endpoint") == named(checks, "fail") == []
        assert sum("PART_0" in ((sent.body or {}).get("env") or {}) for sent in world.writes) == 4
        return checks

    return run


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("limit", "status", "verdict", "words"),
    [
        (1 << 20, 413, "ok", "It takes 1000 KB of env."),
        (300_000, 500, "ok", "It takes 256 KB of env. 400 KB is refused: 500"),
        (65_536, 400, "warn", "It takes 64 KB of env. 80 KB is refused: 400"),
    ],
)
def test_it_finds_the_limit_in_four_writes(probe, limit, status, verdict, words):
    checks = probe(limit, lambda request, forward: problem(status, "too much"))
    assert NAME in named(checks, verdict)
    assert words in said(checks, NAME)


def test_env_that_is_cut_short_is_not_taken(probe):
    def cut(request, forward):
        body = {"env": {key: value[:20_000] for key, value in json.loads(request.content)["env"].items()}}
        return forward(httpx.Request("PATCH", request.url, headers={"authorization": "Bearer x"}, json=body))

    assert "16 KB of env. 24 KB is accepted, but does not read back whole" in said(probe(20_000, cut), NAME)


def test_the_size_that_it_asks_for_holds_the_largest_bundle_and_the_bootstrap():
    env = env_of(Launch(digest="0" * 64, archive=bytes(MAX_SIZE_IN_ENV * 3 // 4)))
    assert sum(map(len, env.values())) <= NEEDED_KB * 1000
