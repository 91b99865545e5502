"""What the history and the state keep of drift that was overwritten, and of an apply that was killed."""

import pytest

from tests.apply.faults import kill_after_effect
from tests.apply.rig import KILLED, Rig
from tests.apply.stacks import APPLY, IN_ORDER, endpoint, table, template


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, worker_quota=None) as made:
        yield made


def overwritten(world, number):
    changes = world.ok("history", number, "--json").json()["changes"]
    fields = ((change["address"], field) for change in changes for field in change["fields"])
    return {(address, field["path"]): field["before"] for address, field in fields if field["cause"] != "edit"}


def test_the_history_keeps_every_hotfix_that_an_apply_overwrote(world):
    text = template(for_each=[f"t{index}" for index in range(12)])
    world.deploy(text + endpoint())
    for index in range(12):
        world.edit_live(f"template.base[t{index}]", image=f"acme/base:hotfix{index}")
    world.edit_live("endpoint.api", image="acme/api:hotfix")
    world.deploy(text + endpoint(image="acme/api:2"))
    expected = {(f"template.base[t{index}]", "image"): f"acme/base:hotfix{index}" for index in range(12)}
    assert overwritten(world, 2) == expected | {("endpoint.api", "image"): "acme/api:hotfix"}
    assert all(image in world.ok("history", 2).out for image in ("acme/api:hotfix", "acme/base:hotfix11"))


def test_what_may_be_secret_is_not_kept(world):
    world.deploy(endpoint(env__MODE="a", env__LOG_LEVEL="info", env__PASSWORD="none", command="serve"))
    env = {"MODE": "MARKER-pasted", "LOG_LEVEL": "debug", "PASSWORD": "summer"}
    world.edit_live("endpoint.api", env=env, args="mysql -u root -pMARKER2026")
    world.apply()
    assert overwritten(world, 2) == {
        ("endpoint.api", "env.MODE"): None,
        ("endpoint.api", "env.LOG_LEVEL"): "debug",
        ("endpoint.api", "env.PASSWORD"): None,
        ("endpoint.api", "command"): None,
    }
    assert "MARKER" not in world.on_disk()


def test_the_next_run_records_a_killed_apply_and_what_it_overwrote(rig):
    rig.deploy(endpoint())
    rig.edit_live("endpoint.api", image="acme/api:hotfix")
    rig.write(endpoint(image="acme/api:2"))
    rig.at_write(0, kill_after_effect)
    assert rig.run(*APPLY) == KILLED
    rig.apply()
    rows = rig.ok("history", "--all", "--json").json()
    assert [(row["revision"], row["status"]) for row in rows] == [(1, "applied"), (None, "killed"), (2, "applied")]
    assert rows[1]["changed"][0]["overwritten"] == {"image": "acme/api:hotfix"}
    assert overwritten(rig, 2) == {("endpoint.api", "image"): "acme/api:hotfix"}


@pytest.mark.sampled(1)
@pytest.mark.parametrize("is_reverted", [True, False])
@pytest.mark.parametrize("edit", [{"image": "acme/api:2", "canary": True}, {"type": "load-balancer"}])
def test_a_move_that_was_killed_keeps_its_url_whether_or_not_the_file_is_reverted(rig, edit, is_reverted):
    check = "check = { input = { prompt = 'x' } }\n" if "canary" in edit else ""
    rig.deploy(endpoint())
    id = rig.one("endpoint")["id"]
    rig.write(endpoint("chat", **edit) + check + '[moved]\n"endpoint.api" = "endpoint.chat"\n')
    rig.at_write(0, kill_after_effect)
    assert rig.run(*APPLY) == KILLED
    if is_reverted:
        rig.write(endpoint())
    rig.apply()
    assert (rig.one("endpoint")["id"] == id) == (is_reverted or "canary" in edit)


def test_an_adoption_that_was_killed_deletes_nothing_when_the_file_is_reverted(rig):
    rig.deploy(endpoint())
    theirs = rig.console("POST", "/v2/templates", {"name": "theirs", "image": "acme/base:1"})["id"]
    rig.write(endpoint(image="acme/api:2") + table("template.theirs", name="theirs", image="acme/base:1"))
    rig.at_write(0, kill_after_effect)
    assert rig.run(*IN_ORDER, "--adopt") == KILLED
    rig.write(endpoint())
    rig.run(*APPLY)
    assert theirs in rig.objects()
