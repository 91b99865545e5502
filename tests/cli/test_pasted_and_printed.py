"""Values that are pasted from other tools, and text that other programs print."""

import json

import httpx
import pytest

from runpod_iac._api.answers import weight
from runpod_iac._api.logs import plain_lines
from runpod_iac._deploy import saved_plan
from runpod_iac._redaction import Redactor
from runpod_iac._redaction.shapes import without_credentials
from tests.support.world import World

SECRET = "s3cr3t-Value-9z8y7x"
TEMPLATE = '[template.t]\nimage = "acme/app:v1"\n'
ENDPOINT = '[endpoint.api]\nimage = "acme/app:v1"\n'


def notes(world, text, *arguments):
    world.write(text)
    return "\n".join(world.ok("plan", "--json", *arguments).json()["notes"])


@pytest.mark.parametrize(
    "field",
    [
        'env.A = "${env.DB_PASSWORD:-x}"',
        'env.A = "postgres://app:${env.K:-x}@db/shop"',
        'command = "serve --token ${env.K:-x}"',
        'command = ["serve", "--api-key", "${env.K:-x}"]',
    ],
)
def test_a_fallback_never_overwrites_a_credential_in_an_ordinary_field(world, field):
    world.env(K=SECRET, DB_PASSWORD=SECRET)
    assert "falls back" in world.deploy(TEMPLATE + field).text
    world.env(K=None, DB_PASSWORD=None)
    assert "does not overwrite" in world.apply().text
    assert world.writes == []


def test_a_setting_beside_a_credential_still_falls_back(world):
    world.env(API_KEY=SECRET, PORT="9000")
    world.deploy(TEMPLATE + 'command = "serve --api-key ${env.API_KEY} --port ${env.PORT:-80}"')
    world.env(PORT=None)
    world.apply()
    assert world.one("template")["args"] == f"serve --api-key {SECRET} --port 80"


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ('env.A = "postgres://${HOST}/shop"', "shell variable"),
        ('env.A = "Bearer $TOKEN"', "shell variable"),
        ('env.A = "${{ env.HOST }}"', "shell variable"),
        ('env.A = "${HOME}/cache"', "shell variable"),
        ('entrypoint = ["bash", "-c"]\ncommand = ["python", "app.py"]', "only the first"),
        ('command = "sh -c python app.py"', "only the first"),
        ('command = "docker run -it acme/app"', "docker run"),
        ("""command = "['python', 'app.py']" """, "not valid JSON"),
        ('command = "[python, app.py]"', "not valid JSON"),
        (r'script = "cd /srv\r\nls\r\n"', "Windows line ends"),
    ],
)
def test_a_pasted_mistake_draws_one_warning_until_it_is_deployed(world, field, cause):
    assert notes(world, TEMPLATE + field).count(cause) == 1
    world.apply()
    assert cause not in world.ok("plan").text


@pytest.mark.parametrize(
    "field",
    [
        'env.A = "postgres://$${HOST}/shop"',
        'env.A = "costs US$10, or 5$USD"',
        'env.A = "echo hi\\necho ${USER}"',
        """command = ["sh", "-c", 'exec "$0" "$@"', "python", "app.py"]""",
        'command = "[ -f ready ]"',
    ],
)
def test_what_only_looks_like_one_draws_none(world, field):
    assert notes(world, TEMPLATE + field) == ""


@pytest.mark.parametrize("table", ["[secret.s]\nvalue", '[registry.r]\nusername = "me"\npassword'])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"K={SECRET}\u200b", "invisible"),
        (f"K='\"{SECRET}\"'", "quotes around"),
        ("K=<your key>", "placeholder"),
        (f"K={SECRET}\\\nrest", "backslash"),
    ],
)
def test_a_slip_in_a_hidden_value_is_named(world, table, line, cause):
    world.write(line, ".env")
    assert cause in notes(world, table + ' = "${env.K}"', "--env-file", ".env")


@pytest.mark.parametrize("line", ["K=$(cat token)", "K=`vault read`"])
def test_shell_code_in_a_hidden_value_is_refused(world, line):
    world.write(line, ".env")
    world.write('[secret.s]\nvalue = "${env.K}"')
    assert "shell code" in world.refused("plan", "--env-file", ".env")


@pytest.mark.parametrize(
    ("field", "advice"),
    [
        ('gpu = ["AMPERE_48", "!A40"]', "plain minus"),
        ('gpu = ["AMPERE_48", "\u2014A40"]', "plain minus"),
        ('gpu = "AMPERE_48 -A40"', "plain minus"),
        ('gpu = "24 GB PRO"', "`ADA_24` (RTX 4090)"),
        ('gpu = "L4"\ncuda = ">=12.4,<13"', "no range"),
        ('gpu = "L4"\ntype = "load-balancer"\ncheck.path = "http://localhost:80/ping"', "not a whole URL"),
    ],
)
def test_a_refusal_advises_what_was_meant(world, field, advice):
    world.write(ENDPOINT + field)
    assert advice in world.refused()


CODES = ["\x1b]0;title\x07", "\x1b]2;a\x1b\\", "\x1bP+q4d73\x1b\\", "\x9b31m", "\x1b=", "\x1bM", "\x1b)0", "\x1b[2 q"]


@pytest.mark.parametrize("code", CODES)
def test_any_terminal_code_is_dropped_from_a_log(code):
    assert plain_lines(f"one{code}two") == ["onetwo"]


