"""What a container runs, from the stack file to a real shell."""

import json
import shlex
import shutil
import subprocess

import pytest
import tomli_w

from runpod_iac._kinds.field_types.commands import task_words
from tests.support.console import Console, imported, tables
from tests.support.stacks import ENDPOINT, POD, fields, notes
from tests.support.world import refuse

SCRIPT = "cd / && printf '%s|' \"$PWD\" 'a  b' # it's done\nexit 7\n"
TEMPLATE = '[template.t]\nimage = "acme/app:v1"\nserverless = true\n'
CLUSTER = '[cluster.c]\nimage = "acme/app:v1"\ntype = "training"\ngpu = "H200"\npods = 2\n'
BASH = ["bash", "-c"]


def toml(**values):
    return tomli_w.dumps(values)


def words(args):
    if not args.startswith("{"):
        return shlex.split(args)
    form = json.loads(args)
    return [*form.get("entrypoint", []), *form.get("cmd", [])]


def sent(world):
    (args,) = [write.body["args"] for write in world.writes if "args" in (write.body or {})]
    return args


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"command": ["a b", "&&", "$X", ""]}, ["a b", "&&", "$X", ""]),
        ({"command": "serve \\\n  --model 'a b' \\\n  --port 80\n"}, ["serve", "--model", "a b", "--port", "80"]),
        ({"command": "serve\n  --port 80 # not 81\n  # --debug\n"}, ["serve", "--port", "80"]),
        ({"command": """serve --json '{"a": "b && c"}'"""}, ["serve", "--json", '{"a": "b && c"}']),
        ({"command": 'echo "\\$X" \\> a#b'}, ["echo", "$X", ">", "a#b"]),
        ({"command": 'bash -c "cd /srv && echo $HOME"'}, [*BASH, "cd /srv && echo $HOME"]),
        ({"command": '["python", "a b.py"]'}, ["python", "a b.py"]),
        ({"entrypoint": BASH, "command": "cd /srv && python app.py"}, [*BASH, "cd /srv && python app.py"]),
        ({"entrypoint": BASH, "command": "'cd /srv && python app.py'"}, [*BASH, "cd /srv && python app.py"]),
        ({"entrypoint": BASH, "command": "run # don't\nrun 2"}, [*BASH, "run # don't\nrun 2"]),
        ({"entrypoint": BASH, "command": ["echo $0", "name"]}, [*BASH, "echo $0", "name"]),
        ({"entrypoint": "/bin/sh \\\n -ec", "command": "a; b"}, ["/bin/sh", "-ec", "a; b"]),
        ({"entrypoint": ["python", "-c"], "command": "'print(1)' x"}, ["python", "-c", "print(1)", "x"]),
    ],
)
def test_the_words_that_runpod_gets(world, values, expected):
    result = world.deploy(ENDPOINT + toml(**values))
    assert json.loads(sent(world))
    assert words(sent(world)) == expected
    assert "`command`" not in result.text
    assert world.ok("validate").err == ""


def test_plain_words_stay_a_string_and_other_quoting_is_no_change(world):
    world.deploy(ENDPOINT + 'command = "python app.py --port=80"')
    assert sent(world) == "python app.py --port=80"
    for spelling in (["python", "app.py", "--port=80"], "python  'app.py' \\\n --port=80"):
        world.write(ENDPOINT + toml(command=spelling))
        assert world.changes() == {}


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
@pytest.mark.parametrize("table", [ENDPOINT, POD, TEMPLATE, CLUSTER])
def test_a_script_runs_in_a_real_shell_with_or_without_bash(world, table):
    world.deploy(table + toml(script=SCRIPT))
    assert json.loads(sent(world))["entrypoint"]
    for env in (None, {"PATH": str(world.folder)}):
        done = subprocess.run(words(sent(world)), capture_output=True, text=True, env=env, check=False)
        assert (done.stdout, done.returncode) == ("/|a  b|", 7)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("key", ["script", "command"])
def test_a_task_s_string_is_a_script_for_bash(key):
    assert subprocess.check_output(task_words({key: "[[ -n $BASH_VERSION ]] && echo bash"})) == b"bash\n"


@pytest.mark.sampled(5)
@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("cd /srv && python app.py", "`&&`"),
        ("python app.py|tee log", "`|`"),
        ("a; b", "`;`"),
        ("python app.py > log", "`>`"),
        ("serve --port $PORT", "`$VAR`"),
        ('serve --port "${PORT}"', "`$VAR`"),
        ("serve --jobs $(nproc)", "`$(...)`"),
        ("bash -c 'setup' && serve", "`&&`"),
        ("DEBUG=1 serve", "`NAME=value`"),
        ("python ~/app.py", "`~`"),
        ("cd /srv\npython app.py", "a second command"),
    ],
)
def test_shell_syntax_that_no_shell_sees_warns_whenever_it_is_written(world, command, named):
    world.write(ENDPOINT + toml(command=command))
    assert f"no shell will see: {named}" in notes(world)
    assert "`script`" in notes(world)
    assert "stack.toml:4: endpoint.api: `command` has shell syntax" in world.ok("validate").err
    world.apply()
    assert "shell" not in notes(world)
    world.edit_live("endpoint.api", args="other")
    assert named in notes(world)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"command": "serve \\ \n --port 80"}, "a backslash that joins no lines"),
        ({"command": "serve --colour #fff"}, "is a comment"),
        ({"command": "serve –port 80"}, "a long dash"),
        ({"command": 'CMD ["serve"]'}, "Dockerfile"),
        ({"command": ["serve", "{{ RUNPOD_SECRET_key }}"]}, "only in `env`"),
        ({"entrypoint": "setup && serve"}, "`entrypoint` has shell syntax"),
        ({"script": "#!/usr/bin/env python3\nprint(1)"}, "whatever its `#!` line says"),
        ({"script": "echo $$HOME"}, "as in a Compose file"),
        ({"script": "echo " + "x" * 4000}, "may refuse more than 4,000"),
    ],
)
def test_other_warnings(world, values, said):
    world.write(ENDPOINT + toml(**values))
    assert said in notes(world)


