"""Planted secrets must show in no output and no file."""

import json

import pytest

from tests.support.stacks import ENDPOINT
from tests.support.world import problem

STACK = """
[secret.s]
value = "${file:key.pem}"
[registry.r]
username = "me"
password = "${env.PASSWORD}"
[endpoint.api]
image = "acme/app:${env.TAG}"
gpu = "ADA_24"
registry = "r"
command = ["serve", "--token", "${env.TOKEN}", "${env.PASSWORD}"]
env = { URL = "postgres://me:${env.PASSWORD}@db", TOKEN = "${env.TOKEN}" }
check = { input = { token = "${env.TOKEN}" } }
"""


def plant(world, round):
    world.env(PASSWORD=f'MARKER"pass\\word {round}', TOKEN=f"MARKERtoken{round}é", TAG=f"MARKERtag{round}")
    world.write(f"-----BEGIN-----\nMARKERfileline{round}\n-----END-----\n", "key.pem")


def echo(status):
    def handler(request, forward):
        said = f"{request.headers['authorization']} {request.content.decode()} {json.loads(request.content)}"
        return problem(status, f"invalid request: {said}")

    return handler


@pytest.mark.sampled(1)
@pytest.mark.parametrize("where", [[], ["--sandbox"]], ids=["api", "sandbox"])
def test_through_a_whole_life(world, where):
    world.write(STACK)
    said = []
    for round in (1, 2):
        plant(world, round)
        for command in (
            "validate",
            "plan",
            "plan --json",
            "plan --markdown --out plan.json",
            "apply plan.json --json",
            "history --json",
            "state show endpoint.api",
            "status",
        ):
            said.append(world.ok(*command.split(), "-v", *where).text)
    world.write(ENDPOINT + 'env.TOKEN = "plain"')
    said.append(world.ok("apply", "--yes", "-v", *where).text)
    assert "MARKER" not in "".join(said) + world.on_disk(but=["key.pem"])


@pytest.mark.sampled(4)
@pytest.mark.parametrize("status", [400, 422, 500])
@pytest.mark.parametrize("path", ["/v2/serverless", "/v2/registries", "/v2/account/secrets"])
def test_when_an_error_echoes_the_request(world, path, status):
    world.write(STACK)
    plant(world, 1)
    world.on("POST", path, echo(status), times=None)
    results = [world.run("apply", "--yes", "-v", *flags) for flags in ([], ["--json"])]
    assert all("invalid request" in result.err for result in results)
    assert "MARKER" not in "".join(result.text for result in results) + world.on_disk(but=["key.pem"])


def test_when_an_error_echoes_an_env_value_that_is_only_carried_through(world):
    world.deploy(ENDPOINT + "env.A = 1")
    world.edit_live("endpoint.api", env={"A": "1", "THEIRS": "MARKERconsole"})
    world.edit("A = 1", "A = 2")
    world.on("PATCH", ".*", echo(400))
    result = world.run("apply", "--yes")
    assert "invalid request" in result.err
    assert "MARKER" not in result.text


def test_when_a_failed_check_quotes_them(world):
    world.write(STACK.replace("token = ", "fail = "))
    plant(world, 1)
    result = world.run("apply", "--yes")
    assert "the job failed: (secret)" in result.err
    assert "MARKER" not in result.text


def test_a_secret_has_no_quick_hash_in_the_state(world):
    from runpod_iac._state.hashes import plain_hash

    world.env(TOKEN="guessable")
    world.deploy(ENDPOINT + 'env.T = "${env.TOKEN}"')
    assert world.state()["resources"]["endpoint.api"]["fields"]["env.T"].startswith("scrypt:")
    assert plain_hash("guessable") not in world.on_disk()


def test_a_plan_of_many_unchanged_secrets_takes_one_slow_hash(world):
    from runpod_iac._state import hashes

    world.env(**{f"S{n}": f"secret-{n}" for n in range(20)})
    world.deploy("".join(f'[secret.s{n}]\nvalue = "${{env.S{n}}}"\n' for n in range(20)))
    calls, real = [], hashes.fingerprint
    world.patch.setattr(hashes, "fingerprint", lambda *arguments: calls.append(1) or real(*arguments))
    assert (world.changes(), len(calls)) == ({}, 1)
    world.env(S7="rotated")
    assert list(world.changes()) == ["secret.s7"]
