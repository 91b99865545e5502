"""A variable that is not set removes nothing, and a public template publishes no credential."""

import pytest

from tests.support.stacks import ENDPOINT, POD, notes

OPTIONAL = 'env.T = "${env.T:-}"\n'
TEMPLATE = '[template.base]\nimage = "acme/app:v1"\nserverless = true\n'


@pytest.mark.sampled(1)
@pytest.mark.parametrize("unset", [None, ""])
@pytest.mark.parametrize(("text", "value"), [("${env.T:-}", "first-token"), ("id=${env.T:-}", "id=first-token")])
def test_the_value_stays_until_its_line_is_deleted(world, unset, text, value):
    world.env(T="first-token")
    world.deploy(ENDPOINT + f'env.T = "{text}"\n')
    world.env(T=unset)
    assert "`env.T` came from the environment" in notes(world)
    world.deploy(ENDPOINT + f'env.T = "{text}"\nenv.A = "1"\n')
    assert world.one("endpoint")["env"]["T"] == value
    world.ok("status", "--detailed-exitcode")
    world.ok("rollback", "--yes")
    assert world.one("endpoint")["env"]["T"] == value
    world.deploy(ENDPOINT)
    assert "T" not in world.one("endpoint")["env"]


@pytest.mark.parametrize(("shared", "own"), [(OPTIONAL, ""), ('env.T = "shared"\n', OPTIONAL)])
def test_it_stays_whether_it_comes_from_a_template_or_overrides_one(world, shared, own):
    world.env(T="first-token")
    world.deploy(TEMPLATE + shared + ENDPOINT + 'template = "base"\n' + own)
    world.env(T=None)
    assert world.changes() == {}


def test_a_replacement_takes_the_value_along_and_the_stack_still_owns_it(world):
    world.env(T="first-token")
    world.deploy(POD + OPTIONAL)
    world.env(T=None)
    said = world.deploy(POD + OPTIONAL + "gpu_count = 2\n").text
    assert (world.one("pod")["env"]["T"], "first-token" in said + world.on_disk()) == ("first-token", False)
    world.deploy(POD + "gpu_count = 2\n")
    assert "T" not in world.one("pod")["env"]


def test_a_cluster_is_not_replaced_without_a_value_that_cannot_be_read_back(world):
    world.env(T="first-token")
    world.deploy('[cluster.c]\nimage = "a/b:1"\ngpu = "H100 SXM"\ntype = "training"\npods = 2\n' + OPTIONAL)
    world.env(T=None)
    assert world.changes() == {}
    world.edit("a/b:1", "a/b:2")
    assert "Set the variable" in world.refused()


def test_a_variable_that_was_never_set_holds_nothing_up(world):
    world.env(A="first-value", T=None)
    world.deploy(ENDPOINT + OPTIONAL + 'env.BOTH = "${env.A}${env.T:-}"\n')
    world.env(A="second-value")
    assert "came from the environment" not in world.apply().text
    assert world.one("endpoint")["env"]["BOTH"] == "second-value"


@pytest.mark.parametrize("ignore", ["", 'ignore = ["env"]\n'])
@pytest.mark.parametrize("env", [{"HF_TOKEN": "hf_" + "aB3d" * 9}, {"DB_PASSWORD": "hunter2"}])
def test_a_template_with_a_credential_on_runpod_is_not_made_public(world, env, ignore):
    world.deploy(TEMPLATE + ignore)
    world.edit_live("template.base", env=env)
    world.write(TEMPLATE + ignore + "public = true\n")
    ((key, value),) = env.items()
    assert f"`env.{key}`" in (said := world.refused()) and value not in said
    world.edit_live("template.base", env={"TOKENIZER": "bert-base-uncased", "T": "{{ RUNPOD_SECRET_a }}", "KEY": "v1"})
    world.apply()
    assert world.one("template")["public"]


def test_a_value_that_an_unset_variable_keeps_is_not_published(world):
    world.env(T="plain")
    world.deploy(TEMPLATE + OPTIONAL)
    world.env(T=None)
    world.write(TEMPLATE + OPTIONAL + "public = true\n")
    assert "`env.T`" in world.refused()
    world.deploy(TEMPLATE + "public = true\n")
    assert "T" not in world.one("template")["env"]


def test_what_is_public_already_is_named_and_what_was_made_private_is_not_published_again(world):
    world.deploy(TEMPLATE + "public = true\n")
    world.edit_live("template.base", env={"DB_PASSWORD": "hunter2"})
    assert "Revoke" in notes(world)
    world.edit_live("template.base", public=False)
    assert "every Runpod user could read" in world.refused()


def test_an_optional_variable_can_be_added_to_a_line_and_is_kept_once_it_has_been_set(world):
    world.env(A="first-value", B=None, C=None)
    world.deploy(ENDPOINT + 'env.T = "${env.A}"\n')
    world.deploy(ENDPOINT + 'env.T = "${env.A}/v2${env.B:-}${env.C:-}"\n')
    world.env(B="second-value")
    world.apply()
    world.env(B=None)
    world.apply()
    assert world.one("endpoint")["env"]["T"] == "first-value/v2second-value"


def test_an_edit_beside_a_variable_that_is_no_longer_set_is_refused_and_not_dropped(world):
    world.env(T="first-token")
    world.deploy(ENDPOINT + 'command = "serve --port 80 ${env.T:-}"\n')
    world.env(T=None)
    assert world.changes() == {}
    world.edit("80", "99")
    assert "Set the variable" in world.refused()
    world.env(T="first-token")
    world.apply()