@pytest.mark.parametrize(
    "values",
    [
        {"command": "echo 'MARKER"},
        {"command": "echo ${env.WORD}"},
        {"command": "echo ${var.word}"},
        {"command": "echo '${volume.v.id}"},
        {"entrypoint": 'run "MARKER'},
        {"entrypoint": BASH, "command": "echo ${env.WORD}"},
        {"script": "echo ${env.WORD}"},
    ],
)
def test_an_unclosed_quote_is_refused_and_not_quoted(world, values):
    world.env(WORD="MARKER's")
    others = '[vars]\nword = "MARKER\'s"\n[volume.v]\nsize = 10\ndata_center = "EU-RO-1"\n'
    world.write(others + ENDPOINT + toml(**values))
    errors = world.refused()
    assert "has an unclosed quote" in errors
    assert "MARKER" not in errors


def test_a_string_after_dash_c_is_one_word_when_it_waits_for_a_resource(world):
    volume = '[volume.v]\nsize = 10\ndata_center = "EU-RO-1"\n'
    world.deploy(volume + ENDPOINT + toml(entrypoint=BASH, command="cd ${volume.v.id} && run"))
    assert words(sent(world)) == [*BASH, f"cd {world.one('volume')['id']} && run"]


@pytest.mark.parametrize("other", ["command", "entrypoint"])
def test_a_script_excludes_the_other_two(world, other):
    world.write(ENDPOINT + toml(script="a", **{other: "b"}))
    assert f"both `script` and `{other}`" in world.refused("validate")


@pytest.mark.parametrize(
    ("template", "own", "end"),
    [
        ({"entrypoint": ["tini"], "command": "serve"}, {"script": "a && b"}, ["sh", "a && b"]),
        ({"script": "a && b"}, {"command": "serve it"}, ["serve", "it"]),
        ({"script": "a && b"}, {"entrypoint": ["serve"]}, ["serve"]),
        ({"script": "a && b"}, {}, ["sh", "a && b"]),
        ({"entrypoint": BASH}, {"command": "a && b"}, ["-c", "a && b"]),
        ({"entrypoint": BASH, "command": "a b"}, {"entrypoint": ["run"]}, ["a", "b"]),
    ],
)
def test_what_a_resource_runs_wins_over_its_template(world, template, own, end):
    world.deploy(TEMPLATE + toml(**template) + ENDPOINT + toml(template="t", **own))
    assert words(world.live("endpoint.api")["args"])[-2:] == end


def test_switching_between_script_and_command_is_one_write_and_can_be_rolled_back(world):
    world.deploy(ENDPOINT + toml(script=SCRIPT))
    as_script = sent(world)
    world.deploy(ENDPOINT + toml(entrypoint=["tini"], command="serve"))
    assert [write.body for write in world.writes] == [{"args": '{"entrypoint":["tini"],"cmd":["serve"]}'}]
    world.ok("rollback", "--yes")
    assert [write.body for write in world.writes] == [{"args": as_script}]
    world.deploy(ENDPOINT)
    assert sent(world) == ""


@pytest.mark.slow
def test_a_script_that_was_changed_in_the_console_is_drift(world):
    world.deploy(ENDPOINT + toml(script="a"))
    args = sent(world)
    world.edit_live("endpoint.api", args=args.replace('["a"]', '["A"]'))
    assert fields(world.changes()["endpoint.api"]) == {"script": ("A", "a", "drift")}
    world.edit_live("endpoint.api", args="sleep 1")
    assert fields(world.changes()["endpoint.api"]) == {
        "command": ("sleep 1", None, "drift"),
        "script": (None, "a", "drift"),
    }
    world.apply()
    assert sent(world) == args


def test_ignoring_a_script_leaves_what_took_its_place(world):
    world.deploy(ENDPOINT + toml(script="a", ignore=["script"]))
    world.edit_live("endpoint.api", entrypoint=["run"], cmd=["it"])
    assert world.changes() == {}


def test_a_failed_apply_puts_back_the_very_string_that_runpod_held(world):
    second = ENDPOINT.replace("api", "later") + 'depends_on = ["endpoint.api"]\n'
    world.deploy(ENDPOINT + 'command = "serve"\n')
    world.edit_live("endpoint.api", args="bash -c 'a  b' # c")
    world.write(ENDPOINT + 'script = "serve"\n' + second)
    world.on("POST", "/v2/serverless", refuse(400), times=None)
    assert world.run("apply", "--yes").code == 3
    assert world.one("endpoint")["args"] == "bash -c 'a  b' # c"


def test_a_script_is_imported_as_a_script(world):
    world.deploy(POD + toml(script=SCRIPT))
    shutil.rmtree(world.folder / ".rpctl")
    world.write("")
    imported(world)
    (table,) = tables(world)["pod"].values()
    assert table["script"] == SCRIPT
    assert not table.keys() & {"command", "entrypoint", "ignore"}


@pytest.mark.parametrize(
    ("args", "command"), [("serve 'a b'", "serve 'a b'"), ("serve #1", ["serve", "#1"]), ("it's", "it's")]
)
def test_a_live_string_is_imported_with_the_words_that_runpod_makes(world, args, command):
    Console(world).make("endpoint", "api", args=args)
    imported(world)
    assert tables(world)["endpoint"]["api"]["command"] == command
