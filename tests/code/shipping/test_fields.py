"""The keys that go with `code`, and their rules."""

import json
import subprocess
import sys

import pytest

from runpod_iac._code.carrier import START, launch_in
from tests.code.shipping.helpers import ENDPOINT, VOLUME, running, write_code

BARE = '[endpoint.api]\ngpu = "L40S"\n'
POD = '[pod.box]\ncpu = "cpu5c-4"\ncode = "src"\n'


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        (BARE + 'image = "a"\nfunction = "main:predict"', "`function` needs `code`"),
        (BARE + 'image = "a"\nrequirements = ["x"]', "`requirements` needs `code`"),
        (BARE + 'code = "src"', "`code` needs `function`, `handler`, `app`, `command` or `script`"),
        (POD, "`code` needs `command` or `script`"),
        (POD + 'function = "main:predict"', "function"),
        (POD.replace("pod", "task"), "`code` needs `function`, `command` or `script`"),
        (ENDPOINT + 'handler = "main:predict"', "both `function` and `handler`"),
        (ENDPOINT + 'command = "python main.py"', "both `function` and `command`"),
        (ENDPOINT + 'type = "load-balancer"', "takes jobs from a queue"),
        (BARE + 'code = "src"\napp = "main:app"', "`app` needs a load balancer"),
        (BARE + 'code = "src"\nscript = "true"\nconcurrency = 2', "`concurrency` needs `function` or `handler`"),
        (ENDPOINT + "concurrency = 0", "out of range"),
        (ENDPOINT + 'python = "latest"', 'Write it like "3.12"'),
        (ENDPOINT + "requirements = [1]", "expected requirements"),
        (ENDPOINT.replace("main:predict", "predict"), 'Write it like "main:predict"'),
        (ENDPOINT.replace("main:predict", "main:perdict"), "does not define `perdict`"),
        (ENDPOINT.replace('"src"', '"scr"'), "scr"),
        (VOLUME + ENDPOINT + 'code_volume = "data"', "not mounted"),
        (VOLUME + ENDPOINT.replace('"src"', '"${volume.data.id}"'), "cannot refer to a resource"),
    ],
)
@pytest.mark.parametrize("command", [["validate"], ["apply", "--yes"]], ids=["validate", "apply"])
def test_a_mistake_is_named_with_its_line_before_any_write(world, stack, expected, command):
    world.write(stack)
    error = world.refused(*command)
    assert expected in error and "stack.toml:" in error


def test_code_that_holds_a_secret_is_refused_without_showing_it(world):
    world.env(TOKEN="hf_abcdefgh12345678")
    world.write('KEY = "hf_abcdefgh12345678"', "src/settings.py")
    world.write(ENDPOINT + 'env.TOKEN = "${env.TOKEN}"')
    error = world.refused()
    assert "settings.py:1" in error and "hf_abcdefgh" not in error


def test_a_path_from_the_environment_is_refused(world):
    world.env(FOLDER="src")
    world.write(ENDPOINT.replace('"src"', '"${env.FOLDER}"'))
    assert "Use ${var.x}" in world.refused()


def test_the_carriers_keys_cannot_be_declared(world):
    world.write(ENDPOINT + 'env.RPCTL_CODE_0 = "x"')
    assert "rpctl keeps code in the variable RPCTL_CODE_0" in world.refused()


@pytest.mark.parametrize(
    ("env", "expected"),
    [({f"K{n}": "v" for n in range(47)}, "a pod takes 50"), ({"BIG": "x" * 101_500}, "102,400 for a whole pod")],
    ids=["variables", "bytes"],
)
def test_a_pod_that_runpod_would_refuse_is_refused_first(world, env, expected):
    world.write(POD + 'command = "python main.py"\n' + "".join(f'env.{key} = "{env[key]}"\n' for key in env))
    assert expected in world.refused()


