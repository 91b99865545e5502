"""The commands that rpctl suggests and advises."""

import shlex
import subprocess
from pathlib import Path

import pytest
import typer.main

from runpod_iac import _advice as advice
from runpod_iac._cli.app import COMMANDS, build
from runpod_iac._deploy.session import Settings
from runpod_iac._redaction.masker import masking
from runpod_iac._threads import ThreadPool
from tests.support.stacks import ENDPOINT, VOLUME
from tests.support.world import refuse

EVERYTHING = Settings(Path("my infra"), "prod", {"tag": "v 2"}, (Path(".env"),), "work", sandbox=True, state="local")


@pytest.fixture(autouse=True)
def no_options_afterwards():
    yield
    advice.set_options(())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((word, "apply") for word in ("deploy", "up", "Deploy", "deplyo", "aply", "create pod", "start")),
        *((word, "plan") for word in ("preview", "diff", "paln")),
        *((word, "status") for word in ("ps", "get pod", "stauts")),
        *((word, "destroy") for word in ("down", "destory", "remove pod")),
        ("exec", "ssh"),
        ("stack output", "output"),
        ("workspace list", "state stages"),
        ("state ls", "state list"),
        ("state lsit", "state list"),
        ("sandbox start", "sandbox serve"),
        ("version", "--version"),
    ],
)
def test_what_people_type_in_other_tools(world, typed, meant):
    assert f"Did you mean `rpctl {meant}`?" in world.refused(*typed.split())


@pytest.mark.parametrize(
    "typed", ["deploy", "describe", "restore", "story", "download", "remote", "stop", "rollout", "sandbox rest-api"]
)
def test_a_harmless_word_never_leads_to_a_destructive_command(world, typed):
    remedy = world.refused(*typed.split()).partition("\n")[2]
    assert remedy
    assert not any(word in remedy for word in ("destroy", "rollback", "restart", "state rm", "reset"))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_advised_with_exactly_the_options_that_it_takes(name):
    command = typer.main.get_command(build(name.split()[0]))
    for word in name.split():
        command = command.commands[word]
    taken = {flag for parameter in command.params for flag in parameter.opts}
    advice.set_options(options := EVERYTHING.as_options(None))
    given = {word for word in shlex.split(advice.command(name)) if word.startswith("-")}
    assert given == taken & {option[0] for option in options}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["apply", "--stage", "dev"], "apply --stage dev --var a=1 --var b=2"),
        (["apply", "--var", "a=3"], "apply --var a=3 --stage prod --var b=2"),
        (["apply", "my plan.json"], "apply 'my plan.json' --stage prod"),
        (["ssh", "pod.a", "--", "ls", "--stage"], "ssh pod.a --stage prod --var a=1 --var b=2 -- ls --stage"),
    ],
)
def test_arguments_and_options_in_force(arguments, expected):
    advice.set_options(Settings(stage="prod", vars={"a": "1", "b": "2"}).as_options(None))
    with ThreadPool(1) as pool:
        assert pool.submit(advice.command, *arguments).result() == f"rpctl {expected}"


def test_a_secret_in_a_variable_is_masked_so_that_a_shell_refuses_the_command():
    variables = {"tag": "0f" * 20, "hf_token": "some-QZ-value", "dsn_key": "1", "greeting": "say known QZ text"}
    advice.set_options(Settings(vars=variables).as_options(None))
    with masking() as masker:
        masker.learn(["known QZ text"])
        line = advice.command("apply")
    assert line == f"rpctl apply --var tag={'0f' * 20} --var hf_token=(secret) --var dsn_key=1 --var greeting=(secret)"
    assert subprocess.run(["sh", "-n", "-c", line], capture_output=True).returncode != 0


def test_the_advice_after_a_failed_apply_finishes_it(world):
    rest = 'depends_on = ["volume.data"]\n[vars]\nnote = ""\n[stage.prod]\n[stack]\nname = "app"\n'
    world.write(VOLUME + ENDPOINT + rest, "my app/stack.toml")
    world.on("POST", "/v2/serverless", refuse(400))
    result = world.run("apply", "--yes", "--no-rollback", "-f", "my app", "--stage", "prod", "--var", "note=it's 1")
    world.ok(*shlex.split(result.err.rpartition("run: rpctl ")[2]), "--yes")
    assert world.one("endpoint")["name"].startswith("app-prod-api")
    assert len(world.all("volume")) == 1


@pytest.mark.sampled(1)
@pytest.mark.parametrize("secret", ["1", "0", "api", "apply", "endpoint", "production"])
def test_a_secret_that_is_an_ordinary_word_garbles_nothing(world, secret):
    def said():
        commands = ["plan", "plan --json", "status", "history", "state list", "logs pod.nope", "plan --var n=-1"]
        return [world.run(*command.split(), "--stage", "production").text for command in commands]

    world.env(SETTING="something else")
    stack = 'workers.min = "${var.n}"\nenv.A = "${env.SETTING}"\n[vars]\nn = 1\n[stage.production]\n'
    world.deploy(ENDPOINT + stack, "--stage", "production", "--var", "n=0")
    world.env(SETTING="another value")
    expected = said()
    world.env(SETTING=secret)
    assert said() == expected
