"""The page on releases and the example workflows, run as they are written."""

import re
import shlex
from contextlib import closing

import pytest

import runpod_iac
from tests.deploy.pins.mocks import Registry
from tests.deploy.pins.stacks import pinned
from tests.docs.test_examples import ROOT, follow
from tests.support.git import new_origin

WORKFLOWS = ROOT / "examples/github-actions"


@pytest.fixture
def origin(world, tmp_path_factory):
    with new_origin(tmp_path_factory.mktemp("origin"), "path") as made:
        made.clone(world.folder)
        yield made


def commands_of(workflow, tag=""):
    text = (WORKFLOWS / workflow).read_text().replace("${TAG}", tag).replace("$STAGE", "pr-7")
    return [shlex.split(line) for line in re.findall(r"(?m)^ +(?:run: exec )?rpctl ([^>\n]+)", text)]


@pytest.mark.slow
def test_the_page_on_releases(world):
    assert follow(world, (ROOT / "docs/releases.md").read_text()) >= 10


@pytest.mark.slow
def test_the_workflows(world, origin):
    world.settings.worker_quota = None
    world.write((WORKFLOWS / "stack.toml").read_text())
    (plan,), (drift,) = commands_of("plan.yml", "abc"), commands_of("drift.yml")
    assert "1 to create" in world.ok(*plan).out
    for command in [*commands_of("apply.yml", "abc"), *commands_of("preview.yml", "def"), drift]:
        world.ok(*command)
    live = {each["name"].partition("--")[0]: each for each in world.all("endpoint")}
    assert {name: each["image"][-3:] for name, each in live.items()} == {
        "chat-staging-api": "abc",
        "chat-prod-api": "abc",
    }

    world.console("PATCH", f"/v2/serverless/{live['chat-prod-api']['id']}", {"workers": {"max": 4}})
    assert world.run(*drift).code == 2
    staging, production = commands_of("apply.yml", "next")
    world.ok(*staging)
    assert "drift" in world.refused(*production)


def test_the_workflows_need_one_secret():
    text = "".join(path.read_text() for path in WORKFLOWS.iterdir())
    assert set(re.findall(r"\{\{ secrets\.(\w+)", text)) == {"RUNPOD_API_KEY"}


@pytest.mark.slow
@pytest.mark.parametrize("shared", ["staging", "prod"])
def test_promotion_between_stages_that_keep_their_state_apart(world, origin, shared):
    world.ok("init")
    world.edit(f"\n[stage.{shared}]\n", f'\n[stage.{shared}]\nstack.state = "git"\n')
    hints = re.findall(r"(?m)^# .*rpctl (apply .*)", (world.folder / "stack.toml").read_text())
    for hint in hints:
        world.ok(*hint.split(), "--yes")
    assert [each["image"][-3:] for each in world.all("endpoint")] == [":v2", ":v2"]
    assert not world.state_path(shared).exists()
    assert world.changes("--stage", "prod") == {}


def test_a_moved_tag_is_in_the_history_and_the_python_api_promotes_the_tested_digest(world, origin):
    stages = '[stage.staging]\n[stage.prod]\nstack.state = "git"\n'
    with closing(Registry()) as registry:
        first = registry.push("acme/app:v1")
        world.deploy(pinned(registry) + stages, "--stage", "staging")
        second = registry.push("acme/app:v1")
        world.apply("--stage", "staging")
        registry.push("acme/app:v1")
        runpod_iac.apply(runpod_iac.plan(runpod_iac.load(stage="prod", vars_from="staging")))
    assert [each["image"] for each in world.all("endpoint")] == [second, second]
    ((field,),) = (each["fields"] for each in world.ok("history", 2, "--stage", "staging", "--json").json()["changes"])
    assert (field["before"], field["after"]) == (first.replace("@", ":v1@"), second.replace("@", ":v1@"))
