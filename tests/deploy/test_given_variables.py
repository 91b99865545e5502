"""A value that was given never changes unasked: not by a plain apply, a promotion, a rollback or a hand-over."""

import json
import re
import shlex
from contextlib import closing

import pytest

import runpod_iac
from tests.apply.faults import kill_after_effect
from tests.apply.rig import Rig
from tests.deploy.pins.mocks import Registry
from tests.deploy.pins.stacks import pinned
from tests.support.world import refuse

STACK = """
[stack]
name = "app"

[vars]
tag = "v1"
n = 2

[endpoint.api]
image = "acme/api:${var.tag}"
gpu = "ADA_24"
workers.max = "${var.n}"

[stage.staging]
[stage.prod]
"""
REMEMBERING = STACK.replace("[vars]", 'remember = ["tag"]\n[vars]')
SECOND = '[endpoint.web]\nimage = "acme/web:${var.tag}"\ngpu = "ADA_24"\nworkers.max = 1\n'
CUSTOMERS = '[endpoint.c]\nfor_each = "${var.names}"\nimage = "acme/c:${var.tag}"\ngpu = "ADA_24"\nworkers.max = 1\n'
TASK = '[task.migrate]\nimage = "acme/api:${var.tag}"\ngpu = "L40S"\ncommand = "true"\n'
PROD, STAGING = ("--stage", "prod"), ("--stage", "staging")
PROMOTE = (*PROD, "--vars-from", "staging")
both = pytest.mark.parametrize("stack", [STACK, REMEMBERING], ids=["plain", "remembered"])


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as made:
        yield made


def tag(world, stage="default", address="endpoint.api"):
    return world.live(address, stage)["image"].partition(":")[2]


def advised(error):
    return [shlex.split(flag) for flag in re.findall(r"`(--var .*?)`", error)]


def with_vars(stack, lines):
    return stack.replace("n = 2", f"n = 2\n{lines}")


@pytest.mark.slow
def test_an_apply_that_forgets_a_given_value_is_refused_and_both_ways_out_work(world):
    world.deploy(STACK, "--var", "tag=v7")
    error = world.refused("apply", "--yes", "--var", "n=1")
    assert all(word in error for word in ("`tag`", "v7", "v1", "endpoint.api"))
    assert world.refused("plan", "--var", "n=1") == error
    with pytest.raises(runpod_iac.StackError, match="v7"):
        runpod_iac.plan(runpod_iac.load())
    keep, follow = advised(error)
    assert world.changes(*keep) == {}
    world.apply(*follow)
    world.edit('"v1"', '"v2"')
    world.apply()
    assert tag(world) == "v2"


@pytest.mark.parametrize(
    ("default", "given", "use"),
    [
        ("1", "2", '[pod.p]\nimage = "a:1"\ngpu = "L40S"\ncount = "${var.x}"'),
        ("false", "true", '[volume.v]\nsize = 10\ndata_center = "EU-RO-1"\nenabled = "${var.x}"'),
        ('["a"]', "a,b", '[template.t]\nimage = "a:1"\nfor_each = "${var.x}"'),
        ('{ A = "1", B = 0.50 }', '{ A = "2" }', '[template.t]\nimage = "a:1"\nenv = "${var.x}"'),
        ('"${stack.stage}-1"', "other", '[template.t]\nimage = "a:${var.x}"'),
        ('"${env.LEVEL}"', "debug", '[template.t]\nimage = "a:1"\nenv.LEVEL = "${var.x}"'),
        ('"1"', "2", '[module.m]\nsource = "m.toml"\nvars.v = "${var.x}"'),
    ],
)
@pytest.mark.sampled(2)
def test_whatever_the_variable_decides_the_advised_default_ends_it(world, default, given, use):
    world.env(LEVEL="from-the-shell", RPCTL_VAR_x=given)
    world.write('[vars]\nv = { required = true }\n[template.t]\nimage = "a:${var.v}"', "m.toml")
    world.deploy(f"[vars]\nx = {default}\n{use}\n")
    world.env(RPCTL_VAR_x=None)
    keep, follow = advised(world.refused())
    assert world.changes(*keep) == {}
    world.ok("apply", "--yes", "--allow-delete", "*", *follow)
    assert (world.changes(), world.state()["given"]) == ({}, {})


