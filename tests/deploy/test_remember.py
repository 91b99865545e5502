"""`[stack] remember` and --vars-from."""

import contextlib

import pytest

import runpod_iac
from runpod_iac._deploy.recording import recorder
from runpod_iac._state.stores.local import LocalStore
from tests.support.world import API_KEY, refuse

STACK = """
[stack]
name = "app"
remember = ["tag"]

[vars]
tag = "v1"
most = 2

[endpoint.api]
image = "acme/api:${var.tag}"
gpu = "ADA_24"
workers.max = "${var.most}"

[stage.staging]
[stage.prod]
"""
REQUIRED = STACK.replace('tag = "v1"', "tag = { required = true }")
WITH_A_TASK = (
    STACK.replace("api:${var.tag}", "api:1")
    + '[task.train]\nimage = "acme/train:${var.tag}"\ngpu = "L40S"\ncommand = "true"\n'
)
PROMOTE = ("--stage", "prod", "--vars-from", "staging")


def tag(world, stage="default"):
    return world.live("endpoint.api", stage)["image"].partition(":")[2]


def notes(world, *options):
    return "\n".join(world.ok("plan", "--json", *options).json()["notes"])


@pytest.mark.slow
def test_a_job_that_sets_another_variable_keeps_the_image(world):
    world.deploy(STACK, "--var", "tag=v2")
    assert world.changes() == {}
    world.apply("--var", "most=1")
    assert tag(world) == "v2"
    said = notes(world, "--var", "most=1")
    assert "tag = v2, remembered from revision 2 of this stage. The file's default, v1," in said
    assert "variable tag" not in said


@pytest.mark.slow
def test_what_is_given_wins_and_each_stage_has_its_own(world):
    world.deploy(STACK, "--var", "tag=v2")
    world.apply("--stage", "prod")
    world.env(RPCTL_VAR_tag="v3")
    world.apply()
    world.env(RPCTL_VAR_tag=None)
    assert (tag(world), tag(world, "prod"), world.changes()) == ("v3", "v1", {})


@pytest.mark.slow
def test_an_apply_from_before_remember_counts_and_its_removal_is_refused(world):
    world.deploy(STACK.replace('remember = ["tag"]', ""), "--var", "tag=v2")
    world.write(STACK)
    before = world.state()
    world.apply()
    assert (tag(world), world.state()) == ("v2", before)
    world.apply("--var", "most=3")
    world.edit('remember = ["tag"]', "")
    assert "`tag` was given as v2" in world.refused("plan", "--var", "most=3")


def test_a_variable_with_no_default_is_needed_once(world):
    world.write(REQUIRED)
    assert "`tag` is required" in world.refused("plan")
    world.apply("--var", "tag=v2")
    assert world.changes() == {}
    for command in ("validate", "graph", "status"):
        assert world.ok(command).err == ""
    assert "`tag` is required" in world.refused("plan", "--stage", "prod")


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("default", "given", "edited"),
    [
        ("2", None, "3"),
        ("0.90", None, "0.5"),
        ("true", None, "false"),
        ('["a", "b"]', None, "[]"),
        ('["a"]', "b,c", '["d"]'),
        ("{ a = { n = 1 } }", None, "{ b = { n = 2 } }"),
        ("{ a = { n = 1 } }", "{ c = { n = 3 } }", "{ a = { n = 2 } }"),
        ('"${var.most}-${stack.name}"', None, '"other"'),
        ('"a"', "${env.HOME} $${x}", '"b"'),
        ('"a"', "", '"b"'),
    ],
)
def test_any_value_comes_back_as_it_was_applied(world, default, given, edited):
    text = STACK.replace('["tag"]', '["x"]').replace("most = 2", "most = 2\nx = HERE") + '[output]\nx = "${var.x}"\n'
    world.deploy(text.replace("HERE", default), *([] if given is None else ["--var", f"x={given}"]))
    applied = world.state()
    world.apply()
    assert world.state() == applied
    world.write(text.replace("HERE", edited))
    world.apply("--stage", "prod", "--vars-from", "default")
    assert world.state("prod")["outputs"] == applied["outputs"]


@pytest.mark.parametrize("flags", [(), ("--no-rollback",)])
def test_a_failed_apply_is_neither_remembered_nor_promoted(world, flags):
    world.deploy(STACK, "--stage", "staging", "--var", "tag=v2")
    world.on("PATCH", ".*", refuse(400))
    assert world.run("apply", "--yes", "--stage", "staging", "--var", "tag=v3", *flags).code == 3
    assert world.changes("--stage", "staging") == {}
    world.apply(*PROMOTE)
    assert tag(world, "prod") == "v2"


