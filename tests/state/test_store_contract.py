"""What holds for every store."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from runpod_iac._errors import LockedError, LockLostError
from runpod_iac._state.stores.local import LocalStore
from runpod_iac._state.stores.s3.store import S3Store
from tests.support.git import new_origin
from tests.support.lease_clock import LeaseClock
from tests.support.s3 import new_bucket

# The quick run tries each rule on one of the stores.
pytestmark = pytest.mark.sampled(1)


class Folder:
    environ = mortal_environ = None
    racers, rounds = 8, 3

    def __init__(self, path):
        self.place = path

    def open(self, stage="prod", stack="chat"):
        return LocalStore(self.place, stack, stage)

    def backup(self):
        return (self.place / "chat.prod.state.json.backup").read_bytes()

    def is_untouched(self):
        return not self.place.exists()


class Remote:
    racers, rounds = 8, 3

    def __init__(self, s3):
        self.s3, self.place, self.environ = s3, s3.url, s3.environ
        self.mortal_environ = s3.environ | {"RPCTL_LEASE_SECONDS": "3"}

    def open(self, stage="prod", stack="chat"):
        return S3Store(self.place, stack, stage, self.environ)

    def backup(self):
        return self.s3.get("chat/prod.json.backup")

    def is_untouched(self):
        return not self.s3.keys()


class Repository:
    """A store of this process skips its waits, and those that hold a lock renew it during each."""

    environ = mortal_environ = {"RPCTL_LEASE_SECONDS": "600"}
    racers, rounds = 4, 1  # Each look at this lock starts several processes.

    def __init__(self, origin):
        self.origin, self.place, self._opened = origin, origin.folder, []

    def open(self, stage="prod", stack="chat"):
        self._opened.append(self.origin.open(stage, stack, clock=LeaseClock(self._renew, step=600)))
        return self._opened[-1]

    def _renew(self):
        for store in self._opened:
            with suppress(LockLostError):
                store._held_lease().push({})

    def backup(self):
        return self.origin.get("state.json.backup")

    def is_untouched(self):
        return not self.origin.refs()


@pytest.fixture(params=["local", "moto", "minio", "git-path", "git-http"])
def home(request, tmp_path, s3_server):
    if request.param.startswith("git-"):
        with new_origin(tmp_path, request.param.removeprefix("git-")) as origin:
            yield Repository(origin)
    else:
        yield Folder(tmp_path / ".rpctl") if request.param == "local" else Remote(new_bucket(s3_server(request.param)))


def save(store, *versions):
    with store.lock(0, pytest.fail):
        for version in versions:
            store.write(version)


def try_lock(store):
    with store.lock(0, lambda holder: None):
        pass


def test_looking_creates_nothing(home):
    store = home.open()
    assert (store.read(), store.read_revision("1"), store.stages()) == (None, None, {})
    assert home.is_untouched()


@pytest.mark.slow
def test_a_write_keeps_the_previous_state_as_the_backup(home):
    save(home.open(), b"one", b"two")
    assert (home.open().read(), home.backup()) == (b"two", b"one")
    save(home.open(), b"\xff\r\n")
    assert (home.open().read(), home.backup()) == (b"\xff\r\n", b"two")


@pytest.mark.slow
def test_the_same_bytes_can_be_written_again(home):
    save(home.open(), b"one", b"one", b"two", b"one")
    assert home.open().read() == b"one"


def test_an_empty_state_is_not_mistaken_for_none(home):
    save(home.open(), b"")
    assert home.open().read() == b""


def test_locking_alone_changes_neither_state_nor_backup(home):
    store = home.open()
    save(store, b"one", b"two")
    save(store)
    assert (store.read(), home.backup()) == (b"two", b"one")


@pytest.mark.slow
def test_reading_needs_no_lock(home):
    store = home.open()
    with store.lock(0, pytest.fail):
        store.write(b"one")
        assert home.open().read() == b"one"


@pytest.mark.slow
def test_nothing_is_written_before_or_after_the_lock(home):
    store = home.open()
    for _ in range(2):
        for action in (store.ensure_held, store.retire, lambda: store.write(b"late")):
            with pytest.raises(LockLostError):
                action()
        save(store, b"one")


@pytest.mark.slow
def test_retiring_leaves_only_the_backup(home):
    store = home.open()
    with store.lock(0, pytest.fail):
        store.retire()
        store.write(b"one")
        store.retire()
        store.retire()
    assert (store.read(), store.stages(), home.backup()) == (None, {}, b"one")
    save(home.open(), b"two")
    assert (store.read(), list(store.stages()), home.backup()) == (b"two", ["prod"], b"one")


def test_revisions_belong_to_their_stage(home):
    store = home.open()
    with store.lock(0, pytest.fail):
        store.write_revision("1", b"draft")
        store.write_revision("1", b"first")
        store.write_revision("2", b"second")
        store.delete_revision("2")
        store.delete_revision("never written")
    assert [home.open().read_revision(name) for name in "12"] == [b"first", None]
    assert home.open("dev").read_revision("1") is None


@pytest.mark.slow
def test_bundles_belong_to_their_stage(home):
    store, kept, dropped = home.open(), "a" * 64, "b" * 64
    with store.lock(0, pytest.fail):
        store.write_bundle(kept, b"\0kept\r\n")
        store.write_bundle(dropped, b"dropped")
        assert (store.bundles(), store.read_bundle(dropped)) == ({kept, dropped}, b"dropped")
        store.delete_bundle(dropped)
        store.delete_bundle("c" * 64)
    later = home.open()
    assert (later.bundles(), later.read_bundle(kept), later.read_bundle(dropped)) == ({kept}, b"\0kept\r\n", None)
    assert home.open("dev").bundles() == set()


@pytest.mark.slow
def test_a_write_that_may_lag_is_not_lost_and_overtakes_nothing(home):
    store = home.open()
    with store.lock(0, pytest.fail):
        for version in b"12345":
            store.write_soon(bytes([version]))
        store.write(b"6")
        assert (home.open().read(), home.backup()) == (b"6", b"5")
        store.write_soon(b"7")
        assert store.read() == b"7"
    assert home.open().read() == b"7"


@pytest.mark.slow
def test_stages_are_those_of_this_stack_that_have_a_state(home):
    for stack, stage in [("chat", "prod"), ("chat", "pr-7"), ("chat.v2", "dev"), ("chatty", "dev")]:
        store = home.open(stage, stack)
        save(store, b"old", stage.encode())
        store.write_revision("1", b"")
    save(home.open("only_locked"))
    stages = home.open("default").stages()
    assert {stage: store.read() for stage, store in stages.items()} == {"pr-7": b"pr-7", "prod": b"prod"}
    assert list(home.open(stack="chat.v2").stages()) == ["dev"]
    save(stages["pr-7"], b"new")
    assert home.open("pr-7").read() == b"new"


@pytest.mark.slow
def test_a_second_run_is_told_who_holds_the_lock(home):
    first, second = home.open(), home.open()
    with first.lock(0, pytest.fail):
        with pytest.raises(LockedError, match=rf"@.*pid {os.getpid()}, since \d{{4}}-") as refusal:
            try_lock(second)
        assert "--lock-timeout" in refusal.value.remedy
        save(home.open("dev"), b"another stage is free")
        first.write(b"still held")


@pytest.mark.slow
def test_a_wait_is_announced_once_and_ends_at_the_timeout(home):
    told = []
    with home.open().lock(0, pytest.fail), pytest.raises(LockedError), home.open().lock(2, told.append):
        pass
    assert len(told) == 1
    assert f"pid {os.getpid()}" in told[0]


def test_a_waiter_gets_the_lock_and_the_latest_state(home):
    first, second, waiting = home.open(), home.open(), threading.Event()

    def append():
        with second.lock(10**6, lambda holder: waiting.set()):
            second.write(second.read() + b" two")

    with ThreadPoolExecutor() as pool:
        with first.lock(0, pytest.fail):
            appended = pool.submit(append)
            assert waiting.wait(60)
            first.write(b"one")
        appended.result()
    assert first.read() == b"one two"


@pytest.mark.parametrize("error", [OSError("not the store's"), KeyboardInterrupt()])
def test_an_error_passes_through_and_frees_the_lock(home, error):
    with pytest.raises(type(error)), home.open().lock(0, pytest.fail):
        raise error
    save(home.open(), b"one")


def test_the_lock_covers_the_holders_threads(home):
    store, versions = home.open(), [b"%d" % number for number in range(8)]
    with store.lock(0, pytest.fail), ThreadPoolExecutor(8) as pool:
        list(pool.map(store.write, versions))
    assert store.read() in versions


@pytest.mark.slow
def test_of_several_processes_that_will_not_wait_one_wins(home, spawn):
    script = """
        store.read()
        input("ready\\n")
        try:
            with store.lock_if_free(0):
                input("won\\n")
        except LockedError:
            print("lost")
    """
    racers = [spawn(script, home.place, home.environ) for _ in range(home.racers)]
    assert [racer.hear() for racer in racers] == ["ready"] * home.racers
    for racer in racers:
        racer.go_on()
    assert sorted(racer.hear() for racer in racers) == ["lost"] * (home.racers - 1) + ["won"]


@pytest.mark.slow
def test_processes_that_queue_lose_no_update(home, spawn):
    script = f"""
        input("ready\\n")
        for _ in range({home.rounds}):
            with store.lock(300, lambda holder: None):
                store.write(b"%d" % (int(store.read() or 0) + 1))
    """
    racers = [spawn(script, home.place, home.environ) for _ in range(home.racers)]
    assert [racer.hear() for racer in racers] == ["ready"] * home.racers
    for racer in racers:
        racer.go_on()
    assert [racer.wait() for racer in racers] == [0] * home.racers
    total = home.racers * home.rounds
    assert (int(home.open().read()), int(home.backup())) == (total, total - 1)


@pytest.mark.slow
def test_a_killed_holder_is_succeeded(home, spawn):
    script = """
        with store.lock(0, print):
            store.write(b"one")
            input("holding\\n")
    """
    holder = spawn(script, home.place, home.mortal_environ)
    assert holder.hear() == "holding"
    store = home.open()
    with pytest.raises(LockedError, match=f"pid {holder.pid},"), store.lock_if_free(0):
        pass
    holder.kill()
    with store.lock(60, lambda holder: None):
        store.write(store.read() + b" two")
    assert store.read() == b"one two"
