"""The pods that fill and prune volumes. Their program is not run here: `Volumes` plays it from what they are told."""

import json
import re

import pytest

from runpod_iac._deploy.recording import recorder
from runpod_iac._plan.weights import held as held_weights
from tests.apply.faults import FAULTS
from tests.apply.rig import KILLED, assert_all_tracked, assert_truthful
from tests.apply.stacks import APPLY, POD, PODS, endpoint, failing, pod, sent, table, volume
from tests.apply.test_canaries import SECRET, guarded, story
from tests.apply.test_task_dependencies import LOGS, MOUNTED, NEEDS_INDEX, actions, capped, task
from tests.support.hub import TOKEN, Hub, Huge
from tests.support.world import refuse

OLD, NEW = "acme/old", "acme/new"
TWO_VOLUMES = volume("eu") + volume("us", data_center="US-KS-2")


@pytest.fixture(scope="module")
def hub():
    with Hub() as made:
        for name in (OLD, NEW, "acme/third"):
            made.push(name, {"config.json": "{}", "model.safetensors": Huge(2 * 10**9, name)})
        for name in ("acme/large", "acme/other-large"):
            made.push(name, {"model.safetensors": Huge(7 * 10**9, name)})
        yield made


class Volumes:
    """A set is whole once a fill's command has ended, and is damaged as soon as a pod is told to remove it."""

    def __init__(self, rig):
        self.claims = {}
        """By volume, set and owner: whether the set is whole."""
        self._rig = rig
        self.listen()

    def listen(self):
        self._rig.on("POST", PODS, self._created, times=None)
        self._rig.on("GET", LOGS, self._ended, times=None)

    def _created(self, request, forward):
        if (response := forward()).is_success and (found := job_of(response.json())):
            volume_id, job = found
            for each in job["fill"]:
                self.claims.setdefault((volume_id, each["id"], job["owner"]), False)
            for claim in list(self.claims) if job["keep"] is not None else ():
                if claim[::2] == (volume_id, job["owner"]) and claim[1] not in job["keep"]:
                    del self.claims[claim]
        return response

    def _ended(self, request, forward):
        for raw in (each for each in self._rig.all("pod") if each["id"] in request.url.path):
            if found := job_of(raw):
                self.claims |= {(found[0], each["id"], found[1]["owner"]): True for each in found[1]["fill"]}
        return forward()

    def served_by(self, raw):
        """The repository that this endpoint loads. It must be whole on each of its volumes."""
        settings = json.loads(raw["env"]["RPCTL_WEIGHTS"])
        whole = {claim[:2] for claim, is_whole in self.claims.items() if is_whole}
        assert {(id, settings["id"]) for id in raw["networkVolumes"]} <= whole
        return settings["repos"][0]["repo"]


def job_of(raw):
    if job := raw.get("env", {}).get("RPCTL_WEIGHTS_JOB"):
        return raw["mounts"]["network"][0]["volumeId"], json.loads(job)
    return None


def jobs(rig):
    """What the last command's CPU pods were told: the repositories to fetch, or "prune"."""
    found = (job_of(each.body) for each in sent(rig, "POST") if each.path == PODS)
    return [[s["repos"][0]["repo"] for s in job["fill"]] or "prune" for _, job in filter(None, found)]


@pytest.fixture
def volumes(rig, hub):
    rig.env(HF_ENDPOINT=hub.url)
    return Volumes(rig)


def keep_revisions(rig, count):
    for module in (recorder, held_weights):
        rig.patch.setattr(module, "MAX_REVISIONS", count)


def served(**fields):
    return volume() + endpoint(volumes=["data"], weights=[OLD], **fields)


