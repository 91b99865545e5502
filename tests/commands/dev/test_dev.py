import io
import signal

import pytest

from runpod_iac._commands.dev.file_watcher import FileWatcher
from runpod_iac._commands.dev.loop import private_stage
from tests.commands.helpers import ENDPOINT, LOGS, until
from tests.support.world import refuse

WATCHING = "Watching"


def image(world):
    return world.one("endpoint")["image"]


class Answer(io.StringIO):
    def isatty(self):
        return True


def interrupt_once_watching(world):
    def interrupt(request, forward):
        raise KeyboardInterrupt

    world.on("GET", ".*/workers", interrupt)


@pytest.mark.parametrize(
    ("user", "stage"), [("ada", "dev-ada"), ("CORP\\Ada.L", "dev-corp-ada-l"), ("a@b.io", "dev-a-b-io")]
)
def test_the_stage_is_named_after_the_user(user, stage):
    assert private_stage(user) == stage


def test_names_that_lose_their_letters_stay_apart_and_valid():
    stages = {private_stage(user) for user in ("李", "王", "", "x" * 100, "x" * 101)}
    assert len(stages) == 5
    assert all(stage.isascii() and 4 < len(stage) < 64 for stage in stages)


def test_it_never_takes_a_shared_stage(world):
    world.env(LOGNAME="ada", RPCTL_STAGE="prod")
    world.write(ENDPOINT + '[stage.prod]\n[stage."dev-*"]\nendpoint.api.workers.max = 1')
    assert "will not use the stage prod" in world.refused("dev", "--yes", "--stage", "prod")
    interrupt_once_watching(world)
    assert "rpctl destroy --stage dev-ada" in world.ok("dev", "--yes", "--keep").err
    assert world.live("endpoint.api", "dev-ada")["workers"]["max"] == 1


@pytest.mark.slow
def test_it_asks_once_and_a_no_changes_nothing(world):
    world.write(ENDPOINT)
    assert "--yes" in world.refused("dev")
    world.patch.setattr("sys.stdin", Answer("y\n"))
    interrupt_once_watching(world)
    assert world.ok("dev", "--keep").err.count("[y/N]") == 1
    world.patch.setattr("sys.stdin", Answer("n\ny\n"))
    assert "Cancelled" in world.refused("dev")
    interrupt_once_watching(world)
    assert world.ok("dev").err.count("[y/N]") == 1
    assert world.all("endpoint") == []


def test_a_destroy_that_cannot_finish_says_what_is_left(world):
    world.write(ENDPOINT)
    interrupt_once_watching(world)
    world.on("DELETE", ".*", refuse(400), times=None)
    result = world.run("dev", "--yes")
    assert result.code == 5
    assert world.one("endpoint")["id"] in result.err


@pytest.mark.slow
def test_a_session_follows_every_file_and_survives_broken_edits(world, start):
    world.write('[stack]\nname = "app"\ninclude = ["parts/*.toml"]\n' + ENDPOINT + 'env.A = "${env.DEV_A}"')
    world.write("DEV_A=first-value", ".env")
    world.write('[volume.data]\nsize = 10\ndata_center = "EU-RO-1"', "parts/data.toml")
    running = start("dev", "--yes", "--env-file", ".env")
    running.sees("| acme/api:v1 is ready")
    world.edit("api:v1", "api:v2")
    running.sees("| acme/api:v2 is ready")
    world.write("DEV_A=second-value", ".env")
    running.sees(WATCHING, 3)
    assert world.one("endpoint")["env"]["A"] == "second-value"
    world.write('[template.t]\nimage = "acme/t:v1"', "parts/new.toml")
    running.sees(WATCHING, 4)
    world.edit("t:v1", "t:v2", "parts/new.toml")
    running.sees(WATCHING, 5)
    assert world.one("template")["image"] == "acme/t:v2"
    world.edit("api:v2", "missing:v3")
    running.sees(WATCHING, 6)
    world.edit("[endpoint.api]", "[endpoint.api")
    running.sees("invalid TOML")
    assert image(world) == "acme/api:v2"
    assert running.end(signal.SIGINT) == 0
    assert world.all("endpoint") == world.all("template") == []
    assert f"volume.data ({world.one('volume')['id']}) is protected" in running.text
    assert "-value" not in running.text


@pytest.mark.slow
def test_a_canary_keeps_a_broken_save_from_the_endpoint_and_the_next_save_goes_out(world, start):
    world.write(ENDPOINT + 'check = { input.n = 1, contains = "api:v" }\ncanary = true')
    world.settings.stale_for, patched = 0, []
    world.on("PATCH", ".*", lambda request, forward: patched.append(request.read()) or forward(), times=None)
    running = start("dev", "--yes")
    running.sees(WATCHING)
    world.edit("api:v1", "api:wrong")
    running.sees(WATCHING, 2)
    assert "its canary failed the check" in running.text
    assert (image(world), patched) == ("acme/api:v1", [])
    world.edit("api:wrong", "api:v2")
    running.sees(WATCHING, 3)
    assert "canary passed" in running.text and image(world) == "acme/api:v2"
    assert (running.end(signal.SIGINT), world.all("endpoint")) == (0, [])


@pytest.mark.slow
def test_a_save_during_an_apply_is_not_lost_and_logs_are_optional(world, start):
    world.write(ENDPOINT)
    world.on("POST", "/v2/serverless", lambda request, forward: world.edit("api:v1", "api:v2") or forward())
    world.on("GET", LOGS, refuse(403), times=None)
    running = start("dev", "--yes")
    until(lambda: world.all("endpoint") and image(world) == "acme/api:v2")
    running.sees(WATCHING, 2)
    assert (running.end(signal.SIGHUP), world.all("endpoint")) == (0, [])


@pytest.mark.slow
def test_a_signal_during_an_apply_ends_the_session(world, start):
    world.write(ENDPOINT)

    def terminate(request, forward):
        running.process.send_signal(signal.SIGTERM)
        return forward()

    world.on("PATCH", ".*", terminate)
    running = start("dev", "--yes")
    running.sees(WATCHING)
    world.edit("api:v1", "api:v2")
    assert (running.end(), world.all("endpoint")) == (0, [])


def test_a_save_counts_once_it_has_settled(world):
    world.write("")
    world.write("text", "prompt.txt")
    saves, prompt = FileWatcher(world.folder / "stack.toml", []), world.folder / "prompt.txt"
    saves.mark()
    saves.add([prompt])
    assert saves.changed() == saves.changed() == []
    world.write("longer text", "prompt.txt")
    assert [saves.changed(), saves.changed()] == [[], [prompt]]
    saves.mark()
    prompt.unlink()
    assert [saves.changed(), saves.changed()] == [[], [prompt]]
