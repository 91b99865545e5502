"""The order of an apply's writes. Keys are chosen so that the order of the file would be the wrong one."""

import threading

from tests.apply.faults import meanwhile
from tests.apply.stacks import ENDPOINT, IN_ORDER, endpoint, failing, pod, template, volume


def writes(rig, text):
    """Apply, and give each write as its method and the key of its resource."""
    keys = {record["id"]: address.partition(".")[2] for address, record in rig.state()["resources"].items()}
    rig.write(text)
    result = rig.run(*IN_ORDER)
    assert result.code == 0, result.text
    return [
        f"{sent.method} {keys.get(sent.path.rpartition('/')[2]) or sent.body['name'].split('-')[1]}"
        for sent in rig.writes
    ]


def test_what_is_deleted_first_goes_before_what_it_uses_and_comes_back_after_it(rig):
    def stack(gpu):
        needs = {"a": [], "b": ["pod.a"], "c": ["pod.b"]}
        return "".join(pod(key, gpu=gpu, delete_first=True, depends_on=needs[key]) for key in needs)

    rig.deploy(stack("A40"))
    assert writes(rig, stack("L4")) == ["DELETE c", "DELETE b", "DELETE a", "POST a", "POST b", "POST c"]


def test_a_delete_first_waits_for_every_write_that_can_be_undone(rig):
    rig.deploy(template("base") + pod("a", delete_first=True, depends_on=["template.base"]))
    edited = template("base") + pod("a", gpu="L4", delete_first=True, depends_on=["template.base"])
    edited += template("b", depends_on=["pod.a"]) + template("y") + template("z", depends_on=["template.y"])
    assert writes(rig, edited) == ["POST y", "POST z", "DELETE a", "POST a", "POST b"]


def test_a_one_way_update_waits_too_and_order_carries_through_what_does_not_change(rig):
    middle = template("m", depends_on=["volume.a"])
    rig.deploy(volume("a") + middle)
    edited = volume("a", size=20) + middle + template("b", depends_on=["template.m"])
    edited += template("y") + template("z", depends_on=["template.y"])
    assert writes(rig, edited) == ["POST y", "POST z", "PATCH a", "POST b"]


def test_a_write_waits_until_what_it_needs_has_started(rig):
    rig.deploy(template())
    edited = template() + pod("a", image="acme/unpullable:1") + template("b", depends_on=["pod.a"])
    rig.write(edited)
    assert rig.run(*IN_ORDER).code == 3
    assert [sent.method for sent in rig.writes] == ["POST", "DELETE"]


def test_quota_is_freed_by_one_update_when_nothing_has_to_come_before_it(rig):
    chain = template("first") + template(depends_on=["template.first"])
    rig.deploy(chain + endpoint("a", workers__max=2) + endpoint("b", workers__max=8, depends_on=["template.base"]))
    lowered = endpoint("b", workers__max=4, image="acme/api:2", depends_on=["template.base"])
    assert writes(rig, chain + endpoint("a", workers__max=6) + lowered) == ["PATCH b", "PATCH a"]


def test_an_update_that_follows_the_one_that_needs_its_quota_lowers_its_workers_ahead(rig):
    middle = template("m", depends_on=["endpoint.a"])
    rig.deploy(endpoint("a", workers__max=2) + middle + endpoint("b", workers__max=8, depends_on=["template.m"]))
    before = rig.objects()
    edited = endpoint("a", workers__max=6) + middle
    edited += endpoint("b", workers__max=4, image="acme/api:2", depends_on=["template.m"])
    rig.write(edited + failing("endpoint.b"))
    assert (rig.run(*IN_ORDER).code, rig.objects()) == (3, before)
    assert writes(rig, edited) == ["PATCH b", "PATCH a", "PATCH b"]
    assert (rig.writes[0].body["workers"]["max"], "image" in rig.writes[0].body) == (4, False)
    assert rig.changes() == {}


def test_the_rest_of_an_update_never_overlaps_with_lowering_its_workers(rig):
    rig.deploy(endpoint("a", workers__max=2) + endpoint("b", workers__max=8))
    second_has_come, overlapped = threading.Event(), []
    rig.on("PATCH", ENDPOINT, meanwhile(lambda: overlapped.append(second_has_come.wait(0.2))))
    rig.on("PATCH", ENDPOINT, meanwhile(second_has_come.set))
    lowered = endpoint("b", workers__max=4, image="acme/api:2", depends_on=["template.base"])
    rig.deploy(template() + endpoint("a", workers__max=6) + lowered)
    assert overlapped == [False]


def test_an_endpoint_that_leaves_is_scaled_to_zero_before_its_quota_is_taken(rig):
    rig.deploy(endpoint("z", workers__max=8) + template("old"))
    assert writes(rig, endpoint("a", workers__max=8))[:2] == ["PATCH z", "POST a"]
    assert [sent.method for sent in rig.writes[2:]] == ["DELETE", "DELETE"]


def test_a_delete_first_frees_quota_for_another_endpoint(rig):
    rig.deploy(endpoint("z", workers__max=8, delete_first=True))
    smaller = endpoint("z", workers__max=2, delete_first=True, type="load-balancer")
    order = writes(rig, endpoint("a", workers__max=8) + smaller)
    assert (order[0], sorted(order[1:])) == ("DELETE z", ["POST a", "POST z"])