@pytest.mark.slow
def test_each_volume_is_filled_in_its_data_centre_before_the_canary_and_only_once(rig, volumes):
    rig.write(TWO_VOLUMES + guarded(volumes=["eu", "us"], weights=[OLD]))
    assert re.search(
        r"a CPU pod at up to \$0\.\d\d an hour first puts its weights \(2.*B\) on volume.us", rig.ok("plan").out
    )
    fills = rig.ok("plan", "--json").json()["fills"]
    assert [(each["volume"], each["bytes"]) for each in fills] == [
        (f"volume.{at}", 2 * 10**9 + 2) for at in ("eu", "us")
    ]
    rig.apply()
    places = {(job_of(each.body)[0], *each.body["dataCenterIds"]) for each in sent(rig, "POST") if each.path == PODS}
    assert places == {(each["id"], each["dataCenter"]) for each in rig.all("volume")}
    rig.edit(OLD, NEW)
    rig.apply()
    assert story(rig)[4:] == ["canary", "DELETE serverless", "PATCH serverless"] and jobs(rig) == [[NEW]] * 2
    rig.edit("acme/api:1", "acme/api:2")
    rig.apply()
    assert jobs(rig) == [] and volumes.served_by(rig.one("endpoint")) == NEW
    rig.ok("rollback", "1", "--yes")
    assert jobs(rig) == [] and volumes.served_by(rig.one("endpoint")) == OLD and rig.all("pod") == []


@pytest.mark.slow
def test_users_of_one_volume_share_a_pod_and_an_existing_volume_is_filled_too(rig, volumes):
    rig.console("POST", "/v2/network-volumes", {"name": "shared", "size": 10, "dataCenter": "EU-RO-1"})
    users = endpoint(volumes=["data"], weights=[OLD], **NEEDS_INDEX) + pod(weights=[OLD], **MOUNTED)
    rig.deploy(table("volume.data", existing="shared") + task(weights=[NEW], **MOUNTED) + users)
    assert jobs(rig) == [[OLD, NEW]] and story(rig)[:2] == ["POST pods", "DELETE pods"]
    rig.edit(NEW, "acme/third")
    assert actions(rig) == {"task.index": "run"}
    rig.apply()
    assert jobs(rig) == [["acme/third"]] and len(volumes.claims) == 2


def test_the_pod_waits_for_the_secret_that_holds_its_token(rig, volumes):
    rig.env(TOKEN=TOKEN)
    rig.deploy(
        SECRET + served(env__HF_TOKEN="${secret.token.ref}", env__OTHER="x", env__PIP_EXTRA_INDEX_URL="http://x/"),
    )
    (body,) = (each.body for each in sent(rig, "POST") if each.path == PODS)
    assert story(rig).index("POST secrets") < story(rig).index("POST pods")
    assert "RUNPOD_SECRET_" in body["env"]["HF_TOKEN"] and "OTHER" not in body["env"] and TOKEN not in rig.on_disk()
    assert body["env"]["PIP_EXTRA_INDEX_URL"] == "http://x/"


@pytest.mark.slow
def test_every_flavour_that_the_cap_allows_is_tried(rig, volumes):
    def flavours():
        return [each.body["cpu"]["id"] for each in sent(rig, "POST") if each.path == PODS]

    rig.deploy(served())
    cost = rig.ok("plan", "--json").json()["cost"]["hourly_max"]["after"]
    rig.heal()
    rig.on("POST", PODS, refuse(400, "no instances available"), times=None)
    rig.edit(OLD, NEW)
    result = rig.run(*APPLY)
    assert result.code == 3 and len(set(flavours())) == 6 and "try again later" in result.err
    rig.write(capped(round(cost + 0.07, 2)) + served().replace(OLD, NEW))
    assert rig.run(*APPLY).code == 3 and flavours() == ["cpu3c", "cpu5c"]
    rig.write(capped(cost) + served().replace(OLD, NEW))
    assert "with the CPU pod that fills volume.data at $0.06" in rig.refused()


@pytest.mark.slow
def test_a_failed_apply_keeps_what_it_fetched_until_a_commit_needs_it_no_more(rig, volumes):
    rig.deploy(served())
    rig.write(served().replace(OLD, NEW) + failing("endpoint.api"))
    assert rig.run(*APPLY).code == 3 and jobs(rig) == [[NEW]]
    assert rig.run(*APPLY).code == 3 and jobs(rig) == []
    rig.deploy(served())
    assert rig.writes == []
    rig.write(served(env__A="1"))
    assert "A CPU pod removes from volume.data the old weights" in rig.apply().out
    assert story(rig) == ["PATCH serverless", "POST pods", "DELETE pods"] and len(volumes.claims) == 1


