"""The commands in the manual. Those in `console` blocks are run, and all are checked against the parser."""

import re
import shutil
import subprocess

import pytest
import typer

from runpod_iac._cli.app import build
from tests.docs.test_examples import PAGES, ROOT, follow
from tests.support.git import IDENTITY, STATE_REF, git, new_origin
from tests.support.world import refuse

PRODUCTION = """
[stack]
name = "chat"
remember = ["tag"]

[vars]
tag = { required = true }

[secret.hf_token]
value = "${env.HF_TOKEN}"

[endpoint.api]
image = "ghcr.io/acme/chat:${var.tag}"
gpu = "L40S"
workers = { min = 1, max = 2 }
env.HF_TOKEN = "${secret.hf_token.ref}"

[pod.box]
image = "ghcr.io/acme/box:v1"
gpu = "L40S"
env.HF_TOKEN = "${secret.hf_token.ref}"

[stage.prod]
"""


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def section(name, heading):
    return re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", page(name))[1]


def test_every_command_and_option_in_the_docs_exists():
    root = typer.main.get_command(build())
    text = "\n".join(each.read_text() for each in PAGES)
    lines = re.findall(r"(?m)(?:`|^\$ |^(?=rpctl [^\n]* --))rpctl ([a-z][^`#|\n]*)", text)
    assert len(lines) > 100
    for line in lines:
        command, words = root, line.partition(" -- ")[0].split()
        while words and hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        options = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= options, line


def test_the_page_on_the_command_line_names_every_command():
    for name, command in typer.main.get_command(build()).commands.items():
        for words in [f"{name} {inner}" for inner in getattr(command, "commands", ())] or [name]:
            assert re.search(rf"`{words}[ `]", page("cli")), words


@pytest.mark.parametrize(
    ("name", "heading"),
    [
        ("apply", "Planning and applying"),
        ("tasks", "Tasks"),
        ("stack-file", "Modules"),
        ("state", "Using another stack's outputs"),
    ],
)
def test_an_example_runs(world, name, heading):
    assert follow(world, section(name, heading)) >= 1


@pytest.mark.slow
def test_the_page_on_operating(world):
    before, after = page("operating").split("## Keeping a change from the console")
    assert follow(world, before) == 6
    world.edit_live("endpoint.api", workers={"min": 1, "max": 4})
    assert follow(world, after) == 3
    assert world.live("endpoint.api")["workers"]["max"] == 4


@pytest.mark.slow
def test_the_recipes_for_a_state_in_git(world, tmp_path_factory):
    both, repair = re.findall(r"```sh\n(.*?)```", section("state", "In git"), re.DOTALL)
    back_up, restore = both.splitlines()

    def shell(script):
        script = f'git() {{ command git {" ".join(IDENTITY)} "$@"; }}\n{script}'
        script = script.replace("../repair", str(tmp_path_factory.mktemp("repair")))
        subprocess.run(["sh", "-ec", script], cwd=world.folder, check=True, capture_output=True)

    with new_origin(tmp_path_factory.mktemp("origin"), "path") as origin:
        origin.clone(world.folder)
        world.env(HF_TOKEN="the-old-value")
        world.deploy(PRODUCTION.replace("[stack]", '[stack]\nstate = "git"'), "--stage", "prod", "--var", "tag=v1")
        shell(back_up)
        git(world.folder, "push", "origin", "--delete", STATE_REF)
        shell(restore)
        assert world.changes("--stage", "prod") == {}

        shell(repair.replace("cp state.json.backup state.json", "echo damaged > state.json"))
        world.refused("plan", "--stage", "prod")
        shell(repair)
        world.apply("--stage", "prod", "--var", "tag=v1")
        assert len(world.all("endpoint")) == len(world.all("pod")) == 1


@pytest.fixture
def production(world):
    world.env(HF_TOKEN="the-old-value")
    world.deploy(PRODUCTION, "--stage", "prod", "--var", "tag=v1")
    return world


def handle(world, incident):
    assert follow(world, section("troubleshooting", incident)) >= 2


@pytest.mark.parametrize("incident", ["Find out what happened", "The bill is too high"])
def test_looking_into_an_incident_changes_nothing(production, incident):
    before = production.state("prod")
    handle(production, incident)
    assert production.state("prod") == before


def test_a_bad_release_is_taken_back(production):
    production.apply("--stage", "prod", "--var", "tag=v2-broken")
    handle(production, "A release is bad")
    assert production.one("endpoint")["image"].endswith(":v1")
    assert production.changes("--stage", "prod") == {}


def test_a_fix_from_the_console_is_kept(production):
    production.console("PATCH", f"/v2/serverless/{production.one('endpoint')['id']}", {"workers": {"min": 1, "max": 5}})
    handle(production, "You fixed something in the console")
    assert production.one("endpoint")["workers"]["max"] == 5
    assert production.changes("--stage", "prod") == {}


def test_nothing_holds_a_leaked_secret_afterwards(production):
    handle(production, "A secret has leaked")
    assert production.writes, "The pod should have been restarted."
    resources = production.ok("status", "--stage", "prod", "--json").json()["resources"]
    assert not any(resource["stale_secrets"] for resource in resources)
    assert production.changes("--stage", "prod") == {}


def test_an_unfinished_apply_is_finished(production):
    production.edit("[stage.prod]", '[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n[stage.prod]')
    production.edit("max = 2 }", 'max = 2 }\nvolumes = ["data"]')
    production.on("PATCH", "/v2/serverless/.*", refuse(400))
    assert production.run("apply", "--stage", "prod", "--yes").code == 4
    production.heal()
    handle(production, "An apply was killed, or exited 4 or 5")
    assert production.one("endpoint")["networkVolumes"] == [production.one("volume")["id"]]


def test_an_unfinished_release_can_be_abandoned(production):
    production.edit('gpu = "L40S"\nworkers', 'gpu = "L40S"\ncheck.input.prompt = "ping"\nworkers')
    assert production.run("apply", "--stage", "prod", "--var", "tag=v2-broken", "--no-rollback", "--yes").code == 4
    assert "`rpctl rollback --stage prod`" in page("troubleshooting")
    production.ok("rollback", "--stage", "prod", "--yes")
    assert production.one("endpoint")["image"].endswith(":v1")


def test_a_lost_state_is_rebuilt(production):
    ids = [production.one(kind)["id"] for kind in ("endpoint", "pod", "secret")]
    shutil.rmtree(production.folder / ".rpctl")
    handle(production, "The state is lost or damaged")
    assert [production.one(kind)["id"] for kind in ("endpoint", "pod", "secret")] == ids