def test_a_rollback_is_remembered(world):
    world.deploy(STACK, "--var", "tag=v2")
    world.apply("--var", "tag=v3")
    assert "--vars-from was ignored" in world.ok("rollback", "--yes", "--vars-from", "default").out
    assert (tag(world), world.changes()) == ("v2", {})


def test_it_outlives_a_destroy_and_an_import(world):
    world.deploy(REQUIRED, "--var", "tag=v2")
    made = world.console("POST", "/v2/templates", {"name": "by-hand", "image": "acme/other:1"})
    world.ok("import", "template.other", made["id"])
    assert world.changes() == {}
    world.ok("destroy", "--yes")
    world.apply()
    assert tag(world) == "v2"


@pytest.mark.slow
def test_it_outlives_more_imports_than_the_history_keeps(world):
    world.patch.setattr(recorder, "MAX_REVISIONS", 2)
    world.deploy(STACK, "--var", "tag=v2")
    for name in ("a", "b"):
        made = world.console("POST", "/v2/templates", {"name": f"app-{name}", "image": "acme/other:1"})
        world.edit("[stage.staging]", f'[template.{name}]\nimage = "acme/other:1"\n[stage.staging]')
        world.ok("import", f"template.{name}", made["id"])
    assert [each["summary"] for each in world.state()["history"]] == ["1 imported"] * 2
    world.apply()
    assert tag(world) == "v2"


@pytest.mark.slow
def test_an_apply_that_changes_nothing_on_runpod_still_remembers(world):
    world.deploy(WITH_A_TASK)
    assert world.run("plan", "--var", "tag=v2", "--detailed-exitcode").code == 0
    assert "remembered" in world.apply("--var", "tag=v2").out
    assert world.writes == []
    world.apply("--var", "tag=v2")
    world.apply("--var", "tag=v3", "--target", "endpoint.api")
    assert [each["vars"]["tag"] for each in world.ok("history", "--json").json()] == ["v1", "v2"]
    world.ok("run", "task.train")
    assert [sent.body["image"] for sent in world.writes if sent.method == "POST"] == ["acme/train:v2"]
    world.ok("rollback", "--yes")
    assert notes(world) == ""
    world.ok("run", "task.train")
    assert [sent.body["image"] for sent in world.writes if sent.method == "POST"] == ["acme/train:v1"]


@pytest.mark.slow
def test_promotion_takes_only_what_is_remembered(world):
    world.deploy(STACK, "--stage", "prod")
    world.apply("--stage", "staging", "--var", "tag=v2", "--var", "most=1")
    said = "tag = v2, from the stage staging (its revision 1). This stage last applied v1."
    assert notes(world, *PROMOTE) == said
    assert said in world.ok("plan", "--markdown", *PROMOTE).out
    assert [field["path"] for field in world.changes(*PROMOTE)["endpoint.api"]["fields"]] == ["image"]
    assert world.changes(*PROMOTE, "--var", "tag=v1") == {}
    world.apply(*PROMOTE)
    assert (tag(world, "prod"), world.changes("--stage", "prod")) == ("v2", {})


def test_promoting_an_apply_of_part_of_the_stack_says_so(world):
    world.deploy(STACK, "--stage", "staging")
    assert "part of the stack" not in world.ok("plan", *PROMOTE).text
    world.edit("[stage.staging]", '[template.t]\nimage = "acme/other:1"\n[stage.staging]')
    world.apply("--stage", "staging", "--var", "tag=v2", "--target", "template.t")
    assert world.ok("plan", *PROMOTE).err.count("staging covered only part of the stack") == 1


def test_status_and_destroy_do_not_need_a_required_variable_that_was_never_remembered(world):
    world.write(REQUIRED + '[template.t]\nimage = "acme/other:1"\ndepends_on = ["endpoint.api"]\n')
    world.on("POST", "/v2/templates", refuse(422))
    assert world.run("apply", "--yes", "--no-rollback", "--var", "tag=v1").code == 4
    assert "`tag` is required" in world.refused("plan", "--detailed-exitcode")
    assert world.one("endpoint")["id"] in world.ok("status").out
    world.ok("destroy", "--yes")
    assert world.all("endpoint") == []


def test_a_variable_that_the_other_stage_lacks_stays(world):
    world.deploy(STACK + 'vars.zone = "a"\nstack.remember = ["tag", "zone"]\n', "--stage", "prod", "--var", "zone=b")
    world.apply("--stage", "staging", "--var", "tag=v2")
    assert "zone = b, remembered from revision 1 of this stage" in notes(world, *PROMOTE)


