"""A restart rolls an endpoint by a new release, so it keeps serving."""

import signal

import httpx
import pytest

from tests.commands.helpers import ENDPOINT, POD, edited, lost
from tests.support.world import World, refuse

MARK = "RPCTL_RESTARTED_AT"
WORKERS = ".*/workers"
BALANCER = ENDPOINT + 'type = "load-balancer"\n'
MANY = '[endpoint.e]\nimage = "acme/api:v1"\ngpu = "ADA_24"\nfor_each = {}\nworkers = {{ min = {}, max = 1 }}\n'


def serving(world):
    listed = world.console("GET", f"/v2/serverless/{world.one('endpoint')['id']}/workers")["workers"]
    return [worker for worker in listed if worker["uptimeSeconds"] is not None]


def also_listed(world, times=None, **worker):
    worker = {"id": "extra", "isStale": True, "uptimeSeconds": 9, "startedAt": "2020-01-01T00:00:00Z"} | worker
    world.on("GET", WORKERS, edited(lambda body: body["workers"].append(worker)), times=times)


def patched(world):
    ids = {record["id"]: address for address, record in world.state()["resources"].items()}
    return sorted(ids[sent.path.split("/")[3]] for sent in world.writes)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "stack", [ENDPOINT, BALANCER, ENDPOINT + "prune_env = true", ENDPOINT + 'env.A = "1"\nignore = ["env"]']
)
def test_it_ends_once_only_new_workers_serve_and_leaves_no_drift(world, stack):
    world.settings.stale_for = 200
    world.deploy(stack)
    before, records = world.one("endpoint"), world.state()["resources"]
    world.ok("restart", "endpoint.api")
    after = world.one("endpoint")
    assert [sent.body for sent in world.writes] == [{"env": before["env"] | {MARK: after["env"][MARK]}}]
    assert [worker["version"] for worker in serving(world)] == [before["version"] + 1]
    assert world.state()["resources"] == records
    said = [world.ok(command, "--detailed-exitcode").text for command in ("plan", "status")]
    assert MARK not in "".join([*said, world.ok("pull", "--yes").text, world.on_disk()])
    world.apply()
    assert world.writes == []


def test_jobs_sent_without_pause_all_succeed(world):
    """A job goes out around each request of the restart, and in each second of its waits."""
    world.settings.stale_for = 30
    world.deploy(ENDPOINT)
    jobs, base, sleep = [], f"/jobs/{world.one('endpoint')['id']}", world.clock.sleep

    def send():
        jobs.append(world.console("POST", f"{base}/run", {"input": {"n": len(jobs)}})["id"])

    def around(request, forward):
        send()
        answer = forward()
        send()
        return answer

    def busy_sleep(seconds, stop=None):
        for _ in range(int(seconds) + 1):
            send()
            sleep(seconds / (int(seconds) + 1), stop)

    old = {worker["id"] for worker in (sleep(10), serving(world))[1]}
    world.on(".*", ".*", around, times=None)
    world.patch.setattr(world.clock, "sleep", busy_sleep)
    world.ok("restart", "endpoint.api")
    during = len(jobs)
    busy_sleep(5)
    results = [world.console("GET", f"{base}/status/{id}") for id in jobs]
    assert during > 30
    assert {result["status"] for result in results} == {"COMPLETED"}
    assert results[0]["workerId"] in old
    assert old.isdisjoint(result["workerId"] for result in results[during:])


def test_later_changes_keep_the_mark_and_never_show_it(world):
    world.deploy(ENDPOINT + 'env.A = "1"')
    world.edit_live("endpoint.api", env=world.one("endpoint")["env"] | {"THEIRS": "x"})
    world.ok("restart", "endpoint.api")
    env = world.one("endpoint")["env"]
    assert env["THEIRS"] == "x"
    world.edit('"1"', '"2"')
    said = world.apply().text + world.ok("rollback", "--yes").text
    assert world.one("endpoint")["env"] == env
    world.write(BALANCER)
    assert MARK not in said + world.apply().text + world.on_disk()
    assert MARK not in world.one("endpoint")["env"]


def test_an_import_does_not_see_the_mark(world):
    world.deploy(ENDPOINT)
    world.ok("restart", "endpoint.api")
    id = world.one("endpoint")["id"]
    world.ok("state", "rm", "endpoint.api")
    world.write("")
    assert MARK not in world.ok("import", "endpoint.api", id).text + world.on_disk()
    assert world.changes() == {}
    assert "rpctl did not create it" in world.ok("restart", "api").err


