"""What `cost` says was spent, and by whom."""

import json
from datetime import UTC, datetime

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runpod_iac._commands.cost.bill import in_cents
from runpod_iac._state import ledger
from tests.commands.cost.helpers import DAY, answering, console_pod, console_volume, owners, paged, report, wait
from tests.support.git import git, new_origin
from tests.support.stacks import ENDPOINT, POD, VOLUME, rewriting
from tests.support.world import problem, refuse

TASK = '[task.train]\nimage = "acme/train:v1"\ngpu = "L4"\ncommand = "sleep 60"\n'
STAGES = '[stage.prod]\n[stage."pr-*"]\n'


@pytest.mark.slow
def test_the_bill_is_traced_to_replaced_destroyed_and_short_lived_objects(world):
    world.deploy(POD + TASK + STAGES)
    world.apply("--stage", "pr-1")
    replaced, destroyed = world.live("pod.box")["id"], world.live("pod.box", "pr-1")["id"]
    theirs, theirs_gone = console_pod(world), console_pod(world)
    wait(world, 1)
    world.ok("destroy", "--stage", "pr-1", "--yes")
    world.console("DELETE", f"/v2/pods/{theirs_gone}")
    world.edit("RTX 4090", "L40S")
    world.apply()
    world.ok("run", "task.train")
    world.write(POD.replace("RTX 4090", "L40S") + POD.replace("box", "bad").replace("app", "crash") + STAGES)
    assert world.run("apply", "--yes").code == 3
    wait(world, 1)

    found = report(world)

    by_id = owners(found)
    assert by_id.pop(replaced) == ("default", "pod.box", True)
    assert by_id.pop(world.live("pod.box")["id"]) == ("default", "pod.box", False)
    assert by_id.pop(destroyed) == ("pr-1", "pod.box", True)
    assert (by_id.pop(theirs), by_id.pop(theirs_gone)) == ((None, None, False), (None, None, True))
    assert sorted(by_id.values()) == [("default", "pod.bad", True), ("default", "task.train", True)]
    billed = world.console("GET", "/v2/billing")["metadata"]["totals"]["totalAmount"]
    assert found["total"] == pytest.approx(billed, abs=0.005)
    assert report(world, "--stage", "prod")["items"] == found["items"]


def test_revisions_trace_what_the_state_no_longer_remembers(world):
    world.patch.setattr(ledger, "KEPT", 1)
    world.deploy(POD + "count = 3\n")
    ids = {world.live(f"pod.box[{index}]")["id"]: f"pod.box[{index}]" for index in range(3)}
    world.ok("destroy", "--yes")
    wait(world, 1)
    assert len(world.state()["former"]) == 1
    assert owners(report(world)) == {id: ("default", address, True) for id, address in ids.items()}


def test_what_was_forgotten_is_unmanaged_and_what_was_handed_over_is_the_new_stages(world):
    world.deploy(POD + VOLUME + STAGES)
    pod, volume = world.live("pod.box")["id"], world.live("volume.data")["id"]
    world.ok("state", "rm", "volume.data")
    world.ok("state", "mv", "pod.box", "--to-stage", "prod")
    wait(world, 1)
    assert owners(report(world)) == {pod: ("prod", "pod.box", False), volume: (None, None, False)}
    world.ok("destroy", "--stage", "prod", "--yes")
    assert owners(report(world))[pod] == ("prod", "pod.box", True)


def test_other_stack_files_in_the_folder_and_no_stack_file_at_all(world):
    world.write('[stack]\nname = "other"\n' + VOLUME, "other one.toml")
    world.apply("-f", "other one.toml")
    console_pod(world)
    wait(world, 1)
    found = report(world)
    assert [(each["stack"], each["stage"]) for each in found["stages"]] == [(None, None), ("other", "default")]
    assert "no stack file here" in " ".join(found["notes"])
    assert "-f 'other one.toml'" in found["waste"][1]["command"]
    assert "no such stack file" in world.refused("cost", "-f", "typo.toml")


