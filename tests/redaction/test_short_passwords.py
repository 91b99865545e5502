"""A credential is masked however short it is, and a short setting is not."""

import json

import pytest

from runpod_iac._redaction import Redactor
from runpod_iac._redaction.passwords import Password
from tests.commands.helpers import event, stream
from tests.support.stacks import ENDPOINT
from tests.support.world import refuse


def echoed(world, data):
    return world.ok("invoke", "api", "--input", json.dumps(data)).json()["echo"]


@pytest.mark.parametrize(
    ("variable", "value", "use"),
    [
        ("DB_PASSWORD", "hunter2", 'env.A = "${env.DB_PASSWORD}"'),
        ("X", "tiger", 'env.PGPASSWORD = "${env.X}"'),
        ("X", "s3x", 'env.A = "postgres://me:${env.X}@db"'),
        ("X", "4711", 'command = ["serve", "--api-key", "${env.X}"]'),
        ("X", 'a"b', '[secret.s]\nvalue = "${env.X}"'),
    ],
)
def test_in_a_result(world, variable, value, use):
    world.env(**{variable: value})
    world.deploy(ENDPOINT + use)
    assert echoed(world, {"a": value, "b": f"login me:{value} failed"}) == {
        "a": "(secret)",
        "b": "login me:(secret) failed",
    }


def test_settings_stay_as_they_are(world):
    settings = {"SORT_KEY": "id", "EOS_TOKEN": "</s>", "MAX_TOKENS": "4096", "USE_TOKEN": "true", "MODEL": "llama3"}
    world.env(**settings, DB_PIN="4711")
    world.deploy(ENDPOINT + "".join(f'env.{name} = "${{env.{name}}}"\n' for name in [*settings, "DB_PIN"]))
    data = {"text": " ".join(settings.values()), "numbers": [4096, 0.4711, "0.4711", "a4711b"]}
    assert echoed(world, data | {"pin": 4711}) == data | {"pin": "(secret)"}


def test_in_logs_errors_and_live_values(world):
    world.env(DATABASE_URL="postgres://me:opensez@db/shop")
    world.deploy(ENDPOINT + 'workers.min = 1\nenv.A = "${env.DATABASE_URL}"\nenv.B = "b"')
    line = event("2026-01-01T00:00:00Z/0", "wrong: opensez", "container")
    world.on("GET", "/v2/.*/logs", lambda request, forward: stream(line), times=None)
    assert "wrong: (secret)" in world.ok("logs", "api").out
    world.edit_live("endpoint.api", env=world.live("endpoint.api")["env"] | {"B": "opensez"})
    world.on("PATCH", ".*", refuse(400, "bad value opensez"))
    text = world.run("apply", "--yes").text
    assert "bad value (secret)" in text and "opensez" not in text


@pytest.mark.parametrize("password", ["to", "2", "plan", "secret", "api"])
def test_a_password_that_is_one_of_rpctls_words_does_not_garble_them(password):
    text = "Run `rpctl plan`: 2 to create, secret.db and endpoint.api hold a (secret)."
    assert Redactor([Password(password)]).in_own_text(text) == text


def test_one_that_is_unlike_a_word_is_found_inside_others():
    assert Redactor(["hunter2"]).including([Password("hunter2")]).in_data("mysql -phunter2") == "mysql -p(secret)"
