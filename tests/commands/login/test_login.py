import codecs
import io
import os
import pty
import select
import stat
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from runpod_iac._api.key_file import KeyFile
from tests.support.process import RPCTL, served
from tests.support.world import refuse

KEY = "rpa_NEWKEY0123456789abcdef"


@pytest.fixture
def config(world):
    world.env(RUNPOD_API_KEY=None)
    world.settings.api_key = KEY
    return Path.home() / ".runpod" / "config.toml"


def holding(config, data):
    config.parent.mkdir(exist_ok=True)
    config.write_bytes(data if isinstance(data, bytes) else data.encode())


def login(world, given=KEY + "\n", *arguments):
    data = given if isinstance(given, bytes) else given.encode()
    world.patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    world.patch.setattr("webbrowser.open", lambda url: pytest.fail("a browser was opened with no terminal"))
    result = world.run("login", *arguments)
    assert KEY not in result.text
    assert world.writes == []
    return result


def test_a_key_is_saved_privately_and_then_used(world, config):
    result = login(world)
    assert (result.code, result.err) == (0, "")
    assert "you@sandbox.invalid" in result.out
    assert tomllib.loads(config.read_text()) == {"default": {"api_key": KEY}}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (config, config.parent)] == [0o600, 0o700]
    assert os.listdir(config.parent) == ["config.toml"]
    world.ok("catalog")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "# mine\napikey = 'old'\napiurl = 'https://x/graphql'\n",
            "# mine\napikey = 'old'\napiurl = 'https://x/graphql'\n\n[default]\napi_key = \"KEY\"\n",
        ),
        (
            '[default]\r\napi_key = "old"  # home\r\nx = 1\r\n[work]\r\napi_key = "w"\r\n',
            '[default]\r\napi_key = "KEY"  # home\r\nx = 1\r\n[work]\r\napi_key = "w"\r\n',
        ),
        ('[work]\r\napi_key = "w"\r\n', '[work]\r\napi_key = "w"\r\n\r\n[default]\r\napi_key = "KEY"\r\n'),
        ('default = { api_key = "old", x = 1 }', 'default = { api_key = "KEY", x = 1 }'),
        ('default.api_key = "old"\n', 'default.api_key = "KEY"\n'),
        ("a = 1 # no line end", 'a = 1 # no line end\n[default]\napi_key = "KEY"\n'),
        ('[default]\napi_key = "old"\n'.encode("utf-16"), '[default]\napi_key = "KEY"\n'),
    ],
)
def test_everything_else_in_the_file_is_kept(world, config, before, after):
    holding(config, before)
    config.chmod(0o644)
    assert login(world).code == 0
    assert config.read_bytes().decode() == after.replace("KEY", KEY)
    assert stat.S_IMODE(config.stat().st_mode) == 0o600


def test_a_file_that_is_a_link_stays_one(world, config):
    world.write('[work]\napi_key = "w"\n', "dotfiles/runpod.toml")
    config.parent.mkdir()
    config.symlink_to(world.folder / "dotfiles/runpod.toml")
    assert login(world).code == 0
    assert config.is_symlink()
    assert list(tomllib.loads(config.read_text())) == ["work", "default"]


@pytest.mark.parametrize("profile", ["work", "a.b", 'my "team"'])
def test_a_profile(world, config, profile):
    holding(config, '[default]\napi_key = "old"\n')
    assert login(world, KEY, "--profile", profile).code == 0
    assert tomllib.loads(config.read_text()) == {"default": {"api_key": "old"}, profile: {"api_key": KEY}}
    world.ok("catalog", "--profile", profile)


@pytest.mark.parametrize(
    "given",
    [
        f'export RUNPOD_API_KEY="{KEY}"\n',
        f"Bearer {KEY}",
        f"{KEY}\r\n".encode("utf-16"),
        codecs.BOM_UTF8 + KEY.encode(),
    ],
)
def test_what_is_copied_along_with_a_key_is_not_saved(world, config, given):
    assert login(world, given).code == 0
    assert tomllib.loads(config.read_text())["default"]["api_key"] == KEY


