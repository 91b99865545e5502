import pytest

from tests.support.stacks import ENDPOINT, POD, VOLUME, fields, notes, rewriting
from tests.support.world import refuse


def test_an_apply_with_no_changes_writes_nothing_anywhere(world):
    world.deploy(ENDPOINT + POD + VOLUME)
    before = world.state_path().read_bytes()
    for _ in range(2):
        assert "No changes" in world.ok("apply", "--yes").out
        assert world.writes == []
    assert world.state_path().read_bytes() == before


def test_plan_writes_no_file(world):
    world.write(ENDPOINT)
    assert world.run("plan", "--detailed-exitcode").code == 2
    assert [path.name for path in world.folder.iterdir()] == ["stack.toml"]


@pytest.mark.parametrize("empty", ["ports = []", "data_centers = []", "volumes = []", 'command = ""', "cuda = []"])
def test_an_empty_list_equals_an_absent_one(world, empty):
    world.deploy(ENDPOINT)
    assert world.one("endpoint")["ports"] == []
    world.write(ENDPOINT + empty)
    assert world.changes() == {}


def test_empty_env_equals_no_env_on_create(world):
    world.deploy(ENDPOINT + "env = {}")
    assert "env" not in world.writes[0].body
    world.write(ENDPOINT)
    assert world.changes() == {}


def test_empty_env_equals_no_env_on_update(world):
    world.deploy(ENDPOINT + 'env = { A = "1" }')
    injected = world.one("endpoint")["env"]["RUNPOD_API_KEY"]
    world.deploy(ENDPOINT + "env = {}")
    assert world.one("endpoint")["env"] == {"RUNPOD_API_KEY": injected}
    world.write(ENDPOINT)
    assert world.changes() == {}


@pytest.mark.slow
def test_an_injected_api_key_neither_vanishes_nor_flaps(world):
    world.deploy(ENDPOINT + 'env = { A = "1" }')
    injected = world.one("endpoint")["env"]["RUNPOD_API_KEY"]
    for edit in ('env = { A = "2" }', "", 'env = { B = "" }\nprune_env = true', "disk = 30"):
        result = world.deploy(ENDPOINT + edit)
        assert world.one("endpoint")["env"]["RUNPOD_API_KEY"] == injected
        assert injected not in result.text + world.on_disk()
    assert "RUNPOD_API_KEY" not in notes(world)


def test_env_is_owned_key_by_key(world):
    world.console("PUT", "/v2/account/ssh-keys", {"keys": ["ssh-ed25519 AAAA me"]})
    world.deploy(POD + "ssh = true\njupyter = true\nenv = { A = 1, B = 0.90, C = true }")
    env = world.one("pod")["env"]
    assert {"PUBLIC_KEY", "JUPYTER_PASSWORD"} < env.keys()
    assert (env["A"], env["B"], env["C"]) == ("1", "0.90", "true")
    world.edit("A = 1, B = 0.90, ", 'A = "", ')
    assert fields(world.changes()["pod.box"]) == {"env.A": ("1", "", "edit"), "env.B": ("0.90", None, "edit")}
    world.apply()
    assert world.one("pod")["env"] == {key: value for key, value in env.items() if key != "B"} | {"A": ""}


def test_prune_env_removes_what_the_stack_never_declared(world):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", env={"STRAY": "hand-made-value", "RUNPOD_API_KEY": "rpa_x"})
    assert world.changes() == {}
    result = world.deploy(ENDPOINT + "prune_env = true")
    assert world.one("endpoint")["env"] == {"RUNPOD_API_KEY": "rpa_x"}
    assert "hand-made-value" not in result.text


def test_a_patch_holds_only_what_changes(world):
    world.deploy(ENDPOINT + 'env = { A = "1" }\nworkers.min = 1')
    world.edit("v1", "v2")
    world.edit("min = 1", "min = 0")
    world.apply()
    assert [(sent.method, sent.body) for sent in world.writes] == [
        ("PATCH", {"image": "acme/app:v2", "workers": {"min": 0}})
    ]


def test_each_difference_has_its_cause(world):
    world.deploy(ENDPOINT + 'workers.max = 4\nidle_timeout = "20s"')
    world.edit_live("endpoint.api", workers={"min": 1, "max": 5})
    world.edit("max = 4", "max = 6")
    world.edit("20s", "1m")
    assert fields(world.changes()["endpoint.api"]) == {
        "workers.min": (1, 0, "drift"),
        "workers.max": (5, 6, "both"),
        "idle_timeout": ("20s", "1m", "edit"),
    }


def test_nothing_is_sent_when_live_already_equals_desired(world):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", image="acme/app:v2")
    world.edit("v1", "v2")
    assert world.changes() == {}


