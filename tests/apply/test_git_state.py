"""Runners that share nothing but a git remote."""

import json
import signal
import sys
from collections import Counter
from itertools import pairwise

import pytest

from tests.apply.faults import meanwhile
from tests.apply.processes import finish
from tests.apply.stacks import APPLY, ENDPOINTS, PODS, TEMPLATES, endpoint, pod, template
from tests.code.shipping.helpers import ENDPOINT, running, without_uv, write_code
from tests.support import process
from tests.support.git import git, new_origin

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

HEAD = '[stack]\nname = "app"\nstate = "git"\n'
CHAIN = HEAD + template() + endpoint(depends_on=["template.base"]) + pod(depends_on=["endpoint.api"])
WAITING = (*APPLY, "--lock-timeout", "2m")
REF = "refs/rpctl/app/default/state"
GITHUBS_PUSHES_A_MINUTE = 6
by_path = pytest.mark.parametrize("origin", ["path"], indirect=True)
"""For a test that needs no server, as HTTP takes twice as long."""


@pytest.fixture(autouse=True)
def origin(request, rig, tmp_path_factory):
    with new_origin(tmp_path_factory.mktemp("git"), getattr(request, "param", "http")) as made:
        made.clone(rig.folder)
        rig.write(CHAIN)
        yield made


@pytest.fixture
def start_holder(origin, processes, monkeypatch):
    """Start an apply whose lease of 2 s does not age, however slow the machine, until the file `later` exists."""
    program = f"""
import os, runpy
from runpod_iac._state.stores.git import store
class Clock(store.Clock):
    now = monotonic = lambda self: 600 * os.path.exists({str(origin.root / "later")!r})
store.Clock = Clock
runpy.run_module("runpod_iac", run_name="__main__")
"""

    def start():
        with monkeypatch.context() as patch:
            patch.setattr(process, "RPCTL", [sys.executable, "-c", program])
            return processes.start(*APPLY, RPCTL_LEASE_SECONDS="2")

    return start


def clone(rig, origin):
    folder = origin.clone()
    (folder / "stack.toml").write_text((rig.folder / "stack.toml").read_text())
    return folder


def assert_deployed_once(rig, origin):
    state = json.loads(origin.get(ref=REF))
    assert sorted(raw["kind"] for raw in rig.objects().values()) == ["endpoint", "pod", "template"]
    assert {record["id"] for record in state["resources"].values()} == rig.objects().keys()
    assert not state.get("pending") and not state.get("retired")


@pytest.mark.slow
def test_racing_processes_create_each_resource_once(rig, origin, processes):
    results = [finish(racer) for racer in [processes.start(*WAITING, folder=clone(rig, origin)) for _ in range(4)]]
    assert [result.code for result in results] == [0] * 4, [result.err for result in results]
    assert Counter(each.path for each in rig.writes) == {TEMPLATES: 1, ENDPOINTS: 1, PODS: 1}
    assert_deployed_once(rig, origin)


@pytest.mark.slow
def test_a_killed_apply_is_finished_from_another_clone(rig, origin, processes, start_holder):
    """The save of the pod's id is still waiting for a push, so the pod is found by its name."""
    rig.write(HEAD + endpoint() + pod(depends_on=["endpoint.api"]) + template(depends_on=["pod.box"]))
    create = processes.hold("POST", TEMPLATES)
    holder = start_holder()
    create.reached()
    holder.kill()
    result = finish(processes.start(*APPLY, folder=clone(rig, origin)))
    assert result.code == 0, result.err
    assert f"pid {holder.pid}," in result.err
    assert len(rig.writes) == 3
    assert_deployed_once(rig, origin)


@pytest.mark.slow
def test_a_stalled_holder_that_wakes_writes_nothing_and_exits_4(rig, origin, processes, start_holder):
    create = processes.hold("POST", TEMPLATES)
    stalled = start_holder()
    create.reached()
    stalled.send_signal(signal.SIGSTOP)
    create.release()
    rig.ok(*APPLY, "-f", clone(rig, origin))
    before = len(rig.writes), origin.refs()
    (origin.root / "later").touch()
    stalled.send_signal(signal.SIGCONT)
    result = finish(stalled)
    assert result.code == 4
    assert "Lost the lock" in result.err
    assert (len(rig.writes), origin.refs()) == before
    assert_deployed_once(rig, origin)


@pytest.mark.slow
@by_path
def test_a_ctrl_c_frees_the_lock_and_leaves_no_scratch_repository(rig, origin, processes):
    create = processes.hold("POST", TEMPLATES)
    run = processes.start(*APPLY)
    create.reached()
    run.send_signal(signal.SIGINT)
    create.release()
    finish(run)
    assert json.loads(origin.get("lock.json", *origin.refs()))["released"]
    assert not list((origin.root / "tmp").iterdir())


@pytest.mark.slow
def test_a_remote_that_fails_midway_loses_nothing(rig, origin):
    def fail():
        origin.server.interfere = lambda request: 503

    rig.on("POST", ENDPOINTS, meanwhile(fail))
    assert rig.run(*APPLY).code in (3, 4)
    origin.server.heal()
    rig.ok(*APPLY)
    assert_deployed_once(rig, origin)


@pytest.mark.slow
@by_path
def test_a_stale_clone_sees_a_colleagues_release(rig, origin):
    rig.deploy(HEAD + '[vars]\ntag = "1"\n' + endpoint(image="acme/api:${var.tag}"))
    stale = clone(rig, origin)
    assert rig.changes("-f", stale) == {}
    rig.apply("--var", "tag=2")
    assert rig.changes("-f", stale, "--var", "tag=2") == {}
    assert not rig.ok("plan", "-f", stale, "--var", "tag=2", "--fail-on-drift").text.count("drift")
    assert len(rig.ok("history", "-f", stale, "--json").json()) == 2
    assert not (rig.folder / ".rpctl").exists()