@pytest.mark.slow
def test_an_unset_shell_variable_does_not_empty_a_list(world):
    world.deploy(with_vars(STACK, "names = []") + CUSTOMERS, "--var", "names=")
    world.apply("--var", "names=a,b")
    (flag,) = advised(world.refused("apply", "--yes", "--var", "names="))
    assert list(world.changes(*flag)) == ["endpoint.c[a]", "endpoint.c[b]"]


@pytest.mark.slow
def test_a_default_that_changes_no_resource_is_not_refused(world):
    stack = with_vars(STACK, 'note = "a"').replace("gpu =", 'ignore = ["workers.max"]\ngpu =')
    world.deploy(stack + '[output]\nnote = "${var.note}"', "--var", "note=b", "--var", "n=3")
    world.edit("ADA_24", "AMPERE_24")
    assert "variable note to b" in world.apply().out
    world.apply("--var", "tag=v7")
    world.edit_live("endpoint.api", image="acme/api:v1")
    world.apply()


@pytest.mark.slow
def test_the_file_catching_up_ends_it(world):
    world.deploy(REMEMBERING, "--var", "tag=v7", "--var", "n=3")
    world.write(REMEMBERING.replace("v1", "v7").replace("n = 2", "n = 3"))
    world.apply()
    world.write(REMEMBERING.replace("v1", "v8").replace("n = 2", "n = 4"))
    world.apply()
    assert tag(world) == "v8"


def test_a_value_counts_as_given_although_that_apply_changed_nothing(world):
    world.deploy(STACK)
    world.edit('"v1"', '"v0"')
    world.apply("--var", "tag=v1")
    assert "given as v1" in world.refused()


@pytest.mark.slow
def test_an_apply_of_another_part_goes_through_and_forgets_nothing(world):
    world.deploy(STACK, "--var", "tag=v7")
    world.write(STACK + '[template.t]\nimage = "a:1"')
    world.apply("--target", "template.t")
    assert "given as v7" in world.refused()


def test_giving_the_default_to_one_part_does_not_release_the_rest(world):
    world.deploy(STACK + SECOND, "--var", "tag=v7")
    world.apply("--var", "tag=v1", "--target", "endpoint.api")
    assert "endpoint.web" in world.refused()


@pytest.mark.slow
def test_commands_that_deploy_nothing_are_not_refused(world):
    world.deploy(STACK + TASK, "--var", "tag=v7")
    for command in (
        ["status", "--detailed-exitcode"],
        ["validate"],
        ["history"],
        ["invoke", "api", "--input", '{"a": 1}'],
    ):
        world.ok(*command)
    world.edit_live("endpoint.api", workers={"max": 4})
    assert "variable tag to v7" in world.ok("pull", "--yes").text
    keep, _ = advised(world.refused("run", "task.migrate"))
    world.ok("run", "task.migrate", *keep)
    assert [sent.body["image"] for sent in world.writes if sent.method == "POST"] == ["acme/api:v7"]
    world.ok("destroy", "--yes")
    world.apply()
    assert tag(world) == "v1"


def test_editing_the_starters_tag_deploys_it(world):
    world.ok("init")
    world.apply()
    world.edit('LOG_LEVEL = "info"', 'LOG_LEVEL = "debug"')
    world.apply()
    world.edit('tag = "v1"', 'tag = "v2"')
    world.apply()
    assert tag(world) == "v2"


@pytest.mark.parametrize(("choice", "expected"), [(0, "v2"), (1, "v7")])
def test_an_edited_default_conflicts_with_a_remembered_value(world, choice, expected):
    world.deploy(REMEMBERING, "--var", "tag=v7")
    world.edit('"v1"', '"v2"')
    world.ok("status", "--detailed-exitcode")
    world.apply(*advised(world.refused())[choice])
    assert (tag(world), world.changes()) == (expected, {})


@pytest.mark.parametrize(
    ("default", "own"),
    [("0", "vars.min = 2"), ('"${var.least}"', "vars.least = 2"), ('"${var.by_stage[${stack.stage}]}"', "")],
)
@pytest.mark.slow
def test_promotion_leaves_this_stages_own_value(world, default, own):
    stack = with_vars(REMEMBERING, f"min = {default}\nleast = 0\nby_stage = {{ staging = 0, prod = 2 }}")
    stack = stack.replace('["tag"]', '["tag", "min"]').replace("gpu =", 'workers.min = "${var.min}"\ngpu =')
    world.deploy(stack + own, *STAGING)
    world.apply(*STAGING, "--var", "tag=v2")
    world.apply(*PROMOTE)
    assert (tag(world, "prod"), world.live("endpoint.api", "prod")["workers"]["min"]) == ("v2", 2)
    world.apply(*STAGING, "--var", "min=1")
    world.apply(*PROMOTE)
    assert world.live("endpoint.api", "prod")["workers"]["min"] == 1