def test_an_update_does_not_absorb_drift_in_a_field_that_it_left_alone(world):
    world.deploy(ENDPOINT + 'ignore = ["workers.max"]')
    world.edit_live("endpoint.api", workers={"max": 7})
    world.edit("v1", "v2")
    world.apply()
    assert world.one("endpoint")["workers"]["max"] == 7
    world.edit('ignore = ["workers.max"]', "")
    assert fields(world.changes()["endpoint.api"]) == {"workers.max": (7, 3, "drift")}


def test_an_ignored_field_is_set_at_creation(world):
    world.deploy(ENDPOINT + 'env.DEBUG = "1"\nignore = ["env.DEBUG"]')
    assert world.one("endpoint")["env"]["DEBUG"] == "1"
    world.edit('"1"', '"2"')
    assert world.changes() == {}


@pytest.mark.slow
def test_what_runpod_chooses_is_managed_only_while_declared(world):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", disk=50, workers={"initTimeout": 600}, gpu={"minCudaVersion": "12.8"})
    assert world.changes() == {}
    world.deploy(ENDPOINT + 'disk = 60\ninit_timeout = "5m"\ncuda = ["12.4"]')
    world.write(ENDPOINT)
    assert "disk cannot be cleared" in notes(world)
    world.apply()
    assert world.writes[0].body == {
        "workers": {"initTimeout": None},
        "gpu": {"minCudaVersion": "", "allowedCudaVersions": []},
    }
    assert world.one("endpoint")["disk"] == 60


def test_a_change_to_what_the_state_remembers_is_a_record(world):
    world.deploy(ENDPOINT)
    world.write(ENDPOINT + "protect = true")
    assert world.changes()["endpoint.api"]["action"] == "record"
    world.apply()
    assert world.writes == []
    assert world.state()["resources"]["endpoint.api"]["protect"] is True


def test_a_key_that_already_holds_its_value_becomes_owned(world):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", env={"A": "1"})
    world.deploy(ENDPOINT + 'env.A = "1"')
    assert world.writes == []
    world.deploy(ENDPOINT)
    assert world.one("endpoint")["env"] == {}


def test_pool_order_is_an_edit_from_the_stack_and_noise_from_runpod(world):
    world.deploy(ENDPOINT.replace('"ADA_24"', '["ADA_24", "AMPERE_80"]'))
    world.edit('"ADA_24", "AMPERE_80"', '"AMPERE_80", "ADA_24"')
    world.apply()
    assert world.writes[0].body == {"gpu": {"pools": ["AMPERE_80", "ADA_24"]}}
    world.on("GET", "/v2/serverless.*", rewriting(lambda each: each["gpu"]["pools"].reverse()), times=None)
    assert world.changes() == {}


@pytest.mark.slow
def test_a_value_that_runpod_overrides_is_said_once_and_is_no_drift(world):
    def fill(pod):
        pod.update(ports=["8888/http", "22/tcp"], disk=max(pod["disk"], 40))

    world.on("GET|POST", "/v2/pods.*", rewriting(fill), times=None)
    assert "Runpod changed disk" in world.deploy(POD + "disk = 5").err
    assert "disk" not in world.ok("apply", "--yes").text
    assert world.writes == []


def test_a_live_env_value_is_shown_only_if_the_stack_gave_it(world):
    world.deploy(ENDPOINT + 'env.A = "plain"')
    world.edit_live("endpoint.api", env={"A": "pasted-in-the-console"})
    assert fields(world.changes()["endpoint.api"]) == {"env.A": (None, "plain", "drift")}
    assert '(hidden) -> "plain"' in world.ok("plan").out


def test_what_was_deleted_outside_is_made_again(world):
    world.deploy(ENDPOINT)
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    assert "deleted outside rpctl" in world.apply().out
    assert len(world.all("endpoint")) == 1


def test_what_a_listing_lacks_is_not_gone_while_it_can_be_read(world):
    world.settings.list_lag = 1000
    world.deploy(ENDPOINT)
    assert len(world.all("endpoint")) == 1


def test_a_failed_page_stops_the_plan(world):
    world.deploy("".join(ENDPOINT.replace("api", f"e{n}") + "workers.max = 0\n" for n in range(5)))
    world.settings.page_size = 2
    assert world.changes() == {}
    world.on("GET", "/v2/serverless", lambda request, forward: forward())
    world.on("GET", "/v2/serverless", refuse(500), times=None)
    assert "Couldn't list" in world.refused()


@pytest.mark.slow
def test_a_plan_reads_one_listing_per_kind_and_five_more(world):
    templates = "".join(f'[template.t{n}]\nimage = "a"\nserverless = true\n' for n in range(20))
    endpoints = "".join(f'[endpoint.e{n}]\ntemplate = "t{n}"\ngpu = "L40S"\nworkers.max = 0\n' for n in range(20))
    world.settings.creates_paused = True
    world.deploy(templates + endpoints)
    asks_for_the_organisation = 1
    assert len(world.requests) == 40 + 2 + 5 + asks_for_the_organisation
    world.ok("plan")
    assert len(world.requests) == 2 + 5
    world.edit('"a"', '"b"')
    world.apply()
    assert len(world.requests) == 2 * 40 + 2 + 5