def test_it_needs_no_secret_variable_or_stage(world):
    world.env(TOKEN="a-long-secret-value")
    stack = '[stack]\nname = "app"\nrequire_stage = true\n' + POD + 'env.T = "${env.TOKEN}"\n' + STAGES
    world.deploy(stack, "--stage", "prod")
    world.env(TOKEN=None)
    wait(world, 1)
    before = world.on_disk()
    assert list(owners(report(world)).values()) == [("prod", "pod.box", False)]
    assert world.on_disk() == before


def test_what_is_not_billed_yet_is_said_and_still_judged(world):
    world.deploy(VOLUME)
    found = report(world)
    assert (found["total"], found["items"], found["monthly_cost"]) == (0, [], 1.4)
    assert f"Not on it yet: volume.data ({world.one('volume')['id']}) at $1.40 a month." in found["notes"][0]
    assert [each["monthly_cost"] for each in found["waste"]] == [1.4]


def test_public_models_and_what_is_not_itemised_are_lines_of_their_own(world):
    world.deploy(ENDPOINT + "workers = { min = 1, max = 1 }\n")
    wait(world, 0.5)
    own = report(world, "--since", "1h")["total"], report(world)["total"]

    def add(request, forward):
        answer = json.loads(forward().read())
        answer["records"][0]["endpointAmount"] += 3
        answer["records"][0]["totalAmount"] += 5
        return httpx.Response(200, json=answer)

    world.on("GET", "/v2/billing", add)
    found = report(world)
    spent = {item["kind"]: item["spent"] for item in found["items"]}
    assert spent == {"endpoint": own[1], "public-models": 3, "not-itemised": 2}
    assert own[0] < own[1]
    assert "/v2/billing/endpoints" not in {sent.path for sent in world.requests}


@given(st.lists(st.floats(-5, 5000), min_size=1, max_size=30))
def test_cents_add_up(amounts):
    total = round(sum(amounts) * 100)
    cents = in_cents(dict(enumerate(amounts)), total)
    assert sum(cents.values()) == total
    assert all(abs(cents[at] - amount * 100) <= 1.001 for at, amount in enumerate(amounts))


def test_since(world):
    world.clock.ahead += DAY / 2 - world.clock.now() % DAY
    pod = console_pod(world)
    wait(world, 2)
    world.console("DELETE", f"/v2/pods/{pod}")
    wait(world, 8)
    day = 24 * 0.59 + 20 * 0.10 / 30
    spent = [each["spent"] for each in report(world, "--since", "11d")["days"]]
    assert spent == pytest.approx([0, day / 2, day, day / 2, *[0] * 8], abs=0.011)
    assert report(world, "--since", "7d")["total"] == 0
    second_day = datetime.fromtimestamp(world.clock.now() - 9 * DAY, UTC).date()
    assert report(world, "--since", second_day)["total"] == pytest.approx(day * 1.5, abs=0.01)
    assert report(world, "--since", "90m")["start"].endswith("T10:00:00Z")


@pytest.mark.parametrize(
    "since", ["30", "soon", "", "0d", "-3d", "2026-13-01", "9999-01-01", "0001-01-01", "9" * 400 + "d"]
)
def test_a_bad_since_is_refused_before_any_request(world, since):
    assert "--since" in world.refused("cost", f"--since={since}")
    assert not world.requests


def test_a_key_without_the_billing_scope_gets_estimates_that_are_marked(world):
    world.deploy(POD + VOLUME + ENDPOINT + "workers = { min = 1, max = 1 }\n")
    wait(world, 10)
    billed = report(world)
    world.settings.denied_scopes = {"billing:read"}
    found = report(world)
    assert (billed["estimated"], found["estimated"]) == (False, True)
    assert all(item["estimated"] for item in found["items"])
    assert found["total"] == pytest.approx(billed["total"], rel=0.02)
    assert (owners(found), found["waste"]) == (owners(billed), billed["waste"])
    for text in (world.ok("cost").out, world.ok("cost", "--markdown").out):
        assert "Estimated, not billed" in text
        assert "billing:read" in text
        assert "spent" not in text.lower()


