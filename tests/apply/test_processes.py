"""The real process, over real sockets, with real signals."""

import json
import signal
import sys

import httpx
import pytest

from tests.apply.faults import lose_answer
from tests.apply.processes import finish, read_until
from tests.apply.rig import assert_all_tracked
from tests.apply.stacks import APPLY, ENDPOINT, ENDPOINTS, POD, PODS, TEMPLATE, TEMPLATES, endpoint, pod, template

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

CHAIN = template() + endpoint(depends_on=["template.base"]) + pod(depends_on=["endpoint.api"])


def test_a_rollback_after_sigint_survives_sigterm(rig, processes):
    rig.write(CHAIN)
    create, undo = processes.hold("POST", ENDPOINTS), processes.hold("DELETE", ENDPOINT)
    process = processes.start(*APPLY)
    create.reached()
    process.send_signal(signal.SIGINT)
    read_until(process.stderr, "Press Ctrl-C again")
    create.release()
    undo.reached()
    process.send_signal(signal.SIGTERM)
    read_until(process.stderr, "Stopping safely")
    undo.release()
    result = finish(process)
    assert (result.code, rig.objects()) == (3, {})
    assert result.err.endswith("Changes rolled back.\n")


def test_a_second_ctrl_c_stops_at_once_and_lists_the_write_in_flight(rig, processes):
    rig.write(CHAIN)
    create = processes.hold("POST", ENDPOINTS)
    process = processes.start(*APPLY, "--json")
    create.reached()
    process.send_signal(signal.SIGINT)
    read_until(process.stdout, "Press Ctrl-C again")
    process.send_signal(signal.SIGINT)
    result = finish(process)
    assert result.code == 4
    left = {each["address"]: each["message"] for each in result.events()[-1]["leftovers"]}
    assert left.keys() == {"template.base", "endpoint.api"}
    assert left["endpoint.api"].startswith("may have been created")
    rig.apply()
    assert [each.path for each in rig.writes] == [PODS]
    assert_all_tracked(rig)


@pytest.mark.slow
def test_a_second_ctrl_c_during_the_clean_up_exits_5(rig, processes):
    rig.deploy(template("old"))
    rig.write(template("new"))
    delete = processes.hold("DELETE", TEMPLATE)
    process = processes.start(*APPLY)
    delete.reached()
    process.send_signal(signal.SIGINT)
    read_until(process.stderr, "Press Ctrl-C again")
    process.send_signal(signal.SIGINT)
    result = finish(process)
    assert result.code == 5
    assert "the clean-up is not complete:\n  template.old" in result.err
    rig.apply()
    assert_all_tracked(rig)


@pytest.mark.slow
def test_a_kill_during_a_rollback_is_finished_by_a_destroy(rig, processes):
    rig.write(CHAIN.replace("acme/box", "acme/fatal"))
    undo = processes.hold("DELETE", POD)
    process = processes.start(*APPLY)
    undo.reached()
    process.kill()
    assert finish(process).code == -signal.SIGKILL
    rig.ok("destroy", "--yes")
    assert rig.objects() == {}


@pytest.mark.slow
def test_a_real_timeout_and_a_real_hang_up_duplicate_nothing(rig, processes):
    rig.write(CHAIN)
    processes.hold("POST", ENDPOINTS)
    rig.on("POST", PODS, lose_answer)
    assert finish(processes.start(*APPLY, "--request-timeout", "1s")).code == 0
    assert len(rig.objects()) == 3
    assert_all_tracked(rig)


@pytest.mark.slow
def test_a_closed_pipe_does_not_stop_an_apply(rig, processes):
    rig.write(CHAIN)
    create = processes.hold("POST", TEMPLATES)
    process = processes.start(*APPLY)
    create.reached()
    process.stdout.close()
    process.stderr.close()
    create.release()
    process.wait()
    assert len(rig.objects()) == 3
    assert_all_tracked(rig)


@pytest.mark.slow
def test_of_two_applies_at_once_one_is_refused_or_waits(rig, processes):
    rig.write(CHAIN)
    create = processes.hold("POST", ENDPOINTS)
    first = processes.start(*APPLY)
    create.reached()
    assert str(first.pid) in rig.refused()
    waiting = processes.start(*APPLY, "--lock-timeout", "2m")
    read_until(waiting.stderr, "Waiting for the lock")
    create.release()
    assert (finish(first).code, finish(waiting).code) == (0, 0)
    for _ in range(10):
        rig.ok(*APPLY)
    assert len(rig.objects()) == 3
    assert_all_tracked(rig)


@pytest.mark.slow
def test_sigterm_and_kill_during_a_wait_against_the_sandbox_process(rig, processes):
    rig.write("pod_start = 1000\n", "slow.toml")
    rig.write(CHAIN)
    server = processes.start("sandbox", "serve", "--port", 0, "--settings", "slow.toml")
    origin = server.stdout.readline().strip().partition("=")[2]

    def names(collection, key):
        listing = httpx.get(origin + collection, headers={"Authorization": "Bearer dummy"}, trust_env=False)
        return [each["name"] for each in listing.json()[key]]

    def stopped_while_waiting(number):
        process = processes.start(*APPLY, RUNPOD_API_BASE_URL=origin)
        read_until(process.stderr, "pod.box: waiting")
        process.send_signal(number)
        return finish(process).code

    assert stopped_while_waiting(signal.SIGTERM) == 3
    assert names(PODS, "pods") == names(ENDPOINTS, "endpoints") == names(TEMPLATES, "templates") == []
    assert stopped_while_waiting(signal.SIGKILL) == -signal.SIGKILL
    assert names(PODS, "pods") == ["app-box"]
    plan = json.loads(finish(processes.start("plan", "--json", RUNPOD_API_BASE_URL=origin)).out)
    assert [(change["address"], change["action"]) for change in plan["changes"]] == [("pod.box", "record")]
    assert finish(processes.start("destroy", "--yes", RUNPOD_API_BASE_URL=origin)).code == 0
    assert names(PODS, "pods") == names(ENDPOINTS, "endpoints") == names(TEMPLATES, "templates") == []
