"""`restart` wipes the disk of a pod only if the user has named the pod or has seen it on a list."""

import io
import shlex

import pytest

from tests.commands.helpers import ENDPOINT, POD

USES = 'env.T = "${secret.t.ref}"\n'
STACK = '[secret.t]\nvalue = "${env.TOKEN}"\n' + ENDPOINT + USES + POD + USES + "count = 2\n"


@pytest.fixture(autouse=True)
def rotated(world):
    world.env(TOKEN="first-value")
    world.deploy(STACK)
    world.clock.sleep(30)
    world.edit_live("secret.t", value="from-the-console")
    world.clock.sleep(30)


def answer(world, text, meanwhile=lambda: None):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            meanwhile()
            return text

    world.patch.setattr("sys.stdin", Terminal())


def restarted(world):
    return sorted(sent.path.split("/")[3] for sent in world.writes)


def ids(world, *addresses):
    return sorted(world.live(address)["id"] for address in addresses)


def advised(world, *addresses):
    (line,) = [line for line in world.ok("status", *addresses).out.splitlines() if "rpctl restart" in line]
    return shlex.split(line.partition("rpctl ")[2])


@pytest.mark.sampled(1)
@pytest.mark.parametrize("words", [["--stale"], ["*"], ["pod.*"], ["pod.bo?[0]"], ["pod.box[0]", "pod.box[*]"]])
def test_nothing_is_restarted_without_a_yes(world, words):
    result = world.run("restart", *words)
    assert (result.code, world.writes, "--yes" in result.err) == (1, [], True)
    assert f"pod.box[0] ({world.live('pod.box[0]')['id']})" in result.out and "container disk" in result.out
    answer(world, "n\n")
    assert "Cancelled" in world.refused("restart", *words)
    assert "container disk" in world.ok("restart", *words, "--yes").out
    assert world.live("pod.box[0]")["id"] in restarted(world)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("words", [["pod.box[1]"], ["box[1]"], ["pod.box"], ["box", "--stale"], ["endpoint.*"]])
def test_named_pods_and_endpoints_need_no_question(world, words):
    world.ok("restart", *words)
    assert restarted(world)


def test_the_advice_of_status_gets_rid_of_the_old_secret(world):
    answer(world, "y\n")
    world.ok(*advised(world))
    assert restarted(world) == ids(world, "endpoint.api", "pod.box[0]", "pod.box[1]")
    assert "old value" not in world.ok("status").out


def test_the_advice_for_a_part_of_the_stack_restarts_only_that_part(world):
    world.ok(*advised(world, "api", "secret.t"))
    assert restarted(world) == ids(world, "endpoint.api")


def test_status_advises_no_restart_that_a_lock_would_refuse(world):
    world.edit_live("pod.box[0]", locked=True)
    said = world.ok("status", "pod.box[0]").out
    assert "unlock pod.box[0] first" in said and "rpctl restart" not in said
    world.edit_live("pod.box[0]", locked=False)
    world.ok(*advised(world, "pod.box[0]"))
    assert restarted(world) == ids(world, "pod.box[0]")


@pytest.mark.slow
def test_the_question_holds_no_lock_and_what_appears_meanwhile_is_left_alone(world):
    def colleague():
        world.edit("count = 2", "count = 3")
        world.ok("apply", "--yes", "--target", "pod.box[2]")
        world.requests = []

    answer(world, "y\n", colleague)
    world.ok("restart", "*")
    assert restarted(world) == ids(world, "endpoint.api", "pod.box[0]", "pod.box[1]")


def test_a_pod_that_was_not_on_the_list_is_not_restarted_and_is_named(world):
    world.edit_live("pod.box[1]", locked=True)
    answer(world, "y\n", lambda: world.edit_live("pod.box[1]", locked=False))
    result = world.run("restart", "pod.*")
    assert (result.code, restarted(world), "pod.box[1]" in result.err) == (3, ids(world, "pod.box[0]"), True)


def test_a_lock_from_the_console_is_never_lifted(world):
    world.edit_live("pod.box[0]", locked=True)
    assert "unlock it in the Runpod console" in world.refused("restart", "pod.box[0]", "--yes")
    world.edit_live("pod.box[0]", locked=False)
    world.ok("restart", "pod.box[0]")


def test_without_a_state_it_does_not_claim_that_nothing_is_stale(world):
    world.state_path().unlink()
    assert "has no state" in world.refused("restart", "--stale")
