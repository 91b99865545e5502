"""A rollback takes back what was deployed, and no more."""

import re
import shlex

import pytest

from tests.apply.rig import Rig
from tests.apply.stacks import endpoint, pod, table
from tests.support.stacks import notes

CUSTOMERS = """
[vars]
tag = "1"
[endpoint.customer]
for_each = {customers}
image = "acme/api:${{var.tag}}"
gpu = "ADA_24"
workers = {{ min = 1, max = 1 }}
"""


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, worker_quota=None) as made:
        yield made


def plan_of(world, *arguments):
    return next(
        each for each in world.ok("rollback", *arguments, "--yes", "--json").events() if each["event"] == "plan"
    )


def images(world):
    return {each["name"].partition("--")[0]: each["image"] for each in world.all("endpoint")}


@pytest.mark.slow
def test_only_the_image_goes_back(world):
    world.deploy(CUSTOMERS.format(customers=["a"]))
    text = CUSTOMERS.format(customers=["a", "b"]).replace('"1"', '"2"')
    world.deploy(text + '[output]\nb = "${endpoint.customer[b].url}"\n')
    world.edit_live("endpoint.customer[a]", workers={"max": 3})
    url, added = world.ok("output", "b").out, world.live("endpoint.customer[b]")

    said = "\n".join(plan_of(world, 1)["notes"])
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:1"}]
    assert world.live("endpoint.customer[a]")["workers"]["max"] == 3
    assert (world.live("endpoint.customer[b]"), world.ok("output", "b").out) == (added, url)
    assert re.search(r"endpoint.customer\[b\] .* is kept. That costs \$\d.\d\d an hour", said)
    assert "outside rpctl: workers.max" in said

    world.ok("rollback", "1", "--yes", *shlex.split(re.search(r"pass (--allow-delete .*)\.", said)[1]))
    assert list(images(world)) == ["app-customer-a"]


@pytest.mark.slow
def test_what_a_rollback_left_alone_is_not_ignored_by_later_ones(world):
    world.deploy(endpoint())
    world.deploy(endpoint(image="acme/api:2"))
    world.edit_live("endpoint.api", workers={"max": 3})
    world.ok("rollback", "--yes")
    world.deploy(endpoint(workers__max=2))
    world.ok("rollback", "3", "--yes")
    assert world.one("endpoint")["workers"]["max"] == 1
    assert world.ok("history", "--diff", 1, 3, "--json").json()["changes"] == []


@pytest.mark.slow
def test_what_was_kept_is_in_the_new_revision_and_needs_none_of_its_secrets(world):
    world.deploy(endpoint())
    world.env(TOKEN="MARKER-token")
    world.deploy(endpoint(image="acme/api:2") + endpoint("web", env__TOKEN="${env.TOKEN}"))
    world.env(TOKEN=None)
    world.ok("rollback", "--yes")
    assert [each["address"] for each in world.ok("history", 3, "--json").json()["changes"]] == ["endpoint.api"]
    world.env(TOKEN="MARKER-token")
    world.ok("rollback", "--yes")
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:2"}]


@pytest.mark.slow
def test_an_object_added_at_an_address_that_another_has_left_is_kept(world):
    world.deploy(endpoint())
    world.deploy(endpoint("old", renamed_from="api", image="acme/api:2"))
    world.deploy(endpoint("old", image="acme/api:2") + endpoint(image="acme/new:1"))
    world.ok("rollback", "1", "--yes")
    assert sorted(images(world).values()) == ["acme/api:1", "acme/new:1"]


@pytest.mark.slow
@pytest.mark.parametrize("selector", [("--target", "endpoint.api"), ("--exclude", "endpoint.web")])
def test_it_takes_part_of_the_stack_back(world, selector):
    world.deploy(endpoint() + endpoint("web"))
    world.deploy((endpoint() + endpoint("web")).replace(":1", ":2"))
    world.ok("rollback", "--yes", *selector)
    assert images(world) == {"app-api": "acme/api:1", "app-web": "acme/api:2"}


@pytest.mark.slow
def test_a_hotfix_and_a_deletion_elsewhere_stay(world):
    world.deploy(endpoint() + endpoint("web") + pod())
    world.deploy(endpoint(image="acme/api:2") + endpoint("web") + pod())
    world.edit_live("endpoint.web", image="acme/api:hotfix")
    world.console("DELETE", f"/v2/pods/{world.one('pod')['id']}")
    world.ok("rollback", "--yes")
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:1"}]


@pytest.mark.slow
def test_a_secret_that_both_revisions_share_is_not_written_from_a_stale_shell(world):
    secret = table("secret.token", value="${env.TOKEN}")
    world.env(TOKEN="MARKER-deployed")
    world.deploy(secret + endpoint(env__T="${env.TOKEN}"))
    world.deploy(secret + endpoint(env__T="${env.TOKEN}", image="acme/api:2"))
    world.env(TOKEN="MARKER-stale")
    world.ok("rollback", "--yes")
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:1"}]
    assert world.ok("history", "--diff", 1, 3, "--json").json()["changes"] == []


