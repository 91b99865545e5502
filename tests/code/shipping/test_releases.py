"""Code that travels in env: plans, releases, drift, and the history."""

import json
import os
import shutil

import pytest

import runpod_iac
from runpod_iac._code import carrier
from runpod_iac._deploy.recording import recorder
from tests.code.shipping.helpers import ENDPOINT, assert_no_carrier, kept, running, write_code
from tests.support.world import refuse


def code_change(world):
    (field,) = world.changes()["endpoint.api"]["fields"]
    assert field["path"] == "code"
    return field


def test_a_release_is_one_request_and_a_touched_file_is_none(world):
    world.deploy(ENDPOINT)
    os.utime(world.folder / "src/main.py", (0, 0))
    assert world.changes() == {}
    write_code(world, 2)
    world.apply()
    assert [sent.method for sent in world.writes] == ["PATCH"]
    assert running(world.live("endpoint.api")) == 2


def test_a_plan_lists_files_and_pins_and_never_the_carrier(world):
    world.write("", "src/old.py")
    world.deploy(ENDPOINT + 'requirements = ["httpx==0.1"]')
    write_code(world, 2)
    (world.folder / "src/old.py").rename(world.folder / "src/new.py")
    world.edit("httpx==0.1", "httpx==0.2")
    # The live code is its own record, so this needs no history.
    shutil.rmtree(world.folder / ".rpctl/stack.default.history")
    field = code_change(world)
    assert field["files"] == {"added": ["new.py"], "changed": ["main.py"], "removed": ["old.py"]}
    assert field["pins"] == {"added": ["httpx==0.2"], "removed": ["httpx==0.1"]}
    assert_no_carrier(world.ok("plan", "--json").text)
    for text in (world.ok("plan").text, world.ok("plan", "--markdown").text):
        assert all(line in text for line in ("~ main.py", "+ new.py", "- old.py", "+ pins: httpx==0.2"))
        assert_no_carrier(text)


def test_a_long_list_of_files_is_cut_short_in_text(world):
    for number in range(100):
        world.write("", f"src/part{number}.py")
    world.write(ENDPOINT)
    assert "and 81 more files (101 added, 0 changed, 0 removed)" in world.ok("plan").out


def test_another_entry_point_is_a_change_of_code(world):
    world.deploy(ENDPOINT)
    world.edit("main:predict", "main:other")
    field = code_change(world)
    assert (field["before"]["function"], field["after"]["function"]) == ("main:predict", "main:other")
    assert not any(field["files"].values())


def test_a_newer_bootstrap_rolls_no_worker_and_an_env_change_keeps_the_old_one(world):
    world.deploy(ENDPOINT)
    before = world.live("endpoint.api")["env"]
    world.patch.setattr(carrier, "BOOTSTRAP_VERSION", 99)
    world.patch.setattr(carrier, "_packed_bootstrap", lambda entry_field, modules: b"newer")
    assert world.changes() == {}
    world.edit('"one"', '"two"')
    assert_no_carrier(world.apply().text)
    assert world.live("endpoint.api")["env"] == before | {"MODE": "two"}


def test_a_restart_keeps_the_code(world):
    world.deploy(ENDPOINT)
    world.ok("restart", "endpoint.api")
    assert running(world.one("endpoint")) == 1 and world.changes() == {}


def test_ignored_code_stays_through_an_update(world):
    world.deploy(ENDPOINT + 'ignore = ["code"]')
    write_code(world, 2)
    world.edit('"one"', '"two"')
    world.apply()
    assert running(world.one("endpoint")) == 1


def test_a_replacement_takes_over_code_that_the_stack_does_not_declare(world):
    pod = '[pod.box]\nimage = "python:3.12"\ncpu = "cpu5c-4"\ncommand = "python main.py"\n'
    world.deploy(pod + 'code = "src"')
    before = world.one("pod")
    world.deploy(pod.replace("cpu5c-4", "cpu5c-8") + 'ignore = ["code"]')
    assert world.one("pod")["id"] != before["id"]
    assert running(world.one("pod")) == 1 and world.one("pod")["args"] == before["args"]