@pytest.mark.slow
def test_a_large_apply_stays_within_githubs_pushes_a_minute(rig, origin):
    rig.skip_wire_checks()
    chain = "".join(pod(f"p{n}", depends_on=[f"pod.p{n - 1}"] if n else []) for n in range(10))
    rig.write(HEAD + chain + pod("many", count=90))
    rig.ok(*APPLY)
    assert len(json.loads(origin.get(ref=REF))["resources"]) == 100
    assert len(origin.server.pushes) <= GITHUBS_PUSHES_A_MINUTE - 1
    for command, most in [(("plan",), 0), (APPLY, 2), (("destroy", "--yes"), 5)]:
        origin.server.pushes.clear()
        rig.ok(*command)
        assert len(origin.server.pushes) <= most


@pytest.mark.slow
def test_code_is_rolled_back_from_another_clone(rig, origin):
    without_uv(rig)
    for version in (1, 2):
        write_code(rig, version)
        origin.server.pushes.clear()
        rig.deploy(HEAD + ENDPOINT)
        assert len(origin.server.pushes) <= GITHUBS_PUSHES_A_MINUTE
    rig.ok("rollback", "--yes", "-f", clone(rig, origin))
    assert running(rig.one("endpoint")) == 1


@pytest.mark.slow
@by_path
def test_a_state_moves_between_all_three_stores(rig, origin, s3):
    without_uv(rig)
    rig.env(**s3.environ)
    for version in (1, 2):
        write_code(rig, version)
        rig.deploy(ENDPOINT)
    git(rig.folder, "remote", "add", "other", origin.root / "other.git")
    git(origin.root, "init", "--bare", "other.git")
    places = ["local", "git", s3.url, "git:other", "git", "local"]
    for source, destination in pairwise(places):
        said = rig.ok("state", "migrate", "--from", source, "--to", destination).out
        assert ("Whoever can read the repository" in said) == destination.startswith("git")
        assert rig.changes("--state", destination) == {}
        assert rig.ok("state", "list", "--state", source, "--json").json() == []
    assert list(origin.refs()) == [REF]
    rig.ok("rollback", "--yes")
    assert running(rig.one("endpoint")) == 1
    assert "to itself" in rig.refused("state", "migrate", "--from", "git", "--to", "git:origin")


@pytest.mark.slow
@by_path
def test_a_stale_clone_is_told_that_the_state_has_moved(rig, origin):
    assert "no state at" in rig.refused("state", "migrate")
    assert not origin.refs()
    rig.deploy(HEAD + template())
    stale = clone(rig, origin)
    rig.ok("state", "migrate", "--to", "local")
    assert "moved the state to another place" in rig.run("plan", "-f", stale).err


@by_path
def test_a_state_that_does_not_name_its_file_is_named_by_its_folder(rig, origin):
    rig.deploy(HEAD + template())
    files = {name: origin.get(name, REF) for name in ("lock.json", "folder")}
    state = json.loads(origin.get(ref=REF))
    del state["file"], state["origin"]
    origin.put(files | {"state.json": json.dumps(state).encode()}, REF)
    rig.write(HEAD + template("other"), "b/stack.toml")
    assert "is that of ./stack.toml, which is still in this checkout" in rig.refused("plan", "-f", "b")


@pytest.mark.slow
@by_path
def test_other_stages_are_seen(rig, origin):
    rig.deploy(HEAD + template() + "[stage.Preview]\n[stage.prod]\n")
    rig.apply("--stage", "Preview")
    assert [each["stage"] for each in rig.ok("state", "stages", "--json").json()] == ["Preview", "default"]
    id = json.loads(origin.get(ref=REF))["resources"]["template.base"]["id"]
    assert "stage default" in rig.refused("import", "template.taken", id, "--stage", "Preview")
    rig.ok("state", "mv", "template.base", "--to-stage", "prod")
    assert [each["id"] for each in rig.ok("state", "list", "--json", "--stage", "prod").json()] == [id]
    assert "refs/rpctl/app/prod/state on origin holds 1 resource" in rig.ok("doctor", "--stage", "prod").out


@pytest.mark.slow
@by_path
def test_stacks_in_one_repository_are_kept_apart_by_name(rig):
    rig.deploy(HEAD + template())
    rig.write(HEAD + template("other"), "b/stack.toml")
    assert "is that of ./stack.toml" in rig.refused(*APPLY, "-f", "b")
    rig.edit('"app"', '"b"', "b/stack.toml")
    rig.apply("-f", "b")
    assert (len(rig.all("template")), rig.changes()) == (2, {})


@pytest.mark.slow
def test_a_read_only_remote_plans_and_a_dead_one_does_not(rig, origin):
    rig.deploy(HEAD + template())
    rig.edit("base:1", "base:2")
    origin.server.interfere = lambda request: 403 if request.wants_to_write else None
    assert [change["action"] for change in rig.changes().values()] == ["update"]
    assert "contents: write" in rig.refused()
    origin.server.interfere = lambda request: 0
    for command in (["plan"], ["state", "stages"], APPLY):
        assert "Cannot read the state from the git remote origin" in rig.refused(*command)
    assert rig.run("doctor").code == 1


def test_the_sandbox_never_reaches_the_remote(rig, origin):
    asked = []
    origin.server.interfere = asked.append
    for command in (APPLY, ("state", "stages"), ("destroy", "--yes")):
        rig.ok(*command, "--sandbox")
    assert not asked
