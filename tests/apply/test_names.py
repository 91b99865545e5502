"""Names that an apply cannot have are refused before anything is written."""

from tests.apply.stacks import TEMPLATES, endpoint, table, template


def secret(key, **fields):
    return table(f"secret.{key}", value="${env.TOKEN}", **fields)


def test_a_rename_to_the_name_of_a_hand_made_object_is_refused(rig):
    theirs = rig.console("POST", TEMPLATES, {"name": "theirs", "image": "theirs:1"})
    rig.deploy(template())
    rig.write(template(name="theirs"))
    assert f'"theirs" is the name of {theirs["id"]}, which is not in the state' in rig.refused()


def test_a_new_resource_cannot_have_the_name_of_one_that_stays(rig):
    rig.deploy(endpoint("a", name="chat"))
    rig.write(endpoint("a", name="chat") + endpoint("b", name="chat"))
    assert 'endpoint.a has the same name, "chat"' in rig.refused()


def test_a_secret_cannot_take_the_name_of_one_that_is_deleted_only_afterwards(rig):
    rig.env(TOKEN="token-one")
    rig.deploy(secret("a", name="token"))
    rig.write(secret("b", name="token"))
    assert "its name is still held by secret.a" in rig.refused()
    rig.deploy(secret("b", name="token", renamed_from="a"))
    assert rig.writes == []


def test_renamed_from_cannot_merge_two_objects(rig):
    rig.deploy(template("a") + template("b"))
    rig.write(template("b", renamed_from="a"))
    assert "the state holds both it and its former address template.a" in rig.refused()


def test_existing_must_name_one_object(rig):
    ids = [
        rig.console("POST", "/v2/network-volumes", {"name": "twice", "size": 10, "dataCenter": "EU-RO-1"})["id"]
        for _ in "ab"
    ]
    rig.write(table("volume.data", existing="twice"))
    error = rig.refused()
    assert 'several are named "twice"' in error and all(id in error for id in ids)


def test_a_destroy_that_adopts_names_what_it_cannot_look_for(rig):
    rig.deploy(template("a"))
    rig.write("[vars]\nwho = { required = true }\n" + template("a") + template("b", name="${var.who}"))
    assert "template.b: It was not looked for" in rig.ok("destroy", "--yes", "--adopt").text
    assert rig.objects() == {}


def test_a_reference_to_a_name_follows_its_rename(rig):
    def stack(name):
        return table("volume.data", name=name, size=10, data_center="EU-RO-1") + template(env__V="${volume.data.name}")

    rig.deploy(stack("old"))
    rig.deploy(stack("new"))
    assert rig.one("template")["env"] == {"V": "new"}