def test_the_weights_of_a_failed_release_make_room_for_the_next_try(rig, volumes):
    rig.deploy(served())
    rig.write(served().replace(OLD, "acme/large") + failing("endpoint.api"))
    assert rig.run(*APPLY).code == 3
    rig.deploy(served().replace(OLD, "acme/other-large"))
    assert jobs(rig) == [["acme/other-large"]] and len(volumes.claims) == len(rig.state()["weights"]) == 2
    rig.ok("rollback", "--yes")
    assert jobs(rig) == [] and volumes.served_by(rig.one("endpoint")) == OLD


@pytest.mark.slow
def test_weights_go_with_their_last_revision_and_another_stage_keeps_its_own(rig, volumes):
    keep_revisions(rig, 2)
    rig.console("POST", "/v2/network-volumes", {"name": "shared", "size": 10, "dataCenter": "EU-RO-1"})
    stack = table("volume.data", existing="shared") + endpoint(volumes=["data"], weights=[OLD])
    rig.deploy(stack + "[stage.default]\n[stage.prod]\n", "--stage", "prod")
    rig.apply()
    rig.edit(OLD, NEW)
    rig.apply()
    assert jobs(rig) == [[NEW]]
    # The other stage still runs the old weights on this volume, so this one keeps even its own claim.
    rig.edit("acme/api:1", "acme/api:2")
    rig.apply()
    assert jobs(rig) == [] and volumes.served_by(rig.live("endpoint.api", "prod")) == OLD
    rig.ok("destroy", "--yes", "--stage", "prod")
    rig.edit("acme/api:2", "acme/api:3")
    rig.apply()
    assert jobs(rig) == ["prune"] and volumes.served_by(rig.one("endpoint")) == NEW
    rig.ok("destroy", "--yes")
    assert rig.all("pod") == [] and not rig.state().get("weights")
    rig.ok("rollback", "--yes")
    assert jobs(rig) == [[NEW]] and volumes.served_by(rig.one("endpoint")) == NEW


def test_a_partial_apply_keeps_the_weights_of_what_it_leaves_out(rig, volumes):
    keep_revisions(rig, 1)
    rig.deploy(served() + endpoint("other"))
    rig.edit("acme/api:1", "acme/api:2")
    rig.apply("--target", "endpoint.other")
    assert jobs(rig) == [] and rig.state()["weights"][0]["revision"] == 2


def test_a_failed_removal_undoes_nothing_and_a_volume_that_goes_needs_none(rig, volumes):
    keep_revisions(rig, 1)
    rig.deploy(served())
    rig.write(volume() + endpoint(volumes=["data"]))
    rig.heal()
    rig.on("POST", PODS, refuse(400, "no instances available"), times=None)
    assert "Old weights stay on their volume" in rig.apply().err
    rig.ok("destroy", "--yes", "--allow-delete", "volume.data")
    assert jobs(rig) == [] and not rig.state().get("weights")


@pytest.mark.parametrize("command", ["apply", "destroy"])
def test_a_failed_removal_is_tried_again_with_no_other_change(rig, volumes, command):
    keep_revisions(rig, 1)
    rig.console("POST", "/v2/network-volumes", {"name": "shared", "size": 10, "dataCenter": "EU-RO-1"})
    shared = table("volume.data", existing="shared")
    rig.deploy(shared + endpoint(volumes=["data"], weights=[OLD]))
    rig.write(shared + endpoint(volumes=["data"]))
    rig.heal()
    rig.on("POST", PODS, refuse(400, "no instances available"), times=None)
    assert f"the next {command} tries again" in rig.ok(command, "--yes").err
    rig.heal()
    volumes.listen()
    assert "A CPU pod removes from" in rig.ok(command, "--yes").out
    assert jobs(rig) == ["prune"] and not volumes.claims and rig.all("pod") == []
    assert "A CPU pod" not in rig.ok(command, "--yes").out and rig.writes == []


@pytest.mark.slow
def test_run_fills_the_volume_of_its_task_first_and_only_once(rig, volumes):
    rig.deploy(volume() + task(weights=[OLD], **MOUNTED))
    assert jobs(rig) == []
    rig.ok("run", "task.index")
    assert jobs(rig) == [[OLD]] and story(rig) == ["POST pods", "DELETE pods"] * 2
    rig.edit("size = 10", "size = 20")
    rig.apply()
    rig.ok("run", "task.index")
    assert jobs(rig) == []
    rig.edit(OLD, NEW)
    rig.ok("run", "task.index")
    assert jobs(rig) == [[NEW]] and len(volumes.claims) == 1
    assert_all_tracked(rig)


