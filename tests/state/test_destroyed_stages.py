"""A destroyed stage costs later commands nothing and keeps its history, also if the last release destroyed it."""

import json
import shutil

import httpx
import pytest

from runpod_iac._state import hashes
from runpod_iac._state.stores.git import tidying
from runpod_iac._state.stores.git.layout import DESTROYED, destroyed_ref
from runpod_iac._state.stores.s3.bucket import Bucket
from runpod_iac._state.stores.s3.store import S3Store
from tests.code.shipping.helpers import ENDPOINT, running, without_uv, write_code
from tests.commands.cost.helpers import owners, report, wait
from tests.support.git import RELEASED, STATE_REF, git
from tests.support.lease_clock import LeaseClock
from tests.support.world import refuse

REAL_COST = hashes.SCRYPT_COST
EMPTY, FULL = b'{"resources": {}}', b'{"resources": {"pod.box": {}}}'
RELEASED_LOCK = json.dumps({"token": "t", "seconds": 60, "released": True}).encode()
DAY = 86400


def save(store, *versions):
    with store.lock(0, pytest.fail):
        for version in versions:
            store.write(version)


def live_refs(origin):
    """All that a search for states fetches, and all that the last release reads."""
    return [ref.removeprefix("refs/rpctl/") for ref in origin.refs() if ref.endswith("/state")]


@pytest.mark.slow
def test_history_cost_and_rollback_reach_a_destroyed_stage(world, on_disk):
    on_disk.clone(world.folder)
    without_uv(world)
    for version in (1, 2):
        write_code(world, version)
        world.deploy('[stack]\nname = "app"\nstate = "git"\n' + ENDPOINT + "workers.min = 1\n")
    id = world.one("endpoint")["id"]
    wait(world, 1)
    world.ok("destroy", "--yes")
    assert live_refs(on_disk) == []
    assert len(world.ok("history", "--json").json()) == 2
    assert owners(report(world)) == {id: ("default", "endpoint.api", True)}
    world.ok("rollback", "1", "--yes")
    assert running(world.one("endpoint")) == 1
    assert live_refs(on_disk) == ["app/default/state"]
    assert not any(map(DESTROYED.fullmatch, on_disk.refs()))


@pytest.fixture
def released(world, on_disk):
    """A clone of the recorded repository, and an account that answers as it did then."""
    answers = json.loads((RELEASED / "answers.json").read_text())
    answers |= {f"/v2/serverless/{each['id']}": each for each in answers["/v2/serverless"]["endpoints"]}
    shutil.copytree(RELEASED, on_disk.clone(world.folder), dirs_exist_ok=True)
    on_disk.restore_released()
    world.patch.setattr(hashes, "SCRYPT_COST", REAL_COST)
    world.on("GET", "|".join(answers), lambda request, _: httpx.Response(200, json=answers[request.url.path]), None)
    world.on("POST|PATCH|DELETE", ".*", refuse(400), times=None)
    return on_disk


@pytest.mark.slow
def test_the_released_layout_opens_whole_and_plans_no_change(world, released):
    before = released.refs()
    assert world.changes() == {}
    assert [len(world.ok("history", "--json", "--stage", at).json()) for at in ("default", "pr-7")] == [2, 1]
    store = released.open("default", "app")
    assert len({store.read_bundle(digest) for digest in store.bundles()} - {None}) == 2
    assert released.refs() == before


@pytest.mark.slow
def test_the_first_apply_puts_away_what_the_last_release_destroyed(world, released):
    preview = released.files("refs/rpctl/app/pr-7/state")
    released.put_many({f"refs/rpctl/app/pr-{number}/state": preview for number in range(100, 400)})
    world.apply()
    assert (world.writes, live_refs(released)) == ([], ["app/default/state"])
    store = released.open("pr-7", "app")
    assert store.read() == preview["state.json"]
    assert all(store.read_bundle(digest) for digest in store.bundles())
    assert len(store.stages(destroyed=True)) == 302


