"""What is, and is not, a difference between the stack and Runpod."""

import pytest

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.template import Template
from runpod_iac._structs import evolve
from tests.support.console import Console, actions
from tests.support.stacks import ENDPOINT, POD, fields, notes, rewriting


@pytest.mark.parametrize(
    ("declared", "live", "path"),
    [('image = "a:1"\nports = ["8888/http", "22/tcp"]', "a:1", "ports"), ('image = "a:RC1"', "a:rc1", "image")],
)
def test_adopting_hides_no_difference(world, declared, live, path):
    Console(world).make("pod", "app-box", image=live)
    world.write(f'[pod.box]\ngpu = "L40S"\n{declared}')
    assert list(fields(world.changes("--adopt")["pod.box"])) == [path]
    world.apply("--adopt")
    assert len(world.writes) == 1


def test_adopting_does_not_restart_a_pod_for_the_ports_that_runpod_filled_in(world):
    Console(world).make("pod", "app-box", ports=["8888/http", "22/tcp"])
    world.deploy('[pod.box]\ngpu = "L40S"\nimage = "acme/box:1"', "--adopt")
    assert world.writes == []


def round_disks_on_reading(world, when=lambda: True):
    def edit(raw):
        if "disk" in raw and when():
            raw["disk"] = -(-raw["disk"] // 10) * 10

    world.on("GET", "/v2/(serverless|pods|templates)[^/]*(/[^/]+)?", rewriting(edit), times=None)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("table", [ENDPOINT + "workers.max = 1\n", POD], ids=["endpoint", "pod"])
def test_a_disk_that_is_rounded_after_the_answer_is_learnt_at_once(world, table, count):
    round_disks_on_reading(world)
    for size in (15, 17, 25):
        world.deploy("".join(table.replace("]", f"{n}]") + f"disk = {size}\n" for n in range(count)))
        assert len(world.writes) == count
    assert not any(row["drifted"] for row in world.ok("status", "--json").json()["resources"])


def test_a_disk_that_is_rounded_after_the_run_has_ended_is_repaired_only_once(world):
    round_disks_on_reading(world, when=lambda: not world.writes)
    world.write(ENDPOINT + "disk = 15")
    world.ok("apply", "--yes")
    assert fields(world.changes()["endpoint.api"]) == {"disk": (20, 15, "drift")}
    world.apply()
    world.heal()
    world.edit_live("endpoint.api", disk=50)
    assert fields(world.changes()["endpoint.api"]) == {"disk": (50, 15, "drift")}


def test_a_failed_apply_does_not_take_rounding_for_another_deploy(world):
    round_disks_on_reading(world)
    world.write(ENDPOINT.replace("v1", "broken") + "disk = 15\ncheck.input.n = 1")
    assert (world.run("apply", "--yes").code, world.all("endpoint")) == (3, [])


def test_global_networking_that_shows_only_after_a_start_is_neither_a_failure_nor_drift(world):
    world.deploy(POD)
    world.deploy(POD + "global_networking = true")
    assert not world.one("pod")["globalNetworking"]["enabled"]
    world.deploy(POD)
    assert [sent.body for sent in world.writes] == [{"globalNetworking": False}]
    world.deploy(POD + "global_networking = true")
    world.ok("restart", "pod.box")
    assert (world.one("pod")["globalNetworking"]["enabled"], actions(world)) == (True, {})
    world.write(POD)
    assert fields(world.changes()["pod.box"]) == {"global_networking": (True, False, "edit")}


FALLBACKS = {
    "secret": '[secret.s]\nvalue = "${env.K:-x}"',
    "password": '[registry.r]\nusername = "u"\npassword = "${env.K:-x}"',
    "env": ENDPOINT + 'env.API_TOKEN = "${env.K:-x}"',
}


@pytest.mark.sampled(1)
@pytest.mark.parametrize("stack", FALLBACKS.values(), ids=FALLBACKS)
def test_a_fallback_never_overwrites_a_credential_from_the_environment(world, stack):
    world.deploy(stack)
    world.deploy(stack.replace(":-x", ":-y"))
    assert len(world.writes) == 1
    world.env(K="the-real-value")
    world.apply()
    world.env(K=None)
    assert "The fallback does not overwrite it" in world.apply().out
    assert world.writes == []


def test_a_write_that_would_carry_the_fallback_along_is_refused(world):
    world.env(K="the-real-value")
    world.deploy(FALLBACKS["password"])
    world.env(K=None)
    world.edit('"u"', '"other"')
    assert "the fallback would overwrite it" in world.refused()


def test_an_ordinary_setting_does_go_back_to_its_fallback(world):
    world.env(LEVEL="debug")
    world.deploy(ENDPOINT + 'env.LOG_LEVEL = "${env.LEVEL:-info}"')
    world.env(LEVEL=None)
    world.apply()
    assert world.one("endpoint")["env"]["LOG_LEVEL"] == "info"


def test_a_field_that_a_later_release_adds_is_left_alone_until_it_is_declared(world):
    class Earlier(Template):
        fields = tuple(evolve(spec, local=spec.path in ("ports", "jupyter")) for spec in Template.fields)

    template = '[template.t]\nimage = "a:1"\n'
    with world.patch.context() as patch:
        patch.setitem(KINDS, "template", Earlier())
        world.deploy(template)
    world.edit_live("template.t", ports=["80/http"], startJupyter=True)

    assert (actions(world), notes(world)) == ({}, "")
    assert not world.ok("status", "--json").json()["resources"][0]["drifted"]
    world.deploy(template.replace("a:1", "a:2"))
    assert [sent.body for sent in world.writes] == [{"image": "a:2"}]
    world.write(template.replace("a:1", "a:2") + "jupyter = false")
    assert fields(world.changes()["template.t"]) == {"jupyter": (True, False, "edit")}
    world.apply()
    assert (world.one("template")["ports"], world.one("template")["startJupyter"]) == (["80/http"], False)


@pytest.mark.parametrize("options", ["--stage prod", "-f infra --sandbox --stage prod"])
def test_an_advised_command_reaches_the_same_stage(world, options):
    stack = '[stack]\nname = "app"\n[secret.s]\nvalue = "${env.K}"\n[global_volume.g]\n[stage.prod]\n'
    for file in ("stack.toml", "infra/stack.toml"):
        world.write(stack + POD + 'env.K = "${secret.s.ref}"', file)
    for value in ("first-value", "second-value"):
        world.env(K=value)
        said = world.ok("apply", "--yes", *options.split()).out
    advised = said.partition("After the apply, run: rpctl ")[2].splitlines()[0].split()
    assert advised[:2] == ["restart", "pod.box"]
    assert sorted(advised[2:]) == sorted(options.split())
    world.ok(*advised)
    kept = world.ok("destroy", "--yes", *options.split()).out
    advised = kept.partition("To delete it, run `rpctl ")[2].partition("`")[0].split()
    assert "1 deleted" in world.ok(*advised, "--yes").out