@pytest.mark.parametrize("code", [*CODES, "\x00"])
def test_no_terminal_code_hides_a_secret(code):
    assert Redactor([SECRET])(f"<{SECRET[:6]}{code}{SECRET[6:]}>") == "<(secret)>"


@pytest.mark.parametrize("code", ["\x1b]0;{}\x07", "\x1b]8;;https://example.com/?key={}\x1b\\"])
def test_a_secret_inside_a_terminal_code_is_masked(code):
    for secret in (SECRET, "hunter2"):
        assert secret not in Redactor([secret])(code.format(secret))


def test_a_failed_job_is_shown_without_its_colours(world):
    world.deploy(ENDPOINT + 'gpu = "L4"')
    result = world.run("invoke", "api", "--input", json.dumps({"fail": "\x1b[31mout of memory\x1b[0m"}))
    assert "failed: out of memory\n" in result.err


@pytest.mark.parametrize(
    ("output", "code"),
    [
        ([{"object": "error", "message": "no model", "code": 404}], 3),
        ({"status": "error", "message": "no model"}, 3),
        (['data: {"id": 1}\n\ndata: {"error": {"message": "no model"}}\n\n'], 3),
        (['data: {"id": 1}\n\n', "data: [DONE]\n\n"], 0),
        ("data:image/png;base64,AAAA", 0),
        ({"status": "ok", "message": "error"}, 0),
    ],
)
def test_a_check_finds_the_errors_of_common_workers(output, code):
    with World() as world:
        world.write(ENDPOINT + f"gpu = 'L4'\ncheck.input = '{json.dumps({'return': output})}'")
        result = world.run("apply", "--yes")
        assert (result.code, "no model" in result.err) == (code, code == 3)


def test_invoke_takes_curls_long_options_and_names_two_slips(world):
    world.deploy(ENDPOINT + 'gpu = "L4"\ntype = "load-balancer"')
    world.on("PUT", ".*/go", lambda request, forward: httpx.Response(200, text=request.read().decode()))
    assert world.ok("invoke", "api", "--path", "/go", "--request", "PUT", "--data-binary", "a=b").out.strip() == "a=b"
    assert "not a whole URL" in world.refused("invoke", "api", "-X", "GET", "--path", "https://example.com/go")
    assert "--input @FILE" in world.refused("invoke", "api", "--input", "job.json")


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("serve --api-key abc --port 80", "serve --api-key (secret) --port 80"),
        ("DB_PASSWORD='a b' run; ls", "DB_PASSWORD=(secret) run; ls"),
        ("psql postgres://app:abc@db/shop", "psql postgres://app:(secret)@db/shop"),
        (["serve", "--hf-token", "abc", "hf_" + "a" * 30], ["serve", "--hf-token", "(secret)", "(secret)"]),
        ('serve --token "$TOKEN" --max-tokens 5 --eos-token end --tokenizer a', None),
    ],
)
def test_credentials_in_a_command(code, shown):
    assert without_credentials(code) == (shown or code)


@pytest.mark.parametrize("piece", ["--", "--token ", "token='", "://a:", "://", "\x1b]", "\x9b0", "\x1b[ "])
def test_a_very_long_text_is_read_to_its_end(piece):
    assert Redactor([SECRET])(without_credentials(piece * 20_000 + "\n;" + SECRET)).endswith("(secret)")


def test_pools_and_ports_with_commas(world):
    world.deploy(ENDPOINT + 'gpu = "AMPERE_16,ADA_24"\nports = "80/http,22/tcp"')
    endpoint = world.one("endpoint")
    assert (endpoint["gpu"]["pools"], endpoint["ports"]) == (["AMPERE_16", "ADA_24"], ["80/http", "22/tcp"])


def test_brackets_in_the_text_of_another_object_do_not_stop_a_plan(world):
    theirs = {"id": "theirs", "name": "theirs", "env": {"WORKFLOW": '{"a":[' * 600_000}}
    world.on("GET", "/v2/templates", lambda request, forward: httpx.Response(200, json={"templates": [theirs]}), None)
    world.write(TEMPLATE)
    assert list(world.changes()) == ["template.t"]


def test_only_real_lists_and_objects_add_weight():
    content = json.dumps([["\\", '"[', "plain", {"{": '\\"{'}]] * 30_000).encode()
    assert weight(content) == len(content) + 32 * 60_001


def test_a_key_file_that_is_too_large_is_refused(world):
    world.env(HOME=str(world.folder), RUNPOD_API_KEY=None)
    world.write("#" * (2 << 20), ".runpod/config.toml")
    world.write(TEMPLATE)
    assert "larger than 1 MiB" in world.refused()


def test_a_password_typed_into_a_live_command_is_not_shown_as_drift(world):
    world.deploy(TEMPLATE + 'command = "serve"')
    world.edit_live("template.t", args=f"serve --password {SECRET} --port 80")
    for options in ((), ("--json",), ("--markdown",)):
        text = world.ok("plan", *options).text
        assert SECRET not in text
        assert "--port 80" in text


def test_a_file_that_is_too_large_is_no_saved_plan(world):
    world.patch.setattr(saved_plan, "_MAX_BYTES", 1000)
    world.write("x" * 2000, "model.bin")
    assert "too large" in world.refused("apply", "model.bin")
