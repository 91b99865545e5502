"""A credential is refused wherever the stack would store it in clear, and a misread one is never deployed."""

import pytest

import runpod_iac
from runpod_iac._stack.expand import credentials

TOKEN = "hf_" + "Zq8Kx3Vb7Nm2Lp9Rt4Wc6Yd1Fg5Hj0SaQe"
STACK = '[vars]\nt = "none"\n[endpoint.api]\nimage = "a:1"\ngpu = "ADA_24"\nenv.T = "${var.t}"\n'


def test_a_given_credential_is_refused_and_the_advice_works(world):
    world.write(STACK)
    printed = world.refused("plan", "--markdown", "--var", f"t={TOKEN}")
    assert "the variable `t` was given a Hugging Face token" in printed
    with pytest.raises(runpod_iac.StackError) as raised:
        runpod_iac.load(vars={"t": TOKEN})
    world.env(RPCTL_VAR_t=TOKEN)
    printed += str(raised.value) + world.refused()
    world.env(RPCTL_VAR_t=None, NAME=TOKEN)
    printed += world.deploy(STACK.replace("${var.t}", "${env.NAME}")).text
    assert world.one("endpoint")["env"]["T"] == TOKEN
    assert TOKEN not in printed + world.on_disk()


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (f'env.A = "{TOKEN}"', "stack.toml:7"),
        (f'env.A = "${{env.A:-{TOKEN}}}"', "stack.toml:7"),
        (f'cpu = "{TOKEN}"', "stack.toml:7"),
        (f'env.{TOKEN} = "1"', "stack.toml:"),
        (f'command = ["serve", "--token", "{TOKEN}"]', "stack.toml:7"),
        (f'check.input.key = "{TOKEN}"', "stack.toml:7"),
        (f'[output]\nkey = "{TOKEN}"', "stack.toml:8"),
        (f'[stage.prod]\nvars.t = "{TOKEN}"', "stack.toml:8"),
        (f'[remote.r]\nstate = "git:https://me:{TOKEN}@host/r.git"', "stack.toml:8"),
        ('[module.m]\nsource = "other.toml"', "other.toml:3"),
        ('[stack]\nname = "app"\ninclude = ["other.toml"]', "other.toml:3"),
    ],
)
def test_a_credential_in_a_file_is_refused_without_being_quoted(world, text, place):
    world.write(f'[template.t]\nimage = "a:1"\nenv.A = "{TOKEN}"', "other.toml")
    world.write(STACK + text)
    for command in ("plan", "validate"):
        error = world.refused(command)
        assert any(place in line and "stored in clear" in line for line in error.splitlines())
        assert TOKEN not in error


def test_a_credential_that_variables_put_together_is_refused(world):
    world.write(STACK + 'env.DB = "postgres://app:${var.t}@db/shop"')
    error = world.refused("plan", "--var", "t=Summer2026")
    assert ("a password in a URL" in error, "Summer2026" in error) == (True, False)


def test_names_and_references_are_no_credentials(loaded):
    text = 'env.TOKENIZER = "gpt2"\nenv.DB = "postgres://app:${env.PW}@db/shop"\nenv.AUTH = "Bearer ${env.PW}"'
    assert not loaded(STACK + text, vars={"t": "hf_transfer"}, PW="Summer2026").problems


def test_a_stack_that_already_has_one_can_still_be_looked_after(world):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(credentials, "find_credential", lambda text: None)
        world.deploy(STACK + f'env.A = "{TOKEN}"')
        world.deploy(STACK.replace("a:1", "a:2") + f'env.A = "{TOKEN}"')
    world.refused()
    given = TOKEN[:-1] + "x"
    for command in (["status"], ["restart", "api"], ["rollback", "--yes"], ["destroy", "--yes"]):
        assert TOKEN not in world.ok(*command, "--var", f"t={given}").text
    assert given not in world.on_disk()


def deploying(world, lines, field='env.A = "${env.NAME}"'):
    world.write(lines, ".env")
    world.write(f'[template.t]\nimage = "a:1"\n{field}'.replace("NAME", lines.splitlines()[-1].partition("=")[0]))
    return ("apply", "--yes", "--env-file", ".env")


@pytest.mark.parametrize(
    "lines",
    [
        "DB_PASSWORD=abc$$def",
        'DB_PASSWORD="abc$$def"',
        "B=1\nDB_PASSWORD=abc$B",
        'DB_PASSWORD="abc\\tdef"',
        "DB_PASSWORD=abc${def}",
        "API_TOKEN=$(cat abc)",
        "DB=postgres://me:abc$$def@host/db",
        "DB_PASSWORD=abc$$def\nDB=host?p=${DB_PASSWORD:-none}",
        "P=abc$$def\nDB_PASSWORD=${P}",
    ],
)
def test_an_ambiguous_credential_in_an_env_file_is_refused(world, lines):
    error = world.refused(*deploying(world, lines))
    assert ("single quotes" in error, ".env:" in error, "abc" in error) == (True, True, False)


@pytest.mark.parametrize("field", ['env.DB_PASSWORD = "${env.NAME}"', '[secret.s]\nvalue = "${env.NAME}"'])
def test_the_field_can_say_that_it_is_a_credential(world, field):
    assert "single quotes" in world.refused(*deploying(world, "P=abc$$def", field))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("DB_PASSWORD='abc$$def'", "abc$$def"),
        ("DB_PASSWORD=abc$nothing", "abc$nothing"),
        ("PRICE=5$$", "5$"),
        ("B=Summer2026\nDB_PASSWORD=$B", "Summer2026"),
        ("B=Summer2026\nDB=postgres://me:$B@host/db", "postgres://me:Summer2026@host/db"),
        ("UNUSED_PASSWORD=abc$$def\nB=1", "1"),
    ],
)
def test_what_is_clear_in_an_env_file_is_deployed(world, lines, expected):
    world.ok(*deploying(world, lines))
    assert world.one("template")["env"] == {"A": expected}
