import errno
import itertools
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from runpod_iac._errors import LockedError, LockLostError, StateError
from runpod_iac._files import write_atomically
from runpod_iac._state.stores.local import LocalStore


@pytest.fixture
def store(tmp_path):
    store = LocalStore(tmp_path, "chat", "prod")
    with store.lock(0, pytest.fail):
        store.write(b"one")
        store.write(b"two")
    return store


def contents(store):
    return store.read(), Path(store.backup_location).read_bytes()


def fail(monkeypatch, owner, name, code, at_call=None):
    real, calls = getattr(owner, name), itertools.count(1)

    def failing(*args, **kwargs):
        if at_call in (None, next(calls)):
            raise OSError(code, os.strerror(code))
        return real(*args, **kwargs)

    monkeypatch.setattr(owner, name, failing)


def test_layout(store, tmp_path):
    store.write_revision("1", b"")
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    assert files - {"chat.prod.lock"} == {
        ".gitignore",
        "chat.prod.state.json",
        "chat.prod.state.json.backup",
        "chat.prod.history/1.json",
    }


def test_gitignore_is_written_once(store, tmp_path):
    path = tmp_path / ".gitignore"
    assert path.read_text().splitlines()[1:] == ["*.lock", "*.holder", "*.tmp", "*.backup", "sandbox/"]
    path.write_text("mine")
    with store.lock(0, pytest.fail):
        assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("owner", "name", "at_call", "code", "remedy"),
    [
        (os, "fsync", 1, errno.ENOSPC, "Free some space"),
        (os, "fsync", 2, errno.EDQUOT, "Free some space"),
        (os, "fsync", 1, errno.EIO, "working disk"),
        (os, "replace", 1, errno.EROFS, "writable"),
        (Path, "open", 1, errno.EACCES, "writable"),
    ],
)
def test_a_failed_write_changes_nothing(store, tmp_path, monkeypatch, owner, name, at_call, code, remedy):
    with store.lock(0, pytest.fail):
        fail(monkeypatch, owner, name, code, at_call)
        with pytest.raises(StateError, match=remedy):
            store.write(b"three")
        assert contents(store) == (b"two", b"one")
        assert not list(tmp_path.glob("*.tmp"))
        store.write(b"three")
    assert contents(store) == (b"three", b"two")


def test_a_full_disk_does_not_stop_a_run_that_writes_nothing(store, monkeypatch):
    fail(monkeypatch, os, "fsync", errno.ENOSPC)
    with store.lock(0, pytest.fail):
        store.ensure_held()


@pytest.mark.parametrize("name", ["open", "mkdir"])
def test_a_read_only_folder_cannot_be_locked(tmp_path, monkeypatch, name):
    import filelock  # noqa: F401  It tries the file system out as it is imported.

    fail(monkeypatch, os, name, errno.EROFS)
    with pytest.raises(StateError, match="writable"), LocalStore(tmp_path / "new", "chat", "prod").lock(0, print):
        pass


def test_an_unreadable_state_is_not_mistaken_for_none(store, monkeypatch):
    fail(monkeypatch, Path, "open", errno.EACCES)
    with pytest.raises(StateError, match="Cannot read"):
        store.read()


def test_each_file_is_synced_before_its_rename_and_the_folder_after(store, monkeypatch):
    steps, replace = [], os.replace
    with store.lock(0, pytest.fail):
        monkeypatch.setattr(os, "fsync", lambda fd: steps.append("folder" if os.path.isdir(fd) else "file"))
        monkeypatch.setattr(os, "replace", lambda old, new: (steps.append(new.suffix), replace(old, new)))
        store.write(b"three")
    assert steps == ["file", "file", ".backup", "folder", ".json", "folder"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("step", range(6))
def test_a_kill_at_any_step_of_a_write_leaves_a_whole_state(store, tmp_path, spawn, step):
    script = f"""
        import itertools, os, signal
        steps = itertools.count()
        def fatal(real):
            return lambda *args: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == {step} else real(*args)
        with store.lock(0, print):
            os.fsync, os.replace = fatal(os.fsync), fatal(os.replace)
            store.write(b"three")
    """
    assert spawn(script, tmp_path).wait() == -signal.SIGKILL
    assert contents(store) in [(b"two", b"one"), (b"two", b"two"), (b"three", b"two")]
    with store.lock(0, pytest.fail):
        assert not list(tmp_path.glob("*.tmp"))


def test_a_stopped_holder_keeps_the_lock(store, tmp_path, spawn):
    holder = spawn("with store.lock(0, print): input('holding\\n'); store.write(b'three')", tmp_path)
    assert holder.hear() == "holding"
    holder.send_signal(signal.SIGSTOP)
    with pytest.raises(LockedError, match=f"pid {holder.pid},"), store.lock(0, pytest.fail):
        pass
    holder.send_signal(signal.SIGCONT)
    holder.go_on()
    assert (holder.wait(), store.read()) == (0, b"three")


def test_removing_the_lock_file_loses_the_lock(store, tmp_path):
    with store.lock(0, pytest.fail):
        (tmp_path / "chat.prod.lock").unlink()
        with LocalStore(tmp_path, "chat", "prod").lock(0, pytest.fail), pytest.raises(LockLostError, match="removed"):
            store.write(b"three")


def test_a_damaged_holder_file_still_gives_a_refusal(store, tmp_path):
    with store.lock(0, pytest.fail):
        (tmp_path / "chat.prod.holder").write_text("[")
        with pytest.raises(LockedError, match="another run"), LocalStore(tmp_path, "chat", "prod").lock(0, print):
            pass


def test_the_backup_is_as_private_as_the_state(store):
    os.chmod(store.location, 0o600)
    with store.lock(0, pytest.fail):
        store.write(b"three")
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (store.location, store.backup_location)] == [0o600] * 2


def test_reading_imports_neither_filelock_nor_obstore(tmp_path, spawn):
    child = spawn("store.read(); print({'filelock', 'obstore'} & set(sys.modules) or 'neither')", tmp_path)
    assert child.hear() == "neither"


def test_write_atomically_follows_a_symlink_and_keeps_the_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to("target")
    write_atomically(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (True, b"new", 0o640)


def test_write_atomically_writes_through_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    command = [sys.executable, "-c", "import sys; print(open(sys.argv[1]).read())", pipe]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
        write_atomically(pipe, b"plan")
        assert reader.stdout.read() == b"plan\n"
    assert pipe.is_fifo()


def test_write_atomically_raises_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError):
        write_atomically(tmp_path / "missing" / "plan", b"")
