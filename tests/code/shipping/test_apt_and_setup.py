"""The keys `apt` and `setup`, from the stack file to the bundle that a container gets."""

import pytest

from runpod_iac._code.bundle import Bundle
from runpod_iac._code.carrier import launch_in
from runpod_iac._commands.dev import loop
from tests.code.shipping.helpers import ENDPOINT

POD = '[pod.box]\ncpu = "cpu5c-4"\ncode = "src"\ncommand = "python main.py"\n'
BOTH = 'apt = ["libgl1", "ffmpeg"]\nsetup = """\necho one\necho two\n"""\n'
TOKEN = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"


def sent(raw):
    launch = launch_in(raw["env"])
    bundle = Bundle.from_bytes(launch.archive)
    assert bundle.digest == launch.digest
    return bundle.apt, bundle.setup


@pytest.mark.parametrize(("stack", "kind"), [(ENDPOINT, "endpoint"), (POD, "pod")], ids=["endpoint", "pod"])
def test_both_reach_the_container_and_the_plan_shows_them(world, stack, kind):
    text = world.deploy(stack + BOTH).text
    assert sent(world.one(kind)) == (("ffmpeg", "libgl1"), "echo one\necho two")
    assert "+ apt: ffmpeg, libgl1" in text and "+ setup: echo two" in text


@pytest.mark.slow
def test_a_change_is_a_release_that_can_be_saved_and_rolled_back(world):
    world.deploy(ENDPOINT + BOTH)
    world.edit('"libgl1", "ffmpeg"', '"ffmpeg", "libgl1", "ffmpeg"')
    assert not world.changes()
    world.edit('"libgl1"', '"g++"')
    world.edit("echo two", "echo three")
    (field,) = world.changes()["endpoint.api"]["fields"]
    assert field["apt"] == {"added": ["g++"], "removed": ["libgl1"]}
    assert field["setup"] == {"before": "echo one\necho two", "after": "echo one\necho three"}
    text = world.ok("plan", "--out", "saved.plan").text
    assert "- setup: echo two" in text and "echo one" not in text
    world.ok("apply", "saved.plan", "--yes")
    assert sent(world.one("endpoint")) == (("ffmpeg", "g++"), "echo one\necho three")
    assert "g++" in world.ok("history", "2").text
    world.ok("rollback", "--yes")
    assert sent(world.one("endpoint")) == (("ffmpeg", "libgl1"), "echo one\necho two")


def test_resources_that_share_a_folder_each_get_their_own(world):
    world.deploy(ENDPOINT + POD + BOTH)
    assert sent(world.one("endpoint")) == ((), "")
    assert sent(world.one("pod"))[0] == ("ffmpeg", "libgl1")


def test_a_canary_has_them(world):
    world.deploy(ENDPOINT + "canary = true\ncheck.input.n = 1\n" + BOTH)
    world.edit('"libgl1"', '"sox"')
    world.apply()
    canary, *_, release = world.writes
    assert (canary.method, release.method) == ("POST", "PATCH")
    assert sent(canary.body) == sent(release.body) == (("ffmpeg", "sox"), "echo one\necho two")


def test_a_pull_keeps_them_and_rolls_no_worker(world):
    world.deploy(ENDPOINT + BOTH)
    world.edit_live("endpoint.api", workers={"max": 2})
    world.ok("pull", "--yes")
    text = (world.folder / "stack.toml").read_text()
    assert BOTH in text and "workers.max = 2" in text and not world.changes()


def test_dev_applies_a_save_that_changes_them(world, monkeypatch):
    world.write(ENDPOINT + BOTH)
    saves, seen = [[], ["stack.toml"]], []

    def save(*arguments):
        seen.append(sent(world.one("endpoint")))
        world.write(ENDPOINT + 'apt = ["sox"]\nsetup = "true"')
        return saves.pop()

    monkeypatch.setattr(loop.Development, "_stream_until_saved", save)
    world.ok("dev", "--yes", "--stage", "dev-a")
    assert seen == [(("ffmpeg", "libgl1"), "echo one\necho two"), (("sox",), "true")]


def test_empty_values_are_no_release(world):
    world.deploy(ENDPOINT)
    world.write(ENDPOINT + 'apt = []\nsetup = " "')
    assert not world.changes()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *(
            (f"apt = [{name}]", "is not the name of a Debian package")
            for name in ('"ffmpeg libgl1"', '"ffmpeg;id"', '"$(id)"', '"-y"', '"vim-"', '"vim=1-"', '"./a.deb"', "1")
        ),
        ('setup = ["a", "b"]', "expected a script"),
        ('setup = "echo ${endpoint.other.id}"\n[endpoint.other]\nimage = "a"\ngpu = "L4"', "cannot refer to"),
        ('apt = ["${env.PACKAGE}"]', "`apt` is built from a secret"),
        ('setup = "login ${env.TOKEN}"', "read it in the script as $NAME"),
        ('setup = "login ${env.TOKEN}"\nignore = ["code"]', "read it in the script as $NAME"),
    ],
)
def test_a_mistake_is_refused_before_any_write(world, line, expected):
    world.env(TOKEN=TOKEN, PACKAGE="private-package")
    world.write(ENDPOINT + line)
    for command in (["validate"], ["apply", "--yes"]):
        error = world.refused(*command)
        assert expected in error and "stack.toml:" in error and TOKEN not in error


def test_a_secret_in_env_can_be_read_by_the_script_and_is_not_stored(world):
    world.env(TOKEN=TOKEN)
    world.deploy(ENDPOINT + 'env.TOKEN = "${env.TOKEN}"\nsetup = "login $TOKEN"')
    assert sent(world.one("endpoint")) == ((), "login $TOKEN")
    assert not [path for path in world.folder.rglob(".rpctl/**/*.json") if TOKEN in path.read_text()]


def test_they_need_code(world):
    world.write('[endpoint.api]\nimage = "a"\ngpu = "L4"\napt = ["ffmpeg"]')
    assert "`apt` needs `code`" in world.refused()