def test_a_check_runs_for_a_release_of_code_and_its_failure_undoes_it(world):
    world.deploy(ENDPOINT + "check = { input = { ping = true } }")
    write_code(world, 2)
    world.on("POST", "/jobs/.*/run", refuse(400), times=None)
    assert world.run("apply", "--yes").code == 3
    assert running(world.one("endpoint")) == 1


def test_pruning_env_leaves_the_carrier(world):
    world.deploy(ENDPOINT + "prune_env = true")
    assert running(world.live("endpoint.api")) == 1


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "edit",
    [
        lambda env: {"env": env | {"RPCTL_CODE_0": env["RPCTL_CODE_0"][4:]}},
        lambda env: {"env": env | {"RPCTL_CODE_BOOT": "cHJpbnQoKQ=="}},
        lambda env: {"env": env | {"RPCTL_CODE": env["RPCTL_CODE"].replace("predict", "other")}},
        lambda env: {"env": env | {"RPCTL_CODE": "{", "RPCTL_CODE_7": "x"}},
        lambda env: {"env": {key: env[key] for key in env if not key.startswith("RPCTL_")}},
        lambda env: {"args": ""},
    ],
    ids=["bundle", "bootstrap", "entry", "garbage", "no-env", "no-words"],
)
def test_a_console_edit_of_the_carrier_is_drift_that_an_apply_repairs(world, edit):
    world.deploy(ENDPOINT)
    before = world.live("endpoint.api")
    world.edit_live("endpoint.api", **edit(before["env"]))
    assert code_change(world)["cause"] == "drift"
    assert "code" in world.ok("status").out
    assert_no_carrier(world.apply().text)
    assert all(world.live("endpoint.api")[key] == before[key] for key in ("env", "args"))


def test_a_failed_apply_puts_back_the_very_carrier_and_keeps_no_bundle(world):
    world.deploy(ENDPOINT)
    before, bundles = world.live("endpoint.api"), kept(world)
    world.patch.setattr(carrier, "_packed_bootstrap", lambda entry_field, modules: b"newer")
    write_code(world, 2)
    world.write(ENDPOINT + '[template.last]\nimage = "a"\ndepends_on = ["endpoint.api"]')
    world.on("POST", "/v2/templates", refuse(400))
    assert world.run("apply", "--yes").code == 3
    assert all(world.live("endpoint.api")[key] == before[key] for key in ("env", "args", "image"))
    assert kept(world) == bundles


def test_code_can_be_added_to_an_endpoint_and_taken_off_again(world):
    plain = '[endpoint.api]\ngpu = "L40S"\nimage = "acme/api:1"\ncommand = "serve now"\nenv.MODE = "one"'
    world.deploy(plain)
    before = world.live("endpoint.api")
    world.deploy(ENDPOINT)
    assert running(world.live("endpoint.api")) == 1
    world.deploy(plain)
    assert (world.live("endpoint.api")["env"], world.live("endpoint.api")["id"]) == (before["env"], before["id"])
    assert_no_carrier(world.live("endpoint.api")["args"])


def test_commands_that_deploy_no_code_from_disk_do_not_need_it(world):
    world.deploy(ENDPOINT + '[template.other]\nimage = "a"')
    shutil.rmtree(world.folder / "src")
    assert world.ok("status", "--json").json()["resources"][0]["drift"] == []
    world.ok("invoke", "endpoint.api", "--input", '{"a": 1}')
    world.ok("plan", "--target", "template.other")
    world.ok("destroy", "--yes")
    world.ok("rollback", "--yes")
    assert running(world.live("endpoint.api")) == 1


def test_a_rollback_deploys_the_code_and_the_image_of_that_time(world):
    world.deploy(ENDPOINT)
    before = world.live("endpoint.api")
    write_code(world, 2)
    world.deploy(ENDPOINT + 'image = "acme/own:1"')
    world.write("not python(", "src/main.py")
    (world.folder / "stack.lock").unlink()
    assert "~ main.py" in world.ok("rollback", "--yes").text
    assert all(world.live("endpoint.api")[key] == before[key] for key in ("env", "args", "image"))
    world.ok("rollback", "--yes")
    assert running(world.live("endpoint.api")) == 2


def test_a_lost_bundle_stops_only_a_rollback_that_must_send_it(world):
    world.deploy(ENDPOINT)
    write_code(world, 2)
    world.apply()
    world.edit('"one"', '"two"')
    world.apply()
    for path in world.folder.rglob("*.bundle"):
        path.write_bytes(b"damaged")
    assert "the history does not have its code" in world.refused("rollback", "1", "--yes")
    world.ok("rollback", "2", "--yes")


