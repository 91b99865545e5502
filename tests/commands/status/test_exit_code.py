"""`status --detailed-exitcode` finds drift with none of what an apply needs, and never for the lack of it."""

import shutil
import subprocess

import pytest

from tests.commands.helpers import ENDPOINT, POD, edited

GATE = ("status", "--detailed-exitcode")
STACK = """
[vars]
tag = "v1"
[secret.t]
value = "${env.TOKEN}"
[registry.r]
username = "${env.LOGIN}"
password = "${file:password.txt}"
[template.t]
image = "acme/api:${var.tag}"
serverless = true
env.FROM_TEMPLATE = "${env.TOKEN}"
[endpoint.api]
template = "t"
gpu = "ADA_24"
registry = "r"
command = "serve --key ${env.TOKEN}"
prune_env = true
env = { T = "${secret.t.ref}", A = "${env.TOKEN}", B = "${env.TOKEN:-none}", C = "x ${file:password.txt}" }
"""


def code(world, *arguments):
    result = world.run(*GATE, *arguments)
    assert world.writes == []
    return result.code


@pytest.fixture
def without_secrets(world):
    world.env(TOKEN="first-value", LOGIN="someone-special")
    world.write("the-password", "password.txt")
    world.deploy(STACK, "--var", "tag=v2")
    world.env(TOKEN=None, LOGIN=None)
    (world.folder / "password.txt").unlink()
    return world


def test_missing_secrets_and_variables_are_not_drift(without_secrets):
    result = without_secrets.ok(*GATE, "--json").json()
    assert result["notes"] == []
    assert set(result) == {
        *("format_version", "stack", "stage", "resources", "leftovers", "notes"),
        *("hourly_cost", "monthly_cost", "other_stages", "tasks"),
    }


@pytest.mark.sampled(2)
@pytest.mark.parametrize("key", ["A", "B", "C", "T", "FROM_TEMPLATE", "EXTRA"])
def test_a_changed_env_value_is_found_without_its_secret(without_secrets, key):
    world = without_secrets
    world.edit_live("endpoint.api", env=world.one("endpoint")["env"] | {key: "none"})
    assert code(world) == 2


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("address", "body"),
    [
        ("secret.t", {"value": "other"}),
        ("endpoint.api", {"args": "serve"}),
        ("endpoint.api", {"image": "acme/api:v3"}),
        ("endpoint.api", {"image": "acme/api:v1"}),
        ("endpoint.api", {"workers": {"max": 1}}),
    ],
)
def test_other_drift_is_found_without_secrets(without_secrets, address, body):
    without_secrets.edit_live(address, **body)
    assert (code(without_secrets), code(without_secrets, address), code(without_secrets, "template.*")) == (2, 2, 0)
    without_secrets.ok("status")


def test_a_missing_resource_counts_and_an_edit_does_not(world):
    world.deploy(ENDPOINT)
    world.write(ENDPOINT.replace("v1", "v2") + POD)
    assert code(world) == 0
    world.write(ENDPOINT + '[volume.v]\nexisting = "gone"\n')
    assert code(world) == 2
    world.write(ENDPOINT)
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    assert code(world, "--json") == 2


@pytest.mark.parametrize(
    ("variables", "keys", "given"),
    [
        ("on = false", 'enabled = "${var.on}"', "on=true"),
        ('n = ["a"]', 'for_each = "${var.n}"', 'n=["a", "b"]'),
        ("n = []", 'for_each = "${var.n}"', 'n=["a", "b"]'),
        ("n = {}", 'for_each = "${var.n}"', 'n={ a = "x" }'),
    ],
)
def test_an_ignored_field_is_not_drift_where_a_variable_made_the_resource(world, variables, keys, given):
    world.deploy(f'[vars]\n{variables}\n{ENDPOINT}ignore = ["workers.min"]\n{keys}\n', "--var", given)
    for address in world.state()["resources"]:
        world.edit_live(address, workers={"min": 0})
    assert code(world) == 0
    world.edit_live(address, image="acme/api:v9")
    assert code(world) == 2


@pytest.mark.parametrize(
    "keys",
    [
        'enabled = "${env.ON:-false}"\nignore = ["workers.min"]',
        'enabled = "${env.ON}"\nignore = ["workers.min"]',
        'ignore = "${env.IGNORED}"',
        'ignore = ["workers.min"]\n[volume.v]\nexisting = "${env.VOLUME}"',
        'ignore = ["workers.min"]\n[volume.v]\nexisting = "${env.VOLUME:-other}"',
    ],
)
def test_nor_where_the_environment_did(world, keys):
    volume = world.console("POST", "/v2/network-volumes", {"name": "shared", "size": 10, "dataCenter": "EU-RO-1"})
    variables = {"ON": "true", "IGNORED": "workers.min", "VOLUME": volume["id"]}
    world.env(**variables)
    world.deploy(ENDPOINT + keys)
    world.env(**dict.fromkeys(variables))
    for address in world.state()["resources"]:
        world.edit_live(address, workers={"min": 0})
    assert code(world) == 0
    world.edit_live(address, image="acme/api:v9")
    assert code(world) == 2


def test_code_needs_neither_its_folder_nor_its_bundle(world):
    world.write("def predict(x):\n    return x\n", "src/main.py")
    world.deploy('[pod.box]\ncode = "src"\ncommand = "python main.py"\ngpu = "RTX 4090"\n')
    shutil.rmtree(world.folder / "src")
    for path in (world.folder / ".rpctl").iterdir():
        if path != world.state_path():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert code(world) == 0
    world.edit_live("pod.box", env={})
    assert code(world) == 2


def test_what_cannot_be_compared_is_an_error(world):
    world.deploy(ENDPOINT)
    assert "--watch" in world.refused(*GATE, "--watch")
    world.on("GET", "/v2/serverless", edited(lambda body: body["endpoints"][0].update(env=[1])), times=None)
    assert "endpoint.api could not be checked" in world.refused(*GATE)
    world.ok("status")


def test_a_gate_that_has_no_state_to_look_at_fails(world):
    world.deploy(ENDPOINT)
    assert "has no state" in world.refused(*GATE, "--stage", "dev-typo")
    world.state_path().rename(elsewhere := world.folder / "elsewhere.json")
    assert "has no state" in world.refused(*GATE)
    world.ok("status")
    elsewhere.rename(world.state_path())
    world.ok("destroy", "--yes")
    assert code(world) == 0


@pytest.mark.slow
def test_a_gate_fails_if_the_git_remote_hides_the_state(world, tmp_path_factory):
    remote = tmp_path_factory.mktemp("remote")
    subprocess.run(["git", "init", "-q", "--bare", remote], check=True)
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", remote], check=True)
    world.env(RPCTL_STATE="git")
    world.deploy(ENDPOINT)
    assert code(world) == 0
    subprocess.run(["git", "-C", remote, "config", "transfer.hideRefs", "refs/rpctl"], check=True)
    assert "refs/rpctl" in world.refused(*GATE)
    assert "refs/rpctl" in world.ok("status").text
