"""Kills, and a local state that cannot be written or read."""

import errno
import json
import os
import shutil

import pytest

from tests.apply.faults import kill_after_effect, meanwhile
from tests.apply.rig import KILLED, assert_all_tracked
from tests.apply.stacks import APPLY, IN_ORDER, POD, PODS, TEMPLATE, TEMPLATES, endpoint, failing, pod, template

HUNDRED = "".join(template(f"t{n}") for n in range(100))


class Disk:
    """Fails every write of a file while `error` is set."""

    def __init__(self, rig):
        self.error = None
        rig.patch.setattr(os, "fsync", self._sync)

    def _sync(self, descriptor):
        if self.error:
            raise OSError(self.error, os.strerror(self.error))

    def filling_up(self):
        return meanwhile(lambda: setattr(self, "error", errno.ENOSPC))


@pytest.fixture
def disk(rig):
    return Disk(rig)


@pytest.fixture
def killed_halfway(rig):
    rig.skip_wire_checks()
    rig.write(HUNDRED)
    rig.at_write(49, kill_after_effect)
    assert rig.run(*IN_ORDER) is KILLED
    return rig


def test_after_a_kill_the_plan_tells_the_truth_and_writes_nothing(killed_halfway):
    rig, stored = killed_halfway, killed_halfway.state_path().read_bytes()
    made = {each["name"].replace("app-", "template.") for each in rig.all("template")}
    changes = rig.changes()
    assert len(made) == len(changes) == 50
    assert made.isdisjoint(changes)
    assert (rig.writes, rig.state_path().read_bytes()) == ([], stored)


def test_after_a_kill_the_next_apply_finishes_the_job(killed_halfway):
    killed_halfway.apply()
    assert (len(killed_halfway.writes), len(killed_halfway.all("template"))) == (50, 100)
    assert_all_tracked(killed_halfway)


def test_after_a_kill_a_destroy_leaves_nothing(killed_halfway):
    killed_halfway.ok("destroy", "--yes")
    assert killed_halfway.objects() == {}


def test_what_a_killed_run_made_is_deleted_once_the_stack_drops_it(killed_halfway):
    killed_halfway.deploy("")
    assert killed_halfway.objects() == {}


def test_what_a_killed_run_made_is_found_though_listings_lag(rig):
    rig.settings.list_lag = 8
    rig.write(pod())
    rig.at_write(0, kill_after_effect)
    assert rig.run(*APPLY) is KILLED
    rig.apply()
    assert (rig.writes, len(rig.all("pod"))) == ([], 1)


def test_an_env_key_that_a_killed_run_added_is_still_owned(rig):
    rig.deploy(endpoint())
    before = rig.objects()
    rig.write(endpoint(env__NEW="1"))
    rig.at_write(0, kill_after_effect)
    assert rig.run(*APPLY) is KILLED
    rig.deploy(endpoint())
    assert rig.objects() == before


@pytest.mark.sampled(2)
@pytest.mark.parametrize("word", ["crash", "exits", "stuck", "unpullable", "fatal"])
def test_a_pod_that_failed_to_start_while_nobody_waited_is_put_right(rig, word):
    rig.write(pod(image=f"acme/{word}:1"))
    rig.on("GET", POD, kill_after_effect)
    assert rig.run(*APPLY) is KILLED
    rig.clock.sleep(60)
    rig.deploy(pod())
    assert (rig.one("pod")["status"], rig.one("pod")["image"]) == ("RUNNING", "acme/box:1")


@pytest.mark.parametrize(("error", "remedy"), [(errno.ENOSPC, "Free some space"), (errno.EROFS, "writable")])
def test_nothing_is_sent_if_the_write_ahead_fails(rig, disk, error, remedy):
    rig.deploy(template())
    stored = rig.state_path().read_bytes()
    rig.write(template(image="acme/base:2") + pod())
    disk.error = error
    assert remedy in rig.refused()
    assert rig.state_path().read_bytes() == stored


def test_a_disk_that_fills_before_a_wait_ends_in_a_rollback(rig, disk):
    rig.write(pod())
    rig.on("POST", PODS, disk.filling_up())
    result = rig.run(*APPLY)
    assert (result.code, rig.objects()) == (3, {})
    assert "No space left" in result.err
    disk.error = None
    rig.apply()
    assert_all_tracked(rig)


def test_a_failed_commit_leaves_the_deployment_for_the_next_apply_to_record(rig, disk):
    rig.deploy(template("old"))
    rig.write(template("new"))
    rig.on("POST", TEMPLATES, disk.filling_up())
    result = rig.run(*APPLY)
    assert (result.code, len(rig.all("template"))) == (4, 2)
    assert "Deployed, but not recorded." in result.err
    disk.error = None
    rig.apply()
    assert [each.method for each in rig.writes] == ["DELETE"]
    assert_all_tracked(rig)


def test_a_disk_that_fills_during_the_clean_up_loses_nothing(rig, disk):
    rig.deploy(template())
    rig.write("")
    rig.on("DELETE", TEMPLATE, disk.filling_up())
    assert rig.run(*APPLY).code == 5
    disk.error = None
    rig.apply()
    assert_all_tracked(rig)


def test_a_damaged_record_is_named(rig):
    rig.deploy(template() + endpoint())
    state = rig.state()
    state["resources"]["endpoint.api"]["id"] = 5
    rig.state_path().write_text(json.dumps(state))
    assert "`$.resources[...].id`, in endpoint.api" in rig.refused()


def test_a_torn_state_is_refused_and_its_backup_loses_nothing(rig):
    rig.deploy(template() + endpoint())
    torn = rig.state_path().read_bytes()[:200]
    rig.state_path().write_bytes(torn)
    assert "is damaged" in rig.refused()
    assert rig.state_path().read_bytes() == torn
    shutil.copy(f"{rig.state_path()}.backup", rig.state_path())
    rig.apply()
    assert rig.writes == []
    assert_all_tracked(rig)


def test_without_its_state_nothing_is_duplicated(rig):
    rig.deploy(endpoint() + pod())
    shutil.rmtree(rig.folder / ".rpctl")
    assert "--adopt" in rig.refused()
    rig.apply("--adopt")
    assert rig.writes == []


@pytest.mark.parametrize("write", [0, 2], ids=["doing", "undoing"])
def test_a_run_that_loses_its_lock_sends_nothing_more(rig, write):
    rig.write(template() + failing("template.base"))
    rig.at_write(write, meanwhile((rig.folder / ".rpctl" / "stack.default.lock").unlink))
    result = rig.run(*APPLY)
    assert (result.code, len(rig.writes)) == (4, write + 1)
    rig.deploy(template())
    assert_all_tracked(rig)


def test_a_destroy_touches_only_its_own_among_pages_of_others(rig):
    rig.settings.page_size = 2
    for n in range(5):
        rig.console("POST", TEMPLATES, {"name": f"theirs-{n}", "image": "theirs:1"})
    before = rig.objects()
    rig.deploy(template("a") + template("b") + template("c"))
    rig.ok("destroy", "--yes")
    assert rig.objects() == before