@pytest.mark.slow
def test_promotion_leaves_a_given_value_until_the_other_stage_has_a_release(world):
    world.deploy(REMEMBERING, *STAGING)
    world.apply(*PROD, "--var", "tag=hotfix")
    assert world.changes(*PROMOTE) == {}
    world.edit('"v1"', '"v2"')
    world.apply(*STAGING)
    world.edit('"v2"', '"v3"')
    world.apply(*PROMOTE)
    assert (tag(world, "prod"), world.changes(*PROD)) == ("v2", {})


@pytest.mark.parametrize("first", [(), ("--var", "tag=v0")])
@pytest.mark.slow
def test_production_stays_back_after_a_rollback(world, first):
    world.deploy(REMEMBERING, *PROD, *first)
    before = tag(world, "prod")
    world.apply(*STAGING, "--var", "tag=v2")
    world.apply(*PROMOTE)
    world.ok("rollback", "--yes", *PROD)
    assert (tag(world, "prod"), world.changes(*PROD)) == (before, {})
    world.apply(*PROD, "--var", "n=1")
    error = world.refused("apply", "--yes", *PROMOTE, "--var", "n=1")
    assert "rolled back from in revision 3" in error
    world.apply(*PROMOTE, "--var", "n=1", *advised(error)[0])
    assert (tag(world, "prod"), world.changes(*PROMOTE, "--var", "n=1")) == ("v2", {})


@pytest.mark.slow
@both
def test_a_default_that_was_rolled_back_stays_back_until_it_is_edited(world, stack):
    world.deploy(stack)
    world.deploy(stack.replace("v1", "v2"))
    world.ok("rollback", "--yes")
    if stack == STACK:
        stay, forward = advised(world.refused())
        assert (world.changes(*stay), list(world.changes(*forward))) == ({}, ["endpoint.api"])
    else:
        world.apply()
    assert tag(world) == "v1"
    world.deploy(stack.replace("v1", "v3"))
    assert tag(world) == "v3"


@pytest.mark.slow
@both
def test_writing_a_rolled_back_value_into_the_file_asks_for_it(world, stack):
    world.deploy(stack)
    world.apply("--var", "tag=v2")
    world.ok("rollback", "--yes")
    world.deploy(stack.replace("v1", "v2"))
    assert tag(world) == "v2"


@pytest.mark.parametrize("how", ["given", "edited"])
@pytest.mark.slow
def test_a_customer_that_a_rollback_kept_is_still_declared(world, how):
    stack = with_vars(REMEMBERING, 'names = ["a"]').replace('["tag"]', '["tag", "names"]') + CUSTOMERS
    world.deploy(stack)
    if how == "edited":
        world.edit('["a"]', '["a", "b"]')
    world.apply("--var", "tag=v2", *(["--var", "names=a,b"] if how == "given" else []))
    added = world.live("endpoint.c[b]")["id"]
    world.ok("rollback", "--yes")
    world.apply()
    assert (tag(world), world.live("endpoint.c[b]")["id"]) == ("v1", added)


@pytest.mark.slow
def test_a_pod_that_a_rollback_kept_is_still_counted(world):
    world.deploy(
        REMEMBERING.replace('["tag"]', '["tag", "n"]') + '[pod.p]\nimage = "a:1"\ngpu = "L40S"\ncount = "${var.n}"'
    )
    world.apply("--var", "tag=v2", "--var", "n=3")
    world.ok("rollback", "--yes")
    assert not [address for address in world.changes() if address.startswith("pod")]


@both
@pytest.mark.slow
def test_after_a_rollback_of_one_user_of_a_variable_neither_moves_unasked(world, stack):
    world.deploy(stack + SECOND)
    world.apply("--var", "tag=v2")
    world.ok("rollback", "--yes", "--target", "endpoint.api")
    back, forward = advised(world.refused())
    assert (list(world.changes(*back)), list(world.changes(*forward))) == (["endpoint.web"], ["endpoint.api"])
    assert world.changes("--exclude", "endpoint.web") == {}
    world.apply(*back)
    assert world.changes() == {}