def test_a_kind_that_the_key_may_not_list_is_a_note(world):
    world.deploy(POD + VOLUME)
    wait(world, 1)
    world.settings.denied_scopes = {"pods:read", "clusters:read", "catalog:read"}
    found = report(world)
    assert owners(found)[world.live("pod.box")["id"]] == ("default", "pod.box", None)
    assert "Couldn't list the account's pods" in " ".join(found["notes"])
    assert found["waste"] == []


def test_parts_of_the_bill_that_are_withheld(world):
    console_pod(world)
    console_volume(world)
    wait(world, 1)
    total = report(world)["total"]
    world.on("GET", "/v2/billing/pods", refuse(403))
    found = report(world)
    assert (found["total"], [item["kind"] for item in found["items"]]) == (total, ["not-itemised", "volume"])
    world.on("GET", "/v2/billing", refuse(404))
    assert report(world)["total"] == total


@pytest.mark.parametrize("status", [404, 501])
def test_a_server_with_only_some_of_the_routes(world, status):
    pod = console_pod(world)
    wait(world, 1)
    # Retries move the clock, so the bill must have stopped growing.
    world.console("DELETE", f"/v2/pods/{pod}")
    wait(world, 1)
    total = report(world)["total"]
    world.on("GET", "/v2/billing/.+", refuse(status), times=None)
    found = report(world)
    assert (found["estimated"], found["total"], found["items"][0]["kind"]) == (False, total, "not-itemised")

    world.on("GET", "/v2/billing", refuse(status), times=None)
    found = report(world)
    assert found["estimated"]
    assert "billing:read" not in " ".join(found["notes"])

    world.heal()
    world.on("GET", "/v2/billing", refuse(status), times=None)
    world.on("GET", "/v2/billing/endpoints", answering({"records": [{"startTime": found["start"], "totalAmount": 3}]}))
    assert {item["kind"]: item["spent"] for item in report(world)["items"]} == {"pod": total, "public-models": 3}


def test_a_bill_in_pages_and_by_the_month(world):
    month = {"startTime": "2026-01-01T00:00:00Z", "endTime": "2026-02-01T00:00:00Z"}
    pages = paged(*([month | {"podId": id, "totalAmount": 2}] for id in "abc"))
    world.on("GET", "/v2/billing(/pods)?", pages, times=None)
    found = report(world)
    assert (found["total"], [item["id"] for item in found["items"]]) == (6, ["a", "b", "c"])
    assert "summed several days at once" in found["notes"][0]


def test_a_deleted_object_that_no_state_remembers_is_not_called_unmanaged(world):
    world.deploy(POD)
    pod = console_pod(world)
    wait(world, 1)
    world.console("DELETE", f"/v2/pods/{pod}")
    text = world.ok("cost").out
    assert "Deleted, owner unknown" in text
    assert "Owner unknown" not in text
    assert "first release" in report(world)["notes"][-1]


@pytest.mark.parametrize(
    "handler",
    [
        refuse(500),
        refuse(401),
        refuse(403, "error code: 1010"),
        answering({}),
        answering({"records": [1]}),
        answering({"records": [{"podId": "p", "startTime": "never", "totalAmount": 1}]}),
        answering({"records": [{"podId": "p", "startTime": "2026-01-01T00:00:00Z", "totalAmount": "1"}]}),
    ],
)
def test_an_outage_or_nonsense_never_passes_for_a_small_bill(world, handler):
    world.on("GET", "/v2/billing/pods", handler, times=None)
    assert "Couldn't read the bill" in world.refused("cost")


def test_an_answer_that_is_too_large_is_read_in_parts(world):
    console_pod(world)
    wait(world, 20)
    whole = report(world)

    def at_most_a_week(request, forward):
        start, end = (datetime.fromisoformat(request.url.params[name]) for name in ("startTime", "endTime"))
        return problem(413, "too large") if (end - start).days > 7 else forward()

    world.on("GET", "/v2/billing.*", at_most_a_week, times=None)
    assert report(world) == whole


