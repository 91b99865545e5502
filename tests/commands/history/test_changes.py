"""What the history says about each apply: what changed, what failed, who did it, and from which checkout."""

import shutil
import subprocess
from pathlib import Path

import pytest

from runpod_iac._deploy.recording import recorder
from runpod_iac._state.person import user_name
from tests.code.shipping.helpers import ENDPOINT, without_uv, write_code
from tests.support.every_kind import API, EVERYTHING, SECRETS
from tests.support.world import refuse
from tests.terminal.terminals import on_terminal, widest

TEMPLATE = '[template.{}]\nimage = "acme/t:1"\n'


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments], check=True)


def last(world, *options):
    return world.ok("history", "--json", *options).json()[-1]


def changes(world, *arguments):
    """By address, the action and each field's two values."""
    found = world.ok("history", *arguments, "--json").json()["changes"]
    assert world.requests == []
    assert all(each["address"] in world.ok("history", *arguments).out for each in found)
    return {
        each["address"]: (
            each["action"],
            {field["path"]: (field["before"], field["after"]) for field in each["fields"]},
        )
        for each in found
    }


def test_a_revision_is_shown_by_address_and_field(world):
    world.deploy(API + TEMPLATE.format("old"))
    world.deploy(API + "env.A = 0.90\nprotect = true\n" + TEMPLATE.format("new"), "--var", "tag=v2")
    world.env(RUNPOD_API_KEY=None)
    edited = {"image": ("acme/api:v1", "acme/api:v2"), "env.A": (None, "0.90"), "protect": (None, True)}
    assert changes(world, 2) == changes(world, "--diff", 1, 2)
    assert changes(world, 2) == {
        "endpoint.api": ("update", edited),
        "template.new": ("create", {"image": (None, "acme/t:1"), "name": (None, "app-new")}),
        "template.old": ("delete", {}),
    }
    assert changes(world, "--diff", 2, 1)["endpoint.api"][1] == {path: pair[::-1] for path, pair in edited.items()}
    assert {action for action, _ in changes(world, 1).values()} == {"create"}
    assert changes(world, "--diff", 2, 2) == {}
    shown = world.ok("history", 2, "--json").json()
    assert (shown["previous"], shown["changed_vars"]) == (1, [{"name": "tag", "before": "v1", "after": "v2"}])
    assert "endpoint.api (image, env.A)" in world.ok("history").out


def test_a_move_is_no_delete_and_changes_no_link(world):
    text = '[volume.a]\nname = "v"\nsize = 10\ndata_center = "EU-RO-1"\n' + API + 'volumes = ["a"]\n'
    world.deploy(text)
    world.deploy(text.replace("volume.a]", 'volume.b]\nrenamed_from = "a"').replace('["a"]', '["b"]'))
    world.ok("state", "mv", "volume.b", "volume.c")
    world.deploy(text.replace("volume.a", "volume.c").replace('["a"]', '["c"]'), "--var", "tag=v2")
    assert changes(world, "--diff", 1, 2) == {"volume.b": ("move", {})}
    assert changes(world, "--diff", 1, 3).keys() == {"volume.c", "endpoint.api"}
    assert changes(world, "--diff", 3, 1)["endpoint.api"][1].keys() == {"image"}


def test_repaired_drift_and_a_new_object_are_shown(world):
    world.deploy(API)
    world.edit_live("endpoint.api", workers={"max": 1})
    world.apply()
    assert changes(world, 2) == {"endpoint.api": ("update", {"workers.max": (1, 2)})}
    assert "1 -> 2  (drift)" in world.ok("history", 2).out
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    world.apply()
    assert changes(world, 3) == {"endpoint.api": ("replace", {})}


def test_a_secret_is_said_to_have_changed_and_is_never_shown(world):
    world.write("MARKER-file\n", "key.txt")
    text = API + 'env = { A = "MARKER-once-plain", B = "${env.B:-MARKER-fallback}", C = "${file:key.txt}" }\n'
    world.env(A="MARKER-once-plain", B="MARKER-b")
    world.deploy(text)
    world.env(B="MARKER-b2")
    world.write("MARKER-file2\n", "key.txt")
    more = 'command = "serve --api-key MARKER-flag"\n'
    world.deploy(text.replace('"MARKER-once-plain"', '"${env.A}", DB_PASSWORD = "MARKER-literal"') + more)
    world.env(A=None, B=None)
    (world.folder / "key.txt").unlink()
    fields = changes(world, 2)["endpoint.api"][1]
    assert fields.keys() == {"env.A", "env.B", "env.C", "env.DB_PASSWORD", "command"}
    for arguments in ((), (2,), ("--diff", 2, 1), ("--all",)):
        assert "MARKER" not in world.ok("history", *arguments).text + world.ok("history", *arguments, "--json").text


def test_every_kind_can_be_shown(world):
    world.settings.worker_quota = None
    world.env(**SECRETS)
    world.deploy(EVERYTHING)
    assert changes(world, 1).keys() >= world.state()["resources"].keys()
    assert "MARKER" not in world.ok("history", 1).text


def test_code_is_shown_by_its_files(world):
    without_uv(world)
    write_code(world)
    world.deploy(ENDPOINT)
    write_code(world, 2)
    world.write("", "src/extra.py")
    world.apply()
    ((field,),) = (change["fields"] for change in world.ok("history", 2, "--json").json()["changes"])
    assert (field["path"], field["files"]) == ("code", {"added": ["extra.py"], "changed": ["main.py"], "removed": []})