@pytest.mark.slow
def test_a_rollback_leaves_the_variables_of_what_it_leaves_out(world):
    stack = with_vars(REMEMBERING, 'web = "w1"').replace('["tag"]', '["tag", "web"]')
    world.deploy(stack + SECOND.replace("var.tag", "var.web"))
    world.apply("--var", "tag=v2", "--var", "web=w2")
    world.ok("rollback", "--yes", "--exclude", "endpoint.web")
    assert (tag(world), tag(world, address="endpoint.web"), world.changes()) == ("v1", "w2", {})


@both
def test_a_hand_over_carries_the_values(world, stack):
    named = stack.replace("gpu =", 'name = "api"\ngpu =') + 'endpoint.api.name = "api"\n'
    world.deploy(named, "--var", "tag=v7")
    world.ok("state", "mv", "*", "--to-stage", "prod")
    if stack == STACK:
        assert "given as v7" in world.refused("plan", *PROD)
    else:
        assert world.changes(*PROD) == {}


@pytest.mark.slow
def test_a_hand_over_does_not_move_what_the_other_stage_already_runs(world):
    world.deploy(with_vars(REMEMBERING, 'names = ["x"]') + 'vars.names = ["y"]\n' + CUSTOMERS, "--var", "tag=v7")
    world.apply(*PROD)
    world.ok("state", "mv", "endpoint.c[x]", "--to-stage", "prod")
    world.edit('["y"]', '["x", "y"]')
    assert "part of this stage runs with v1" in world.refused("plan", *PROD)


def as_format_2(world, *given_vars):
    """That format knew only what each revision listed."""
    state = world.state()
    del state["given"]
    for revision, names in zip(state["history"], given_vars, strict=True):
        revision["given_vars"] = names
    world.state_path().write_text(json.dumps(state))


def test_an_older_state_that_remembered_a_default_follows_an_edit(world):
    world.deploy(REMEMBERING)
    world.deploy(REMEMBERING.replace("n = 2", "n = 3"))
    as_format_2(world, [], ["tag"])
    world.deploy(REMEMBERING.replace("v1", "v2"))
    assert tag(world) == "v2"


@pytest.mark.slow
def test_an_older_state_keeps_what_was_really_given(world):
    world.deploy(REMEMBERING)
    world.apply("--var", "tag=v7")
    world.apply("--var", "n=3")
    as_format_2(world, [], ["tag"], ["n", "tag"])
    before = world.state()
    world.apply("--var", "n=3")
    assert world.state() == before
    assert "`n` was given as 3" in world.refused()
    world.edit('"v1"', '"v2"')
    assert "edited to v2" in world.refused("plan", "--var", "n=3")


@pytest.mark.slow
def test_a_digest_that_was_rolled_back_is_not_promoted_again(world):
    with closing(Registry()) as registry:
        images = []
        world.write(pinned(registry) + "[stage.staging]\n[stage.prod]\n")
        for _ in range(2):
            images.append(registry.push("acme/app:v1"))
            world.apply(*STAGING)
            world.apply(*PROMOTE)
        world.ok("rollback", "--yes", *PROD)
        assert "rolled back from" in world.refused("apply", "--yes", *PROMOTE)
        assert world.live("endpoint.api", "prod")["image"] == images[0]
        world.apply(*PROD)
        assert (world.live("endpoint.api", "prod")["image"], world.changes(*PROMOTE)) == (images[1], {})


@pytest.mark.slow
@both
@pytest.mark.parametrize(("choice", "expected"), [(0, "v7"), (1, "v1")])
def test_the_value_of_a_killed_apply_is_not_undone_unasked(rig, stack, choice, expected):
    rig.deploy(stack)
    rig.at_write(0, kill_after_effect)
    rig.run("apply", "--yes", "--var", "tag=v7")
    rig.apply(*advised(rig.refused("apply", "--yes", "--var", "n=1"))[choice])
    assert tag(rig) == expected
    if expected == "v1":
        rig.deploy(stack.replace("v1", "v2"))


def test_the_value_of_a_killed_first_apply_is_not_undone_unasked(rig):
    rig.write(STACK)
    rig.at_write(0, kill_after_effect)
    rig.run("apply", "--yes", "--var", "tag=v7")
    assert "was given v7" in rig.refused()


