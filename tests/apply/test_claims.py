"""Whose word the delete gate hears: today's file, a saved plan, a revision and the other stages."""

import pytest

from tests.apply.stacks import APPLY, ENDPOINT, endpoint, failing, table, template, volume
from tests.support.world import refuse

DESTROY = ("destroy", "--yes")


def leave_retired(rig):
    """Replace an endpoint, and have the delete of the old one fail. Returns the id of the old one."""
    rig.deploy(endpoint())
    old = rig.one("endpoint")["id"]
    rig.write(endpoint(type="load-balancer"))
    rig.on("DELETE", ENDPOINT, refuse(400))
    assert rig.run(*APPLY).code == 5
    return old


@pytest.mark.parametrize("command", [APPLY, DESTROY, ("rollback", 2, "--yes")])
def test_a_retired_object_that_is_now_existing_is_not_deleted(rig, command):
    old = leave_retired(rig)
    rig.write(endpoint(type="load-balancer") + table("endpoint.old", existing=old))
    rig.ok(*command, "--allow-delete", "*")
    assert (old in rig.objects(), old in rig.tracked()) == (True, False)


def test_the_table_speaks_for_a_volume_that_a_failed_replacement_left(rig):
    rig.deploy(volume(protect=False))
    rig.write(volume(protect=False, data_center="EU-CZ-1") + failing("volume.data"))
    assert (rig.run(*APPLY).code, len(rig.all("volume"))) == (4, 2)
    rig.write(volume())
    assert "is protected, so it is kept" in rig.ok(*APPLY).text
    rig.deploy(volume(protect=False))
    assert rig.one("volume")["dataCenter"] == "EU-RO-1"


def test_protection_in_the_file_counts_before_it_is_applied_and_follows_a_rename(rig):
    rig.deploy(template("a") + template("b"))
    rig.write(table("template.first", existing="nothing") + template("z", renamed_from="b", protect=True))
    rig.ok(*DESTROY)
    assert rig.one("template")["name"] == "app-b"
    rig.ok(*DESTROY, "--allow-delete", "template.z")
    assert rig.objects() == {}


def test_protect_false_beside_existing_lifts_nothing(rig):
    theirs = rig.console("POST", "/v2/network-volumes", {"name": "theirs", "size": 10, "dataCenter": "EU-RO-1"})
    rig.deploy(volume())
    rig.write(table("volume.data", existing=theirs["id"]))
    rig.ok(*DESTROY, "--allow-delete", "template.*")
    assert len(rig.all("volume")) == 2


@pytest.mark.parametrize("protect", [False, True])
def test_when_protect_needs_a_variable_that_is_not_set_the_state_decides(rig, protect):
    text = "[vars]\nkeep = { required = true }\n" + volume(protect="${var.keep}") + template("z")
    rig.deploy(text, "--var", f"keep={str(protect).lower()}")
    rig.write(text.replace("[template.z]", "[template.z]\nprotect = true"))
    rig.ok(*DESTROY)
    assert (len(rig.all("volume")), len(rig.all("template"))) == (protect, 1)


def test_when_existing_needs_a_variable_that_is_not_set_the_object_stays(rig):
    rig.deploy(template("a") + template("b"))
    rig.write("[vars]\nid = { required = true }\n" + table("template.a", existing="${var.id}") + template("b"))
    rig.ok(*DESTROY)
    assert (rig.one("template")["name"], rig.tracked()) == ("app-a", set())


def test_an_edit_after_a_saved_plan_can_add_protection_and_cannot_lift_any(rig):
    rig.deploy(volume(protect=False) + template(protect=True))
    rig.write(volume(protect=False, data_center="EU-CZ-1") + template(protect=True))
    rig.ok("plan", "--out", "plan.json")
    rig.write(volume(protect=True))
    assert "it is protected" in rig.refused("apply", "plan.json")
    rig.write(volume())
    rig.ok("apply", "plan.json")
    assert rig.one("volume")["dataCenter"] == "EU-CZ-1"


def test_what_became_existing_after_a_saved_plan_is_not_deleted(rig):
    rig.deploy(template())
    rig.write("")
    rig.ok("plan", "--out", "plan.json")
    rig.write(table("template.base", existing="app-base"))
    rig.run("apply", "plan.json")
    assert (rig.writes, len(rig.objects())) == ([], 1)


def test_the_revision_protects_the_successor_of_its_object_even_at_another_address(rig):
    rig.deploy(endpoint(protect=True))
    rig.deploy(endpoint("chat", renamed_from="api", protect=False, type="load-balancer"))
    rig.write("")
    assert "it is protected" in rig.refused("rollback", 1, "--yes")
    rig.write(endpoint("chat", protect=False, type="load-balancer"))
    rig.ok("rollback", 1, "--yes")
    assert rig.one("endpoint")["type"] == "QUEUE"


def test_a_rollback_keeps_what_its_revision_names_as_existing_and_what_was_imported(rig):
    first, second = (rig.console("POST", "/v2/templates", {"name": name, "image": "theirs:1"})["id"] for name in "ab")
    rig.deploy(table("template.a", existing=first))
    rig.write("")
    rig.ok("import", "template.b", second)
    rig.ok("import", "template.c", first)
    rig.write("")
    rig.ok("rollback", 1, "--yes", "--allow-delete", "*")
    assert rig.objects().keys() == {first, second}


def test_what_another_stage_holds_too_only_leaves_this_state(rig):
    rig.deploy(template() + "[stage.prod]\n")
    rig.state_path("prod").write_text(rig.state_path().read_text().replace('"default"', '"prod"'))
    rig.ok(*DESTROY)
    assert (len(rig.objects()), rig.tracked()) == (1, set())


def test_a_copied_folder_destroys_nothing_of_the_first_stack(rig):
    rig.deploy(template())
    rig.write(template("other") + '[stack]\nname = "copy"\n')
    assert 'the state is that of the stack "app"' in rig.run(*DESTROY, "--allow-delete", "*").text
    assert rig.writes == []


def test_every_existing_table_counts(rig):
    rig.deploy(template("a") + template("b"))
    rig.write(table("template.a", existing="app-a") + table("template.b", existing="app-b"))
    rig.ok(*DESTROY)
    assert len(rig.objects()) == 2


def test_a_rollback_does_not_finish_the_delete_of_what_rpctl_did_not_create(rig):
    rig.deploy(endpoint())
    rig.ok("state", "rm", "endpoint.api")
    rig.ok(*APPLY, "--adopt")
    old = leave_retired(rig)
    assert "a rollback deletes only what rpctl created" in rig.ok("rollback", 3, "--yes", "--allow-delete", "*").text
    assert old in rig.objects().keys() & rig.tracked()