def test_a_stack_cannot_set_the_mark(world):
    world.write(ENDPOINT + f'env.{MARK} = "1"')
    assert "rpctl notes restarts" in world.refused()


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("worker", "code"),
    [
        ({"status": "RUNNING"}, 3),
        ({"status": "IDLE"}, 3),
        ({"status": "IDLE", "isStale": False, "version": 1}, 3),
        ({"status": "IDLE", "uptimeSeconds": None}, 0),
        ({"status": "INITIALIZING", "uptimeSeconds": None}, 0),
        ({"status": "THROTTLED"}, 0),
        ({"status": "UNHEALTHY"}, 0),
    ],
)
def test_only_an_old_worker_that_serves_holds_it_up(world, worker, code):
    world.deploy(ENDPOINT)
    also_listed(world, **worker)
    result = world.run("restart", "endpoint.api", "--wait-timeout", "30s")
    assert (result.code, len(world.writes)) == (code, 1)
    assert ("old workers still serve after 30s: extra" in result.err and "--hard" in result.err) == bool(code)
    assert world.changes() == {}


def test_it_waits_a_while_for_workers_that_flashboot_could_resume(world):
    world.deploy(ENDPOINT + "flashboot = true")
    also_listed(world, times=7, status="IDLE", uptimeSeconds=None)
    said = world.ok("restart", "endpoint.api").err
    assert ("FlashBoot keeps" in said, "may resume" in said) == (True, False)
    also_listed(world, status="IDLE", uptimeSeconds=None)
    assert "FlashBoot may resume these stopped workers as they were: extra" in world.ok("restart", "api").err


def test_new_workers_that_keep_failing_are_not_called_a_success(world):
    world.deploy(ENDPOINT.replace("api:v1", "crash:v1"))
    result = world.run("restart", "endpoint.api")
    assert result.code == 4
    assert "its new workers keep failing" in result.err
    assert "Last log lines of endpoint.api" in result.err


def unchanged(request, forward):
    return httpx.Response(200, json={})


@pytest.mark.parametrize(
    ("fault", "code", "releases"),
    [(lost, 0, 1), (refuse(503), 0, 1), (refuse(409), 0, 1), (refuse(403), 3, 0), (unchanged, 3, 0)],
)
def test_faults_of_the_write(world, fault, code, releases):
    world.deploy(ENDPOINT)
    world.on("PATCH", ".*", fault)
    assert (world.run("restart", "endpoint.api").code, world.one("endpoint")["version"]) == (code, 1 + releases)


@pytest.mark.parametrize(("status", "times", "code"), [(500, 12, 0), (500, None, 3), (403, None, 3)])
def test_workers_that_cannot_be_listed_are_not_taken_to_be_new(world, status, times, code):
    world.deploy(ENDPOINT)
    world.on("GET", WORKERS, refuse(status), times=times)
    assert world.run("restart", "endpoint.api").code == code


def test_it_puts_back_what_a_hard_restart_left_at_zero(world):
    world.deploy(ENDPOINT)
    world.on("PATCH", ".*", lambda request, forward: forward())
    world.on("PATCH", ".*", refuse(400))
    assert world.run("restart", "endpoint.api", "--hard").code == 4
    world.ok("restart", "endpoint.api")
    assert (world.one("endpoint")["workers"]["max"], world.changes()) == (2, {})


@pytest.mark.sampled(1)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_roll_keeps_serving_and_leaves_no_drift(world, start, number):
    world.deploy(ENDPOINT)
    also_listed(world, status="RUNNING")
    running = start("restart", "endpoint.api")
    running.sees("waiting for")
    assert running.end(number) == (3 if number == signal.SIGINT else -number)
    world.apply()
    assert (world.writes, world.one("endpoint")["version"], world.one("endpoint")["workers"]["max"]) == ([], 2, 2)


# Several at once