def test_only_what_surely_holds_nothing_is_put_away(on_disk):
    """A clone with the last release looks only at `state`, so it must still find whatever exists or has moved."""
    held = json.dumps({"token": "t", "seconds": 60, "released": False}).encode()
    staying = {
        "chat/deployed": {"state.json": FULL},
        "chat/unfinished": {"state.json": b'{"resources": {}, "pending": [{}]}'},
        "chat/undeleted": {"state.json": b'{"resources": {}, "retired": [{}]}'},
        "chat/task": {"state.json": b'{"resources": {}, "tasks": [{}]}'},
        "chat/damaged": {"state.json": EMPTY[:-1]},
        "chat/migrated": {"state.json.backup": FULL},
        "chat/locked": {"state.json": EMPTY, "lock.json": held},
        "neighbour/pr-1": {"state.json": EMPTY},
    }
    going = {"chat/pr-1": {"state.json": EMPTY}, "chat/never-applied": {}}
    commits = {f"refs/rpctl/{at}/state": {"lock.json": RELEASED_LOCK} | to for at, to in (staying | going).items()}
    on_disk.put_many(commits)
    save(on_disk.open(), EMPTY)
    assert set(live_refs(on_disk)) == {f"{at}/state" for at in staying}
    assert len(on_disk.refs()) == len(staying) + 2


@pytest.mark.slow
def test_what_the_last_release_deploys_to_a_destroyed_stage_wins(on_disk):
    save(on_disk.open(), EMPTY)
    on_disk.put({"lock.json": RELEASED_LOCK, "state.json": FULL})
    store = on_disk.open(clock=LeaseClock(ahead=DAY))
    assert [store.read(), *(each.read() for each in store.stages(destroyed=True).values())] == [FULL, FULL]
    save(store, EMPTY)
    (ref,) = on_disk.refs()
    assert on_disk.get("state.json.backup", ref) == FULL


@pytest.mark.slow
def test_a_stage_that_is_deployed_while_it_is_put_away_stays(hosted):
    hosted.put({"lock.json": RELEASED_LOCK, "state.json": EMPTY}, preview := "refs/rpctl/chat/pr-1/state")

    def deploy_meanwhile(request):
        if request.is_push and b"destroyed" in request.body:
            hosted.put({"lock.json": RELEASED_LOCK, "state.json": FULL}, preview)

    hosted.server.interfere = deploy_meanwhile
    save(hosted.open(), FULL)
    assert (list(hosted.refs()), hosted.open("pr-1").read()) == ([preview, STATE_REF], FULL)


@pytest.mark.parametrize("is_atomic", ["true", "false"])
@pytest.mark.parametrize("refused", ["destroyed", " 0000000000000000000000000000000000000000 "])
@pytest.mark.sampled(1)
def test_a_remote_that_refuses_the_move_loses_nothing(on_disk, refused, is_atomic):
    git(on_disk.path, "config", "receive.advertiseAtomic", is_atomic)
    on_disk.hook(f"! grep -q '{refused}'")
    save(on_disk.open(), FULL, EMPTY)
    assert (on_disk.open().read(), on_disk.get("state.json.backup")) == (EMPTY, FULL)


def test_old_stages_expire_with_their_code_except_the_latest(on_disk, monkeypatch):
    monkeypatch.setattr(tidying, "ALWAYS_KEPT", 2)
    clock, files = LeaseClock(), {"lock.json": RELEASED_LOCK, "state.json": EMPTY}

    def kept_of(**ages):
        for stage, days in ages.items():
            stem = f"refs/rpctl/chat/{stage}"
            ref = destroyed_ref(f"{stem}/state", clock.now() - days * DAY)
            on_disk.put_many({ref: files, f"{stem}/code/0a": {"code.bundle": b""}})
        save(on_disk.open(clock=clock), EMPTY)
        return {ref.split("/")[3] for ref in on_disk.refs()}

    assert kept_of(a=400, b=300, c=200) == {"prod", "b", "c"}
    assert kept_of(d=89, e=88, f=87) == {"prod", "d", "e", "f"}


@pytest.mark.slow
def test_a_bucket_does_not_read_its_destroyed_states_again(s3, monkeypatch):
    def open_store(stage):
        return S3Store(s3.url, "chat", stage, s3.environ)

    for number in range(5):
        s3.put(f"chat/pr-{number}.json", EMPTY)
    save(open_store("pr-9"), FULL, EMPTY)
    s3.put("chat/pr-3.json", FULL)
    read, real = [], Bucket.get
    monkeypatch.setattr(Bucket, "get", lambda bucket, key: read.append(key.rpartition("/")[2]) or real(bucket, key))
    assert list(open_store("prod").stages()) == ["pr-3"]
    assert read == ["destroyed.index", "pr-3.json"]
    assert s3.get("chat/pr-9.json") == EMPTY
    s3.put("chat/destroyed.index", b"damaged")
    assert list(open_store("prod").stages()) == ["pr-3"]
