"""Code that is too large for env, and travels as a file on a volume."""

import json
import random
from contextlib import closing

import httpx
import pytest

from runpod_iac._api.client import Api
from runpod_iac._api.errors import ApiError
from runpod_iac._api.volume_files import VolumeFile, VolumeFiles
from runpod_iac._clock import SkippingClock
from runpod_iac._code.bundle import Bundle
from runpod_iac._code.carrier import START
from runpod_iac._deploy.recording import recorder
from runpod_iac._redaction import Redactor
from tests.code.shipping.helpers import ENDPOINT, LARGE_ENDPOINT, ON_A_VOLUME, VOLUME, error, kept, running, write_code
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.world import API_KEY, ORIGIN, refuse

TASK = VOLUME + '[task.train]\ncpu = "cpu5c-4"\ncode = "src"\ncommand = "python main.py"\nvolumes.data = "/data"\n'


def release(world, version, *arguments):
    write_code(world, version)
    return world.apply(*arguments)


def test_a_real_s3_server_takes_the_upload_and_the_removal(world, s3):
    def make_bucket(request, forward):
        answer = forward()
        s3.client.create_bucket(Bucket=answer.json()["id"])
        return answer

    def files():
        bucket = world.one("volume")["id"]
        keys = (each["Key"] for each in s3.client.list_objects_v2(Bucket=bucket).get("Contents", []))
        return {f"/{bucket}/{key}": s3.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    world.patch.setattr(recorder, "MAX_REVISIONS", 2)
    world.env(RUNPOD_S3_ACCESS_KEY_ID=ACCESS_KEY, RUNPOD_S3_SECRET_ACCESS_KEY=SECRET_KEY)
    world.env(RPCTL_VOLUME_S3_URL=s3.environ["AWS_ENDPOINT_URL"])
    with httpx.HTTPTransport() as network:
        world.on("POST", "/v2/network-volumes", make_bucket)
        world.on(".*", ON_A_VOLUME, lambda request, forward: network.handle_request(request), times=None)
        write_code(world, large=True)
        world.deploy(LARGE_ENDPOINT + '[stack]\nname = "my app é"')
        for version in (2, 3):
            release(world, version)
        assert running(world.one("endpoint"), files()) == 3 and len(files()) == 2
        for path in files():
            s3.client.delete_object(Bucket=world.one("volume")["id"], Key=path.split("/", 2)[2])
        world.ok("rollback", "--yes")
        assert running(world.one("endpoint"), files()) == 2
        if s3.server.name == "minio":
            world.env(RUNPOD_S3_SECRET_ACCESS_KEY="another-secret-key")
            assert "403 SignatureDoesNotMatch" in world.refused()


def test_a_large_file_goes_over_rpctls_own_connections(s3):
    environ = {"RUNPOD_S3_ACCESS_KEY_ID": ACCESS_KEY, "RUNPOD_S3_SECRET_ACCESS_KEY": SECRET_KEY}
    gateway = VolumeFiles(environ | {"RPCTL_VOLUME_S3_URL": s3.environ["AWS_ENDPOINT_URL"]})
    file, data = VolumeFile(s3.bucket, "EU-RO-1", f"{s3.prefix}/a.bundle"), random.Random(0).randbytes(8_000_000)
    with closing(Api(ORIGIN, API_KEY, clock=SkippingClock(), redact=Redactor())) as api:
        assert gateway.size(api, file) is None
        gateway.put(api, file, data)
        assert (gateway.size(api, file), s3.get("a.bundle") == data) == (len(data), True)
        for _ in range(2):
            gateway.delete(api, file)
        assert s3.keys() == []
        with pytest.raises(ApiError, match="404 NoSuchBucket"):
            gateway.put(api, file._replace(volume="no-such-volume"), data)


def test_a_plan_or_an_apply_with_no_change_packs_nothing(world, gateway):
    world.deploy(LARGE_ENDPOINT)
    world.patch.setattr(Bundle, "archive", property(lambda bundle: pytest.fail("it was packed")))
    assert "No changes" in world.apply().text


def test_the_gateway_is_that_of_the_volumes_data_centre_and_never_gets_the_api_key(world, gateway):
    seen = []
    gateway.fail("PUT", lambda request, forward: seen.append(request) or forward())
    world.env(RPCTL_VOLUME_S3_URL=None)
    world.deploy(LARGE_ENDPOINT)
    (request,) = seen
    assert str(request.url).startswith(f"https://s3api-eu-ro-1.runpod.io/{world.one('volume')['id']}/.rpctl/code/app/")
    assert "/eu-ro-1/s3/" in request.headers["Authorization"] and API_KEY not in str(request.headers.raw)


def test_code_too_large_for_env_needs_a_volume_and_names_its_largest_files(world, gateway):
    world.write(ENDPOINT)
    for command in (["validate"], ["plan"], ["apply", "--yes"]):
        assert "The largest files are weights.bin (50 KB), main.py" in world.refused(*command)


def test_small_code_stays_in_env_and_needs_no_s3_keys(world):
    world.deploy(LARGE_ENDPOINT)
    assert running(world.one("endpoint")) == 1


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RUNPOD_S3_SECRET_ACCESS_KEY": ""}, "RUNPOD_S3_SECRET_ACCESS_KEY is not set"),
        ({"RUNPOD_S3_ACCESS_KEY_ID": "a\nb"}, "Copy its value again"),
        ({"RPCTL_VOLUME_S3_URL": "http://gateway.invalid"}, "loopback only"),
        ({"RPCTL_VOLUME_S3_URL": "https://[:"}, "not a URL"),
    ],
)
def test_bad_s3_settings_stop_the_apply_before_the_volume_is_made(world, gateway, variables, expected):
    world.env(**variables)
    world.write(LARGE_ENDPOINT)
    assert expected in world.refused()


