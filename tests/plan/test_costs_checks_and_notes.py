"""What a plan says besides its fields."""

import json

import pytest

API = '[endpoint.api]\nimage = "acme/api:v1"\ngpu = "L4"\nworkers.max = 1\n'
CHECK = 'check = { input = { prompt = "hi" } }\n'
AMOUNTS = ("hourly_min", "hourly_max", "monthly_storage")


def plan(world, *arguments):
    return world.ok("plan", "--json", *arguments).json()


def checks(world):
    return [(each["address"], each["runs"], each["edit"]) for each in plan(world)["checks"]]


@pytest.mark.slow
def test_the_costs_of_the_changes_add_up_to_the_difference(world):
    pod = '[pod.{}]\nimage = "a"\ngpu = "{}"\n'
    world.deploy(API + pod.format("old", "L4") + pod.format("swapped", "L4") + pod.format("same", "L4"))
    volume = '[volume.data]\nsize = 100\ndata_center = "EU-RO-1"\n'
    world.write(API.replace("max = 1", "max = 3") + pod.format("swapped", "L40S") + pod.format("same", "L4") + volume)
    shown = plan(world)
    costs = {change["address"]: change["cost"] for change in shown["changes"]}
    for amount in AMOUNTS:
        total = sum(cost[amount]["difference"] for cost in costs.values())
        assert total == pytest.approx(shown["cost"][amount]["difference"])
    api = costs["endpoint.api"]["hourly_max"]
    assert api["after"] == pytest.approx(3 * api["before"]) != 0
    assert costs["pod.old"]["hourly_min"]["after"] == 0 < costs["pod.swapped"]["hourly_min"]["difference"]
    text = world.ok("plan").out
    assert f"# cost: +${api['difference']:.2f}/hr at max\n" in text
    assert "# cost: +$7.00/month\n" in text


@pytest.mark.slow
def test_a_plan_shows_the_checks_that_gate_it_and_no_others(world):
    world.write(API + CHECK)
    assert checks(world) == [("endpoint.api", "now", None)]
    assert '# check: the job { prompt = "hi" } must succeed within 10m' in world.ok("plan").out
    world.apply()
    world.edit("max = 1", "max = 2")
    assert checks(world) == []
    world.edit("v1", "v2")
    assert "Checks: 1 must pass." in world.ok("plan", "--markdown").out
    assert "Checks: 1 skipped." in world.apply("--skip-checks").out


@pytest.mark.slow
def test_an_edit_to_a_check_is_shown_until_it_is_applied_and_is_no_change(world):
    world.deploy(API)
    for text, runs, edit in [
        (API + CHECK, "next-release", "added"),
        (API + CHECK.replace("hi", "ho"), "next-release", "changed"),
        (API, "never", "removed"),
    ]:
        world.write(text)
        assert (checks(world), world.changes()) == ([("endpoint.api", runs, edit)], {})
        assert f"# check {edit}" in world.ok("plan", "--detailed-exitcode").out
        assert f"# check {edit}" in world.ok("plan", "--markdown").out
        assert world.ok("apply", "--json").events()[-1]["status"] == "unchanged"
        assert (world.writes, len(world.state()["history"])) == ([], 1)
        assert world.ok("plan").out == "No changes. app is up to date.\n"


@pytest.mark.slow
def test_a_check_that_is_removed_with_a_release_is_shown_even_if_the_state_has_no_hash_of_it(world):
    world.deploy(API + CHECK)
    state = world.state()
    del state["resources"]["endpoint.api"]["check"]
    world.state_path().write_text(json.dumps(state))
    assert checks(world) == []
    world.write(API.replace("v1", "v2"))
    assert checks(world) == [("endpoint.api", "never", "removed")]


@pytest.mark.slow
def test_a_secret_in_a_check_is_neither_shown_nor_hashed(world):
    world.env(WORD="ab1")
    world.write(API + 'check = { input = { word = "${env.WORD}" }, timeout = "1m" }\n')
    assert plan(world)["checks"][0]["checks"] == [{"input": None, "timeout": 60}]
    assert "ab1" not in world.ok("plan").out
    world.apply()
    world.env(WORD="ab2")
    assert checks(world) == []


@pytest.mark.slow
def test_an_undeclared_env_key_is_noted_only_when_env_is_written(world):
    world.deploy(API + 'env.A = "1"\n')
    world.edit_live("endpoint.api", env={"A": "1", "BY_HAND": "x"})
    assert plan(world)["notes"] == []
    assert "BY_HAND" in world.ok("status").out
    world.edit("v1", "v2")
    assert plan(world)["notes"] == []
    world.edit('"1"', '"2"')
    assert plan(world)["notes"] == ["endpoint.api: Env keys that the stack does not declare are kept: BY_HAND."]


@pytest.mark.slow
def test_a_warning_about_the_file_is_noted_only_when_something_is_written(world):
    world.env(TAG="release-2031")
    task = '[task.job]\nimage = "a"\ngpu = "L4"\ncommand = "true"\nenv.A = "${SHELLS}"\n'
    world.write(API.replace("v1", "${env.TAG}") + task)
    (note,) = plan(world)["notes"]
    assert "built from a secret" in note
    world.apply()
    assert plan(world)["notes"] == []
    assert "built from a secret" in world.ok("validate").err
    assert "Note" not in world.ok("destroy", "--yes").out


def test_a_name_that_cannot_follow_a_move_is_noted_once(world):
    secret = '[secret.{}]\nvalue = "${{env.TOKEN}}"\n'
    world.env(TOKEN="a-long-enough-token")
    world.deploy(secret.format("old"))
    world.write(secret.format("new") + 'renamed_from = "old"\n')
    assert "It keeps the name" in world.apply().out
    assert plan(world)["notes"] == []


def test_a_variable_that_fell_back_is_not_noted_when_nothing_changes(world):
    world.deploy('[vars]\nunused = "a"\n' + API, "--var", "unused=b")
    assert plan(world)["notes"] == []
