"""The lease on a git remote: takeovers, late pushes and lost answers."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from runpod_iac._clock import Clock
from runpod_iac._errors import LockedError, LockLostError, StateError
from tests.state.waiting import eventually, raises
from tests.support.git import STATE_REF, git
from tests.support.lease_clock import LeaseClock

DAY = 86_400
DIGEST = "d" * 64


def taking_over(store):
    return store.lock(0, lambda holder: None)


def take_over(origin):
    lock = json.loads(origin.get("lock.json")) | {"token": "theirs", "user": "ada"}
    origin.put({"state.json": b"theirs", "lock.json": json.dumps(lock).encode()})


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("timeout", "waits"), [(0, 60), (30, 60), (100, 100)])
def test_a_living_holder_is_watched_for_its_own_lease_or_a_longer_timeout(on_disk, timeout, waits):
    holder = on_disk.open(clock=LeaseClock(ahead=-DAY))
    clock = LeaseClock(lambda: holder.write(b"alive"), ahead=DAY)
    newcomer = on_disk.open(lease=2, clock=clock)
    with holder.lock(0, pytest.fail):
        with pytest.raises(LockedError, match="watching it for 60 s"), newcomer.lock(timeout, lambda holder: None):
            pass
        assert clock.passed == waits


@pytest.mark.parametrize("ahead", [-DAY, DAY])
def test_a_silent_holder_is_replaced_after_one_lease_whatever_the_clocks_say(on_disk, ahead):
    clock, told = LeaseClock(ahead=-ahead), []
    with (
        on_disk.open(clock=LeaseClock(ahead=ahead)).lock(0, pytest.fail),
        on_disk.open(clock=clock).lock(0, told.append),
    ):
        assert clock.passed == 60
    assert len(told) == 1 and "no life for 60 s" in told[0]


@pytest.mark.slow
def test_an_idle_holder_renews_in_real_time(hosted):
    with hosted.open(lease=2, clock=Clock()).lock(0, pytest.fail):
        eventually(lambda: len(hosted.server.pushes) > 2)


def test_a_long_wait_costs_three_pushes_a_minute(on_disk, monkeypatch):
    """The thread's loop runs here, with waits that move the clock."""
    clock = LeaseClock(step=0)
    store = on_disk.open(clock=clock)
    with store.lock(0, pytest.fail), monkeypatch.context() as patch:
        patch.setattr(store._lease._released, "wait", lambda seconds: clock.sleep(seconds) or clock.passed > 120)
        store._lease._keep_renewing()
        assert git(on_disk.path, "rev-list", "--count", STATE_REF) == b"7\n"


def write_once(store):
    with store.lock(0, lambda holder: None):
        store.write(b"one")


def test_an_edit_that_may_be_lost_does_not_watch(on_disk):
    other = on_disk.open(clock=LeaseClock(pytest.fail))
    with on_disk.open().lock(0, pytest.fail), pytest.raises(LockedError), other.lock_if_free(0):
        pass


@pytest.mark.slow
def test_a_stopped_holder_that_wakes_can_do_nothing(origin, spawn):
    script = """
        from runpod_iac._clock import SkippingClock
        store = GitStore(Path(place), "origin", "chat", "prod", environ, clock := SkippingClock())
        with store.lock(0, print):
            store.write(b"one")
            input("holding\\n")
            clock.ahead += 600
            for action in (
                lambda: store.write(b"late"),
                lambda: store.write_soon(b"late"),
                lambda: store.write_revision("1", b""),
                lambda: store.write_bundle("d" * 64, b""),
                store.retire,
                store.ensure_held,
            ):
                try:
                    action()
                except LockLostError:
                    print("refused")
    """
    holder = spawn(script, origin.folder, {"RPCTL_LEASE_SECONDS": "600"})
    assert holder.hear() == "holding"
    holder.send_signal(signal.SIGSTOP)
    successor = origin.open(clock=LeaseClock(step=600))
    with taking_over(successor):
        before = origin.refs()
        holder.send_signal(signal.SIGCONT)
        holder.go_on()
        assert (holder.stdout.read().split(), holder.wait()) == (["refused"] * 6, 0)
        assert (origin.refs(), successor.read()) == (before, b"one")
        successor.write(b"two")


@pytest.mark.slow
def test_a_push_that_arrives_after_a_takeover_changes_nothing(hosted):
    """The successor has not written the state, and git's own check in the client has already passed."""
    stalled, wake = threading.Event(), threading.Event()

    def stall(request):
        if request.is_push and not stalled.is_set():
            stalled.set()
            wake.wait(60)

    holder, successor = hosted.open(), hosted.open()
    with holder.lock(0, pytest.fail), ThreadPoolExecutor() as pool:
        holder.write(b"one")
        hosted.server.interfere = stall
        late_write = pool.submit(holder.write, b"two")
        assert stalled.wait(60)
        with taking_over(successor):
            before = hosted.refs()
            wake.set()
            assert isinstance(late_write.exception(), LockLostError)
            assert (hosted.refs(), successor.read()) == (before, b"one")
            successor.write(b"three")
    assert (hosted.get(), hosted.get("state.json.backup")) == (b"three", b"one")


@pytest.mark.slow
def test_of_two_runs_that_found_the_lock_free_the_slower_one_waits(hosted):
    faster = hosted.open()
    with ExitStack() as locks:

        def overtake(request):
            if request.is_push:
                hosted.server.heal()
                locks.enter_context(faster.lock(0, pytest.fail))

        hosted.server.interfere = overtake
        with pytest.raises(LockedError), hosted.open().lock_if_free(0):
            pass
        faster.write(b"one")