MIXED = ENDPOINT + POD + MANY.format(["a", "b"], 0) + "[global_volume.g]\n"


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["api", "pod.box", "endpoint.api"], ["endpoint.api", "pod.box"]),
        (["endpoint.e"], ["endpoint.e[a]", "endpoint.e[b]"]),
        (["e"], ["endpoint.e[a]", "endpoint.e[b]"]),
        (["e[b]"], ["endpoint.e[b]"]),
        (["*", "api"], ["endpoint.api", "endpoint.e[a]", "endpoint.e[b]", "pod.box"]),
    ],
)
def test_each_match_is_restarted_once(world, words, expected):
    world.deploy(MIXED)
    world.ok("restart", "--yes", *words)
    assert patched(world) == expected


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "Name what to restart"),
        (["api", "endpoint.apo"], "Did you mean `endpoint.api`"),
        (["api", "nothing.*"], "There is no `nothing.*`"),
        (["api", "global_volume.g"], "not for global_volume.g"),
        (["api", "pod.later"], "pod.later is not deployed"),
        (["*", "--stage", "other"], "not deployed in the stage other"),
    ],
)
def test_one_bad_word_stops_everything(world, words, said):
    world.deploy(MIXED + "[stage.other]\n")
    world.write(MIXED + POD.replace("pod.box", "pod.later") + "[stage.other]\n")
    assert said in world.refused("restart", *words)


def test_a_glob_skips_what_has_nothing_to_restart_but_a_locked_pod_is_a_failure(world):
    stack = ENDPOINT + POD + "running = false\n" + MANY.format(["a"], 0).replace("max = 1", "max = 0")
    world.deploy(stack)
    said = world.ok("restart", "*").err
    assert ("pod.box is EXITED" in said, "endpoint.e[a] is paused" in said) == (True, True)
    assert patched(world) == ["endpoint.api"]
    world.deploy(stack.replace("running = false", "running = true\nlocked = true"))
    result = world.run("restart", "*")
    assert (result.code, patched(world), result.out) == (3, ["endpoint.api"], "Restarted endpoint.api.\n")
    assert "pod.box is locked" in result.err


@pytest.mark.parametrize("hard", [[], ["--hard"]])
def test_after_a_failure_it_names_the_rest_and_the_command_for_them(world, hard):
    world.deploy(MANY.format(["a", "b", "c"], 1))
    world.on("PATCH", f".*/{world.live('endpoint.e[b]')['id']}", refuse(400))
    result = world.run("restart", "*", "--parallelism", 1, *hard)
    assert result.code == 3
    assert "Not restarted: endpoint.e[c]." in result.err
    assert " ".join(["'endpoint.e[c]'", *hard]) + "\n" in result.err
    assert world.changes() == {}
    assert not any("restore" in record for record in world.state()["resources"].values())


def test_a_hard_restart_brings_each_back_without_waiting_for_the_others(world):
    world.deploy(MANY.format(["a", "b"], 1))
    world.ok("restart", "*", "--hard", "--parallelism", 1)
    assert [sent.body["workers"]["max"] for sent in world.writes] == [0, 1, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("least", "most_requests"), [(0, 160), (1, 180)])
def test_fifty_endpoints_stay_inside_the_rate_limit(least, most_requests):
    with World(worker_quota=None) as world:
        world.deploy(MANY.format([f"n{number}" for number in range(50)], least))
        world.settings.rate_limit, statuses = 180, []
        world.on(".*", ".*", lambda request, forward: (r := forward(), statuses.append(r.status_code))[0], times=None)
        world.ok("restart", "endpoint.*")
        assert (len(world.writes), 429 in statuses) == (50, False)
        assert len(statuses) <= most_requests


@pytest.mark.slow
def test_fifty_pods_and_endpoints_are_never_refused_for_their_rate():
    with World(worker_quota=None) as world:
        world.deploy(MANY.format([f"n{number}" for number in range(25)], 1) + POD + "count = 25")
        world.settings.rate_limit, world.settings.stale_for, statuses = 180, 100, []
        world.on(".*", ".*", lambda request, forward: (r := forward(), statuses.append(r.status_code))[0], times=None)
        world.ok("restart", "*", "--yes")
        assert (len(world.writes), 429 in statuses) == (50, False)


@pytest.mark.parametrize(("then", "code"), [("IDLE", 0), ("UNHEALTHY", 4)])
def test_a_failing_worker_beside_a_starting_one_is_waited_out(world, then, code):
    def listing(second):
        workers = [{"id": "a", "status": "UNHEALTHY"}, {"id": "b", "status": second}]
        return edited(lambda body: body.update(workers=workers))

    world.deploy(ENDPOINT.replace("min = 1", "min = 0"))
    world.on("GET", ".*/workers", listing("INITIALIZING"), times=4)
    world.on("GET", ".*/workers", listing(then), times=None)
    assert world.run("restart", "api").code == code
