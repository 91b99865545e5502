"""What the next run makes of a killed write that it cannot be sure of."""

from tests.apply.faults import kill_after_effect, kill_before_effect
from tests.apply.rig import KILLED, assert_all_tracked
from tests.apply.stacks import APPLY, ENDPOINTS, PODS, endpoint, pod, table


def killed(rig, text, fault=kill_after_effect):
    rig.write(text)
    rig.at_write(0, fault)
    assert rig.run(*APPLY) is KILLED


def test_of_two_lookalikes_of_a_killed_create_neither_is_taken_or_deleted(rig):
    killed(rig, pod())
    rig.console("POST", PODS, rig.writes[0].body)
    said = rig.refused("destroy", "--yes")
    assert "--adopt" in said and all(id in said for id in rig.objects())
    assert (rig.writes, len(rig.objects())) == ([], 2)


def test_the_object_that_a_killed_replacement_displaced_is_deleted_by_the_next_run(rig):
    rig.deploy(pod())
    killed(rig, pod(gpu="L4"))
    rig.apply()
    assert ([each.method for each in rig.writes], rig.one("pod")["gpu"]["id"]) == (["DELETE"], "NVIDIA L4")
    assert_all_tracked(rig)


def test_a_killed_update_of_an_object_that_has_gone_since_is_forgotten(rig):
    rig.deploy(endpoint())
    killed(rig, endpoint(image="acme/api:2"))
    rig.console("DELETE", f"{ENDPOINTS}/{rig.one('endpoint')['id']}")
    rig.apply()
    assert rig.one("endpoint")["image"] == "acme/api:2"
    assert_all_tracked(rig)


def test_a_killed_update_that_shows_only_after_a_restart_is_sent_again_either_way(rig):
    rig.deploy(pod())
    killed(rig, pod(global_networking=True), kill_before_effect)
    rig.deploy(pod())
    assert [each.method for each in rig.writes] == ["PATCH"]


def test_an_env_key_that_a_killed_run_removed_is_no_longer_owned(rig):
    rig.deploy(endpoint(env__A="1"))
    killed(rig, endpoint())
    rig.apply()
    rig.edit_live("endpoint.api", env={"A": "theirs"})
    assert rig.changes() == {}


def test_a_secret_that_a_killed_run_never_rotated_is_not_written_again(rig):
    secret = table("secret.token", value="${env.TOKEN}")
    rig.env(TOKEN="token-one")
    rig.deploy(secret)
    rig.env(TOKEN="token-two")
    killed(rig, secret, kill_before_effect)
    rig.env(TOKEN="token-one")
    rig.apply()
    assert rig.writes == []