def test_a_holder_whose_clocks_missed_the_takeover_writes_nothing(origin):
    holder = origin.open()
    with holder.lock(0, pytest.fail):
        take_over(origin)
        before = origin.refs()
        with pytest.raises(LockLostError, match=r"ada@.* took it over"):
            holder.write(b"late")
    assert origin.refs() == before


@pytest.mark.slow
def test_a_replaced_holder_deletes_no_bundle(origin):
    holder = origin.open()
    holder.write_bundle(DIGEST, b"code")
    with holder.lock(0, pytest.fail):
        holder.delete_bundle(DIGEST)
        take_over(origin)
        before = origin.refs()
    assert origin.refs() == before and len(before) == 2


def test_a_deleted_ref_is_a_lost_lock(origin):
    store = origin.open()
    with store.lock(0, pytest.fail):
        git(origin.path, "update-ref", "-d", STATE_REF)
        with pytest.raises(LockLostError, match="deleted"):
            store.write(b"one")
    assert origin.refs() == {}


@pytest.mark.sampled(1)
@pytest.mark.parametrize("meanwhile", ["nothing", "takeover", "outage"])
def test_after_a_suspend_only_a_push_proves_the_lock(hosted, meanwhile):
    clock = LeaseClock()
    store = hosted.open(clock=clock)
    with store.lock(0, pytest.fail):
        if meanwhile == "takeover":
            take_over(hosted)
        if meanwhile == "outage":
            hosted.server.interfere = lambda request: 0
        store.ensure_held()
        clock.ahead += 51
        assert raises(LockLostError, store.ensure_held) == (meanwhile != "nothing")
        clock.ahead -= 51
        hosted.server.heal()
        assert raises(LockLostError, store.ensure_held) == (meanwhile != "nothing")


def test_failing_renewals_lose_the_lock_and_leaving_it_is_quiet(hosted):
    store = hosted.open(clock=(clock := LeaseClock()))
    with store.lock(0, pytest.fail):
        hosted.server.interfere = lambda request: 503
        clock.passed += 51
        with pytest.raises(LockLostError, match="no renewal for 51 s"):
            store.ensure_held()


@pytest.mark.slow
def test_a_short_outage_does_not_lose_the_lock_and_a_renewal_carries_a_write_that_lags(hosted):
    refused = []
    store = hosted.open(lease=2, clock=(clock := LeaseClock()))
    with store.lock(0, pytest.fail):
        store.write(b"one")
        store.write(b"two")
        hosted.server.interfere = lambda request: refused.append(request) or 403
        store.write_soon(b"three")
        clock.passed += 1
        eventually(lambda: len(refused) > 1)
        assert hosted.get() == b"two"
        hosted.server.heal()
        eventually(lambda: hosted.get() == b"three")
        store.write(b"four")


@pytest.mark.slow
@pytest.mark.parametrize("answer", [0, 502])
def test_a_push_whose_answer_is_lost_is_resolved_by_reading(hosted, answer):
    def lose_the_answer(request):
        return (hosted.server.forward(request) and answer) if request.is_push else None

    hosted.server.interfere = lose_the_answer
    store = hosted.open()
    with store.lock(0, pytest.fail):
        store.write(b"one")
        store.write_bundle(DIGEST, b"code")
        store.write(b"two")
    assert len(hosted.server.pushes) == 5
    assert (hosted.get(), hosted.get("state.json.backup"), store.read_bundle(DIGEST)) == (b"two", b"one", b"code")
    assert json.loads(hosted.get("lock.json"))["released"]


@pytest.mark.slow
def test_a_push_that_never_arrived_is_sent_again(hosted):
    hosted.server.interfere = lambda request: 0 if request.is_push and len(hosted.server.pushes) % 2 else None
    write_once(hosted.open())
    assert (hosted.get(), len(hosted.server.pushes)) == (b"one", 6)


@pytest.mark.slow
def test_a_write_that_failed_and_lands_later_does_not_cost_the_lock(hosted):
    store, server = hosted.open(), hosted.server
    with store.lock(0, pytest.fail):
        server.interfere = lambda request: 0 if request.is_push else None
        with pytest.raises(StateError, match="Cannot write the state to the git remote origin"):
            store.write(b"one")
        server.heal()
        server.forward(server.pushes[-1])
        assert hosted.get() == b"one"
        store.write(b"two")
    assert hosted.get() == b"two"


def test_a_write_that_failed_is_not_sent_with_the_release(hosted):
    store = hosted.open()
    with store.lock(0, pytest.fail):
        store.write(b"one")
        hosted.server.interfere = lambda request: 503
        with pytest.raises(StateError):
            store.write(b"two")
        hosted.server.heal()
    assert hosted.get() == b"one"


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"released": true}', b"\xff", b'{"seconds": 0}'])
def test_a_damaged_lock_counts_as_held(on_disk, damage):
    on_disk.put({"lock.json": damage})
    with pytest.raises(LockedError, match=r"(?s)another run.*for 60 s"), on_disk.open().lock_if_free(0):
        pass


def test_a_bad_lease_length_is_refused(on_disk):
    with pytest.raises(StateError, match=r"(?s)RPCTL_LEASE_SECONDS.*unset it for 60"):
        on_disk.open(lease="30s")