LOGINS = {
    "registry": table("registry.hub", username="USER", password="${env.PW}") + endpoint(registry="hub"),
    "env": endpoint(env__DB_USER="USER", env__DB_PASSWORD="${env.PW}").replace("DB_USER", "DB_User"),
    "secret": table("secret.db", value="${env.PW}")
    + endpoint(env__DB_User="USER", env__DB_PASSWORD="${secret.db.ref}"),
    "key": endpoint(env__KAGGLE_Username="USER", env__KAGGLE_KEY="${env.PW}"),
    "command": endpoint(command="serve --user USER", env__DATABASE_PASSWORD="${env.PW}"),
    "url": endpoint(env__DB="postgres://USER:${env.PW}@db/app"),
}


@pytest.mark.slow
@pytest.mark.parametrize("text", LOGINS.values(), ids=LOGINS)
def test_a_user_name_goes_back_only_with_its_own_password(rig, text):
    def logins():
        return re.findall(r"\b(ada|bob)\b|MARKER-(old|new)", str(rig.objects()).replace("app-", ""))

    rig.env(PW="MARKER-old")
    rig.deploy(text.replace("USER", "ada"))
    first = logins()
    rig.env(PW="MARKER-new")
    rig.deploy(text.replace("USER", "bob").replace("api:1", "api:2"))
    second = logins()

    said = "\n".join(plan_of(rig, 1)["notes"])
    assert (logins(), rig.one("endpoint")["image"]) == (second, "acme/api:1")
    assert "To go back to that login, set ${env.PW} to what it was then" in said
    rig.env(PW="MARKER-old")
    rig.ok("rollback", "1", "--yes")
    assert logins() == first != second


def test_a_login_that_would_be_made_anew_with_another_password_is_refused(world):
    world.env(PW="MARKER-old")
    world.deploy(table("registry.old", username="ada", password="${env.PW}"))
    world.env(PW="MARKER-new")
    world.deploy(table("registry.new", username="bob", password="${env.PW}"))
    assert "names another user in that revision" in world.refused("rollback", "--yes")
    assert "another user" not in notes(world)


@pytest.mark.slow
@pytest.mark.parametrize("typed", ["endpoint.api", "endpoint.chat"])
@pytest.mark.parametrize("flag", ["--target", "--exclude"])
def test_either_address_selects_an_object_that_was_renamed(world, flag, typed):
    world.deploy(endpoint() + endpoint("web"))
    world.deploy((endpoint("chat", renamed_from="api") + endpoint("web")).replace(":1", ":2"))
    id = world.live("endpoint.chat")["id"]
    world.ok("rollback", "--yes", flag, typed)
    found = {each["id"] == id: each["image"] for each in world.all("endpoint")}
    assert found == {flag == "--target": "acme/api:1", flag != "--target": "acme/api:2"}


@pytest.mark.slow
@pytest.mark.parametrize("exported", ["MARKER-first", "MARKER-second", "MARKER-third", "MARKER-own", None])
def test_a_secret_is_written_only_with_the_value_that_the_revision_had(rig, exported):
    for number, value in enumerate(["MARKER-first", "MARKER-second", "MARKER-third"], 1):
        rig.env(TOKEN=value)
        rig.deploy(table("secret.token", value="${env.TOKEN}") + endpoint(image=f"acme/api:{number}"))
    rig.env(TOKEN=exported)
    said = "\n".join(plan_of(rig)["notes"])
    value = rig.objects()[rig.one("secret")["id"]]["value"]
    assert (value, rig.one("endpoint")["image"]) == (
        "MARKER-second" if exported == "MARKER-second" else "MARKER-third",
        "acme/api:2",
    )
    assert ("has been rotated since" in said) == (exported != "MARKER-second")


def test_it_needs_only_the_secrets_that_it_writes(world):
    world.env(TOKEN="MARKER-token")
    world.deploy(endpoint(env__TOKEN="${env.TOKEN}"))
    world.deploy(endpoint(env__TOKEN="${env.TOKEN}", image="acme/api:2"))
    world.env(TOKEN=None)
    world.ok("rollback", "--yes")
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:1"}]
    world.deploy(endpoint())
    assert "TOKEN is not set" in world.refused("rollback", "--yes")


@pytest.mark.slow
def test_scaling_by_hand_does_not_stand_in_the_way(world):
    world.deploy(endpoint(workers__max=2))
    world.deploy(endpoint(workers__max=6, image="acme/api:2"))
    world.edit_live("endpoint.api", workers={"min": 4})
    world.ok("rollback", "--yes")
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:1"}]