def test_a_key_that_may_not_read_the_account_is_still_good(world, config):
    world.settings.denied_scopes = {"account:read"}
    result = login(world)
    assert (result.code, "account:read" in result.err, KEY in config.read_text()) == (0, True, True)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("rpa_wrong", "Runpod refused the key"),
        ("rps_secret", "S3"),
        ("", "empty"),
        ("rpa_a\nrpa_b\n", "more than one line"),
        ("rpa_ab" + "*" * 8, "masked"),
        (b"\xff\xfa", "could not be read"),
        ("a" * 10_000, "too long"),
    ],
)
def test_a_bad_key_is_not_saved(world, config, given, cause):
    holding(config, '[default]\napi_key = "old"\n')
    result = login(world, given)
    assert (result.code, cause in result.err) == (1, True), result.err
    assert config.read_text() == '[default]\napi_key = "old"\n'


@pytest.mark.parametrize(
    "handler",
    [refuse(503), refuse(404), lambda request, forward: httpx.Response(403, text="error code: 1010")],
    ids=["outage", "not-runpod", "cloudflare"],
)
def test_a_key_that_could_not_be_checked_is_not_saved(world, config, handler):
    world.on("GET", ".*", handler, times=None)
    result = login(world)
    assert (result.code, "Couldn't check the key" in result.err, config.exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        ("[default]\napi_key = rpa_UNQUOTED\n", [], "Line 2"),
        ('apikey = "x"', ["--profile", "apikey"], "not a profile"),
        ("", ["--sandbox"], "needs no key"),
    ],
)
def test_what_stops_a_login_is_said_before_the_key_is_asked_for(world, config, text, arguments, cause):
    holding(config, text)
    result = login(world, KEY, *arguments)
    assert (result.code, cause in result.err, world.requests, config.read_text()) == (1, True, [], text)
    assert "UNQUOTED" not in result.text


def test_a_failed_write_leaves_the_old_file(world, config):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    holding(config, 'apikey = "old"')
    world.patch.setattr(os, "fsync", full)
    assert "No space left" in login(world).err
    assert (os.listdir(config.parent), config.read_text()) == (["config.toml"], 'apikey = "old"')


def test_it_says_when_the_variable_overrides_the_saved_key(world, config):
    world.env(RUNPOD_API_KEY="rpa_another")
    result = login(world)
    assert (result.code, "RUNPOD_API_KEY is set to another key" in result.err) == (0, True)
    world.env(RUNPOD_API_KEY=KEY)
    assert login(world).err == ""


def test_a_missing_or_refused_key_points_to_login(world, config):
    assert "`rpctl login`" in world.refused("catalog")
    holding(config, '[work]\napi_key = "rpa_expired"')
    assert "`rpctl login --profile work`" in world.refused("catalog", "--profile", "work")


def test_on_a_terminal_it_opens_the_key_page_and_hides_the_paste(world, config):
    """The browser is a script that notes the address."""
    world.write('#!/bin/sh\necho "$1" > opened\n', "browser")
    (world.folder / "browser").chmod(0o755)
    ours, theirs = pty.openpty()
    shown = b""

    def read_until(text):
        nonlocal shown
        while text not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)

    with served(world) as variables:
        bare = {"HOME": os.environ["HOME"], "PYTHONPATH": str(Path(__file__).parents[3])}
        environ = bare | {"RUNPOD_API_BASE_URL": variables["RUNPOD_API_BASE_URL"], "BROWSER": "./browser"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with subprocess.Popen([*RPCTL, "login"], env=environ, start_new_session=True, **streams) as process:
            try:
                read_until(b"Paste the key")
                os.write(ours, KEY.encode() + b"\n")
                read_until(b"Saved")
                assert process.wait(60) == 0
            finally:
                process.kill()
                os.close(ours)
                os.close(theirs)
    assert KEY.encode() not in shown
    assert KEY in config.read_text()
    assert (world.folder / "opened").read_text() == "https://console.runpod.io/user/credentials\n"


def test_simultaneous_logins_keep_every_profile(world, config):
    names = [f"team{number}" for number in range(8)]
    files = {name: KeyFile() for name in names}
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: files[name].save(name, KEY + name), names))
    assert tomllib.loads(config.read_text()) == {name: {"api_key": KEY + name} for name in names}
    assert os.listdir(config.parent) == ["config.toml"]