def test_revisions_of_the_first_release(world):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/v1", world.folder, dirs_exist_ok=True)
    (world.folder / "state").rename(world.folder / ".rpctl")
    assert [action for action, _ in changes(world, 2).values()] == ["adopt"]
    found = changes(world, "--diff", 1, 3)
    assert found["endpoint.api"] == ("update", {"image": ("acme/api:v0", "acme/api:v1")})
    assert "endpoint.site" not in found
    assert (last(world)["dirty"], last(world)["changed"]) == (None, [])


def test_the_oldest_revision_that_is_kept_still_says_what_it_touched(world):
    world.patch.setattr(recorder, "MAX_REVISIONS", 1)
    world.deploy(API)
    world.apply("--var", "tag=v2")
    shown = world.ok("history", 2).out
    assert all(text in shown for text in ("update endpoint.api", "changed image", "no longer kept"))
    assert "no revision 1" in world.refused("history", "--diff", 1, 2)


def test_a_failure_says_where_and_what_was_tried(world):
    many = "[template.t]\nfor_each = [" + ", ".join(f'"t{n}"' for n in range(12)) + ']\nimage = "t:${var.tag}"\n'
    world.deploy(API + many)
    world.on("PATCH", "/v2/serverless/.*", refuse(400, "Runpod's words"))
    assert world.run("apply", "--yes", "--var", "tag=v2").code == 3
    failed = last(world, "--all")
    assert (failed["failed"], failed["status"], failed["more_changed"]) == (["endpoint.api"], "rolled-back", 3)
    assert failed["changed"][0] == {"address": "endpoint.api", "action": "update", "fields": ["image"]}
    assert "--all" in world.ok("history").err
    assert "Runpod's words" not in world.on_disk()
    assert len(world.ok("history", 1, "--json").json()["changes"]) == 13


@pytest.mark.parametrize("arguments", [(0,), (2,), ("--diff", 1, 7), (1, "--all"), (1, "--diff", 1, 1), ("--diff", 1)])
def test_mistakes(world, arguments):
    world.deploy(API)
    assert world.refused("history", *arguments).startswith("Error")


def test_the_author_is_the_ci_actor_then_the_git_user_and_who_stays_as_released(world):
    world.env(GIT_CONFIG_GLOBAL=str(world.folder / "none"), GIT_CONFIG_NOSYSTEM="1", GITLAB_USER_LOGIN=None)
    world.deploy(API)
    git("init", "-q")
    git("config", "user.name", "Ada Lovelace")
    world.apply("--var", "tag=v2")
    world.env(GITLAB_USER_LOGIN="grace")
    world.apply("--var", "tag=v3")
    entries = world.ok("history", "--json").json()
    assert [each["author"] for each in entries] == [user_name(), "Ada Lovelace", "grace"]
    assert [each["who"] for each in entries] == [user_name(), user_name(), "grace"]
    assert "Ada Lovelace" in world.ok("history").out
    assert "By Ada Lovelace" in world.ok("history", 2).out


def test_uncommitted_edits_are_those_that_could_have_been_deployed(world):
    without_uv(world)
    write_code(world)
    world.deploy(API + ENDPOINT.replace("endpoint.api", "endpoint.fn"))
    assert last(world)["dirty"] is None
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "With the state")
    index = (world.folder / ".git/index").read_bytes()

    def is_dirty(tag):
        world.apply("--var", f"tag={tag}")
        return last(world)["dirty"]

    world.write("", "notes.txt")
    assert (is_dirty("a"), is_dirty("b")) == (False, False)
    world.write("", "src/new.py")
    assert is_dirty("c") is True
    (world.folder / "src/new.py").unlink()
    world.edit("workers.max = 2", "workers.max = 1")
    assert is_dirty("d") is True
    assert "-dirty" in world.ok("history").out
    assert "uncommitted edits" in world.ok("history", 5).out
    assert (world.folder / ".git/index").read_bytes() == index


def test_a_variable_that_only_names_a_secret_is_listed_as_it_is(world):
    world.deploy(API.replace("[vars]", '[vars]\nhf_secret = "HF_PROD"') + 'env.NAME = "${var.hf_secret}"\n')
    assert world.ok("history", "--json").json()[0]["vars"]["hf_secret"] == "HF_PROD"


def test_the_list_fits_a_narrow_terminal_and_loses_nothing(world):
    world.deploy(API.replace("[vars]", '[vars]\nmodel = "Qwen/Qwen3-8B"') + 'env.MODEL = "${var.model}"\n')
    world.apply("--var", "model=Qwen/Qwen3-32B")
    assert widest(world.ok("history").out) > 80
    on_terminal(world, 80)
    out = world.ok("history").out
    assert widest(out) <= 80
    assert "  1 updated: endpoint.api (env.MODEL)\n  with " in out
    assert "model=Qwen/Qwen3-32B" in out


def test_an_overwritten_command_is_stored_as_text(world):
    world.env(TOKEN="MARKER-token")
    world.deploy(TEMPLATE.format("a") + 'command = "serve --key ${env.TOKEN}"')
    world.edit_live("template.a", args="bash")
    world.deploy(TEMPLATE.format("a") + 'command = "serve"')
    assert last(world)["changed"][0]["overwritten"] == {"command": "bash"}
