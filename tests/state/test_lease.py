import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runpod_iac._clock import SkippingClock
from runpod_iac._errors import LockedError, LockLostError, StateError
from runpod_iac._state.stores.s3.store import S3Store
from tests.state.waiting import eventually, raises
from tests.support.ports import free_port
from tests.support.s3 import environ_for

SHORT = {"RPCTL_LEASE_SECONDS": "3"}
LOCK = "chat/prod.lock"
DAY = 86_400


def open_store(s3, clock=None, **variables):
    return S3Store(s3.url, "chat", "prod", s3.environ | variables, clock)


def patiently(store):
    return store.lock(60, lambda holder: None)


def lock_at_once(store):
    with store.lock(0, pytest.fail):
        pass


@pytest.mark.slow
def test_a_living_holder_outlasts_its_lease(s3):
    holder = open_store(s3, **SHORT)
    with holder.lock(0, pytest.fail):
        with pytest.raises(LockedError, match="about 3 seconds"), open_store(s3).lock(6, lambda holder: None):
            pass
        holder.write(b"one")


@pytest.mark.slow
@pytest.mark.parametrize(("holder_ahead", "newcomer_ahead"), [(-DAY, DAY), (DAY, -DAY)])
def test_expiry_goes_by_the_stores_clock_even_for_a_newcomer_that_will_not_wait(
    s3, spawn, holder_ahead, newcomer_ahead
):
    script = f"""
        from runpod_iac._clock import SkippingClock
        with S3Store(place, "chat", "prod", environ, SkippingClock({holder_ahead})).lock(0, print):
            input("holding\\n")
    """
    holder = spawn(script, s3.url, s3.environ | SHORT)
    assert holder.hear() == "holding"

    def newcomer_is_refused():
        return raises(LockedError, lambda: lock_at_once(open_store(s3, SkippingClock(newcomer_ahead))))

    assert newcomer_is_refused()
    holder.kill()
    eventually(lambda: not newcomer_is_refused())


@pytest.mark.slow
def test_a_stopped_holder_that_wakes_can_do_nothing(s3, spawn):
    script = """
        with store.lock(0, print):
            store.write(b"one")
            input("holding\\n")
            late = lambda: store.write(b"late"), lambda: store.write_revision("1", b""), store.retire, store.ensure_held
            for action in late:
                try:
                    action()
                except LockLostError:
                    print("refused")
    """
    holder = spawn(script, s3.url, s3.environ | SHORT)
    assert holder.hear() == "holding"
    holder.send_signal(signal.SIGSTOP)
    successor = open_store(s3)
    with patiently(successor):
        holder.send_signal(signal.SIGCONT)
        holder.go_on()
        assert (holder.stdout.read().split(), holder.wait()) == (["refused"] * 4, 0)
        assert s3.get("chat/prod.json") == b"one"
        assert raises(LockedError, lambda: lock_at_once(open_store(s3)))
        successor.write(b"two")


@pytest.mark.slow
@pytest.mark.parametrize(("stalled_at", "inherited"), [(".lock", b"one"), (".json", b"two")])
def test_a_request_that_arrives_after_a_takeover_changes_nothing(s3, relay, stalled_at, inherited):
    """The successor has read the state but not written it, so the state's own ETag would let the request through."""
    stalled, wake = threading.Event(), threading.Event()

    def stall(request):
        if request.puts(stalled_at) and (stalled_at == ".json" or json.loads(request.body)["pending"]):
            stalled.set()
        if stalled.is_set():
            wake.wait(60)

    holder, successor = relay.open(**SHORT), open_store(s3)
    with holder.lock(0, pytest.fail), ThreadPoolExecutor() as pool:
        holder.write(b"one")
        relay.interfere = stall
        late_write = pool.submit(holder.write, b"two")
        assert stalled.wait(60)
        with patiently(successor):
            assert successor.read() == inherited
            wake.set()
            late_write.exception()
            assert successor.read() == inherited
            assert raises(LockLostError, holder.ensure_held)
            successor.write(b"three")
    assert (s3.get("chat/prod.json"), s3.get("chat/prod.json.backup")) == (b"three", inherited)


@pytest.mark.slow
def test_a_holder_whose_clocks_missed_the_takeover_writes_nothing(s3):
    holder = open_store(s3)
    with holder.lock(0, pytest.fail):
        holder.write(b"one")
        taken = json.dumps(json.loads(s3.get(LOCK)) | {"token": "theirs", "user": "ada", "pending": None}).encode()
        s3.put(LOCK, taken)
        with pytest.raises(LockLostError, match=r"ada@.* took it over"):
            holder.write(b"late")
    assert (s3.get("chat/prod.json"), s3.get(LOCK)) == (b"one", taken)


def test_a_suspend_is_noticed_without_the_network(relay):
    clock = SkippingClock()
    store = relay.open(clock)
    with store.lock(0, pytest.fail):
        relay.interfere = lambda request: (None, "")
        store.ensure_held()
        clock.ahead += 21
        assert raises(LockLostError, store.ensure_held)
        clock.ahead -= 21
        assert raises(LockLostError, store.ensure_held)


@pytest.mark.slow
def test_failing_renewals_lose_the_lock_and_leaving_it_is_quiet(relay):
    store = relay.open(**SHORT)
    with store.lock(0, pytest.fail):
        relay.interfere = lambda request: (503, "SlowDown")
        eventually(lambda: raises(LockLostError, store.ensure_held))


@pytest.mark.slow
def test_a_short_outage_does_not_lose_the_lock(s3, relay):
    refused = []
    store = relay.open(RPCTL_LEASE_SECONDS="9")
    with store.lock(0, pytest.fail):
        relay.interfere = lambda request: refused.append(request) or (403, "AccessDenied")
        eventually(lambda: len(refused) > 1)
        before = s3.get(LOCK)
        relay.heal()
        eventually(lambda: s3.get(LOCK) != before)
        store.write(b"one")


# MinIO lets If-Match pass on a missing object, so there the holder just puts its lease back.
@pytest.mark.parametrize("s3", ["moto"], indirect=True)
def test_a_deleted_lease_is_lost(s3):
    store = open_store(s3)
    with store.lock(0, pytest.fail):
        s3.client.delete_object(Bucket=s3.bucket, Key=f"{s3.prefix}/{LOCK}")
        with pytest.raises(LockLostError, match="deleted"):
            store.write(b"one")
    assert s3.keys() == []


@pytest.mark.sampled(1)
@pytest.mark.parametrize("damage", [b"", b"[]", b'{"released": true}', b"\xff"])
def test_a_damaged_lease_counts_as_held(s3, damage):
    s3.put(LOCK, damage)
    with pytest.raises(LockedError, match=r"(?s)another run.*about 30 seconds"):
        lock_at_once(open_store(s3))


@pytest.mark.parametrize("seconds", ["0", "1", "30s", "601"])
def test_a_bad_lease_length_is_refused(seconds):
    with pytest.raises(StateError, match="RPCTL_LEASE_SECONDS"):
        S3Store("s3://bucket", "chat", "prod", environ_for(free_port()) | {"RPCTL_LEASE_SECONDS": seconds})