@pytest.mark.slow
def test_the_value_of_an_incomplete_apply_is_neither_undone_nor_promoted(world):
    world.deploy(REMEMBERING, *STAGING, "--var", "tag=v6")
    world.write(REMEMBERING + '[template.t]\nimage = "a:1"\ndepends_on = ["endpoint.api"]')
    world.on("POST", "/v2/templates", refuse(400))
    assert world.run("apply", "--yes", *STAGING, "--var", "tag=v7", "--no-rollback").code == 4
    world.write(REMEMBERING)
    assert advised(world.refused("plan", *STAGING)) == [["--var", "tag=v7"], ["--var", "tag=v6"]]
    world.apply(*PROMOTE)
    assert tag(world, "prod") == "v6"


@pytest.mark.slow
@both
@pytest.mark.parametrize("default", ["v1", "v2"])
def test_renaming_a_variable_does_not_drop_its_value(world, stack, default):
    world.deploy(stack, "--var", "tag=v7")
    world.write(stack.replace("tag =", "version =").replace('"tag"', '"version"').replace("var.tag", "var.version"))
    world.edit('"v1"', f'"{default}"')
    keep, follow = advised(world.refused())
    assert world.changes(*keep) == {}
    world.apply(*follow)
    assert (tag(world), world.state()["given"]) == (default, {})


def test_renaming_a_list_does_not_delete_its_instances(world):
    stack = with_vars(STACK, 'names = ["a"]') + CUSTOMERS
    world.deploy(stack, "--var", "names=a,b")
    world.write(stack.replace("names", "customers"))
    assert world.changes(*advised(world.refused())[0]) == {}


def test_removing_a_variable_does_not_go_back_to_its_default(world):
    world.deploy(STACK, "--var", "tag=v7")
    world.write(STACK.replace('tag = "v1"', "").replace("${var.tag}", "v1"))
    assert "write v7 in the file" in world.refused()
    world.edit("api:v1", "api:v8")
    assert list(world.changes()) == ["endpoint.api"]
    world.edit("api:v8", "api:v7")
    world.apply()
    world.edit("api:v7", "api:v1")
    world.apply()


def test_the_variable_of_a_login_that_a_rollback_left_alone_stays(world):
    stack = with_vars(REMEMBERING, 'user = "ann"').replace('["tag"]', '["tag", "user"]')
    world.env(PASSWORD="pass-one1")
    world.deploy(stack + '[registry.r]\nusername = "${var.user}"\npassword = "${env.PASSWORD}"')
    world.env(PASSWORD="pass-two2")
    world.apply("--var", "user=bob", "--var", "tag=v2")
    world.ok("rollback", "--yes")
    assert (tag(world), world.changes(), world.state()["given"]["user"]["value"]) == ("v1", {}, "bob")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("own", [(), ("--var", "n=8")])
@pytest.mark.parametrize("cause", ["table", "stale"])
def test_promotion_takes_neither_the_other_stages_table_nor_a_stale_default(world, own, cause):
    stack = REMEMBERING.replace('["tag"]', '["tag", "n"]')
    staging = stack.replace("[stage.prod]", "vars.n = 1\n[stage.prod]")
    world.deploy(staging if cause == "table" else stack.replace("n = 2", "n = 1"), *STAGING, "--var", "tag=v2")
    world.deploy(staging if cause == "table" else stack, *PROD, *own)
    world.apply(*PROMOTE)
    assert (tag(world, "prod"), world.live("endpoint.api", "prod")["workers"]["max"]) == ("v2", 8 if own else 2)


@pytest.mark.slow
def test_code_that_was_rolled_back_is_not_promoted_again(world):
    world.write(REMEMBERING.replace("gpu =", 'type = "load-balancer"\ncode = "src"\ncommand = "python m.py"\ngpu ='))
    for number in range(2):
        world.write(f"print({number})", "src/m.py")
        world.apply(*STAGING)
        world.apply(*PROMOTE)
    world.ok("rollback", "--yes", *PROD)
    assert "the code that this stage has rolled back from" in world.refused("apply", "--yes", *PROMOTE)
    world.apply(*PROD)
    assert world.changes(*PROMOTE) == {}


def test_a_partial_apply_does_not_claim_that_a_value_fell_back(world):
    world.deploy(STACK, "--var", "tag=v7")
    world.write(STACK + '[template.t]\nimage = "a:1"')
    assert "No resource is changed to its default" in " ".join(world.apply("--target", "template.t").out.split())