def test_without_s3_keys_other_changes_still_apply(world, gateway):
    world.deploy(LARGE_ENDPOINT)
    world.env(RUNPOD_S3_ACCESS_KEY_ID=None)
    world.edit('"one"', '"two"')
    assert "was not looked for" in world.apply().text


@pytest.mark.parametrize(
    "damage", [lambda files, path: files.pop(path), lambda files, path: files.update({path: b"x"})]
)
def test_a_file_that_is_missing_or_cut_short_is_uploaded_again_and_no_worker_rolls(world, gateway, damage):
    world.deploy(LARGE_ENDPOINT)
    damage(gateway.files, *gateway.files)
    assert world.run("plan", "--detailed-exitcode").code == 2
    assert "is missing from volume.data" in world.apply().text
    assert world.writes == [] and running(world.one("endpoint"), gateway.files) == 1


@pytest.mark.parametrize("answer", [(403, ""), (404, "NoSuchKey"), (400, "InvalidArgument")])
def test_each_way_in_which_the_gateway_reports_a_missing_file(world, gateway, answer):
    world.deploy(LARGE_ENDPOINT)
    gateway.fail("GET", lambda request, forward: error(*answer))
    release(world, 2)
    assert running(world.one("endpoint"), gateway.files) == 2


@pytest.mark.parametrize("answer", [(524, ""), (404, "NoSuchBucket")])
def test_an_upload_outlasts_a_timeout_and_a_volume_that_the_gateway_does_not_know_yet(world, gateway, answer):
    gateway.fail("PUT", lambda request, forward: error(*answer), times=2)
    world.deploy(LARGE_ENDPOINT)
    assert running(world.one("endpoint"), gateway.files) == 1


def test_the_state_names_a_file_before_it_is_sent(world, gateway):
    named = []
    gateway.fail("PUT", lambda request, forward: named.extend(world.state()["uploads"]) or forward())
    world.deploy(LARGE_ENDPOINT)
    assert [f"/{each['volume']}/{each['key']}" for each in named] == list(gateway.files)


def test_a_plan_lists_changed_files_from_the_kept_bundle(world, gateway):
    world.deploy(LARGE_ENDPOINT)
    write_code(world, 2)
    assert world.changes()["endpoint.api"]["fields"][0]["files"]["changed"] == ["main.py"]


def test_code_moves_between_env_and_the_volume_as_it_grows_and_shrinks(world, gateway):
    world.deploy(LARGE_ENDPOINT)
    (world.folder / "src/weights.bin").unlink()
    world.apply()
    assert running(world.one("endpoint")) == 1
    world.ok("rollback", "--yes")
    assert "RPCTL_CODE_0" not in world.one("endpoint")["env"]


def test_every_volume_of_an_endpoint_gets_the_file(world, gateway):
    far = VOLUME.replace("data]", "far]").replace("EU-RO-1", "EU-CZ-1")
    world.deploy(far + LARGE_ENDPOINT.replace('["data"]', '["data", "far"]'))
    assert len(gateway.files) == 2 and running(world.one("endpoint"), gateway.files) == 1


