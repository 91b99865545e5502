"""The lease on a git remote: takeovers, late pushes and lost answers."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from runpod_iac._clock import SkippingClock
from runpod_iac._errors import LockedError, LockLostError, StateError
from tests.support.git import STATE_REF, git

SHORT = {"RPCTL_LEASE_SECONDS": "3"}
DAY = 86_400
DIGEST = "d" * 64


def patiently(store):
    return store.lock(60, lambda holder: None)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def raises(error, action):
    try:
        action()
    except error:
        return True
    return False


def take_over(origin):
    lock = json.loads(origin.get("lock.json")) | {"token": "theirs", "user": "ada"}
    origin.put({"state.json": b"theirs", "lock.json": json.dumps(lock).encode()})


def test_a_living_holder_outlasts_its_lease_even_if_the_newcomers_own_is_shorter(on_disk):
    holder = on_disk.open(lease=4)
    with holder.lock(0, pytest.fail):
        with pytest.raises(LockedError, match="watching it for 4 s"), on_disk.open(lease=2).lock(5, lambda _: None):
            pass
        holder.write(b"one")


@pytest.mark.parametrize("ahead", [-DAY, DAY])
def test_a_newcomer_that_will_not_wait_still_watches_one_lease_whatever_the_clocks_say(on_disk, spawn, ahead):
    script = f"""
        from runpod_iac._clock import SkippingClock
        with GitStore(Path(place), "origin", "chat", "prod", environ, SkippingClock({ahead})).lock(0, print):
            input("holding\\n")
    """
    holder = spawn(script, on_disk.folder, SHORT)
    assert holder.hear() == "holding"
    newcomer, told = on_disk.open(clock=SkippingClock(-ahead)), []
    with pytest.raises(LockedError), newcomer.lock(0, told.append):
        pass
    holder.kill()
    holder.wait()
    # A renewal that was on its way may still land, which costs one more watch.
    for _ in range(2):
        if not raises(LockedError, lambda: write_once(newcomer)):
            break
    assert on_disk.get() == b"one"
    assert len(told) == 1 and "no life for 3 s" in told[0]


def write_once(store):
    with store.lock(0, lambda holder: None):
        store.write(b"one")


def test_an_edit_that_may_be_lost_does_not_watch(on_disk, monkeypatch):
    other = on_disk.open()
    monkeypatch.setattr(other._remote, "sleep", pytest.fail)
    with on_disk.open().lock(0, pytest.fail), pytest.raises(LockedError), other.lock_if_free(0):
        pass


def test_a_stopped_holder_that_wakes_can_do_nothing(origin, spawn):
    script = """
        with store.lock(0, print):
            store.write(b"one")
            input("holding\\n")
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
    holder = spawn(script, origin.folder, SHORT)
    assert holder.hear() == "holding"
    holder.send_signal(signal.SIGSTOP)
    successor = origin.open(lease=600)
    with patiently(successor):
        before = origin.refs()
        holder.send_signal(signal.SIGCONT)
        holder.go_on()
        assert (holder.stdout.read().split(), holder.wait()) == (["refused"] * 6, 0)
        assert (origin.refs(), successor.read()) == (before, b"one")
        successor.write(b"two")


def test_a_push_that_arrives_after_a_takeover_changes_nothing(hosted):
    """The successor has not written the state, and git's own check in the client has already passed."""
    stalled, wake = threading.Event(), threading.Event()

    def stall(request):
        if request.is_push and not stalled.is_set():
            stalled.set()
            wake.wait(60)

    holder, successor = hosted.open(lease=3), hosted.open(lease=600)
    with holder.lock(0, pytest.fail), ThreadPoolExecutor() as pool:
        holder.write(b"one")

        def write_late():
            with holder._lease.editing:  # So that the push that stalls is not a renewal.
                hosted.server.interfere = stall
                holder.write(b"two")

        late_write = pool.submit(write_late)
        assert stalled.wait(60)
        with patiently(successor):
            before = hosted.refs()
            wake.set()
            assert isinstance(late_write.exception(), LockLostError)
            assert (hosted.refs(), successor.read()) == (before, b"one")
            successor.write(b"three")
    assert (hosted.get(), hosted.get("state.json.backup")) == (b"three", b"one")


def test_a_holder_whose_clocks_missed_the_takeover_writes_nothing(origin):
    holder = origin.open()
    with holder.lock(0, pytest.fail):
        take_over(origin)
        before = origin.refs()
        with pytest.raises(LockLostError, match=r"ada@.* took it over"):
            holder.write(b"late")
    assert origin.refs() == before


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


@pytest.mark.parametrize("meanwhile", ["nothing", "takeover", "outage"])
def test_after_a_suspend_only_a_push_proves_the_lock(hosted, meanwhile):
    clock = SkippingClock()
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
    store = hosted.open(lease=2)
    with store.lock(0, pytest.fail):
        hosted.server.interfere = lambda request: 503
        eventually(lambda: raises(LockLostError, store.ensure_held))


def test_a_short_outage_does_not_lose_the_lock_and_a_renewal_carries_a_write_that_lags(hosted):
    refused = []
    store = hosted.open(lease=9)
    with store.lock(0, pytest.fail):
        store.write(b"one")
        store.write(b"two")
        hosted.server.interfere = lambda request: refused.append(request) or 403
        store.write_soon(b"three")
        eventually(lambda: len(refused) > 1)
        assert hosted.get() == b"two"
        hosted.server.heal()
        eventually(lambda: hosted.get() == b"three")
        store.write(b"four")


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


def test_a_push_that_never_arrived_is_sent_again(hosted):
    hosted.server.interfere = lambda request: 0 if request.is_push and len(hosted.server.pushes) % 2 else None
    write_once(hosted.open())
    assert (hosted.get(), len(hosted.server.pushes)) == (b"one", 6)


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