def test_a_template_edit_reaches_its_users_and_own_fields_win(world):
    world.deploy("""
        [template.t]
        image = "acme/app:v1"
        env = { X = 1, Y = 1 }
        persistent_disk = { size = 20, path = "/data" }
        [pod.box]
        template = "t"
        gpu = "L40S"
        env.X = 2
    """)
    pod = world.one("pod")
    assert (pod["env"], pod["mounts"]["persistent"]) == ({"X": "2", "Y": "1"}, {"size": 20, "path": "/data"})
    world.edit("X = 1, Y = 1", "X = 3, Y = 3")
    changes = world.changes()
    assert fields(changes["pod.box"]) == {"env.Y": ("1", "3", "edit")}
    assert changes["pod.box"]["effects"] == ["restarts-pod", "loses-data", "one-way"]


@pytest.mark.slow
def test_a_replacement_repoints_its_users(world):
    world.deploy(ENDPOINT + POD + 'env.API = "${endpoint.api.url}"')
    old = world.one("endpoint")["id"]
    world.edit('gpu = "ADA_24"', 'cpu = "cpu5c-4"')
    changes = world.changes()
    assert (changes["endpoint.api"]["action"], changes["endpoint.api"]["effects"]) == ("replace", ["new-url"])
    assert fields(changes["pod.box"])["env.API"][1] == "(known after apply)"
    world.apply()
    assert [sent.method for sent in world.writes] == ["POST", "PATCH", "DELETE"]
    assert world.one("endpoint")["id"] != old
    assert world.one("pod")["env"]["API"].endswith(world.one("endpoint")["id"])


def test_outputs_follow_the_stack_with_no_write(world):
    world.deploy(ENDPOINT)
    world.deploy(ENDPOINT + '[output]\nid = "${endpoint.api.id}"\nnames = ["${endpoint.api.name}"]')
    assert world.writes == []
    live = world.one("endpoint")
    assert world.ok("output", "--json").json() == {"id": live["id"], "names": [live["name"]]}
    assert world.ok("output", "id").out == live["id"] + "\n"


@pytest.mark.parametrize("dropped", [2, 0])
def test_the_plan_explains_what_runpod_does_to_idle_endpoints(world, dropped):
    world.deploy(ENDPOINT)
    world.edit_live("endpoint.api", workers={"max": dropped})
    assert "Runpod does this to idle endpoints" in notes(world)


def test_what_follows_from_an_ignored_field_is_ignored_too(world):
    far = VOLUME.replace("data]", "far]").replace("EU-RO-1", "US-KS-2")
    ignoring = 'ignore = ["volumes", "scaling", "workers.min"]\n'
    world.deploy(
        VOLUME + far + POD + 'ignore = ["volumes"]\nvolumes.data = "/a"' + ENDPOINT + ignoring + 'volumes = ["data"]'
    )
    world.edit_live("endpoint.api", scaling={"type": "REQUEST_COUNT", "requestCount": 2}, workers={"min": 3})
    world.edit("volumes.data", "volumes.far")
    world.edit('["data"]', '["far"]')
    assert {change["action"] for change in world.changes().values()} == {"record"}
    world.edit(ignoring, ignoring + "workers.max = 2\n")
    assert "`workers.min` (3) would be above `workers.max` (2)" in world.refused()


@pytest.mark.slow
def test_ports_that_runpod_fills_in_once_a_pod_runs_are_no_drift(world):
    world.on("GET", "/v2/pods.*", rewriting(lambda pod: pod.update(ports=["8888/http", "22/tcp"])), times=None)
    world.deploy(POD)
    assert len(world.writes) == 1


def test_an_attribute_that_is_not_reported_just_now_is_no_edit(world):
    world.deploy(POD + ENDPOINT + 'env.DC = "${pod.box.data_center}"\n[output]\ndc = "${pod.box.data_center}"')
    world.on("GET", "/v2/pods.*", rewriting(lambda pod: pod.update(dataCenterId=None)), times=None)
    assert world.changes() == {}


def test_what_the_answer_to_a_create_leaves_out_is_read(world):
    def forget(answer):
        for key in ("requestUrls", "valueLastUpdatedAt"):
            answer.pop(key, None)

    world.env(TOKEN="some-token")
    world.on("POST", "/v2/.*", rewriting(forget), times=None)
    world.on("GET", "/v2/serverless.*", rewriting(lambda endpoint: endpoint.pop("type", None)), times=None)
    world.deploy('[secret.s]\nvalue = "${env.TOKEN}"' + ENDPOINT + 'type = "load-balancer"\ncheck.path = "/ping"')
    world.clock.sleep(5)
    world.edit_live("secret.s", value="theirs")
    assert list(world.changes("--target", "secret.s")) == ["secret.s"]
