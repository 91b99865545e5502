"""`rpctl plan` sends its requests early, but only for a valid stack and only once it has fetched the state."""

from collections import Counter

from runpod_iac._state.stores.local import LocalStore
from runpod_iac._threads import ThreadPool

ENDPOINT = '[endpoint.api]\nimage = "acme/api:1"\ngpu = "ADA_24"\n'
VOLUME = '[volume.models]\nsize = 10\ndata_center = "EU-RO-1"\nprotect = false\n'


def test_no_request_is_sent_twice(world):
    world.deploy(ENDPOINT + VOLUME)
    assert world.changes() == {}
    counts = Counter(sent.path for sent in world.requests)
    assert counts["/v2/serverless"] == 1 and set(counts.values()) == {1}


def test_a_kind_that_only_the_state_has_is_read_too(world):
    world.deploy(ENDPOINT + VOLUME)
    world.write(ENDPOINT)
    assert world.changes()["volume.models"]["action"] == "delete"


def test_the_state_is_fetched_before_any_read_starts(world):
    world.deploy(ENDPOINT)
    order, read, submit = [], LocalStore.read, ThreadPool.submit
    world.patch.setattr(LocalStore, "read", lambda store: (read(store), order.append("state"))[0])
    world.patch.setattr(ThreadPool, "submit", lambda *arguments: order.append("Runpod") or submit(*arguments))
    world.ok("plan")
    assert order[:2] == ["state", "Runpod"] and order.count("state") == 1


def test_an_invalid_stack_spends_no_request(world):
    world.write(ENDPOINT + "workers = { min = 2, max = 1 }\n")
    assert "is above `workers.max`" in world.refused("plan")
    assert world.requests == []


def test_a_damaged_state_is_still_what_the_plan_reports(world):
    world.deploy(ENDPOINT)
    world.state_path().write_text("{")
    assert "is damaged" in world.refused("plan")