@pytest.mark.parametrize("entry", ['command = "python main.py"', 'function = "main:predict"'])
@pytest.mark.parametrize("volumes", ["", 'volumes = { data = "/data" }'])
def test_a_task_is_refused_only_once_it_would_be_sent_more_than_50_variables(world, entry, volumes):
    def task(variables):
        env = "".join(f'env.K{n} = "v"\n' for n in range(variables))
        return f'{VOLUME}[task.job]\ncpu = "cpu5c-4"\ncode = "src"\n{entry}\n{volumes}\n{env}'

    world.deploy(task(0))
    world.ok("run", "task.job")
    [sent] = [each for each in world.requests if (each.method, each.path) == ("POST", "/v2/pods")]
    room = 50 - len(sent.body["env"])
    world.write(task(room))
    world.ok("run", "task.job")
    world.write(task(room + 1))
    assert "a pod takes 50" in world.refused("run", "task.job")


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("command = \"python main.py --to 'a b'\"", ["python", "main.py", "--to", "a b"]),
        ('entrypoint = ["python"]\ncommand = ["main.py"]', ["python", "main.py"]),
        ('script = "ls && python main.py"', ["sh", "ls && python main.py"]),
    ],
)
def test_a_command_follows_the_bootstrap_and_is_read_back_as_it_was_written(world, lines, words):
    world.deploy(POD + lines)
    args = json.loads(world.live("pod.box")["args"])
    sent = args["entrypoint"] + args["cmd"]
    assert (tuple(sent[:3]), sent[-len(words) :]) == (START, words)
    world.edit("main.py", "main.py ")
    world.apply()
    assert tuple(json.loads(world.live("pod.box")["args"])["entrypoint"][:3]) == START


@pytest.mark.parametrize(
    ("lines", "ports", "warns"),
    [
        ("", ["80/http"], False),
        ("env = { PORT = 8000, PORT_HEALTH = 8001 }", ["8000/http", "8001/http"], False),
        ('ports = ["8000/http"]', ["8000/http"], True),
    ],
)
def test_an_apps_ports_are_exposed_unless_the_stack_lists_its_own(world, lines, ports, warns):
    result = world.deploy(BARE + 'type = "load-balancer"\ncode = "src"\napp = "main:app"\n' + lines)
    assert (world.one("endpoint")["ports"], "does not expose" in result.text) == (ports, warns)


def test_a_stage_can_declare_a_resource_that_has_code_and_no_image(world):
    world.deploy(ENDPOINT.replace("[endpoint", "[stage.prod.endpoint"), "--stage", "prod")
    assert running(world.one("endpoint")) == 1


def test_the_image_is_the_default_unless_the_resource_or_its_template_has_one(world):
    world.deploy(
        ENDPOINT
        + """
        [template.base]
        serverless = true
        image = "acme/base:1"
        command = "serve"

        [endpoint.own]
        extends = "api"
        image = "acme/own:1"

        [endpoint.templated]
        extends = "api"
        template = "base"
        """
    )
    assert "pytorch" in world.live("endpoint.api")["image"]
    assert world.live("endpoint.own")["image"] == "acme/own:1"
    assert world.live("endpoint.templated")["image"] == "acme/base:1"
    assert "serve" not in world.live("endpoint.templated")["args"]


def test_an_existing_templates_image_wins_over_the_default(world):
    world.console("POST", "/v2/templates", {"name": "theirs", "image": "acme/theirs:1", "serverless": True})
    world.deploy(ENDPOINT + 'template = "theirs"\n[template.theirs]\nexisting = "theirs"')
    assert world.live("endpoint.api")["image"] == "acme/theirs:1"


def test_paths_are_relative_to_the_file_that_says_them(world):
    write_code(world, 2, folder="infra/src")
    world.write("httpx==0.1\n", "infra/requirements.txt")
    world.write(ENDPOINT + 'requirements = "requirements.txt"', "infra/api.toml")
    world.write(
        """
        [stack]
        name = "app"
        include = ["infra/*.toml"]

        [endpoint.child]
        extends = "api"

        [stage.prod]
        endpoint.child = { code = "src", concurrency = 4 }
        """
    )
    assert "httpx==0.1" in world.changes("--stage", "prod")["endpoint.child"]["fields"][2]["pins"]["added"]
    world.apply()
    world.apply("--stage", "prod")
    assert [running(world.live(f"endpoint.{key}")) for key in ("api", "child")] == [2, 2]
    assert running(child := world.live("endpoint.child", "prod")) == 1
    assert launch_in(child["env"]).concurrency == 4


def test_each_instance_of_a_count_gets_the_code(world):
    world.deploy(POD + 'count = 2\ncommand = "python main.py ${count.index}"')
    assert [running(pod) for pod in world.all("pod")] == [1, 1]


@pytest.mark.slow
def test_a_stack_with_no_code_imports_nothing_for_it(world):
    world.write(BARE + 'image = "acme/api:1"')
    program = (
        "import sys; from runpod_iac._cli.app import run\n"
        "assert run(['apply', '--yes', '--sandbox']) == run(['plan', '--sandbox']) == run(['validate']) == 0\n"
        "assert not [name for name in sys.modules if name.startswith(('runpod_iac._code.b', 'pathspec', 'uv'))]"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