def test_an_object_that_cannot_be_read_is_billed_and_not_judged(world):
    pod = console_pod(world, mounts={"network": [{"volumeId": console_volume(world), "path": "/v"}]})
    wait(world, 1)
    world.on("GET", "/v2/pods", rewriting(lambda each: each.update(disk=["odd"])), times=None)
    found = report(world)
    assert (found["items"][0]["id"], found["items"][0]["monthly_cost"], found["waste"]) == (pod, None, [])


def test_a_big_account_takes_few_requests(world):
    world.settings.worker_quota, world.settings.rate_limit = None, 180
    scaling = {"type": "QUEUE_DELAY", "queueDelay": 4}
    for number in range(60):
        console_pod(world)
        body = {"name": f"e{number}", "image": "a/b:1", "type": "QUEUE", "scaling": scaling, "workers": {"min": 1}}
        world.console("POST", "/v2/serverless", body | {"gpu": {"pools": ["ADA_24"]}})
    wait(world, 0.1)
    found = report(world)
    assert (len(found["items"]), len(found["waste"]), len(world.requests)) == (120, 110, 61)
    assert "only the 50 dearest of the 60" in " ".join(found["notes"])


def test_a_canary_is_billed_to_its_endpoint(world):
    world.deploy(ENDPOINT + "canary = true\ncheck = { input = { sleep = 5 } }\n")
    world.edit("app:v1", "app:v2")
    world.apply()
    wait(world, 1)
    assert set(owners(report(world)).values()) == {("default", "endpoint.api", gone) for gone in (False, True)}


@pytest.mark.slow
def test_stacks_and_stages_on_a_git_remote(world, tmp_path_factory):
    with new_origin(tmp_path_factory.mktemp("git"), "path") as origin:
        origin.clone(world.folder)
        world.write('[stack]\nname = "other"\nstate = "git"\n' + VOLUME + STAGES, "other/stack.toml")
        world.apply("-f", "other", "--stage", "prod")
        world.write('[stack]\nname = "app"\nstate = "git"\n' + VOLUME + STAGES)
        world.apply("--stage", "pr-1")
        world.apply("--stage", "pr-2", "--state", "local")
        wait(world, 1)
        refs, found = origin.refs(), report(world)
        assert origin.refs() == refs
        assert {(each["stack"], each["stage"]): each["command"] for each in found["waste"]} == {
            ("app", "pr-1"): "rpctl destroy --stage pr-1 --allow-delete volume.data",
            ("app", "pr-2"): "rpctl destroy --stage pr-2 --allow-delete volume.data --state local",
            ("other", "prod"): None,
        }
        git(world.folder, "remote", "set-url", "origin", origin.root / "gone")
        assert "gone" in world.refused("cost")


@pytest.mark.slow
def test_stacks_in_a_bucket_and_a_stage_with_a_place_of_its_own(world, s3):
    world.env(**s3.environ)
    world.write(f'[stack]\nname = "other"\nstate = "{s3.url}"\n' + VOLUME + STAGES, "other/stack.toml")
    world.apply("-f", "other", "--stage", "pr-1")
    world.deploy(VOLUME + f'[stage.prod]\nstack.state = "{s3.url}"\n')
    world.apply("--stage", "prod")
    wait(world, 1)
    assert {(each["stack"], each["stage"]): each["command"] for each in report(world)["waste"]} == {
        ("app", "default"): "rpctl destroy --target volume.data --allow-delete volume.data",
        ("app", "prod"): "rpctl destroy --stage prod --target volume.data --allow-delete volume.data",
        ("other", "pr-1"): None,
    }


def test_an_apply_that_changes_nothing_leaves_the_state_and_its_former_objects_as_they_are(world):
    world.deploy(POD + VOLUME)
    world.deploy(VOLUME)
    before = world.state_path().read_bytes()
    world.apply()
    assert world.state_path().read_bytes() == before
    assert [each["address"] for each in world.state()["former"]] == ["pod.box"]