def test_an_apply_of_part_of_the_stack_records_the_code_that_the_rest_runs(world):
    world.deploy(ENDPOINT + '[template.other]\nimage = "a"')
    write_code(world, 2)
    world.edit('image = "a"', 'image = "b"')
    world.ok("apply", "--yes", "--target", "template.other")
    world.apply()
    world.ok("rollback", "2", "--yes")
    assert running(world.live("endpoint.api")) == 1


def test_a_saved_plan_carries_its_code(world):
    world.write(ENDPOINT)
    world.ok("plan", "--out", "plan.json")
    assert not (world.folder / ".rpctl").exists()
    shutil.rmtree(world.folder / "src")
    saved = json.loads((world.folder / "plan.json").read_text())
    saved["review"]["bundles"] = dict.fromkeys(saved["review"]["bundles"], "AAAA")
    world.write(json.dumps(saved), "damaged.json")
    assert "The saved plan is damaged" in world.refused("apply", "damaged.json")
    world.ok("apply", "plan.json")
    assert running(world.live("endpoint.api")) == 1 and len(kept(world)) == 1


def test_the_python_api_applies_the_code_that_it_planned(world):
    world.write(ENDPOINT)
    plan = runpod_iac.plan(runpod_iac.load())
    write_code(world, 2)
    runpod_iac.apply(plan)
    assert running(world.live("endpoint.api")) == 1


def test_bundles_go_with_the_last_revision_that_needs_them(world):
    world.patch.setattr(recorder, "MAX_REVISIONS", 2)
    world.write(ENDPOINT)
    for version in (1, 2, 3):
        write_code(world, version)
        world.apply()
    assert kept(world) == sorted(digest for each in world.state()["history"] for digest in each["bundles"])
    assert len(kept(world)) == 2


@pytest.mark.slow
def test_bundles_move_with_the_state_to_s3_and_back(world, s3):
    world.env(**s3.environ)
    world.deploy(ENDPOINT)
    world.ok("state", "migrate", "--to", s3.url)
    assert kept(world) == []
    write_code(world, 2)
    world.apply("--state", s3.url)
    world.ok("rollback", "--yes", "--state", s3.url)
    assert running(world.one("endpoint")) == 1
    world.ok("state", "migrate", "--from", s3.url)
    assert len(kept(world)) == 2 and ".bundle" not in " ".join(s3.keys())


def test_an_import_leaves_the_carrier_out_of_the_file_and_on_the_endpoint(world):
    world.deploy(ENDPOINT)
    world.ok("state", "rm", "endpoint.api")
    world.write("")
    world.ok("import", "endpoint.api", world.one("endpoint")["id"])
    assert_no_carrier((world.folder / "stack.toml").read_text())
    assert world.changes() == {}
    world.edit('"one"', '"two"')
    world.apply()
    assert running(world.one("endpoint")) == 1


@pytest.mark.sampled(1)
@pytest.mark.parametrize("command", ["import", "adopt"])
def test_taking_over_an_endpoint_that_runs_the_same_code_sends_nothing(world, command):
    world.deploy(ENDPOINT)
    shutil.rmtree(world.folder / ".rpctl")
    if command == "import":
        assert "code" not in world.ok("import", "endpoint.api", world.one("endpoint")["id"]).text
        assert world.ok("status", "--json").json()["resources"][0]["drift"] == []
    world.apply("--adopt")
    assert world.writes == []
    write_code(world, 2)
    world.apply()
    world.ok("rollback", "1", "--yes")
    assert running(world.one("endpoint")) == 1


def test_going_back_to_an_import_that_recorded_no_code_leaves_the_code(world):
    world.deploy(ENDPOINT)
    shutil.rmtree(world.folder / ".rpctl")
    write_code(world, 2)
    world.ok("import", "endpoint.api", world.one("endpoint")["id"])
    world.edit('"one"', '"two"')
    world.apply()
    assert "did not record its code" in world.ok("rollback", "1", "--yes").text
    assert (running(world.one("endpoint")), world.one("endpoint")["env"]["MODE"]) == (2, "one")
