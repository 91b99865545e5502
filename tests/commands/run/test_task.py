import signal

import pytest

from tests.commands.helpers import ENDPOINT, LOGS, POD, edited, event, lost, stream, task
from tests.support.world import problem, refuse

T = "2026-06-01T12:00:00Z"


def run(world, *arguments):
    """Whatever happens, no pod and no trace in the state is left."""
    result = world.run("run", "task.train", *arguments)
    assert world.all("pod") == [], result.text
    assert not world.state().get("tasks")
    return result


def creates(world):
    return [sent.body for sent in world.writes if (sent.method, sent.path) == ("POST", "/v2/pods")]


def log_is(world, *lines, then="stay"):
    def answer(request, forward):
        token = world.one("pod")["env"]["RPCTL_TASK_TOKEN"]
        return stream(*(event(f"{T}/{n}", line.replace("$T", token)) for n, line in enumerate(lines)), then=then)

    world.on("GET", LOGS, answer, times=None)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("code", [0, 3, 42])
def test_it_streams_the_log_exits_with_the_code_and_removes_the_pod(world, code):
    world.write(task(f"sleep 30; exit {code}"))
    result = run(world)
    assert result.code == code
    assert result.out.endswith("task finished\n")
    assert "[system] start container" in result.err
    assert "RPCTL_TASK" not in result.text
    assert not world.state().get("pending")


def test_only_its_own_verdict_counts_wherever_on_the_line(world):
    world.write(task())
    log_is(world, "RPCTL_TASK_START $T", "a", "", "RPCTL_TASK_EXIT other 0", "tailRPCTL_TASK_EXIT $T 9\r")
    result = run(world)
    assert (result.code, result.out) == (9, "a\n\nRPCTL_TASK_EXIT other 0\ntail\n")


def test_its_output_is_data_in_which_only_a_credential_or_a_long_secret_is_masked(world):
    world.env(PIN="42", EPOCHS="7", KEY="MARKERlongsecret")
    world.write(task(extra='env = { PIN = "${env.PIN}", EPOCHS = "${env.EPOCHS}", KEY = "${env.KEY}" }'))
    log_is(world, "epoch 7 pin 42 MARKER\x1b[1mlongsecret", "", "RPCTL_TASK_EXIT $T 7")
    result = run(world)
    assert (result.code, result.out) == (7, "epoch 7 pin (secret) (secret)\n")
    assert run(world, "--raw").out == "epoch 7 pin 42 MARKERlongsecret\n"


def test_a_second_start_is_stopped(world):
    world.write(task())
    log_is(world, "RPCTL_TASK_START $T", "RPCTL_TASK_START $T")
    assert "began again" in run(world).err


def test_a_log_that_is_not_there_yet_or_breaks_is_tried_again(world):
    world.write(task("exit 6"))
    for status in (404, 400, 503):
        world.on("GET", LOGS, refuse(status), times=2)
    assert run(world).code == 6


@pytest.mark.parametrize("gpu", ['["L40S", "RTX 4090"]', '"any"'])
def test_it_falls_back_to_a_gpu_that_is_in_stock(world, gpu):
    world.write(task(gpu=gpu))
    world.on("POST", "/v2/pods", refuse(400, "There are no longer any instances available"))
    assert run(world).code == 0
    assert len({body["gpu"]["id"] for body in creates(world)}) == 2


def test_out_of_stock_leaves_nothing(world):
    world.settings.out_of_stock = ["NVIDIA GeForce RTX 4090"]
    world.write(task())
    result = run(world)
    assert (result.code, world.state().get("pending")) == (3, None)
    assert "out of stock" in result.err


def test_it_mounts_deployed_volumes_and_uses_deployed_secrets(world):
    world.env(TOKEN="MARKERsecret", OTHER="MARKERother")
    resources = '[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n[secret.t]\nvalue = "${env.TOKEN}"\n'
    world.write(
        resources + task(extra='volumes = { data = "/data" }\nenv = { T = "${secret.t.ref}", O = "${env.OTHER}" }')
    )
    assert "not deployed" in world.refused("run", "task.train")
    world.apply()
    world.env(TOKEN=None)
    assert run(world).code == 0
    (body,) = creates(world)
    assert body["mounts"]["network"] == [{"volumeId": world.one("volume")["id"], "path": "/data"}]
    assert (body["dataCenterIds"], body["env"]["T"]) == (["EU-RO-1"], "{{ RUNPOD_SECRET_app-t }}")
    assert "MARKER" not in world.on_disk()
    world.env(TOKEN="MARKERsecret")
    assert world.changes() == {}


@pytest.mark.parametrize(
    ("stack", "said"),
    [
        (task(extra='env.A = "${env.UNSET}"'), "UNSET"),
        (task(extra='template = "t"') + '[template.t]\nimage = "a"\nenv.A = "${env.UNSET}"', "UNSET"),
        (task(extra='env.A = "{{ RUNPOD_SECRET_absent }}"'), "absent"),
        (task(gpu='"RTX 9999"'), "RTX 9999"),
        (task().replace("command", "# command"), "`command` or `script`"),
        (POD, "[task.KEY]"),
    ],
)
def test_what_can_be_known_is_refused_before_a_pod_is_made(world, stack, said):
    world.write(stack)
    assert said in world.refused("run", "task.train")