@pytest.mark.slow
def test_a_saved_plan_keeps_the_value_that_was_reviewed(world):
    world.deploy(REQUIRED, "--stage", "staging", "--var", "tag=v2")
    assert "--vars-from" not in world.ok("plan", *PROMOTE, "--out", "plan.json").err
    world.apply("--stage", "staging", "--var", "tag=v3")
    assert "fixes" in world.refused("apply", "plan.json", "--vars-from", "staging")
    assert "from the stage staging (its revision 1)" in world.ok("apply", "plan.json").out
    assert tag(world, "prod") == "v2"
    world.ok("plan", "--stage", "prod", "--var", "most=1", "--out", "plan.json")
    world.ok("apply", "plan.json")
    assert tag(world, "prod") == "v2"


def test_a_run_that_waited_for_the_lock_keeps_what_the_holder_applied(world):
    world.deploy(STACK, "--var", "tag=v2")
    lock, ahead = LocalStore.lock, [("apply", "--yes", "--var", "tag=v3")]

    @contextlib.contextmanager
    def after_another_apply(*arguments):
        if ahead:
            world.ok(*ahead.pop())
        with lock(*arguments):
            yield

    world.patch.setattr(LocalStore, "lock", after_another_apply)
    world.ok("apply", "--yes", "--var", "most=1")
    assert (tag(world), world.one("endpoint")["workers"]["max"]) == ("v3", 1)


@pytest.mark.slow
def test_the_python_api(world):
    world.deploy(REQUIRED, "--stage", "staging", "--var", "tag=v2")
    runpod_iac.apply(runpod_iac.plan(runpod_iac.load(stage="prod", vars_from="staging")))
    held = runpod_iac.load(stage="prod", vars={"most": 1})
    world.apply("--stage", "prod", "--var", "tag=v3")
    runpod_iac.apply(runpod_iac.plan(held))
    assert tag(world, "prod") == "v3"
    world.apply("--stage", "prod", "--var", "tag=v4", "--var", "most=1")
    world.edit("ADA_24", "AMPERE_24")
    with pytest.raises(runpod_iac.RpctlError, match="has been edited"):
        runpod_iac.plan(held)


def test_a_default_from_the_environment_stays_a_reference(world):
    world.env(TAG="first-secret-value")
    assert "holds a secret, so it is not remembered" in world.deploy(STACK.replace('"v1"', '"${env.TAG}"')).out
    world.env(TAG="second-secret-value")
    world.apply()
    assert tag(world) == "second-secret-value"
    assert "secret-value" not in world.on_disk()


@pytest.mark.parametrize("value", [API_KEY, "x-the-stacks-secret", "hf_" + "a" * 30, "https://me:hunter2@host/x"])
def test_a_secret_that_is_given_is_refused(world, value):
    world.env(TOKEN="the-stacks-secret")
    world.write(STACK.replace("gpu =", 'env.TOKEN = "${env.TOKEN}"\ngpu ='))
    error = world.refused("apply", "--yes", "--var", f"tag={value}")
    assert "the variable `tag` was given" in error
    assert value not in error + world.on_disk()


@pytest.mark.parametrize(
    ("old", "new", "options", "expected"),
    [
        ('["tag"]', '["tga"]', (), "Did you mean `tag`?"),
        ('["tag"]', "{ tag = 1 }", (), "`stack.remember`"),
        ('name = "app"', 'name = "app-${var.tag}"', (), "needs it to find the state"),
        ('remember = ["tag"]', "", ("--vars-from", "staging"), "--vars-from"),
        ("v1", "v1", ("--vars-from", "stagin"), "Did you mean `staging`?"),
        ("v1", "v1", ("--vars-from", "../x"), "not a stage name"),
        ("v1", "v1", ("--vars-from", ""), "names no stage"),
        ("v1", "v1", ("--vars-from", "staging"), "no successful apply"),
    ],
)
def test_mistakes(world, old, new, options, expected):
    world.write(STACK.replace(old, new))
    assert expected in world.refused("apply", "--yes", *options)


def test_a_state_that_cannot_be_read_never_means_the_default(world):
    world.deploy(STACK, "--stage", "staging", "--var", "tag=v2")
    world.state_path("staging").write_text("{")
    assert "damaged" in world.refused("apply", "--yes", *PROMOTE)
    assert "damaged" in world.refused("plan", "--stage", "staging")
    world.ok("validate", "--stage", "staging")


def test_offline_commands_do_not_ask_a_remote_store(world):
    world.write(REQUIRED.replace("[stack]", '[stack]\nstate = "s3://bucket/prefix"'))
    world.patch.setattr("runpod_iac._deploy.session.Session.store", lambda *arguments: pytest.fail("It was opened."))
    world.ok("validate")
    world.ok("graph")
