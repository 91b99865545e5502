"""The recipe for importing an account and splitting it into stages, run as it is written."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.stacks import ENDPOINT
from tests.support.world import World

PAGE = (Path(__file__).parents[2] / "docs/migrating.md").read_text().partition("## Renaming a resource")[0]


@pytest.fixture
def account(tmp_path):
    (tmp_path / "acme").mkdir()
    with World(tmp_path / "acme") as world:
        world.console("POST", "/v2/account/secrets", {"name": "HF_TOKEN", "value": "example"})
        volume = world.console("POST", "/v2/network-volumes", {"name": "models", "size": 100, "dataCenter": "EU-RO-1"})
        for name, tag, most in (("chat", "1.4", 4), ("chat-test", "1.5", 1)):
            endpoint = {
                "name": name,
                "type": "QUEUE",
                "image": f"acme/chat:{tag}",
                "gpu": {"pools": ["ADA_24"]},
                "workers": {"min": 0, "max": most},
                "scaling": {"type": "QUEUE_DELAY", "queueDelay": 4},
                "timeout": 300_000,
                "networkVolumes": [volume["id"]],
                "env": {"HF_TOKEN": "{{ RUNPOD_SECRET_HF_TOKEN }}", "DATABASE_URL": f"postgres://u:{name}-pass@db/x"},
            }
            world.console("POST", "/v2/serverless", endpoint)
        yield world


def test_the_recipe_ends_in_empty_plans_and_writes_nothing_to_runpod(account):
    before, commands = [account.all(kind) for kind in ("endpoint", "volume", "secret")], 0
    for language, text in re.findall(r"```(toml|console)\n(.*?)```", PAGE, re.DOTALL):
        if 'name = "platform"' in text:
            account.write(text, "platform.toml")
            account.edit(re.search(r"\[stage.prod.volume.models\].*?\n\n", PAGE, re.DOTALL)[0], "")
            continue
        if language == "toml":
            account.write(text)
            continue
        for command, *shown in (part.splitlines() for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
            result, commands = account.ok(*shlex.split(command)[1:]), commands + 1
            assert account.writes == []
            assert "state mv" not in command or result.err == ""
            for line in shown:
                assert re.search(".*".join(map(re.escape, line.split("..."))), result.text), (line, result.text)
    assert commands >= 11
    account.edit('[stage.staging.moved]\n"endpoint.chat-test" = "endpoint.chat"\n', "")
    for stage, name in (("prod", "chat"), ("staging", "chat-test")):
        account.ok("plan", "--detailed-exitcode", "--stage", stage)
        assert account.live("endpoint.chat", stage)["name"] == name
    assert [account.all(kind) for kind in ("endpoint", "volume", "secret")] == before


NAMED = ENDPOINT + 'name = "api"\n'
MOVED = NAMED.replace("endpoint.api", "endpoint.chat") + '[moved]\n"endpoint.api" = "endpoint.chat"\n[stage.prod]\n'


@pytest.mark.parametrize(
    ("stack", "said"),
    [
        (MOVED, 'set name = "api" under [stage.prod.endpoint.chat]'),
        ('[endpoint.api]\nexisting = "api"\n[stage.prod]\n', "so its next apply forgets it"),
        (NAMED + '[stage.prod]\nendpoint.api.name = "api"\n', "The stage default still declares endpoint.api"),
    ],
    ids=["moved and renamed", "existing", "still declared"],
)
def test_a_hand_over_says_what_the_next_applies_would_do(world, stack, said):
    world.deploy(NAMED)
    world.write(stack)
    warnings = world.ok("state", "mv", "endpoint.api", "--to-stage", "prod").err
    assert (said in warnings, "plans a delete" in warnings) == (True, False)


@pytest.mark.parametrize(
    "setting", ["[stage.default.endpoint.api]\nenabled = false", '[stack]\nname = "app"\nrequire_stage = true']
)
def test_either_remedy_ends_the_warning_of_a_copy(world, setting):
    world.deploy(NAMED)
    world.write(NAMED + '[stage.prod]\nendpoint.api.name = "api"\n' + setting)
    assert world.ok("state", "mv", "endpoint.api", "--stage", "default", "--to-stage", "prod").err == ""