@pytest.mark.slow
def test_timeout_counts_from_the_start_of_the_command(world):
    world.settings.pod_start = 70
    world.write(task("sleep 50", 'timeout = "1m"'))
    assert run(world).code == 0
    world.edit("sleep 50", "sleep 500")
    assert run(world).code == 124


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image", "said"),
    [("fatal", "ended as ERROR"), ("unpullable", "ended as EXITED"), ("crash", "never began"), ("stuck", "is still")],
)
def test_a_pod_that_does_not_start_is_removed(world, image, said):
    world.write(task(image=f"acme/{image}:v1"))
    result = run(world, "--wait-timeout", "1m")
    assert result.code == 3
    assert said in result.err


@pytest.mark.slow
def test_a_pod_that_stops_or_goes_without_a_verdict_is_a_failure(world):
    world.write(task("sleep 5000"))
    world.on("GET", "/v2/pods/[^/]+", edited(lambda pod: pod.update(status="EXITED")), times=None)
    assert "ended as EXITED" in run(world).err
    world.heal()
    world.on("GET", LOGS, lambda request, forward: world.sandbox.call("DELETE", request.url.path[:-5]) and forward())
    assert "was deleted" in run(world).err


@pytest.mark.sampled(1)
@pytest.mark.parametrize("status", [403, 404])
def test_a_log_that_cannot_be_read_does_not_leave_the_pod_running(world, status):
    world.write(task())
    world.on("GET", LOGS, refuse(status), times=None)
    assert run(world, "--wait-timeout", "30s").code == 3


def test_a_create_whose_answer_is_lost_runs_once(world):
    world.write(task())
    world.on("POST", "/v2/pods", lost)
    assert (run(world).code, len(creates(world))) == (0, 1)


@pytest.mark.slow
def test_a_twin_from_a_resent_create_is_removed(world):
    world.settings.list_lag = 15
    world.write(task("sleep 60"))
    world.on("POST", "/v2/pods", lost)
    assert (run(world).code, len(creates(world))) == (0, 2)


def test_a_create_that_stays_in_doubt_is_said_and_kept(world):
    world.write(task())
    world.on("POST", "/v2/pods", refuse(500), times=None)
    result = run(world)
    assert result.code == 4
    assert "may have been created" in result.err
    assert [intent["action"] for intent in world.state()["pending"]] == ["create"]


@pytest.mark.parametrize(("command", "code"), [("true", 5), ("exit 9", 9)])
def test_a_pod_that_cannot_be_removed_is_named_with_its_cost(world, command, code):
    world.deploy(ENDPOINT + task(command))
    world.on("DELETE", ".*", refuse(500), times=None)
    result, pod = world.run("run", "train"), world.one("pod")
    assert result.code == code
    assert f"({pod['id']}) was not removed. It costs ${pod['cost']:.2f} an hour" in result.err
    world.heal()
    world.ok(*result.err.rpartition("run: rpctl ")[2].split(), "--yes")
    assert (world.all("pod"), len(world.all("endpoint"))) == ([], 1)


def test_the_work_of_an_unfinished_apply_is_not_lost(world):
    world.write(ENDPOINT + task())
    world.on("POST", "/v2/serverless", lost)
    world.on(
        "GET", "/v2/serverless", lambda request, forward: problem(500, "down") if world.writes else forward(), None
    )
    assert world.run("apply", "--yes").code == 4
    world.heal()
    assert run(world).code == 0
    assert world.state()["resources"]["endpoint.api"]["id"] == world.one("endpoint")["id"]


@pytest.mark.sampled(1)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_the_pod(world, start, number):
    world.write(task("sleep 5000"))
    running = start("run", "task.train")
    running.sees("task started")
    assert (running.end(number), world.all("pod")) == (130, [])


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_create_is_written_ahead(world, start, number):
    world.write(task("sleep 5000"))

    def signal_before_the_answer(request, forward):
        response = forward()
        running.process.send_signal(number)
        return response

    world.on("POST", "/v2/pods", signal_before_the_answer)
    running = start("run", "task.train")
    running.end()
    if number == signal.SIGKILL:
        (left,), pod = world.ok("status", "--json").json()["leftovers"], world.one("pod")
        assert (left["address"], left["id"], left["hourly_cost"]) == ("task.train", pod["id"], pod["cost"])
        world.ok("destroy", "--yes")
    assert world.all("pod") == []


@pytest.mark.slow
def test_running_tasks_hold_no_lock(world, start):
    world.write(ENDPOINT + task("sleep 5000"))
    both = [start("run", "task.train") for _ in range(2)]
    for running in both:
        running.sees("task started")
    world.apply()
    assert len(world.state()["tasks"]) == len(world.all("pod")) == 2
    assert "task started" in world.ok("logs", "task.train").out
    assert [running.end(signal.SIGINT) for running in both] == [130, 130]
    assert (world.all("pod"), world.state().get("tasks"), world.changes()) == ([], None, {})


def test_it_works_on_the_sandbox(world):
    world.write(task("exit 8"))
    assert world.run("run", "task.train", "--sandbox").code == 8