def test_a_replaced_volume_gets_the_file_and_the_state_forgets_the_old_one(world, gateway):
    world.deploy(LARGE_ENDPOINT)
    world.edit("EU-RO-1", "EU-CZ-1")
    world.apply("--allow-delete", "volume.data")
    assert running(world.one("endpoint"), gateway.files) == 1
    assert [each["volume"] for each in world.state()["uploads"]] == [world.one("volume")["id"]]


def test_a_volume_that_was_deleted_by_hand_is_made_again_with_the_file(world, gateway):
    world.deploy(LARGE_ENDPOINT)
    world.edit_live("endpoint.api", networkVolumes=[])
    world.clock.sleep(600)
    world.console("DELETE", f"/v2/network-volumes/{world.one('volume')['id']}")
    world.apply()
    assert running(world.one("endpoint"), gateway.files) == 1
    assert [each["volume"] for each in world.state()["uploads"]] == [world.one("volume")["id"]]


def test_the_pods_of_a_count_share_one_upload(world, gateway):
    world.deploy(TASK.replace("task.train", "pod.box") + 'code_volume = "data"\ncount = 3')
    assert [sent.method for sent in world.requests].count("PUT") == 1
    assert [running(pod, gateway.files) for pod in world.all("pod")] == [1, 1, 1]


def test_a_saved_plan_uploads_its_own_code(world, gateway):
    world.write(LARGE_ENDPOINT)
    world.ok("plan", "--out", "plan.json")
    write_code(world, 2)
    world.ok("apply", "plan.json")
    assert running(world.one("endpoint"), gateway.files) == 1


def test_a_stage_removes_only_its_own_files(world, gateway):
    world.patch.setattr(recorder, "MAX_REVISIONS", 1)
    world.deploy(LARGE_ENDPOINT + '[stage.test]\nvolume.data.existing = "app-data"')
    own = set(gateway.files)
    world.apply("--stage", "test")
    release(world, 2, "--stage", "test")
    assert len(gateway.files) == 2 and own < set(gateway.files)
    world.ok("destroy", "--yes", "--stage", "test")
    assert set(gateway.files) == own
    world.ok("rollback", "--yes", "--stage", "test")
    assert running(world.live("endpoint.api", "test"), gateway.files) == 2


def test_a_file_stays_while_an_endpoint_that_was_handed_over_runs_it(world, gateway):
    world.deploy(LARGE_ENDPOINT + '[stage.prod]\nvolume.data.existing = "app-data"')
    world.ok("state", "mv", "endpoint.api", "--to-stage", "prod")
    assert kept(world, "prod") == kept(world)
    world.ok("destroy", "--yes")
    assert running(world.one("endpoint"), gateway.files) == 1
    release(world, 2, "--stage", "prod")
    world.ok("destroy", "--yes")
    assert len(gateway.files) == 1 and running(world.one("endpoint"), gateway.files) == 2


def test_a_file_that_cannot_be_removed_is_removed_by_a_later_apply(world, gateway):
    world.patch.setattr(recorder, "MAX_REVISIONS", 1)
    world.deploy(LARGE_ENDPOINT)
    gateway.fail("DELETE", lambda request, forward: error(403, "AccessDenied"), times=3)
    assert "Old code stays" in release(world, 2).text
    world.apply()
    assert len(gateway.files) == 1


def test_a_tasks_code_runs_inside_its_wrapper_and_leaves_the_volume_with_it(world, gateway):
    def create(request, forward):
        body = json.loads(request.content)
        args = json.loads(body["args"])
        seen.append((running(body, gateway.files), args["entrypoint"][-1], args["cmd"][:3], args["cmd"][-1]))
        return forward()

    seen = []
    world.deploy(TASK + 'code_volume = "data"')
    assert gateway.files == {}
    world.on("POST", "/v2/pods", create)
    world.ok("run", "task.train")
    assert seen == [(1, "rpctl-task", list(START), "python main.py")]
    assert gateway.files == {} and "uploads" not in world.state()


def test_a_task_that_cannot_be_created_leaves_no_file(world, gateway):
    world.deploy(TASK + 'code_volume = "data"')
    world.on("POST", "/v2/pods", refuse(400), times=None)
    assert world.run("run", "task.train").code == 3
    assert gateway.files == {} and "uploads" not in world.state()


def test_the_sandbox_needs_no_s3(world):
    write_code(world, large=True)
    world.deploy(LARGE_ENDPOINT, "--sandbox")
    assert len(list(world.folder.glob(".rpctl/sandbox/volumes/*/.rpctl/code/app/default/*.bundle"))) == 1