def test_a_tasks_earlier_weights_make_room_unless_a_run_still_reads_them(rig, volumes):
    rig.deploy(volume() + task(weights=["acme/large"], script="sleep 500", **MOUNTED))
    rig.ok("run", "task.index")
    rig.edit("acme/large", "acme/other-large")
    rig.ok("run", "task.index", "--detach")
    assert jobs(rig) == [["acme/other-large"]] and len(volumes.claims) == 1
    rig.edit("acme/other-large", "acme/large")
    assert "too small" in rig.refused("run", "task.index")


def test_run_starts_no_task_on_half_of_its_weights(rig, volumes):
    rig.deploy(volume() + task(weights=[OLD], **MOUNTED))
    rig.heal()
    rig.on("GET", LOGS, refuse(403), times=None)
    result = rig.run("run", "task.index")
    assert result.code == 3 and story(rig) == ["POST pods", "DELETE pods"] and "put the weights on" in result.err
    rig.heal()
    rig.ok("run", "task.index")
    assert jobs(rig) == [[OLD]]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["refusal", "5xx-before", "lost-answer", "sigterm", "kill-before", "kill-after"])
def test_a_fault_at_each_write_of_a_fill_a_task_a_release_and_a_removal(rig, volumes, fault):
    def stack(repo):
        return volume() + task(env__REPO=repo, **MOUNTED) + endpoint(volumes=["data"], weights=[repo], **NEEDS_INDEX)

    rig.skip_wire_checks()
    keep_revisions(rig, 1)
    rig.settings.pod_start = 0
    rig.deploy(stack(OLD))
    before, start, claims = rig.objects(), rig.moment(), dict(volumes.claims)
    rig.write(stack(NEW))
    apply = (*APPLY, "--json", "--parallelism", 1)
    rig.ok(*apply)
    assert jobs(rig) == [[NEW], "prune"]

    for index in range(len(rig.writes)):
        rig.rewind(start)
        volumes.claims = dict(claims)
        volumes.listen()
        hit = []

        def handler(request, forward, hit=hit):
            hit.append(f"{request.method} {request.url.path}")
            if fault == "refusal" and request.method == "DELETE":
                rig.on("DELETE", POD, FAULTS[fault](rig), times=None)
            return FAULTS[fault](rig)(request, forward)

        rig.at_write(index, handler)
        result = rig.run(*apply)
        assert hit and (result is KILLED) == fault.startswith("kill"), index
        if result is not KILLED:
            assert_truthful(rig, result, before)
        pods = [each["id"] for each in rig.all("pod")]
        if pods:
            assert result is KILLED or result.code in (4, 5), hit
            named = rig.ok("status").text
            assert all(id in named for id in pods), hit
        expected = {0: [NEW], 3: [OLD], 5: [NEW]}.get(result.code, [OLD, NEW])
        assert volumes.served_by(rig.one("endpoint")) in expected, hit

        # Going back must not take a half-removed set for a whole one.
        rig.heal()
        volumes.listen()
        rig.write(stack(OLD))
        rig.ok(*apply)
        assert volumes.served_by(rig.one("endpoint")) == OLD and rig.all("pod") == [], hit
        assert_all_tracked(rig)
        rig.write(stack(NEW))


def test_resources_whose_hubs_only_the_apply_knows_do_not_share_a_fill(rig, volumes):
    rig.write(
        volume()
        + pod("mirror", ports=["8000/http", "9000/http"])
        + endpoint("a", volumes=["data"], weights=[OLD], env__HF_ENDPOINT="${pod.mirror.url.8000}")
        + endpoint("b", volumes=["data"], weights=[NEW], env__HF_ENDPOINT="${pod.mirror.url.9000}")
    )
    rig.apply()
    fills = [each.body for each in sent(rig, "POST") if each.path == PODS and job_of(each.body)]
    assert sorted(body["env"]["HF_ENDPOINT"][-4:] for body in fills) == ["8000", "9000"]
